"""Launches, lists and releases EC2 instances."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.images import Contents, Image
from orchestrator.model.machines import Expected, LaunchRequest, Machine, ProviderError, Refusal
from orchestrator.model.outline import Outline
from orchestrator.model.prices import PriceList
from orchestrator.providers import tags
from orchestrator.providers.aws import baking
from orchestrator.providers.aws.api import Api, filters, may_be_zonal
from orchestrator.providers.aws.check import check
from orchestrator.providers.aws.first_reads import first_reads
from orchestrator.providers.aws.identity import ROLE, key_path, known_key, opens
from orchestrator.providers.aws.listing import (
    NOT_GONE,
    Filters,
    filters_for,
    instances,
    machine_of,
    tag_list,
    tags_of,
)
from orchestrator.providers.aws.outline import outline
from orchestrator.providers.aws.prices import price_lookup
from orchestrator.providers.aws.resolve import look, resolve
from orchestrator.providers.cloud import Cloud, Config, Errors, kind_of, own_tags, used_types
from orchestrator.providers.errors import ApiError, ignoring
from orchestrator.providers.image_tags import image_name, image_tags
from orchestrator.providers.pricing import price_each
from orchestrator.providers.survey import Survey

_NOTICES = ["marked-for-termination", "marked-for-stop", "marked-for-hibernation"]
_NOTICE_SECONDS = 120
_FIXED_BY_INTERFACES = "its network interfaces"
_NOT_FOUND = "InvalidInstanceID.NotFound"
_UNSTOPPABLE = "UnsupportedOperation"
_FORBIDDEN = ("OperationNotPermitted", "UnauthorizedOperation")  # A policy may name single instances.
_FOR_ONE_INSTANCE = (_NOT_FOUND, _UNSTOPPABLE, *_FORBIDDEN, "IncorrectInstanceState")
_MOST_IDS = 1000
_TRIES_FOR_NEW_THINGS = 5
_TRIES_UNTIL_LISTED = 6  # A minute, of which the last pause alone is longer than a listing lags.


class AwsProvider(Cloud):
    caches_by_default = True

    def __init__(self, spec: ClusterSpec) -> None:
        super().__init__(spec)
        self._api = Api(spec.provider)

    def look_ahead(self) -> None:
        self._api.ahead.begin([self.machines, *first_reads(self._api, self._written)])

    def _resolve(self, survey: Survey) -> ClusterSpec:
        with self._api.ahead.used():
            return resolve(self._api, survey)

    def _check(self, survey: Survey) -> None:
        def with_tags(name: str, config: Config) -> Config:
            request = LaunchRequest("check", name, 1, is_head=name == self.spec.head_node_type)
            own = own_tags(self.spec, request)
            return config | {"TagSpecifications": self._tag_specifications(config, own)}

        check(self._api, survey, with_tags)

    def machines(self) -> list[Machine]:
        return self._with_notices(self._listed(tags.NODES))

    def current_machines(self, expected: Expected) -> list[Machine]:
        """EC2 lists an instance for an hour after its end, so a busy cluster has mostly those."""
        found = self._listed(tags.NODES, NOT_GONE)
        for only in filters_for(expected.missing_from(found)):
            found += self._listed(tags.NODES, only)
        return self._with_notices(list({machine.id: machine for machine in found}.values()))

    def bake_machines(self) -> list[Machine]:
        return self._with_notices(self._listed([tags.BAKE]))

    def with_bases(self) -> ClusterSpec:
        return self._with_bases(lambda survey: look(self._api, survey).bases)

    def images(self, with_remains: bool = False) -> list[Image]:
        found = baking.baked_images(self._api, self.spec.name)
        with ignoring("UnauthorizedOperation"):
            return found + (baking.remains(self._api, self.spec.name, found) if with_remains else [])
        return found

    def make_image(self, machine: Machine, contents: Contents) -> None:
        if not machine.is_spot:  # Which cannot be stopped.
            self._stop_for_image(machine)
        name = self.spec.name
        baking.create_image(self._api, machine, image_name(name, contents), image_tags(name, contents))

    def delete_image(self, image: Image) -> None:
        baking.delete_image(self._api, self.spec.name, image)

    def _listed(self, kinds: Sequence[str], only: Filters | None = None) -> list[Machine]:
        found = instances(self._api, self.spec.name, kinds, only)
        # In a filter, * and ? are wildcards, so a name with one matches other clusters too.
        return [self._machine(*each) for each in found if tags_of(each[0])[tags.CLUSTER] == self.spec.name]

    def _with_notices(self, machines: list[Machine]) -> list[Machine]:
        doomed = self._under_notice() if any(m.is_spot and m.phase == "up" for m in machines) else {}
        return [
            replace(m, is_preempted=True, taken_at=doomed[m.id]) if m.id in doomed else m for m in machines
        ]

    def prices(self, node_types: Collection[str]) -> PriceList:
        return price_each(used_types(self._written), node_types, price_lookup(self._api, self.spec.provider))

    def outline(self) -> Outline:
        return outline(self._api, Survey(self._written, self.machines, self._lasting_head, goes_on=True))

    def account(self) -> str:
        return str(self._api.once("sts", "get_caller_identity")["Account"])

    def _key_file(self, head: Machine) -> str | None:
        return str(key_path(head.key_name)) if head.key_name else None

    def _why_locked(self, machine: Machine) -> str:
        """EC2 fixes the key pair at launch. A head may have any that we hold. The rest need the head's."""
        name, resolved = machine.key_name, self.spec.resolved
        config = resolved["head"] if machine.is_head else resolved["types"].get(machine.node_type, {})
        if name in ("", config.get("KeyName", name)):
            return ""
        if machine.is_head and not self._written.auth.ssh_private_key:
            if opens(key_path(name), known_key(self._api, name) or {}):
                return ""
            return f"has the key pair {name}, whose private key is not in {key_path(name)}"
        return f"has the key pair {name}, and the file names {config['KeyName']}"

    def tag(self, machine: Machine, values: Mapping[str, str]) -> None:
        self._api.call("ec2", "create_tags", Resources=[machine.id], Tags=tag_list(values))

    def _zones(self, request: LaunchRequest) -> list[str]:
        return list(self._config(request).get("SubnetIds", [_FIXED_BY_INTERFACES]))

    def _create(self, request: LaunchRequest, zone: str) -> list[Machine]:
        config = self._config(request)
        if config.pop("SubnetIds", None):
            config["SubnetId"] = zone
        if request.image:
            config["ImageId"] = request.image
        own = own_tags(self.spec, request)
        config |= {"MinCount": 1, "MaxCount": request.count, "ClientToken": request.token}
        config["TagSpecifications"] = self._tag_specifications(config, own)
        try:
            made_now = self._api.once("ec2", "run_instances", **config)["Instances"]
        except ApiError as error:
            if str(error.code).startswith("Idempotent"):  # The first call did launch; a listing has the rest.
                return self._made_by(request)
            if request.is_head and _may_be_too_new(error, request.attempt):
                raise ProviderError(Refusal.RETRY, error.message) from error
            if not (may_be_zonal(error) and len(self._zones(request)) > 1):
                raise
            # An earlier call may have launched, and only its repeat be refused. Listings tell in time.
            if request.attempt and (made := self._made_by(request)):
                return made
            is_in_doubt = 0 < request.attempt < _TRIES_UNTIL_LISTED
            raise ProviderError(Refusal.RETRY if is_in_doubt else Refusal.NOT_HERE, error.message) from error
        return [self._machine({**each, "Tags": tag_list(own)}) for each in made_now]

    def _made_by(self, request: LaunchRequest) -> list[Machine]:
        return [machine for machine in self._listed([kind_of(request)]) if machine.token == request.token]

    def _tag_specifications(self, config: Config, own: dict[str, str]) -> list[Config]:
        """The user's tags are kept, but cannot change whose the instance is."""
        given = config.get("TagSpecifications", [])
        values = {"Name": f"ray-{self.spec.name}-{own[tags.KIND]}"}
        for each in given:
            values |= tags_of(each) if each.get("ResourceType") == "instance" else {}
        others = [each for each in given if each.get("ResourceType") != "instance"]
        return [{"ResourceType": "instance", "Tags": tag_list(values | own)}, *others]

    def _restart(self, request: LaunchRequest, machines: list[Machine]) -> Errors:
        ids = [machine.id for machine in machines]
        try:
            self._api.call("ec2", "create_tags", Resources=ids, Tags=tag_list(own_tags(self.spec, request)))
            self._api.call("ec2", "start_instances", InstanceIds=ids)
        except ProviderError as error:
            return [error] * len(ids)
        return [None] * len(ids)

    def _stop(self, machines: list[Machine]) -> Errors:
        def stop(ids: list[str]) -> None:
            # An instance whose root disk is an instance store can only be terminated.
            with ignoring(*([_UNSTOPPABLE] if len(ids) == 1 else [])):
                self._api.call("ec2", "stop_instances", InstanceIds=ids)
                return
            self._api.call("ec2", "terminate_instances", InstanceIds=ids)

        return _in_batches(stop, machines)

    def _terminate(self, machines: list[Machine]) -> Errors:
        spot_requests = {machine.id: machine.spot_request for machine in machines}

        def terminate(ids: list[str]) -> None:
            if requests := list(filter(None, map(spot_requests.get, ids))):
                with ignoring("UnauthorizedOperation", "InvalidSpotInstanceRequestID.NotFound"):
                    # A persistent request would launch a successor that nobody owns.
                    self._api.call("ec2", "cancel_spot_instance_requests", SpotInstanceRequestIds=requests)
            self._api.call("ec2", "terminate_instances", InstanceIds=ids)

        return _in_batches(terminate, machines)

    def _under_notice(self) -> dict[str, float]:
        """When each instance will be taken back."""
        with ignoring("UnauthorizedOperation"):  # Without this right, a preemption is seen when it happens.
            wanted = filters({"status-code": _NOTICES})
            found = self._api.pages("describe_spot_instance_requests", "SpotInstanceRequests", Filters=wanted)
            return {
                each.get("InstanceId"): given.timestamp() + _NOTICE_SECONDS if given else 0.0
                for each in found
                if each["Status"]["Code"] in _NOTICES
                for given in [each["Status"].get("UpdateTime")]
            }
        return {}

    def _machine(self, instance: Any, account: str = "") -> Machine:
        return machine_of(instance, account, self.spec.auth.ssh_port or 22)


def _may_be_too_new(error: ApiError, attempt: int) -> bool:
    """What first-run set-up has just made takes some seconds to be known everywhere."""
    if error.code == "InvalidParameterValue":
        return ROLE in error.message
    is_unknown = error.code in ("InvalidGroup.NotFound", "InvalidKeyPair.NotFound")
    return is_unknown and attempt < _TRIES_FOR_NEW_THINGS


def _in_batches(act: Callable[[list[str]], object], machines: list[Machine]) -> Errors:
    ids = [machine.id for machine in machines]
    return [error for n in range(0, len(ids), _MOST_IDS) for error in _halving(act, ids[n : n + _MOST_IDS])]


def _halving(act: Callable[[list[str]], object], ids: list[str]) -> Errors:
    """One unknown or protected instance fails a whole call, and must not keep the others running."""
    try:
        act(ids)
    except ProviderError as error:
        code, half = getattr(error, "code", ""), len(ids) // 2
        if half and code in _FOR_ONE_INSTANCE:
            return _halving(act, ids[:half]) + _halving(act, ids[half:])
        return [None if code == _NOT_FOUND else error] * len(ids)
    return [None] * len(ids)
