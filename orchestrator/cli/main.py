"""The `rayfleet` command. Commands import what they need when they run, so that --help is quick."""

import io
import os
import sys

import click

from orchestrator import __version__
from orchestrator.cli import cluster, head, inspecting, internal


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="rayfleet")
def rayfleet() -> None:
    """Launch, repair and autoscale Ray clusters.

    FILE is a Ray cluster file. The word `sandbox` stands for a built-in one, whose nodes run on this machine.
    """


for _command in (*cluster.COMMANDS, *inspecting.COMMANDS, *head.COMMANDS, internal.internal):
    rayfleet.add_command(_command)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # We only ever fork to exec at once.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A name may have letters that the locale lacks.
    try:
        rayfleet(prog_name="rayfleet")
    except Exception as error:
        from orchestrator.cli.errors import report

        status = report(error)
        if status is None:
            raise
        sys.exit(status)
