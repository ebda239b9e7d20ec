"""A node on which a test runs the pipeline's jobs itself, with no coordinator."""

import contextlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.content.scan import take_snapshot
from orchestrator.content.snapshot import Snapshot
from orchestrator.content.store import Store
from orchestrator.jobs.mounts import NodeFiles, Snapshots
from orchestrator.jobs.prepare import Preparation
from orchestrator.jobs.start import start
from orchestrator.jobs.steps import NodeLog
from orchestrator.launcher.mounts import as_listed, take_mounts, workdir_source
from orchestrator.launcher.secrets import Secrets
from orchestrator.model.audience import Audience
from orchestrator.model.deployment import Deployment
from orchestrator.model.failures import NodeError
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.jobs import Note, Prepare, Start
from orchestrator.model.machines import Machine
from orchestrator.model.masking import hide
from orchestrator.model.recipes import setup_recipe, start_recipe
from orchestrator.model.text import digest
from orchestrator.remote.local import LocalShell
from orchestrator.remote.session import Line, Session
from orchestrator.remote.ssh import Login, SshShell
from orchestrator.remote.transfer.exchange import Duplex
from procs.worker import Cancelled, JobContext
from tests.lab.hosts import USER
from tests.reading import read
from tests.waiting import until

AWKWARD = "a b'c\"$(touch pwned)`touch pwned`*é"


class Node:
    def __init__(self, home, path=os.defpath):
        self.path = path
        self.home, self.told, self.log, self.sources = home, [], NodeLog(None), None
        self._own = tempfile.TemporaryDirectory()
        # A node's processes are found by its id, so tests that run side by side need one each.
        self.machine = Machine(f"{AWKWARD}{os.getpid()}", "local.cluster.node", "10.0.0.2")
        self.describe()

    def describe(self, keeps_ray=False, secrets=None, **keys):
        """As an `up` would: it takes the snapshots, which the node then gets."""
        spec = read(cluster_name=AWKWARD, **keys).spec
        with self.store() as store:
            mounts = take_mounts(store, spec, Audience())
            self._roots = {place: each.id for place, each in mounts.items()}
            self._workdir = spec.settings.workdir and take_snapshot(store, workdir_source(spec)).id
            listed = as_listed(mounts)
        head = Machine("head", spec.head_node_type, "10.0.0.1", is_head=True)
        epoch = digest(secrets) if secrets else ""
        self._secrets, fields = {epoch: secrets}, Secrets(spec, epoch, {}, (), ()).fields
        hide((secrets or {}).values())
        self.deployment = Deployment(
            id="d", spec=spec, head=head, mounts=listed, keeps_ray=keeps_ray, **fields
        )
        return self

    def store(self):
        return Store.at(Path(self._own.name) / "content")

    @contextlib.contextmanager
    def snapshots(self):
        with self.store() as store:
            mounts = {place: Snapshot.load(store, root) for place, root in self._roots.items()}
            yield Snapshots(mounts, self._workdir and Snapshot.load(store, self._workdir))

    def files(self, context=None):
        context = context or JobContext(self.told.append)
        return NodeFiles(self.session(context), self.deployment, self.snapshots, self.log, self.sources)

    def session(self, context=None):
        spec, line = self.deployment.spec, self.line()
        return Session(spec, self.machine.host, line, (), context or JobContext(), patience=0)

    def line(self):
        return Line(lambda _: LocalShell({"HOME": str(self.home), "PATH": str(self.path)}))

    def prepare(self, attempt="a", context=None, **options):
        job = Prepare(setup_recipe(self.deployment, self.machine), attempt, has_turn=True, **options)
        files = replace(self.files(context), shows_state=not job.is_ready)
        return Preparation(files.session, self.deployment, job, files, self.log, secrets=self._secrets).run()

    def start(self, token="t"):
        recipes = (
            setup_recipe(self.deployment, self.machine),
            start_recipe(self.deployment, self.machine.host),
        )
        job, files = Start(*recipes, token, {}, (), None), self.files()
        return start(files.session, job, HeadFiles(self.home), self.log, files)

    def notes(self):
        """Since the last time."""
        told, self.told[:] = self.told[:], []
        return [each.text for each in told if isinstance(each, Note)]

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
def lab_node(lab, **options):
    node = LabNode(lab.host("node", **options))
    with lab.inside():
        try:
            yield node
        finally:
            node.line().hang_up()


@contextlib.contextmanager
def counting():
    """The bytes of all transfers meanwhile, in both directions."""
    moved, send, raw = SimpleNamespace(bytes=0), Duplex.send, Duplex.raw

    def count(data):
        moved.bytes += len(data)
        return data

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Duplex, "send", lambda line, data: send(line, count(data)))
        patch.setattr(Duplex, "raw", lambda line, size: count(raw(line, size)))
        yield moved
