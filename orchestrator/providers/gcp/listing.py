"""Lists a cluster's instances, even while a zone that it does not use is down; or all of a project's."""

from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.model.machines import Machine, Phase, ProviderError, Refusal
from orchestrator.providers import tags
from orchestrator.providers.cloud import tagged
from orchestrator.providers.errors import ApiError
from orchestrator.providers.gcp import bodies
from orchestrator.providers.gcp.api import Api, last_part, seconds_of
from orchestrator.providers.gcp.bodies import label
from orchestrator.providers.gcp.network import link_in

_FIELDS = (
    "name,zone,status,labels,machineType,creationTimestamp,lastStartTimestamp,scheduling,"
    "disks(autoDelete,source),networkInterfaces(network,subnetwork,networkIP,accessConfigs/natIP)"
)
_PHASES: dict[str, Phase] = {
    **dict.fromkeys(("PENDING_STOP", "STOPPING", "SUSPENDING", "DEPROVISIONING"), "stopping"),
    **dict.fromkeys(("TERMINATED", "STOPPED", "SUSPENDED"), "stopped"),
}


class Listing:
    """One call covers all zones, and so finds machines in a zone that the file has dropped."""

    def __init__(
        self, api: Api, cluster: str | None, zones: Iterable[str], kinds: Sequence[str] = tags.NODES
    ) -> None:
        self._api, self._zones, self._kinds = api, set(zones), kinds
        wanted = ":*" if cluster is None else f' = "{label(cluster)}"'
        self._query = {"project": api.project, "filter": f"labels.{tags.CLUSTER}{wanted}"}

    def instances(self) -> list[Any]:
        try:
            return self.everywhere(is_patient=False)
        except ProviderError as error:
            if error.refusal is not Refusal.RETRY or error.is_awaited:
                raise
            is_throttled = isinstance(error, ApiError) and error.code in (403, 429)
        return self.everywhere() if is_throttled else self._zone_by_zone()

    def everywhere(self, is_patient: bool = True) -> list[Any]:
        query = self._query | {"fields": f"nextPageToken,items/*/instances({_FIELDS})"}
        pages = self._api.pages("compute.instances.aggregatedList", is_patient, **query)
        scopes = (scope for page in pages for scope in page.get("items", {}).values())
        found = self._wanted(each for scope in scopes for each in scope.get("instances", ()))
        self._zones.update(last_part(each["zone"]) for each in found)
        return found

    def _zone_by_zone(self) -> list[Any]:
        query: dict[str, Any] = self._query | {"fields": f"nextPageToken,items({_FIELDS})"}
        lists = (self._api.pages("compute.instances.list", zone=z, **query) for z in sorted(self._zones))
        return self._wanted(each for pages in lists for page in pages for each in page.get("items", ()))

    def _wanted(self, instances: Iterable[Any]) -> list[Any]:
        return [each for each in instances if each["labels"].get(tags.KIND) in self._kinds]


def home_of(instance: Any) -> str:
    """The zone of its head."""
    return str(instance["labels"].get(tags.HOME_ZONE) or last_part(instance["zone"]))


def machine_of(instance: Any, node_types: Iterable[str] = (), ssh_port: int = 22) -> Machine:
    interface: dict[str, Any] = next(iter(instance.get("networkInterfaces", ())), {})
    is_spot, phase = bodies.is_spot(instance), _PHASES.get(instance["status"], "up")
    written = instance["labels"].get(tags.NODE_TYPE, "")
    created = instance["creationTimestamp"]
    lasting = (disk for disk in instance.get("disks", ()) if not disk.get("autoDelete"))
    return tagged(
        instance["labels"],
        id=instance["name"],
        node_type=next((name for name in node_types if label(name) == written), written),
        ip=interface.get("networkIP", ""),
        public_ip=next((each.get("natIP") for each in interface.get("accessConfigs", ())), None),
        ssh_port=ssh_port,
        phase=phase,
        zone=last_part(instance["zone"]),
        machine_type=last_part(instance.get("machineType", "")),
        created_at=seconds_of(created),
        started_at=seconds_of(instance.get("lastStartTimestamp", created)),
        is_spot=is_spot,
        is_preempted=is_spot and phase != "up",
        network=link_in(instance),
        lasting_disks=tuple(last_part(disk["source"]) for disk in lasting if "source" in disk),
    )
