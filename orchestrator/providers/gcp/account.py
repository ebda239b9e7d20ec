"""First-run set-up of a project: a service account for the head, an SSH key and a subnet."""

import re
from pathlib import Path
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.providers.cloud import USUAL_USER, Config, until
from orchestrator.providers.gcp.api import Api, error_in, ignoring, last_part
from orchestrator.providers.gcp.bodies import metadata_of, with_items
from orchestrator.providers.key_files import ensure_key, public_key, ssh_folder

ACCOUNT = "ray-autoscaler-sa-v1"
_ROLES = ("storage.objectAdmin", "compute.admin", "iam.serviceAccountUser", "iam.roleViewer")
_ORDINARY_SUBNETS = ("PRIVATE", "PRIVATE_RFC_1918")
_CONFLICTS = (409, 412)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def key_path(spec: ClusterSpec) -> Path:
    """Where Ray keeps it, so that a cluster that Ray made can be logged in to."""
    provider = spec.provider
    region = provider.region or region_of(provider.zones[0])
    stem = f"ray-autoscaler_gcp_{region}_{provider.project_id}_{spec.auth.ssh_user or USUAL_USER}".replace(
        "/", "_"
    )
    paths = [ssh_folder() / f"{stem}_{n}" for n in range(10)]
    return next((path for path in paths if path.exists()), paths[0])


def is_on(metadata: dict[str, str], key: str) -> bool:
    return metadata.get(key, "").lower() in ("true", "y", "yes", "1")


def project_metadata(api: Api, spec: ClusterSpec) -> Config:
    project = api.call("compute.projects.get", project=spec.provider.project_id)
    metadata: Config = project.get("commonInstanceMetadata", {})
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
            operation = api.call(
                "compute.projects.setCommonInstanceMetadata", project=spec.provider.project_id, body=body
            )
            if error := error_in(api.finished(operation)):
                raise error
            return True
        metadata = project_metadata(api, spec)
        return False

    until(add, "the project's SSH keys")
    return line


def ensure_service_account(api: Api, project: str) -> Config:
    domain, _, name = project.rpartition(":")
    email = f"{ACCOUNT}@{name}{f'.{domain}' if domain else ''}.iam.gserviceaccount.com"
    found = None
    with ignoring(404):
        found = api.call(
            "iam.projects.serviceAccounts.get", name=f"projects/{project}/serviceAccounts/{email}"
        )
    if not found:
        with ignoring(409):
            body = {
                "accountId": ACCOUNT,
                "serviceAccount": {"displayName": "Ray Autoscaler Service Account (v1)"},
            }
            api.call("iam.projects.serviceAccounts.create", name=f"projects/{project}", body=body)
    until(
        lambda: _grant_roles(api, project, f"serviceAccount:{email}", is_new=not found),
        f"the roles of {email}",
    )
    return {"email": email, "scopes": ["https://www.googleapis.com/auth/cloud-platform"]}


def _grant_roles(api: Api, project: str, member: str, is_new: bool) -> bool:
    options = {"options": {"requestedPolicyVersion": 3}}
    policy = api.call("cloudresourcemanager.projects.getIamPolicy", resource=project, body=options)
    bindings = policy.setdefault("bindings", [])
    held = {
        each["role"] for each in bindings if member in each.get("members", ()) and "condition" not in each
    }
    missing = [role for role in (f"roles/{name}" for name in _ROLES) if role not in held]
    if not missing:
        return True
    bindings += [{"role": role, "members": [member]} for role in missing]
    with ignoring(*_CONFLICTS, *([400] if is_new else [])):  # A new account is unknown for some seconds.
        api.call("cloudresourcemanager.projects.setIamPolicy", resource=project, body={"policy": policy})
        return True
    return False


def usual_subnet(api: Api, project: str, region: str) -> str:
    pages = api.pages("compute.subnetworks.list", project=project, region=region)
    subnets = [
        each
        for page in pages
        for each in page.get("items", ())
        if each.get("purpose", "PRIVATE") in _ORDINARY_SUBNETS
    ]
    if not subnets:
        raise ProviderError(Refusal.FATAL, f"{region} has no subnet; set networkInterfaces in node_config")
    return str(min(subnets, key=lambda each: last_part(each.get("network", "")) != "default")["selfLink"])


def template_properties(api: Api, project: str, link: str) -> Any:
    parts = dict(re.findall(r"(projects|regions)/([^/]+)", link))
    where = {"project": parts.get("projects", project), "instanceTemplate": last_part(link)}
    if "regions" in parts:
        return api.call("compute.regionInstanceTemplates.get", region=parts["regions"], **where)["properties"]
    return api.call("compute.instanceTemplates.get", **where)["properties"]
