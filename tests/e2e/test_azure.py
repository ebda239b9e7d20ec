"""A cluster on Azure, whose head has rayfleet without Microsoft's SDK."""

import pytest

from tests.clouds.azure import GROUP
from tests.clouds.files import HEAD, cluster_file
from tests.e2e.test_clouds import FILL, LIGHT
from tests.lab.cluster import Launcher
from tests.lab.hosts import WITH_EXTRAS
from tests.waiting import until


@pytest.mark.parametrize("kind", ["azure"])
@pytest.mark.light
@pytest.mark.long
def test_it_goes_up_scales_both_ways_and_leaves_nothing(cloud):
    config = cluster_file(cloud, spot=True, idle_timeout_minutes=0.05, **LIGHT)
    config["available_node_types"][HEAD]["resources"] = {"CPU": 0}
    user = Launcher(cloud.lab, host_options={"environment": cloud.environment(), "programs": WITH_EXTRAS})
    user.write(config)
    cloud.roles_lag, cloud.capacity["1"] = 2, 2
    said = user.up()
    assert ("installing rayfleet on the head" in said, "is ready" in said, "$0.096" in said) == (True,) * 3, (
        said
    )
    (head,) = cloud.instances()
    assert len(set(user.python(FILL.format(count=2))) - {head.id}) == 2
    until(
        lambda: cloud.instances() == [head] and len(cloud.parts()) == 3, "the worker nodes to be released", 90
    )
    assert f"still cost money: {head.id}" in user.down()
    assert [vm.state for vm in cloud.instances()] == ["stopped"]
    user.down("--terminate")
    assert [each["name"] for each in cloud.things.values()] == [GROUP]
