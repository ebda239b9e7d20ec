"""Whom a long task tells what is going on, and the time that it goes by."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.model.control import Status


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep


class Audience:
    """This one has no terminal: it writes to the `rayfleet` logger, and answers yes."""

    def say(self, text: str) -> None:
        logging.getLogger("rayfleet").info("%s", text)

    def warn(self, text: str) -> None:
        logging.getLogger("rayfleet").warning("%s", text)

    def progress(self, text: str) -> None:
        """How far something slow has got. It holds until anything else is said."""

    def waiting(self, text: str) -> contextlib.AbstractContextManager[object]:
        """Around something slow that cannot tell how far it has got."""
        return contextlib.nullcontext()

    def show(self, status: Status) -> None:
        for event in status.events:
            self.say(": ".join(filter(None, (event.node, event.state, event.text))))

    def confirm(self, question: str) -> None:
        """Raises if the answer is no."""

    def confirm_if_present(self, question: str) -> None:
        """For a question that scripts have never had to answer."""
