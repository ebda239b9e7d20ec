"""Commands for the machine that is the head."""

from typing import Any

import click

from orchestrator.cli import options


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--head", is_flag=True, help="Make this machine the head.")
@click.option("--autoscaling-config", "file", metavar="FILE", help="The cluster file.")
@click.option("--address", metavar="HOST:PORT", help="Start only the coordinator, beside a head that runs.")
@options.processes
@options.overrides
@options.env_file
@click.option("--block", is_flag=True, help="Stay in the foreground, and stop on SIGINT or SIGTERM.")
@click.argument("ray_flags", nargs=-1, type=click.UNPROCESSED)
def start(
    head: bool, file: str | None, address: str | None, processes: Any, block: bool, ray_flags: tuple[str, ...]
) -> None:
    """Start Ray and the coordinator on this machine. Other flags go to `ray start`."""
    from orchestrator.cli.console import say
    from orchestrator.cli.launching import read_to_launch
    from orchestrator.cli.progress import Progress
    from orchestrator.launcher import start_stop

    if start_stop.is_under_coordinator():
        role = ["--head", "--no-monitor"] if head else []
        joining = [f"--address={address}"] if address else []
        start_stop.become_ray("start", *role, *joining, *ray_flags)
    if file is None or not (head or address):
        raise click.UsageError("give --head and --autoscaling-config=FILE")
    reading = read_to_launch(file, processes=processes)
    with Progress(True, "`rayfleet stop` ends what was started", live=False) as progress:
        link, status = start_stop.start(reading, ray_flags, address, options.given_env_file(), progress)
        say(f"The coordinator of {status.cluster} is PID {status.coordinator.pid}; see `rayfleet status`.")
        if block:
            start_stop.block(link, status, address is None, progress)


@click.command()
@options.optional_cluster
@click.option("--keep-ray", is_flag=True, help="Leave a Ray that `rayfleet start` started running.")
def stop(file: str | None, cluster_name: str | None, keep_ray: bool) -> None:
    """Stop the coordinator, and a Ray that `start` started. No machine is released."""
    from orchestrator.cli.console import say
    from orchestrator.launcher import start_stop
    from orchestrator.launcher.loading import find_head, heads_here

    if start_stop.is_under_coordinator():
        start_stop.become_ray("stop")
    if file is None and not heads_here():
        say("No coordinator runs on this machine.")
    else:
        say(start_stop.stop(find_head(file, cluster_name), keep_ray))


COMMANDS = (start, stop)
