"""Launches, lists and releases Azure's virtual machines."""

import time
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.machines import LaunchRequest, Machine, ProviderError, Refusal
from orchestrator.model.outline import Outline
from orchestrator.model.prices import PriceList
from orchestrator.providers import tags
from orchestrator.providers.at_once import all_at_once, each_at_once, made_of
from orchestrator.providers.azure import bodies
from orchestrator.providers.azure.api import Api, error_in
from orchestrator.providers.azure.check import check, outline
from orchestrator.providers.azure.listing import REMAINS, STOPPED, Group, place_of, stop_mark
from orchestrator.providers.azure.prices import price_lookup
from orchestrator.providers.azure.resolve import key_path, resolve
from orchestrator.providers.azure.settings import PARAMETERS, NodeConfig, Section, node_configs
from orchestrator.providers.azure.shared import Shared
from orchestrator.providers.cloud import Cloud, Errors, kind_of, own_tags
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ApiError, ignoring
from orchestrator.providers.pricing import price_each
from orchestrator.providers.survey import Survey

WAIT_SECONDS = 60.0  # In one call. The launch is then asked again.
_LISTING_ATTEMPTS = 8  # After that, what the listing lacks has come and gone.
_MOST_ATTEMPTS = 25  # Then one that is still being made is left to its own deadline.
_ROLE_SECONDS = _START_SECONDS = 600


class AzureProvider(Cloud):
    caches_by_default = True

    def __init__(self, spec: ClusterSpec, head: Machine | None, is_on_head: bool) -> None:
        super().__init__(spec)
        self._section, self._head, resolved = Section.of(spec), head, spec.resolved
        # An `up` that was cut short may have assigned the role, but not after the head was made.
        due_at = (
            max(resolved.get("granted_at", 0), head.created_at) + _ROLE_SECONDS if head and is_on_head else 0
        )
        subscription = self._section.subscription_id or resolved.get("subscription")
        self._api = Api(subscription, resolved.get("client_id") if is_on_head else None, due_at)

    @property
    def _shared(self) -> Shared:
        return Shared(self._api, self.spec, self._section)

    def _resolve(self, survey: Survey) -> ClusterSpec:
        spec = resolve(self._shared, survey)
        if of_ray := [machine for machine in survey.machines if self._is_of_ray(machine)]:
            group = self._group()  # Now, as an eviction gives no time for it.
            all_at_once(lambda machine: self._mark_parts(group, machine), of_ray)
        if survey.head and survey.head.phase == "up":
            self._start_if_shut_down(survey.head)
        return spec

    def _is_of_ray(self, machine: Machine) -> bool:
        """One that we have started again has a token."""
        return not (machine.token and bodies.is_our_name(self.spec.name, machine.id))

    def _mark_parts(self, group: Group, machine: Machine) -> None:
        for part in group.unmarked_parts(self.spec.name, machine.id):
            self._merge_tags(part, bodies.part_tags(self.spec.name, machine.id))

    def _start_if_shut_down(self, head: Machine) -> None:
        """From within. It is then still allocated, and no listing shows that it is off."""
        vm = self._api.find(self._vm(head.id), **{"$expand": "instanceView"})
        if any(each.get("code") == "PowerState/stopped" for each in _statuses(vm or {})):
            self._api.complete("POST", f"{self._vm(head.id)}/start", seconds=_START_SECONDS)

    def _check(self, survey: Survey) -> None:
        check(self._shared, survey)

    def outline(self) -> Outline:
        return outline(self._shared)

    def account(self) -> str:
        return self._api.subscription

    def prices(self, node_types: Collection[str]) -> PriceList:
        configs = {
            name: each.azure_arm_parameters.model_dump() for name, each in node_configs(self._written).items()
        }
        return price_each(configs, node_types, price_lookup(self._section.region))

    def clean_up(self) -> None:
        self._shared.remove()

    def machines(self) -> list[Machine]:
        return self._group().machines(self.spec.name, self.spec.auth.ssh_port or 22)

    def tag(self, machine: Machine, values: Mapping[str, str]) -> None:
        self._merge_tags(self._vm(machine.id), values)

    def _group(self) -> Group:
        return Group.read(self._api, self._shared.group)

    def _vm(self, name: str) -> str:
        return self._shared.vm(name)

    def _merge_tags(self, resource_id: str, values: Mapping[str, str]) -> None:
        """Azure merges them, so that no other writer's are lost."""
        body = {"operation": "Merge", "properties": {"tags": dict(values)}}
        self._api.complete("PATCH", f"{resource_id}/providers/Microsoft.Resources/tags/default", body)

    def _key_file(self, head: Machine) -> str:
        return str(key_path(self.spec))

    def _machine_type(self, config: Mapping[str, Any]) -> str:
        return str((config.get(PARAMETERS) or {}).get("vmSize"))

    def _can_stop(self, machine: Machine) -> bool:
        return not (machine.is_spot or machine.fault or machine.token == REMAINS)

    def _zones(self, request: LaunchRequest) -> list[str]:
        return [place_of(self._section.region, zone) for zone in self._config(request)["zones"] or [None]]

    def _tags(self, request: LaunchRequest) -> dict[str, str]:
        own = own_tags(self.spec, request) | {tags.STARTED: str(int(time.time()))}
        return own | {tags.NODE_NAME: f"ray-{self.spec.name}-{kind_of(request)}"}

    def _create(self, request: LaunchRequest, zone: str) -> list[Machine]:
        config, shared = NodeConfig.of(self.spec.node_types[request.node_type].node_config), self._shared
        values, keys, number = config.tags | self._tags(request), self._public_keys, zone.partition("-")[2]
        names = [
            bodies.vm_name(self.spec.name, kind_of(request), request.token, n) for n in range(request.count)
        ]
        deadline = time.monotonic() + WAIT_SECONDS

        def begin(name: str) -> str:
            body = bodies.vm_body(shared, config.azure_arm_parameters, name, number, values, keys)
            with ignoring(412):  # We chose the name, so an earlier try made it.
                return self._api.once("PUT", self._vm(name), body, only_new=True).operation
            return ""

        def finish(name: str, operation: str | ProviderError) -> str:
            if isinstance(operation, ProviderError):
                raise operation
            if not self._is_made(name, operation, deadline) and request.attempt < _MOST_ATTEMPTS:
                raise ProviderError(Refusal.RETRY, "Azure is still creating it", is_awaited=True)
            return name

        # A repeat sends nothing for those that are there: a large launch is asked again and again.
        there = {vm["name"] for vm in self._group().vms} if request.attempt else set()
        begun = zip(
            names, each_at_once(lambda name: "" if name in there else begin(name), names), strict=True
        )
        outcomes = each_at_once(lambda pair: finish(*pair), begun)
        self._remove_failed(names, outcomes)
        made = made_of(outcomes)
        machines = [machine for machine in self.machines() if machine.id in made]
        if len(machines) < len(made) and request.attempt < _LISTING_ATTEMPTS:
            raise ProviderError(
                Refusal.RETRY, f"{len(made)} were made, and the listing shows {len(machines)} so far"
            )
        return machines

    def _is_made(self, name: str, operation: str, deadline: float) -> bool:
        """It raises if Azure has failed to make it."""
        if operation:
            try:
                return self._api.has_ended(operation, deadline - time.monotonic())
            except ApiError as error:
                if error.code == 200 and error.refusal is Refusal.RETRY:  # That is final for this name.
                    raise ProviderError(Refusal.ELSEWHERE, error.cause) from error
                raise
        while True:
            vm = self._api.find(self._vm(name), **{"$expand": "instanceView"})
            state = vm["properties"]["provisioningState"] if vm else "Deleting"
            if state in ("Failed", "Deleting"):
                raise _why_failed(vm or {})
            if state != "Creating" or time.monotonic() >= deadline:
                return state != "Creating"
            time.sleep(3)

    def _remove_failed(self, names: list[str], outcomes: list[str | ProviderError]) -> None:
        """Only once all are settled, as a repeat would make them anew. A listing shows what this misses."""
        errors = {
            name: each for name, each in zip(names, outcomes, strict=True) if isinstance(each, ProviderError)
        }
        if all(error.refusal is not Refusal.RETRY for error in errors.values()):
            each_at_once(self._delete_if_failed, errors)

    def _delete_if_failed(self, name: str) -> None:
        if (vm := self._api.find(self._vm(name))) and vm["properties"]["provisioningState"] == "Failed":
            self._api.call("DELETE", self._vm(name))

    @cached_property
    def _public_keys(self) -> list[str]:
        """With those that the head was made with: it keeps its private key when a teammate runs `up`."""
        profile = self._api.call("GET", self._vm(self._head.id)).body["properties"] if self._head else {}
        of_head = (
            profile.get("osProfile", {}).get("linuxConfiguration", {}).get("ssh", {}).get("publicKeys", ())
        )
        given = (self.spec.resolved["public_key"], *(each["keyData"] for each in of_head))
        if keys := list(dict.fromkeys(key.strip() for key in given if key)):
            return keys
        raise fatal("no public key is known for new machines", "set `auth.ssh_public_key`")

    def _restart(self, request: LaunchRequest, machines: list[Machine]) -> Errors:
        deadline = time.monotonic() + WAIT_SECONDS

        def begin(machine: Machine) -> str:
            self.tag(machine, self._tags(request))
            return self._api.call("POST", f"{self._vm(machine.id)}/start").operation

        def finish(operation: str | ProviderError) -> None:
            if isinstance(operation, ProviderError):
                raise operation
            self._api.has_ended(operation, deadline - time.monotonic())

        return each_at_once(finish, each_at_once(begin, machines))

    def _stop(self, machines: list[Machine]) -> Errors:
        def deallocate(machine: Machine) -> None:
            with ignoring(404):
                self.tag(machine, {STOPPED: stop_mark(machine.token)})
                self._api.call("POST", f"{self._vm(machine.id)}/deallocate")

        return each_at_once(deallocate, machines)

    def _terminate(self, machines: list[Machine]) -> Errors:
        """It is not waited for. What stays shows in a later listing."""
        try:
            is_needed = any(m.token == REMAINS or self._is_of_ray(m) for m in machines)
            group = self._group() if is_needed else Group([], {}, "")
        except ProviderError as error:
            return [error] * len(machines)
        remains = group.remains(self.spec.name)

        def delete(machine: Machine) -> None:
            if machine.token == REMAINS:  # Unless it was only being made, and was not listed yet.
                for part in () if self._api.find(self._vm(machine.id)) else remains.get(machine.id, ()):
                    self._api.complete("DELETE", part["id"], seconds=WAIT_SECONDS)
                return
            self._mark_parts(group, machine)
            with ignoring(404):
                self._api.call("DELETE", self._vm(machine.id))

        return each_at_once(delete, machines)


def _statuses(vm: Any) -> list[Any]:
    return list(vm.get("properties", {}).get("instanceView", {}).get("statuses", ()))


def _why_failed(vm: Any) -> ProviderError:
    for status in _statuses(vm):
        if "/failed/" in status.get("code", ""):
            error = error_in(status | {"code": status["code"].rpartition("/")[2]}, 200)
            return ProviderError(Refusal.ELSEWHERE, error.cause) if error.refusal is Refusal.RETRY else error
    return ProviderError(Refusal.ELSEWHERE, "Azure could not make it")
