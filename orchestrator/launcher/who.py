"""Who is at this machine, as tags and the history name them."""

import os
import socket

from orchestrator.model.text import one_line, plain_text
from orchestrator.remote.ssh_config import own_name


def who_am_i() -> str:
    """With the machine, since many people are `ubuntu` or `runner`."""
    usual = f"{own_name()}@{socket.gethostname().partition('.')[0]}"
    return one_line(plain_text(os.environ.get("RAYFLEET_USER") or usual), 100)
