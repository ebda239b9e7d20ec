"""Commands that change a cluster from the launching machine."""

import shlex
import sys

import click

from orchestrator.cli import options


@click.command()
@click.argument("file", default=options.SANDBOX)
@options.cluster_name
@options.yes
@options.processes
@click.option("--disable-usage-stats", is_flag=True, help="Turn Ray's usage reporting off.")
def up(
    file: str, cluster_name: str | None, yes: bool, processes: int | None, disable_usage_stats: bool
) -> None:
    """Start or update a cluster, and wait until it is ready.

    Exits with 3 if the head is up but the minimum of worker nodes is not.
    """
    from orchestrator.cli.loading import spec_to_launch
    from orchestrator.cli.progress import Progress
    from orchestrator.cli.summary import summarize
    from orchestrator.launcher.up import up as launch

    spec = spec_to_launch(file, cluster_name, processes)
    target = shlex.join([file, *(["-n", cluster_name] if cluster_name else [])])
    with Progress(
        yes, f"what was started goes on: see `rayfleet status {target}`, or `rayfleet down {target}`"
    ) as progress:
        status = launch(spec, progress, usage_stats=not disable_usage_stats)
    sys.exit(summarize(status, target))


@click.command()
@click.argument("file", default=options.SANDBOX)
@options.cluster_name
@options.yes
@click.option("--workers-only", is_flag=True, help="Release the worker nodes, and keep the head.")
@click.option("--keep-min-workers", is_flag=True, help="The same, but keep each type's min_workers too.")
@click.option("--terminate", is_flag=True, help="Terminate machines that would be, or are, only stopped.")
def down(
    file: str,
    cluster_name: str | None,
    yes: bool,
    workers_only: bool,
    keep_min_workers: bool,
    terminate: bool,
) -> None:
    """Stop a cluster and release its machines."""
    from orchestrator.cli.loading import find_head, read
    from orchestrator.cli.progress import Progress
    from orchestrator.launcher.down import down as tear_down
    from orchestrator.launcher.shed import release_workers

    spec, keeps_head = read(file, cluster_name).spec, workers_only or keep_min_workers
    if keeps_head and terminate:
        raise click.UsageError("--terminate removes the whole cluster, so it cannot keep the head")
    with Progress(yes, "some of the cluster may still run: run `rayfleet down` again") as progress:
        progress.confirm(
            f"Stop {'the worker nodes of ' if keeps_head else ''}{spec.name}, and the work there?"
        )
        if keeps_head:
            release_workers(find_head(file, cluster_name), keep_min_workers, progress)
        else:
            tear_down(spec, progress, terminate)


@click.command("exec")
@click.argument("file")
@click.argument("command")
@options.cluster_name
def execute(file: str, command: str, cluster_name: str | None) -> None:
    """Run a shell command on the head, and exit with its status."""
    from orchestrator.cli.loading import find_head
    from orchestrator.launcher.access import run_on_head

    sys.exit(run_on_head(find_head(file, cluster_name), command))


COMMANDS = (up, down, execute)
