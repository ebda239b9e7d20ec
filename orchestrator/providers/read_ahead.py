"""Makes the reads that `resolve` is likely to want, side by side. It then finds their answers waiting.

So its checks keep their order and their errors: a read that failed here, or was not foreseen, is made there.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from orchestrator.model.machines import ProviderError

Look = Callable[[], object]  # It must change nothing.
_FRESH_SECONDS = 5.0


class _GivenUp(Exception):
    """It is no ProviderError, so that nothing tries again."""


class ReadAhead:
    def __init__(self) -> None:
        self._looks: Sequence[Look] = ()
        self._threads: list[threading.Thread] = []
        self._answers: dict[str, list[Any]] = {}
        self._began_at, self._is_in_use = 0.0, False

    @property
    def lane(self) -> int:
        """0, or a number of its own on a thread that reads ahead."""
        thread = threading.current_thread()
        return self._threads.index(thread) + 1 if thread in self._threads else 0

    def begin(self, looks: Sequence[Look]) -> None:
        self._wait()
        self._looks, self._answers, self._began_at = looks, {}, time.monotonic()
        self._threads = [threading.Thread(target=_quietly, args=(look,), daemon=True) for look in looks]
        for thread in self._threads:
            thread.start()

    @contextlib.contextmanager
    def used(self) -> Iterator[None]:
        """Each answer serves one call, in here."""
        if self._looks and time.monotonic() - self._began_at > _FRESH_SECONDS:
            self.begin(self._looks)
        self._wait()
        self._is_in_use = True
        try:
            yield
        finally:
            self._looks, self._answers, self._is_in_use = (), {}, False

    def answer(self, call: Callable[[], Any], *what: object) -> Any:
        if self.lane:
            try:
                answer = call()
            except ProviderError as error:
                raise _GivenUp from error
            self._answers.setdefault(repr(what), []).append(answer)
            return answer
        if self._is_in_use and (waiting := self._answers.get(repr(what))):
            return waiting.pop()
        return call()

    def _wait(self) -> None:
        for thread in self._threads:
            while thread.is_alive():
                thread.join(0.25)  # A signal is acted on only when the main thread wakes.


def _quietly(look: Look) -> None:
    with contextlib.suppress(Exception):  # `resolve` meets the same trouble, and reports it.
        look()
