"""Why a command could not do its work."""

from orchestrator.jobs.teardown import Reopened
from orchestrator.model.deployment import NewerFormat
from orchestrator.model.failures import HostError, NodeError
from orchestrator.model.machines import ProviderError
from orchestrator.remote.calls import CallFailed, NoContainer


class LaunchError(Exception):
    """Exit status 1."""


class NotRunning(LaunchError):
    pass


class UsageError(Exception):
    """Exit status 2: nothing was touched."""


# Any other error is a fault in rayfleet, whose traceback is worth having.
EXPECTED = (LaunchError, UsageError, ProviderError, NewerFormat, Reopened, OSError, HostError)


def message_of(error: Exception) -> str:
    if isinstance(error, NodeError):
        return f"{error.node or 'the head'}: {error.failure.text}"
    if isinstance(error, NoContainer):
        return "the container does not run there; `rayfleet up` makes it again"
    return f"a command of ours failed on the head: {error}" if isinstance(error, CallFailed) else str(error)
