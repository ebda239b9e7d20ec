"""Commands that change a cluster from the launching machine."""

import json
import sys
from typing import Any

import click

from orchestrator.cli import options

_what_to_change = options.together(
    options.file_or_sandbox,
    options.cluster_name,
    click.option(
        "--min-workers", type=click.IntRange(0), metavar="N", help="Override the minimum of worker nodes."
    ),
    click.option("--max-workers", type=click.IntRange(0), metavar="N", help="Override the maximum."),
    click.option("--no-restart", is_flag=True, help="Send files and run setup, but leave Ray running."),
    click.option("--restart-only", is_flag=True, help="Send files and restart Ray, but run no setup."),
    click.option("--force", is_flag=True, help="Repeat every step, though nothing has changed."),
)


@click.command()
@_what_to_change
@options.yes
@click.option("--dry-run", is_flag=True, help="Only show what would be done, as `plan` does.")
@options.processes
@options.disable_usage_stats
@options.no_config_cache
@options.without_effect("--redirect-command-output")
@options.without_effect("--use-login-shells/--use-normal-shells")
@options.logging
@click.pass_context
def up(
    context: click.Context,
    /,
    yes: bool,
    dry_run: bool,
    processes: Any,
    disable_usage_stats: bool,
    **wanted: Any,
) -> None:
    """Start or update a cluster, and wait until it is ready.

    Exits with 3 if the head is up but the minimum of worker nodes is not.
    """
    from orchestrator.cli.launching import launch, spec_to_launch
    from orchestrator.config.reader import Overrides
    from orchestrator.launcher.update import Update

    if dry_run:
        context.invoke(plan, **wanted)
        return
    file, name = wanted["file"], wanted["cluster_name"]
    update = Update(wanted["no_restart"], wanted["restart_only"], wanted["force"], not disable_usage_stats)
    spec = spec_to_launch(file, Overrides(name, wanted["min_workers"], wanted["max_workers"]), processes)
    sys.exit(launch(spec, update, yes))


@click.command()
@_what_to_change
@options.as_json
def plan(
    file: str,
    cluster_name: str | None,
    min_workers: int | None,
    max_workers: int | None,
    as_json: bool,
    **flags: bool,
) -> None:
    """Show what `up` would create, set up again, restart or remove."""
    from orchestrator.cli.console import say
    from orchestrator.cli.launching import spec_to_launch
    from orchestrator.config.reader import Overrides
    from orchestrator.launcher import update

    spec = spec_to_launch(file, Overrides(cluster_name, min_workers, max_workers))
    changes = update.plan(spec, update.Update(**flags))
    if as_json:
        click.echo(json.dumps({"cluster": spec.name, "changes": list(map(vars, changes))}, indent=2))
    else:
        say("\n".join(update.describe(changes)) or "`up` would change nothing.")


@click.command()
@options.file_or_sandbox
@options.cluster_name
@options.yes
@click.option("--workers-only", is_flag=True, help="Release the worker nodes, and keep the head.")
@click.option("--keep-min-workers", is_flag=True, help="The same, but keep each type's min_workers too.")
@click.option("--terminate", is_flag=True, help="Terminate machines that would be, or are, only stopped.")
@options.logging
def down(
    file: str,
    cluster_name: str | None,
    yes: bool,
    workers_only: bool,
    keep_min_workers: bool,
    terminate: bool,
) -> None:
    """Stop a cluster and release its machines."""
    from orchestrator.cli.launching import going_down
    from orchestrator.config.reader import Overrides
    from orchestrator.launcher.down import down as tear_down
    from orchestrator.launcher.loading import find_head, read
    from orchestrator.launcher.shed import release_workers

    spec, keeps_head = read(file, Overrides(cluster_name)).spec, workers_only or keep_min_workers
    if keeps_head and terminate:
        raise click.UsageError("--terminate removes the whole cluster, so it cannot keep the head")
    with going_down(yes) as progress:
        progress.confirm(
            f"Stop {'the worker nodes of ' if keeps_head else ''}{spec.name}, and the work there?"
        )
        if keeps_head:
            release_workers(find_head(file, cluster_name), keep_min_workers, progress)
        else:
            tear_down(spec, progress, terminate)


COMMANDS = (up, plan, down)
