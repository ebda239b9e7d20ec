"""The `rayfleet` command. Commands import what they need when they run, so that --help is quick."""

import io
import itertools
import signal
import sys

import click

from orchestrator import __version__
from orchestrator.cli import (
    baking,
    checking,
    cluster,
    copying,
    head,
    inspecting,
    jobs,
    options,
    running,
    starting_out,
    team,
)

_SECTIONS = {
    "Clusters": (team.ls, checking.check, *cluster.COMMANDS, baking.bake),
    "Your work": (jobs.job, *running.COMMANDS, team.ssh_config, *copying.COMMANDS),
    "Looking": inspecting.COMMANDS,
    "On the head": head.COMMANDS,
    "Starting out": starting_out.COMMANDS,
}


class _Commands(click.Group):
    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return super().get_command(context, name.replace("_", "-"))  # Ray takes `rsync_up` too.

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:14}", each.get_short_help_str(120)) for each in commands])


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="rayfleet")
@options.without_effect("--logging-level", type=str)
@options.without_effect("--logging-format", type=str)
def rayfleet() -> None:
    """Launch, repair and autoscale Ray clusters.

    FILE is a Ray cluster file, or a name that `ls` shows. The word `sandbox` stands for a built-in file,
    whose nodes run on this machine.
    """


for _command in itertools.chain(*_SECTIONS.values()):
    rayfleet.add_command(_command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A name may have letters that the locale lacks.
    signals = _unwind_on_signals()
    try:
        sys.exit(rayfleet(prog_name="rayfleet", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (Exception, KeyboardInterrupt, _Terminated) as error:  # noqa: BLE001 - each is reported
        from orchestrator.cli.errors import end_early

        end_early(error, next(reversed(signals), None))


class _Terminated(BaseException):
    pass


def _unwind_on_signals() -> list[int]:
    """Gives those that have come, since a library may turn the exception into one of its own."""
    received = []

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt if number == signal.SIGINT else _Terminated

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, unwind)
    return received
