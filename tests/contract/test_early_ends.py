"""Whatever ends a command early, its last lines say what still bills. The real command, and no hosts."""

import signal
import subprocess
import sys

import pytest
import yaml

from tests.clouds.files import cluster_file
from tests.lab.cluster import read_until

pytestmark = pytest.mark.parametrize("kind", ["gcp"])
FAULTY = "import orchestrator.launcher.up as u, orchestrator.__main__ as m; u._Up._on_head = None; m.main()"


@pytest.fixture
def rayfleet(bare_cloud, tmp_path):
    (tmp_path / "my file.yaml").write_text(yaml.safe_dump(cluster_file(bare_cloud)))
    started = []

    def start(verb, *arguments, program=("-m", "orchestrator")):
        command = [sys.executable, *program, verb, "my file.yaml", "-n", "other", *arguments]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, **streams))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ending(process):
    return process.stdout.read().splitlines()[-1], process.wait()


def test_a_signal_an_error_and_a_fault_of_ours_all_end_with_the_bill(rayfleet, bare_cloud):
    crashed = rayfleet("up", "-y", program=("-c", FAULTY))
    read_until(crashed, "TypeError")
    (head,) = bare_cloud.running()
    bill = (
        f"warning: 1 machine still running: {head.id} (the head). "
        "That costs money until `rayfleet down 'my file.yaml' -n other`"
    )
    assert ending(crashed) == (bill, 1)
    assert ending(rayfleet("exec", "--stop", "true")) == (bill, 1)
    for verb, number, status in (("up", signal.SIGINT, 130), ("down", signal.SIGTERM, -signal.SIGTERM)):
        process = rayfleet(verb, "-y")
        read_until(process, "connecting to the head" if verb == "up" else "taking down")
        bare_cloud.denied = {bare_cloud.list_call}  # The last listing must do.
        process.send_signal(number)
        assert ending(process) == (bill, status)
        bare_cloud.denied = set()
