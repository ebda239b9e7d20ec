"""Commands that only look."""

import json

import click

from orchestrator.cli import options


@click.command()
@click.argument("file")
@options.cluster_name
@options.as_json
def validate(file: str, cluster_name: str | None, as_json: bool) -> None:
    """Check a cluster file, offline."""
    from orchestrator.cli.console import print_diagnostics, say
    from orchestrator.cli.loading import read
    from orchestrator.config.diagnostics import Severity

    reading = read(file, cluster_name)
    spec, diagnostics = reading.spec, reading.diagnostics
    if as_json:
        types = {
            n: {"min_workers": t.min_workers, "max_workers": t.max_workers}
            for n, t in spec.node_types.items()
        }
        summary = {
            "cluster": spec.name,
            "head_node_type": spec.head_node_type,
            "max_workers": spec.max_workers,
            "node_types": types,
            "warnings": [str(each) for each in diagnostics if each.severity is not Severity.NOTE],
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
@click.argument("file", required=False)
@options.cluster_name
@options.as_json
def status(file: str | None, cluster_name: str | None, as_json: bool) -> None:
    """Show every node's state, and the reason for it."""
    from orchestrator.cli.loading import find_head
    from orchestrator.cli.summary import print_status

    found = find_head(file, cluster_name).status()
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        print_status(found)


@click.command()
@click.argument("file", required=False)
@click.argument("node", required=False)
@options.cluster_name
@click.option(
    "--lines", type=click.IntRange(1), default=200, show_default=True, help="How many, from the end."
)
def logs(file: str | None, node: str | None, cluster_name: str | None, lines: int) -> None:
    """Show the coordinator's log, or what a NODE's commands printed."""
    from orchestrator.cli.loading import find_head
    from orchestrator.launcher.access import read_log

    click.echo(read_log(find_head(file, cluster_name), node, lines), nl=False)


@click.command()
@click.argument("file", required=False)
@click.argument("node", required=False)
@options.cluster_name
@options.as_json
def why(file: str | None, node: str | None, cluster_name: str | None, as_json: bool) -> None:
    """Say what pending work waits for, and what keeps each node, or one NODE, up."""
    from orchestrator.cli.loading import find_head
    from orchestrator.cli.why import print_why
    from orchestrator.launcher.access import node_called

    found = find_head(file, cluster_name).status("why")
    only = None if node is None else node_called(node, found)
    if as_json:
        click.echo(
            json.dumps({"demand": found["demand"], "nodes": [only] if only else found["nodes"]}, indent=2)
        )
    else:
        print_why(found, only)


COMMANDS = (validate, status, why, logs)
