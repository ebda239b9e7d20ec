import os
import random
import tracemalloc

import pytest

from orchestrator.content import scan
from orchestrator.content.meter import Meter
from orchestrator.content.pruning import prune
from orchestrator.content.scan import Source, mount_digest, take_snapshot
from orchestrator.content.store import Store
from tests.trees import change, write


@pytest.fixture
def store(tmp_path):
    with Store.at(tmp_path / "store") as store:
        yield store


@pytest.fixture
def source(tmp_path):
    write(tmp_path / "source/a", "one")
    return tmp_path / "source"


def take(store, source, meter=None):
    return take_snapshot(store, Source(str(source), is_mount=True), meter)


def test_the_digest_follows_content_names_and_modes_but_not_times(store, source):
    file, seen = source / "a", [mount_digest(take(store, source))]
    os.utime(file, (1, 1))
    assert mount_digest(take(store, source)) == seen[0]
    for each in (lambda: write(file, "two"), lambda: file.chmod(0o700), lambda: file.rename(source / "b")):
        each()
        seen.append(mount_digest(take(store, source)))
    assert len(set(seen)) == 4


@pytest.mark.parametrize("seed", range(5))
def test_a_snapshot_that_reuses_the_last_equals_one_that_reads_all(
    store, source, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(scan, "_SETTLED_NS", 30_000_000)
    dice = random.Random(seed)
    for number in range(15):
        change(source, dice)
        with Store.at(tmp_path / str(number)) as empty:
            assert take(store, source).id == take(empty, source).id


def test_a_file_is_read_again_only_if_it_was_touched_or_was_too_new_to_tell(store, source, monkeypatch):
    def files_read():
        take(store, source, meter := Meter())
        return meter.files

    write(source / "in/b", "two")
    assert (files_read(), files_read()) == (2, 2)
    monkeypatch.setattr(scan, "_SETTLED_NS", -(10**9))
    assert (files_read(), files_read()) == (2, 0)
    write(source / "in/b", "three")
    assert files_read() == 1


def test_a_store_lets_go_of_a_large_file_that_was_deleted(store, source):
    def pieces_after_a_round():
        prune(store, [Source(str(source), is_mount=True).ref])
        take(store, source)
        return len(list(store.root.glob("pieces/*")))

    write(source / "large", random.Random(0).randbytes(20 << 20))
    kept = pieces_after_a_round()
    (source / "large").unlink()
    assert (kept > 0, pieces_after_a_round(), pieces_after_a_round()) == (True, kept, 0)


def test_folders_past_the_limit_of_depth_are_refused_by_name(store, source):
    (source / ("d/" * 200)).mkdir(parents=True)
    take(store, source)
    (source / ("d/" * 201)).mkdir()
    with pytest.raises(OSError, match="over 200 folders deep"):
        take(store, source)


def test_a_large_file_is_never_held_in_memory(store, source):
    with (source / "large").open("wb") as file:
        for number in range(48):
            file.write(random.Random(number).randbytes(1 << 20))
    tracemalloc.start()
    try:
        take(store, source)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_one_edit_in_a_directory_of_many_files_makes_few_new_bytes(store, source):
    for number in range(20_000):
        (source / f"file-{number}").write_text(str(number))
    before = take(store, source)
    write(source / "file-7", "edited")
    new = set(take(store, source).objects(before)) - set(before.objects())
    assert before.top.pieces
    assert sum(len(store.packed(each).data) for each in new) < 500_000


def test_progress_is_shown_after_two_seconds_with_files_bytes_and_rate():
    shown, clock = [], [0.0]
    meter = Meter("~/app", shown.append, lambda: clock[0])
    meter.expect(5000, 256_000_000)
    for clock[0] in (1.9, 2.0, 2.1, 4.0):
        meter.add(500, 25_000_000)
    assert shown == [
        "~/app: 25 MB/s, 50 MB of 256 MB, 1000 of 5000 files",
        "~/app: 25 MB/s, 100 MB of 256 MB, 2000 of 5000 files",
    ]
