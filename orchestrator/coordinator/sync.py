"""`file_mounts_sync_continuously`: watches the head's files, and sends changes to nodes that are ready.

It stands apart from a node's own job, so that a sync holds up no repair and restarts nothing.
"""

from functools import partial

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.model.failures import Failure
from orchestrator.model.jobs import NodeJob, Survey, Sync
from orchestrator.model.nodes import Node, State
from orchestrator.policy.node.health import head_is_up

_SURVEY_SECONDS = 3.0
_RETRY_SECONDS = 30.0


class FileSync(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._stamp: object = None
        self._has: dict[str, object] = {}
        self._job_ids: dict[str, str] = {}
        self._due_at: dict[str, float] = {}

    def send_due_jobs(self, now: float) -> None:
        view = self._view
        is_on = view.spec.file_mounts_sync_continuously and head_is_up(view)
        ready = {n.id: n for n in view.nodes.values() if n.state is State.READY and n.record} if is_on else {}
        for node_id in (self._job_ids.keys() | self._has.keys() | self._due_at.keys()) - ready.keys():
            self._has.pop(node_id, None)
            self._due_at.pop(node_id, None)
            self._dispatcher.cancel(self._job_ids.pop(node_id, ""))
        for node in ready.values():
            if node.id in self._job_ids or now < self._due_at.get(node.id, 0):
                continue
            if node.is_head:
                self._send(node, Survey())
            elif self._has.get(node.id) != self._stamp and node.machine.node_type in view.spec.node_types:
                self._send(node, Sync())

    def _send(self, node: Node, job: NodeJob) -> None:
        on_result = partial(self._on_result, node, self._stamp)
        self._job_ids[node.id] = self._dispatcher.send(self._view.order(node, job), None, on_result)

    def _on_result(self, node: Node, stamp: object, result: object, now: float) -> None:
        del self._job_ids[node.id]
        if isinstance(result, Failure):
            why = f"{result} {result.output}".strip()
            self._journal.record(now, f"its files are not in step with the head's: {why}", node.id)
            self._due_at[node.id] = now + _RETRY_SECONDS
        elif node.is_head:
            self._stamp, self._due_at[node.id] = result, now + _SURVEY_SECONDS
        else:
            self._has[node.id] = stamp
