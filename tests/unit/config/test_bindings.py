import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.bindings import bindings
from orchestrator.config.ray_start import only_ray_start
from orchestrator.config.shell_words import simple_commands
from orchestrator.policy.node.ports import with_moves

SHAPES = [
    "ray start --object-manager-port={}",
    "ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port {} --num-cpus=8076",
    "(conda activate || true) && X=$(( $(sed 's/)//' f) + 1 )) /opt/bin/ray start --object-manager-port={}",
    "source env/bin/activate\nray stop\nray start \\\n  --object-manager-port={} >log 2>&1\ndeactivate\n",
    """uv run ray start --address ${{IP:-10.0.0.1}}:6379 --labels='{{"a b"}}' --object-manager-port={}""",
    "echo --object-manager-port=8076; ray start --object-manager-port={} # --object-manager-port=1",
]


def ports(command):
    return {port.role: port.number for port in bindings(("ray stop", command)).fixed}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_literal_port_is_found_and_only_it_is_edited(shape):
    assert ports(shape.format(8076)) == {"object manager": 8076, "dashboard agent": 52365}
    moved = with_moves(("ray stop", shape.format(8076)), {"--object-manager-port": 18077})
    assert moved == ("ray stop", shape.format(18077))


def test_the_head_has_rays_default_ports():
    usual = {"GCS": 6379, "dashboard": 8265, "Ray Client": 10001, "dashboard agent": 52365}
    assert ports("ray start --head") == usual
    assert "dashboard" not in ports("ray start --include-dashboard False --head")
    assert bindings(("ray start",)).worker_ports == range(10002, 20000)
    assert bindings(("ray start --worker-port-list='1,2'",)).worker_ports == (1, 2)


@pytest.mark.parametrize(
    "command",
    [
        "./start-ray.sh",
        "ray start --head $FLAGS",
        "ray start --dashboard-agent-listen-port=0 --object-manager-port=${PORT:-8076}",
        "if gpu; then ray start --object-manager-port=1; else ray start --object-manager-port=2; fi",
    ],
)
def test_a_hidden_or_random_port_is_not_guessed(command):
    assert ports(command) == {}


@pytest.mark.parametrize(
    ("command", "expected"),
    [("ulimit -n 1; ray start", True), ("conda activate x && ray start", False), ("PATH=x ray start", False)],
)
def test_it_is_known_when_the_login_shells_ray_is_the_one_started(command, expected):
    assert only_ray_start((command,)).uses_login_ray is expected


@given(st.text(alphabet="ab $(){}'\"`\\#;&|<>\n-=2", max_size=30))
def test_any_text_splits_into_words_that_point_back_into_it(text):
    for command in simple_commands(text):
        assert all(word.text == text[word.start : word.end] != "" for word in command.words)
