"""What the launcher runs on the head. Not for users, and free to change."""

import sys
from pathlib import Path

import click

from orchestrator.model.head_files import HeadFiles


@click.command(hidden=True)
@click.argument("role", type=click.Choice(["supervise", "coordinate", "relay", "build"]))
@click.argument("directory", type=click.Path(path_type=Path), default=".")
def internal(role: str, directory: Path) -> None:
    files = HeadFiles(directory)
    if role == "build":
        from orchestrator.launcher.runtime.build import build_id

        click.echo(f"\n@rf\tbuild\t{build_id()}\t{sys.executable}")
    elif role == "relay":
        from orchestrator.coordinator.relay import relay

        relay(files.socket)
    else:
        from orchestrator.coordinator import daemon

        sys.exit(daemon.supervise(files) if role == "supervise" else daemon.coordinate(files))
