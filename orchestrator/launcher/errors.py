"""Why a command could not do its work."""

from orchestrator.model.failures import Failure


class LaunchError(Exception):
    """Exit status 1."""


class UsageError(Exception):
    """Exit status 2: nothing was touched."""


def failure_text(failure: Failure) -> str:
    lines = [failure.summary]
    if failure.command:
        lines += [f"  $ {line}" for line in failure.command.strip().splitlines()]
    return "\n".join(lines + [f"  | {line}" for line in failure.output.splitlines()])
