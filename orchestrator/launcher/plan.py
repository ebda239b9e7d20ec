"""`plan`: what differs, and what `up` would do about it. It changes nothing, in a cloud account either."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.deploy import new_deployment
from orchestrator.launcher.differences import Difference, in_file, in_files, new_files
from orchestrator.launcher.head import Head
from orchestrator.launcher.head_launch import is_replaced
from orchestrator.launcher.images import Running, as_file_stands, images_if_allowed
from orchestrator.launcher.mounts import Mounts
from orchestrator.launcher.prices import PriceLookup
from orchestrator.launcher.secrets import GivenSecrets, no_value
from orchestrator.launcher.update import Update, changes_on, last_up_by_another
from orchestrator.model.control import Change
from orchestrator.model.cost_rows import Cost
from orchestrator.model.deployment import WORKDIR_PATH, Deployment
from orchestrator.model.images import ImageRow
from orchestrator.model.machines import ProviderError
from orchestrator.model.outline import Outline
from orchestrator.policy.preview import creations
from orchestrator.providers.registry import connect, plugin_of


@dataclass
class Planned:
    spec: ClusterSpec
    changes: list[Change] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    outline: Outline | None = None  # Of a cluster that is yet to be made.
    cost: Cost = field(default_factory=Cost)
    images: tuple[ImageRow, ...] = ()
    warnings: list[str] = field(default_factory=list)
    blockers: list[str] = field(default_factory=list)  # What `up` would refuse.

    def as_json(self) -> dict[str, Any]:
        return {
            "cluster": self.spec.name,
            "changes": list(map(asdict, self.changes)),
            "differences": [asdict(each) | {"lines": list(each.lines)} for each in self.differences],
            "new_cluster": self.outline and asdict(self.outline),
            "cost": self.cost.model_dump(mode="json", exclude_unset=True),
            "images": [each.as_json() for each in self.images],
            "blockers": self.blockers,
        }


def plan(spec: ClusterSpec, update: Update) -> Planned:
    prices, secrets, planned = PriceLookup(spec), GivenSecrets.read(spec, update.env_file), Planned(spec)
    with Mounts.looked_at(spec) as mounts:
        head = Head.find(spec)
        if head and (earlier := head.deployment()):
            missing = _plan_update(planned, head, earlier, update, mounts, secrets)
        else:
            missing = secrets.missing
            _plan_first(planned, head, mounts, update.is_eager(spec) and head is None)
        if plugin_of(spec).can_bake:
            _plan_images(planned, head, mounts, secrets, update)
        if head:
            head.close()
    planned.blockers += [no_value(missing)] if missing else []
    planned.blockers += ["; ".join(trouble)] if (trouble := prices.trouble_with_cap()) else []
    planned.cost = prices.estimate()
    return planned


def _plan_images(
    planned: Planned, head: Head | None, mounts: Mounts, given: GivenSecrets, update: Update
) -> None:
    client = connect(planned.spec)
    try:
        if images := images_if_allowed(client):
            planned.images = as_file_stands(client, images, Running.on(head), mounts, given, update)
    except ProviderError as error:
        planned.warnings.append(f"baked images could not be looked at: {error}")


def _plan_first(planned: Planned, head: Head | None, mounts: Mounts, is_eager: bool) -> None:
    spec, snapshots = planned.spec, mounts.snapshots
    places = {**snapshots.mounts, **({WORKDIR_PATH: snapshots.workdir} if snapshots.workdir else {})}
    planned.differences = [new_files(*each) for each in places.items()]
    if head and head.is_run_by_ray():
        reason = "it was made by `ray up`, and is taken over as it runs; nothing restarts"
        planned.changes = [Change("take-over", reason, False, head.machine.id, spec.head_node_type, True)]
        return
    reason = "rayfleet has not run this cluster yet"
    first = Change("set-up" if head else "create", reason, node_type=spec.head_node_type, head=True)
    minimums = {name: each.min_workers for name, each in spec.node_types.items()}
    when = ", bought together with the head" * is_eager
    workers = [replace(each, reason=each.reason + when) for each in creations(minimums, Counter())]
    planned.changes, planned.outline = [first, *workers], connect(spec).outline()


def _plan_update(
    planned: Planned, head: Head, earlier: Deployment, update: Update, mounts: Mounts, given: GivenSecrets
) -> list[str]:
    """Gives the secrets that have no value."""
    spec = planned.spec if planned.spec.traits.bills else connect(planned.spec).resolve()
    secrets = given.settled_with(head, earlier)
    new = update.applied_to(new_deployment(spec, head.machine, mounts.listed, **secrets.fields), earlier)
    planned.changes = changes_on(head, earlier, new)
    planned.differences = in_file(earlier.spec, new.spec, secrets.changed)
    planned.differences += in_files(head, earlier, new, mounts.snapshots)
    planned.warnings += filter(None, [last_up_by_another(earlier)])
    if not is_replaced(spec, head.machine):
        return list(secrets.missing)
    reason = "its node_config changed, so it is replaced, and its disk is lost"
    replaced = Change("replace", reason, True, head.machine.id, head.machine.node_type, head=True)
    planned.changes = [replaced, *(each for each in planned.changes if not each.head)]
    return given.missing
