"""Money and autostop, on an emulated cloud with real Ray."""

import json
import time

import pytest

from tests.clouds.files import HEAD, WORKER, cluster_file
from tests.e2e.test_clouds import LIGHT, launcher, once_on
from tests.e2e.test_containers import with_containers
from tests.lab import older_ray
from tests.lab.cluster import Sandbox, read_until
from tests.lab.hosts import WITH_EXTRAS
from tests.waiting import until

MINUTES = 0.1
SLEEPER = """
import os, time, ray
ray.init()
print("connected", flush=True)
while not os.path.exists("done"):
    time.sleep(0.2)
"""
SERVE = """
import ray.data
from ray import serve
assert ray.data.range(4).count() == 4  # It leaves actors of its own behind.
serve.start(proxy_location="Disabled")
serve.run(serve.deployment(lambda: "hello", name="greeter", ray_actor_options={"num_cpus": 0}).bind())
"""
FRACTIONS = """
import ray
ray.init()
@ray.remote(num_gpus=0.6, num_cpus=0)
class Model:
    def ping(self): pass
models = [Model.remote() for _ in range(2)]
ray.get([each.ping.remote() for each in models])
models.append(Model.remote())
ray.get(models[-1].ping.remote(), timeout=120)
"""
MANY_WORKERS = """
import os, time, ray
ray.init()
@ray.remote
def meet(n):
    os.makedirs(f"/tmp/met/{n}")
    while len(os.listdir("/tmp/met")) < 32:
        time.sleep(0.5)
ray.get([meet.remote(n) for n in range(32)])
print("ran", flush=True)
time.sleep(600)
"""


def stays_up_only_for(user, words):
    """For twice the time after which it would go."""

    def is_the_holder():
        held_by = user.peek()["autostop"]["held_by"]
        return held_by and all(words in each for each in held_by)

    until(is_the_holder, f"{words!r} to be all that keeps the cluster")
    time.sleep(2 * MINUTES * 60)
    assert not user.peek()["is_closing"]
    assert words in user.rayfleet("status").stdout


@once_on("aws")
@pytest.mark.light
@pytest.mark.long
def test_money_is_in_view_and_the_cluster_stays_for_its_users_and_then_goes_by_itself(cloud):
    settings = {"prices": {HEAD: 36}, "metrics_port": 9090}
    user = launcher(cloud, cluster_file(cloud, 1, provider={"cache_stopped_nodes": False}, **LIGHT))
    user.edit(rayfleet=settings | {"max_hourly_cost": 36.01})
    price = {"aws": "36.10", "gcp": "36.09"}[cloud.kind]
    assert f"the minimum of worker nodes cost ${price} an hour" in user.up(expect=2)
    assert cloud.instances() == []

    user.edit(rayfleet=settings)
    assert f"cost: ${price} an hour at the minimum" in user.rayfleet("plan").stdout
    # The price comes only once the coordinator has launched the worker node without it.
    cloud.hooks[cloud.price_call].append(lambda: until(lambda: len(cloud.instances()) == 2, seconds=300))
    assert f"cost: ${price} an hour at the minimum" in user.up()
    cloud.hooks.clear()
    first = user.status()
    head = cloud.hosts[first["nodes"][0]["id"]]
    head.signal("KILL", first["coordinator"]["pid"])
    later = until(
        lambda: (
            (s := user.status())["coordinator"]["pid"] != first["coordinator"]["pid"] and s["is_listed"] and s
        )
    )
    assert first["cost"]["hourly"] == pytest.approx(float(price), abs=0.006)
    assert later["cost"]["total"] == pytest.approx(
        first["cost"]["total"] + (later["time"] - first["time"]) * float(price) / 3600, abs=0.002
    )
    report = json.loads(user.rayfleet("cost", "--json").stdout)
    assert (report["node_types"][WORKER]["starting"]["total"] > 0, bool(report["history"])) == (True, True)
    assert "dollars an hour" in user.rayfleet("cost").stdout
    metrics = head.sh(
        "python -c 'import urllib.request as u; print(u.urlopen(\"http://127.0.0.1:9090\").read())'"
    )
    assert "} 36.09" in metrics.partition("rayfleet_hourly_cost_dollars{")[2][:90]
    assert "rayfleet_cost_dollars_total{" in metrics

    head.write("sleeper.py", SLEEPER)
    driver = head.start("exec python sleeper.py")
    read_until(driver, "connected")
    user.edit(rayfleet=user.config["rayfleet"] | {"autostop_minutes": MINUTES})
    assert "takes itself down after 0.1 min" in user.up()
    stays_up_only_for(user, "sleeper.py")

    user.laptop.start(
        "rayfleet status --watch cluster.yaml >/dev/null & rayfleet logs -f cluster.yaml >/dev/null"
    )
    until(lambda: head.processes("internal relay"))
    user.rayfleet("exec", "--tmux", "sleep 3000")
    head.write("done", "")
    stays_up_only_for(user, "(sleep 3000) runs in a terminal")

    user.laptop.power_off()
    head.signal("KILL", *(pid for pid, args in head.processes().items() if args == "sleep 3000"))
    until(lambda: not cloud.running(), "the cluster to take itself down", 120)
    assert cloud.instances() == []
    user.laptop.boot()
    said = user.rayfleet("status", expect=1).stderr
    assert ("autostop ended it at" in said and "when it had cost $" in said) == (cloud.kind == "aws"), said


@pytest.mark.slow
def test_a_serve_application_keeps_the_cluster_and_the_actors_of_rays_libraries_do_not(lab):
    types = {"head": {"resources": {"CPU": 2}}}
    box = Sandbox(
        lab,
        types,
        {"programs": WITH_EXTRAS},
        provider={"type": "sandbox", "dashboard": True},
        rayfleet={"autostop_minutes": 60},
    )
    box.up()
    box.rayfleet("exec", "python -", text_in=SERVE)
    box.rayfleet("exec", "ray job submit -- true")  # From here on the dashboard is a driver.
    box.edit(rayfleet={"autostop_minutes": MINUTES})
    box.up()
    stays_up_only_for(box, "ServeReplica:default:greeter")
    box.rayfleet("exec", "python -c 'import ray; from ray import serve; ray.init(); serve.shutdown()'")
    until(lambda: not box.laptop.ray_processes(), "the cluster to take itself down", 120)
    assert "is not running" in box.rayfleet("status", expect=1).stderr


@pytest.mark.light
def test_a_fraction_that_fits_on_no_one_device_gets_a_second_node_and_starts_there(lab):
    box = Sandbox(lab, {"gpu": {"resources": {"CPU": 1, "GPU": 2}}}, idle_timeout_minutes=5)
    box.up()
    box.rayfleet("exec", "python -", text_in=FRACTIONS)
    assert box.launched() == {"gpu": 2}


@pytest.mark.slow
def test_rays_waiting_workers_do_not_keep_a_large_node(lab):
    types = {"large": {"resources": {"CPU": 96}, "idle_timeout_s": 20}}
    box = Sandbox(lab, types, {"environment": {"LAB_STOCK_RAY": "1"}}, rayfleet={"busy_cpu_percent": 3})
    box.up()
    read_until(box.begin_python(MANY_WORKERS), "ran")
    until(lambda: len(box.laptop.processes("ray::IDLE")) >= 32)
    box.until_empty()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("where", ["docker", "ray-2.9"])
def test_autostop_sees_a_driver_and_then_nothing_in_a_container_and_on_an_older_ray(lab, where):
    if where == "docker":
        user = with_containers(lab, 1, "docker")
    else:
        user = Sandbox(lab, {}, older_ray.host_options("ray-2.9-plain", older_ray.PLAIN))
    user.edit(rayfleet={"autostop_minutes": 60})
    user.up()
    user.rayfleet("exec", "cd; cat > sleeper.py; setsid -f python sleeper.py &>/dev/null", text_in=SLEEPER)
    user.edit(rayfleet={"autostop_minutes": MINUTES})
    until(lambda: "sleeper.py" in str(user.peek()["autostop"]))
    user.up()
    stays_up_only_for(user, "sleeper.py")
    user.rayfleet("exec", "touch ~/done")
    hosts = user.hosts if where == "docker" else [user.laptop]
    until(
        lambda: not any(host.processes("raylet") or host.processes("internal ") for host in hosts),
        seconds=120,
    )
    assert "is not running" in user.rayfleet("status", expect=1).stderr
