"""One cluster on hosts unlike ours: other login shells, BusyBox's programs, and a home that runs none."""

import pytest

from tests.lab.cluster import WORKER_START, Cluster, read_until
from tests.lab.hosts import HOME, ONLY_RAY, PLAIN, UID
from tests.trees import contents, write
from tests.waiting import until

pytestmark = pytest.mark.light
TEXT = r"""a b'c"$d\\e (f) {g,h} *!%"""


@pytest.mark.parametrize(
    ("head", "worker"),
    [
        ({"shell": "fish", "programs": f"{PLAIN}/bin"}, {"shell": "zsh"}),
        pytest.param({"shell": "zsh", "programs": ONLY_RAY}, {"shell": "fish"}, marks=pytest.mark.slow),
    ],
    ids=["fish", "zsh-and-no-rayfleet"],
)
def test_from_up_to_down(lab, head, worker):
    cluster = Cluster(
        lab,
        workers=0,
        file_mounts={f"~/{TEXT}": "~/app"},
        setup_commands=["[[ $(readlink -f $(type -P grep)) == */busybox ]] && echo $LOGIN_SHELL >> steps"],
        worker_start_ray_commands=[WORKER_START],
    )
    shells, laptop = [head["shell"], worker["shell"]], cluster.laptop
    hosts = head, worker = [
        lab.host(name, busybox=True, chatty=False, **options)
        for name, options in (("h", head), ("w", worker))
    ]
    cluster.edit(provider={"type": "local", "head_ip": head.ip, "worker_ips": [worker.ip]})
    write(laptop.home / "app" / TEXT, "mounted")
    head.as_root(f"mount -o remount,bind,noexec {HOME}")
    assert "`noexec`; set `rayfleet.state_dir`" in cluster.up(expect=1)

    cluster.edit(rayfleet={"state_dir": "/var/tmp/a folder"})
    squatter = worker.listen(8076)
    assert "squatter.py" in cluster.up()
    assert [host.read("steps").strip() for host in hosts] == shells
    assert contents(head.home / TEXT) == contents(worker.home / TEXT) == contents(laptop.home / "app")
    assert cluster.hosts_that_run_tasks() == ["w"]

    result = cluster.rayfleet("exec", f"cat; cat <<'END'\n{TEXT}\nEND\nexit 7", text_in="in\n", expect=7)
    assert (result.stdout, result.stderr) == (f"in\n{TEXT}\n", "")
    everywhere = cluster.rayfleet("exec", "--all-nodes", "echo $LOGIN_SHELL").stdout
    assert sorted(line.split()[-1] for line in everywhere.splitlines()) == sorted(shells)
    assert "lab: 2 ready" in cluster.rayfleet("exec", "rayfleet status").stdout
    read_until(laptop.start("exec rayfleet exec cluster.yaml 'echo began; sleep 300'"), "began")
    laptop.signal("INT", *laptop.processes("sleep 300"))
    until(lambda: not head.processes("sleep 300"))
    terminal = laptop.on_terminal("rayfleet attach cluster.yaml")
    terminal.expect("[>%] ")
    terminal.sendline('echo "attached $FISH_VERSION$ZSH_VERSION"; exit')
    terminal.expect(r"attached \d")
    cluster.rayfleet("rsync-up", "app/", "sent")
    cluster.rayfleet("rsync-down", "sent/", "back")
    assert contents(laptop.home / "back") == contents(laptop.home / "app")

    raylets = [host.raylet() for host in hosts]
    assert "nothing restarts" in cluster.up()
    assert [host.raylet() for host in hosts] == raylets
    cluster.down()
    head.until_no_processes()
    worker.until_no_processes(but=[squatter])
    for host in hosts:
        assert (
            host.sh(f"find .rayfleet/clusters '/var/tmp/a folder/rayfleet-{UID}/clusters' -mindepth 1") == ""
        )
