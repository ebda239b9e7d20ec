"""What is known of a TPU type from the file alone."""

import pytest
from ray._private.accelerators import tpu as rays

from orchestrator.config.diagnostics import Severity
from orchestrator.model.deployment import Deployment
from orchestrator.model.machines import Machine
from orchestrator.model.recipes import start_recipe
from orchestrator.providers.gcp.tpu.slice_types import SliceType
from tests.reading import read, said, with_layouts

GCP = {"type": "gcp", "project_id": "p", "availability_zone": "us-central2-b"}


def reading(node_config, **keys):
    types = {"head": {"node_config": {"machineType": "n2-standard-2"}}}
    types["tpu"] = {"node_config": {"runtimeVersion": "v2-alpha"} | node_config, **keys}
    return read(provider=GCP, head_node_type="head", available_node_types=types)


@pytest.mark.parametrize(
    ("name", "hosts"),
    [
        *[("v2-8", 1), ("v3-32", 4), ("v4-8", 1), ("v4-16", 2), ("v5p-32", 4), ("v5p-2048", 256)],
        *[("v5litepod-1", 1), ("v5litepod-8", 1), ("v6e-4", 1), ("v6e-8", 1), ("v6e-16", 4), ("v6e-256", 64)],
    ],
)
def test_hosts_and_chips_are_those_that_ray_expects(name, hosts):
    kind = SliceType.of({"acceleratorType": name})
    assert (kind.name, kind.hosts, kind.chips_a_host) == (
        name,
        hosts,
        rays.get_num_tpu_visible_chips_per_host(name),
    )


@pytest.mark.parametrize(
    ("generation", "topology", "name"),
    [("V4", "2x2x1", "v4-8"), ("V5P", "2x2x4", "v5p-32"), ("V5LITE_POD", "4x4", "v5litepod-16")],
)
def test_a_topology_gives_the_type(generation, topology, name):
    config = {"acceleratorConfig": {"type": generation, "topology": topology}}
    assert (SliceType.of(config).name, said(reading(config))) == (name, "")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"acceleratorType": "tpu7x-8"}, "no generation tpu7x"),
        ({"acceleratorType": "v4-8", "machineType": "n2-standard-2"}, "and `machineType` a VM's"),
        ({"acceleratorType": "v4"}, "names no size"),
        ({"acceleratorType": "v4-6"}, "no slice has 3 chips"),
        ({"acceleratorType": "v6e-999996"}, "no slice has 999996 chips"),
        ({"acceleratorType": 8}, "valid string"),
        ({"acceleratorConfig": {"type": "V4"}}, "acceleratorConfig: field required"),
        (
            {"acceleratorType": "v4-8", "acceleratorConfig": {"type": "V4", "topology": "2x2x1"}},
            "is given too",
        ),
        ({"acceleratorType": "v4-8", "runtimeVersion": None}, "runtimeVersion: field required"),
        ({"acceleratorType": "v4-8", "queuedResource": "soon"}, "queuedResource"),
        (
            {"acceleratorType": "v4-8", "queuedResource": {"guaranteed": True}},
            "`guaranteed` has the wrong form",
        ),
        ({"acceleratorType": "v4-8", "queuedResource": {"queueingPolicy": "9s"}}, "`queueingPolicy` has the"),
        (
            {"acceleratorType": "v4-8", "queuedResource": {"queueingPolicy": {"validUntilDuration": "2h"}}},
            "a duration is written as 7200s",
        ),
    ],
)
def test_a_wrong_type_is_named(config, words):
    assert words in said(reading(config), Severity.BLOCKER)


def test_a_label_that_would_hide_each_hosts_own_is_warned_of():
    labels = {"ray.io/tpu-worker-id": "0"}
    assert "every host of every slice" in said(reading({"acceleratorType": "v4-16"}, labels=labels))


@pytest.mark.parametrize("written", [{}, {"TPU-v4-16-head": 1}])
def test_only_the_first_host_is_started_with_the_head_resource(written):
    spec = with_layouts(reading({"acceleratorType": "v4-16"}, resources={"TPU": 4} | written).spec)
    deployment = Deployment(id="d", spec=spec, head=Machine("head", "head", "ip", is_head=True))
    hosts = Machine("slice", "tpu", "ip-0", more_hosts=("ip-1",)).hosts
    given = [start_recipe(deployment, host).environment["RAY_OVERRIDE_RESOURCES"] for host in hosts]
    assert given == ['{"TPU": 4, "TPU-v4-16-head": 1}', '{"TPU": 4}']
