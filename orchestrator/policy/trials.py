"""Trials of node types: which need a machine, how each has turned out, and when its machine goes."""

from collections.abc import Iterator
from dataclasses import replace

from orchestrator.config.command_checks import OLDEST_FULLY_SUPPORTED_RAY
from orchestrator.model.jobs import Start
from orchestrator.model.machines import Refusal
from orchestrator.model.nodes import DEADLINES, LEAVING, Node, State
from orchestrator.model.plan import Order, Plan
from orchestrator.model.trials import Trial
from orchestrator.model.view import View
from orchestrator.policy.backoff import ATTEMPTS, AWAITED_RETRIES
from orchestrator.policy.census import census
from orchestrator.policy.leaving.holders import staying_counts
from orchestrator.policy.leaving.surplus import is_outdated
from orchestrator.policy.node.health import Health, doubt, health, live_raylet
from orchestrator.policy.node.transitions import drain, release
from orchestrator.policy.scaling.shapes import Shapes
from orchestrator.policy.scaling.supply import Stock

_LEAVING_SECONDS = 60.0  # A machine that holds nothing is past each step of leaving sooner.


def next_step(view: View, name: str, trial: Trial, now: float) -> Trial | Order:
    """Any node of the type can decide it, so a machine is ordered only where there is none."""
    if name not in view.spec.node_types:
        return Trial("untried", "it is no longer in the cluster file")
    of_type = [node for node in view.machines if node.machine.node_type == name]
    if lost := [node for node in of_type if node.lease.is_trial and node.state in LEAVING]:
        trial = replace(trial, reason=f"{lost[-1].id}: {lost[-1].reason}")
    staying = [node for node in of_type if node.state not in LEAVING and not is_outdated(view, node)]
    if staying:
        return _by_nodes(view, [view.nodes_with(node) for node in staying]) or trial
    if intents := [each for each in view.intents.values() if each.request.node_type == name]:
        stuck = next((each for each in intents if each.errors > AWAITED_RETRIES), None)
        return Trial("failed", f"its launch gets no answer: {stuck.error}") if stuck else trial
    return _order(view, name, trial, now)


def _by_nodes(view: View, machines: list[list[Node]]) -> Trial | None:
    for nodes in machines:
        if all(n.state is State.READY and n.record and health(view, n) is Health.HEALTHY for n in nodes):
            return Trial("ready", node=nodes[0].id)
    failed = [next((node for node in nodes if node.trouble.failure), None) for nodes in machines]
    if all(failed) and (node := failed[0]):
        return Trial("failed", node.reason, node.id, node.trouble.failure)
    return None


def _order(view: View, name: str, trial: Trial, now: float) -> Trial | Order:
    if view.ray is None or doubt(view) or view.journal_error:
        return trial
    if view.ray.versions.is_before(OLDEST_FULLY_SUPPORTED_RAY):
        return Trial("untried", "Ray 2.7 cannot tell whether a node is idle, so none could be released")
    if (bar := view.bars.get(name)) and now < bar.until:
        return Trial("failed", bar.reason)
    if trial.launches >= ATTEMPTS:
        return Trial("failed", f"{trial.launches} machines in a row were lost; {trial.reason}")
    stock = Stock.of(view, Shapes(view), now)
    if offer := next((each for each in stock.available() if each.node_type == name), None):
        hosts = tuple(stock.free_hosts.get(offer.pool, ())[:1])
        return Order(name, 1, "`up --check-workers`", hosts, is_trial=True)
    if are_under_way(view, now):  # Each takes its turn at the room that there is.
        return trial
    obstacle = stock.obstacle(name)
    return Trial("untried", obstacle.reason if obstacle else "all of its hosts are in use")


def are_under_way(view: View, now: float) -> bool:
    """A machine is on trial, or is about to be gone. One that something holds is not waited for."""
    launching = (each for each in view.intents.values() if each.request.is_trial)
    return any(each.errors <= AWAITED_RETRIES for each in launching) or any(
        _is_passing(view, node, now) for node in _on_trial(view)
    )


def _on_trial(view: View) -> list[Node]:
    return census(view).nodes(lambda kind: kind.is_first and kind.is_trial)


def _is_passing(view: View, node: Node, now: float) -> bool:
    if node.state is State.RELEASING:
        refusal = node.trouble.refusal
        return not refusal or (refusal.refusal is Refusal.RETRY and node.trouble.attempts <= AWAITED_RETRIES)
    is_on_trial = node.state is not State.DRAINING and view.awaits_trial(node.machine.node_type, now)
    return is_on_trial or now - max(each.since for each in view.nodes_with(node)) < _LEAVING_SECONDS


def after_trials(view: View, plan: Plan, now: float) -> Iterator[Node]:
    """A machine that is needed becomes an ordinary one. A ready one is left to retirement."""
    for node in [each for each in _on_trial(view) if each.state not in LEAVING]:
        nodes = view.nodes_with(node)
        if _is_needed(view, plan, nodes):
            yield node.with_lease(is_trial=False)
        elif not (view.awaits_trial(node.machine.node_type, now) or _all_ready(nodes)):
            yield from _give_up(view, node, now)


def _all_ready(nodes: list[Node]) -> bool:
    return all(node.state is State.READY for node in nodes)


def _is_needed(view: View, plan: Plan, nodes: list[Node]) -> bool:
    raylets = filter(None, (live_raylet(view, node) for node in nodes))
    if any(raylet.used for raylet in raylets) or any(n.id in plan.wanted | plan.reserved for n in nodes):
        return True
    node_type = view.spec.node_types.get(nodes[0].machine.node_type)
    counts = staying_counts(view)
    return node_type is not None and 0 < counts[node_type.name] <= node_type.min_workers


def _give_up(view: View, node: Node, now: float) -> Iterator[Node]:
    nodes = view.nodes_with(node)
    has_failed = any(each.trouble.failure for each in nodes)
    reason = "its trial has failed" if has_failed else "nobody waits for its trial any more"
    # A raylet that is about to join could not be drained.
    joining = (each for each in nodes if isinstance(each.job, Start))
    if node.lease.is_unused:
        yield release(node, reason, now, is_replaced=has_failed)
    elif not doubt(view) and all(now - each.since > DEADLINES[State.STARTING] for each in joining):
        yield drain(node, reason, now, is_replaced=has_failed)
