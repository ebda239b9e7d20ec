"""The command line of scripts/benchmark."""

import click

from tests.benchmarks import files, passes, planner, reactions, reading, simulator

_ALL = {
    "planner": planner,
    "simulator": simulator,
    "passes": passes,
    "reactions": reactions,
    "files": files,
    "reading": reading,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_ALL)))
def main(names):
    """Run these benchmarks, or all. `reactions` and `files` need the lab."""
    for name in names or _ALL:
        _ALL[name].main()


main(prog_name="scripts/benchmark")
