"""A lab for one run: a cloud whose machines take time to boot, or private hosts, and the stand-ins' hub."""

import contextlib
import os
import random
import subprocess
import sys
import threading
import time
import venv
from importlib import metadata
from pathlib import Path

from tests.lab.cluster import Launcher
from tests.lab.hosts import ENVIRONMENT, ONLY_RAY, PROJECT, ROOT_PATH, UID, WITH_EXTRAS, Host, Lab
from tests.lab.release import unpack
from tests.load.scenario import FAULTS

_STAND_IN = "/run/lab/stand-in/bin"
# Both launchers use the same names, so this spares Ray's the sleeps of its first run too.
_SET_UP_ACCOUNT = """
from orchestrator.launcher.loading import read
from orchestrator.providers.registry import connect
connect(read("cluster.yaml").spec).resolve()
"""


class SlowHost(Host):
    """It is built during its boot time, and plugged in when that is over."""

    building = threading.Semaphore(2)

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.created_at = time.time()
        self.booted_at = None
        self.switch = threading.RLock()
        self.on_link = lambda link: None

    @property
    def proc(self):
        return self.root / "proc"

    def boot_in(self, seconds):
        due_at = time.time() + seconds
        with self.switch:
            with self.building:
                self.boot(is_plugged=False)
            self.on_link(self._link)
            time.sleep(max(due_at - time.time(), 0))
            self.set_link("up")
        self.booted_at = self.booted_at or time.time()

    def power_off(self):
        with self.switch:
            super().power_off()


class Stage(contextlib.AbstractContextManager):
    def __init__(self, scenario, lab=None):
        self.scenario, self.cloud, self.hosts = scenario, None, []
        self.last_log = ""  # The coordinator's, if the cluster has been taken down.
        self._threads, self._is_over = [], threading.Event()
        with contextlib.ExitStack() as stack:
            self.lab = lab or stack.enter_context(contextlib.closing(Lab(eases_ray=False)))
            stack.callback(lambda: [thread.join() for thread in self._threads])
            stack.callback(self._is_over.set)
            self._build = {"PYTHONPATH": unpack(self.lab)} if scenario.launcher.endswith("release") else {}
            if scenario.favour_head:
                self.in_background(self._favour_head)
                if (
                    os.getsid(0) == os.getpid()
                ):  # Or busy hosts would stretch the API's latency and the boots.
                    _favour(Path("/proc/self"))
            if not scenario.real_raylets:
                self._start_hub()
            if scenario.provider == "local":
                for n in range(scenario.nodes + 1):
                    self._add_host(f"host-{n}", f"10.77.{1 + n // 250}.{1 + n % 250}").boot_in(0)
            else:
                self.cloud = stack.enter_context(contextlib.closing(self._emulator()))
            environment = self.cloud.environment() if self.cloud else {}
            options = {"environment": environment | self._build, "chatty": False, "programs": WITH_EXTRAS}
            self.user = Launcher(self.lab, "laptop", options)
            self._install_build(self.user.laptop)
            self.user.laptop.write("mounted/data", "")
            data = self.user.laptop.home / "mounted/data"
            data.write_bytes(random.Random(0).randbytes(int(scenario.mount_mb * 2**20)))
            os.chown(data, UID, UID)
            self._stack = stack.pop_all()

    def __exit__(self, *_):
        self._stack.close()

    @property
    def head(self):
        return self.hosts[0] if self.hosts else None

    @property
    def workers(self):
        return self.hosts[1:]

    def describe(self, minimum, idle_minutes):
        self.user.write(self.scenario.cluster_file(self, minimum, idle_minutes))
        if self.cloud and not self.scenario.empty_account:
            self.user.laptop.sh(f"PYTHONPATH= python -c '{_SET_UP_ACCOUNT}'")
            self.cloud.calls.clear()

    def begin_up(self, command):
        return self.user.laptop.start(f"exec {command} > up.log 2>&1")

    def in_background(self, action, *arguments):
        thread = threading.Thread(target=action, args=arguments)
        thread.start()
        self._threads.append(thread)

    def _favour_head(self):
        """A real head has cores of its own. Here 200 busy hosts would starve its Ray until that gives up."""
        while not self._is_over.wait(0.25):
            if self.head and self.head.booted_at and self.head.is_on:
                for process in self.head.proc.glob("[0-9]*"):
                    _favour(process)

    def _add_host(self, name, ip, **options):
        scenario = self.scenario
        if self.hosts:
            programs = WITH_EXTRAS if scenario.real_raylets else _STAND_IN
        else:
            programs = ONLY_RAY if scenario.bare_head else WITH_EXTRAS
            options["environment"] = options.get("environment", {}) | self._build
        self.lab.name_address(ip, name)
        # Ray's launcher uses rsync, which a chatty shell breaks.
        host = self.lab.hosts[name] = SlowHost(self.lab, name, ip, programs, chatty=False, **options)
        if not self.hosts:
            self._install_build(host)
            host.on_link = self._slow_down if scenario.delay_ms else host.on_link
        self.hosts.append(host)
        return host

    def _install_build(self, host):
        if self._build:
            host.write("bin/rayfleet", '#!/bin/sh\nexec python -m orchestrator "$@"\n', 0o755)

    def _slow_down(self, link):
        """The head's, which leads to the launching machine, every worker node and the cloud."""
        self.lab.as_root(
            f"ip link set {link} nomaster arp off && ip link add slow-in type veth peer name slow-out && "
            "ip link set slow-in arp off up && ip link set slow-out master lab up"
        )
        self._start("tests.load.slow_link", str(self.scenario.delay_ms / 2000), link, "slow-in")

    def _emulator(self):
        from tests.clouds.ec2 import Ec2  # moto takes seconds to import.
        from tests.clouds.gce import Gce

        scenario = self.scenario
        cloud = {"aws": Ec2, "gcp": Gce}[scenario.provider](self.lab)
        cloud.latency, cloud.operation_seconds = scenario.latency, scenario.operation
        for fault in scenario.faults:
            vars(cloud).update(FAULTS[fault])

        def power_on(name, ip, public_ip, keys, identity):
            options = {"authorized": keys, "environment": cloud.environment(identity)}
            cloud.hosts[name] = self._add_host(name, ip, public_ip=public_ip, **options)
            cloud.restore_disk(name, cloud.hosts[name])
            self.in_background(cloud.hosts[name].boot_in, scenario.boot)

        cloud.power_on = power_on
        cloud.power_off = lambda name: self.in_background(cloud.hosts[name].power_off)
        return cloud

    def _start_hub(self):
        for folder in ("busy", "drained"):
            (self.lab.disk / folder).mkdir()
        _install_stand_in(self.lab.disk / "stand-in")
        self._start("tests.load.hub")

    def _start(self, module, *arguments):
        process = subprocess.Popen(
            [*self.lab.enter, "env", "-C", PROJECT, sys.executable, "-m", module, *arguments],
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            env=ENVIRONMENT | {"PATH": ROOT_PATH, "GRPC_VERBOSITY": "NONE"},
        )
        self.lab.started.append(process)
        assert process.stdout.readline() == "ready\n", f"{module} did not start"
        if self.scenario.favour_head:
            _favour(Path(f"/proc/{process.pid}"))


def _favour(process):
    """Linux shares the CPU among sessions first. This raises one's share, at the whole machine's cost."""
    with contextlib.suppress(OSError):
        is_in_the_lab = (process / "stat").read_text().rpartition(") ")[2].split()[3] != "0"
        group = process / "autogroup"
        if is_in_the_lab and not group.read_text().endswith("-15\n"):
            group.write_text("-15")


def _install_stand_in(folder):
    """In a Python environment of its own, where it bears the version of the head's Ray."""
    venv.create(folder, symlinks=True)
    version = metadata.version("ray")
    (site,) = folder.glob("lib/python*/site-packages")
    for name in ("ray", f"ray-{version}.dist-info"):
        (site / name).mkdir()
    (site / "ray/__init__.py").touch()
    (site / f"ray-{version}.dist-info/METADATA").write_text(f"Name: ray\nVersion: {version}\n")
    source = Path(__file__).with_name("stand_in_ray.py").read_text()
    (folder / "bin/ray").write_text(f"#!{_STAND_IN}/python\n{source}")
    (folder / "bin/ray").chmod(0o755)
