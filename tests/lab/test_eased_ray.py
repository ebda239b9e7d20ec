"""What the lab does to Ray, so that many hosts fit on two cores, leaves it working."""

import pytest

from tests.lab.cluster import read_until
from tests.waiting import until

SLOW = """
import sys, time
if sys.argv[0].endswith(("/dashboard/agent.py", "/agent/main.py")):
    time.sleep(16)
"""
TASK = """
import os, ray
ray.init()
print(ray.get(ray.remote(runtime_env={"env_vars": {"WORD": "served"}})(lambda: os.environ["WORD"]).remote()))
"""
PRINTING = """
ray.get(ray.remote(lambda: print("from a worker")).remote())
import signal; signal.pause()
"""


@pytest.mark.slow
def test_a_raylet_outlives_late_agents_and_finds_them(lab):
    variables = {"PYTHONPATH": "/home/tester/site", "RAY_AUTH_MODE": "disabled", "LAB_STOCK_RAY": "1"}
    host = lab.host("slow", environment=variables)
    host.write("site/sitecustomize.py", SLOW)
    host.sh("ray start --head --include-dashboard=false --num-cpus=1")
    result = host.run("python -", TASK)
    assert result.stdout.strip() == "served", result.text


def test_helpers_start_when_they_have_work_and_agents_end_with_their_raylet(lab):
    host = lab.host("idle", environment={"RAY_AUTH_MODE": "disabled"})
    host.sh("ray start --head --include-dashboard=false --num-cpus=1")
    assert host.processes("ray::RuntimeEnvAgent") == {}
    driver = host.start(f"python -u - <<'END'\n{TASK}{PRINTING}END")
    read_until(driver, "served")
    read_until(driver, "from a worker")
    assert host.processes("ray::RuntimeEnvAgent")
    host.signal("KILL", host.raylet())
    until(lambda: not host.processes("/dashboard/agent.py"), "the idle agent to end")
