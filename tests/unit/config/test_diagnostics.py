import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config import schema
from orchestrator.config.diagnostics import ConfigError, Severity
from tests.reading import AWS, LOCAL, errors, read, said

CLEAN = "cluster_name: café\nprovider:\n  type: sandbox\nsetup_commands:\n- |\n  x\n  y\n"


def test_every_error_comes_at_once_with_its_line_and_a_fix():
    found = errors("""
        cluster_name: c
        max_worker: 3
        provider:
          type: local
          worker_ips: 10.0.0.2
        ssh_user: me
        idle_timeout_minutes: soon
        setup_commands:
          - echo a: b
        head_node_type: hed
        rayfleet: {processes: 0}
    """)
    assert [(each.line, each.path) for each in found] == [
        (2, ("max_worker",)),
        (3, ("provider", "head_ip")),
        (5, ("provider", "worker_ips")),
        (6, ("ssh_user",)),
        (7, ("idle_timeout_minutes",)),
        (9, ("setup_commands", 0)),
        (10, ("head_node_type",)),
        (11, ("rayfleet", "processes")),
    ]
    assert all(each.fix for each in found)
    assert str(found[0]) == "c.yaml:2: max_worker: unknown key\n  fix: did you mean `max_workers`?"
    assert "under `auth`" in found[3].fix


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "empty"),
        ("- a\n", 1, "not a mapping"),
        ("cluster_name: c\n", 1, "provider: this key is required"),
        ("cluster_name: c\nprovider: local\n", 2, "expected a section"),
        ("cluster_name: c\nprovider:\n\ttype: local\n", 3, "replace the tabs"),
        ("provider: {type: aws}\nmax_workers: {{n}}\n", 2, "placeholder"),
        ("provider: {type: aws}\nmax_workers: yes\n", 2, "not true or false"),
        ("provider: {type: aws}\nmax_workers: !Ref N\n", 2, "!Ref"),
        ("apiVersion: ray.io/v1\nkind: RayCluster\n---\nkind: Service\n", 1, "Kubernetes"),
        ("applications: []\n", 1, "Serve"),
        ("a: &a [*a]\n", 1, "aliases"),
        ("a: &a {<<: *a}\n", 1, "aliases"),
        ("a: " + "[" * 5000, 1, "nested"),
        (b"provider: {type: aws}\ncluster_name: caf\xe9\n", 2, "not valid UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_says_where_and_why(text, line, words):
    (error,) = errors(text)
    assert (error.line, words in str(error)) == (line, True), error


def test_an_alias_bomb_is_refused():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 12)]
    assert "100,000 values" in errors("\n".join(["l0: &l0 x", *levels]))[0].cause


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_way_a_file_was_saved_changes_nothing(encoding, mark, newline):
    assert read((mark + CLEAN).replace("\n", newline).encode(encoding)).spec == read(CLEAN).spec


def test_scalars_keep_their_spelling_where_text_is_meant():
    spec = read(
        "cluster_name: 007\nprovider: {type: aws}\nsetup_commands: [true, 1.10]\nmax_workers: 010\n"
    ).spec
    assert (spec.name, spec.head_commands.setup, spec.max_workers) == ("007", ("true", "1.10"), 10)


def test_the_last_of_duplicate_keys_wins_with_a_warning():
    reading = read("cluster_name: a\nprovider: {type: sandbox}\ncluster_name: b\n")
    assert (reading.spec.name, "c.yaml:3: cluster_name: also set on line 1" in said(reading)) == ("b", True)


@pytest.mark.parametrize(
    ("key", "command", "corrected"),
    [
        (
            "head_start_ray_commands",
            "a; ray start --head --redis-port 1234",
            "a; ray start --head --port 1234",
        ),
        ("worker_start_ray_commands", "ray start --redis-address=$H:6379", "ray start --address=$H:6379"),
        ("head_start_ray_commands", "ray start --num-redis-shards=1 --head", "ray start --head"),
        ("head_start_ray_commands", "ray start --head --port=1 --redis-port=1", "ray start --head --port=1"),
        ("head_start_ray_commands", "ray start --head --block", "ray start --head"),
        ("head_start_ray_commands", "ray start --head --autoscaling-config=my.yaml", "ray start --head"),
        ("setup_commands", 'pip install "ray[all]==1.13.0" numpy', 'pip install "ray[all]" numpy'),
        ("head_setup_commands", "conda install -y ray=2.6.3", "conda install -y ray"),
        ("setup_commands", "pip install ray==2.7.1; uv add ray==1.0", "pip install ray; uv add ray"),
        ("setup_commands", "pip install 'ray<2.7'", "pip install 'ray'"),
        ("setup_commands", "pip install /w/ray-2.0.0.dev0-cp38-any.whl", "pip install 'ray[default]'"),
    ],
)
def test_a_command_that_must_fail_warns_with_the_corrected_line_and_cannot_be_launched(
    key, command, corrected
):
    reading = read(**{key: ["true", command]})
    (blocker,) = [each for each in reading.diagnostics if each.severity is Severity.BLOCKER]
    assert (blocker.path, blocker.fix.splitlines()[-1]) == ((key, 1), corrected)
    with pytest.raises(ConfigError):
        reading.for_launch()
    read(**{key: [corrected]}).for_launch()


@pytest.mark.parametrize(
    "command",
    [
        "pip install ray==2.10.0 xarray==0.1 lightgbm-ray==0.1.9 'ray>=1.0' 'ray<3'",
        "pip uninstall ray==1.0  # pip install ray==1.0",
        "echo ray start --redis-port=1",
        "cat <<'END' > notes\nray start --redis-port=1\nEND",
        "nohup ray start --head --block &",
    ],
)
def test_a_harmless_command_is_left_in_peace(command):
    assert said(read(head_start_ray_commands=[command])) == ""


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"file_mounts": {"/a": "/no/such/folder"}}, "does not exist"),
        ({"rayfleet": {"workdir": "/no/such/folder"}}, "is not a folder"),
        ({"rayfleet": {"workdir": "~"}}, "your whole home directory"),
        ({"rayfleet": {"workdir": "/usr"}, "file_mounts": {"~/workdir/": "/usr"}}, "goes there"),
        ({"auth": {"ssh_private_key": "/no/such/key"}}, "does not exist"),
        ({"provider": {"type": "aliyun"}}, "'aliyun' is not supported"),
        ({"provider": {"type": "gcp", "project_id": None}}, "no project"),
        ({"provider": {"type": "sandbox"}, "file_mounts": {"~/../x": "."}}, "your own files"),
        ({"head_start_ray_commands": ["ray start --head --dashboard-port=10005"]}, "given to both"),
        ({"provider": AWS, "head_node": {"LaunchTemplate": "t"}}, "LaunchTemplate: expected a section"),
        ({"provider": {"type": "gcp"}, "head_node": {"acceleratorType": "v4-8"}}, "head cannot be a TPU"),
        ({"worker_start_ray_commands": []}, "never start"),
        ({"docker": {"container_name": "c", "image": "i"}}, "no name of one letter"),
    ],
)
def test_what_only_a_launch_needs_is_a_blocker(keys, words):
    assert words in said(read(**keys), Severity.BLOCKER)


def test_credentials_are_never_echoed():
    (error,) = errors(provider=AWS | {"aws_credentials": "hunter2"})
    assert "hunter2" not in str(error)


MODELS = (schema.ClusterFile, schema.Provider, schema.NodeTypeSection, schema.Docker, schema.GcpCredentials)
KEYS = st.sampled_from(sorted({key for model in MODELS for key in model.model_fields} | {"pull", "<<", ""}))
SCALARS = st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.text(max_size=4) | st.just("aws")
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v, max_size=3), max_leaves=6
)
SECTIONS = st.dictionaries(KEYS, VALUES, max_size=3)


@pytest.mark.thorough
@settings(max_examples=250)
@given(st.sampled_from([LOCAL, AWS, {"type": "sandbox"}]), SECTIONS, SECTIONS, SECTIONS)
def test_no_file_ends_in_a_traceback(provider, in_provider, in_type, top):
    config = {"provider": provider | in_provider, "available_node_types": {"head": in_type}} | top
    with contextlib.suppress(ConfigError):
        assert read(yaml.safe_dump(config).encode()).spec.node_types


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (b"\xef\xbb\xbfa: 1\n#\xe9\n", "UTF-8"),
        ("\ufeffa: \u010a\n#".encode("utf-16-le") + b"\x00", "UTF-16-LE"),
    ],
)
def test_a_damaged_byte_is_named_with_its_line_and_the_files_encoding(content, encoding):
    (error,) = errors(content)
    assert (error.line, error.cause.rpartition(" ")[2]) == (2, encoding)


@pytest.mark.parametrize("junk", ["?", ["?"], [1, [2]], {"a": ["?"]}, [{"a": None}]], ids=str)
def test_any_key_with_any_shape_of_value_is_read_or_refused(junk):
    sections = {"provider": schema.Provider, "auth": schema.Auth, "rayfleet": schema.Settings}
    files = [{key: junk} for key in schema.ClusterFile.model_fields]
    files += [
        {name: (AWS if name == "provider" else {}) | {key: junk}}
        for name, section in sections.items()
        for key in section.model_fields
    ]
    files += [{"available_node_types": {"a": {key: junk}}} for key in schema.NodeTypeSection.model_fields]
    for keys in files:
        with contextlib.suppress(ConfigError):
            assert read(**keys).spec.node_types
