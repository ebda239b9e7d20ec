"""`rayfleet check` and `plan` on Azure: what can be known without creating anything."""

from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Any

from orchestrator.model.machines import ProviderError
from orchestrator.model.outline import Outline
from orchestrator.providers.azure.api import name_in
from orchestrator.providers.azure.resolve import Found, key_path, look
from orchestrator.providers.azure.settings import node_configs
from orchestrator.providers.azure.shared import Shared
from orchestrator.providers.cloud import USUAL_USER
from orchestrator.providers.survey import Survey, or_unknown

_TO_RUN = (
    *(f"Microsoft.Compute/virtualMachines/{verb}" for verb in ("read", "write", "delete")),
    *("Microsoft.Compute/disks/read", "Microsoft.Resources/tags/write"),
    *(
        f"Microsoft.Network/{kind}/{verb}"
        for kind in ("networkInterfaces", "publicIPAddresses")
        for verb in ("read", "write")
    ),
)


def check(shared: Shared, survey: Survey) -> None:
    has_group, section = None, shared.section
    with survey.required("account"):
        has_group = shared.api.find(shared.group) is not None
        group = f"the group {section.resource_group}{'' if has_group else ', which `up` makes'}"
        survey.ok("account", "", f"the subscription {shared.api.subscription}, and {group}")
    if has_group is None:
        return
    found, auth = look(shared, survey), survey.spec.auth
    if not auth.ssh_private_key:
        path = key_path(survey.spec)
        survey.ok("key", "", f"machines get {path}" if path.exists() else f"`up` will make {path}")
    with survey.optional("firewall"):
        ports = _open_ports(shared)
        if ports or survey.spec.provider.use_internal_ips:
            survey.ok("firewall", "", f"it admits {'; '.join(ports) or 'only its own network'}")
        else:
            survey.fail("firewall", "", f"{name_in(shared.firewall)} admits nothing", "allow SSH from here")
    with survey.required("permission", "the head"):
        shared.given_identity()
    with survey.optional("permission", "this machine"):
        _check_permissions(shared, survey, has_group)
    with survey.optional("quota"):
        _check_quotas(shared, survey, found)


def _open_ports(shared: Shared) -> list[str]:
    if (firewall := shared.api.find(shared.firewall)) is None:
        return [f"tcp {shared.spec.auth.ssh_port or 22} from anywhere"]
    rules = (each["properties"] for each in firewall["properties"].get("securityRules", ()))
    return [
        f"{rule['protocol'].lower()} {_either(rule, 'destinationPortRange', 's')} from "
        + _either(rule, "sourceAddressPrefix", "es").replace("*", "anywhere")
        for rule in rules
        if (rule["access"], rule["direction"]) == ("Allow", "Inbound")
    ]


def _either(rule: Any, key: str, plural: str) -> str:
    return str(rule.get(key) or ",".join(rule.get(key + plural, ())))


def _check_permissions(shared: Shared, survey: Survey, has_group: bool) -> None:
    scope, needed = shared.group if has_group else shared.api.root, set(_TO_RUN)
    if not has_group:
        needed.add("Microsoft.Resources/subscriptions/resourceGroups/write")
    if not (shared.section.msi_name or (has_group and shared.api.find(shared.assignment))):
        needed.add("Microsoft.Authorization/roleAssignments/write")
    roles = list(shared.api.listed(f"{scope}/providers/Microsoft.Authorization/permissions"))

    def covers(role: Any, key: str, action: str) -> bool:
        return any(fnmatchcase(action.lower(), pattern.lower()) for pattern in role.get(key, ()))

    held = {
        a
        for a in needed
        for role in roles
        if covers(role, "actions", a) and not covers(role, "notActions", a)
    }
    if missing := needed - held:
        fix = "get the role Owner there, or Contributor and an identity for `msi_name`"
        survey.fail("permission", "this machine", f"it lacks {', '.join(sorted(missing))}", fix)
    else:
        survey.ok("permission", "this machine", "it may do what it needs")


def _check_quotas(shared: Shared, survey: Survey, found: Found) -> None:
    region = shared.section.region
    usages = shared.api.listed(f"{shared.api.root}/providers/Microsoft.Compute/locations/{region}/usages")
    quotas, sizes = (
        {each["name"]["value"].lower(): each for each in usages},
        defaultdict[str, dict[str, float]](dict),
    )
    for name, size in found.sizes.items():
        for quota in (
            ("lowPriorityCores",)
            if found.configs[name].azure_arm_parameters.is_spot
            else ("cores", size.family)
        ):
            sizes[quota][name] = size.cpus
    for quota, each in sizes.items():
        if usage := quotas.get(quota.lower()):
            fix = f"ask for more {quota} in {region}, on the portal's Quotas page"
            survey.quota(quota, float(usage["limit"]), float(usage["currentValue"]), each, fix)
        else:
            survey.unknown("quota", quota, f"{region} does not report it", "see the portal's Quotas page")


def outline(shared: Shared) -> Outline:
    spec, section, types = shared.spec, shared.section, {}
    for name, config in node_configs(spec).items():
        types[name] = config.azure_arm_parameters.vmSize + " spot" * config.azure_arm_parameters.is_spot
    try:
        ports = _open_ports(shared)
    except ProviderError as error:
        ports = [f"unknown ({error})"]
    identity = section.msi_name or f"{section.shared_name(spec.name, 'msi')}, which `up` makes"
    return Outline(
        account=f"the subscription {or_unknown(lambda: shared.api.subscription)}",
        region=f"{section.region}, in the group {section.resource_group}",
        identity=f"the identity {identity}, as a Contributor of that group. Worker nodes have it too",
        login=f"{spec.auth.ssh_user or USUAL_USER}, with {spec.auth.ssh_private_key or 'a key of ours'}",
        open_ports=ports,
        machine_types=types,
    )
