"""The pipeline's jobs against a real bash, in a home directory of their own."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from orchestrator.jobs.handler import Handler
from orchestrator.jobs.inspect import measure, parse_sockets, sockets_here
from orchestrator.model.inspection import Record
from orchestrator.model.jobs import Inspect, OnNode, Prepare
from orchestrator.model.recipes import setup_recipe
from orchestrator.remote.calls import CallFailed
from procs.worker import JobContext
from tests.contract.nodes import AWKWARD, Node
from tests.lab.busybox import link_busybox
from tests.waiting import is_running, until

WAIT = "echo $BASHPID >> began; until [ -e go ]; do sleep 0.05; done; echo >> ended"


@pytest.fixture(params=["gnu", pytest.param("busybox", marks=pytest.mark.lab)])
def node(tmp_path, request):
    home = tmp_path / "a home"
    home.mkdir()
    node = Node(home, link_busybox(tmp_path / "bin") if request.param == "busybox" else os.defpath)
    yield node
    node.session().call("stop_marked")
    assert not list(tmp_path.rglob("pwned"))


def test_commands_keep_rays_semantics(node):
    (node.home / ".bashrc").write_text("echo noise\ncase $- in *i*) ;; *) return ;; esac\nexport SEEN=yes\n")
    node.describe(
        setup_commands=[
            "cd /; export LEAK=1; false; true",
            "echo 'export LATER=too' >> ~/.bashrc # comment",
            'echo "$SEEN $LATER $LEAK$PWD $RAY_HEAD_IP $OMP_NUM_THREADS!" > seen; umask >> seen',
            "awk '/^SigIgn/ { print substr($2, 16) }' /proc/self/status >> seen; ! read -r answer",
        ]
    ).prepare()
    umask = os.umask(0)
    os.umask(umask)
    assert node.lines("seen") == [f"yes too {node.home} 10.0.0.1 1!", f"{umask:04o}", "0"]


def test_a_failure_has_only_the_commands_own_output_and_runs_again_only_for_a_new_attempt(node):
    (node.home / ".bashrc").write_text("echo noise\n")
    node.describe(setup_commands=["echo >> runs; printf '1%%\\r100%%\\n'; echo bad >&2; exit 3"])
    failure = node.failure(node.prepare, "first")
    assert (failure.exit_status, failure.output) == (3, "100%\nbad")
    assert node.failure(node.prepare, "first") == failure
    assert len(node.lines("runs")) == 1
    node.failure(node.prepare, "second")
    assert len(node.lines("runs")) == 2


def test_a_start_up_file_that_ends_the_shell_is_no_success(node):
    (node.home / ".bashrc").write_text("echo switching; exec true\n")
    assert (
        "switching\nThe login shell ended"
        in node.failure(node.describe(setup_commands=["true"]).prepare).output
    )


def test_many_followers_share_one_run(node):
    node.describe(setup_commands=[WAIT]).abandon_prepare()
    with ThreadPoolExecutor(4) as threads:
        jobs = [threads.submit(node.prepare, str(n)) for n in range(4)]
        (node.home / "go").touch()
    assert [job.result() for job in jobs] == [Record(prepared=True)] * 4
    assert (len(node.lines("began")), len(node.lines("ended"))) == (1, 1)


def commands_of_children():
    """Some may end while they are listed."""
    everyone = (each.info for each in psutil.process_iter(["ppid", "cmdline"]))
    return [" ".join(each["cmdline"] or ()) for each in everyone if each["ppid"] == os.getpid()]


def test_a_step_that_died_without_a_status_runs_again_but_never_beside_itself(node):
    first = node.describe(setup_commands=[WAIT]).abandon_prepare()
    os.kill(psutil.Process(os.getsid(first)).ppid(), signal.SIGKILL)
    until(lambda: not any("rayfleet-call" in command for command in commands_of_children()))
    assert node.abandon_prepare() != first
    assert not is_running(first)


def test_new_setup_ends_the_old_and_repeats_all_of_it(node):
    old = node.describe(setup_commands=["echo >> first", WAIT]).abandon_prepare()
    node.describe(setup_commands=["echo >> first", "true"]).prepare()
    assert (is_running(old), len(node.lines("first"))) == (False, 2)


def test_a_daemon_of_a_finished_step_is_left_alone(node):
    node.describe(setup_commands=["nohup sleep 600 & echo $! > daemon"]).prepare()
    node.describe(setup_commands=["true"]).prepare()
    assert is_running(int(node.lines("daemon")[0]))


def test_a_timeout_is_only_there_when_asked_for_and_ends_the_command(node):
    node.describe(setup_commands=[WAIT], rayfleet={"command_timeout_minutes": 0.001})
    assert "command_timeout_minutes" in node.failure(node.prepare).summary
    assert not is_running(int(node.lines("began")[0]))


def test_start_commands_run_only_after_the_record_shows_all_setup(node):
    node.describe(
        setup_commands=["test -e fixed"], worker_start_ray_commands=['echo "$RAY_CLOUD_INSTANCE_ID" >>id']
    )
    assert "record" in node.failure(node.start).summary
    node.failure(node.prepare)
    assert "record" in node.failure(node.start).summary
    (node.home / "fixed").touch()
    node.prepare("again")
    started = node.start()
    assert node.start() == started == node.prepare().start
    assert node.lines("id") == [node.machine.id]


def test_a_record_of_another_instance_proves_nothing(node):
    node.describe(setup_commands=["echo >> runs"]).prepare()
    (record,) = node.home.rglob("record")
    node.machine = replace(node.machine, id="clone")
    record.parent.rename(record.parent.with_name("clone"))
    assert node.prepare(only_if_recorded=True) == Record(prepared=False)
    node.prepare()
    assert len(node.lines("runs")) == 2


def test_a_record_of_a_newer_format_is_left_as_it_is(node):
    node.prepare()
    (record,) = node.home.rglob("record")
    record.write_text("2 something new\n")
    with pytest.raises(CallFailed, match="newer rayfleet"):
        node.prepare()
    assert record.read_text() == "2 something new\n"


def test_mounts_keep_names_modes_and_links_and_delete_nothing(node, tmp_path):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    (source / AWKWARD).write_text("text")
    (source / AWKWARD).chmod(0o751)
    (source / "link").symlink_to("nowhere")
    os.mkfifo(source / "pipe")
    (node.home / AWKWARD).mkdir()
    (node.home / AWKWARD / "mine").touch()
    one = str(source / AWKWARD)
    node.describe(file_mounts={f"~/{AWKWARD}": str(source), "deep/renamed": one, "~/into/": one}).prepare()
    copy = node.home / AWKWARD
    assert {path.name for path in copy.iterdir()} == {AWKWARD, "empty", "link", "mine"}
    assert ((copy / AWKWARD).stat().st_mode & 0o777, os.readlink(copy / "link")) == (0o751, "nowhere")
    assert node.lines("deep/renamed") == node.lines(f"into/{AWKWARD}") == ["text"]


def test_a_mount_that_cannot_be_written_is_named(node, tmp_path):
    (node.home / "file").touch()
    failure = node.failure(node.describe(file_mounts={"~/file/below": str(node.home)}).prepare)
    assert (failure.summary, "Not a directory" in failure.output) == ("~/file/below cannot be written", True)


def test_psutil_and_the_shell_agree_on_who_listens(node):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        both = sockets_here(), parse_sockets(node.session().call("list_sockets"))
    here, there = ([each for each in sockets if each.port == port] for sockets in both)
    assert here == there
    assert [(each.pid, each.listening) for each in here] == [(os.getpid(), True)]


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """The launch token of the node, for each login."""
    tokens = []

    def log_in(spec, host, host_keys, files, via):
        tokens.append(host.machine.token)
        return Node(tmp_path).session().line.connect(host_keys)

    monkeypatch.setattr("orchestrator.providers.contract.log_in", log_in)
    return tokens


def test_a_node_keeps_its_connection_when_a_listing_tells_more_about_it(tmp_path, opened):
    node, handler = Node(tmp_path), Handler(str(tmp_path))
    for news in ({}, {"public_ip": "10.1.0.2", "created_at": 5.0}, {"token": "launched again"}):
        handler((node.deployment, OnNode(replace(node.machine, **news).host, (), Inspect())), JobContext())
    assert opened == ["", "launched again"]


@pytest.mark.parametrize(
    ("ahead_of_head", "idle", "logins"), [(True, 200, 0), (True, 400, 1), (False, 30, 1)]
)
def test_a_node_that_waits_for_the_head_keeps_its_login_for_the_start(
    tmp_path, opened, ahead_of_head, idle, logins
):
    node, handler = Node(tmp_path), Handler(str(tmp_path))

    def run(job):
        return handler((node.deployment, OnNode(node.machine.host, (), job)), JobContext())

    assert run(
        Prepare(setup_recipe(node.deployment, node.machine), "a", ahead_of_head=ahead_of_head)
    ).prepared
    opened.clear()
    handler.close_what_is_idle(time.monotonic() + idle)
    run(Inspect())
    assert len(opened) == logins


def test_a_sandbox_node_with_no_process_left_can_be_measured(tmp_path):
    node = Node(tmp_path).describe(provider={"type": "sandbox"})
    assert measure(node.session()).processes == {}
