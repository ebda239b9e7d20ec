"""What every cloud has in common: which machines are ours, where to try next, and what to keep stopped."""

import abc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.config.frozen import FrozenDict, freeze, thaw
from orchestrator.config.ray_start import only_ray_start
from orchestrator.config.resource_checks import RESOURCE_FLAGS
from orchestrator.config.spec import ClusterSpec, Layout
from orchestrator.model.checks import Check
from orchestrator.model.images import BASES
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import (
    Disk,
    LaunchRequest,
    Machine,
    Outcome,
    ProviderError,
    Refusal,
    oldest_head,
)
from orchestrator.model.outline import Sighting
from orchestrator.model.recipes import launch_digest
from orchestrator.providers import tags
from orchestrator.providers.cloud_plugins import is_launchable
from orchestrator.providers.contract import Client, fatal
from orchestrator.providers.errors import through_throttling, until
from orchestrator.providers.survey import Survey

Config = dict[str, Any]
STOPPED_MACHINES = "stopped machines"  # Tried like a zone, and before any.
USUAL_USER = "ubuntu"
_TRIES_UNTIL_LISTED = 6
_STOP_SECONDS = 600
Errors = list[ProviderError | None]  # One for each machine.


class Cloud(Client):
    caches_by_default: bool

    def __init__(self, spec: ClusterSpec) -> None:
        super().__init__(spec)
        self._written = spec
        chosen = spec.provider.cache_stopped_nodes
        self.caches = self.caches_by_default if chosen is None else chosen

    def resolve(self) -> ClusterSpec:
        survey = Survey(self._written, through_throttling(self.machines), self._lasting_head, goes_on=False)
        self.spec, self.warnings = self._resolve(survey), survey.warnings()
        return self.spec

    def check(self) -> list[Check]:
        survey = Survey(self._written, self.machines, self._lasting_head, goes_on=True)
        self._check(survey)
        return survey.checks

    @abc.abstractmethod
    def _resolve(self, survey: Survey) -> ClusterSpec:
        """Looks at all that it can before it creates anything."""

    @abc.abstractmethod
    def _check(self, survey: Survey) -> None: ...

    def _lasting_head(self, machines: list[Machine]) -> Machine | None:
        """The one that `up` would go on with."""
        if head := oldest_head(machines):
            return head if self.is_current(head) or self.spec.provider.disable_launch_config_check else None
        stopped = (m for m in machines if m.is_head and m.phase == "stopped" and self.is_current(m))
        return max(stopped, key=lambda machine: machine.created_at, default=None)

    def _why_locked(self, machine: Machine) -> str:
        """Why we could not log in to a stopped machine, if it were started."""
        return ""

    @abc.abstractmethod
    def _key_file(self, head: Machine) -> str | None:
        """Where an `up` from this machine would have put the key that it made for the head."""

    def for_head(self, head: Machine) -> ClusterSpec:
        key = self._key_file(head)
        if self._written.auth.ssh_private_key or key is None:
            return with_key(self.spec, key)
        resolved = thaw(self.spec.resolved)
        for config in resolved.get("types", {}).values() if head.key_name else ():
            config["KeyName"] = head.key_name
        auth = with_key(self._written, key).auth
        return self.spec.model_copy(update={"auth": auth, "resolved": freeze(resolved), "is_key_found": True})

    @abc.abstractmethod
    def _zones(self, request: LaunchRequest) -> list[str]: ...

    @abc.abstractmethod
    def _create(self, request: LaunchRequest, zone: str) -> list[Machine]: ...

    @abc.abstractmethod
    def _restart(self, request: LaunchRequest, machines: list[Machine]) -> Errors:
        """Tags them with the request's token first, so that a repeat finds them."""

    @abc.abstractmethod
    def _stop(self, machines: list[Machine]) -> Errors: ...

    @abc.abstractmethod
    def _terminate(self, machines: list[Machine]) -> Errors: ...

    def launch(self, request: LaunchRequest) -> ProviderReply:
        """One place a call, fixed by the request alone, so that asking again never launches in a second."""
        zones = sorted(self._zones(request), key=lambda zone: zone in request.avoid)
        needs_new = request.is_trial or request.is_for_bake
        reuses = (self.caches and not needs_new) or (request.is_head and bool(request.hosts))
        places = [place for place in [STOPPED_MACHINES] * reuses + zones if place not in request.tried]
        if not places:
            return ProviderReply()
        is_restart = places[0] == STOPPED_MACHINES
        reply = ProviderReply(place=places[0], has_more=len(places) > 1, is_restart=is_restart)
        if is_restart or _image_as_place(request) in request.tried:
            request = replace(request, image="", baked="")
        try:
            made = self._reuse(request) if is_restart else self._create(request, places[0])
        except ProviderError as error:
            is_final = error.refusal is Refusal.FATAL or (
                error.refusal is Refusal.NOT_HERE and not reply.has_more
            )
            if request.image and is_final:
                return self._without_image(request, reply, error)
            return replace(reply, error=error)
        return replace(reply, machines=tuple(machine for machine in made if machine.phase == "up"))

    def _without_image(
        self, request: LaunchRequest, reply: ProviderReply, error: ProviderError
    ) -> ProviderReply:
        """Whatever was refused, the image may be the cause. A request without it will tell."""
        if request.attempt:  # An earlier call may have launched, and only its repeat be refused.
            if made := [m for m in self.machines() if m.token == request.token and m.phase == "up"]:
                return replace(reply, machines=tuple(made))
            if request.attempt < _TRIES_UNTIL_LISTED:
                return replace(reply, error=ProviderError(Refusal.RETRY, error.message))
        refusal = ProviderError(Refusal.NOT_HERE, error.cause, "setup runs in full")
        return ProviderReply(error=refusal, place=_image_as_place(request), has_more=True)

    def _stop_for_image(self, machine: Machine) -> None:
        """A disk that is in use may be caught between two writes."""
        if error := self._stop([machine])[0]:
            raise error

        def has_stopped() -> bool:
            phase = next((m.phase for m in self.bake_machines() if m.id == machine.id), None)
            if phase in ("ending", "gone"):
                raise fatal(f"{machine.id} is gone")
            return phase == "stopped"

        until(through_throttling(has_stopped), f"{machine.id} to stop", _STOP_SECONDS)

    def _with_bases(self, look: Callable[[Survey], Mapping[str, Config]]) -> ClusterSpec:
        bases = look(Survey(self._written, self.machines, self._lasting_head, goes_on=True))
        return with_key(self._written, None).model_copy(update={"resolved": freeze({BASES: bases})})

    def release(self, machines: Sequence[Machine], disk: Disk = "usual") -> dict[str, Outcome]:
        """Stops those that may be used again, and terminates the rest."""
        existing = [machine for machine in machines if machine.phase not in ("ending", "gone")]
        stoppable = filter(self._can_stop, existing)
        kept = {machine.id for machine in stoppable if disk == "keep" or self._would_keep(machine, disk)}
        outcomes = {machine.id: Outcome(is_kept=machine.id in kept) for machine in machines}
        for act, chosen in (
            (self._terminate, [machine for machine in existing if machine.id not in kept]),
            (self._stop, [machine for machine in existing if machine.id in kept and machine.phase == "up"]),
        ):
            errors = zip(chosen, act(chosen) if chosen else (), strict=True)
            outcomes |= {machine.id: Outcome(error) for machine, error in errors if error}
        return outcomes

    def _can_stop(self, machine: Machine) -> bool:
        """And be started again."""
        return not machine.is_spot

    def _would_keep(self, machine: Machine, disk: Disk) -> bool:
        """A head's disk holds the user's own work, so it is kept even when it will not be used again."""
        is_exempt = machine.phase == "stopped" and self.spec.provider.disable_launch_config_check
        is_of_use = machine.is_head or is_exempt or self.is_current(machine)
        return disk == "usual" and self.caches and is_of_use and not machine.is_trial

    def is_current(self, machine: Machine) -> bool:
        """Of a machine that Ray made, only the machine type can be compared with the file."""
        node_type = self.spec.node_types.get(machine.node_type)
        if node_type is None:
            return False
        if machine.launch_digest:
            return machine.launch_digest == launch_digest(node_type)
        return self._machine_type(node_type.node_config) == machine.machine_type

    def _machine_type(self, config: Mapping[str, Any]) -> str:
        return str(config.get("InstanceType") or config.get("machineType")).rpartition("/")[2]

    def _reuse(self, request: LaunchRequest) -> list[Machine]:
        wanted = (request.node_type, request.is_head)
        of_type = (machine for machine in self.machines() if (machine.node_type, machine.is_head) == wanted)
        alike = [machine for machine in of_type if self._can_stop(machine) and self.is_current(machine)]
        if request.is_head and any(machine.phase == "stopping" for machine in alike):
            raise ProviderError(Refusal.RETRY, "the old head is still stopping")
        running = [machine for machine in alike if machine.token == request.token and machine.phase == "up"]
        stopped = [m for m in alike if m.phase == "stopped" and m.id not in request.spared]
        stopped.sort(key=lambda m: (m.token != request.token, -m.created_at * m.is_head, m.id))
        locked = {machine.id: self._why_locked(machine) for machine in stopped}
        chosen = [m for m in stopped if not locked[m.id]][: max(request.count - len(running), 0)]
        errors = self._restart(request, chosen) if chosen else []
        if passing := next((error for error in errors if error and error.refusal is Refusal.RETRY), None):
            raise passing
        if request.is_head and stopped and not running and all(errors):  # Its disk holds the user's work.
            name = (chosen or stopped)[0].id
            why = f"cannot be started: {errors[0]}" if chosen else locked[name]
            raise ProviderError(Refusal.NOT_HERE, f"the stopped head {name} {why}")
        digest = launch_digest(self.spec.node_types[request.node_type])
        fresh: dict[str, Any] = {"token": request.token, "launch_digest": digest, "closing_since": None}
        fresh |= {"started_at": 0.0, "was_autostopped": False, "final_cost": None, "ended_after": None}
        fresh |= {"is_unarchived": False, "has_been_up": False}
        started = (machine for machine, error in zip(chosen, errors, strict=True) if error is None)
        return running + [replace(m, phase="up", public_ip=None, is_vouched=False, **fresh) for m in started]

    def _config(self, request: LaunchRequest) -> Config:
        resolved = self.spec.resolved
        if not request.is_head and request.node_type not in resolved["types"]:
            raise fatal(f"{request.node_type} is no longer in the cluster file")
        config: Config = thaw(resolved["head"] if request.is_head else resolved["types"][request.node_type])
        return config


def own_tags(spec: ClusterSpec, request: LaunchRequest) -> dict[str, str]:
    digest = launch_digest(spec.node_types[request.node_type])
    baked = {tags.IMAGE: request.image, tags.BAKED: request.baked} if request.image else {}
    return (
        baked
        | {
            tags.CLUSTER: spec.name,
            tags.KIND: kind_of(request),
            tags.NODE_TYPE: request.node_type,
            tags.STATUS: "uninitialized",
            tags.RAY_LAUNCH_CONFIG: digest,
            tags.LAUNCH_DIGEST: digest,
            tags.TOKEN: request.token,
        }
        | _tags_for_people(spec, request.is_head)
    )


def _tags_for_people(spec: ClusterSpec, is_head: bool) -> dict[str, str]:
    auth, values = spec.auth, {tags.OWNER: tags.owner_value(spec.owner)}
    login = f"{auth.ssh_user or USUAL_USER}:{auth.ssh_port or 22}"
    if is_head and login != f"{USUAL_USER}:22":
        values[tags.LOGIN] = tags.packed(login)
    return {key: value for key, value in values.items() if value} | ({tags.CLOSING: ""} if is_head else {})


def tags_for_node_provider(spec: ClusterSpec, request: LaunchRequest) -> dict[str, str]:
    """Ray's interface adds the cluster's name itself, and tells nobody when a machine was made."""
    values = {key: value for key, value in own_tags(spec, request).items() if value and key != tags.CLUSTER}
    return values | {
        tags.NODE_NAME: f"ray-{spec.name}-{kind_of(request)}",
        tags.STARTED: str(int(time.time())),
    }


def kind_of(request: LaunchRequest) -> str:
    return tags.HEAD if request.is_head else tags.BAKE if request.is_for_bake else tags.WORKER


def _image_as_place(request: LaunchRequest) -> str:
    return f"the image {request.image}"


def tagged(values: Mapping[str, str], **fields: Any) -> Machine:
    """A Machine from its tags, and the fields that each cloud reads in its own way."""
    closing = values.get(tags.CLOSING, "")
    mark, _, cents = values.get(tags.AUTOSTOP, "").partition("-")
    was_autostopped = closing.isdecimal() and mark == closing
    ended_mark, _, status = values.get(tags.ENDED, "").partition("-")
    started_at = float(text) if (text := values.get(tags.STARTED, "")).isdecimal() else 0.0
    usual = {"node_type": values.get(tags.NODE_TYPE, ""), "baked": values.get(tags.BAKED, "")}
    return Machine(
        ended_after=int(status) if closing and ended_mark == closing and status.isdecimal() else None,
        is_unarchived=bool(closing) and values.get(tags.UNARCHIVED) == closing,
        owner=tags.owner_in(values.get(tags.OWNER, "")),
        is_head=values.get(tags.KIND) == tags.HEAD,
        token=values.get(tags.TOKEN, ""),
        launch_digest=values.get(tags.LAUNCH_DIGEST, ""),
        is_vouched=tags.TOKEN not in values and values.get(tags.STATUS) == tags.UP_TO_DATE,
        has_been_up=values.get(tags.STATUS) == tags.UP_TO_DATE,
        closing_since=int(closing) if closing.isdecimal() else None,
        was_autostopped=was_autostopped,
        final_cost=int(cents) / 100 if was_autostopped and cents.isdecimal() else None,
        **{**usual, "created_at": started_at, "started_at": started_at, **fields},
    )


def sighting(name: str, provider: Config, found: Sequence[tuple[Machine, Mapping[str, str]]]) -> Sighting:
    """`found` has each machine with its tags. Unless the head says otherwise, `down` keeps every disk."""
    head, values = min(found, key=lambda each: (not each[0].is_head, each[0].phase != "up"))
    user, _, port = tags.unpacked(values.get(tags.LOGIN, "")).rpartition(":")
    auth = (
        {"ssh_user": user, "ssh_port": int(port)} if user and port.isdecimal() else {"ssh_user": USUAL_USER}
    )
    provider |= {"cache_stopped_nodes": True, "disable_launch_config_check": True}
    provider |= {"use_internal_ips": head.phase == "up" and not head.public_ip}
    config = {"cluster_name": tags.unpacked(values.get(tags.FULL_NAME, "")) or name, "provider": provider}
    return Sighting(config | {"auth": auth}, tuple(machine for machine, _ in found))


def used_types(spec: ClusterSpec) -> dict[str, Config]:
    """A copy of the node_config of each type that can be launched. A key with nothing after it is unset."""
    used = (name for name, each in spec.node_types.items() if each.max_workers or name == spec.head_node_type)
    configs = {name: thaw(spec.node_types[name].node_config, keep_nulls=False) for name in used}
    return {name: each for name, each in configs.items() if is_launchable(each)}  # `validate` names the rest.


def resolved_spec(
    spec: ClusterSpec,
    key_file: str | None,
    detected: Mapping[str, Mapping[str, float]],
    layouts: Mapping[str, Layout] = FrozenDict(),
    **resolved: Any,
) -> ClusterSpec:
    types = {
        name: each.model_copy(
            update={"detected": FrozenDict(detected.get(name, {})), "layout": layouts.get(name, each.layout)}
        )
        for name, each in spec.node_types.items()
    }
    filled_in = {"node_types": FrozenDict(types), "resolved": freeze(resolved)}
    return with_key(spec, key_file).model_copy(update=filled_in)


def with_key(spec: ClusterSpec, key_file: str | None) -> ClusterSpec:
    user, key = spec.auth.ssh_user or USUAL_USER, spec.auth.ssh_private_key or key_file
    auth = spec.auth.model_copy(update={"ssh_user": user, "ssh_private_key": key})
    is_found = spec.is_key_found or not spec.auth.ssh_private_key
    return spec.model_copy(update={"auth": auth, "is_key_found": is_found})


def machine_resources(cpus: int, memory_mib: int, is_head_type: bool) -> dict[str, float]:
    """As Ray fills them in: 30% of the memory is left to the object store."""
    return {"CPU": float(cpus)} | ({} if is_head_type else {"memory": float(int(memory_mib * 2**20 * 0.7))})


def without_flagged(spec: ClusterSpec, name: str, resources: dict[str, float]) -> dict[str, float]:
    """For a cloud on which Ray detects nothing, where a flag of `ray start` has always had the last word."""
    worker_start, head_start = spec.node_types[name].commands.start, spec.head_commands.start
    start = only_ray_start(head_start if name == spec.head_node_type else worker_start)
    flagged = {RESOURCE_FLAGS[flag] for flag in RESOURCE_FLAGS if start and flag in start.flags}
    return {key: amount for key, amount in resources.items() if key not in flagged}
