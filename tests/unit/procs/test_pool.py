import os
import pickle
import queue
import signal
import subprocess
import sys

import psutil
import pytest

from procs.child import Child
from procs.messages import Done, Failed, ProcessLost, Progress, Shared
from procs.pool import Limits, Pool
from tests.unit.procs.handlers import Counted
from tests.waiting import is_running, until


class Owner:
    def __init__(self, size, factory="make", **limits):
        self.events, self.seen = queue.SimpleQueue(), []
        self.pool = Pool(
            f"tests.unit.procs.handlers:{factory}",
            size=size,
            on_event=self.events.put,
            limits=Limits(**limits),
        )

    def next(self, kind, job_id=None):
        while True:
            for event in self.seen:
                if isinstance(event, kind) and (job_id is None or event.job_id == job_id):
                    self.seen.remove(event)
                    return event
            self.seen.append(self.events.get(timeout=60))

    def run(self, *job, key=None):
        self.pool.submit("run", job, key=key)
        return self.next(Done, "run").value

    def begin(self, job_id, *job, **options):
        self.pool.submit(job_id, job, **options)
        return self.next(Progress, job_id).value


@pytest.fixture
def owner():
    owners = []

    def make(*args, **kwargs):
        owners.append(Owner(*args, **kwargs))
        return owners[-1]

    yield make
    for each in owners:
        each.pool.close()


def test_one_process_carries_many_waiting_jobs(owner, tmp_path):
    one = owner(1)
    pids = {one.begin(str(n), "wait_for", tmp_path / "go") for n in range(200)}
    (tmp_path / "go").touch()
    assert {one.next(Done, str(n)).value for n in range(200)} == pids
    assert len(pids) == 1


def test_the_garbage_of_past_jobs_does_not_pile_up(owner):
    one = owner(1)
    assert max(one.run("leave_a_cycle") for _ in range(1000)) < 200


def test_jobs_without_a_key_wait_for_a_replaced_process_but_leave_one_that_keeps_dying(owner):
    two = owner(2)
    first, other = two.run("pid", key="a"), two.run("pid", key="b")
    assert two.run("pid") == first
    os.kill(first, signal.SIGKILL)
    two.next(ProcessLost)
    assert two.run("pid") == two.run("pid", key="a")
    two.pool.submit("poison", ("die",), key="a")
    two.next(Failed, "poison")
    assert two.run("pid") == other


def test_a_process_starts_only_when_a_key_needs_it(owner):
    four = owner(4)
    first = {four.begin(str(n), "ignore_cancel") for n in range(3)} | {four.run("pid", key="a")}
    assert len(first) == 1
    second = four.run("pid", key="b")
    assert {each.pid for each in four.pool.processes()} == first | {second}


def test_a_key_stays_on_its_process_and_keys_are_spread(owner):
    two = owner(2)
    first = {key: two.run("pid", key=key) for key in "abcd"}
    assert {key: two.run("pid", key=key) for key in "dbca"} == first
    assert sorted(list(first.values()).count(pid) for pid in set(first.values())) == [2, 2]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_only_the_jobs_of_a_lost_process_are_sent_again(owner, tmp_path, how):
    two = owner(2, silence=2)
    victim = two.begin("a", "wait_for", tmp_path / "go", key="a")
    bystander = two.begin("b", "wait_for", tmp_path / "go", key="b")
    os.kill(victim, how)
    lost = two.next(ProcessLost)
    assert (lost.pid, lost.jobs) == (victim, 1)
    assert ("silent" if how == signal.SIGSTOP else "signal 9") in lost.detail
    (tmp_path / "go").touch()
    assert two.next(Done, "a").value not in (victim, bystander)
    assert two.next(Done, "b").value == bystander
    assert not [event for event in two.seen if event.job_id == "b"]
    assert not is_running(victim)


def test_a_process_killed_while_idle_is_replaced_and_its_children_die(owner):
    one = owner(1)
    pid, child = one.run("start_child")
    os.kill(pid, signal.SIGKILL)
    assert one.run("pid") != pid
    until(lambda: not is_running(child))


def test_half_a_message_with_the_lock_held_blocks_nothing(owner, tmp_path):
    assert owner(1).run("die_mid_message", tmp_path / "once") == "second run"


def test_a_frozen_process_with_a_full_pipe_holds_up_no_other(owner):
    two = owner(2, silence=600)
    frozen = two.run("pid", key="a")
    os.kill(frozen, signal.SIGSTOP)
    two.pool.submit("big", ("size", b"x" * 5_000_000), key="a")
    assert two.run("pid", key="b") != frozen
    os.kill(frozen, signal.SIGCONT)
    assert two.next(Done, "big").value == 5_000_000


def test_a_job_that_kills_its_process_is_given_up(owner):
    one = owner(1, sends=2)
    one.pool.submit("poison", ("die",))
    failed = one.next(Failed)
    assert (failed.cause, "died 2 times" in failed.detail) == ("lost", True)
    assert one.run("size", "abc") == 3


@pytest.mark.parametrize(("job", "text"), [("fail", "ValueError: no such thing"), ("unpicklable", "pickle")])
def test_an_error_is_a_value_and_the_process_lives(owner, job, text):
    one = owner(1)
    pid = one.run("pid")
    one.pool.submit("job", (job,))
    assert text in one.next(Failed).detail
    assert one.run("pid") == pid


def test_cancel_unwinds_the_job_and_reports_nothing(owner, tmp_path):
    one = owner(1)
    pid = one.begin("a", "wait_for", tmp_path / "go")
    one.pool.cancel("a")
    until((tmp_path / "go.left").exists)
    assert one.run("pid") == pid
    assert one.seen == []


def test_a_job_stuck_past_its_deadline_fails_and_costs_its_process(owner):
    one = owner(1, cancel_grace=0.2)
    one.run("pid")
    pid = one.begin("stuck", "ignore_cancel", timeout=1)
    assert one.next(Failed).cause == "deadline"
    assert one.next(ProcessLost) == ProcessLost(pid, "did not give up a cancelled job", 0)


def test_a_process_that_cannot_start_fails_its_jobs(owner):
    one = owner(1, factory="broken", sends=2)
    one.pool.submit("job", ("pid",))
    assert "status 1" in one.next(Failed).detail


def test_replacing_processes_leaks_no_descriptors(owner):
    one = owner(1, longest_backoff=0)
    pid = one.run("pid")
    before = psutil.Process().num_fds()
    for _ in range(4):
        os.kill(pid, signal.SIGKILL)
        one.next(ProcessLost)
        pid = one.run("pid")
    until(lambda: psutil.Process().num_fds() <= before)


def test_worker_processes_and_their_children_exit_quietly_with_their_owner(capfd):
    program = """
import time
from procs.pool import Pool
pool = Pool("tests.unit.procs.handlers:make", size=1, on_event=lambda event: print(*event.value, flush=True))
pool.submit("job", ("start_child",))
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        pids = [int(word) for word in process.stdout.readline().split()]
        family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.kill()
    assert len(pids) == 2
    assert set(pids) <= set(family)
    until(lambda: not any(map(is_running, family)))
    assert capfd.readouterr().err == ""


def test_what_is_shared_goes_to_each_process_once_and_not_with_each_job(owner, monkeypatch):
    two, sent, send = owner(2), [], Child.send
    monkeypatch.setattr(Child, "send", lambda child, order: (sent.append(order), send(child, order)))
    two.pool.share("text", Counted(text := "x" * 100_000))
    assert {two.run("read_shared", Shared("text"), key=str(n)) for n in range(20)} == {(text, 1)}
    assert sum(len(pickle.dumps(order)) for order in sent) // len(text) == 2


def test_a_job_that_is_sent_again_gets_what_was_shared_when_it_was_submitted(owner, tmp_path):
    one = owner(1)
    for text in ("old", "new"):
        one.pool.share("text", Counted(text))
        pid = one.begin(text, "read_shared", Shared("text"), tmp_path / "go")
    os.kill(pid, signal.SIGKILL)
    one.next(ProcessLost)
    (tmp_path / "go").touch()
    assert [one.next(Done, text).value[0] for text in ("old", "new")] == ["old", "new"]
    assert one.run("read_shared", Shared("text"))[0] == "new"


def test_a_job_that_names_what_was_never_shared_fails_alone(owner):
    one = owner(1)
    pid = one.run("pid")
    one.pool.submit("bad", ("read_shared", Shared("text")))
    assert "KeyError: 'text'" in one.next(Failed, "bad").detail
    assert one.run("pid") == pid


def test_the_first_process_can_start_before_its_job_and_before_the_size_is_known(owner):
    early = owner(1)
    early.pool.start_early()
    (first,) = until(early.pool.processes)
    early.pool.grow(2)
    pids = [early.run("pid", key=key) for key in "abc"]
    assert pids[0] == pids[2] == first.pid != pids[1]
