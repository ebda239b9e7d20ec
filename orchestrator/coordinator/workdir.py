"""`rayfleet sync`: brings the head's workdir to the nodes that run. The others get it before their start."""

from functools import partial

from orchestrator.coordinator.duty import Duty, Shared
from orchestrator.model.control import Synced, SyncStep
from orchestrator.model.failures import Failure
from orchestrator.model.jobs import Note, Output, SyncWorkdir
from orchestrator.model.nodes import PIPELINE, State

_RETRY_SECONDS = 30.0
_AWAITED = (State.READY, State.STARTING)  # One that is starting may have checked its files already.
_STAYING = (*PIPELINE, State.READY, State.DRAINING)


class WorkdirSync(Duty):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._due_at: dict[str, float] = {}  # The nodes that are behind, with no job.
        self._job_ids: dict[str, str] = {}
        self._lines: dict[str, str] = {}
        self._failed: dict[str, str] = {}
        self._done: set[str] = set()
        self._has_begun, self._is_complete = False, True

    def ask(self, step: SyncStep, now: float) -> None:
        """A `sync` that waits may have begun with an earlier coordinator."""
        if step == "begin" or (step == "wait" and not self._has_begun):
            self._has_begun, self._failed, self._done = True, {}, set()
            self._due_at = dict.fromkeys(self._view.nodes, now)
            self._is_complete = self._view.listed_at is not None
            self.send_due_jobs(now)

    def state(self) -> Synced:
        view, behind = self._view, (self._due_at.keys() | self._job_ids.keys()) - self._failed.keys()
        if view.is_closing:
            return Synced(done=0, waiting={}, failed={view.head.id: "the cluster is being taken down"})
        awaited = sorted(each for each in behind if each in view.nodes and view.nodes[each].state in _AWAITED)
        waiting, failed = {each: self._lines.get(each, "") for each in awaited}, dict(self._failed)
        if not self._is_complete:
            (failed if view.listing_error else waiting)["worker nodes"] = (
                f"not listed yet {view.listing_error or ''}".strip()
            )
        return Synced(done=len(self._done), waiting=waiting, failed=failed)

    def send_due_jobs(self, now: float) -> None:
        if not self._is_complete and self._view.listed_at is not None:
            self._due_at, self._is_complete = dict.fromkeys(self._view.nodes, now), True
        for node_id in self._due_at.keys() | self._job_ids.keys():
            node = self._view.nodes.get(node_id)
            if node is None or node.state not in _STAYING:
                self._due_at.pop(node_id, None)
                self._failed.pop(node_id, None)
                self._dispatcher.cancel(self._job_ids.pop(node_id, ""))
            elif node.state in _AWAITED and node_id not in self._job_ids and now >= self._due_at[node_id]:
                del self._due_at[node_id]
                listeners = partial(self._on_result, node_id), partial(self._on_progress, node_id)
                self._job_ids[node_id] = self._dispatcher.send(
                    self._view.order(node, SyncWorkdir()), None, *listeners
                )

    def _on_progress(self, node_id: str, progress: object, now: float) -> None:
        if isinstance(progress, Output):
            self._lines[node_id] = progress.line
        elif isinstance(progress, Note):
            self._journal.record(now, progress.text, node_id)

    def _on_result(self, node_id: str, result: object, now: float) -> None:
        del self._job_ids[node_id]
        self._lines.pop(node_id, None)
        if node_id in self._due_at:
            return  # It was asked for again meanwhile.
        if isinstance(result, Failure):
            if self._failed.get(node_id) != result.text:
                self._journal.record(now, f"its workdir is behind: {result}", node_id)
            self._failed[node_id], self._due_at[node_id] = result.text, now + _RETRY_SECONDS
        else:
            self._failed.pop(node_id, None)
            self._done.add(node_id)
