"""The `bake` command."""

import json
import time
from typing import TYPE_CHECKING

import click

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.launcher.images import Baked


@click.command()
@options.cluster
@click.argument("node_type", metavar="[TYPE]", required=False)
@click.option("--list", "lists", is_flag=True, help="Show the cluster's images, and whether each is stale.")
@click.option("--delete", is_flag=True, help="Delete them all, those of TYPE, or the one with that id.")
@options.as_json
@options.yes
@options.env_file
@options.logging
def bake(
    file: str,
    cluster_name: str | None,
    node_type: str | None,
    lists: bool,
    delete: bool,
    as_json: bool,
    yes: bool,
) -> None:
    """Make a machine image, so that new nodes of a type skip their setup.

    Whatever setup writes to disk is in the image, which costs money until it is deleted.
    """
    from orchestrator.cli.launching import read_to_launch
    from orchestrator.cli.progress import Progress, Warnings
    from orchestrator.launcher import images
    from orchestrator.launcher.bake import bake as make_image
    from orchestrator.launcher.bill import target
    from orchestrator.launcher.loading import locate, read

    if lists and delete:
        raise click.UsageError("--list cannot go with --delete")
    if as_json and not lists:
        raise click.UsageError("--json is for --list")
    if lists:
        found = images.list_baked(
            read(file, cluster_name).spec, Warnings(), options.given_env_file(), node_type
        )
        if as_json:
            click.echo(json.dumps(found.as_json(), indent=2))
        else:
            _print_list(found)
        return
    if not (delete or node_type):
        raise click.UsageError("name the node type to bake, or give --list or --delete")
    spec = locate(file, cluster_name).spec if delete else read_to_launch(file, cluster_name).spec
    with Progress(yes, f"`rayfleet bake {target.get()} --list` shows what is left", live=False) as progress:
        if delete:
            images.delete_baked(spec, progress, node_type)
        elif node_type:
            make_image(spec, node_type, progress, options.given_env_file())


def _print_list(found: "Baked") -> None:
    from orchestrator.cli.console import say
    from orchestrator.cli.tables import print_rows
    from orchestrator.launcher.bake_machines import how_to_delete
    from orchestrator.model.text import duration

    rows = [
        {
            "IMAGE": each.id,
            "TYPE": each.node_type,
            "AGE": duration(time.time() - each.created_at),
            "DISK": f"{each.size_gb} GB" * bool(each.size_gb),
            "STATE": each.state,
            "WHY": each.reason,
        }
        for each in found.images
    ]
    if rows:
        print_rows(rows, "WHY", spare=("DISK", "AGE"))
    else:
        say(f"{found.cluster} has no baked image")
    for machine in found.machines:
        say(f"{machine.id} is {machine.phase}, for a bake of {machine.node_type} that runs or was killed")
    if rows or found.machines:
        say(f"\nThat costs money until {how_to_delete()}.")
