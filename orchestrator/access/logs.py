"""The coordinator's log, and each node's, which outlives the node."""

import time
from collections.abc import Iterator
from pathlib import Path

from orchestrator.access.records import Kept, nodes_in
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head, id_called, node_called
from orchestrator.model.text import plain_text
from orchestrator.remote.calls import decode

_POLL_SECONDS = 0.5


def log_text(head: Head, path: Path, lines: int, follow: bool) -> Iterator[str]:
    """Whole lines only while following, so that no escape sequence is split and let through."""
    replies = head.session.call("get", str(path), str(lines))
    if not replies and not head.read(head.files.deployment, 1):
        remedy = "`rayfleet up` starts the cluster"
        raise LaunchError(f"{head.spec.name} has no log on {head.machine.id}; {remedy}")
    pending, offset = b"", "0"
    while True:
        for _, data, size in replies:
            pending, offset = pending + decode(data), size
        end = pending.rfind(b"\n") + 1 if follow else len(pending)
        yield plain_text(pending[:end].decode(errors="replace"))
        if not follow:
            return
        pending = pending[end:]
        time.sleep(_POLL_SECONDS)
        replies = head.session.call("get", str(path), "", offset)


def node_log(head: Head, node: str) -> Path:
    if head.read(head.files.node_log(node), 1) is None:
        try:
            node = node_called(node, head.status()).id
        except UsageError:
            node = id_called(node, nodes_in(head.history()) or [each.id for each in head.status().nodes])
    return head.files.node_log(node)


def kept_log(kept: Kept, node: str | None, events: bool, lines: int) -> str:
    content = kept.node_log(node) if node else kept.get("events.jsonl" if events else "coordinator.log")
    return plain_text(
        b"".join(content.splitlines(keepends=True)[-lines:] if lines else ()).decode(errors="replace")
    )
