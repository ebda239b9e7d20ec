"""What the launcher runs on the head. Not for users, and free to change."""

import sys
from pathlib import Path

import click

from orchestrator.model.head_files import HeadFiles

_directory = click.argument("directory", type=click.Path(path_type=Path))


@click.group(hidden=True)
def internal() -> None:
    pass


@internal.command()
@_directory
def supervise(directory: Path) -> None:
    from orchestrator.coordinator import daemon

    sys.exit(daemon.supervise(HeadFiles(directory)))


@internal.command()
@_directory
def coordinate(directory: Path) -> None:
    from orchestrator.coordinator import daemon

    sys.exit(daemon.coordinate(HeadFiles(directory)))


@internal.command()
@_directory
def relay(directory: Path) -> None:
    from orchestrator.coordinator import relay

    relay.relay(HeadFiles(directory).socket)


@internal.command()
def build() -> None:
    from orchestrator.launcher.runtime.build import build_id

    click.echo(f"\n@rf\tbuild\t{build_id()}\t{sys.executable}")
