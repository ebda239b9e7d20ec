"""Worker nodes whose head has had no Ray for too long. This bounds "release nothing while in doubt"."""

from collections.abc import Iterator
from dataclasses import replace

from orchestrator.model.jobs import Measure
from orchestrator.model.nodes import PIPELINE, Node, State
from orchestrator.model.view import View
from orchestrator.policy.leaving import quiet
from orchestrator.policy.node.health import will_start_again
from orchestrator.policy.node.transitions import release

_HEAD_SETUP_SECONDS = 3600.0  # A head on its way up gets at least this long.


def orphaned_at(view: View, ray_gone_since: float) -> float | None:
    minutes, head = view.spec.settings.orphan_minutes, view.head
    is_coming = head.state in PIPELINE or will_start_again(head)
    return None if minutes is None else ray_gone_since + max(minutes * 60, _HEAD_SETUP_SECONDS * is_coming)


def release_orphans(view: View, now: float) -> Iterator[Node]:
    """No drain is possible without a GCS, so the quiet check is all there is."""
    for node in (view.nodes[each.id] for each in view.workers) if view.is_orphaned else ():
        if node.state is State.RELEASING:
            continue
        if node.lease.is_unused or not any(quiet.hold(view, each, now) for each in view.nodes_with(node)):
            yield release(node, "the head's Ray has been gone for `orphan_minutes`", now)
        elif not isinstance(node.job, Measure):  # A step that runs goes on by itself, and is measured too.
            yield quiet.keep_measuring(view, replace(node, job=None), now)
