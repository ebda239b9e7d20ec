"""What `why` prints: the planner's and retirement's own reasons."""

from orchestrator.cli.console import say
from orchestrator.launcher.verdict import folded_failures, label
from orchestrator.model.control import NodeRow, Status
from orchestrator.model.text import names

_MOST_ACTORS = 5


def print_demand(status: Status) -> None:
    for each in status.demand:
        say(f"  {each.description}", "bold")
        say(f"    {each.reason}")
        if each.fix:
            say(f"    to change it: {each.fix}")


def print_why(status: Status, only: NodeRow | None) -> None:
    if only is None:
        say("Pending:" if status.demand else "Nothing is pending.")
        print_demand(status)
        say("\nNodes:")
    nodes = [only] if only else status.nodes
    for node in nodes:
        say(f"  {label(node)}: {node.state}", "bold")
        say(f"    {node.held_by or node.reason}")
        if actors := node.actors:
            say(f"    actors: {names(actors, _MOST_ACTORS)}")
    for block in folded_failures(nodes):
        say(f"\n{block}")
