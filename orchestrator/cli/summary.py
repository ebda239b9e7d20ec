"""What `status` prints, and what `up` ends with."""

from orchestrator.cli.console import complain, out, say
from orchestrator.cli.errors import FAILED, SHORT_OF_WORKERS
from orchestrator.cli.tables import folded_failures, label, node_table, tally
from orchestrator.cli.why import print_demand
from orchestrator.config.diagnostics import Severity
from orchestrator.launcher.head import Status
from orchestrator.model.text import counted


def print_status(status: Status) -> None:
    ray, coordinator = status["ray"], status["coordinator"]
    say(f"{status['cluster']}: {tally(status['nodes'])}", "bold")
    if ray:
        say(f"Ray {ray['version']} at {ray['address']}")
    processes = ", ".join(str(process["pid"]) for process in coordinator["processes"])
    say(f"coordinator PID {coordinator['pid']}; worker processes {processes}\n")
    if not out.is_terminal:
        out.width = 1000  # A script should find each node on one line.
    table = node_table(status["nodes"], status["time"])
    with out.capture() as captured:
        out.print(table)
    out.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))
    if status["demand"]:
        say("\nPending:")
        print_demand(status)
    notes = [f"{label(node)}: {note}" for node in status["nodes"] for note in node["notes"]]
    for block in notes + _troubles(status):
        say(f"\n{block}")


def summarize(status: Status, target: str) -> int:
    """Returns the exit status of `up`."""
    verdict, nodes = status["rollout"], status["nodes"]
    for block in _troubles(status):
        complain(block, Severity.WARNING if verdict == "ready" else Severity.ERROR)
    if verdict == "failed":
        say(f"\nThe head is not up. See `rayfleet logs {target} head`, then run `up` again.")
        return FAILED
    ready = counted(sum(node["state"] == "ready" and not node["head"] for node in nodes), "worker node")
    if verdict == "ready":
        say(f"\n{status['cluster']} is ready: the head and {ready}.", "bold green")
    else:
        missing = ", ".join(f"{count} of type {name}" for name, count in status["missing"].items())
        say(f"\n{status['cluster']} is up with the head and {ready}, but lacks {missing}.", "bold yellow")
    say(f"  run a script   rayfleet exec {target} 'python my_script.py'")
    say(f'  connect        ray.init(address="auto") on the head; the GCS is at {status["ray"]["address"]}')
    say(f"  look           rayfleet status {target}")
    say(f"  remove         rayfleet down {target}")
    return 0 if verdict == "ready" else SHORT_OF_WORKERS


def _troubles(status: Status) -> list[str]:
    barred = [f"{name} is not launched for now: {reason}" for name, reason in status["barred"].items()]
    stuck = {
        f"{n['type']}: {n['reason']}" for n in status["nodes"] if n["state"] == "requested" and n["attempts"]
    }
    head_is_up = any(node["head"] and node["state"] == "ready" for node in status["nodes"])
    paused = (
        [f"nothing is launched or released: {status['paused']}"] if status["paused"] and head_is_up else []
    )
    return folded_failures(status["nodes"]) + barred + sorted(stuck) + paused
