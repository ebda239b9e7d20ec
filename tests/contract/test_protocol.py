"""What a node costs in calls, shell text and processes, and that the short ways skip no check."""

import os
import shutil
from types import SimpleNamespace

import pytest

from orchestrator.jobs.steps import NodeLog
from orchestrator.model.jobs import Phase
from orchestrator.remote.calls import Caller, CallFailed
from orchestrator.remote.library import Loaded
from orchestrator.remote.transfer.exchange import Exchange
from tests.contract.nodes import AWKWARD, Node, lab_node
from tests.trees import contents, write
from tests.waiting import is_running, until

WAIT = "echo $BASHPID >> began; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def sent(monkeypatch):
    """Calls, full deliveries among them, and the messages of both."""
    sent = SimpleNamespace(calls=0, deliveries=0, messages=[])

    def counted(owner, name, count):
        original = getattr(owner, name)

        def counting(*arguments, **options):
            count(result := original(*arguments, **options))
            return result

        monkeypatch.setattr(owner, name, counting)

    counted(Caller, "_after_init", lambda _: setattr(sent, "calls", sent.calls + 1))
    counted(Exchange, "__init__", lambda _: setattr(sent, "deliveries", sent.deliveries + 1))
    counted(Loaded, "message", sent.messages.append)
    return sent


@pytest.fixture
def node(tmp_path):
    (tmp_path / "home").mkdir()
    node = Node(tmp_path / "home")
    node.log = NodeLog(tmp_path / "log")
    yield node
    node.session().call("stop_marked")


@pytest.fixture
def source(tmp_path):
    for name in ("a", "deep/b", f"deep/{AWKWARD}"):
        write(tmp_path / "source" / name, f"{name}\n")
    write(tmp_path / "source/large", os.urandom(3 << 19), 0o755)
    (tmp_path / "source/empty").mkdir(mode=0o750)
    (tmp_path / "source/link").symlink_to("/nowhere")
    return tmp_path / "source"


def test_a_new_node_takes_four_calls_and_few_processes(lab, source, sent):
    with lab_node(lab, chatty=False) as node:
        node.describe(
            file_mounts={"~/app": str(source)},
            setup_commands=[f"echo {n} >> ran" for n in range(3)],
            worker_start_ray_commands=["ray stop", "echo start >> ran"],
        )
        before = int(node.host.as_root("echo $$"))
        assert node.prepare().seen.cpus == os.cpu_count()
        node.start()
        processes = int(node.host.as_root("echo $$")) - before - 1
        assert node.lines("ran") == ["0", "1", "2", "start"]
        assert contents(node.home / "app") == contents(source)
    assert (sent.calls, sent.deliveries) == (4, 0)
    assert processes <= 125  # With sshd's and the login shells'.
    logins = (node.host.disk / "sshd.log").read_text().count("Accepted publickey")
    assert sum(message.count(b"\nfind_folders() {") for message in sent.messages) == logins == 2


def test_data_and_text_of_any_kind_pass_through_the_shared_session(lab, sent):
    text = AWKWARD + "\\n\\x41\\c %s \udcff\n"
    with lab_node(lab) as node:
        session = node.session()
        for content in (b"", b"7\nexit\n" * 50_000, os.urandom(70_000)):
            session.put("file", content)
            assert session.get("file") == content
        session.script('printf %s "$1" >text', text)
        assert (node.home / "text").read_bytes() == os.fsencode(text)
        assert sum(b"\nfind_folders() {" in message for message in sent.messages) == 1
        with pytest.raises(CallFailed, match=r"Not a directory|File exists"):
            session.put("file/below", b"10\ntouch ran;" * 1000)
        assert session.get("ran") is None


def test_a_sign_of_life_inside_a_reply_does_not_hide_it(node):
    assert node.session().run(r"printf '\n\6@rf\tsaid\two\6rd\n'") == [["said", "word"]]


@pytest.mark.parametrize(
    ("destination", "part"), [("~/new/app/", ""), ("~/new/name", "a"), ("~/new/", "large")]
)
def test_a_delivery_in_one_call_leaves_what_a_full_one_would(node, source, sent, destination, part):
    def after_first_delivery():
        node.describe(
            file_mounts={destination: str(source / part)}, worker_start_ray_commands=["true"]
        ).prepare()
        (state,) = node.home.glob(".rayfleet/clusters/*/nodes/*/files/*.of")
        (brought,) = node.home.glob(".rayfleet/brought/*")
        lists = state.with_suffix(".names").read_bytes(), brought.read_bytes(), state.read_text().split()[::6]
        return lists, contents(node.home / "new") | {".": None}  # That folder's time is not the user's.

    quick = after_first_delivery()
    node.start()
    assert sent.deliveries == 0
    node.prepare()
    assert (sent.deliveries, node.notes()) == (1, [])
    for folder in ("new", ".rayfleet"):
        shutil.rmtree(node.home / folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("orchestrator.remote.transfer.new_folder._MOST_BYTES", -1)
        assert after_first_delivery() == quick
    node.start()
    assert sent.deliveries == 2, "a full delivery leaves its seal too"


def test_a_damaged_tar_reaches_no_node(node, source):
    node.describe(file_mounts={"~/one": str(source)}).prepare()
    with node.store() as store:
        (tar,) = (path for path in store.root.glob("batches/*") if not path.suffix)
    tar.write_bytes(tar.read_bytes().replace(b"deep/b\n", b"wrong!\n"))
    node.describe(file_mounts={"~/two": str(source)}).prepare()
    assert contents(node.home / "two") == contents(source)
    assert not list(node.home.glob(".rayfleet-*"))


def keeping_its_times(path):
    before = path.stat()
    path.write_text("A\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replacing_it(path):
    path.parent.rename(path.parent.with_name("old"))
    path.parent.mkdir()


@pytest.mark.parametrize("key", ["file_mounts", "workdir"])
@pytest.mark.parametrize(
    "harm", [keeping_its_times, replacing_it, os.unlink, lambda path: path.parent.chmod(0o700)]
)
def test_any_change_after_setup_is_mended_before_the_start(node, source, key, harm):
    keys = {"file_mounts": {"~/workdir": str(source)}, "rayfleet": {"workdir": str(source)}}
    del keys["rayfleet" if key == "file_mounts" else "file_mounts"]
    node.describe(**keys, worker_start_ray_commands=["stat -c %a workdir | cat - workdir/a > seen"]).prepare()
    harm(node.home / "workdir/a")
    node.start()
    assert node.lines("seen") == [f"{source.stat().st_mode & 0o777:o}", "a"]


def test_the_runner_goes_on_through_its_list_with_nobody_following(node):
    node.describe(setup_commands=[WAIT, "echo $$ >> second", "echo $$ >> third"]).abandon_prepare()
    (node.home / "go").touch()
    until(lambda: node.lines("third"))
    assert node.prepare().prepared
    assert len({*node.lines("second"), *node.lines("third")}) == 2, "each ran once, in a shell of its own"


def test_a_list_that_is_stopped_runs_no_further_step_and_keeps_earlier_daemons(node):
    daemon = "nohup sleep 600 & echo $! > daemon"
    running = node.describe(setup_commands=[daemon, WAIT, "touch later"]).abandon_prepare()
    node.session().call("stop_step")
    assert (is_running(running), is_running(int(node.lines("daemon")[0]))) == (False, True)
    assert node.session().script('take_lock 9 5 9>>"$node_dir/lock"') == []
    assert not (node.home / "later").exists()


def test_each_step_has_its_own_output_and_the_first_failure_ends_the_list(node, tmp_path):
    commands = ["nohup sleep 600 & echo $! > daemon; echo one", "echo two; kill 0", "echo three"]
    failure = node.failure(node.describe(setup_commands=commands).prepare)
    assert (failure.command, failure.exit_status, failure.output.split()[0]) == (commands[1], 143, "two")
    log = [line.split(" ", 3)[-1][:17] for line in (tmp_path / "log").read_text().splitlines()]
    assert log[:4] == ["setup command 1/3", "one", "setup command 2/3", "two"]
    assert [each.reason[:17] for each in node.told if isinstance(each, Phase)] == [log[0], log[2]]
    assert is_running(int(node.lines("daemon")[0]))


@pytest.mark.parametrize(
    ("command", "has_ray", "runs"),
    [
        ("ray stop", False, False),
        ("ray stop --force\n", False, False),
        ("ray stop", True, True),
        ("ray stop; true", False, True),
    ],
)
def test_ray_stop_is_skipped_only_where_it_has_nothing_to_do(lab, tmp_path, command, has_ray, runs):
    with lab_node(lab) as node:
        node.log = NodeLog(tmp_path / "log")
        node.host.write("bin/ray", '#!/bin/sh\necho "$@" >> ran\n', 0o755)
        node.describe(worker_start_ray_commands=[command, "echo next >> ran"]).prepare()
        if has_ray:
            node.host.start("cp /bin/sleep raylet && exec ./raylet 600")
            until(lambda: node.host.processes("./raylet 600").keys() - node.host.processes("cp ").keys())
        node.start()
        assert node.lines("ran") == ["stop"] * runs + ["next"]
    assert ("skipped, as no Ray process runs here" in (tmp_path / "log").read_text()) is not runs
