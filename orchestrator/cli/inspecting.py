"""Commands that only look."""

import contextlib
import json
import time
from functools import partial

import click

from orchestrator.cli import options

_lines = partial(
    click.option, "--lines", type=click.IntRange(0), show_default=True, help="How many, from the end."
)


@click.command()
@options.cluster
@options.as_json
def validate(file: str, cluster_name: str | None, as_json: bool) -> None:
    """Check a cluster file, offline."""
    from orchestrator.cli.console import print_diagnostics, say
    from orchestrator.config.diagnostics import Severity
    from orchestrator.launcher.loading import read

    reading = read(file, cluster_name)
    spec, diagnostics = reading.spec, reading.diagnostics
    if as_json:
        limits = {"min_workers", "max_workers"}
        summary = {
            "cluster": spec.name,
            "head_node_type": spec.head_node_type,
            "max_workers": spec.max_workers,
            "node_types": {name: each.model_dump(include=limits) for name, each in spec.node_types.items()},
            "warnings": [str(each) for each in diagnostics if each.severity is not Severity.NOTE],
            "blockers": [str(each) for each in diagnostics if each.severity is Severity.BLOCKER],
            "notes": [str(each) for each in diagnostics if each.severity is Severity.NOTE],
        }
        click.echo(json.dumps(summary, indent=2))
        return
    print_diagnostics(diagnostics)
    say(f"{file} is valid: {spec.name} on {spec.provider.type}, at most {spec.max_workers} worker nodes")
    for name, each in spec.node_types.items():
        role = ", and the head" if name == spec.head_node_type else ""
        say(f"  {name}: {each.min_workers} to {each.max_workers}{role}")


@click.command()
@options.optional_cluster
@options.as_json
@click.option("--watch", is_flag=True, help="Show it again every 2 s, until interrupted.")
def status(file: str | None, cluster_name: str | None, as_json: bool, watch: bool) -> None:
    """Show every node's state, and the reason for it."""
    from orchestrator.cli.summary import print_status
    from orchestrator.launcher.loading import find_head

    head = find_head(file, cluster_name)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            found = head.status()
            if as_json:
                click.echo(json.dumps(found.model_dump(mode="json"), indent=None if watch else 2))
            else:
                print_status(found, clear=watch)
            if not watch:
                return
            time.sleep(2)


@click.command()
@options.optional_cluster
@click.argument("node", required=False)
@_lines(default=200)
@click.option("-f", "--follow", is_flag=True, help="Go on printing, until interrupted.")
@click.option("--events", is_flag=True, help="Show the event log: a JSON object a line.")
def logs(
    file: str | None, node: str | None, cluster_name: str | None, lines: int, follow: bool, events: bool
) -> None:
    """Show the coordinator's log, or what a NODE's commands printed."""
    from orchestrator.access.logs import log_text, node_log
    from orchestrator.launcher.loading import find_head

    if node and events:
        raise click.UsageError("the event log is the whole cluster's, so --events takes no NODE")
    head = find_head(file, cluster_name)
    path = node_log(head, node) if node else head.files.event_log if events else head.files.coordinator_log
    with contextlib.suppress(KeyboardInterrupt):
        for text in log_text(head, path, lines, follow):
            click.echo(text, nl=False)


@click.command()
@options.cluster
@_lines(default=100)
@options.logging
@click.pass_context
def monitor(context: click.Context, /, file: str, cluster_name: str | None, lines: int) -> None:
    """Follow the coordinator's log."""
    context.invoke(logs, file=file, node=None, cluster_name=cluster_name, lines=lines, follow=True)


@click.command("get-head-ip")
@options.cluster
def get_head_ip(file: str, cluster_name: str | None) -> None:
    """Print the head's address."""
    from orchestrator.access.addresses import head_address
    from orchestrator.launcher.loading import locate

    click.echo(head_address(locate(file, cluster_name)))


@click.command("get-worker-ips")
@options.cluster
def get_worker_ips(file: str, cluster_name: str | None) -> None:
    """Print the worker nodes' addresses, one a line."""
    from orchestrator.access.addresses import worker_addresses
    from orchestrator.launcher.loading import locate

    for address in worker_addresses(locate(file, cluster_name)):
        click.echo(address)


@click.command()
@options.optional_cluster
@click.argument("node", required=False)
@options.as_json
def why(file: str | None, node: str | None, cluster_name: str | None, as_json: bool) -> None:
    """Say what pending work waits for, and what keeps each node, or one NODE, up."""
    from orchestrator.cli.summary import print_why
    from orchestrator.launcher.head import node_called
    from orchestrator.launcher.loading import find_head

    found = find_head(file, cluster_name).status("why")
    only = None if node is None else node_called(node, found)
    if as_json:
        shown = found.model_copy(update={"nodes": [only]} if only else {})
        click.echo(
            json.dumps(
                shown.model_dump(mode="json", include={"demand", "nodes", "choices", "capped", "autostop"}),
                indent=2,
            )
        )
    else:
        print_why(found, only)


@click.command()
@options.optional_cluster
@options.as_json
def cost(file: str | None, cluster_name: str | None, as_json: bool) -> None:
    """Show what the cluster has cost, by node type and over time."""
    from orchestrator.cli.cost import print_cost
    from orchestrator.launcher.loading import find_head

    found = find_head(file, cluster_name).costs()
    if as_json:
        click.echo(json.dumps({"cluster": found.cluster, **found.cost.model_dump(mode="json")}, indent=2))
    else:
        print_cost(found)


COMMANDS = (validate, status, why, cost, logs, monitor, get_head_ip, get_worker_ips)
