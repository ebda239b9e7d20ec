"""The lab's own guard against Ray's limit on its agents' start."""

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


def test_a_raylet_outlives_late_agents_and_finds_them(lab):
    host = lab.host("slow", environment={"PYTHONPATH": "/home/tester/site", "RAY_AUTH_MODE": "disabled"})
    host.write("site/sitecustomize.py", SLOW)
    host.sh("ray start --head --include-dashboard=false --num-cpus=1 --dashboard-agent-listen-port=0")
    result = host.run("python -", TASK)
    assert result.stdout.strip() == "served", result.text
