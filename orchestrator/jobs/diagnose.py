"""Finds out why Ray did not start, where its own message does not say."""

import re
from dataclasses import replace

from orchestrator.config.ray_start import only_ray_start
from orchestrator.jobs.inspect import inspect
from orchestrator.model.failures import Cause, Failure, NodeError
from orchestrator.model.inspection import Versions
from orchestrator.model.recipes import commands_of
from orchestrator.model.text import plain_text
from orchestrator.policy.node.ports import holder_name
from orchestrator.remote.session import Session

_MISMATCH = re.compile(r"This process on .* was started with:\s+Ray: (\S+)\s+Python: (\S+)")
_PORT = re.compile(r"specified port is (\d+)|bind (?:to|on) address[^\n]*?[:,] ?(\d{2,5})\b", re.I)


def known_versions(session: Session, commands: tuple[str, ...]) -> Versions | None:
    """None where the start commands pick their own environment."""
    start = only_ray_start(commands)
    return login_versions(session) if start and start.uses_login_ray else None


def check_versions(session: Session, head: Versions) -> None:
    if mismatch := version_mismatch(login_versions(session), head):
        raise NodeError(Failure(Cause.VERSION, mismatch))


def explain(session: Session, failure: Failure, head: Versions | None) -> Failure:
    reported = _MISMATCH.search(failure.output)
    if head and reported and (mismatch := version_mismatch(Versions(*reported.groups()), head, exact=True)):
        return replace(failure, cause=Cause.VERSION, summary=mismatch)
    start = only_ray_start(commands_of(session.spec, session.host.machine).start)
    in_sandbox = session.spec.traits.shares_our_machine
    folder = "." if in_sandbox else start and start.literal("--temp-dir")
    replies = session.inside.call("ray_complaints", folder or "")
    complaints = [plain_text(reply[1]) for reply in replies]
    output = "\n".join([failure.output, *(f"Ray's log: {line}" for line in complaints[:3])]).strip()
    if found := _PORT.search(output):
        port = int(found[1] or found[2])
        holder = next((each for each in inspect(session).sockets if each.port == port), None)
        held = f", which is held by {holder_name(holder)}" if holder else ""
        return replace(failure, summary=f"Ray could not bind port {port}{held}", output=output)
    if head and (hint := version_mismatch(login_versions(session), head)):
        output += f"\nIn a login shell, {hint}"
    return replace(failure, output=output.strip())


def login_versions(session: Session) -> Versions | None:
    return next((Versions(*reply[1:3]) for reply in session.inside.call("ray_versions")), None)


def version_mismatch(node: Versions | None, head: Versions, exact: bool = False) -> str | None:
    """Whether another patch release of Python is refused depends on the Ray release, so Ray decides that."""
    if node is None:
        return None
    if node.ray != head.ray:
        fix = f"install ray=={head.ray} in `setup_commands`"
        return f"version mismatch: it has Ray {node.ray}, but the head has Ray {head.ray}; {fix}"
    depth = 3 if exact else 2
    if node.python and head.python and node.python.split(".")[:depth] != head.python.split(".")[:depth]:
        fix = "Ray needs the same on every node"
        return f"version mismatch: it has Python {node.python}, but the head has Python {head.python}; {fix}"
    return None
