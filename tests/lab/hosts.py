"""The lab and its hosts. The test process stays outside, and steps in with nsenter."""

import compileall
import contextlib
import ctypes
import functools
import itertools
import os
import py_compile
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pexpect
import psutil
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.lab import bare_ray, forked_command
from tests.lab.busybox import link_busybox
from tests.lab.environments import link_environment
from tests.waiting import until

PROJECT = Path(__file__).parents[2]
USER, UID = "tester", 4242
HOME = f"/home/{USER}"
PLAIN = "/run/lab/plain"  # As after `pip install ray rayfleet`. Such a Ray starts in a third of the time.
WITH_EXTRAS = os.path.dirname(sys.executable)  # Programs whose Ray has the dashboard, Data, Serve and Tune.
START_UP = "/run/lab/start-up"  # On the PYTHONPATH, it eases that Ray.
ONLY_RAY = "/run/lab/only-ray"  # A folder of programs for a host that has Ray and no rayfleet.
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
ROOT_PATH = f"{SYSTEM_PATH}:/usr/sbin:/sbin"

_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--mount-proc", "--kill-child"]
# Hosts see these, read-only, even where they lie below /root, /home or /tmp.
KEPT = sorted({sys.base_prefix, sys.prefix, str(PROJECT)} - {"/usr", "/usr/local"})
ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(100 * 2**20),
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_period_ms": "1000",
    "RAY_agent_register_timeout_ms": "120000",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "PIP_NO_INDEX": "1",
    "PIP_CONFIG_FILE": "/dev/null",
}
# As on Ubuntu, only an interactive shell gets as far as the PATH.
_BASHRC = """{chatter}
case $- in *i*) ;; *) return ;; esac
export PATH={path}:$PATH
"""
# The start-up file that each reads even for `ssh HOST COMMAND`.
_OTHER_SHELLS = {
    "sh": (".shrc", ""),
    "zsh": (".zshenv", "export LOGIN_SHELL=zsh"),
    "fish": (".config/fish/config.fish", "set -gx LOGIN_SHELL fish"),
}


@functools.cache
def why_unavailable():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the lab needs root on Linux, to make namespaces and run sshd"
    needed = "sshd", "ip", "nft", "nsenter", "setpriv", "cron", "busybox", *_OTHER_SHELLS
    if missing := [each for each in needed if not shutil.which(each, path=ROOT_PATH)]:
        return f"the lab needs {', '.join(missing)}; scripts/test says what to install"
    tried = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    return f"namespaces are forbidden here: {tried.stderr.strip()}" if tried.returncode else None


def new_key():
    key = ed25519.Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return private.decode(), public.decode()


class Namespace:
    """A process tree whose first process is one of our scripts."""

    def _begin(self, prefix, script, arguments, first_word):
        text = (Path(__file__).parent / script).read_text()
        self._process = subprocess.Popen(
            [*prefix, *_UNSHARE, "bash", "-c", text, script, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={"PATH": ROOT_PATH},
            cwd="/",
        )
        self._expect(first_word)
        self._first = next(p for p in psutil.Process(self._process.pid).children(True) if p.name() == "bash")

    def _expect(self, word):
        line = self._process.stdout.readline()
        assert line == f"{word}\n", f"the namespace did not start: {line}"

    def _end(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._first.kill()
        self._process.communicate()

    @property
    def root(self):
        return Path(f"/proc/{self._first.pid}/root")

    @property
    def pid(self):
        assert self._first.is_running(), "it has ended, and its PID may be a process outside the lab by now"
        return self._first.pid

    @property
    def enter(self):
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", "--pid", "--uts"]

    def as_root(self, script, **options):
        command = [*self.enter, "bash", "-c", script]
        return _checked(
            subprocess.run(command, capture_output=True, text=True, env={"PATH": ROOT_PATH}, **options)
        )


def _set_network(file):
    assert ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0) == 0, os.strerror(ctypes.get_errno())


def _checked(result):
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result.stdout.strip()


def _run_as_pythons_start(entry, *modules):
    entry.write_text(f"import {', '.join(modules)}\n")
    for module in modules:
        py_compile.compile(shutil.copy(Path(__file__).with_name(f"{module}.py"), entry.parent))


class Lab(Namespace):
    def __init__(self, also_kept=(), eases_ray=True):
        self.kept = sorted({*KEPT, *map(str, also_kept)} - {"/usr", "/usr/local"})
        self._begin([], "network.sh", self.kept, "ready")
        self.disk = self.root / "run/lab"
        self.private_key, self.public_key = new_key()
        self.hosts = {}
        self.started = []
        self.terminals = []
        self.links = itertools.count()
        self._numbers = itertools.count(10)
        self._lock = threading.Lock()
        users = "".join(f"{name}:*:{UID}:{UID}::{HOME}:/bin/bash\n" for name in (USER, "ubuntu"))
        (self.disk / "passwd").write_text(users + Path("/etc/passwd").read_text())
        (self.disk / "group").write_text(Path("/etc/group").read_text() + f"{USER}:x:{UID}:\n")
        (self.disk / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        (self.disk / "hosts").write_text("127.0.0.1 localhost\n")
        (self.disk / "plain").mkdir()
        self._eases_ray, self._has_programs, self.is_light = eases_ray, False, False

    def lighten(self):
        """From now on `ray start` is that of bare_ray.py, and Host.rayfleet() is forked_command.py's."""
        self.is_light = True
        (self.disk / "plain" / bare_ray.LIGHT).touch()

    def provide_programs(self):
        """Only once there is a host: many tests need just the sealed network."""
        with self._lock:
            if not self._has_programs:
                self._install_programs()
                self._has_programs = True

    def _install_programs(self):
        for package in ("orchestrator", "procs"):  # As pip would. Hosts see the project read-only.
            compileall.compile_dir(PROJECT / package, quiet=1)
        link_environment(self.disk / "plain", PLAIN, "pip", "ray", "rayfleet")
        if self._eases_ray:
            self._ease_ray()
        only_ray = self.disk / "only-ray"
        only_ray.mkdir()
        (only_ray / "ray").symlink_to(f"{PLAIN}/bin/ray")
        for name in ("python", "python3"):
            (only_ray / name).write_text(f'#!/bin/sh\nexec {PLAIN}/bin/python "$@"\n')
            (only_ray / name).chmod(0o755)

    def _ease_ray(self):
        (site,) = self.disk.glob("plain/lib/*/site-packages")
        modules = ("slow_agents", "thrifty_ray", "idle_helpers", "thrifty_pythons", "bare_ray")
        _run_as_pythons_start(site / "lab.pth", *modules)
        (self.disk / "start-up").mkdir()  # For WITH_EXTRAS, whose libraries are not ours to add to.
        _run_as_pythons_start(self.disk / "start-up/sitecustomize.py", "slow_agents", "thrifty_ray")

    def host(self, name, *, ip=None, booted=True, **options):
        with self._lock:
            ip = ip or f"10.77.0.{next(self._numbers)}"
            self.name_address(ip, name)
        self.hosts[name] = host = Host(self, name, ip, **options)
        if booted:
            host.boot()
        return host

    @contextlib.contextmanager
    def inside(self):
        """This thread, and those that it starts, use the lab's network and so can reach nothing else."""
        with open("/proc/thread-self/ns/net") as own, open(f"/proc/{self._first.pid}/ns/net") as labs:
            _set_network(labs)
            try:
                yield
            finally:
                _set_network(own)

    def name_address(self, ip, *names):
        with (self.disk / "hosts").open("a") as hosts:
            hosts.write(f"{ip} {' '.join(names)}\n")

    def close(self):
        self._end()
        for host in self.hosts.values():
            host.power_off()
        for process in self.started:
            process.communicate()
        for terminal in self.terminals:
            terminal.close()


class Host(Namespace):
    def __init__(
        self,
        lab,
        name,
        ip,
        programs=f"{PLAIN}/bin",
        ssh_port=22,
        environment=None,
        authorized=None,
        public_ip=None,
        chatty=True,
        shell="bash",
        busybox=False,
    ):
        lab.provide_programs()
        self.lab, self.name, self.ip, self.is_on = lab, name, ip, False
        self.disk = lab.disk / "disks" / name
        self.home = self.disk / "home"
        self.bin, self.public_ip = programs, public_ip
        start_up = {"PYTHONPATH": START_UP} if programs == WITH_EXTRAS else {}
        self.environment = ENVIRONMENT | start_up | (environment or {})
        for folder in ("home", "ssh", "var-tmp", "cron/crontabs"):
            (self.disk / folder).mkdir(parents=True)
        for folder in ("var-tmp", "cron/crontabs"):
            (self.disk / folder).chmod(0o1777)
        os.chown(self.home, UID, UID)
        self.write(
            ".bashrc",
            _BASHRC.format(chatter="echo a chatty start-up file" * chatty, path=f"{HOME}/bin:{self.bin}"),
        )
        self.write(".profile", ". ~/.bashrc\n")
        self.write(".ssh/authorized_keys", lab.public_key if authorized is None else authorized)
        if shell != "bash":
            self._set_login_shell(shell, chatty)
        if busybox:
            self._use_busybox()
        self.change_host_key()
        settings = " ".join(f"{name}={value}" for name, value in self.environment.items())
        (self.disk / "ssh/sshd_config").write_text(
            f"Port {ssh_port}\nHostKey /etc/ssh/ssh_host_ed25519_key\nPidFile none\nUsePAM no\n"
            f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv {settings}\n"
        )

    def _set_login_shell(self, shell, chatty):
        users = (self.lab.disk / "passwd").read_text()
        (self.disk / "passwd").write_text(users.replace(f"{HOME}:/bin/bash", f"{HOME}:{shutil.which(shell)}"))
        file, export = _OTHER_SHELLS[shell]
        self.write(file, "echo a chatty start-up file\n" * chatty + f"{export}\n")
        if shell == "fish":  # Or its first terminal leaves a Python that reads all this machine's man pages.
            self.write(".local/share/fish/generated_completions/none", "")

    def _use_busybox(self):
        """For whatever comes through sshd. The test's own commands keep this machine's programs."""
        link_busybox(self.disk / "busybox")
        self.environment["PATH"] = f"/usr/local/bin:/run/lab/disks/{self.name}/busybox"
        (self.disk / "profile").touch()  # Debian's would put its own PATH back.

    def change_host_key(self):
        private, self.host_key = new_key()
        (self.disk / "ssh/ssh_host_ed25519_key").write_text(private)
        (self.disk / "ssh/ssh_host_ed25519_key").chmod(0o600)
        (self.disk / "ssh/ssh_host_ed25519_key.pub").write_text(f"{self.host_key}\n")

    def boot(self, is_plugged=True):
        self._begin(
            self.lab.enter,
            "host.sh",
            [self.name, f"{self.ip} {self.public_ip or ''}", *self.lab.kept],
            "unplugged",
        )
        self.is_on = True
        status = Path(f"/proc/{self._first.pid}/status").read_text()
        pid_in_lab = status.partition("NSpid:")[2].splitlines()[0].split()[-2]
        self._link = f"host{next(self.lab.links)}"
        mac = "02:00:" + ":".join(f"{int(part):02x}" for part in self.ip.split("."))
        self.lab.as_root(
            f"ip link add {self._link} type veth peer name eth0 address {mac} netns {pid_in_lab} && "
            f"ip link set {self._link} master lab {'up' * is_plugged}"
        )
        print(file=self._process.stdin, flush=True)
        self._expect("ready")

    def set_link(self, state):
        self.lab.as_root(f"ip link set {self._link} {state} || true")

    def reboot_with_cron(self):
        (self.disk / "runs-cron").touch()
        self.power_off()
        self.boot()

    def power_off(self):
        if self.is_on:
            self.is_on = False
            self._end()

    def write(self, path, text, mode=0o600):
        file = self.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        for owned in (file, *file.parents[: len(Path(path).parts) - 1]):
            os.chown(owned, UID, UID)

    def read(self, path):
        file = self.home / path
        return file.read_text() if file.exists() else ""

    def use_rays_own_start(self, wanted=True):
        """Even in a light lab."""
        mark = self.disk / "var-tmp" / Path(bare_ray.OWN_START).name
        mark.touch() if wanted else mark.unlink(missing_ok=True)

    @property
    def variables(self):
        return self.environment | {"HOME": HOME, "USER": USER, "PATH": f"{self.bin}:{SYSTEM_PATH}"}

    def command(self, script):
        become = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", "env", "-i", "-C", HOME]
        return [
            *self.enter,
            *become,
            *(f"{k}={v}" for k, v in self.variables.items()),
            "bash",
            "--norc",
            "-c",
            script,
        ]

    def run(self, script, text_in=""):
        """As the unprivileged user."""
        result = subprocess.run(
            self.command(script), input=text_in, capture_output=True, text=True, timeout=300
        )
        result.text = result.stdout + result.stderr
        return result

    def rayfleet(self, *arguments, text_in=""):
        if not self.lab.is_light:
            return self.run(shlex.join(["rayfleet", *arguments]), text_in)
        result = forked_command.run(self.pid, UID, self.variables, f"{self.bin}/python", arguments, text_in)
        result.text = result.stdout + result.stderr
        return result

    def sh(self, script):
        return _checked(self.run(script))

    def start(self, script):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.lab.started.append(subprocess.Popen(self.command(script), text=True, **options))
        return self.lab.started[-1]

    def on_terminal(self, script):
        """A pexpect child on a real pty of 80 columns."""
        program, *arguments = self.command(f"export TERM=xterm; {script}")
        terminal = pexpect.spawn(program, arguments, encoding="utf-8", timeout=120, dimensions=(40, 80))
        # Closing it early would orphan the command, and the lab cannot end under an init that does not reap.
        self.lab.terminals.append(terminal)
        return terminal

    def processes(self, containing=""):
        """This host's live processes that belong to the user, by their PID there."""
        listed = self.as_root(f"ps -ww -u {USER} -o pid=,stat=,args= || true").splitlines()
        rows = (line.split(None, 2) for line in listed)
        return {int(pid): args for pid, stat, args in rows if stat[0] != "Z" and containing in args}

    def until_no_processes(self, but=()):
        """The shell of an SSH connection ends a moment after its sshd. A failure shows what is left."""
        with contextlib.suppress(AssertionError):
            until(lambda: self.processes().keys() == set(but))
        assert (left := self.processes()).keys() == set(but), f"{self.name} runs {left}"

    def ray_processes(self):
        """Ray's and ours, but for the shells of SSH connections, which end a moment after their job."""
        return {pid: args for pid, args in self.processes("ray").items() if "rayfleet-call" not in args}

    def raylet(self):
        return next(iter(self.processes("/raylet/raylet ")), None)

    def signal(self, name, *pids):
        self.as_root(f"kill -{name} {' '.join(map(str, pids))}")

    def listen(self, *ports):
        """Starts a program that is not Ray on these ports, and returns its PID."""
        self.write(
            "squatter.py",
            "import os, socket, sys, time\n"
            "held = [socket.create_server(('', int(port))) for port in sys.argv[1:]]\n"
            "print(os.getpid(), flush=True)\ntime.sleep(900)\n",
        )
        return int(self.start(f"exec python squatter.py {' '.join(map(str, ports))}").stdout.readline())

    def hide_system_python(self):
        self.as_root('for p in /usr/bin/python3*; do [ -L "$p" ] || mount --bind -o ro /bin/false "$p"; done')

    def block(self, rule):
        chain = "chain in { type filter hook input priority 0; " + rule + "; }"
        self.as_root("nft -f -", input=f"table inet lab {{ {chain}; }}\n")

    def unblock(self):
        self.as_root("nft delete table inet lab")
