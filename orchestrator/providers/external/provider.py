"""Launches, lists and releases through the user's class, whose calls have no idempotency key."""

import contextlib
import json
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import IO, Any

from orchestrator.config.frozen import freeze, thaw
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.checks import Check
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Disk, LaunchRequest, Machine, Outcome, ProviderError, Refusal
from orchestrator.model.masking import hide, named_secrets
from orchestrator.model.outline import Outline
from orchestrator.model.text import digest, stored_json
from orchestrator.providers import tags
from orchestrator.providers.cloud import tagged, tags_for_node_provider
from orchestrator.providers.contract import Client, fatal
from orchestrator.providers.external.bootstrap import Config, as_rays_config, left_out, with_config
from orchestrator.providers.external.link import NoMachine, link_for
from orchestrator.providers.external.plugin import NO_UPDATERS, class_path
from orchestrator.providers.own_folder import locked, own_folder

_TRIES_UNTIL_LISTED = 6  # About a minute. After that, what no listing shows was not made.
_NOTE_SECONDS = 86400
_ON_HEAD = "provider_on_head"
_USE_RAY = "use `ray up` for this file"


class ExternalProvider(Client):
    runs_beside_ray = True

    def __init__(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> None:
        super().__init__(spec)
        self._written, self._is_on_head, self._folder = spec, files is not None, own_folder(spec, files)
        self._link = link_for(spec, head if files else None)

    def resolve(self) -> ClusterSpec:
        given = as_rays_config(self._written)
        config = self._bootstrapped(given, is_afresh=True)
        if keys := left_out(given, config):
            changed = ", ".join(f"`{key}`" for key in keys)
            self.warnings.append(f"the provider's changes to {changed} have no effect; make them in the file")
        self.spec = spec = with_config(self._written, config)
        if spec.max_workers and not spec.auth.ssh_private_key:
            raise fatal("the head needs a key to log in to worker nodes with", "set `auth.ssh_private_key`")
        for_head = self._settled("for_head", config, provider=config["provider"])["provider"]
        self.spec = spec.model_copy(update={"resolved": freeze({**spec.resolved, _ON_HEAD: for_head})})
        return self.spec

    def check(self) -> list[Check]:
        path = class_path(self.spec)
        try:
            python = self._require_usable()
        except ProviderError as error:
            return [Check("provider", "", "failed", error.cause, error.fix)]
        fix = "see to it that the head's setup installs the class, and its credentials"
        return [
            Check("provider", "", "ok", f"{python} loads {path}, whose machines take plain SSH"),
            Check("account", "", "unknown", "only a launch shows whether the class can make machines", fix),
        ]

    def outline(self) -> Outline:
        auth = self.spec.auth
        key = auth.ssh_private_key or "the key that the class gives"
        return Outline(
            f"whatever {class_path(self.spec)} uses", login=f"{auth.ssh_user or 'its user'}, with {key}"
        )

    def for_head(self, head: Machine) -> ClusterSpec:
        return self.spec if self.spec.resolved else self._as_last_bootstrapped

    def machines(self) -> list[Machine]:
        nodes = (each for each in self._call("nodes") if each["tags"].get(tags.KIND) in tags.NODES)
        port = self.spec.auth.ssh_port or 22
        return [
            tagged(
                each["tags"],
                id=str(each["id"]),
                ip=each["internal_ip"],
                public_ip=each["external_ip"] or None,
                ssh_port=port,
                bills_when_off=True,  # For all that is known.
            )
            for each in nodes
        ]

    def launch(self, request: LaunchRequest) -> ProviderReply:
        """A token is sent once. Whatever then happens, only listings tell what it made."""
        path = self._folder / "launches" / digest(request.token)
        for old in path.parent.glob("*"):
            with contextlib.suppress(OSError):
                if time.time() - old.stat().st_mtime > _NOTE_SECONDS:
                    old.unlink()
        try:
            with locked(path) as notes:
                return self._launch(request, notes)
        except ProviderError as error:
            return ProviderReply(error=error)

    def _launch(self, request: LaunchRequest, notes: IO[str]) -> ProviderReply:
        known: Config = {key: value for line in notes for key, value in stored_json(line.encode()).items()}

        def note(**facts: object) -> None:
            known.update(facts)
            print(json.dumps(facts), file=notes)

        if not known:  # A repeat that is new here may have been sent from another machine.
            note(may_send_at=_TRIES_UNTIL_LISTED * bool(request.attempt))
        made = self._made_by(request)
        if "sent_at" not in known and not made and request.attempt >= known["may_send_at"]:
            note(sent_at=request.attempt)
            try:
                self._create(request)
            except ProviderError as error:
                note(error=str(error), refusal=error.refusal.value * isinstance(error, NoMachine))
            made = self._made_by(request)
        if len(made) >= request.count:
            return ProviderReply(made)
        if refusal := known.get("refusal"):
            return ProviderReply(made, ProviderError(Refusal(refusal), known["error"]))
        if request.attempt < known.get("sent_at", 0) + _TRIES_UNTIL_LISTED:
            cause = known.get("error") or f"the provider lists {len(made)} of {request.count} so far"
            return ProviderReply(made, ProviderError(Refusal.RETRY, cause))
        return ProviderReply(made, fatal(known["error"]) if "error" in known else None)

    def _made_by(self, request: LaunchRequest) -> tuple[Machine, ...]:
        return tuple(machine for machine in self.machines() if machine.token == request.token)

    def _create(self, request: LaunchRequest) -> None:
        if (node_type := self.spec.node_types.get(request.node_type)) is None:
            raise NoMachine(Refusal.FATAL, f"{request.node_type} is no longer in the cluster file")
        resolved = self.spec.resolved
        config = thaw(resolved["head"] if request.is_head else resolved["types"][request.node_type])
        values = tags_for_node_provider(self.spec, request)
        resources = {name: int(n) if n.is_integer() else n for name, n in node_type.all_resources.items()}
        self._call("create", config, values, request.count, resources, dict(node_type.labels))

    def release(self, machines: Sequence[Machine], disk: Disk = "usual") -> dict[str, Outcome]:
        if disk == "keep":
            error = fatal(
                "a NodeProvider cannot stop a machine and keep its disk", "run `rayfleet down` first"
            )
            return {machine.id: Outcome(error) for machine in machines}
        try:
            causes = self._call("terminate", {machine.id: machine.token for machine in machines}, tags.TOKEN)
        except ProviderError as error:
            return {machine.id: Outcome(error) for machine in machines}
        errors = {key: ProviderError(Refusal.RETRY, cause) for key, cause in causes.items()}
        return {machine.id: Outcome(errors.get(machine.id)) for machine in machines}

    def tag(self, machine: Machine, values: Mapping[str, str]) -> None:
        self._call("tag", machine.id, dict(values))

    def clean_up(self) -> None:
        self._call("clean_up")
        for path in self._folder.glob("bootstrapped-*"):  # What it names may be gone now.
            path.unlink(missing_ok=True)

    def _call(self, name: str, *arguments: object) -> Any:
        resolved = self.spec.resolved or self._as_last_bootstrapped.resolved
        provider = thaw(resolved[_ON_HEAD if self._is_on_head else "provider"])
        return self._send(name, *arguments, provider=provider)

    def _send(self, name: str, *arguments: object, **more: object) -> Any:
        hide(named_secrets(more))  # Its errors may repeat what its bootstrap has added.
        request = {"class": class_path(self.spec), "cluster": self.spec.name, "call": name}
        return self._link.call(request | {"arguments": arguments} | more)

    def _settled(self, name: str, *arguments: object, **more: object) -> Any:
        """For a call that `up` cannot do without, and that nothing repeats."""
        try:
            return self._send(name, *arguments, **more)
        except ProviderError as error:
            raise error if error.is_awaited else fatal(error.cause, error.fix) from None

    @cached_property
    def _as_last_bootstrapped(self) -> ClusterSpec:
        """As with Ray, every command needs it: the class may not find its machines without."""
        return with_config(self._written, self._bootstrapped(as_rays_config(self._written)))

    def _bootstrapped(self, given: Config, is_afresh: bool = False) -> Config:
        with locked(self._folder / f"bootstrapped-{digest(given)}") as kept:
            config = stored_json(kept.read().encode())
            if config and not is_afresh:
                return config
            self._require_usable()
            answer = self._settled("bootstrap", given)
            config = answer["config"]
            with_config(self._written, config)  # Only a whole one is kept.
            if config["provider"].get("disable_node_updaters"):
                raise fatal(f"{class_path(self.spec)} sets `disable_node_updaters`: {NO_UPDATERS}", _USE_RAY)
            if answer["warning"]:
                self.warnings.append(f"the provider could not fill in the resources: {answer['warning']}")
            kept.truncate(0)
            print(json.dumps(config), file=kept)
            return dict(config)

    def _require_usable(self) -> str:
        """Gives the Python that runs it."""
        path, found = class_path(self.spec), self._settled("inspect")
        if found["is_batching"]:
            raise fatal(f"{path} is a BatchingNodeProvider: {NO_UPDATERS}", _USE_RAY)
        if found["has_runner"]:
            raise fatal(
                f"{path} has a command runner of its own, and rayfleet reaches machines only by SSH", _USE_RAY
            )
        if found["lacks"]:
            raise fatal(
                f"{path} is no NodeProvider: it lacks {', '.join(found['lacks'])}", "name a class that is"
            )
        return str(found["python"])
