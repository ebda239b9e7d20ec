"""Which machines `cluster-dump` collects from."""

from dataclasses import dataclass

from orchestrator.config.reader import Overrides
from orchestrator.config.spec import ClusterSpec, Container
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head, node_called, open_session
from orchestrator.launcher.loading import find_head, heads_here, read
from orchestrator.model.machines import Machine
from orchestrator.providers.registry import connect
from orchestrator.remote.session import Session


@dataclass(frozen=True)
class Sources:
    file: str | None
    cluster_name: str | None
    hosts: list[str]
    ssh_user: str | None
    ssh_key: str | None
    container: str | None
    local: bool

    def open(self) -> tuple[Head | None, list[Session]]:
        listed = {
            "type": "local",
            "head_ip": "this-machine.invalid",
            "worker_ips": [] if self.file else self.hosts,
        }
        bare = self._overridden(read({"cluster_name": "dump", "provider": listed}).spec)
        here = Head.here(bare, Machine("local", bare.head_node_type, "")).session
        head = self._head()
        if head is None:
            sessions = [
                open_session(bare, machine.host, 0) for machine in _machines(bare) if not machine.is_head
            ]
            return None, sessions + [here] * (self.local or not sessions)
        return head, self._nodes(head) + [here] * (self.local and not head.is_here)

    def _head(self) -> Head | None:
        if self.file is None:
            return find_head(None, self.cluster_name) if not self.hosts and heads_here() else None
        spec = self._overridden(read(self.file, Overrides(self.cluster_name)).spec)
        if head := Head.find(spec):
            return head
        raise LaunchError(f"{spec.name} is not running")

    def _nodes(self, head: Head) -> list[Session]:
        """A dump is most wanted when the coordinator does not answer."""
        if status := head.ask("status"):
            nodes = [node_called(name, status) for name in self.hosts] or status.nodes
            return [head.reach_node(node) for node in nodes if node.machine]
        machines = _machines(head.spec)
        chosen = (
            m
            for m in machines
            if m.phase == "up" and (not self.hosts or {m.id, m.ip, m.public_ip} & set(self.hosts))
        )
        return [head.reach(host) for machine in chosen for host in machine.hosts]

    def _overridden(self, spec: ClusterSpec) -> ClusterSpec:
        given = {"ssh_user": self.ssh_user, "ssh_private_key": self.ssh_key}
        auth, commands = (
            spec.auth.model_copy(update={key: value for key, value in given.items() if value}),
            spec.head_commands,
        )
        if self.container:
            engine = commands.container.engine if commands.container else "docker"
            container = Container(name=self.container, engine=engine)
            commands = commands.model_copy(update={"container": container})
        return spec.model_copy(update={"auth": auth, "head_commands": commands})


def _machines(spec: ClusterSpec) -> list[Machine]:
    client = connect(spec)
    listed = client.resolve().worker_hosts if spec.traits.fixed_hosts else ()
    return client.machines() + list(map(Machine.listed, listed))
