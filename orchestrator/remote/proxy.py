"""Runs a proxy command as OpenSSH would. paramiko's own uses no shell and expands nothing."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import tempfile

import psutil

from orchestrator.model.text import one_line, plain_text


class Proxy:
    def __init__(self, command: str, host: str, port: int, user: str, alias: str = "") -> None:
        self.may_ask = os.isatty(0)  # It then keeps the terminal, for a password or a second factor.
        values = {"h": host, "n": alias or host, "p": str(port), "r": user}
        text = re.sub(r"%([hnpr%])", lambda token: shlex.quote(values.get(token[1], "%")), command)
        self.socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the connection
        with theirs:
            self._process = subprocess.Popen(
                text,
                shell=True,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                start_new_session=not self.may_ask,
            )

    def close(self) -> str:
        """Gives the last line that it complained with."""
        if self._errors.closed:
            return ""
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                child.terminate()
        self._process.terminate()  # Politely, so that an ssh that is asking restores the terminal.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        self._process.wait()
        with self._errors:
            self._errors.seek(0)
            said = plain_text(self._errors.read().decode(errors="replace"))
        return one_line(said.strip().rpartition("\n")[2], 200)
