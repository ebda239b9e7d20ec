"""The watchdog of a cloud's worker node, on a lab host with stand-ins for `sudo` and `shutdown`."""

import os

import pytest

from orchestrator.jobs.watchdog import give_word
from orchestrator.model.machines import Machine
from orchestrator.remote.session import Line, Session
from orchestrator.remote.ssh import Login, SshShell
from procs.worker import JobContext
from tests.lab.busy import make_busy
from tests.lab.hosts import USER
from tests.lab.power import install_stand_ins
from tests.reading import AWS, LOCAL, read
from tests.waiting import until

SETTINGS = {"orphan_minutes": 0.03, "busy_cpu_percent": 3}
HOLDERS = {
    "raylet": "cp /bin/sleep raylet; exec ./raylet 200",
    "gpu": "touch gpu-is-busy; exec sleep 200",
}


@pytest.fixture
def word(shared_lab):
    """Gives a host the coordinator's word."""

    def give(host, provider=AWS, is_head=False, **settings):
        login = Login(host.ip, 22, USER, (str(host.home / "key"),), True)
        machine, line = Machine("i-1", "t", host.ip, is_head), Line(lambda keys: SshShell(login))
        spec = read(provider=provider, rayfleet=SETTINGS | settings).spec
        with shared_lab.inside():
            try:
                return give_word(Session(spec, machine.host, line, (), JobContext())).obstacle
            finally:
                line.hang_up()

    return give


@pytest.fixture
def new_host(shared_lab):
    def make(busybox=False, **options):
        host = shared_lab.host(f"h{len(shared_lab.hosts)}", busybox=busybox)
        host.write("key", shared_lab.private_key)
        install_stand_ins(host, **options)
        return host

    return make


def let_a_period_pass(new_host, word):
    """Until a watchdog that began later, and has twice as long, has powered its host off."""
    control = new_host()
    assert word(control, orphan_minutes=0.06) == ""
    until(lambda: control.read("powered-off"))


def test_it_powers_off_only_once_there_is_no_raylet_and_nothing_is_busy(new_host, word):
    hosts = {
        (name, busybox): new_host(busybox) for name in (*HOLDERS, "process") for busybox in (False, True)
    }
    for (name, _), host in hosts.items():
        if name == "process":
            make_busy(host)
        else:
            host.start(f"echo; {HOLDERS[name]}").stdout.readline()
            until(lambda host=host: host.processes(" 200"))
        word(host)
    let_a_period_pass(new_host, word)
    assert [name for name, host in hosts.items() if host.read("powered-off")] == []
    for host in hosts.values():
        host.sh("rm -f gpu-is-busy")
        host.signal("TERM", *host.processes(" 200"), *host.processes("busy.py"))
    for host in hosts.values():
        assert until(lambda host=host: host.read("powered-off")).startswith("-h now\n")


def test_a_stray_process_keeps_it_for_busy_hold_minutes_at_most(new_host, word):
    host = new_host()
    host.start(HOLDERS["gpu"])
    word(host, busy_hold_minutes=0.03)
    until(lambda: host.read("powered-off"))


def test_a_host_with_no_shutdown_uses_poweroff(new_host, word):
    host = new_host(busybox=True)
    host.as_root("mv /usr/local/bin/shutdown /usr/local/bin/poweroff")
    assert word(host) == ""
    until(lambda: host.read("powered-off"))


def test_each_word_starts_the_time_again_and_one_watchdog_runs(new_host, word):
    host, control = new_host(), new_host()
    word(host, orphan_minutes=0.15)
    word(control, orphan_minutes=0.2)
    until(lambda: word(host, orphan_minutes=0.15) or control.read("powered-off"))
    assert host.read("powered-off") == ""
    until(lambda: len(host.processes("watchdog.sh")) == 1)


def test_never_a_private_host_a_sandbox_or_a_head_and_null_ends_it(new_host, word):
    host = new_host()
    assert [word(host, LOCAL), word(host, {"type": "sandbox"}), word(host, is_head=True)] == [""] * 3
    assert not os.path.exists(host.home / ".rayfleet")
    word(host, orphan_minutes=0.1)
    until(lambda: host.processes("watchdog.sh"))
    word(host, orphan_minutes=None)
    until(lambda: not host.processes("watchdog.sh"))
    assert host.read("powered-off") == ""


def test_a_node_that_may_not_power_off_says_why(new_host, word):
    assert word(new_host(allowed=False)) == "`sudo -n shutdown` is not allowed there"
