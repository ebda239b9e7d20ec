"""Turns what went wrong into a message and an exit status."""

from orchestrator.cli.console import complain, print_diagnostics
from orchestrator.config.diagnostics import ConfigError
from orchestrator.launcher.errors import LaunchError, UsageError, failure_text
from orchestrator.model.deployment import NewerFormat
from orchestrator.model.failures import NodeError
from orchestrator.model.machines import ProviderError
from orchestrator.remote.calls import CallFailed

FAILED, BAD_USAGE, SHORT_OF_WORKERS = 1, 2, 3


def report(error: Exception) -> int | None:
    """None for an error that is a fault in rayfleet, whose traceback is worth having."""
    match error:
        case ConfigError():
            print_diagnostics(error.diagnostics)
            return BAD_USAGE
        case UsageError():
            complain(str(error))
            return BAD_USAGE
        case NodeError():
            complain(f"{error.node or 'the head'}: {failure_text(error.failure)}")
        case CallFailed():
            complain(f"a command of ours failed on the head: {error}")
        case LaunchError() | ProviderError() | NewerFormat() | OSError():
            complain(str(error))
        case _:
            return None
    return FAILED
