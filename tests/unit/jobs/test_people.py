from orchestrator.jobs.people import Process, people_among, started_by

PTS, CONSOLE = 136, 4


def table(*rows):
    """Each row is a PID, its parent, its session, its terminal and its command."""
    return {
        str(pid): Process(
            str(pid), str(parent), str(session), terminal, "1", 99, 5, command.split()[0], command
        )
        for pid, parent, session, terminal, command in rows
    }


IDLE = [
    (1, 0, 1, 0, "systemd"),
    (2, 1, 2, CONSOLE, "agetty tty1"),
    (3, 1, 3, 0, "containerd-shim -id ray"),
    (4, 3, 4, PTS, "bash /entrypoint.sh"),
    (5, 4, 4, PTS, "tail -f /dev/null"),
    (6, 1, 6, 0, "tmux: server"),
    (7, 6, 7, PTS, "bash"),
]


def test_a_console_a_containers_own_terminal_and_an_empty_tmux_are_nobody():
    assert list(people_among(table(*IDLE))) == []
    assert list(people_among(table((1, 0, 1, PTS, "tini -- bash"), (9, 1, 1, PTS, "tail -f x")))) == []


def test_other_ways_in_than_sshd_are_logins_and_a_command_keeps_its_secrets():
    rows = (8, 1, 8, 0, "ssm-session-wor"), (9, 8, 9, PTS, "sh"), (10, 7, 7, PTS, "train --token hunter2")
    assert list(people_among(table(*IDLE, *rows))) == [
        "somebody is logged in through ssm-session-wor",
        "PID 10 (train --token ***) runs in a terminal",
    ]


def test_what_runs_under_sudo_or_in_a_container_is_measured_and_the_systems_own_is_not():
    rows = (8, 1, 8, 0, "sudo nohup x"), (9, 8, 8, 0, "x"), (10, 9, 8, 0, "y"), (11, 1, 11, 0, "apt upgrade")
    found = started_by(table(*IDLE, *rows), ("sudo", "containerd-shim"))
    assert {each.pid for each in found.values()} == {4, 5, 9, 10}
