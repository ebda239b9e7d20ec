"""Runs one line of shell under `ray` or `rayfleet`, each with a cluster of its own."""

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

import pexpect

from tests.lab.cluster import Launcher
from tests.waiting import until

TERMINAL, PIPED, BACKGROUND = "on a terminal", "piped", "in the background"
CTRL_C, CTRL_C_PIPED, TERMINATED = "Ctrl-C", "Ctrl-C, piped", "SIGTERM in the background"
WAYS = TERMINAL, PIPED, BACKGROUND

_PIPED = "bash job.sh 2>errors | cat; exit ${PIPESTATUS[0]}"
_ON_TERMINAL = {TERMINAL: "bash job.sh", CTRL_C: "bash job.sh", PIPED: _PIPED, CTRL_C_PIPED: _PIPED}
_SECONDS = 240


class Case(NamedTuple):
    line: str  # `$L` is the launcher, `$F` its cluster file, and `$NAME` the cluster's name.
    ways: tuple[str, ...] = (BACKGROUND,)
    effect: Callable = lambda side: None
    has_begun: Callable | None = None  # An interrupt comes once this holds.
    typed: str = ""  # On the terminal, before the launcher has started.
    differs: dict = {}  # noqa: RUF012 - Ray's value and ours, by the field of Outcome


class Outcome(NamedTuple):
    status: int
    read: str  # What a script picks from standard output: the words after each `@:`.
    effect: object


class Side(Launcher):
    def __init__(self, cloud, program, config):
        variables = {"L": program, "F": "cluster.yaml", "NAME": program}
        super().__init__(cloud.lab, f"{program}-user", {"environment": cloud.environment() | variables})
        self.cloud, self.program, self.shown = cloud, program, ""
        self.write(config | {"cluster_name": program})

    def machines(self, kind):
        mine = (vm for vm in self.cloud.running() if vm.tags["ray-cluster-name"] == self.program)
        return [vm for vm in mine if vm.tags["ray-node-type"] == kind]

    def hosts(self, kind):
        return [self.cloud.hosts[vm.id] for vm in self.machines(kind)]

    @property
    def head(self):
        return self.hosts("head")[0]

    def run(self, case, way):
        self.laptop.write("job.sh", case.line)
        names = {host.public_ip: kind for kind in ("head", "worker") for host in self.hosts(kind)}
        status = self._on_terminal(case, way) if way in _ON_TERMINAL else self._in_background(case, way)
        read = " ".join(words.strip() for words in re.findall(r"(?<![\w'\"] )@:([^\r\n\x1b]*)", self.shown))
        read = re.sub(r"\d+(\.\d+){3}", lambda found: names.get(found[0], found[0]), read)
        return Outcome(status, read, case.effect(self))

    def _in_background(self, case, way):
        def has_begun():
            self.shown = self.laptop.read("output")
            return case.has_begun(self)

        self.laptop.write("output", "")
        process = self.laptop.start("setsid bash job.sh </dev/null >output 2>errors & echo $!; wait $!")
        group = process.stdout.readline().strip()
        if way == TERMINATED:
            until(has_begun, "it to begin", _SECONDS)
            self.laptop.signal("TERM", "--", f"-{group}")
        status = process.wait(_SECONDS)
        self.shown = self.laptop.read("output")
        return status

    def _on_terminal(self, case, way):
        def has_begun():
            terminal.expect(pexpect.TIMEOUT, 0.1)
            self.shown = terminal.before
            return case.has_begun(self)

        # With job control, as at a prompt, Ctrl-C reaches only the job.
        job = shlex.quote(f"trap : INT; {_ON_TERMINAL[way]}; exit")
        terminal = self.laptop.on_terminal(f"set -m; trap : INT; bash -c {job}; echo ended $?")
        terminal.send(case.typed)
        if way in (CTRL_C, CTRL_C_PIPED):
            until(has_begun, "it to begin", _SECONDS)
            terminal.sendintr()
        terminal.expect(r"ended (\d+)\r\n", _SECONDS)
        self.shown = terminal.before
        return int(terminal.match[1])
