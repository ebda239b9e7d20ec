"""Launches, lists and releases Compute Engine instances and TPU slices."""

import re
import time
import uuid
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.images import Contents, Image
from orchestrator.model.machines import LaunchRequest, Machine, ProviderError, Refusal
from orchestrator.model.outline import Outline
from orchestrator.model.prices import PriceList
from orchestrator.providers import tags
from orchestrator.providers.at_once import each_at_once
from orchestrator.providers.cloud import Cloud, Config, Errors, kind_of, own_tags
from orchestrator.providers.errors import ignoring, until
from orchestrator.providers.gcp import account, baking, bodies
from orchestrator.providers.gcp.api import Api, error_in
from orchestrator.providers.gcp.bodies import label
from orchestrator.providers.gcp.check import check
from orchestrator.providers.gcp.discovery import FOUND_IN
from orchestrator.providers.gcp.first_reads import first_reads
from orchestrator.providers.gcp.listing import Listing, home_of, machine_of
from orchestrator.providers.gcp.network import region_of
from orchestrator.providers.gcp.outline import outline
from orchestrator.providers.gcp.prices import Prices
from orchestrator.providers.gcp.resolve import look, resolve
from orchestrator.providers.gcp.tpu import listing as slices
from orchestrator.providers.gcp.tpu.launching import create_slices, delete_slice
from orchestrator.providers.gcp.tpu.resolve import names_network
from orchestrator.providers.gcp.tpu.slice_types import is_slice, slice_configs
from orchestrator.providers.image_tags import image_name, image_tags
from orchestrator.providers.pricing import price_each
from orchestrator.providers.survey import Survey

_Made = tuple[int, ProviderError | None]  # How many were made, and why the others were not.
_LISTING_ATTEMPTS = 8  # After that, what the listing lacks has come and gone.
_TRIES_FOR_A_NEW_ACCOUNT = 30
_UNKNOWN = re.compile(r"not (be )?found|does not exist", re.I)
_ROLE_SECONDS = 600  # Mostly 2 minutes, and sometimes 7 or more.


class GcpProvider(Cloud):
    caches_by_default = False

    def __init__(self, spec: ClusterSpec, head: Machine | None) -> None:
        super().__init__(spec)
        self._home = head.zone if head else None
        # An `up` that was cut short may have granted them, but not after the head was made.
        granted_at = spec.resolved.get("granted_at") if head else None
        due_at = max(granted_at, head.created_at) + _ROLE_SECONDS if head and granted_at is not None else 0
        self._api = Api(spec.provider, due_at)
        self._prices = Prices(self._api, spec.provider)
        self._listing = Listing(self._api, spec.name, filter(None, (*spec.provider.zones, self._home)))
        found_in = (spec.provider.model_extra or {}).get(FOUND_IN, ())
        self._slice_zones = {
            *spec.provider.zones * bool(slice_configs(spec)),
            *found_in,
        }  # No other is asked.

    def look_ahead(self) -> None:
        self._api.ahead.begin([self.machines, *first_reads(self._api, self._written)])

    def _resolve(self, survey: Survey) -> ClusterSpec:
        with self._api.ahead.used():
            spec = resolve(self._api, survey)
        if (marks := self._zone_marks()) and survey.head:
            self.tag(survey.head, marks)
        return spec

    def _zone_marks(self) -> dict[str, str]:
        """So that its slices are still found once the file has dropped their type or their zone."""
        return {slices.ZONE_MARK + zone: "yes" for zone in self._slice_zones}

    def _check(self, survey: Survey) -> None:
        check(self._api, survey)

    def machines(self) -> list[Machine]:
        instances = list(filter(self._is_ours, self._listing.instances()))
        self._slice_zones |= slices.marked_zones(instances)
        found = slices.slices_in(self._api, self._slice_zones, self.spec.name) if self._slice_zones else []
        ours = (each for each in found if self._is_home(each.labels.get(tags.HOME_ZONE) or each.zone))
        return [*map(self._machine, instances), *map(self._slice, ours)]

    def bake_machines(self) -> list[Machine]:
        found = Listing(self._api, self.spec.name, self.spec.provider.zones, [tags.BAKE]).instances()
        return [self._machine(each) for each in found if self._is_ours(each)]

    def with_bases(self) -> ClusterSpec:
        return self._with_bases(lambda survey: look(self._api, survey, account.project(self._api)).bases)

    def images(self, with_remains: bool = False) -> list[Image]:
        return baking.baked_images(self._api, self.spec, (*self.spec.provider.zones, self._home))

    def make_image(self, machine: Machine, contents: Contents) -> None:
        self._stop_for_image(machine)
        name = self.spec.name
        baking.create_image(self._api, machine, image_name(name, contents), image_tags(name, contents))

    def delete_image(self, image: Image) -> None:
        baking.delete_image(self._api, image)

    def namesakes(self) -> list[Machine]:
        return [self._machine(each) for each in self._listing.everywhere() if not self._is_ours(each)]

    def prices(self, node_types: Collection[str]) -> PriceList:
        configs = bodies.instance_configs(self._written) | slice_configs(self._written)
        return price_each(configs, node_types, self._prices.lookup())

    def outline(self) -> Outline:
        return outline(self._api, Survey(self._written, self.machines, self._lasting_head, goes_on=True))

    def _key_file(self, head: Machine) -> str:
        return str(account.key_path(self.spec))

    def tag(self, machine: Machine, values: Mapping[str, str]) -> None:
        def write() -> bool:
            instance = self._api.call("compute.instances.get", **self._where(machine))
            labels = instance.get("labels", {}) | {key: label(value) for key, value in values.items()}
            body = {"labels": labels, "labelFingerprint": instance["labelFingerprint"]}
            with ignoring(412):  # Another write came in between.
                self._do("setLabels", machine, body=body)
                return True
            return False

        until(write, f"the labels of {machine.id}")

    def _is_ours(self, instance: Any) -> bool:
        return self._is_home(home_of(instance))

    def _is_home(self, zone: str) -> bool:
        """To Ray, the same name in another zone is another cluster. Ours say which head they belong to."""
        return zone in (*self.spec.provider.zones, self._home)

    def _can_stop(self, machine: Machine) -> bool:
        return not (machine.is_spot or machine.id.endswith(slices.ENDING))

    def _zones(self, request: LaunchRequest) -> list[str]:
        return list(self.spec.provider.zones)

    def _create(self, request: LaunchRequest, zone: str) -> list[Machine]:
        config, kind = self._config(request), kind_of(request)
        if request.image:
            config["disks"] = baking.disks_from_image(self.spec, request)
        home = zone if request.is_head else self._home or zone
        config["labels"] |= self._labels(request) | {tags.HOME_ZONE: home}
        if is_slice(config):
            return self._create_slices(request, config, zone)
        config["labels"] |= self._zone_marks() if request.is_head else {}
        if config.get("networkInterfaces") == []:
            subnet = self.spec.resolved["subnets"][region_of(zone)]
            access = [{"name": "External NAT", "type": "ONE_TO_ONE_NAT"}]
            config["networkInterfaces"] = [{"subnetwork": subnet, "accessConfigs": access}]
        names = [bodies.instance_name(self.spec.name, kind, request.token, n) for n in range(request.count)]
        in_bulk = len(names) > 1 and bodies.can_go_in_bulk(config)
        insert = self._bulk_insert if in_bulk else self._insert_each
        made, error = insert(request.token, config, zone, names)
        for again in range(1, _TRIES_FOR_A_NEW_ACCOUNT):
            if not (error and account.ACCOUNT in error.message and _UNKNOWN.search(error.message)):
                break
            time.sleep(2)  # The failure is final for its requestId, so the next try has another.
            made, error = self._insert_each(f"{request.token}-{again}", config, zone, names)
        if error and (not made or error.refusal is Refusal.RETRY):
            raise error
        listed = self.bake_machines() if request.is_for_bake else self.machines()
        machines = [machine for machine in listed if machine.token == request.token]
        if len(machines) < made and request.attempt < _LISTING_ATTEMPTS:
            message = f"{made} were made, and the listing shows {len(machines)} so far"
            raise ProviderError(Refusal.RETRY, message)
        return machines

    def _create_slices(self, request: LaunchRequest, config: Config, zone: str) -> list[Machine]:
        if not names_network(config):
            first = (config.get("networkConfigs") or [config.get("networkConfig")])[0]
            first["subnetwork"] = self.spec.resolved["subnets"][region_of(zone)]
        name = partial(bodies.instance_name, self.spec.name, tags.WORKER, request.token, ending=slices.ENDING)
        names = list(map(name, range(request.count)))
        try:
            return list(map(self._slice, create_slices(self._api, config, zone, names, request.attempt > 0)))
        except ProviderError as error:
            if error.refusal is Refusal.QUOTA and set(self.spec.provider.zones) - {zone, *request.tried}:
                raise ProviderError(Refusal.NOT_HERE, f"over quota: {error}") from error  # Each has its own.
            raise

    def _bulk_insert(self, token: str, config: Config, zone: str, names: list[str]) -> _Made:
        body = _template(config) | {
            "count": str(len(names)),
            "minCount": "1",
            "perInstanceProperties": {name: {} for name in names},
            "instanceProperties": bodies.for_zone(config, self._api.project, None),
        }
        where = {"project": self._api.project, "zone": zone, "requestId": _request_id(token)}
        operation = self._api.finished(self._api.once("compute.instances.bulkInsert", body=body, **where))
        error = error_in(operation)
        progress = operation.get("instancesBulkInsertOperationMetadata", {})
        counts = progress.get("perLocationStatus", {}).values()
        made = sum(each.get("createdVmCount", 0) - each.get("deletedVmCount", 0) for each in counts)
        return made if counts or error else 1, error

    def _insert_each(self, token: str, config: Config, zone: str, names: list[str]) -> _Made:
        where = _template(config) | {"project": self._api.project, "zone": zone}

        def insert(name: str) -> Any:
            body = bodies.for_zone(config, self._api.project, zone) | {"name": name}
            request_id = _request_id(f"{token}/{name}")
            with ignoring(409):  # We chose the name, so an earlier try made it.
                return self._api.once("compute.instances.insert", body=body, requestId=request_id, **where)

        def finish(operation: Any) -> ProviderError | None:
            is_settled = operation is None or isinstance(operation, ProviderError)
            return operation if is_settled else error_in(self._api.finished(operation))

        errors = list(filter(None, each_at_once(finish, each_at_once(insert, names))))
        passing_first = min(errors, key=lambda each: each.refusal is not Refusal.RETRY, default=None)
        return len(names) - len(errors), passing_first

    def _restart(self, request: LaunchRequest, machines: list[Machine]) -> Errors:
        def restart(machine: Machine) -> None:
            self.tag(machine, self._labels(request))
            status = self._api.call("compute.instances.get", **self._where(machine))["status"]
            self._do("resume" if status == "SUSPENDED" else "start", machine)

        return each_at_once(restart, machines)

    def _stop(self, machines: list[Machine]) -> Errors:
        return each_at_once(partial(self._begin, "stop", discardLocalSsd=True), machines)

    def _terminate(self, machines: list[Machine]) -> Errors:
        def delete(machine: Machine) -> None:
            if machine.id.endswith(slices.ENDING):
                delete_slice(self._api, machine)
            else:
                self._begin("delete", machine)

        return each_at_once(delete, machines)

    def _begin(self, verb: str, machine: Machine, **arguments: Any) -> None:
        """It is not waited for. A machine that goes on running shows in a later listing."""
        arguments |= self._where(machine)
        with ignoring(404):
            self._api.call(f"compute.instances.{verb}", requestId=str(uuid.uuid4()), **arguments)

    def _do(self, verb: str, machine: Machine, **arguments: Any) -> None:
        arguments |= self._where(machine)
        self._api.complete(f"compute.instances.{verb}", requestId=str(uuid.uuid4()), **arguments)

    def _where(self, machine: Machine) -> dict[str, Any]:
        return {"project": self._api.project, "zone": machine.zone, "instance": machine.id}

    def _labels(self, request: LaunchRequest) -> dict[str, str]:
        own = own_tags(self.spec, request)
        own[tags.NODE_NAME] = f"ray-{self.spec.name}-{own[tags.KIND]}"
        if request.is_head and label(self.spec.name) != self.spec.name:
            own[tags.FULL_NAME] = tags.packed(self.spec.name)
        return {key: label(value) for key, value in own.items()}

    def _machine(self, instance: Any) -> Machine:
        return machine_of(instance, self.spec.node_types, self.spec.auth.ssh_port or 22)

    def _slice(self, found: slices.Slice) -> Machine:
        return slices.machine_of(found, self.spec.node_types, self.spec.auth.ssh_port or 22)


def _template(config: Config) -> Config:
    """It goes beside the instance's own fields, not among them."""
    link = config.get("sourceInstanceTemplate")
    return {"sourceInstanceTemplate": link} if link else {}


def _request_id(text: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, text))
