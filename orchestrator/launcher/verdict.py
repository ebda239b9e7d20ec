"""A status as words: which nodes have failed, with identical failures folded into one."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.model.control import NodeRow, Status
from orchestrator.model.text import names


def label(node: NodeRow) -> str:
    return f"{node.id} (head)" if node.head and node.id != "head" else str(node.id)


def folded_failures(nodes: Sequence[NodeRow]) -> list[str]:
    groups = defaultdict(list)
    for node in nodes:
        if failure := node.failure:
            groups[failure.summary, failure.command].append((node, failure))
    blocks = []
    for group in groups.values():
        first, failure = group[0]
        remarks = [f"attempt {first.attempts}", first.next]
        if any(other.output != failure.output for _, other in group):
            remarks.append(f"the output is from {first.id}")
        who = names([label(node) for node, _ in group])
        blocks.append(f"{who}: {failure.text}\n  ({'; '.join(filter(None, remarks))})")
    return blocks


def troubles(status: Status) -> list[str]:
    tried = {name: each.node for name, each in status.trials.items() if each.result == "failed"}
    failures = folded_failures([node for node in status.nodes if node.id not in tried.values()])
    bars = ((name, reason) for name, reason in status.barred.items() if name not in tried)
    barred = [f"{name} is not launched for now: {reason}" for name, reason in bars]
    barred += [f"{name} is below its min_workers: {reason}" for name, reason in status.capped.items()]
    stuck = {f"{n.type}: {n.reason}" for n in status.nodes if n.state == "requested" and n.attempts}
    head_is_up = any(node.head and node.state == "ready" for node in status.nodes)
    paused = [f"nothing is launched or released: {status.paused}"] if status.paused and head_is_up else []
    gone = (each for each in status.past_failures if each.node_type not in tried)
    failures += ["\n  ".join([f"{e.node} ({e.node_type}, since gone): {e.text}", *e.lines]) for e in gone]
    return failures + unproven(status) + barred + sorted(stuck) + paused + _in_the_way(status)


def unproven(status: Status) -> list[str]:
    """The node types of `up --check-workers` that did not get ready."""
    blocks = []
    for name, trial in status.trials.items():
        if trial.result == "failed":
            where, cause = f" on {trial.node}" * bool(trial.node), trial.failure and trial.failure.text
            blocks.append(f"node type {name} failed{where}: {cause or trial.reason}")
        elif trial.result == "untried":
            blocks.append(f"node type {name} could not be checked: {trial.reason}")
    return blocks


def left_from_trials(status: Status) -> list[str]:
    return [
        f"{node.id} ({node.type}) was launched for the check, and is not released yet: "
        f"{node.held_by or node.output or node.reason}. The coordinator releases it when it can"
        for node in status.nodes
        if node.is_trial and not node.host_number
    ]


def _in_the_way(status: Status) -> list[str]:
    draining = [node.id for node in status.nodes if node.state == "draining"]
    if status.rollout != "short" or not draining:
        return []
    return [f"{names(draining)}: still draining, which takes up room; `rayfleet why` names the work there"]
