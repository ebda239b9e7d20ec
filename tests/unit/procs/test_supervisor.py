import os
import signal
import subprocess
import sys

import pytest

from procs.supervisor import GIVE_UP
from tests.waiting import is_running

BEATING = """
import os, time
from procs.supervisor import Pulse
pulse = Pulse()
print(os.getpid(), flush=True)
while pulse.beat():
    time.sleep(0.05)
print("orphaned", flush=True)
"""


@pytest.fixture
def supervise():
    started = []

    def start(program):
        main = (
            "import sys; from procs.supervisor import Supervisor;"
            "sys.exit(Supervisor([sys.executable, '-c', sys.argv[1]], silence=2).run())"
        )
        started.append(subprocess.Popen([sys.executable, "-c", main, program], stdout=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.communicate()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_program_is_restarted(supervise, how):
    supervisor = supervise(BEATING)
    first = int(supervisor.stdout.readline())
    os.kill(first, how)
    assert int(supervisor.stdout.readline()) != first
    assert not is_running(first)


def test_stopping_the_supervisor_stops_the_program(supervise):
    supervisor = supervise(BEATING)
    pid = int(supervisor.stdout.readline())
    supervisor.terminate()
    assert supervisor.wait() == 0
    assert not is_running(pid)


def test_the_program_learns_that_its_supervisor_was_killed(supervise):
    supervisor = supervise(BEATING)
    supervisor.stdout.readline()
    supervisor.kill()
    assert supervisor.stdout.readline() == b"orphaned\n"


def test_a_program_that_gives_up_is_not_restarted(supervise):
    supervisor = supervise(f"print('ran'); raise SystemExit({GIVE_UP})")
    assert (supervisor.wait(), supervisor.stdout.read()) == (GIVE_UP, b"ran\n")
