"""`rayfleet check` on GCP: what `up` looks at, and the rest that can be known without creating anything."""

from pathlib import Path

from orchestrator.providers.cloud import USUAL_USER
from orchestrator.providers.gcp import account, network
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.gcp.bodies import metadata_of
from orchestrator.providers.gcp.permissions import check_permissions
from orchestrator.providers.gcp.quotas import check_quotas
from orchestrator.providers.gcp.resolve import Found, look
from orchestrator.providers.key_files import public_key
from orchestrator.providers.survey import Survey


def check(api: Api, survey: Survey) -> None:
    project = None
    with survey.required("account"):
        project = account.project(api)
        survey.ok("account", "", f"{api.identity()}, in the project {api.project}")
    if project is None:
        return
    found, needs_key = look(api, survey, project), False
    _check_network(api, survey, found)
    with survey.optional("key"):
        needs_key = _check_key(survey, found)
    if survey.spec.head_node_type in found.seen:
        check_permissions(api, survey, found, needs_key)
    with survey.optional("quota"):
        check_quotas(api, survey, found)
    if found.slices:
        survey.unknown(
            "quota", "TPUs", "the Cloud TPU API does not report it", "see the console's Quotas page"
        )


def _check_network(api: Api, survey: Survey, found: Found) -> None:
    region, subnets = network.region_of(survey.spec.provider.zones[0]), {}
    for name, config in found.networked.items():
        if link := network.link_in(config):
            with survey.optional("network", name, if_missing="name a subnetwork that exists"):
                subnets[name] = network.subnet_near(api, region, link)
        elif region in found.subnets:
            subnets[name] = found.subnets[region]
    for name, subnet in subnets.items():
        survey.ok("network", name, f"{last_part(subnet['selfLink'])} of {last_part(subnet['network'])}")
    head = survey.spec.head_node_type
    if head in subnets:
        accounts = found.head_accounts or [{"email": account.usual_email(api)}]
        configs = found.networked | {head: found.seen[head] | {"serviceAccounts": accounts}}
        with survey.optional("firewall"):
            network.check_firewall(api, survey, configs, subnets)


def _check_key(survey: Survey, found: Found) -> bool:
    """Whether `up` has to add one to the project."""
    auth, shared = survey.spec.auth, metadata_of(found.project.get("commonInstanceMetadata", {}))
    path = Path(auth.ssh_private_key).expanduser() if auth.ssh_private_key else account.key_path(survey.spec)
    line = f"{auth.ssh_user or USUAL_USER}:{public_key(path)}" if path.exists() else None
    if not auth.ssh_private_key:
        is_new = not (line and line in shared.get("ssh-keys", ""))
        survey.ok("key", "", f"`up` will add {path} to the project" if is_new else f"the project has {path}")
        return is_new
    for name, config in found.networked.items():
        own = metadata_of(config.get("metadata", {}))
        sources = [own] if account.is_on(own, "block-project-ssh-keys") else [own, shared]
        if account.is_on(shared | own, "enable-oslogin"):
            fix = "see `gcloud compute os-login describe-profile`"
            survey.unknown("key", name, f"OS Login decides whether {path} logs in", fix)
        elif line and any(line in each.get("ssh-keys", "") for each in sources):
            survey.ok("key", name, f"its metadata has {path}")
        else:
            fix = "add it to `ssh-keys`, unless the image has it"
            survey.unknown("key", name, f"no metadata gives {path} to {auth.ssh_user or USUAL_USER}", fix)
    return False
