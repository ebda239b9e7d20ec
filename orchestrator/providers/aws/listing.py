"""Lists the instances of one cluster, or of all that an account has."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from orchestrator.config.schema import Provider
from orchestrator.model.machines import Expected, Machine, Phase, ProviderError
from orchestrator.model.outline import Sighting
from orchestrator.model.text import names
from orchestrator.providers import tags
from orchestrator.providers.aws.api import Api, filters, own_region
from orchestrator.providers.cloud import sighting, tagged
from orchestrator.providers.errors import is_denial

_PHASES: dict[str, Phase] = {
    "pending": "up",
    "running": "up",
    "stopping": "stopping",
    "stopped": "stopped",
    "shutting-down": "ending",
    "terminated": "gone",
}
_ORDINARY_ENDS = ("Server.Spot", "Client.User", "Client.InstanceInitiated", "Server.Scheduled")
_REGIONS_AT_ONCE = 8
_MOST_VALUES = 190  # A call's filters may have 200 in all.

Filters = dict[str, list[str]]
NOT_GONE: Filters = {"instance-state-name": [state for state, phase in _PHASES.items() if phase != "gone"]}


def instances(
    api: Api, cluster: str, kinds: Sequence[str] = tags.NODES, only: Filters | None = None
) -> list[tuple[Any, str]]:
    """Each with its account. In `cluster`, * and ? are wildcards."""
    wanted = filters({f"tag:{tags.CLUSTER}": [cluster], f"tag:{tags.KIND}": list(kinds), **(only or {})})
    reservations = api.pages("describe_instances", "Reservations", Filters=wanted, MaxResults=1000)
    return [(each, group.get("OwnerId", "")) for group in reservations for each in group["Instances"]]


def filters_for(missing: Expected) -> Iterator[Filters]:
    """One for each call that it takes to ask for these."""
    for name, values in (("instance-id", missing.ids), (f"tag:{tags.TOKEN}", missing.launches)):
        ordered = sorted(values)
        yield from ({name: ordered[at : at + _MOST_VALUES]} for at in range(0, len(ordered), _MOST_VALUES))


def tags_of(holder: Any) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in holder.get("Tags", ())}


def tag_list(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in values.items()]


def machine_of(instance: Any, account: str, ssh_port: int = 22) -> Machine:
    phase, reason = _PHASES[instance["State"]["Name"]], instance.get("StateReason", {})
    code = reason.get("Code") or ""
    is_unusual = code.startswith(("Server.", "Client.")) and not code.startswith(_ORDINARY_ENDS)
    disks = (each.get("Ebs", {}) for each in instance.get("BlockDeviceMappings", ()))
    values = tags_of(instance)
    return tagged(
        values,
        baked=values.get(tags.BAKED, "") * (values.get(tags.IMAGE) == instance.get("ImageId")),
        id=instance["InstanceId"],
        ip=instance.get("PrivateIpAddress", ""),
        public_ip=instance.get("PublicIpAddress"),
        ssh_port=ssh_port,
        phase=phase,
        zone=instance.get("Placement", {}).get("AvailabilityZone", ""),
        machine_type=instance.get("InstanceType", ""),
        created_at=instance["LaunchTime"].timestamp(),
        started_at=instance["LaunchTime"].timestamp(),
        is_spot=instance.get("InstanceLifecycle") == "spot",
        is_preempted=phase != "up" and code.startswith("Server.Spot"),
        fault=reason.get("Message", code) if phase != "up" and is_unusual else "",
        account=account,
        key_name=instance.get("KeyName", ""),
        network=instance.get("VpcId", ""),
        spot_request=instance.get("SpotInstanceRequestId", ""),
        lasting_disks=tuple(d["VolumeId"] for d in disks if d.get("DeleteOnTermination") is False),
    )


def discover(regions: Sequence[str], warn: Callable[[str], None]) -> list[Sighting]:
    """An organisation often forbids most regions, so one that refuses is only named."""
    regions, refusals = regions or _all_regions(warn), dict[str, ProviderError]()

    def look(region: str) -> list[Sighting]:
        try:
            return _clusters_in(region)
        except ProviderError as error:
            refusals[region] = error
            return []

    with ThreadPoolExecutor(_REGIONS_AT_ONCE) as threads:
        found = [each for some in threads.map(look, regions) for each in some]
    if refusals and refusals.keys() == set(regions):
        raise refusals[regions[0]]
    if refusals:
        warn(f"{names(sorted(refusals))} could not be looked at: {refusals[min(refusals)]}")
    return found


def _all_regions(warn: Callable[[str], None]) -> list[str]:
    own = own_region() or "us-east-1"
    try:
        listed = Api(Provider(type="aws", region=own)).call("ec2", "describe_regions")["Regions"]
    except ProviderError as error:
        if not is_denial(error):
            raise
        warn(f"only {own} is looked at, unless --region names others: {error}")
        return [own]
    return [each["RegionName"] for each in listed]


def _clusters_in(region: str) -> list[Sighting]:
    by_name = defaultdict(list)
    for instance, account in instances(Api(Provider(type="aws", region=region)), "*"):
        if (machine := machine_of(instance, account)).phase not in ("ending", "gone"):
            by_name[tags_of(instance)[tags.CLUSTER]].append((machine, tags_of(instance)))
    return [sighting(name, {"type": "aws", "region": region}, found) for name, found in by_name.items()]
