"""Calls to the provider that run beside the command, each on a client that no other thread is using."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from orchestrator.model.machines import Machine
from orchestrator.providers.contract import Client
from orchestrator.providers.registry import connect

Result = TypeVar("Result")


def beside(work: Callable[[], Result]) -> "Future[Result]":
    """Unlike an executor's, its thread does not hold up the end of the command."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 - whoever takes the result gets it
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class SpareClients:
    def __init__(self, new_client: Callable[[], Client]) -> None:
        self._new_client = new_client
        self._idle: queue.SimpleQueue[Client] = queue.SimpleQueue()

    @classmethod
    def for_head(cls, resolved: Client, head: Machine) -> "SpareClients":
        """They launch what that head's coordinator would."""
        return cls(partial(connect, resolved.for_head(head), None, head))

    def begin(self, call: Callable[[Client], Result]) -> "Future[Result]":
        def work() -> Result:
            try:
                client = self._idle.get_nowait()
            except queue.Empty:
                client = self._new_client()
            try:
                return call(client)
            finally:
                self._idle.put(client)

        return beside(work)
