"""Ray puts the container's home in place of each `~/`, so cluster files rely on `--data=~/x` and `"~/x"`."""

import shlex

from orchestrator.remote.session import Session


def with_container_home(session: Session, commands: list[str]) -> list[str]:
    """Those for the host stay as they are."""
    if session.container is None or not any("~/" in command for command in commands):
        return commands
    ((_, _, home),) = session.call("where")
    is_plain = shlex.quote(home) == home  # Any other would be read as shell, and break even a bare `~/`.
    return [command.replace("~/", f"{home.rstrip('/')}/") for command in commands] if is_plain else commands
