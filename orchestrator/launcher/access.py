"""`exec` and `logs`: looking into a running cluster."""

import base64
import shlex
from typing import Any

from orchestrator.jobs.steps import exports
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head, Status
from orchestrator.model.machines import node_marker
from orchestrator.model.text import plain_text
from orchestrator.remote.shell import ConnectionLost

# The start-up files get no input and are not heard, so the output is the command's alone.
_LOGIN = """[ ! -f ~/.bashrc ] || source ~/.bashrc; exec <&60 >&61 2>&62 60<&- 61>&- 62>&-
(eval "unset RAYFLEET_SCRIPT; $RAYFLEET_SCRIPT")"""


def run_on_head(head: Head, command: str) -> int:
    variables: dict[str, str] = {"RAY_AUTH_MODE": head.spec.auth_mode} if head.spec.auth_mode else {}
    if head.spec.provider.type == "sandbox":
        variables["RAYFLEET_NODE"] = node_marker(head.spec.name, head.machine)
    script = (
        f"export RAYFLEET_SCRIPT={shlex.quote(exports(variables, head.files.program.parent) + command)}\n"
        f"exec bash --login -i -c {shlex.quote(_LOGIN)} 60<&0 61>&1 62>&2 </dev/null >/dev/null 2>&1"
    )
    # Encoded, it passes through any login shell unharmed.
    encoded = base64.b64encode(script.encode(errors="surrogateescape")).decode()
    shell = head.session.retrying(lambda caller: caller.shell)
    try:
        return shell.interact(f"""bash --norc -c 'eval "$(echo {encoded} | base64 -d)"'""")
    except ConnectionLost as error:
        raise LaunchError(str(error)) from error


def read_log(head: Head, node: str | None, lines: int) -> str:
    """The coordinator's log, or a node's, which outlives the node."""
    content = head.read(head.files.coordinator_log if node is None else head.files.node_log(node), lines)
    if content is None and node is not None:
        match = node_called(node, head.status())
        content = head.read(head.files.node_log(match["id"]), lines) or b""
    if content is None:
        raise LaunchError(
            f"{head.spec.name} has no log on {head.machine.id}; `rayfleet up` starts the cluster"
        )
    return plain_text(content.decode(errors="replace"))


def node_called(name: str, status: Status) -> dict[str, Any]:
    """By its id, its address or the word "head"."""
    nodes: list[dict[str, Any]] = status["nodes"]
    for node in nodes:
        if name in (node["id"], node["ip"]) or (name == "head" and node["head"]):
            return node
    raise UsageError(f"there is no node {name!r}; the nodes are {', '.join(node['id'] for node in nodes)}")
