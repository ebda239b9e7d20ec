"""Tells the GCS and running drivers what we are doing, on a thread of its own."""

import json
import logging
import queue
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.gcs.client import GcsClient, GcsError
from orchestrator.model.report import Notice, Report
from orchestrator.model.text import without_command

_TICK_SECONDS = 0.25
_REFRESH_SECONDS = 5.0  # Ray's own monitor may have written over our report, and `ray status` shows its age.

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, client: Callable[[], GcsClient | None], metrics_address: str = "") -> None:
        self.report: Report | None = None
        self.notices: queue.SimpleQueue[Notice] = queue.SimpleQueue()
        self._client, self._metrics_address = client, metrics_address
        self._named: tuple[GcsClient, float] | None = None
        self._sent: tuple[GcsClient, Report, float] | None = None
        self._last_error = ""

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_TICK_SECONDS):
            notices = [self.notices.get() for _ in range(self.notices.qsize())]
            client, report = self._client(), self.report
            try:
                if client and report:
                    self._send(client, report)
                    self._name_metrics(client)
                if client and notices and client.endpoint.log_directory:
                    _append(client.endpoint.log_directory, notices)
            except (GcsError, OSError) as error:
                is_down = isinstance(error, GcsError) and error.is_refused  # Then those tools show nothing.
                is_given_up = client is not self._client()  # By the watcher, which says why.
                if not is_down and not is_given_up and str(error) != self._last_error:
                    log.warning("Ray's own tools may show old news: %s", error)
                self._last_error = str(error)

    def _send(self, client: GcsClient, report: Report) -> None:
        to, sent, at = self._sent or (None, None, 0.0)
        if to is client and sent == report and time.monotonic() - at < _REFRESH_SECONDS:
            return
        if to is not client:
            client.make_tools_read_reports()
        client.report(report, version=int(time.time() * 1000))
        self._sent = client, report, time.monotonic()

    def _name_metrics(self, client: GcsClient) -> None:
        """Ray's monitor may write its own address later. It sleeps, so it would show an empty cluster."""
        to, at = self._named or (None, 0.0)
        if to is not client or time.monotonic() - at >= _REFRESH_SECONDS:
            client.name_metrics(self._metrics_address)
            self._named = client, time.monotonic()


def _append(log_directory: Path, notices: list[Notice]) -> None:
    """Ray follows this file. Publishing through the GCS differs by release, and can crash it."""
    path = log_directory / "events" / "event_AUTOSCALER.log"
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        for notice in notices:
            event = {
                "event_id": secrets.token_hex(18),
                "source_type": "AUTOSCALER",
                "severity": "WARNING" if notice.is_warning else "INFO",
                "message": without_command(notice.text),
                "timestamp": str(int(time.time())),
            }
            file.write(json.dumps(event) + "\n")
