"""Finds a project's clusters by their labels."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from orchestrator.config.schema import Provider
from orchestrator.model.machines import Machine, ProviderError
from orchestrator.model.outline import Sighting
from orchestrator.providers import tags
from orchestrator.providers.cloud import Config, sighting
from orchestrator.providers.contract import fatal
from orchestrator.providers.gcp.api import Api, is_api_off, own_project
from orchestrator.providers.gcp.listing import Listing, home_of, machine_of
from orchestrator.providers.gcp.tpu import listing as slices

FOUND_IN = "_tpu_zones"  # In the provider's section of a discovered cluster, which may have lost its head.
_Seen = tuple[Machine, dict[str, str]]


def discover(projects: Sequence[str], warn: Callable[[str], None]) -> list[Sighting]:
    if not (projects := projects or list(filter(None, [own_project()]))):
        raise fatal("the Google credentials name no project", "give --project")
    clusters = defaultdict(list)
    for project in projects:
        for home, (machine, labels) in _everything(Api(Provider(type="gcp", project_id=project)), warn):
            clusters[project, home, labels[tags.CLUSTER]].append((machine, labels))
    return [sighting(name, _section(p, zone, found), found) for (p, zone, name), found in clusters.items()]


def _everything(api: Api, warn: Callable[[str], None]) -> Iterator[tuple[str, _Seen]]:
    """Each with the zone of its head."""
    for each in Listing(api, None, ()).everywhere():
        yield home_of(each), (machine_of(each), each["labels"])
    try:
        pages = api.pages(f"{slices.TPU}.list", name=f"projects/{api.project}")
        zones = [each["locationId"] for page in pages for each in page.get("locations", ())]
        for found in slices.slices_in(api, zones, None):
            yield found.labels.get(tags.HOME_ZONE) or found.zone, (slices.machine_of(found), found.labels)
    except ProviderError as error:
        if not is_api_off(error):  # As in most projects.
            warn(f"the TPUs of {api.project} could not be looked at: {error}")


def _section(project: str, zone: str, found: Sequence[_Seen]) -> Config:
    zones = sorted({machine.zone for machine, _ in found if machine.id.endswith(slices.ENDING)})
    return {"type": "gcp", "project_id": project, "availability_zone": zone} | (
        {FOUND_IN: zones} if zones else {}
    )
