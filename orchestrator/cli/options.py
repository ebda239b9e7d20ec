"""Arguments and options that several commands share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click
from click.core import ParameterSource

Command = TypeVar("Command", bound=Callable[..., object])

PORT = click.IntRange(1, 65535)
_PATH = click.Path(readable=False)  # For the shell's completion. The reader has better errors.
_LOGGING, _ENV_FILE = "rayfleet.logging", "rayfleet.env-file"
_STYLES = click.Choice(["auto", "record", "pretty"], case_sensitive=False)
_COLORS = click.Choice(["auto", "false", "true"], case_sensitive=False)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def without_effect(*names: str, **kind: Any) -> Callable[[Command], Command]:
    """One of Ray's, so that scripts which give it still run."""
    return click.option(*names, expose_value=False, hidden=True, **kind or {"is_flag": True})


def logging_options() -> dict[str, Any]:
    context = click.get_current_context(silent=True)
    return dict(context.meta.get(_LOGGING, {})) if context else {}


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    context.meta.setdefault(_LOGGING, {})[option.name] = value
    if option.name == "log_color" and value in ("true", "false"):
        from orchestrator.cli.console import choose_color

        choose_color(value == "true")


def _logging(*names: str, **kind: Any) -> Callable[[Command], Command]:
    return click.option(*names, expose_value=False, callback=_remember, **kind)


def given_env_file() -> str | None:
    path: str | None = click.get_current_context().meta.get(_ENV_FILE)
    return path


def is_cluster_named() -> bool:
    return click.get_current_context().get_parameter_source("file") is not ParameterSource.DEFAULT


def _override(context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> None:
    if values and not context.resilient_parsing:
        from orchestrator.launcher.loading import settings

        context.call_on_close(partial(settings.reset, settings.set(values)))


def _processes(_context: click.Context, _option: click.Parameter, value: str | None) -> object:
    if value is None:
        return None
    from orchestrator.config.schema import read_processes

    try:
        return read_processes(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


file = click.argument("file", type=_PATH)
overrides = click.option(
    "--set",
    multiple=True,
    expose_value=False,
    callback=_override,
    metavar="KEY=VALUE",
    help="Override a key of the file, such as provider.region.",
)
env_file = click.option(
    "--env-file",
    type=_PATH,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update({_ENV_FILE: value}),
    help="Take the values of `rayfleet.secrets` from this file first.",
)
cluster_name = together(
    click.option("-n", "--cluster-name", metavar="NAME", help="Override the file's cluster name."), overrides
)
cluster = together(file, cluster_name)
optional_cluster = together(click.argument("file", type=_PATH, required=False), cluster_name)
cluster_or_sandbox = together(click.argument("file", type=_PATH, default="sandbox"), cluster_name)
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
processes = click.option(
    "--processes",
    callback=_processes,
    envvar="RAYFLEET_PROCESSES",
    show_envvar=True,
    metavar="N|auto",
    help="How many worker processes the coordinator runs.",
)
no_config_cache = without_effect("--no-config-cache")
disable_usage_stats = click.option(
    "--disable-usage-stats", is_flag=True, help="Turn Ray's usage reporting off."
)
logging = together(
    _logging("--log-style", type=_STYLES, help="`record` prints plain lines."),
    _logging("--log-color", type=_COLORS, help="Whether to use colour."),
    _logging("-v", "--verbose", count=True, help="Show the nodes' output as it comes."),
)
