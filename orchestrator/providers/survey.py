"""What is found out about an account before anything is made in it, for `up` and for `check` alike."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.checks import Check
from orchestrator.model.machines import Machine, ProviderError, Refusal, oldest_head
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import is_denial

PORTS_BETWEEN_NODES = (22, 6379, 8076, 10002, 19999, 45000)  # A sample of SSH's and Ray's.


class Survey:
    """`up` stops at the first failure. `check` goes on, so what follows must do without the answer."""

    def __init__(
        self,
        spec: ClusterSpec,
        listing: Callable[[], list[Machine]],
        lasting_head: Callable[[list[Machine]], Machine | None],
        goes_on: bool,
    ) -> None:
        self.spec, self.goes_on = spec, goes_on
        self.checks: list[Check] = []
        self._listing, self._lasting_head = listing, lasting_head

    @cached_property
    def machines(self) -> list[Machine]:
        with self.required("machines"):
            return self._listing()
        return []

    @cached_property
    def head(self) -> Machine | None:
        """The one that will be used, if none has to be launched."""
        return self._lasting_head(self.machines)

    @property
    def network(self) -> str:
        """The one that the cluster is in already. A head's successor must reach the same worker nodes."""
        head = oldest_head(self.machines) or self.head
        return head.network if head else ""

    def ok(self, topic: str, subject: str, detail: str) -> None:
        self.checks.append(Check(topic, subject, "ok", detail))

    def warn(self, topic: str, subject: str, detail: str, fix: str) -> None:
        self.checks.append(Check(topic, subject, "warning", detail, fix))

    def unknown(self, topic: str, subject: str, detail: str, fix: str = "") -> None:
        self.checks.append(Check(topic, subject, "unknown", detail, fix))

    def fail(self, topic: str, subject: str, detail: str, fix: str) -> None:
        if not self.goes_on:
            raise fatal(self._about(subject, detail), fix)
        self.checks.append(Check(topic, subject, "failed", detail, fix))

    def lacks(self, topic: str, node_type: str, detail: str, fix: str) -> None:
        """No machine of the type can be made. That stops no update, and no `up` that can do without it."""
        if self._needs_a_new(node_type):
            self.fail(topic, node_type, detail, fix)
        else:
            self.warn(topic, node_type, f"{detail}, so no new node of this type will work", fix)

    def _needs_a_new(self, node_type: str) -> bool:
        if node_type == self.spec.head_node_type and not self.head:
            return True
        kept = sum(m.node_type == node_type and m.phase == "stopped" and not m.is_head for m in self.machines)
        return self.spec.node_types[node_type].min_workers > kept and oldest_head(self.machines) is None

    @contextlib.contextmanager
    def required(self, topic: str, subject: str = "") -> Iterator[None]:
        """Around what `up` cannot do without."""
        try:
            yield
        except ProviderError as error:
            if not self.goes_on and subject not in self.spec.node_types:
                raise
            if self.goes_on and error.refusal is Refusal.RETRY:
                self.unknown(topic, subject, error.cause, "try again")
            else:
                self.fail(topic, subject, error.cause, _fix_for(error))

    def refused(self, topic: str, node_type: str, error: ProviderError) -> None:
        """The cloud has said that it would not make a machine of the type."""
        if error.refusal is Refusal.RETRY:
            self.unknown(topic, node_type, error.cause, "try again")
        else:
            self.lacks(topic, node_type, error.cause, _fix_for(error))

    @contextlib.contextmanager
    def optional(self, topic: str, subject: str = "", if_missing: str = "") -> Iterator[None]:
        """Around a look-up that `up` needs no permission for. `if_missing` is the fix, for a node type."""
        try:
            yield
        except ProviderError as error:
            usual = "grant that permission, which only this check needs" if is_denial(error) else ""
            if if_missing and error.refusal is Refusal.FATAL and not is_denial(error):
                self.lacks(topic, subject, error.cause, error.fix or if_missing)
            else:
                self.unknown(topic, subject, error.cause, error.fix or usual)

    def for_baking(self, who: str, missing: Collection[str]) -> None:
        """It is fine either way, as most never bake."""
        lacking = f"only for baked images, it would also need {', '.join(sorted(missing))}"
        self.ok("bake", who, lacking if missing else "it may do what baked images need")

    def quota(self, name: str, limit: float, used: float, sizes: Mapping[str, float], fix: str) -> None:
        """`sizes` has what one machine takes, by node type. `used` includes the cluster's own machines."""
        spec, running = self.spec, Counter(m.node_type for m in self.machines if m.phase == "up")
        room = limit - max(used - sum(size * running[each] for each, size in sizes.items()), 0)
        counts = {each.name: each.min_workers for each in spec.node_types.values()}
        least = most = sizes.get(spec.head_node_type, 0) + sum(sizes[each] * counts[each] for each in sizes)
        spare = max(spec.max_workers - sum(counts.values()), 0)
        for each in sorted(sizes, key=lambda each: -sizes[each]):
            more = min(spec.node_types[each].max_workers - counts[each], spare)
            most, spare = most + more * sizes[each], spare - more
        left = f"{max(room, 0):g} of {limit:g} are left for this cluster"
        if least > room:
            self.fail("quota", name, f"{left}, whose minimum takes {least:g}", fix)
        elif most > room:
            self.warn("quota", name, f"{left}, which takes up to {most:g}", f"{fix}, or lower max_workers")
        else:
            self.ok("quota", name, "there is room for max_workers")

    def warnings(self) -> list[str]:
        found = (each for each in self.checks if each.result == "warning")
        return [f"{self._about(each.subject, each.detail)}; {each.fix}" for each in found]

    def _about(self, subject: str, detail: str) -> str:
        if subject in self.spec.node_types:
            return f"node type {subject}: {detail}"
        return ": ".join(filter(None, (subject, detail)))


def _fix_for(error: ProviderError) -> str:
    usual = (
        "grant that permission" if is_denial(error) else "correct the cluster file, or create what it names"
    )
    return error.fix or usual


def or_unknown(find: Callable[[], str]) -> str:
    try:
        return find()
    except ProviderError as error:
        return f"unknown ({error})"
