"""Commands for finding a cluster, and for reaching it with other tools."""

import json
import time
from dataclasses import asdict

import click

from orchestrator.cli import options


@click.command("ls")
@click.option(
    "--discover", metavar="aws|gcp|azure", multiple=True, help="Find the account's other clusters first."
)
@click.option("--region", "--project", "places", multiple=True, metavar="NAME", help="Discover only there.")
@click.option("--forget", metavar="NAME", help="Take a cluster off the list. Nothing is stopped.")
@options.as_json
def ls(discover: tuple[str, ...], places: tuple[str, ...], forget: str | None, as_json: bool) -> None:
    """List the clusters that this machine has launched, used or discovered.

    Every command that takes FILE takes their names too.
    """
    from orchestrator.access import clusters
    from orchestrator.cli.console import say, tell, warn
    from orchestrator.cli.tables import print_rows
    from orchestrator.config.costs import money
    from orchestrator.launcher.known import known_as
    from orchestrator.model.text import duration
    from orchestrator.providers.registry import installed

    if unknown := set(discover) - installed().keys():
        raise click.UsageError(
            f"--discover takes aws, gcp, azure or an installed plug-in, not {min(unknown)!r}"
        )
    if places and len(discover) != 1:
        raise click.UsageError("--region and --project need one --discover")
    if forget is not None:
        if (known := known_as(forget)) is None:
            raise click.UsageError(f"no cluster called {forget!r} is known here")
        known.forget()
        tell(f"{forget} is off the list. If it runs, it goes on running.")
    for provider in discover:
        clusters.discover(provider, places, warn)
    rows, now = clusters.list_clusters(), time.time()
    if as_json:
        click.echo(json.dumps({"clusters": list(map(asdict, rows))}, indent=2))
        return
    if not rows:
        say(
            "No cluster is known here."
            + " `ls --discover aws`, `gcp` or `azure` finds an account's." * (not discover)
        )
        return
    cells = (
        {
            "NAME": row.full_name,
            "PROVIDER": row.provider,
            "PLACE": row.place,
            "OWNER": row.owner or "-",
            "STATE": row.state,
            "MACHINES": "?" if row.machines is None else str(row.machines),
            "AGE": duration(now - row.launched_at) if row.launched_at else "-",
            "COST/H": money(row.hourly_cost) if row.hourly_cost else "-",
            "SO FAR": money(row.total_cost) if row.total_cost else "",
            "NOTE": row.reason,
        }
        for row in rows
    )
    print_rows(list(cells), "NOTE", spare=("SO FAR", "PLACE", "PROVIDER", "OWNER"))


@click.command("ssh-config")
@options.cluster
def ssh_config(file: str, cluster_name: str | None) -> None:
    """Print entries for ~/.ssh/config: the head as NAME, and worker nodes as NAME-1 and on."""
    from orchestrator.access.ssh_entries import ssh_entries
    from orchestrator.launcher.loading import find_head

    click.echo(ssh_entries(find_head(file, cluster_name)), nl=False)
