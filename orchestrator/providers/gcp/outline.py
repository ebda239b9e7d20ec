"""What a first `up` would make in a project, and who could then reach it."""

from orchestrator.model.machines import ProviderError
from orchestrator.model.outline import Outline
from orchestrator.model.text import counted
from orchestrator.providers.cloud import USUAL_USER
from orchestrator.providers.gcp import account, network
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.gcp.bodies import is_spot
from orchestrator.providers.gcp.resolve import accelerators, look
from orchestrator.providers.gcp.tpu import slice_types
from orchestrator.providers.survey import Survey, or_unknown


def outline(api: Api, survey: Survey) -> Outline:
    spec, found = survey.spec, look(api, survey, {})
    head, region = found.seen.get(spec.head_node_type, {}), network.region_of(spec.provider.zones[0])
    accounts = found.head_accounts or [{"email": account.usual_email(api)}]

    def identity() -> str:
        is_made = found.head_accounts is None and not account.exists(api)
        what = f"Compute Engine{', of TPUs' * bool(found.slices)} and of stored objects"
        made = f", which `up` makes, as an admin of {what}" * is_made
        return f"the service account {', '.join(str(each.get('email')) for each in accounts)}{made}"

    try:
        subnet = network.subnet_near(api, region, network.link_in(head))
        ports = network.open_ports(api, subnet["network"], head | {"serviceAccounts": accounts})
    except ProviderError as error:
        ports = [f"unknown ({error})"]
    types = {}
    for name, config in found.seen.items():
        added = "".join(f" with {count} x {model}" for model, count in accelerators(config, {}).items())
        types[name] = last_part(config["machineType"]) + added + " spot" * is_spot(config)
    for name, kind in found.slice_types.items():
        spot = " spot" * slice_types.is_spot(found.slices[name])
        types[name] = f"{kind.name}{spot}, of {counted(kind.hosts, 'host')}"
    return Outline(
        account=f"the project {api.project}, as {or_unknown(api.identity)}",
        region=f"{region} ({', '.join(spec.provider.zones)})",
        identity=or_unknown(identity),
        login=f"{spec.auth.ssh_user or USUAL_USER}, with {spec.auth.ssh_private_key or 'a key of ours'}",
        open_ports=ports,
        machine_types=types,
    )
