"""First-run set-up of a project: a service account for the head, an SSH key and a subnet."""

import re
from pathlib import Path
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.providers.cloud import USUAL_USER, Config, ignoring, until
from orchestrator.providers.contract import fatal
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.gcp.bodies import metadata_of, with_items
from orchestrator.providers.key_files import ensure_key, public_key

ACCOUNT = "ray-autoscaler-sa-v1"
_ACCOUNT_TITLE = "Ray Autoscaler Service Account (v1)"
_ROLES = ("storage.objectAdmin", "compute.admin", "iam.serviceAccountUser", "iam.roleViewer")
_ORDINARY_SUBNETS = ("PRIVATE", "PRIVATE_RFC_1918")
_CONFLICTS = (409, 412)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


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


def project_metadata(api: Api) -> Config:
    metadata: Config = api.call("compute.projects.get", project=api.project).get("commonInstanceMetadata", {})
    return metadata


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
        metadata = project_metadata(api)
        return False

    until(add, "the project's SSH keys")
    return line


def ensure_service_account(api: Api) -> Config:
    domain, _, name = api.project.rpartition(":")
    email = f"{ACCOUNT}@{name}{f'.{domain}' if domain else ''}.iam.gserviceaccount.com"
    parent, found = f"projects/{api.project}", None
    with ignoring(404):
        found = api.call("iam.projects.serviceAccounts.get", name=f"{parent}/serviceAccounts/{email}")
    if not found:
        body = {"accountId": ACCOUNT, "serviceAccount": {"displayName": _ACCOUNT_TITLE}}
        with ignoring(409):
            api.call("iam.projects.serviceAccounts.create", name=parent, body=body)
    until(lambda: _grant_roles(api, f"serviceAccount:{email}", is_new=not found), f"the roles of {email}")
    return {"email": email, "scopes": ["https://www.googleapis.com/auth/cloud-platform"]}


def _grant_roles(api: Api, member: str, is_new: bool) -> bool:
    options = {"options": {"requestedPolicyVersion": 3}}
    policy = api.call("cloudresourcemanager.projects.getIamPolicy", resource=api.project, body=options)
    bindings = policy.setdefault("bindings", [])
    held = {b["role"] for b in bindings if member in b.get("members", ()) and "condition" not in b}
    missing = [role for role in (f"roles/{name}" for name in _ROLES) if role not in held]
    if not missing:
        return True
    bindings += [{"role": role, "members": [member]} for role in missing]
    with ignoring(*_CONFLICTS, *([400] if is_new else [])):  # A new account is unknown for some seconds.
        api.call("cloudresourcemanager.projects.setIamPolicy", resource=api.project, body={"policy": policy})
        return True
    return False


def usual_subnet(api: Api, region: str) -> str:
    pages = api.pages("compute.subnetworks.list", project=api.project, region=region)
    listed = (each for page in pages for each in page.get("items", ()))
    subnets = [each for each in listed if each.get("purpose", "PRIVATE") in _ORDINARY_SUBNETS]
    if not subnets:
        raise fatal(f"{region} has no subnet; set networkInterfaces in node_config")
    return str(min(subnets, key=lambda each: last_part(each.get("network", "")) != "default")["selfLink"])


def template_properties(api: Api, link: str) -> Any:
    parts = dict(re.findall(r"(projects|regions)/([^/]+)", link))
    where = {"project": parts.get("projects", api.project), "instanceTemplate": last_part(link)}
    if "regions" in parts:
        return api.call("compute.regionInstanceTemplates.get", region=parts["regions"], **where)["properties"]
    return api.call("compute.instanceTemplates.get", **where)["properties"]
