"""What a first `up` would make in an AWS account, and who could then reach it."""

from collections.abc import Iterator
from typing import Any

from orchestrator.model.machines import ProviderError
from orchestrator.model.outline import Outline
from orchestrator.providers.aws.api import Api
from orchestrator.providers.aws.identity import ROLE, find_profile
from orchestrator.providers.aws.network import find_group, group_name, groups_of
from orchestrator.providers.aws.resolve import Found, look
from orchestrator.providers.cloud import USUAL_USER
from orchestrator.providers.survey import Survey, or_unknown


def outline(api: Api, survey: Survey) -> Outline:
    spec, found = survey.spec, look(api, survey)
    head = found.seen.get(spec.head_node_type, {})
    zones = dict.fromkeys(s["AvailabilityZone"] for each in found.network.subnets.values() for s in each)

    def account() -> str:
        caller = api.call("sts", "get_caller_identity")
        return f"{caller['Account']}, as {caller['Arn']}"

    def identity() -> str:
        if own := head.get("IamInstanceProfile"):
            return f"the instance profile {next(iter(own.values()))}"
        if (find_profile(api, ROLE) or {}).get("Roles"):
            return f"the role {ROLE}"
        return f"the role {ROLE}, which `up` makes, with full access to EC2 and S3"

    try:
        ports = list(_open_ports(api, survey, found))
    except ProviderError as error:
        ports = [f"unknown ({error})"]
    return Outline(
        account=or_unknown(account),
        region=f"{spec.provider.region}" + f" ({', '.join(sorted(zones))})" * bool(zones),
        identity=or_unknown(identity),
        login=f"{spec.auth.ssh_user or USUAL_USER}, with {spec.auth.ssh_private_key or 'a key pair of ours'}",
        open_ports=ports,
        machine_types={
            name: each["InstanceType"] + " spot" * bool(each.get("InstanceMarketOptions"))
            for name, each in found.seen.items()
        },
    )


def _open_ports(api: Api, survey: Survey, found: Found) -> Iterator[str]:
    """The head's, to addresses. What a group opens to other groups is left out."""
    spec, network = survey.spec, found.network
    if spec.head_node_type in network.without_group:
        own, added = find_group(api, group_name(spec), network.vpc), spec.provider.security_group
        port = spec.auth.ssh_port or 22
        ssh = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
        rules = [*((own and own["IpPermissions"]) or [ssh]), *(added.IpPermissions if added else ())]
    elif groups := [network.groups.get(each) for each in groups_of(found.seen.get(spec.head_node_type, {}))]:
        rules = [rule for group in groups if group for rule in group["IpPermissions"]]
    else:
        yield "unknown (the head's security groups could not be read)"
        return
    yield from dict.fromkeys(filter(None, map(_in_words, rules)))


def _in_words(rule: Any) -> str:
    ranges = [
        each.get("CidrIp") or each.get("CidrIpv6")
        for key in ("IpRanges", "Ipv6Ranges")
        for each in rule.get(key, ())
    ]
    ranges += [each.get("PrefixListId") for each in rule.get("PrefixListIds", ())]
    protocol, ends = str(rule.get("IpProtocol")).lower(), dict.fromkeys(map(rule.get, ("FromPort", "ToPort")))
    ports = "all" if protocol == "-1" else f"{protocol} {'-'.join(map(str, ends))}"
    sources = dict.fromkeys("anywhere" if each in ("0.0.0.0/0", "::/0") else str(each) for each in ranges)
    return f"{ports} from {', '.join(sources)}" if sources else ""
