"""Turns what went wrong into a message and an exit status."""

from orchestrator.cli.console import complain, print_diagnostics
from orchestrator.config.diagnostics import ConfigError
from orchestrator.launcher.errors import EXPECTED, UsageError, message_of

FAILED, BAD_USAGE, SHORT_OF_WORKERS = 1, 2, 3


def report(error: Exception) -> int | None:
    """None for an error that is a fault in rayfleet."""
    if isinstance(error, ConfigError):
        print_diagnostics(error.diagnostics)
    elif isinstance(error, EXPECTED):
        complain(message_of(error))
    else:
        return None
    return BAD_USAGE if isinstance(error, ConfigError | UsageError) else FAILED
