"""A node on which a test runs the pipeline's jobs itself, with no coordinator."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.jobs.prepare import Preparation
from orchestrator.jobs.start import start
from orchestrator.jobs.steps import NodeLog
from orchestrator.launcher.mounts import Mounts
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import Prepare, Start
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import setup_recipe, start_recipe
from orchestrator.remote.local import LocalShell
from orchestrator.remote.session import Line, Session
from orchestrator.remote.ssh import Login, SshShell
from procs.worker import Cancelled, JobContext
from tests.lab.hosts import USER
from tests.reading import read
from tests.waiting import until

AWKWARD = "a b'c\"$(touch pwned)`touch pwned`*é"


class Node:
    def __init__(self, home):
        self.home = home
        # A node's processes are found by its id, so tests that run side by side need one each.
        self.machine = Machine(f"{AWKWARD}{os.getpid()}", "local.cluster.node", "10.0.0.2")
        self.describe()

    def describe(self, keeps_ray=False, **keys):
        spec = read(cluster_name=AWKWARD, **keys).spec
        self.mounts = Mounts.read(spec)
        head = Machine("head", spec.head_node_type, "10.0.0.1", is_head=True)
        trees = tuple(self.mounts.trees)
        self.deployment = Deployment(id="d", spec=spec, head=head, mounts=trees, keeps_ray=keeps_ray)
        return self

    def session(self, context=None):
        spec, line = self.deployment.spec, self.line()
        return Session(spec, self.machine.host, line, (), context or JobContext(), patience=0)

    def line(self):
        return Line(lambda _: LocalShell({"HOME": str(self.home), "PATH": os.defpath}))

    def prepare(self, attempt="a", context=None, **options):
        job = Prepare(setup_recipe(self.deployment, self.machine), attempt, has_turn=True, **options)
        return Preparation(
            self.session(context), self.deployment, job, self.mounts.archive, NodeLog(None)
        ).run()

    def start(self, token="t"):
        recipes = (
            setup_recipe(self.deployment, self.machine),
            start_recipe(self.deployment, self.machine.host),
        )
        return start(
            self.session(), Start(*recipes, token, {}, (), None), HeadFiles(self.home), NodeLog(None)
        )

    def failure(self, action, *arguments):
        with pytest.raises(NodeError) as raised:
            action(*arguments)
        return raised.value.failure

    def lines(self, name):
        return (self.home / name).read_text().splitlines() if (self.home / name).exists() else []

    def abandon_prepare(self):
        """Leaves a step running with nobody following it, as a killed worker process does."""
        context, before = JobContext(), len(self.lines("began"))
        with ThreadPoolExecutor() as threads:
            job = threads.submit(self.prepare, context=context)
            until(lambda: len(self.lines("began")) > before)
            context.cancel()
            assert isinstance(job.exception(), Cancelled)
        return int(self.lines("began")[-1])


class LabNode(Node):
    """Behind a real sshd."""

    def __init__(self, host):
        super().__init__(host.home)
        host.write("key", host.lab.private_key)
        login = Login(host.ip, 22, USER, (str(host.home / "key"),), True)
        self.host, self._line = host, Line(lambda _: SshShell(login))

    def line(self):
        return self._line


@contextlib.contextmanager
def lab_node(lab):
    node = LabNode(lab.host("node"))
    with lab.inside():
        try:
            yield node
        finally:
            node.line().hang_up()
