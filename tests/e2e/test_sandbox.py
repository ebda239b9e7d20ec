"""The sandbox and the demo, as an ordinary user."""

import re
import shlex

import pytest

from tests.lab.cluster import Sandbox
from tests.lab.hosts import PROJECT
from tests.waiting import until

DEMO = f"env DEMO_USES_PATH=1 {shlex.quote(str(PROJECT))}/scripts/demo"


@pytest.mark.long
@pytest.mark.parametrize(
    "variables", [{}, pytest.param({"LAB_STOCK_RAY": "1"}, marks=pytest.mark.slow)], ids=["eased", "stock"]
)
def test_the_demo_scales_up_and_down_beside_another_ray_and_leaves_nothing(lab, variables):
    laptop = lab.host("laptop", environment=variables)
    laptop.write(".ray/auth_token", "a" * 64)
    laptop.sh("ray start --head --include-dashboard=false --num-cpus=0")
    laptop.environment["RAY_ADDRESS"] = f"{laptop.ip}:6379"
    before = laptop.processes(), laptop.sh("cat /tmp/ray/ray_current_cluster; ls -AR")

    said = laptop.sh(DEMO)

    moments = [
        "the head and 0 worker nodes",
        "launching 2 nodes",
        "pi is about 3.1",
        ": 3 ready",
        ": 1 ready",
        "is down",
    ]
    assert re.search(".*".join(map(re.escape, moments)), said, re.DOTALL), said
    assert said.count("darts hit") == 3
    assert laptop.processes() == before[0]
    assert laptop.sh("cat /tmp/ray/ray_current_cluster; ls -AR") == before[1]
    assert laptop.sh("ls -A /tmp/rayfleet-*") == ""


@pytest.mark.light
def test_ctrl_c_in_the_demo_leaves_no_process(lab):
    laptop = lab.host("laptop")
    demo = laptop.start(f"exec setsid -w {DEMO}")
    until(lambda: len(laptop.processes("ray start")) + len(laptop.processes("/raylet/raylet ")) > 2)
    leader = min(
        pid for pid, command in laptop.processes("scripts/demo").items() if command.startswith("bash")
    )
    laptop.as_root(f"kill -INT -- -{leader}")
    said = demo.stdout.read()
    assert demo.wait() == 130, said
    assert "Traceback" not in said.replace("KeyboardInterrupt", "").partition("rayfleet down")[2]
    assert laptop.processes() == {}


@pytest.mark.light
def test_up_draws_a_live_table_on_a_terminal_and_exec_gets_one(lab):
    box = Sandbox(
        lab, {"worker": {"min_workers": 1}}, setup_commands=["printf '[red]a\\033[2Jb\\n'; sleep 3"]
    )
    in_terminal = "TERM=xterm COLUMNS=160 python -c 'import pty, sys; pty.spawn(sys.argv[1:])'"
    drawn = box.laptop.sh(f"{in_terminal} rayfleet up cluster.yaml")
    assert drawn.count("STATE") > 3
    assert "[red]ab" in drawn
    assert "\x1b[2J" not in drawn
    assert "box is ready: the head and 1 worker node" in drawn
    assert box.laptop.sh(
        f"{in_terminal} rayfleet exec cluster.yaml 'test -t 0 -a -t 1 && echo yes'"
    ).endswith("yes")
