"""The subnet for node types that name none, and whether the firewall lets the cluster work."""

import ipaddress
import re
from typing import Any

from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.survey import PORTS_BETWEEN_NODES, Survey

_ORDINARY_SUBNETS = ("PRIVATE", "PRIVATE_RFC_1918")
_UNLESS = "unless a firewall policy does"


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def subnet_near(api: Api, region: str, link: str) -> Any:
    """The subnet of the link, or one of the same network. With no link: `default`, or the first."""
    network = link
    if "subnetworks/" in link:
        home = next(iter(re.findall(r"regions/([^/]+)", link)), region)
        own = next(
            (s for s in _subnets(api, link, home) if last_part(s["selfLink"]) == last_part(link)), None
        )
        if own is None:
            raise fatal(f"there is no subnet {link}", "name one that exists")
        if home == region:
            return own
        network = own["network"]
    subnets = [
        s for s in _subnets(api, network, region) if last_part(network) in ("", last_part(s["network"]))
    ]
    if not subnets:
        where = f" in the network {last_part(network)}" * bool(network)
        raise fatal(f"{region} has no subnet{where}", "set networkInterfaces in node_config")
    return min(subnets, key=lambda each: last_part(each["network"]) != "default")


def link_in(config: Config) -> str:
    """Of the subnet or network that a config or an instance is in, if it says."""
    interfaces = config.get("networkInterfaces")
    return (
        str(interfaces[0].get("subnetwork") or interfaces[0].get("network", "default")) if interfaces else ""
    )


def _subnets(api: Api, link: str, region: str) -> list[Any]:
    pages = api.pages("compute.subnetworks.list", project=_project(api, link), region=region)
    listed = (each for page in pages for each in page.get("items", ()))
    return [each for each in listed if each.get("purpose", "PRIVATE") in _ORDINARY_SUBNETS]


def _project(api: Api, link: str) -> str:
    return str(next(iter(re.findall(r"projects/([^/]+)", link)), api.project))


def _ingress_rules(api: Api, network: str) -> list[Any]:
    pages = api.pages("compute.firewalls.list", project=_project(api, network))
    listed = (each for page in pages for each in page.get("items", ()))
    rules = [r for r in listed if r["network"] == network and r["direction"] == "INGRESS"]
    return sorted((r for r in rules if not r.get("disabled")), key=lambda r: (r["priority"], "allowed" in r))


def open_ports(api: Api, network: str, config: Config) -> list[str]:
    """To addresses outside private networks. Rules that deny are named too, in their order."""
    found = []
    for rule in (each for each in _ingress_rules(api, network) if _applies(each, config)):
        ranges = (ipaddress.ip_network(each, strict=False) for each in rule.get("sourceRanges", ()))
        outside = [
            "anywhere" if not r.prefixlen else str(r) for r in ranges if not (r.is_private and r.prefixlen)
        ]
        ports = (
            f"{e['IPProtocol']} {','.join(e.get('ports', ()))}".strip()
            for e in rule.get("allowed") or rule["denied"]
        )
        if outside:
            found.append(f"{'not ' * ('denied' in rule)}{', '.join(ports)} from {', '.join(outside)}")
    return found


def check_firewall(api: Api, survey: Survey, configs: dict[str, Config], subnets: dict[str, Any]) -> None:
    """Both are by node type."""
    head = survey.spec.head_node_type
    network = subnets[head]["network"]
    rules = _ingress_rules(api, network)
    _check_login(survey, [rule for rule in rules if _applies(rule, configs[head])], last_part(network))
    if not all(each.get("ipCidrRange") for each in subnets.values()):
        survey.unknown("firewall", "", "the rules between nodes were not read, as a subnet has only IPv6")
        return
    for name in subnets:
        own = [rule for rule in rules if _applies(rule, configs[name])]
        closed = [
            source
            for source, subnet in subnets.items()
            if not all(_admits(own, port, configs[source], subnet) for port in PORTS_BETWEEN_NODES)
        ]
        if subnets[name]["network"] != network:
            cause = f"it is in the network {last_part(subnets[name]['network'])}, and the head is not"
            survey.warn("firewall", name, cause, "use the head's network, unless the two are peered")
        elif closed:
            cause = f"no rule admits all of Ray's ports from {', '.join(closed)}"
            survey.warn(
                "firewall", name, cause, f"allow TCP from {subnets[closed[0]]['ipCidrRange']}, {_UNLESS}"
            )
        else:
            survey.ok("firewall", name, "the other nodes can reach it")


def _check_login(survey: Survey, rules: list[Any], network: str) -> None:
    port = survey.spec.auth.ssh_port or 22
    rules = [rule for rule in rules if _covers(rule, port)]
    kinds = ("sourceRanges", "sourceTags", "sourceServiceAccounts")
    sources = [each for rule in rules if "allowed" in rule for kind in kinds for each in rule.get(kind, ())]
    first: Any = next((rule for rule in rules if "0.0.0.0/0" in rule.get("sourceRanges", ())), {})
    if "allowed" in first:
        survey.ok("firewall", "", "the head takes SSH from anywhere")
    elif sources := [each for each in sources if each != "0.0.0.0/0"]:
        detail = f"the head takes SSH only from {', '.join(sources)}"
        survey.unknown("firewall", "", detail, "make sure that this includes you, or your proxy")
    else:
        fix = f"allow TCP port {port} from here, {_UNLESS}"
        survey.fail("firewall", "", f"no rule of the network {network} admits SSH to the head", fix)


def _marks(config: Config) -> set[str]:
    accounts = (each.get("email") for each in config.get("serviceAccounts", ()))
    return {*config.get("tags", {}).get("items", ()), *accounts}


def _applies(rule: Any, config: Config) -> bool:
    targets = {*rule.get("targetTags", ()), *rule.get("targetServiceAccounts", ())}
    return not targets or bool(targets & _marks(config))


def _covers(rule: Any, port: int) -> bool:
    entries = (e for e in rule.get("allowed") or rule["denied"] if e["IPProtocol"] in ("all", "tcp", "6"))
    spans = (span.split("-") for each in entries for span in each.get("ports", ["0-65535"]))
    return any(int(span[0]) <= port <= int(span[-1]) for span in spans)


def _admits(rules: list[Any], port: int, source: Config, subnet: Any) -> bool:
    """The first rule that matches decides."""
    block = ipaddress.IPv4Network(subnet["ipCidrRange"])
    for rule in (each for each in rules if _covers(each, port)):
        ranges = (
            ipaddress.IPv4Network(r, strict=False) for r in rule.get("sourceRanges", ()) if ":" not in r
        )
        marks = {*rule.get("sourceTags", ()), *rule.get("sourceServiceAccounts", ())}
        if marks & _marks(source) or any(map(block.subnet_of, ranges)):
            return "allowed" in rule
    return False
