"""What the launcher and the head may do, by AWS's own dry runs and policy simulator."""

import json
import shlex
from collections.abc import Iterable
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.text import slug
from orchestrator.providers.aws.api import Api
from orchestrator.providers.aws.catalog import is_spot
from orchestrator.providers.aws.identity import ROLE, find_profile
from orchestrator.providers.cloud import Config
from orchestrator.providers.errors import ignoring
from orchestrator.providers.survey import Survey

TO_USE_IMAGES = ["ec2:DescribeImages"]
TO_BAKE = [
    *TO_USE_IMAGES,
    *("ec2:StopInstances", "ec2:CreateImage", "ec2:DeregisterImage"),
    *("ec2:DescribeSnapshots", "ec2:DeleteSnapshot"),
]


def everyday_actions(spec: ClusterSpec) -> list[str]:
    verbs = ["DescribeInstances", "RunInstances", "CreateTags", "TerminateInstances"]
    stops = spec.provider.cache_stopped_nodes is not False or spec.settings.archive is not None
    verbs += ["StopInstances", "StartInstances"] * stops
    return [f"ec2:{verb}" for verb in verbs]


def principal_of(api: Api, caller: str) -> str | None:
    """The simulator takes the role and not its session. The account's root may do everything."""
    kind, _, rest = caller.rpartition(":")[2].partition("/")
    if kind == "assumed-role":
        return str(api.call("iam", "get_role", RoleName=rest.partition("/")[0])["Role"]["Arn"])
    return None if kind == "root" else caller


def role_in(api: Api, profile: Config) -> str | None:
    found = find_profile(api, profile.get("Name") or profile.get("Arn", "").rpartition("/")[2])
    return str(found["Roles"][0]["Arn"]) if found and found["Roles"] else None


def for_spot(api: Api, configs: Iterable[Config]) -> list[str]:
    """An account's first spot launch makes a role."""
    if not any(map(is_spot, configs)):
        return []
    with ignoring("NoSuchEntity"):
        api.call("iam", "get_role", RoleName="AWSServiceRoleForEC2Spot")
        return []
    return ["iam:CreateServiceLinkedRole"]


def _refused(api: Api, survey: Survey, principal: str, actions: Iterable[str], **on: Any) -> list[Any]:
    known = {
        "aws:RequestedRegion": survey.spec.provider.region,
        "iam:AWSServiceName": "spot.amazonaws.com",
        "iam:PassedToService": "ec2.amazonaws.com",
    }
    on["ContextEntries"] = [
        {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
        for key, value in known.items()
    ]
    reply = api.call(
        "iam", "simulate_principal_policy", PolicySourceArn=principal, ActionNames=list(actions), **on
    )
    return [each for each in reply["EvaluationResults"] if each["EvalDecision"] != "allowed"]


def _is_conditional(result: Any) -> bool:
    """The simulator cannot meet the conditions of an organisation's policies, and does not name them."""
    by_organisation = result.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations")
    return bool(result.get("MissingContextValues")) or by_organisation is False


def simulate(api: Api, survey: Survey, who: str, principal: str, actions: list[str]) -> None:
    refused = _refused(api, survey, principal, actions)
    names = ", ".join(each["EvalActionName"] for each in refused)
    if not refused:
        survey.ok("permission", who, f"{principal} may do what it needs")
    elif all(map(_is_conditional, refused)):
        detail = f"whether {principal} has {names} depends on conditions, or on its organisation"
        survey.unknown("permission", who, detail)
    else:
        fix = "grant that, unless a policy does so for single resources"
        survey.fail("permission", who, f"{principal} lacks {names}", fix)


def look_at_baking(api: Api, survey: Survey, who: str, principal: str, actions: list[str]) -> None:
    missing = [each["EvalActionName"] for each in _refused(api, survey, principal, actions)]
    survey.for_baking(who, missing)


def look_at_passed_roles(api: Api, survey: Survey, seen: dict[str, Config]) -> None:
    """The head needs iam:PassRole for a worker node's role, and the role that we make for it has none."""
    spec = survey.spec
    own = seen.get(spec.head_node_type, {}).get("IamInstanceProfile")
    if spec.provider.aws_credentials or (own and not survey.goes_on):
        return
    for name, config in seen.items():
        if spec.node_types[name].max_workers and (profile := config.get("IamInstanceProfile")):
            _look_at_passed_role(api, survey, name, profile, own)


def _look_at_passed_role(api: Api, survey: Survey, name: str, profile: Config, own: Config | None) -> None:
    role: str | None = "ARN-OF-ITS-ROLE"
    head, may_pass = None, None if own else False
    with survey.optional("permission", name):
        role, head = role_in(api, profile), role_in(api, own or {"Name": ROLE})
        if role and head:
            may_pass = not _refused(api, survey, head, ["iam:PassRole"], ResourceArns=[role])
    if role is None:
        cause = f"there is no instance profile {next(iter(profile.values()))} with a role"
        survey.lacks("permission", name, cause, "create it, or remove IamInstanceProfile")
    elif may_pass:
        survey.ok("permission", name, f"the head may pass it the role {role}")
    elif may_pass is False:
        statement = {"Effect": "Allow", "Action": "iam:PassRole", "Resource": [role]}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        names = ["--role-name", (head or ROLE).rpartition("/")[2], "--policy-name", f"pass-{slug(name)}"]
        command = shlex.join(["aws", "iam", "put-role-policy", *names, "--policy-document", policy])
        cause = "the head can launch it only with iam:PassRole for its role, which it is not known to have"
        survey.warn("permission", name, cause, f"once the head's role exists, run\n{command}")
