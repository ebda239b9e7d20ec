"""`rayfleet check` on AWS: what `up` looks at, and the rest that can be known without creating anything."""

from collections.abc import Callable
from pathlib import Path

from orchestrator.model.machines import ProviderError
from orchestrator.providers.aws import catalog, permissions
from orchestrator.providers.aws.api import Api
from orchestrator.providers.aws.firewall import check_groups
from orchestrator.providers.aws.identity import ROLE, key_names, key_path, known_key, opens
from orchestrator.providers.aws.quotas import check_quotas
from orchestrator.providers.aws.resolve import Found, look
from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ignoring
from orchestrator.providers.survey import Survey

_FOR_A_GROUP = ["ec2:CreateSecurityGroup", "ec2:AuthorizeSecurityGroupIngress"]
_FOR_A_ROLE = [
    *("iam:CreateInstanceProfile", "iam:CreateRole", "iam:ListAttachedRolePolicies"),
    *("iam:AttachRolePolicy", "iam:AddRoleToInstanceProfile", "iam:PassRole"),
]


def check(api: Api, survey: Survey, with_tags: Callable[[str, Config], Config]) -> None:
    spec, caller = survey.spec, None
    with survey.required("account"):
        caller = api.call("sts", "get_caller_identity")
        survey.ok(
            "account", "", f"{caller['Arn']}, in account {caller['Account']} and {spec.provider.region}"
        )
    if caller is None:
        return
    found, actions = look(api, survey), permissions.everyday_actions(spec)
    _check_zones(api, survey, found)
    with survey.required("firewall"):
        actions += _FOR_A_GROUP * bool(not check_groups(api, survey, found) and found.network.without_group)
    with (survey.optional if spec.auth.ssh_private_key else survey.required)("key"):
        actions += ["ec2:ImportKeyPair"] * _check_key(api, survey, found)
    if spec.head_node_type in found.seen:
        actions += _FOR_A_ROLE * _check_head(api, survey, found)
    found.configs = {name: with_tags(name, config) for name, config in found.configs.items()}
    _try_launches(api, survey, found)
    with survey.optional("permission", "this machine"):
        actions += permissions.for_spot(api, [found.seen.get(spec.head_node_type, {})])
        if principal := permissions.principal_of(api, caller["Arn"]):
            permissions.simulate(api, survey, "this machine", principal, actions)
            permissions.look_at_baking(api, survey, "this machine", principal, permissions.TO_BAKE)
    check_quotas(api, survey, found)


def _check_zones(api: Api, survey: Survey, found: Found) -> None:
    for name, subnets in found.network.subnets.items():
        zones = list(dict.fromkeys(each["AvailabilityZone"] for each in subnets))
        survey.ok(
            "network", name, f"{', '.join(each['SubnetId'] for each in subnets)} of {subnets[0]['VpcId']}"
        )
        if name not in found.infos:
            continue
        instance_type, offering = found.seen[name]["InstanceType"], None
        with survey.optional("type", name):
            offering = catalog.zones_offering(api, instance_type)
        if offering is not None and (usable := [zone for zone in zones if zone in offering]):
            survey.ok("type", name, f"{instance_type} is offered in {', '.join(usable)}")
        elif offering is not None:
            cause = f"{instance_type} is not offered in {', '.join(zones)}"
            survey.lacks("type", name, cause, f"use another type, or one of {', '.join(sorted(offering))}")


def _check_key(api: Api, survey: Survey, found: Found) -> bool:
    """Whether a key pair has to be made."""
    spec, head = survey.spec, survey.head
    if given := spec.auth.ssh_private_key:
        for name, config in found.seen.items():
            _check_own_key(api, survey, name, config.get("KeyName"), Path(given).expanduser())
        return False
    if head and head.key_name and not opens(key_path(head.key_name), known_key(api, head.key_name) or {}):
        cause = f"the head, {head.id}, has the key pair {head.key_name}"
        fix = f"copy {key_path(head.key_name)} from the machine that launched it"
        is_final = head.phase == "up" and not spec.settings.authorized_keys
        (survey.fail if is_final else survey.warn)("key", "", cause, f"{fix}, or be in `authorized_keys`")
    for name in key_names(spec.provider):
        pair = known_key(api, name)
        if pair is None or opens(key_path(name), pair):
            survey.ok("key", "", f"{'`up` will make ' * (not pair)}the key pair {name}, in {key_path(name)}")
            return pair is None
    raise fatal("all key pair names are taken", "set `provider.key_pair.key_name`")


def _check_own_key(api: Api, survey: Survey, name: str, key_name: str | None, path: Path) -> None:
    if not key_name:
        survey.unknown("key", name, "it has no KeyName, so only its UserData can let us in")
    elif (pair := known_key(api, key_name)) is None:
        cause = f"{survey.spec.provider.region} has no key pair {key_name}"
        survey.lacks("key", name, cause, "import it, or remove KeyName and `auth.ssh_private_key`")
    elif not path.exists():
        survey.unknown("key", name, f"{path} is missing, so it was not compared with {key_name}")
    elif opens(path, pair):
        survey.ok("key", name, f"{path} is the key of {key_name}")
    else:
        survey.lacks("key", name, f"{path} is not the key of {key_name}", "name the key of that pair")


def _check_head(api: Api, survey: Survey, found: Found) -> bool:
    """Whether its role has to be made. If not, the head's dry run gets it."""
    spec, who = survey.spec, "the head"
    own = found.seen[spec.head_node_type].get("IamInstanceProfile")
    with (survey.optional if own else survey.required)("permission", who):
        role = permissions.role_in(api, own or {"Name": ROLE})
        if role and not own:
            found.configs[spec.head_node_type]["IamInstanceProfile"] = {"Name": ROLE}
        if spec.provider.aws_credentials:
            survey.ok("permission", who, "it has the credentials in the file, as this machine does")
        elif role:
            with survey.optional("permission", who):
                workers = (found.seen[name] for name in found.seen if spec.node_types[name].max_workers)
                actions = permissions.everyday_actions(spec) + permissions.for_spot(api, workers)
                permissions.simulate(api, survey, who, role, actions)
                permissions.look_at_baking(api, survey, who, role, permissions.TO_USE_IMAGES)
        elif own:
            cause = f"there is no instance profile {next(iter(own.values()))} with a role"
            survey.fail("permission", who, cause, "create it, or remove IamInstanceProfile")
        else:
            survey.ok("permission", who, f"`up` will make the role {ROLE}, with full access to EC2 and S3")
        return not (own or role)
    return False


def _try_launches(api: Api, survey: Survey, found: Found) -> None:
    """A dry run also meets the conditions of policies, and the organisation's. It has what exists so far."""
    wrong = {each.subject for each in survey.checks if each.result in ("failed", "warning")}
    for name in (each for each in found.infos if each in found.network.subnets and each not in wrong):
        config = dict(found.configs[name])
        if subnets := config.pop("SubnetIds", None):
            config["SubnetId"] = subnets[0]
        if not survey.spec.auth.ssh_private_key:
            config.pop("KeyName", None)
        try:
            with ignoring("DryRunOperation"):
                api.call("ec2", "run_instances", **config | {"MinCount": 1, "MaxCount": 1, "DryRun": True})
        except ProviderError as error:
            survey.refused("launch", name, error)
        else:
            survey.ok("launch", name, "a dry run from this machine passes")
