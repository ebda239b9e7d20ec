"""What a first `up` asks of the head. Every node waits for each of these calls."""

import contextlib
import stat
from dataclasses import replace

import pytest

from orchestrator.launcher.deploy import deploy
from orchestrator.launcher.head import Head
from orchestrator.launcher.mounts import Mounts
from orchestrator.launcher.secrets import Secrets
from orchestrator.model.audience import Audience
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.session import Session
from tests.contract.nodes import AWKWARD, lab_node
from tests.reading import LOCAL


@pytest.fixture
def head(lab):
    with lab_node(lab) as node:
        node.machine = replace(node.machine, is_head=True)
        with contextlib.closing(Head(node.session())) as head:
            head.node = node
            yield head


def test_files_key_secrets_runtime_and_coordinator_take_five_calls(head, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("key", "data"):
        (tmp_path / name).write_text(lab.private_key)
    keys = {"auth": {"ssh_user": "u", "ssh_private_key": "~/key"}, "file_mounts": {"~/data": "~/data"}}
    node = head.node.describe(provider=LOCAL | {"worker_ips": []}, head_start_ray_commands=["true"], **keys)
    head.spec = spec = node.deployment.spec
    deployment, files = node.deployment.model_copy(update={"head": node.machine}), head.files
    calls, retrying = [], Session.retrying
    monkeypatch.setattr(
        Session, "retrying", lambda *given, **more: calls.append(1) or retrying(*given, **more)
    )
    monkeypatch.setattr("orchestrator.launcher.head._SOCKET_SECONDS", 50)  # So that no slow start adds one.
    with Mounts.read(spec, Audience()) as mounts:
        secrets = Secrets(spec, "e", {"e": {"A": AWKWARD}}, (), ())
        status = deploy(head, deployment, None, mounts, "token", secrets, Audience())
    assert (status.deployment, len(calls)) == (deployment.id, 5)
    assert head.read_all(files.token, files.stopped, files.ssh_key) == [
        b"token",
        None,
        lab.private_key.encode(),
    ]


def test_calls_that_go_as_one_keep_their_bytes_and_order_and_end_at_a_failure(head):
    home, content = head.node.home, bytes(range(256)) * 1000
    with pytest.raises(CallFailed, match="no good"), head.in_one_call():  # noqa: PT012
        head.write(f"~/{AWKWARD}", content)
        head.write("~/empty", b"", "700")
        assert not (home / "empty").exists()
        head.run('cp "$1" copy; echo no good; return 1', AWKWARD)
        head.write("~/later", b"")
    assert ((home / "copy").read_bytes(), (home / "later").exists()) == (content, False)
    assert [stat.S_IMODE((home / name).stat().st_mode) for name in (AWKWARD, "empty")] == [0o600, 0o700]
