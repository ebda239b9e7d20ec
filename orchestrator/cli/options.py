"""Arguments and options that several commands share."""

import click

SANDBOX = "sandbox"

cluster_name = click.option("-n", "--cluster-name", metavar="NAME", help="Override the file's cluster name.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
processes = click.option(
    "--processes",
    type=click.IntRange(1, 64),
    envvar="RAYFLEET_PROCESSES",
    show_envvar=True,
    metavar="N",
    help="How many worker processes the coordinator runs.",
)
