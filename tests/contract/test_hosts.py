"""The command line against a real sshd, with no Ray."""

import pytest

from tests.lab.cluster import Cluster, Launcher

pytestmark = pytest.mark.light


def test_keys_in_every_usual_form_log_in(lab):
    user, host = Launcher(lab), lab.host("host")
    makers = {
        "pkcs8-rsa": "openssl genpkey -quiet -algorithm RSA -out $f; ssh-keygen -yf $f",
        "pkcs8-ec": "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out $f; "
        "ssh-keygen -yf $f",
        "pkcs8-ed25519": "openssl genpkey -algorithm ed25519 -out $f; printf 'ssh-ed25519 '; "
        r"{ printf '\0\0\0\013ssh-ed25519\0\0\0 '; "
        "openssl pkey -in $f -pubout -outform DER | tail -c 32; } | base64 -w0",
        "pem-rsa": "ssh-keygen -qt rsa -b 2048 -m PEM -N '' -f $f; cat $f.pub",
        "openssh-ec": "ssh-keygen -qt ecdsa -N '' -f $f; cat $f.pub",
    }
    for name, make in makers.items():
        host.write(".ssh/authorized_keys", user.laptop.sh(f"umask 077; f={name}; {make}"))
        user.write(
            {
                "cluster_name": "k",
                "provider": {"type": "local", "head_ip": host.ip, "worker_ips": []},
                "auth": {"ssh_private_key": name},
            }
        )
        assert user.rayfleet("exec", "hostname").stdout == "host\n"
    user.edit(auth={"ssh_private_key": "cluster.yaml"})
    assert "is not an RSA, ECDSA or Ed25519 private key" in user.rayfleet("exec", "true", expect=1).stderr


def test_down_spares_a_ray_on_a_listed_host_that_the_cluster_never_used(lab):
    cluster = Cluster(lab, workers=1)
    (host,) = cluster.workers
    colleagues = int(host.sh("cp /bin/sleep raylet; setsid ./raylet 300 >/dev/null 2>&1 & echo $!"))
    cluster.down()
    assert colleagues in host.processes()


def test_up_refuses_a_bad_file_before_it_touches_anything(lab):
    cluster = Cluster(lab, workers=0, head_start_ray_commands=["ray start --head --redis-port=6379"])
    assert "ray start --head --port=6379" in cluster.up(expect=2)
    assert "Accepted" not in (cluster.head.disk / "sshd.log").read_text()
