"""Commands that run something of the user's on the cluster."""

import contextlib
import shlex
import sys
from functools import partial
from typing import Any

import click

from orchestrator.cli import options

_ENVIRONMENTS = click.Choice(["auto", "host", "docker"])
_port = partial(click.option, type=options.PORT)
_session = options.together(
    options.cluster_name,
    click.option("--start", is_flag=True, help="Start the cluster first, if it is not running."),
    click.option("--tmux", is_flag=True, help="Use a tmux session."),
    click.option("--screen", is_flag=True, help="Use a screen session."),
    _port("-p", "--port-forward", multiple=True, metavar="PORT", help="Forward this port meanwhile."),
    options.env_file,
    options.no_config_cache,
    options.logging,
)
_job = options.together(
    _session,
    click.option("--stop", is_flag=True, help="Take the cluster down when the command ends."),
    options.disable_usage_stats,
)


@click.command("exec")
@options.file
@click.argument("command")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option("--run-env", type=_ENVIRONMENTS, default="auto", help="With a container: where to run.")
@click.option("-A", "--all-nodes", is_flag=True, help="Run on every node at once.")
@_job
def execute(command: str, arguments: tuple[str, ...], run_env: str, all_nodes: bool, **flags: Any) -> None:
    """Run shell text, or `-- PROGRAM ARGUMENTS`, on the head, and exit with its status."""
    from orchestrator.cli.remote_command import RemoteCommand

    remote, command = RemoteCommand(**flags), shlex.join([command, *arguments]) if arguments else command
    if all_nodes:
        sys.exit(remote.run_everywhere(command, run_env))
    sys.exit(remote.run(remote.head(), command, run_env))


class _Submit(click.Command):
    """Scripts have had a --set or an --env-file of their own after their names. Ours go before it."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        takes_value = {
            name
            for each in self.params
            if isinstance(each, click.Option) and not (each.is_flag or each.count)
            for name in each.opts
        }
        kept, names, is_value = [], 0, False
        for word in args:
            is_theirs = names >= 2 and not is_value and word.partition("=")[0] in ("--set", "--env-file")
            names += not (is_value or word.startswith("-"))
            is_value = not (is_value or is_theirs) and word in takes_value
            kept.append(f"\0{word}" if is_theirs else word)  # No real argument has a NUL.
        rest = super().parse_args(context, kept)
        context.params["arguments"] = tuple(
            each.lstrip("\0") for each in context.params.get("arguments") or ()
        )
        return rest


@click.command(cls=_Submit, context_settings={"ignore_unknown_options": True})
@options.file
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option("--args", metavar="TEXT", help="The script's arguments as one text. Prefer `-- ARGUMENTS`.")
@click.option("--extra-screen-args", default="", metavar="TEXT", help="More options for screen.")
@_job
def submit(script: str, arguments: tuple[str, ...], args: str | None, **flags: Any) -> None:
    """Send a Python script to the head and run it there."""
    from orchestrator.access.running import submit as send
    from orchestrator.cli.progress import copying
    from orchestrator.cli.remote_command import RemoteCommand

    if arguments and args:
        raise click.UsageError("give the script's arguments after `--`, or with --args, but not both")
    try:
        words = arguments or shlex.split(args or "")
    except ValueError as error:
        raise click.UsageError(f"--args: {error}") from None
    remote = RemoteCommand(**flags)
    head = remote.head(updates=True)
    with (
        contextlib.redirect_stdout(sys.stderr),
        copying() as progress,
    ):  # Standard output is the script's alone.
        command = send(head, script, words, progress)
    sys.exit(remote.run(head, command))


@click.command()
@options.file
@click.option("-N", "--new", is_flag=True, help="Start a new tmux or screen session.")
@click.option("--node-ip", metavar="NODE", help="Attach to this node, by address or id.")
@_session
def attach(new: bool, node_ip: str | None, **flags: Any) -> None:
    """Open a shell on the head."""
    from orchestrator.cli.remote_command import RemoteCommand

    sys.exit(RemoteCommand(**flags).attach(new, node_ip))


@click.command()
@options.cluster
@_port("-p", "--port", default=8265, show_default=True, help="The port on this machine.")
@_port("--remote-port", help="The port on the head, if the start commands do not show it.")
@options.no_config_cache
@options.logging
def dashboard(file: str, cluster_name: str | None, port: int, remote_port: int | None) -> None:
    """Forward Ray's dashboard to this machine, until interrupted."""
    from orchestrator.cli.remote_command import hold_dashboard
    from orchestrator.launcher.loading import find_head

    hold_dashboard(find_head(file, cluster_name), port, remote_port)


COMMANDS = (execute, submit, attach, dashboard)
