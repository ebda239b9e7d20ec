"""A cluster from a class for Ray's NodeProvider, which the head has only once its setup has run."""

import pytest

from tests.clouds.files import HEAD, cluster_file
from tests.clouds.shop import MODULE
from tests.e2e.test_clouds import FILL, LIGHT, launcher
from tests.lab.containers import docker_section, install_engine, publish_image
from tests.lab.hosts import ENVIRONMENT
from tests.waiting import until


@pytest.mark.parametrize("kind", ["external"])
@pytest.mark.light
@pytest.mark.long
def test_it_goes_up_scales_both_ways_and_leaves_nothing(cloud):
    install = f"cp -r {MODULE} ~/site && echo 'export PYTHONPATH=~/site' >> ~/.bashrc"
    config = cluster_file(cloud, idle_timeout_minutes=0.05, head_setup_commands=[install], **LIGHT)
    config["available_node_types"][HEAD]["resources"] = {"CPU": 0}
    user = launcher(cloud, config | {"head_setup_commands": []})
    user.config["available_node_types"]["ray.worker.default"]["min_workers"] = 1
    user.edit()
    said = user.up(expect=3)
    assert "No module named 'shop_provider'" in said
    assert "install Ray and that module in the head's setup" in said

    user.config["available_node_types"]["ray.worker.default"]["min_workers"] = 0
    user.write(config)
    assert "is ready" in user.up()
    (head,) = cloud.hosts.values()
    assert len(set(user.python(FILL.format(count=2))) - {head.name}) == 2
    until(lambda: len(cloud.instances()) == 1, "the worker nodes to be released", 90)
    assert (len(head.processes("call.lock")) > 0, cloud.accounts) == (True, {"shopper", "shopper-on-head"})
    assert "1 machine released, and none runs" in user.down()
    assert (cloud.instances(), cloud.calls["clean_up"]) == ([], 1)
    until(lambda: not user.laptop.processes("call.lock"), "the launcher's children to end")


@pytest.mark.parametrize("kind", ["external"])
@pytest.mark.light
@pytest.mark.slow
def test_a_class_that_is_only_in_the_heads_container_takes_that_head_down(cloud):
    def with_engine():
        (host,) = cloud.hosts.values()
        until(lambda: host.is_on and host.run("ip addr show eth0 | grep -q inet").returncode == 0)
        install_engine(host, "docker")

    publish_image(cloud.lab, "ray-a", ENVIRONMENT)
    cloud.hooks["create"].append(with_engine)
    keys = {"docker": docker_section("docker"), "file_mounts": {"~/site": str(MODULE)}}
    keys["head_setup_commands"] = ["echo 'export PYTHONPATH=~/site' >> ~/.bashrc"]
    user = launcher(cloud, cluster_file(cloud, rayfleet={"autostop_minutes": 0.1}, **LIGHT, **keys))
    assert "is ready" in user.up()
    until(lambda: not cloud.instances(), "the head to release itself", 120)
    assert "shopper-on-head" in cloud.accounts
