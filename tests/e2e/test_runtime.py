"""Getting rayfleet onto a head that lacks it."""

import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.launcher.runtime.build import pins
from orchestrator.providers.registry import plugin_called
from tests.lab.cluster import HEAD_START, Cluster
from tests.lab.hosts import ONLY_RAY

pytestmark = pytest.mark.light


@pytest.fixture
def wheels():
    """Below the environment, which the hosts can read. They are kept for the next run."""
    folder, wanted = Path(sys.prefix) / "wheels", pins(plugin_called("local"))
    listed = folder / "pins"
    if not listed.exists() or listed.read_text().split() != list(wanted):
        pip = [sys.executable, "-m", "pip"]
        subprocess.run([*pip, "download", "--quiet", "--no-deps", f"--dest={folder}", *wanted], check=True)
        listed.write_text("\n".join(wanted))
    return folder


def test_a_head_with_no_python_gets_its_setup_first_then_the_libraries_from_its_own_index_each_once(
    lab, wheels
):
    setup = f"echo setup >> setups; echo 'export PATH={ONLY_RAY}:$PATH' >> ~/.bashrc"
    options = {"programs": "/nowhere", "environment": {"PIP_FIND_LINKS": wheels}}
    cluster = Cluster(lab, 0, options, setup_commands=[setup])
    cluster.head.hide_system_python()
    said = cluster.up()
    assert "running the head's setup first" in said
    assert "from its package index" in said
    assert "from this machine's files" not in said
    assert "installing" not in cluster.up()
    assert cluster.head.read("setups") == "setup\n"


def test_a_token_tls_and_a_gcs_port_that_only_rays_own_shell_knows_are_picked_up(lab):
    cluster = Cluster(lab, 1)
    for host in (cluster.head, *cluster.workers):
        host.use_rays_own_start()
    names = ", ".join(f"IP:{ip}" for ip in ("127.0.0.1", cluster.head.ip, cluster.workers[0].ip))
    cluster.head.sh(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=ray "
        f"-addext 'subjectAltName = DNS:localhost, {names}'"
    )
    secret = (
        f"export RAY_AUTH_TOKEN={'b' * 64} GCS=6390 RAY_USE_TLS=1 RAY_TLS_CA_CERT=~/tls.crt "
        "RAY_TLS_SERVER_CERT=~/tls.crt RAY_TLS_SERVER_KEY=~/tls.key"
    )
    for name in ("tls.key", "tls.crt"):
        cluster.workers[0].write(name, cluster.head.read(name))
    cluster.edit(
        head_start_ray_commands=[f"{secret}; {HEAD_START.replace('6379', '$GCS')}"],
        worker_start_ray_commands=[f"{secret}; ray start --address=$RAY_HEAD_IP:$GCS --num-cpus=0"],
    )
    assert f"the GCS is at {cluster.head.ip}:6390" in cluster.up()


def test_worker_nodes_follow_a_head_whose_own_commands_turn_the_token_on_or_off(lab):
    note = "echo ${RAY_AUTH_MODE:-unset} $(ls ~/.ray/auth_token 2>/dev/null | wc -l) > seen"
    cluster = Cluster(lab, 1, worker_start_ray_commands=[note, "false"])
    for mode, seen in (("disabled", "unset 0\n"), ("token", "token 1\n")):
        cluster.edit(head_start_ray_commands=[f"export RAY_AUTH_MODE={mode}; {HEAD_START}"])
        cluster.up(expect=3)
        assert cluster.workers[0].read("seen") == seen
