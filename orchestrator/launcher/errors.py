"""Why a command could not do its work."""

from orchestrator.jobs.teardown import Reopened
from orchestrator.model.deployment import NewerFormat
from orchestrator.model.failures import NodeError
from orchestrator.model.machines import ProviderError
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.shell import AccessDenied, ConnectionLost


class LaunchError(Exception):
    """Exit status 1."""


class UsageError(Exception):
    """Exit status 2: nothing was touched."""


_OF_LOGINS = (NodeError, CallFailed, AccessDenied, ConnectionLost)
# Any other error is a fault in rayfleet, whose traceback is worth having.
EXPECTED = (LaunchError, UsageError, ProviderError, NewerFormat, Reopened, OSError, *_OF_LOGINS)


def message_of(error: Exception) -> str:
    if isinstance(error, NodeError):
        return f"{error.node or 'the head'}: {error.failure.text}"
    return f"a command of ours failed on the head: {error}" if isinstance(error, CallFailed) else str(error)
