"""Looks up each type of slice, and completes its node_config into the body of a create."""

from dataclasses import replace
from typing import Any

from orchestrator.providers.cloud import Config
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ApiError
from orchestrator.providers.gcp import account
from orchestrator.providers.gcp.api import Api, is_api_off, is_closed_zone
from orchestrator.providers.gcp.bodies import metadata_of
from orchestrator.providers.gcp.tpu.listing import TPU, parent
from orchestrator.providers.gcp.tpu.slice_types import SliceType
from orchestrator.providers.survey import Survey

PERMISSIONS = {
    *(f"tpu.nodes.{verb}" for verb in ("create", "delete", "list", "get")),
    *("tpu.operations.get", "tpu.operations.list", "iam.serviceAccounts.actAs"),
}


def look_at_slice(api: Api, survey: Survey, name: str, config: Config) -> SliceType:
    """With its topology, where only Google can say."""
    kind, zones, runtime = SliceType.of(config), survey.spec.provider.zones, config["runtimeVersion"]
    offers = None
    with survey.optional("type", name, if_missing="use another type or zone"):
        offers = {zone: found for zone in zones if (found := _get(api, zone, "acceleratorTypes", kind.name))}
    if offers is None:
        return kind
    if not offers:
        fix = "use another type or zone; `gcloud compute tpus accelerator-types list` shows them"
        survey.lacks("type", name, f"{kind.name} is not offered to this project in {', '.join(zones)}", fix)
        return kind
    survey.ok("type", name, f"{kind.name} is offered in {', '.join(offers)}")
    with survey.optional("image", name):
        if any(_get(api, zone, "runtimeVersions", runtime) for zone in offers):
            survey.ok("image", name, runtime)
        else:  # Some that work are not listed.
            fix = "see `gcloud compute tpus tpu-vm versions list`"
            survey.warn("image", name, f"Google does not list the runtime {runtime}", fix)
    usual: Config = next(iter(next(iter(offers.values())).get("acceleratorConfigs", ())), {})
    return replace(kind, topology=kind.topology or usual.get("topology", ""))


def _get(api: Api, zone: str, kind: str, name: str) -> Any:
    try:
        return api.call(f"{TPU}.{kind}.get", name=f"{parent(api, zone)}/{kind}/{name}")
    except ApiError as error:
        if error.code in (400, 404) or is_closed_zone(error):
            return None
        if is_api_off(error):  # No permission mends that.
            raise fatal(error.cause, error.fix) from error
        raise


def _first_network(config: Config) -> Config:
    networks: list[Config] = config.get("networkConfigs") or [config.get("networkConfig", {})]
    return networks[0]


def names_network(config: Config) -> bool:
    return bool({"network", "subnetwork"} & _first_network(config).keys())


def completed(written: Config, key_line: str | None) -> Config:
    """As Ray does: it takes a VM's `serviceAccounts`, and gives the hosts public addresses."""
    config = {key: value for key, value in written.items() if key not in ("name", "networkInterfaces")}
    if accounts := config.pop("serviceAccounts", None):
        first = dict(accounts[0] if isinstance(accounts, list) else accounts)
        scopes = first.pop("scopes", [])
        config["serviceAccount"] = first | {"scope": scopes if isinstance(scopes, list) else [scopes]}
    if not config.get("networkConfigs"):
        config["networkConfig"] = {"enableExternalIps": True} | config.get("networkConfig", {})
    config["labels"] = {key: str(value) for key, value in config.get("labels", {}).items()}
    metadata = metadata_of(config.get("metadata", {}))
    if key_line and account.is_on(metadata, "block-project-ssh-keys"):
        metadata["ssh-keys"] = "\n".join([*metadata.get("ssh-keys", "").splitlines(), key_line])
    return config | ({"metadata": metadata} if metadata else {})


def as_instance(config: Config) -> Config:
    """What the checks of networks, firewalls and keys read."""
    body = completed(config, None)
    return {
        "metadata": body.get("metadata", {}),
        "tags": {"items": body.get("tags", [])},
        "serviceAccounts": [body["serviceAccount"]] if "serviceAccount" in body else [],
        "networkInterfaces": [_first_network(config)] * names_network(config),
    }
