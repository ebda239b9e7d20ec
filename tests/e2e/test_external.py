"""A cluster from a class for Ray's NodeProvider, which the head has only once its setup has run."""

import pytest

from tests.clouds.files import HEAD, cluster_file
from tests.clouds.shop import MODULE
from tests.e2e.test_clouds import FILL, LIGHT, launcher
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
