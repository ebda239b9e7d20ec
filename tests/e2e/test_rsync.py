"""`rsync-up` and `rsync-down` beside Ray's own, on a cluster that Ray launched and rayfleet took over."""

import json
import os
import random
import subprocess

import pytest

from tests.lab.cluster import HEAD_START, Cluster
from tests.lab.hosts import HOME, UID
from tests.trees import TIMES, contents, entries, remove, write

# One process for all cases, as Ray's command takes seconds to load. The shell expands what it would.
BOTH = """
import json, os, subprocess, sys
from ray.scripts.scripts import cli
from orchestrator.cli.main import rayfleet
answers = os.fdopen(os.dup(1), "w")
for stream in (1, 2):
    os.dup2(os.open("said", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
for line in sys.stdin:
    program, verb, typed = json.loads(line)
    os.chdir(os.path.expanduser("~/play"))
    paths = subprocess.check_output(["bash", "-c", f"printf '%s\\\\0' {typed}"], text=True).split("\\0")[:-1]
    try:
        (cli if program == "ray" else rayfleet).main([verb, "../cluster.yaml", *paths], standalone_mode=False)
        print("true", file=answers, flush=True)
    except Exception as error:
        print(program, typed, repr(error), flush=True)
        print("false", file=answers, flush=True)
"""
FILES = ["a.txt", "b.txt", "a.pyc", "sub/c.txt", "sub/top", "top", "sub/x.env", "my file", "odd[1]"]
INSIDE = [
    *("src", "src/", "src/.", "src//", "src/sub/..", "src/sub/../", "src/sub", "src/a.txt", "src/a.pyc"),
    *(
        "src/my file",
        "src/link",
        "src/link/",
        "src/file-link",
        "src/empty",
        "src/empty/",
        "src/a.txt/",
        "missing",
    ),
]
TARGETS = ["new", "new/", "old", "old/", "old/.", "old/a.txt", "old/sub/..", "old-link", "new name", ""]
CASES = int(os.environ.get("RAYFLEET_TEST_SEEDS", "36"))


def local(path, dice):
    start = dice.choice(["", "./", "~/play/", "$PWD/", "../play/"])
    return f"{start or './' * (not path)}'{path}'"


def remote(path, dice):
    start = dice.choice(["play/", "./play/", "~/play/", f"{HOME}/play/", "~tester/play/"])
    return f"'{start}{path}'"


def cases():
    dice = random.Random(0)
    yield from (
        ("rsync-up", typed) for typed in ("src/a.txt '~'", "src/a.txt .", ". play/old", "src 'play/ol?'")
    )
    for source in ("src/*.txt", "src/*", "src/s*/", "src/s?b", "src/[ab].txt", "src/none*"):
        yield "rsync-down", f"'~/play/{source}' {dice.choice(['old', 'new', '.'])}"
    for _ in range(CASES):
        source, target = dice.choice(INSIDE), dice.choice(TARGETS)
        if dice.random() < 0.5 or source.endswith(".."):  # rsync fetches no path that ends so.
            yield "rsync-up", f"{local(source, dice)} {remote(target, dice)}"
        else:
            yield "rsync-down", f"{remote(source, dice)} {local(target, dice)}"


def lay_out(host):
    play = host.home / "play"
    for path in (play, host.home / "a.txt", host.home / "src"):
        if os.path.lexists(path):
            remove(path)
    for name in FILES:
        write(play / "src" / name, f"{name} of {host.name}", 0o640, TIMES[0] + len(host.name))
    write(play / "src/sub/.gitignore", "*.env\n")
    for name in ("a.txt", "extra", "sub/kept"):
        write(play / "old" / name, "was here", time=TIMES[2])
    (play / "src/empty").mkdir(mode=0o700)
    for name, target in {"src/link": "sub", "src/file-link": "a.txt", "old-link": "old"}.items():
        (play / name).symlink_to(target)
    for path in entries(play):
        os.lchown(path, UID, UID)


def left_on(host):
    """Folders get the time of their copying here, and so have none to compare."""
    places = (host.home / name for name in ("play", "a.txt", "src"))
    found = {
        (place.name, name): facts
        for place in places
        if place.exists()
        for name, facts in contents(place).items()
    }
    return {name: facts[:2] if facts[0] == "folder" else facts for name, facts in found.items()}


@pytest.mark.long
def test_a_takeover_brings_edits_and_then_both_commands_copy_alike(lab):
    cluster = Cluster(
        lab,
        0,
        {"chatty": False},
        file_mounts={"~/code": f"{HOME}/code"},
        rsync_exclude=["*.pyc", "/src/top"],
        rsync_filter=[".gitignore"],
        setup_commands=["echo setup >> setups"],
        head_setup_commands=[],
        head_start_ray_commands=[f"{HEAD_START} --autoscaling-config=~/ray_bootstrap_config.yaml"],
    )
    cluster.edit(auth=cluster.config["auth"] | {"ssh_private_key": f"{HOME}/key"})
    laptop, head = cluster.laptop, cluster.head
    laptop.write("code/version", "1")
    laptop.sh("ray up -y cluster.yaml")
    raylet = head.raylet()
    laptop.write("code/version", "2")
    lab.lighten()
    assert "`ray up`" in cluster.rayfleet("status", expect=1).stderr
    assert [each["action"] for each in json.loads(cluster.rayfleet("plan", "--json").stdout)["changes"]] == [
        "take-over"
    ]
    cluster.up()
    assert (head.read("code/version"), head.raylet(), head.read("setups")) == ("2", raylet, "setup\n")

    laptop.write("both.py", BOTH)
    both = subprocess.Popen(laptop.command("exec python both.py"), stdin=-1, stdout=-1, text=True)
    lab.started.append(both)

    def outcome(*command):
        for host in (laptop, head):
            lay_out(host)
        print(json.dumps(command), file=both.stdin, flush=True)
        return json.loads(both.stdout.readline()), left_on(laptop), left_on(head)

    outcomes = {case: (outcome("ray", *case), outcome("rayfleet", *case)) for case in cases()}
    assert sum(rays[0] for rays, _ in outcomes.values()) > len(outcomes) / 2
    for case, (rays, ours) in outcomes.items():
        assert ours == rays if rays[0] else not ours[0], case
