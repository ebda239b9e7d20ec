"""Commands that change a cluster from the launching machine."""

import json
import sys
from typing import Any

import click

from orchestrator.cli import options

_COUNT = click.IntRange(0)
_what_to_change = options.together(
    options.cluster_or_sandbox,
    click.option("--min-workers", type=_COUNT, metavar="N", help="Override the minimum of worker nodes."),
    click.option("--max-workers", type=_COUNT, metavar="N", help="Override the maximum."),
    click.option("--no-restart", is_flag=True, help="Send files and run setup, but leave Ray running."),
    click.option("--restart-only", is_flag=True, help="Send files and restart Ray, but run no setup."),
    click.option("--force", is_flag=True, help="Repeat every step, though nothing has changed."),
    click.option(
        "--eager/--no-eager", default=None, help="Buy the minimum of worker nodes together with a new head."
    ),
    options.env_file,
)


@click.command()
@_what_to_change
@options.yes
@click.option("--dry-run", is_flag=True, help="Only show what would be done, as `plan` does.")
@click.option(
    "--check-workers", is_flag=True, help="Take a node of each worker type to ready, and release it."
)
@options.processes
@options.disable_usage_stats
@options.no_config_cache
@options.without_effect("--redirect-command-output")
@options.without_effect("--use-login-shells/--use-normal-shells")
@options.logging
def up(yes: bool, dry_run: bool, processes: Any, disable_usage_stats: bool, **wanted: Any) -> None:
    """Start or update a cluster, and wait until it is ready.

    Exits with 3 if the head is up but the minimum of worker nodes is not, or a checked type is not.
    """
    from orchestrator.cli.launching import launch, read_to_launch, warn_of_default
    from orchestrator.launcher.update import Update

    if dry_run:
        del wanted["check_workers"]
        assert plan.callback
        plan.callback(as_json=False, **wanted)
        return
    warn_of_default()
    flags = {name: wanted.pop(name) for name in ("no_restart", "restart_only", "force", "check_workers")}
    update = Update(**flags, usage_stats=not disable_usage_stats, eager=wanted.pop("eager"))
    sys.exit(launch(read_to_launch(**wanted, processes=processes), update, yes))


@click.command()
@_what_to_change
@options.as_json
def plan(no_restart: bool, restart_only: bool, force: bool, as_json: bool, **wanted: Any) -> None:
    """Show what has changed, and what `up` would create, set up again, restart or remove."""
    from orchestrator.cli.console import complain, warn
    from orchestrator.cli.launching import read_to_launch, warn_of_default
    from orchestrator.cli.plan import print_plan
    from orchestrator.config.diagnostics import Severity
    from orchestrator.launcher.plan import plan as make_plan
    from orchestrator.launcher.update import Update

    warn_of_default()
    update = Update(
        no_restart, restart_only, force, env_file=options.given_env_file(), eager=wanted.pop("eager")
    )
    planned = make_plan(read_to_launch(**wanted).spec, update)
    for warning in planned.warnings:
        warn(warning)
    for blocker in planned.blockers:
        complain(blocker, Severity.BLOCKER)
    if as_json:
        click.echo(json.dumps(planned.as_json(), indent=2))
    else:
        print_plan(planned)


@click.command()
@options.cluster_or_sandbox
@options.yes
@click.option("--workers-only", is_flag=True, help="Release the worker nodes, and keep the head.")
@click.option("--keep-min-workers", is_flag=True, help="The same, but keep each type's min_workers too.")
@click.option("--terminate", is_flag=True, help="Terminate machines that would be, or are, only stopped.")
@click.option("--no-archive", is_flag=True, help="Keep nothing in `rayfleet.archive`.")
@options.logging
def down(
    file: str,
    cluster_name: str | None,
    yes: bool,
    workers_only: bool,
    keep_min_workers: bool,
    terminate: bool,
    no_archive: bool,
) -> None:
    """Stop a cluster and release its machines."""
    from orchestrator.cli.launching import going_down, warn_of_default
    from orchestrator.cli.summary import print_stakes
    from orchestrator.launcher.down import down as tear_down
    from orchestrator.launcher.loading import locate
    from orchestrator.launcher.shed import release_workers

    warn_of_default()
    cluster, keeps_head = locate(file, cluster_name), workers_only or keep_min_workers
    if keeps_head and terminate:
        raise click.UsageError("--terminate removes the whole cluster, so it cannot keep the head")
    what = f"the worker nodes of {cluster.spec.name}" if keeps_head else cluster.spec.name
    with going_down(yes) as progress:
        if not yes:
            print_stakes(cluster, keeps_head)
        progress.confirm(f"Stop {what}, and the work there?")
        if keeps_head:
            release_workers(cluster.running_head(), keep_min_workers, progress)
        else:
            tear_down(cluster, progress, terminate, not no_archive)


@click.command("kill-random-node")
@options.cluster
@options.yes
@click.option("--hard", is_flag=True, help="Release its machine, where it is a cloud's.")
def kill_random_node(file: str, cluster_name: str | None, yes: bool, hard: bool) -> None:
    """End Ray on one worker node, to test how a job takes it."""
    from orchestrator.access import kill_node
    from orchestrator.cli.progress import Progress
    from orchestrator.launcher.loading import locate

    cluster = locate(file, cluster_name)
    Progress(yes, "").confirm(f"Kill a worker node of {cluster.spec.name}, and the work there?")
    click.echo(f"Killed node with IP {kill_node.kill_random_node(cluster, hard)}")  # Scripts read this line.


COMMANDS = (up, plan, down, kill_random_node)
