"""Which nodes go."""

from collections.abc import Iterator

from orchestrator.model.nodes import Node
from orchestrator.model.view import View


def retire(view: View, now: float) -> Iterator[Node]:
    yield from ()
