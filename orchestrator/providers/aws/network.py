"""Picks subnets, and makes the cluster's security group, for the node types that name none."""

from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from orchestrator.config.frozen import thaw
from orchestrator.config.spec import ClusterSpec
from orchestrator.providers import tags
from orchestrator.providers.aws.api import Api, filters
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ignoring, until
from orchestrator.providers.survey import Survey

Subnet = dict[str, Any]
_GROUP_KEYS = ("SecurityGroupIds", "SecurityGroups")


@dataclass
class Network:
    vpc: str = ""
    subnets: dict[str, list[Subnet]] = field(default_factory=dict)  # By node type.
    groups: dict[str, Any] = field(default_factory=dict)  # Those that the file names, by id.
    without_group: list[str] = field(default_factory=list)  # The node types that get the cluster's own.


def find_network(api: Api, survey: Survey, configs: dict[str, Config], seen: dict[str, Config]) -> Network:
    """Adds SubnetIds to `configs`. `seen` has them with their launch templates' data."""
    open_types = [name for name in seen if not seen[name].get("NetworkInterfaces")]
    for name in seen.keys() - open_types:
        if both := {"SubnetId", "SubnetIds", "SecurityGroupIds"} & configs[name].keys():
            cause = f"{', '.join(sorted(both))} cannot go with NetworkInterfaces"
            survey.fail("network", name, cause, "put it in the interface")
    if not (open_types or survey.goes_on):
        return Network()
    subnets, groups = all_subnets(api), []
    if given_groups := sorted({group for config in seen.values() for group in groups_of(config)}):
        groups = api.call("ec2", "describe_security_groups", GroupIds=given_groups)["SecurityGroups"]
    named = [subnets[each] for config in seen.values() for each in _subnets_of(config) if each in subnets]
    vpc = next((each["VpcId"] for each in (*named, *groups)), survey.network)
    network = Network(vpc, groups={each["GroupId"]: each for each in groups})
    for name in seen if survey.goes_on else open_types:
        with survey.required("network", name):
            network.subnets[name] = _choose_subnets(survey.spec, name, seen[name], subnets, network.vpc)
            network.vpc = network.subnets[name][0]["VpcId"]
    for name in filter(network.subnets.__contains__, open_types):
        configs[name].pop("SubnetId", None)
        configs[name]["SubnetIds"] = [each["SubnetId"] for each in network.subnets[name]]
        network.without_group += [name] * (not any(map(seen[name].get, _GROUP_KEYS)))
    return network


def all_subnets(api: Api) -> dict[str, Subnet]:
    return {each["SubnetId"]: each for each in api.pages("describe_subnets", "Subnets")}


def groups_of(config: Config) -> list[str]:
    in_interfaces = (each.get("Groups", ()) for each in config.get("NetworkInterfaces", ()))
    return list(chain(config.get("SecurityGroupIds", ()), *in_interfaces))


def _subnets_of(config: Config) -> list[str]:
    singles = (each.get("SubnetId") for each in (config, *config.get("NetworkInterfaces", ())))
    return [*config.get("SubnetIds", ()), *filter(None, singles)]


def _choose_subnets(
    spec: ClusterSpec, name: str, config: Config, subnets: dict[str, Subnet], vpc: str
) -> list[Subnet]:
    provider = spec.provider
    needs_public_ip = not (provider.use_internal_ips or spec.auth.ssh_proxy_use_node_id)
    if wanted := _subnets_of(config):
        for subnet_id in wanted:
            if subnet_id not in subnets:
                raise fatal(f"there is no subnet {subnet_id} in {provider.region}", "name one that exists")
            is_public = subnets[subnet_id].get("MapPublicIpOnLaunch") or config.get("NetworkInterfaces")
            if needs_public_ip and name == spec.head_node_type and not is_public:
                raise fatal(f"{subnet_id} gives no public address", "set `provider.use_internal_ips: true`")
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
    vpc = vpc or next((each["VpcId"] for each in defaults_first), "")
    if chosen := [each for each in usable if each["VpcId"] == vpc]:
        return chosen
    kind = "subnet that gives public addresses" if needs_public_ip else "subnet"
    where = ", ".join(zones) or provider.region
    raise fatal(f"{where} has no {kind}{f' in {vpc}' if vpc else ''}", "name one in SubnetIds")


def group_name(spec: ClusterSpec) -> str:
    own = spec.provider.security_group
    return (own and own.GroupName) or f"ray-autoscaler-{spec.name}"


def find_group(api: Api, name: str, vpc: str) -> Any:
    wanted = filters({"group-name": [name], "vpc-id": [vpc]})
    found = api.call("ec2", "describe_security_groups", Filters=wanted)
    return next((each for each in found["SecurityGroups"] if each["GroupName"] == name), None)


def ensure_group(api: Api, spec: ClusterSpec, network: Network) -> str:
    own, name, vpc = spec.provider.security_group, group_name(spec), network.vpc
    find = partial(find_group, api, name, vpc)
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
        friends = (key for key, each in network.groups.items() if each["VpcId"] == vpc)
        members = [{"GroupId": each} for each in dict.fromkeys((group["GroupId"], *friends))]
        port = spec.auth.ssh_port or 22
        ssh = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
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
