"""Picks subnets, and makes the cluster's security group, for the node types that name none."""

from functools import partial
from itertools import chain
from typing import Any

from orchestrator.config.frozen import thaw
from orchestrator.config.spec import ClusterSpec
from orchestrator.providers import tags
from orchestrator.providers.aws.api import Api, filters
from orchestrator.providers.cloud import Config, ignoring, until, wrong_in

Subnet = dict[str, Any]
_GROUP_KEYS = ("SecurityGroupIds", "SecurityGroups")


def resolve_network(api: Api, spec: ClusterSpec, configs: dict[str, Config], seen: dict[str, Config]) -> None:
    """Adds SubnetIds and SecurityGroupIds to `configs`. `seen` has them with their launch templates' data."""
    open_types = [name for name in configs if not seen[name].get("NetworkInterfaces")]
    for name in configs.keys() - open_types:
        if both := {"SubnetId", "SubnetIds", "SecurityGroupIds"} & configs[name].keys():
            keys = ", ".join(sorted(both))
            raise wrong_in(name, f"{keys} cannot go with NetworkInterfaces; put it in the interface")
    if not open_types:
        return
    subnets = {each["SubnetId"]: each for each in api.pages("describe_subnets", "Subnets")}
    given_groups = sorted({group for config in seen.values() for group in _groups_of(config)})
    groups = []
    if given_groups:
        groups = api.call("ec2", "describe_security_groups", GroupIds=given_groups)["SecurityGroups"]
    named = [subnets[each] for config in seen.values() for each in _subnets_of(config) if each in subnets]
    vpc = next((each["VpcId"] for each in (*named, *groups)), None)
    for name in open_types:
        chosen = _choose_subnets(spec, name, seen[name], subnets, vpc)
        vpc = chosen[0]["VpcId"]
        configs[name].pop("SubnetId", None)
        configs[name]["SubnetIds"] = [each["SubnetId"] for each in chosen]
    without_group = [n for n in open_types if not any(map(seen[n].get, _GROUP_KEYS))]
    if without_group and vpc:
        group = _ensure_group(api, spec, vpc, [each["GroupId"] for each in groups if each["VpcId"] == vpc])
        for name in without_group:
            configs[name]["SecurityGroupIds"] = [group]


def _groups_of(config: Config) -> list[str]:
    in_interfaces = (each.get("Groups", ()) for each in config.get("NetworkInterfaces", ()))
    return list(chain(config.get("SecurityGroupIds", ()), *in_interfaces))


def _subnets_of(config: Config) -> list[str]:
    singles = (each.get("SubnetId") for each in (config, *config.get("NetworkInterfaces", ())))
    return [*config.get("SubnetIds", ()), *filter(None, singles)]


def _choose_subnets(
    spec: ClusterSpec, name: str, config: Config, subnets: dict[str, Subnet], vpc: str | None
) -> list[Subnet]:
    provider = spec.provider
    needs_public_ip = not (provider.use_internal_ips or spec.auth.ssh_proxy_use_node_id)
    if wanted := _subnets_of(config):
        for subnet_id in wanted:
            if subnet_id not in subnets:
                raise wrong_in(name, f"there is no subnet {subnet_id} in {provider.region}")
            is_public = subnets[subnet_id].get("MapPublicIpOnLaunch")
            if needs_public_ip and name == spec.head_node_type and not is_public:
                fix = "set `provider.use_internal_ips: true`"
                raise wrong_in(name, f"{subnet_id} gives no public address; {fix}")
        return [subnets[subnet_id] for subnet_id in wanted]
    pinned = config.get("Placement", {}).get("AvailabilityZone")
    zones = [pinned] if pinned else list(provider.zones)
    usable = [
        each
        for each in subnets.values()
        if each["State"] == "available"
        and (each.get("MapPublicIpOnLaunch") or not needs_public_ip)
        and (not zones or each["AvailabilityZone"] in zones)
    ]
    usable.sort(key=lambda each: (each["AvailabilityZone"], each["SubnetId"]), reverse=True)
    usable.sort(key=lambda each: zones.index(each["AvailabilityZone"]) if zones else 0)
    defaults_first = sorted(usable, key=lambda each: not each.get("DefaultForAz"))
    vpc = vpc or next((each["VpcId"] for each in defaults_first), None)
    if chosen := [each for each in usable if each["VpcId"] == vpc]:
        return chosen
    kind = "subnet that gives public addresses" if needs_public_ip else "subnet"
    where = ", ".join(zones) or provider.region
    raise wrong_in(name, f"{where} has no {kind}{f' in {vpc}' if vpc else ''}; name one in SubnetIds")


def _ensure_group(api: Api, spec: ClusterSpec, vpc: str, friends: list[str]) -> str:
    own = spec.provider.security_group
    name = (own and own.GroupName) or f"ray-autoscaler-{spec.name}"

    def find() -> Any:
        wanted = filters({"group-name": [name], "vpc-id": [vpc]})
        found = api.call("ec2", "describe_security_groups", Filters=wanted)
        return next((each for each in found["SecurityGroups"] if each["GroupName"] == name), None)

    group = find()
    if group is None:
        marks = [{"Key": "ray-autoscaler", "Value": "true"}, {"Key": tags.CLUSTER, "Value": spec.name}]
        with ignoring("InvalidGroup.Duplicate"):
            group = api.call(
                "ec2",
                "create_security_group",
                GroupName=name,
                Description="Auto-created security group for Ray workers",
                VpcId=vpc,
                TagSpecifications=[{"ResourceType": "security-group", "Tags": marks}],
            )
        group = group or until(find, f"the security group {name}")
    batches: list[list[Any]] = [[rule] for rule in thaw(own.IpPermissions)] if own else []
    # Ours go first and together: a group that has any rule is taken as narrowed on purpose, and left so.
    if not group.get("IpPermissions"):
        members = [{"GroupId": each} for each in dict.fromkeys((group["GroupId"], *friends))]
        ssh = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
        batches.insert(0, [{"IpProtocol": "-1", "UserIdGroupPairs": members}, ssh])
    for rules in batches:
        until(partial(_authorize, api, group["GroupId"], rules), f"the security group {name}")
    return str(group["GroupId"])


def _authorize(api: Api, group: str, rules: list[Any]) -> bool:
    """False while a group that was just made is not there yet."""
    with ignoring("InvalidGroup.NotFound"):
        with ignoring("InvalidPermission.Duplicate"):
            api.call("ec2", "authorize_security_group_ingress", GroupId=group, IpPermissions=rules)
        return True
    return False
