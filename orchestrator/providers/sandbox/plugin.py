"""Real Ray nodes on this machine, each with its own directory and loopback address."""

import contextlib
import json
import os
import shlex
import shutil
import site
import socket
import sys
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path

from orchestrator.config.defaults import Defaults
from orchestrator.config.frozen import FrozenDict
from orchestrator.config.spec import THIS_MACHINE, ClusterSpec
from orchestrator.model.checks import Check
from orchestrator.model.head_files import HeadFiles
from orchestrator.model.inspection import Versions
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Disk, Host, LaunchRequest, Machine, Outcome, ProviderError
from orchestrator.model.text import amount, digest, slug, stored_json
from orchestrator.providers.claims import Claims
from orchestrator.providers.contract import Client, Plugin, fatal
from orchestrator.remote.local import LocalShell
from orchestrator.remote.shell import Shell

_MOST_NODES = 250
_ENOUGH_BYTES = 10**9
_OBJECT_STORE_BYTES = 200 * 2**20
_ADDRESSES = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS")
_USERS_OWN_RAY = (*_ADDRESSES, "RAY_AUTH_", "RAY_REDIS_", "RAY_TMPDIR", "RAY_OVERRIDE_")
# Port 0 lets the kernel choose, so no node clashes with another, or with a Ray of the user's.
_EVERY_NODE = (
    '--node-ip-address="$RAYFLEET_NODE_IP" --dashboard-agent-listen-port=0 '
    '--min-worker-port=0 --max-worker-port=0 --temp-dir="$HOME"'
)


def sandbox_root(cluster: str) -> Path:
    """Short, as the paths of Ray's sockets below it may have 107 bytes."""
    return Path(f"/tmp/rayfleet-{os.getuid()}") / digest(cluster)[:6]


class Sandbox(Plugin):
    traits = THIS_MACHINE
    # It writes its own start commands, once it has picked its ports.
    defaults = Defaults(node_types={"head": {"resources": {"CPU": 1}}, "worker": {"resources": {"CPU": 1}}})

    def place(self, spec: ClusterSpec) -> str:
        return "localhost"

    def connect(self, spec: ClusterSpec, files: HeadFiles | None, head: Machine | None) -> Client:
        return SandboxProvider(spec)

    def shell(
        self, spec: ClusterSpec, host: Host, keys: tuple[str, ...], files: HeadFiles | None, via: Shell | None
    ) -> Shell:
        if files and host.is_head:
            return LocalShell()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_USERS_OWN_RAY)}
        home = str(_home(spec.name, host.machine))
        # A tmux of its own, since `down` ends whatever was started for a node.
        own = {"HOME": home, "PYTHONUSERBASE": site.getuserbase(), "TMUX": "", "TMUX_TMPDIR": home}
        return LocalShell(inherited | own)


def _path() -> str:
    return os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])


def _check_ray() -> Check:
    if ray := shutil.which("ray", path=_path()):
        return Check("ray", "", "ok", f"the nodes will run {ray}")
    return Check("ray", "", "failed", "this machine has no Ray for the sandbox", "`pip install ray` first")


def _home(cluster: str, machine: Machine) -> Path:
    return sandbox_root(cluster) / slug(machine.id)


class SandboxProvider(Client):
    def __init__(self, spec: ClusterSpec) -> None:
        super().__init__(spec)
        self._root = sandbox_root(spec.name)
        self._claims = Claims(self._root / "claims")
        number = int(digest(os.getuid(), spec.name), 16)
        self._network = f"127.{1 + number % 250}.{number // 250 % 256}"
        self._head = Machine("head", spec.head_node_type, f"{self._network}.1", is_head=True)

    def resolve(self) -> ClusterSpec:
        if failed := next((each for each in self.check() if each.result == "failed"), None):
            raise fatal(f"{failed.detail}: {failed.fix}")
        spec, ports = self.spec, self._ports()
        dashboard = f"--dashboard-port={ports['dashboard']}" if spec.provider.dashboard else ""
        head = (
            f"DASHBOARD_METRIC_PORT={ports['metrics']} ray start --head --no-monitor --port={ports['gcs']} "
            f"--ray-client-server-port={ports['client']} {dashboard or '--include-dashboard=false'} "
            f"{_EVERY_NODE}"
        )
        worker = f'ray start --address="$RAY_ADDRESS" {_EVERY_NODE}'
        ray = Versions(next((each.version for each in metadata.distributions(name="ray")), "0.0"))
        if ray.is_before((2, 61)):  # Two nodes that start together would pick one socket name.
            worker = f"flock -o {self._root}/start.lock {worker}"
        self._write_profile(f"{self._head.ip}:{ports['gcs']}")
        self._make_home(self._head)
        types = {
            name: each.model_copy(update={"commands": each.commands.model_copy(update={"start": (worker,)})})
            for name, each in spec.node_types.items()
        }
        head_commands = spec.head_commands.model_copy(update={"start": (head,)})
        self.spec = spec.model_copy(update={"head_commands": head_commands, "node_types": FrozenDict(types)})
        return self.spec

    def check(self) -> list[Check]:
        if sys.platform != "linux":
            return [Check("system", "", "failed", "the sandbox runs on Linux only", "use a Linux VM")]
        return [_check_ray(), self._check_folder()]

    def _check_folder(self) -> Check:
        line, folder = partial(Check, "disk", ""), self._root.parent
        try:
            self._is_ours()
        except ProviderError as error:
            return line("failed", str(error), "have its owner or root remove it")
        if (free := shutil.disk_usage(folder.parent).free) < _ENOUGH_BYTES:
            return line("warning", f"only {amount(free)} is free for {folder}", "make room for Ray's logs")
        return line("ok", f"over {amount(_ENOUGH_BYTES)} is free for {folder}")

    def machines(self) -> list[Machine]:
        heads = [self._head] * _home(self.spec.name, self._head).is_dir()
        return heads + self._claims.machines() if self._is_ours() else []

    def launch(self, request: LaunchRequest) -> ProviderReply:
        candidates = (
            Machine(f"node-{n}", request.node_type, f"{self._network}.{n + 1}", token=request.token)
            for n in range(1, _MOST_NODES + 1)
        )
        self._make_root()
        machines = self._claims.take(request, candidates)
        for machine in machines:
            self._make_home(machine)
        return ProviderReply(tuple(machines))

    def release(self, machines: Sequence[Machine], disk: Disk = "usual") -> dict[str, Outcome]:
        current = self.machines()
        for machine in (each for each in machines if each in current):
            shutil.rmtree(_home(self.spec.name, machine), ignore_errors=True)
        if current:
            self._claims.give_back(machines)
        if any(machine.is_head for machine in machines) and self._is_ours():
            shutil.rmtree(self._root, ignore_errors=True)
        return {machine.id: Outcome() for machine in machines}

    def _is_ours(self) -> bool:
        """Anyone can make a directory in /tmp, and ours holds programs that we run."""
        try:
            status = self._root.parent.lstat()
        except FileNotFoundError:
            return False
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise fatal(f"{self._root.parent} is not a private directory of yours")
        return True

    def _make_root(self) -> None:
        self._root.parent.mkdir(mode=0o700, exist_ok=True)
        self._is_ours()
        self._root.mkdir(exist_ok=True)

    def _make_home(self, machine: Machine) -> None:
        self._make_root()
        home = _home(self.spec.name, machine)
        home.mkdir(exist_ok=True)
        if not (home / ".bashrc").exists():
            (home / ".bashrc").write_text(f"source {self._root}/profile\n")

    def _ports(self) -> dict[str, int]:
        """Picked once, so that a second `up` finds the same start commands."""
        self._make_root()
        path = self._root / "ports.json"
        if not (path.exists() and stored_json(path.read_bytes())):
            with contextlib.ExitStack() as held:
                roles = ("gcs", "client", "dashboard", "metrics")
                sockets = {role: held.enter_context(socket.create_server(("", 0))) for role in roles}
                path.write_text(json.dumps({role: each.getsockname()[1] for role, each in sockets.items()}))
        return stored_json(path.read_bytes())

    def _write_profile(self, address: str) -> None:
        variables = {
            "PATH": _path(),
            "RAY_ADDRESS": address,
            "RAY_AUTH_MODE": self.spec.auth_mode or "token",
            "RAY_TMPDIR": str(self._root),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(_OBJECT_STORE_BYTES),
        }
        lines = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        (self._root / "profile").write_text("".join(lines))
