import pickle
import subprocess
from pathlib import Path

import pytest

from orchestrator.config.defaults import INSTALL_RAY
from orchestrator.config.diagnostics import ConfigError, Severity
from orchestrator.config.reader import read_bytes
from orchestrator.config.spec import ClusterSpec
from orchestrator.providers.registry import plugin_called
from tests.reading import AWS, LOCAL, errors, limits, read, said

NODE = "local.cluster.node"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, (3, 3, 3)),
        ({"min_workers": 48, "max_workers": 48}, (3, 3, 3)),
        ({"min_workers": 48}, (3, 3, 3)),
        ({"max_workers": 2}, (2, 2, 2)),
        ({"min_workers": 0}, (3, 0, 3)),
        ({"min_workers": "1", "max_workers": 2.0}, (2, 1, 2)),
        ({"provider": LOCAL | {"worker_ips": None}, "min_workers": 1}, (0, 0, 0)),
    ],
)
def test_private_hosts_default_to_all_and_are_capped(keys, expected):
    assert limits(read(**keys).spec) == (expected[0], {NODE: expected[1:]})


def test_hosts_may_be_names_with_ports_and_repeats_are_skipped():
    ips = ["node1", "NODE1", "10.0.0.1", "node1:2222", "[fd00::1]:23", "fd00::2"]
    reading = read(provider=LOCAL | {"worker_ips": ips}, auth={"ssh_port": 22})
    hosts = [(host.name, host.port) for host in reading.spec.worker_hosts]
    assert hosts == [("node1", 22), ("node1", 2222), ("fd00::1", 23), ("fd00::2", 22)]
    assert "NODE1 is listed twice" in said(reading)
    assert "10.0.0.1 is the head" in said(reading)


@pytest.mark.parametrize(
    "entry", ["...", "10.0.0.256", "me you@node", "-oProxyCommand=x", "a b", "$(id)", "n:0"]
)
def test_what_is_no_host_cannot_be_launched(entry):
    assert "is not an address" in said(read(provider=LOCAL | {"worker_ips": [entry]}), Severity.BLOCKER)


def test_a_key_replaces_its_default_whole():
    spec = read(
        provider=AWS, auth={}, available_node_types={"ray.head.default": {}, "w": {"max_workers": 9}}
    ).spec
    assert (spec.provider.availability_zone, spec.auth.ssh_user) == (None, None)
    assert spec.node_types["ray.head.default"].node_config == {}
    assert limits(spec) == (2, {"ray.head.default": (0, 0), "w": (0, 9)})


def test_command_lists_merge_as_in_ray():
    spec = read(
        provider=AWS,
        initialization_commands=["init"],
        setup_commands=["both"],
        head_setup_commands=["head"],
        worker_setup_commands=["worker"],
        head_node_type="own",
        available_node_types={
            "own": {"worker_setup_commands": ["only"], "initialization_commands": []},
            "plain": {},
        },
    ).spec
    lists = [spec.head_commands, *(each.commands for each in spec.node_types.values())]
    assert [(each.initialization, each.setup) for each in lists] == [
        (("init",), ("both", "head")),
        ((), ("only",)),
        (("init",), ("both", "worker")),
    ]


def test_a_types_docker_is_laid_over_the_global_one():
    docker = {"container_name": "c", "image": "all", "run_options": ["-a"], "worker_run_options": ["-w"]}
    own = {"docker": {"worker_image": "own", "worker_run_options": ["-o"], "pull_before_run": False}}
    spec = read(provider=AWS, docker=docker, available_node_types={"ray.head.default": {}, "own": own}).spec
    found = [spec.head_commands.container, *(each.commands.container for each in spec.node_types.values())]
    assert [(c.image, c.run_options, c.pull) for c in found] == [
        ("all", ("-a",), True),
        ("all", ("-a", "-w"), True),
        ("own", ("-a", "-o"), False),
    ]


def test_an_absent_list_takes_the_default_and_an_empty_one_does_not():
    assert INSTALL_RAY in read(provider=AWS).spec.head_commands.setup
    assert read(provider=AWS, setup_commands=None).spec.head_commands.setup == ()


@pytest.mark.parametrize(
    ("version", "has_ray", "installed"),
    [
        ("2.50.1", False, "ray[default]==2.50.1"),
        ("", False, "ray[default]"),
        ("2.50.1", True, ""),
        (None, False, ""),
    ],
)
def test_the_default_installs_a_release_only_where_there_is_no_ray(version, has_ray, installed):
    shell = 'pip() { printf %s "$2"; }; ' + ("ray() { :; }; " if has_ray else "") + INSTALL_RAY
    environment = {"PATH": "/none"} | ({} if version is None else {"RAYFLEET_RAY_VERSION": version})
    result = subprocess.run(["/bin/bash", "-c", shell], env=environment, capture_output=True, text=True)
    assert (result.stdout, result.returncode == 0) == (installed, version is not None)


def test_the_dashboard_stays_on_loopback_unless_one_key_says_otherwise():
    reading = read(provider=AWS)
    assert "--dashboard-host" not in reading.spec.head_commands.start[-1]
    assert reading.diagnostics == ()  # No advice to open it.
    opened = read(provider=AWS, rayfleet={"dashboard_host": "0.0.0.0"})
    assert opened.spec.head_commands.start[-1].endswith("--dashboard-host=0.0.0.0")


def test_the_old_format_loads_and_its_warning_shows_a_form_that_reads_the_same():
    keys = {"provider": AWS, "max_workers": 5}
    old = {"head_node": {"InstanceType": "a"}, "worker_nodes": {"InstanceType": "b", "resources": {"X": 1}}}
    reading = read(**keys, **old, min_workers=2, initial_workers=3)
    worker = reading.spec.node_types["ray-legacy-worker-node-type"]
    assert (worker.min_workers, worker.max_workers, worker.resources) == (2, 5, {"X": 1})
    assert worker.node_config == {"InstanceType": "b"}
    assert "initial_workers" in said(reading)
    shown = next(each.fix for each in reading.diagnostics if each.path == ("head_node",)).split("\n", 1)[1]
    assert read(f"cluster_name: c\nprovider: {AWS}\nmax_workers: 5\n{shown}").spec == reading.spec


def test_an_alias_of_the_head_type_can_have_worker_nodes():
    spec = read("""
        cluster_name: c
        provider: {type: aws, region: r}
        x-base: &base {node_config: {InstanceType: a, Date: 2012-10-17}}
        available_node_types:
          ray.head.default: &head {<<: *base, resources: {CPU: 0.5}}
          worker: *head
    """).spec
    assert limits(spec) == (2, {"ray.head.default": (0, 0), "worker": (0, 2)})
    assert spec.node_types["worker"].node_config == {"InstanceType": "a", "Date": "2012-10-17"}


def test_minimums_above_the_total_are_refused():
    (error,) = errors(provider=AWS, available_node_types={"ray.head.default": {}, "w": {"min_workers": 3}})
    assert "is 2 by default, but `min_workers` adds up to 3" in error.cause


def test_the_spec_is_frozen_and_survives_json_and_pickle():
    spec = read(provider=AWS).spec
    with pytest.raises(TypeError):
        spec.node_types["ray.head.default"].node_config["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] = 1
    assert ClusterSpec.model_validate_json(spec.model_dump_json()) == spec == pickle.loads(pickle.dumps(spec))


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[3].glob("examples/*.yaml")), ids=lambda p: p.name
)
def test_the_examples_lack_nothing_but_the_users_own_key(path):
    assert {
        each.path for each in read_bytes(path.read_bytes(), path.name, plugin_called).diagnostics if each.path
    } <= {("auth", "ssh_private_key")}


def test_a_type_that_names_hosts_gets_those_and_no_more_than_those():
    types = {"head": {}, "any": {"min_workers": 1}, "gpu": {"hosts": ["10.0.0.3"], "min_workers": 2}}
    reading = read(available_node_types=types, head_node_type="head")
    assert [host.node_types for host in reading.spec.worker_hosts] == [
        ("head", "any"),
        ("gpu",),
        ("head", "any"),
    ]
    assert limits(reading.spec) == (3, {"head": (0, 0), "any": (1, 2), "gpu": (1, 1)})
    assert "lists 1 for this type; capped at 1" in said(reading)
    (error,) = errors(available_node_types={"head": {"hosts": ["10.0.0.33"]}}, head_node_type="head")
    assert "did you mean `10.0.0.3`" in str(error)


def test_min_workers_on_the_command_line_needs_one_worker_type():
    text = b"{cluster_name: c, provider: {type: aws, region: r}}"
    spec = read_bytes(text, "c.yaml", plugin_called, min_workers=3, max_workers=5).spec
    assert limits(spec) == (5, {"ray.head.default": (0, 0), "ray.worker.default": (3, 5)})
    two = text[:-1] + b", head_node_type: h, available_node_types: {h: {}, a: {}, b: {}}}"
    with pytest.raises(ConfigError, match="cannot choose between the node types a, b"):
        read_bytes(two, "c.yaml", plugin_called, min_workers=1)


@pytest.mark.parametrize(("written", "minutes"), [("", 60), ("0.5", 0.5), ("null", None), ("~", None)])
def test_only_a_null_that_is_spelled_out_turns_orphan_minutes_off(written, minutes):
    text = f"cluster_name: a\nprovider: {{type: sandbox}}\nrayfleet:\n  orphan_minutes: {written}\n"
    assert read_bytes(text.encode(), Path("/"), plugin_called).spec.settings.orphan_minutes == minutes
