"""What an AWS account allows: who may call what, what its region sells, and its quotas."""

import json
import re
from fnmatch import fnmatchcase

from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS
from moto.iam import models as iam

ACCOUNT = "123456789012"
LAUNCHER = f"arn:aws:iam::{ACCOUNT}:user/launcher"
XML = {"Content-Type": "text/xml"}
JSON = {"Content-Type": "application/x-amz-json-1.1"}


def error(status, code, message):
    detail = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return status, XML, f"<Response><Errors>{detail}</Errors>{detail}</Response>".encode()


def _listed(value):
    return value if isinstance(value, list) else [value]


def values_of(fields, name):
    return [value for key, value in fields.items() if re.fullmatch(rf"{name}(\.member)?\.\d+", key)]


class Account:
    """A part of the emulator. An instance signs with its id as its access key."""

    has_used_spot = False
    has_organisation_rules = False  # With conditions, which the simulator takes as not met.

    def caller(self, request):
        """Its ARN, or None for an instance whose profile has no role."""
        key = re.search(r"Credential=([^/]+)", request.headers["Authorization"])[1]
        if not key.startswith("i-"):
            return LAUNCHER
        return next((role.arn for role in self.profile(self.profiles_in_use[key]).roles), None)

    def profile(self, name_or_arn):
        return iam.iam_backends[ACCOUNT]["global"].instance_profiles.get(name_or_arn.rpartition("/")[2])

    def may(self, arn, action):
        """Conditions and resources are not looked at."""
        patterns = self.launcher_may if arn == LAUNCHER else self._actions_of(arn) if arn else ()
        return any(fnmatchcase(action, pattern) for pattern in patterns)

    def _actions_of(self, arn):
        role = iam.iam_backends[ACCOUNT]["global"].get_role_by_arn(arn)
        documents = [
            *role.policies.values(),
            *(p.versions[0].document for p in role.managed_policies.values()),
        ]
        parsed = (json.loads(each) if isinstance(each, str) else each for each in documents)
        statements = (each for document in parsed for each in _listed(document["Statement"]))
        return [
            action for each in statements if each["Effect"] == "Allow" for action in _listed(each["Action"])
        ]

    def needs(self, service, action, fields):
        yield from [] if service == "sts" else [f"{service}:{action}"]
        if action in ("RunInstances", "CreateImage"):
            yield from ["ec2:CreateTags"] * any(key.startswith("TagSpecification") for key in fields)
            yield from ["iam:PassRole"] * any(key.startswith("IamInstanceProfile") for key in fields)
        if action == "AddRoleToInstanceProfile":
            yield "iam:PassRole"

    def zones_of(self, machine_type):
        offers = INSTANCE_TYPE_OFFERINGS["availability-zone"][self.backend.region_name]
        zones = {each["Location"] for each in offers if each["InstanceType"] == machine_type}
        return {zone for zone in zones if (zone, machine_type) not in self.not_sold}

    def _GetCallerIdentity(self, request, fields):
        result = f"<Arn>{self.caller(request)}</Arn><Account>{ACCOUNT}</Account>"
        return 200, XML, f"<R><GetCallerIdentityResult>{result}</GetCallerIdentityResult></R>".encode()

    def _SimulatePrincipalPolicy(self, request, fields):
        arn, roles = fields["PolicySourceArn"], iam.iam_backends[ACCOUNT]["global"].roles.values()
        if arn not in (LAUNCHER, *(role.arn for role in roles)):
            return error(404, "NoSuchEntity", f"The entity {arn} cannot be found.")
        is_allowed = not self.has_organisation_rules
        by_organisation = f"<AllowedByOrganizations>{str(is_allowed).lower()}</AllowedByOrganizations>"
        members = "".join(
            f"<member><EvalActionName>{action}</EvalActionName><EvalDecision>"
            f"{'allowed' if is_allowed and self.may(arn, action) else 'implicitDeny'}</EvalDecision>"
            f"<OrganizationsDecisionDetail>{by_organisation}</OrganizationsDecisionDetail></member>"
            for action in values_of(fields, "ActionNames")
        )
        result = f"<EvaluationResults>{members}</EvaluationResults>"
        return (
            200,
            XML,
            f"<R><SimulatePrincipalPolicyResult>{result}</SimulatePrincipalPolicyResult></R>".encode(),
        )

    def _GetRole(self, request, fields):
        if fields["RoleName"] == "AWSServiceRoleForEC2Spot" and self.has_used_spot:
            return 200, XML, b"<R><GetRoleResult><Role/></GetRoleResult></R>"
        return self._moto(request, fields)

    def _GetServiceQuota(self, request, fields):
        value = self.limits.get(fields["QuotaCode"], 10_000)
        return 200, JSON, json.dumps({"Quota": {"QuotaCode": fields["QuotaCode"], "Value": value}}).encode()

    def _DescribeInstanceTypes(self, request, fields):
        """moto knows every type in every region."""
        if unknown := [name for name in values_of(fields, "InstanceType") if not self.zones_of(name)]:
            return error(
                400, "InvalidInstanceType", f"The following supplied instance types do not exist: {unknown}"
            )
        wanted = {key: name for key, name in fields.items() if ".Value." in key}
        return self._moto(
            request, fields | {key: "-" for key, name in wanted.items() if not self.zones_of(name)}
        )

    def _DescribeInstanceTypeOfferings(self, request, fields):
        assert (fields["LocationType"], fields["Filter.1.Name"]) == ("availability-zone", "instance-type")
        items = "".join(
            f"<item><instanceType>{name}</instanceType><location>{zone}</location></item>"
            for name in values_of(fields, "Filter.1.Value")
            for zone in sorted(self.zones_of(name))
        )
        return 200, XML, f"<R><instanceTypeOfferingSet>{items}</instanceTypeOfferingSet></R>".encode()
