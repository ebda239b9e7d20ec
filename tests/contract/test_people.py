"""What a real host's logins and terminals tell autostop."""

import contextlib

import pytest

from orchestrator.jobs import people
from orchestrator.launcher.head import Head
from tests.contract.nodes import lab_node
from tests.lab.hosts import USER
from tests.waiting import until


@pytest.mark.parametrize("options", [{}, {"shell": "fish"}, {"busybox": True}], ids=str)
def test_a_person_is_seen_and_our_own_connections_are_not(lab, options, monkeypatch):
    monkeypatch.setattr(people, "_FIRST_CALL_SECONDS", 0.5)
    with lab_node(lab, **options) as node:
        node.describe(rayfleet={"autostop_minutes": 1}).prepare()
        session, laptop = node.session(), lab.host("laptop")
        laptop.write("key", lab.private_key)

        def seen():
            return people.find_use(session).people

        first = people.find_use(session)
        assert first.people == ()
        for flags, command in (("", "sleep 60"), ("-tt", ""), ("-N", "")):
            ssh = f"exec ssh {flags} -i key -o StrictHostKeyChecking=no {USER}@{node.host.ip} {command}"
            laptop.start(f"sleep 60 | ({ssh}) >/dev/null 2>&1")
            until(lambda: f"{USER} is logged in" in seen())
            laptop.signal("KILL", *laptop.processes("ssh "))
            until(lambda: not seen())

        with contextlib.closing(Head(node.session())) as head:
            head.write(head.files.deployment, node.deployment.model_dump_json().encode())
            head.use("rsync-up")
            until(lambda: seen() == ("`rayfleet rsync-up` is running",))
        until(lambda: not seen())
        assert people.find_use(session).last_visit != first.last_visit


def test_a_job_in_a_detached_terminal_is_seen_and_the_shell_that_it_leaves_is_not(lab):
    with lab_node(lab) as node:
        session = node.session()
        node.host.sh("tmux new -d 'sleep 300; exec bash'; setsid -f sleep 301 >/dev/null 2>&1")
        (job,) = until(lambda: [each for each in people.find_use(session).people if "(sleep 300)" in each])
        node.host.signal("KILL", job.split()[1])
        until(lambda: not people.find_use(session).people)
        assert node.host.sh("tmux ls")
