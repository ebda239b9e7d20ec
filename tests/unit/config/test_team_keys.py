"""`--set`, and the keys for variables, secrets, the archive and the team."""

import pytest
import yaml

from orchestrator.config.diagnostics import ConfigError
from orchestrator.config.reader import read_bytes
from orchestrator.providers.registry import plugin_called
from tests.reading import AWS, errors, read, said

FILE = """
cluster_name: c
provider: {type: aws, region: us-west-2}
head_node_type: a.head
available_node_types:
  a.head: {node_config: &shared {InstanceType: m5.large}}
  a: {node_config: *shared, max_workers: 1}
setup_commands: [one, two]
"""
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"


def with_set(*settings):
    return read_bytes(FILE.encode(), "c.yaml", plugin_called, settings).spec


@pytest.mark.parametrize(
    ("setting", "part", "value"),
    [
        ("provider.region=eu-west-1", lambda spec: spec.provider.region, "eu-west-1"),
        ("cluster_name=007", lambda spec: spec.name, "007"),
        ("available_node_types.a.max_workers=2", lambda spec: spec.node_types["a"].max_workers, 2),
        ("rayfleet.env.X=a: b # c=${D", lambda spec: spec.settings.env, {"X": "a: b # c=${D"}),
        ("rayfleet.env.X=1.10", lambda spec: spec.settings.env, {"X": "1.10"}),
        ("rayfleet.secrets=[A, B]", lambda spec: spec.settings.secrets, ("A", "B")),
        ("setup_commands[0]=new", lambda spec: spec.head_commands.setup, ("new", "two")),
        ("setup_commands.2=more", lambda spec: spec.head_commands.setup, ("one", "two", "more")),
        ('file_mounts."~/a.b"=/etc', lambda spec: dict(spec.file_mounts), {"~/a.b": "/etc"}),
    ],
)
def test_set_puts_a_value_where_the_file_would_have_it(setting, part, value):
    assert part(with_set(setting)) == value


def test_set_takes_the_longest_name_and_leaves_what_shares_an_anchor():
    spec = with_set("available_node_types.a.head.node_config.InstanceType=m5.xlarge")
    assert [each.node_config["InstanceType"] for each in spec.node_types.values()] == [
        "m5.xlarge",
        "m5.large",
    ]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("max_workers", "expected KEY=VALUE"),
        ("max_worker=1", "max_workers"),
        ("max_workers=many", "max_workers: "),
        pytest.param("provider" + ".a" * 60 + "=x", "more than 25 levels", id="deep"),
        ("provider..region=x", "names no key"),
        ("setup_commands[3]=x", "a list of 2"),
        ("cluster_name.x=1", "a single value"),
        ("rayfleet.secrets=[A", "quotes of its own"),
    ],
)
def test_a_wrong_set_is_refused_and_is_not_blamed_on_the_file(setting, words):
    with pytest.raises(ConfigError) as raised:
        with_set(setting)
    assert words in str(raised.value)
    assert "--set" in str(raised.value)
    assert "c.yaml" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"env": {"A B": "x"}}, "not the name of a variable"),
        ({"secrets": ["A", "B=hunter2"]}, "secrets[1]: expected the name of a variable"),
        ({"env": {"RAY_HEAD_IP": "x"}}, "is set by rayfleet"),
        ({"env": {"A": "x"}, "secrets": ["A"]}, "in `secrets` too"),
        ({"env": {"A": ["x"]}}, "rayfleet.env.A"),
        ({"secrets": {"A": "hunter2-of-ours"}}, "rayfleet.secrets"),
        ({"archive": "https://bucket"}, "s3://"),
        ({"archive": "s3://bucket", "outputs": ["a/out", "~/out/"]}, "is kept as `out` too"),
        ({"archive": "s3://bucket", "outputs": ["."]}, "no folder of its own"),
        ({"authorized_keys": ["~/.ssh/id_ed25519.pub"]}, "public key"),
        ({"authorized_keys": [f"{KEY} a\n{KEY} b"]}, "public key"),
        ({"authorized_keys": ["-----BEGIN OPENSSH PRIVATE KEY----- hunter2-of-ours"]}, "public key"),
    ],
)
def test_a_wrong_key_is_named_and_what_may_be_a_secret_is_not_repeated(settings, words):
    (error,) = map(str, errors(rayfleet=settings))
    assert words in error
    assert "hunter2" not in error


def test_values_stay_as_they_are_written_and_a_dollar_stays_the_shells():
    top = yaml.safe_dump({"cluster_name": "c", "provider": AWS, "setup_commands": ["echo ${USER}"]})
    reading = read(top + "rayfleet:\n  env: {A: 010, B: no, C: 3.10, D: '${HOME}'}\n")
    assert reading.spec.settings.env == {"A": "010", "B": "no", "C": "3.10", "D": "${HOME}"}
    assert reading.spec.head_commands.setup == ("echo ${USER}",)
    assert "rayfleet.env.D: the value is taken as it stands" in said(reading)


def test_outputs_with_no_archive_stop_a_launch():
    with pytest.raises(ConfigError, match="no archive to keep them in"):
        read(rayfleet={"outputs": ["results"]}).for_launch()
