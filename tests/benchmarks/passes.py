"""CPU time of the coordinator's passes at 1,000 nodes, in this build and in the first release."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "f07c194"
_PROJECT = Path(__file__).parents[2]


def measure(tree):
    """By situation, the seconds of each pass. The tree's own engine runs in its own simulator."""
    command = [sys.executable, Path(__file__).with_name("situations.py")]
    environment = os.environ | {"PYTHONPATH": str(tree), "PYTHONSAFEPATH": "1"}
    return json.loads(subprocess.check_output(command, cwd=tree, env=environment))


def main():
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(
            ["git", "archive", RELEASE, "orchestrator", "procs", "tests"], cwd=_PROJECT
        )
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        before, now = measure(released), measure(_PROJECT)
    for build in (before, now):
        build["all of these"] = [each for seconds in build.values() for each in seconds]
    print(
        f"| ms of CPU for a pass | Median | Worst | Median of {RELEASE} | Its worst |\n|---|---|---|---|---|"
    )
    for name in now:
        figures = (1000 * pick(build[name]) for build in (now, before) for pick in (statistics.median, max))
        print(f"| {name} | {' | '.join(f'{each:.1f}' for each in figures)} |", flush=True)
