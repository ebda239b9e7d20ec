"""First-run set-up of a project: a service account for the head, and an SSH key."""

import re
from pathlib import Path
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.providers.cloud import USUAL_USER, Config
from orchestrator.providers.errors import ignoring, until
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.gcp.bodies import metadata_of, with_items
from orchestrator.providers.gcp.network import region_of
from orchestrator.providers.key_files import ensure_key, public_key

ACCOUNT = "ray-autoscaler-sa-v1"
_ACCOUNT_TITLE = "Ray Autoscaler Service Account (v1)"
_ROLES = ("storage.objectAdmin", "compute.admin", "iam.serviceAccountUser", "iam.roleViewer")
ALL_APIS = "https://www.googleapis.com/auth/cloud-platform"
_CONFLICTS = (409, 412)


def key_path(spec: ClusterSpec) -> Path:
    """Where Ray keeps it, so that a cluster that Ray made can be logged in to."""
    provider = spec.provider
    region = provider.region or region_of(provider.zones[0])
    user = spec.auth.ssh_user or USUAL_USER
    stem = f"ray-autoscaler_gcp_{region}_{provider.project_id}_{user}".replace("/", "_")
    paths = [Path.home() / ".ssh" / f"{stem}_{n}" for n in range(10)]
    return next((path for path in paths if path.exists()), paths[0])


def is_on(metadata: dict[str, str], key: str) -> bool:
    return metadata.get(key, "").lower() in ("true", "y", "yes", "1")


def project(api: Api) -> Any:
    return api.call("compute.projects.get", project=api.project)


def ensure_project_key(api: Api, spec: ClusterSpec, metadata: Config) -> str:
    """Returns its line in `ssh-keys`. The fingerprint makes a write fail if another came in between."""
    path, user = key_path(spec), spec.auth.ssh_user or USUAL_USER
    ensure_key(path)
    key = f"{user}:{public_key(path)}"
    path.with_name(f"{path.name}.pub").write_text(public_key(path))
    line = f"{key} {user}"

    def add() -> bool:
        nonlocal metadata
        items = metadata_of(metadata)
        lines = items.get("ssh-keys", "").splitlines()
        if any(each.startswith(key) for each in lines):
            return True
        with ignoring(*_CONFLICTS):
            body = with_items(metadata, items | {"ssh-keys": "\n".join([*lines, line])})
            api.complete("compute.projects.setCommonInstanceMetadata", project=api.project, body=body)
            return True
        metadata = project(api).get("commonInstanceMetadata", {})
        return False

    until(add, "the project's SSH keys")
    return line


def reaches_compute(attached: Config) -> bool:
    return any(last_part(scope) in ("cloud-platform", "compute") for scope in attached.get("scopes", ()))


def usual_email(api: Api) -> str:
    domain, _, name = api.project.rpartition(":")
    return f"{ACCOUNT}@{name}{f'.{domain}' if domain else ''}.iam.gserviceaccount.com"


def exists(api: Api) -> bool:
    with ignoring(404):
        name = f"projects/{api.project}/serviceAccounts/{usual_email(api)}"
        return bool(api.call("iam.projects.serviceAccounts.get", name=name))
    return False


def project_policy(api: Api) -> Any:
    options = {"options": {"requestedPolicyVersion": 3}}
    return api.call("cloudresourcemanager.projects.getIamPolicy", resource=api.project, body=options)


def roles_of(policy: Any, email: str) -> set[str]:
    bindings = (each for each in policy.get("bindings", ()) if "condition" not in each)
    return {each["role"] for each in bindings if f"serviceAccount:{email}" in each.get("members", ())}


def missing_roles(policy: Any, email: str, has_slices: bool) -> list[str]:
    needed = (f"roles/{name}" for name in (*_ROLES, *["tpu.admin"] * has_slices))
    return [role for role in needed if role not in roles_of(policy, email)]


def ensure_service_account(api: Api, has_slices: bool) -> bool:
    """Whether it had to be granted roles."""
    email, is_new, lacked_roles = usual_email(api), not exists(api), False
    if is_new:
        body = {"accountId": ACCOUNT, "serviceAccount": {"displayName": _ACCOUNT_TITLE}}
        with ignoring(409):
            api.call("iam.projects.serviceAccounts.create", name=f"projects/{api.project}", body=body)

    def grant() -> bool:
        nonlocal lacked_roles
        policy = project_policy(api)
        if not (missing := missing_roles(policy, email, has_slices)):
            return True
        lacked_roles, members = True, [f"serviceAccount:{email}"]
        policy.setdefault("bindings", []).extend({"role": role, "members": members} for role in missing)
        with ignoring(*_CONFLICTS, *([400] if is_new else [])):  # A new account is unknown for some seconds.
            body = {"policy": policy}
            api.call("cloudresourcemanager.projects.setIamPolicy", resource=api.project, body=body)
            return True
        return False

    until(grant, f"the roles of {email}")
    return lacked_roles


def template_properties(api: Api, link: str) -> Any:
    parts = dict(re.findall(r"(projects|regions)/([^/]+)", link))
    where = {"project": parts.get("projects", api.project), "instanceTemplate": last_part(link)}
    if "regions" in parts:
        return api.call("compute.regionInstanceTemplates.get", region=parts["regions"], **where)["properties"]
    return api.call("compute.instanceTemplates.get", **where)["properties"]
