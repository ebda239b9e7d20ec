"""What the launcher and the head may do in the project."""

from collections.abc import Iterable, Iterator

from orchestrator.providers.cloud import Config
from orchestrator.providers.errors import ignoring
from orchestrator.providers.gcp import account
from orchestrator.providers.gcp.api import Api
from orchestrator.providers.gcp.resolve import Found
from orchestrator.providers.gcp.tpu import resolve as tpu
from orchestrator.providers.survey import Survey

_FOR_A_KEY = (
    *("compute.projects.setCommonInstanceMetadata", "compute.globalOperations.get"),
    "iam.serviceAccounts.actAs",
)
_TO_USE_IMAGES = {"compute.images.list", "compute.images.useReadOnly"}
_TO_BAKE = {
    *(f"compute.images.{verb}" for verb in ("list", "create", "setLabels", "delete")),
    *("compute.instances.stop", "compute.disks.useReadOnly", "compute.globalOperations.get"),
}


def check_permissions(api: Api, survey: Survey, found: Found, needs_key: bool) -> None:
    spec, head = survey.spec, found.seen[survey.spec.head_node_type]
    stops = bool(spec.provider.cache_stopped_nodes or spec.settings.archive)
    workers = (config for name, config in found.seen.items() if spec.node_types[name].max_workers)
    for_workers, own = _to_run(workers, stops), found.head_accounts
    for_workers |= tpu.PERMISSIONS if found.slices else set()
    needed = _to_run([head | ({"serviceAccounts": [{}]} if own is None else {})], stops)
    needed |= {*_FOR_A_KEY * needs_key, *(for_workers if spec.provider.gcp_credentials else ())}
    needed |= (
        {"tpu.nodes.list", "tpu.nodes.get", "tpu.nodes.delete"} if found.slices else set()
    )  # For `down`.
    if own is None:
        with survey.required("permission", "the head"):
            needed |= _check_usual_account(api, survey, bool(found.slices))
    if spec.provider.gcp_credentials:
        survey.ok("permission", "the head", "it has the credentials in the file, as this machine does")
    elif own:
        with survey.optional("permission", "the head"):
            _check_own_account(api, survey, own[0].get("email", ""), for_workers)
    with survey.optional("permission", "this machine"):
        method = "cloudresourcemanager.projects.testIamPermissions"
        reply = api.call(method, resource=api.project, body={"permissions": sorted(needed | _TO_BAKE)})
        held = set(reply.get("permissions", ()))
        survey.for_baking("this machine", _TO_BAKE - held)
        if missing := needed - held:
            fix = "grant that on the project, unless it is granted on the single resources"
            survey.fail("permission", "this machine", f"it lacks {', '.join(sorted(missing))}", fix)
        else:
            survey.ok("permission", "this machine", "it may do what it needs")


def _to_run(configs: Iterable[Config], stops: bool) -> set[str]:
    verbs = ["list", "get", "create", "delete", "setLabels", *["stop", "start", "resume"] * stops]
    usual = {*(f"compute.instances.{verb}" for verb in verbs), "compute.zoneOperations.get"}
    return usual | {each for config in configs for each in _to_create(config)}


def _to_create(config: Config) -> Iterator[str]:
    interfaces = config.get("networkInterfaces", [{"accessConfigs": True}])
    yield from ("compute.disks.create", "compute.subnetworks.use")
    if any(each.get("accessConfigs") for each in interfaces):
        yield "compute.subnetworks.useExternalIp"
    for key, needs in {
        "metadata": ["compute.instances.setMetadata"],
        "tags": ["compute.instances.setTags"],
        "sourceInstanceTemplate": ["compute.instanceTemplates.useReadOnly"],
        "serviceAccounts": ["compute.instances.setServiceAccount", "iam.serviceAccounts.actAs"],
    }.items():
        yield from needs if config.get(key) else ()


def _check_usual_account(api: Api, survey: Survey, has_slices: bool) -> set[str]:
    """Gives the permissions that `up` needs to finish making it."""
    email, exists = account.usual_email(api), account.exists(api)
    missing = account.missing_roles(account.project_policy(api), email, has_slices)
    detail = f"`up` will give {email} the roles {', '.join(missing)}" if missing else f"{email} has its roles"
    survey.ok("permission", "the head", detail)
    to_grant = ["resourcemanager.projects.setIamPolicy"] * bool(missing)
    return {*to_grant, *["iam.serviceAccounts.create"] * (not exists)}


def _check_own_account(api: Api, survey: Survey, email: str, needed: set[str]) -> None:
    """Google tests only the caller's permissions, so these are read from the account's roles."""
    held: set[str] = set()
    for role in sorted(account.roles_of(account.project_policy(api), email)):
        collection = ".".join(role.split("/")[::2])
        with ignoring(404):
            held.update(api.call(f"iam.{collection}.get", name=role).get("includedPermissions", ()))
    survey.for_baking("the head", _TO_USE_IMAGES - held)
    if needed := needed - held:
        detail = f"the project does not give {email} {', '.join(sorted(needed))}"
        for_slices = ", roles/tpu.admin" * any(each.startswith("tpu.") for each in needed)
        roles = f"roles/compute.admin{for_slices} and roles/iam.serviceAccountUser"
        fix = f"grant it {roles}, unless it inherits such roles"
        survey.unknown("permission", "the head", detail, fix)
    else:
        survey.ok("permission", "the head", f"{email} may do what it needs")
