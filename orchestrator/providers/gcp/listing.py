"""Lists a cluster's instances, even while a zone that it does not use is down."""

from collections.abc import Iterable
from typing import Any

from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.providers import tags
from orchestrator.providers.errors import ApiError
from orchestrator.providers.gcp.api import Api, last_part
from orchestrator.providers.gcp.bodies import label

_FIELDS = (
    "name,zone,status,labels,machineType,creationTimestamp,lastStartTimestamp,scheduling,"
    "disks(autoDelete,source),networkInterfaces(network,subnetwork,networkIP,accessConfigs/natIP)"
)


class Listing:
    """One call covers all zones, and so finds machines in a zone that the file has dropped."""

    def __init__(self, api: Api, cluster: str, zones: Iterable[str]) -> None:
        self._api, self._zones = api, set(zones)
        self._query = {"project": api.project, "filter": f'labels.{tags.CLUSTER} = "{label(cluster)}"'}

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
        found = _nodes(each for scope in scopes for each in scope.get("instances", ()))
        self._zones.update(last_part(each["zone"]) for each in found)
        return found

    def _zone_by_zone(self) -> list[Any]:
        query: dict[str, Any] = self._query | {"fields": f"nextPageToken,items({_FIELDS})"}
        lists = (self._api.pages("compute.instances.list", zone=z, **query) for z in sorted(self._zones))
        return _nodes(each for pages in lists for page in pages for each in page.get("items", ()))


def _nodes(instances: Iterable[Any]) -> list[Any]:
    return [each for each in instances if each["labels"].get(tags.KIND) in (tags.HEAD, tags.WORKER)]
