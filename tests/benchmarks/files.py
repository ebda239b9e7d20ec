"""Moving files, beside tuned stock Ray and rsync. Hosts and sshd are real; worker raylets are stand-ins."""

import os
import random
import statistics
import subprocess
import time

from tests.lab.hosts import UID, USER, why_unavailable
from tests.load import timeline
from tests.load.meter import Meter
from tests.load.scenario import UP_COMMANDS, Scenario
from tests.load.stage import Stage
from tests.waiting import until

MB = 10**6
RUNS, MORE_RUNS = 3, 5
STOCK = "ray-v1-tuned"
RSYNC = "rsync -a -e 'ssh -i key -o StrictHostKeyChecking=no'"


def stage_for(launcher, nodes, megabytes=0, small_files=0, **settings):
    stage = Stage(Scenario(launcher, "local", nodes, setup=0, mount_mb=0))
    stage.describe(nodes, 60)
    if settings:
        stage.user.edit(rayfleet=settings)
    with (stage.user.laptop.home / "mounted/data").open("wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(MB))
    make_files(stage.user.laptop.home / "mounted", small_files)
    return stage


def make_files(root, count):
    """Source text of about 1 kB each, 100 to a folder."""
    dice = random.Random(0)
    for number in range(count):
        path = root / f"package{number // 3000}/part{number // 100}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{dice.randrange(999)} = {dice.random()}\n" for _ in range(30)))
    subprocess.run(["chown", "-R", f"{UID}:{UID}", root], check=True)


def traffic(host):
    """Megabytes in and out, headers included."""
    fields = next(
        line for line in (host.root / "proc/1/net/dev").read_text().splitlines() if "eth0" in line
    ).split()
    return int(fields[1]) / MB, int(fields[9]) / MB


def timed(stage, command, until_also=lambda: True):
    """Seconds, and the traffic of each machine meanwhile."""
    hosts = [stage.user.laptop, *stage.hosts]
    before, began = [traffic(host) for host in hosts], time.time()
    process = stage.begin_up(command)
    assert process.wait() == 0, stage.user.laptop.read("up.log")[-3000:]
    until(until_also, seconds=900)
    seconds = time.time() - began
    return seconds, *(
        [now - was for now, was in zip(traffic(h), b, strict=True)]
        for h, b in zip(hosts, before, strict=True)
    )


def up(stage):
    """Until the last worker node has joined, which is after `ray up` has returned."""
    command = UP_COMMANDS[stage.scenario.launcher]
    return timed(stage, command, lambda: all(timeline.count(host, "joined") for host in stage.workers))


def spread(values, unit="s"):
    return f"{statistics.median(values):.1f} {unit} ({min(values):.1f} to {max(values):.1f})"


def edit(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def launches(nodes=8, launchers=("rayfleet", STOCK), runs=RUNS, link=""):
    found = {launcher: [] for launcher in launchers}
    for launcher in launchers * runs:
        with stage_for(launcher, nodes, 256, 5000) as stage:
            for host in stage.hosts if link else ():
                host.as_root(f"tc qdisc add dev eth0 root tbf rate {link} burst 256kb latency 50ms")
            seconds, _, head, *_ = up(stage)
            found[launcher].append((seconds, head[1] / 256))
            assert all(host.sh("find mounted -type f | wc -l") == "5001" for host in stage.hosts)
    for launcher, results in found.items():
        seconds, copies = zip(*results, strict=True)
        print(f"up, {nodes} nodes {link}, {launcher}: {spread(seconds)}, head: {spread(copies, 'copies')}")


def updates():
    for launcher in ("rayfleet", STOCK):
        with stage_for(launcher, 1, 256, 5000) as stage:
            up(stage)
            results = []
            for number in range(MORE_RUNS):
                edit(stage.user.laptop.home / "mounted/data", (number + 1) * 40 * MB, b"edited")
                seconds, laptop, *_ = timed(stage, f"{UP_COMMANDS[launcher]} --no-restart")
                results.append((seconds, laptop[1]))
            have = sum(
                host.sh("grep -aoc edited mounted/data || true") == str(MORE_RUNS) for host in stage.hosts
            )
            seconds, sent = zip(*results, strict=True)
            print(f"6 bytes, {launcher}: {spread(seconds)}, {spread(sent, 'MB')} up; on {have} of 2 nodes")


def syncs():
    with stage_for("rayfleet", 8, workdir="project") as stage:
        laptop, other = stage.user.laptop, stage.lab.host("other", chatty=False)
        make_files(laptop.home / "project", 100_000)
        print(f"100,000 files, up with 8 nodes: {up(stage)[0]:.1f} s")
        rsync, file = f"{RSYNC} project/ {USER}@{other.ip}:", "package0/part0/file0.py"
        ours, again, whole, received = [], [], [], []
        for number in range(MORE_RUNS):
            other.sh("rm -rf copy")
            whole.append(timed(stage, f"{rsync}copy/")[0])
            edit(laptop.home / "project" / file, 0, f"edit_{number}".encode())
            seconds, _, *nodes = timed(stage, "rayfleet sync cluster.yaml")
            assert all(host.read(f"workdir/{file}").startswith(f"edit_{number}") for host in stage.hosts)
            ours.append(seconds)
            received.append(max(map(sum, nodes[1:])) * 1000)
            again.append(timed(stage, f"{rsync}copy/")[0])
        print(f"one line, sync to the head and 8 nodes: {spread(ours)}, {spread(received, 'kB')} a node")
        print(f"rsync -a to one host: {spread(again)} for that line, {spread(whole)} for the whole tree")


def growth():
    peak = "/usr/bin/python3 -c 'import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); "
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss // 1024)'"
    for megabytes, files in ((200, 0), (2000, 0), (0, 10_000), (0, 100_000)):
        with stage_for("rayfleet", 1, megabytes, files) as stage:
            seconds = timed(stage, f"{peak} {UP_COMMANDS['rayfleet']}")[0]
            statuses = ((folder / "status").read_text() for _, folder in Meter(stage).processes())
            on_head = max(int(text.partition("VmHWM:")[2].split()[0]) for text in statuses) // 1024
            here = stage.user.laptop.read("up.log").split()[-1]
            print(
                f"up, {megabytes} MB and {files} files: {seconds:.1f} s; "
                f"at most {here} MB here, {on_head} MB on the head"
            )


def main():
    if reason := why_unavailable():
        raise SystemExit(reason)
    launches()
    launches(runs=1, link="200mbit")
    launches(32, ("rayfleet",), 1)
    updates()
    syncs()
    growth()
