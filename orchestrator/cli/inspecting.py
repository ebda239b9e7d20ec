"""Commands that only look."""

import contextlib
import json
import time
from functools import partial
from pathlib import Path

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
    from orchestrator.model.text import counted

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
    blockers = sum(each.severity is Severity.BLOCKER for each in diagnostics)
    verdict = (
        f"can be read, but `up` refuses it for {counted(blockers, 'reason')} above"
        if blockers
        else "is valid"
    )
    most = counted(spec.max_workers, "worker node")
    say(f"{file} {verdict}: {spec.name} on {spec.provider.type}, at most {most}")
    for name, each in spec.node_types.items():
        is_head, workers = (
            name == spec.head_node_type,
            f"{each.min_workers} to {each.max_workers} worker nodes",
        )
        roles = ["the head"] * is_head + [workers] * bool(each.max_workers or not is_head)
        say(f"  {name}: {', and '.join(roles)}")


@click.command()
@options.optional_cluster
@options.as_json
@click.option("--watch", is_flag=True, help="Show it again every 2 s, until interrupted.")
@click.option("-v", "--verbose", is_flag=True, help="Show rayfleet's own processes too.")
def status(file: str | None, cluster_name: str | None, as_json: bool, watch: bool, verbose: bool) -> None:
    """Show what is in use, the jobs, and every node's state."""
    from orchestrator.cli.summary import print_status
    from orchestrator.launcher.loading import find_head

    head = find_head(file, cluster_name)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            found = head.status(names="jobs")
            if as_json:
                click.echo(json.dumps(found.model_dump(mode="json"), indent=None if watch else 2))
            else:
                print_status(found, watch, verbose)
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
    from orchestrator.access.logs import kept_log, log_text, node_log
    from orchestrator.access.records import Records
    from orchestrator.cli.console import tell
    from orchestrator.launcher.loading import locate_or_here

    if node and events:
        raise click.UsageError("the event log is the whole cluster's, so --events takes no NODE")
    records = Records(locate_or_here(file, cluster_name))
    if (head := records.head) is None:
        if follow:
            records.require_ended()
        tell(records.note_on(records.kept().url))
        click.echo(kept_log(records.kept(), node, events, lines), nl=False)
        return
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
    from orchestrator.cli.history import print_gone
    from orchestrator.cli.summary import print_why
    from orchestrator.launcher.errors import UsageError
    from orchestrator.launcher.head import node_called
    from orchestrator.launcher.loading import find_head

    head = find_head(file, cluster_name)
    found = head.status("why")
    try:
        only = None if node is None else node_called(node, found)
    except UsageError:
        if not print_gone(node or "", head.history(), as_json):
            raise
        return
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


@click.command()
@options.optional_cluster
@click.option("--since", metavar="WHEN", help="Such as 90m, 12h, 2d or 2026-01-31T09:00.")
@options.as_json
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a page with a timeline.")
def history(
    file: str | None, cluster_name: str | None, since: str | None, as_json: bool, html: Path | None
) -> None:
    """Show each `up`, launch, loss, failure and job, and how long work waited."""
    from orchestrator.access.records import Records
    from orchestrator.cli.console import tell
    from orchestrator.cli.history import print_history
    from orchestrator.cli.history_page import page
    from orchestrator.launcher.loading import locate_or_here

    found = (records := Records(locate_or_here(file, cluster_name))).history(since)
    if records.head is None:
        tell(records.note_on(found.source))
    if html:
        html.expanduser().write_text(page(found), "utf-8", "replace")
        tell(f"Wrote {html}. It holds what your commands printed, so read it before you share it.")
    if as_json:
        click.echo(json.dumps(found.as_json(), indent=2))
    elif not html:
        print_history(found)


COMMANDS = (validate, status, why, history, cost, logs, monitor, get_head_ip, get_worker_ips)
