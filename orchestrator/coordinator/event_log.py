"""The journal's events as JSON lines, for log shippers."""

import json
import logging
from dataclasses import asdict
from logging.handlers import RotatingFileHandler
from pathlib import Path

from orchestrator.model.control import Event


class EventLog:
    def __init__(self, path: Path, largest: int = 10 * 2**20) -> None:
        self._handler = RotatingFileHandler(path, maxBytes=largest, backupCount=3, delay=True)

    def __call__(self, event: Event) -> None:
        self._handler.emit(logging.makeLogRecord({"msg": json.dumps(asdict(event))}))
