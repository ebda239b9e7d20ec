"""What the commands that launch have in common."""

import os
from dataclasses import replace

from orchestrator.cli import options
from orchestrator.cli.console import print_diagnostics, warn
from orchestrator.cli.errors import FAILED, say_what_bills
from orchestrator.cli.progress import Progress
from orchestrator.cli.summary import summarize
from orchestrator.config.reader import Reading
from orchestrator.config.schema import Processes
from orchestrator.launcher import bill
from orchestrator.launcher.known import all_known, shortest_name
from orchestrator.launcher.loading import SANDBOX, read
from orchestrator.launcher.up import up
from orchestrator.launcher.update import Update
from orchestrator.model.text import names


def read_to_launch(
    file: str, cluster_name: str | None = None, processes: Processes | None = None, **limits: int | None
) -> Reading:
    reading = read(file, cluster_name, **limits)
    spec = reading.for_launch()
    print_diagnostics(reading.diagnostics)
    if processes is None:
        return reading
    settings = spec.settings.model_copy(update={"processes": processes})
    return replace(reading, spec=spec.model_copy(update={"settings": settings}))


def warn_of_default() -> None:
    """A command with no cluster means the sandbox, which is easy to forget beside one that bills."""
    if options.is_cluster_named() or os.path.isfile(SANDBOX):
        return
    everything = all_known()
    others = [
        shortest_name(each, everything) for each in everything if not (each.ended_at or each.name == SANDBOX)
    ]
    others = [*filter(os.path.isfile, ("./cluster.yaml", "./cluster.yml")), *others]
    if others:
        warn(f"no cluster is named, so this is about the built-in sandbox, and not about {names(others, 5)}")


def launch(reading: Reading, update: Update, yes: bool) -> int:
    """Gives the exit status."""
    target = bill.target.get()
    if_interrupted = f"what was started goes on: see `rayfleet status {target}`, or `rayfleet down {target}`"
    if update.check_workers:
        if_interrupted += ". Nodes that were launched for the check are released after a minute"
    with Progress(yes, if_interrupted) as progress:
        status = up(reading, progress, replace(update, env_file=options.given_env_file()))
    if (exit_status := summarize(status, target)) == FAILED:
        say_what_bills()
    return exit_status


def going_down(yes: bool) -> Progress:
    return Progress(yes, "some of the cluster may still run: run `rayfleet down` again")
