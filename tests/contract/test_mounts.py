"""A node's files in the pipeline: checked and not remembered, and what setup makes of them."""

import os
import random
import shutil
import subprocess

import pytest

from orchestrator.access.rsync import send_path
from orchestrator.content.scan import Source
from orchestrator.model.audience import Audience
from orchestrator.model.failures import Cause
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.transfer.download import Download
from orchestrator.remote.transfer.folder import Target
from orchestrator.remote.transfer.staging import Stage
from tests.contract.nodes import Node, counting, lab_node
from tests.trees import contents, write
from tests.waiting import until

START = {"worker_start_ray_commands": ["cat app/* >> started || true"]}


@pytest.fixture
def node(tmp_path):
    (tmp_path / "home").mkdir()
    return Node(tmp_path / "home")


@pytest.fixture
def source(tmp_path):
    for name in ("a", "b", "c"):
        write(tmp_path / "source" / name, f"{name}\n")
    return tmp_path / "source"


def mount(node, source, **keys):
    return node.describe(file_mounts={"~/app": str(source)}, **START, **keys)


def workdir(node, source, **keys):
    return node.describe(rayfleet={"workdir": str(source)}, **START, **keys)


def reboot(node):
    for file in node.home.glob(".rayfleet/clusters/*/nodes/*/files/*.of"):
        root, *rest = file.read_text().split(" ")
        file.write_text(" ".join([root, *rest[:3], "another-boot", *rest[4:]]))


def test_an_edit_that_keeps_size_and_time_arrives_and_nothing_else_travels(node, source):
    dice = random.Random(0)
    for number in range(100):
        write(source / f"file {number}", dice.randbytes(50_000))
    write(source / "large", dice.randbytes(8 << 20))
    mount(node, source).prepare()
    write(source / "file 0", dice.randbytes(50_000))
    (source / "large").rename(source / "renamed")
    with counting() as moved:
        mount(node, source).prepare()
    assert (contents(node.home / "app").items() >= contents(source).items(), moved.bytes < 100_000) == (
        True,
        True,
    )


def test_pieces_of_a_large_file_stay_on_the_node_wherever_they_move_to(node, source):
    data = random.Random(0).randbytes(24 << 20)
    write(source / "large", data)
    mount(node, source).prepare()
    write(source / "large", b"first" + data[12 << 20 :] + b"second" + data[: 12 << 20])
    with counting() as moved:
        mount(node, source).prepare()
    assert (contents(node.home / "app"), moved.bytes < 3 << 20) == (contents(source), True)


@pytest.mark.parametrize("fault", ["the old file", "a new piece"])
def test_a_patched_file_that_comes_out_wrong_never_gets_its_name(node, source, monkeypatch, fault):
    data, send_large = random.Random(0).randbytes(12 << 20), Stage._send_large
    write(source / "large", data)
    mount(node, source).prepare()
    write(source / "large", b"edited" + data[6:])

    def spoil(stage, name):
        if fault == "the old file":
            write(node.home / "app/large", data[:-6] + b"spoilt")
        send_large(stage, name)
        if fault == "a new piece":
            stage._exchange.tell('printf spoilt 1<>"$stage/large"')

    with monkeypatch.context() as patch:
        patch.setattr(Stage, "_send_large", spoil)
        assert "large is not as it was sent" in node.failure(mount(node, source).prepare).text
    assert (node.home / "app/large").read_bytes()[:6] == data[:6]
    node.prepare()
    assert contents(node.home / "app") == contents(source)


@pytest.mark.parametrize("has_rebooted", [False, True])
@pytest.mark.parametrize("stage", ["prepare", "start"])
def test_what_is_missing_or_changed_is_restored_before_ray_starts(node, source, stage, has_rebooted):
    mount(node, source, setup_commands=["echo setup >> setups"]).prepare()
    write(node.home / "app/a", "A\n")
    (node.home / "app/b").unlink()
    write(node.home / "app/result", "result\n")
    if has_rebooted:
        reboot(node)
    if stage == "prepare":
        node.prepare()
        assert node.lines("app/a") == ["a"]
    node.start()
    assert (node.lines("started"), node.lines("setups")) == (["a", "b", "c", "result"], ["setup"])
    assert node.notes() == ["restored in ~/app, as missing or changed there: a, b"]


def test_after_a_reboot_content_is_read_though_no_time_has_changed(node, source):
    mount(node, source).prepare()
    write(node.home / "app/a", "\0\0")
    (records,) = node.home.glob(".rayfleet/clusters/*/nodes/*/files/*.records")
    listing = 'cd app; stat --printf "%f %u %s %i %.9Y %.9Z %n\\0" ./* | LC_ALL=C sort -z'
    records.write_bytes(subprocess.check_output(listing, shell=True, cwd=node.home))
    node.prepare()
    assert node.lines("app/a") == ["\0\0"], "within one boot the index counts"
    reboot(node)
    node.prepare()
    assert node.lines("app/a") == ["a"]


def test_a_new_coordinator_leaves_the_files_of_a_running_ray_alone(node, source):
    node.describe(file_mounts={"~/app": str(source)}, rayfleet={"workdir": str(source)}, **START).prepare()
    node.start()
    for folder in ("app", "workdir"):
        write(node.home / folder / "a", "edited\n")
    node.prepare(leaves_files=True)
    assert node.lines("app/a") == node.lines("workdir/a") == ["edited"]


@pytest.mark.parametrize("has_rebooted", [False, True])
def test_no_check_undoes_what_setup_did_and_setup_runs_again_if_that_is_lost(node, source, has_rebooted):
    setup = ["echo setup >> setups; sed -i s/a/patched/ app/a; rm app/b; chmod +x app/c"]
    mount(node, source, setup_commands=setup).prepare()
    for token in ("first", "second"):
        if has_rebooted:
            reboot(node)
        node.prepare()
        node.start(token)
    assert (node.lines("started"), os.access(node.home / "app/c", os.X_OK)) == (["patched", "c"] * 2, True)
    assert (node.lines("setups"), node.notes()) == (["setup"], [])

    shutil.rmtree(node.home / "app")
    if has_rebooted:
        reboot(node)
    else:
        assert node.failure(node.start, "third").cause is Cause.START
    node.prepare()
    assert (sorted(os.listdir(node.home / "app")), node.lines("app/a")) == (["a", "c"], ["patched"])
    assert node.lines("setups") == ["setup"] * 2


@pytest.mark.parametrize("is_wiped", [False, True])
def test_a_setup_that_is_tried_again_keeps_what_its_earlier_steps_did_and_no_more(node, source, is_wiped):
    mount(node, source, setup_commands=["echo patched >> app/a", "test -e mended"])
    node.failure(node.prepare)
    (node.home / "mended").touch()
    write(node.home / "app/b", "while looking for the cause")
    (node.home / "app/c").unlink()
    if is_wiped:
        shutil.rmtree(node.home / "app")
    node.prepare("again")
    node.start()
    assert node.lines("started") == ["a", "patched", "b", "c"]


@pytest.mark.parametrize("wipe", ["rm -r app", "rm -r app/*"])
@pytest.mark.parametrize(("setup", "runs"), [("touch app/built", 2), ("true", 1)])
def test_setup_that_built_in_a_lost_mount_runs_again_but_not_beside_a_running_ray(
    node, source, wipe, setup, runs
):
    mount(node, source, setup_commands=[f"echo setup >> setups; {setup}"]).prepare()
    subprocess.run(wipe, shell=True, cwd=node.home, check=True)
    node.prepare(is_ready=True)
    assert (node.lines("app/a"), node.lines("setups")) == (["a"], ["setup"])
    node.prepare()
    node.start()
    assert (node.lines("setups"), (node.home / "app/built").exists()) == (["setup"] * runs, runs == 2)


def test_mounts_in_the_workdir_win_there_and_are_not_deleted(node, source, tmp_path):
    write(source / "data/file", "the workdir's")
    workdir(node, source).prepare()
    mounts = {
        "~/workdir/data": str(source / "data"),
        f"{node.home}/workdir/a": str(write(tmp_path / "prod", "prod")),
    }
    write(source / ".gitignore", "data")
    write(source / "a", "dev")
    workdir(node, source, file_mounts=mounts).prepare()
    node.start()
    assert (node.lines("workdir/a"), node.lines("workdir/data/file"), node.notes()) == (
        ["prod"],
        ["the workdir's"],
        [],
    )
    workdir(node, source).prepare()
    assert node.lines("workdir/a") == ["dev"]


def test_a_workdir_never_deletes_what_a_job_wrote_under_one_of_its_names(node, source):
    workdir(node, source).prepare()
    (node.home / "workdir/a").write_text("result")
    (source / "a").unlink()
    for _ in range(2):
        workdir(node, source).prepare()
    assert (node.lines("workdir/a"), node.notes()) == (
        ["result"],
        ["kept in ~/workdir, as written there since: a"],
    )


def test_a_link_that_gives_way_to_a_folder_is_named_and_so_is_a_name_that_is_no_text(node, source, tmp_path):
    write(source / os.fsdecode(b"caf\xe9\n/file"), "")
    (node.home / "app").mkdir()
    (node.home / os.fsdecode(b"app/caf\xe9\n")).symlink_to(tmp_path)
    mount(node, source).prepare()
    assert node.notes() == ["in ~/app, links have given way to your folders: caf\\xe9\\n"]


@pytest.mark.parametrize("key", ["workdir", "mount"])
def test_a_source_that_lies_in_its_destination_is_not_overwritten(node, key):
    own = write(node.home / "workdir/project/utils", "outer")
    write(node.home / "workdir/project/project/utils", "inner")
    keys = {
        "workdir": {"rayfleet": {"workdir": str(own.parent)}},
        "mount": {"file_mounts": {"workdir": str(own.parent)}},
    }
    assert (
        "project in it is where these files come from"
        in node.failure(node.describe(**keys[key]).prepare).text
    )
    assert own.read_text() == "outer"


def test_a_mount_may_lie_over_a_file_of_another(node, source, tmp_path):
    over = write(tmp_path / "over", "over\n")
    node.describe(file_mounts={"~/app": str(source), "~/app/a": str(over)}, **START).prepare()
    node.start()
    assert (node.lines("started"), node.notes()) == (["over", "b", "c"], [])


def test_a_node_of_the_first_release_keeps_what_setup_did_and_loses_old_bytes(node, source):
    mount(node, source, setup_commands=["echo setup >> setups"]).prepare()
    (steps,) = node.home.glob(".rayfleet/clusters/*/nodes/*/steps")
    write(node.home / "app/a", "x\n")
    until(
        lambda: (steps / "mounts.status").touch() or _is_newer(steps / "mounts.status", node.home / "app/a")
    )
    write(node.home / "app/b", "patched\n")
    (steps / "settled.status").unlink()
    for folder in (steps.with_name("files"), node.home / ".rayfleet/brought"):
        shutil.rmtree(folder)
    node.prepare()
    node.start()
    assert (node.lines("started"), node.lines("setups")) == (["a", "patched", "c"], ["setup"])


def _is_newer(file, other):
    return file.stat().st_mtime_ns > other.stat().st_ctime_ns


def test_a_takeover_sends_the_files_and_runs_nothing(node, source):
    write(node.home / "app/a", "x\n")
    keys = {"setup_commands": ["echo setup >> setups"], "rayfleet": {"workdir": str(source)}}
    record = mount(node, source, **keys).prepare(vouched_start="digest")
    assert contents(node.home / "app") == contents(node.home / "workdir") == contents(source)
    assert (record.prepared, record.start.digest, node.lines("setups")) == (True, "digest", [])


def test_files_that_linger_are_named_for_as_long_as_they_do(node, source):
    mount(node, source).prepare()
    write(node.home / "app/result", "result")
    for name in ("a", "b"):
        (source / name).unlink()
    mount(node, source).prepare()
    assert node.notes() == ["~/app keeps 2 files that you no longer have, and new nodes will lack: a, b"]
    (node.home / "app/a").unlink()
    node.prepare()
    assert node.notes() == ["~/app keeps 1 file that you no longer have, and new nodes will lack: b"]
    assert sorted(os.listdir(node.home / "app")) == ["b", "c", "result"]


def test_a_directory_that_holds_a_nodes_own_file_is_never_replaced(node, source):
    write(source / "data/one", "one")
    mount(node, source).prepare()
    result = write(node.home / "app/data/result", "result")
    shutil.rmtree(source / "data")
    (source / "data").symlink_to("a")
    assert "data: a directory there holds other files" in node.failure(mount(node, source).prepare).text
    result.unlink()
    node.prepare()
    assert contents(node.home / "app") == contents(source)


def test_a_workdir_is_there_before_setup_repeats_none_and_deletes_only_what_we_brought(
    node, source, tmp_path
):
    for name in ("gone/file", "used/file", "linked/file"):
        write(source / name, "text")
    write(node.home / "workdir/c", "c\n")
    keys = {"setup_commands": ["cat workdir/a >> setups"]}
    workdir(node, source, **keys).prepare()
    started = node.start()
    assert node.notes() == []
    write(node.home / "workdir/used/result", "result")
    (node.home / "workdir/linked").rename(tmp_path / "elsewhere")
    (node.home / "workdir/linked").symlink_to(tmp_path / "elsewhere")
    shutil.rmtree(source)
    write(source / "a", "new\n")
    assert workdir(node, source, **keys).prepare().start == started
    assert sorted(contents(node.home / "workdir")) == [".", "a", "c", "linked", "used", "used/result"]
    assert (node.lines("setups"), node.lines("workdir/a"), os.listdir(tmp_path / "elsewhere")) == (
        ["a"],
        ["new"],
        ["file"],
    )


def test_a_workdir_is_still_mirrored_on_a_host_that_down_has_forgotten(node, source):
    workdir(node, source).prepare()
    node.session().call("forget_node")
    (source / "a").unlink()
    workdir(node, source).prepare()
    assert contents(node.home / "workdir") == contents(source)


@pytest.mark.parametrize("name", ["app", "app/a"])
def test_a_destination_that_is_the_source_itself_is_never_written(node, name):
    file = write(node.home / "app/a", "a\n")
    node.describe(file_mounts={f"~/{name}": str(node.home / name)}, **START)
    file.unlink()
    write(file, "edited since\n")
    node.prepare()
    node.start()
    assert node.lines("started") == ["edited since"]


@pytest.fixture
def host(lab, source):
    """With a first version delivered, and a larger one due."""
    with lab_node(lab) as node:
        node.host.as_root("mkdir /tmp/app && mount -t tmpfs -o size=8m,uid=4242 lab /tmp/app")
        node.describe(file_mounts={"/tmp/app": str(source)}).prepare()
        node.folder = node.host.root / "tmp/app"
        node.before = contents(node.folder, times=False)
        write(source / "a", random.Random(0).randbytes(6 << 20))
        write(source / "b", "new")
        yield node.describe(file_mounts={"/tmp/app": str(source)})


def test_a_full_disk_is_named_and_leaves_every_file_as_it_was(host, source):
    host.host.sh("head -c 4M /dev/zero > /tmp/app/other")
    failure = host.failure(host.prepare)
    assert (failure.summary, "No space left" in failure.output) == (
        "/tmp/app cannot be written: the disk is full",
        True,
    )
    host.host.sh("rm /tmp/app/other")
    until(lambda: contents(host.folder, times=False) == host.before)
    host.prepare()
    assert contents(host.folder) == contents(source)


def test_a_copy_needs_only_the_rights_that_rsync_does_and_names_what_it_cannot_read(lab, source, tmp_path):
    with lab_node(lab) as node:
        node.host.as_root("mkdir -p /tmp/mnt/source; chown tester /tmp/mnt/source")
        send_path(node.session(), Source(str(source), as_entry=True), Target("/tmp/mnt/"), Audience())
        assert contents(node.host.root / "tmp/mnt/source") == contents(source)
        node.host.as_root("mkdir -m 700 /tmp/mnt/source/closed")
        with pytest.raises(CallFailed, match="closed cannot be read there"):
            Download().run(node.session(), "/tmp/mnt/source/", str(tmp_path / "back"))
        assert (tmp_path / "back/a").exists()


@pytest.mark.long
def test_a_cut_link_is_named_and_what_lingers_of_its_transfer_gives_way(host, source, monkeypatch):
    send_large = Stage._send_large

    def cut_and_send(stage, name):
        host.host.block("tcp dport 22 quota over 2 mbytes drop")
        send_large(stage, name)

    with monkeypatch.context() as patch:
        patch.setattr(Stage, "_send_large", cut_and_send)
        patch.setattr("orchestrator.remote.ssh_connection._REPLY_SECONDS", 8)
        host.line().hang_up()
        failure = host.failure(host.prepare)
    assert (failure.cause, failure.summary) == (
        Cause.UNREACHABLE,
        "/tmp/app was not sent: the connection was lost in mid-transfer",
    )
    left = contents(host.folder, times=False)
    assert left.items() > host.before.items(), "only the stage should have come"
    host.host.signal("STOP", *host.host.processes("sshd"))  # So it never learns that we have gone.
    host.host.unblock()
    host.prepare()
    assert contents(host.folder) == contents(source)


@pytest.mark.long
def test_a_node_that_writes_slowly_is_not_taken_for_dead_but_one_that_hangs_is(lab, source, monkeypatch):
    monkeypatch.setattr("orchestrator.remote.transfer.exchange.SILENCE_SECONDS", 9)
    for number in range(160):
        write(source / str(number), bytes(10_000))
    with lab_node(lab, environment={"TAR_OPTIONS": '"--checkpoint=2 --checkpoint-action=sleep=1"'}) as node:
        node.host.sh("mkdir app")  # Or they would all come in one call, with no progress.
        mount(node, source).prepare()
        assert contents(node.home / "app") == contents(source)
        assert any(" of 163 files" in getattr(each, "line", "") for each in node.told)
        node.host.as_root("mount -t tmpfs lab /usr/local/bin")
        write(node.host.root / "usr/local/bin/tar", "#!/bin/sh\nexec sleep 100\n", 0o755)
        write(source / "a", "new")
        assert "silent" in node.failure(mount(node, source).prepare).summary
