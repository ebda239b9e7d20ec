"""What `exec`, `submit`, `attach` and `dashboard` do around the command itself."""

import contextlib
import sys
import time
from dataclasses import dataclass

import click

from orchestrator.access import running
from orchestrator.access.jobs import require_dashboard
from orchestrator.access.stopping import require_deployed_archive, warn_of_losses
from orchestrator.access.token import bring_token
from orchestrator.cli.console import complain, say, warn
from orchestrator.cli.errors import FAILED
from orchestrator.cli.launching import going_down, launch, read_to_launch
from orchestrator.cli.progress import copying
from orchestrator.launcher import bill
from orchestrator.launcher.down import down
from orchestrator.launcher.errors import LaunchError
from orchestrator.launcher.head import Head, node_called
from orchestrator.launcher.loading import find_head, locate
from orchestrator.launcher.update import Update
from orchestrator.model.text import names, plain_text
from orchestrator.remote.jobs_api import dashboard_port


@dataclass(frozen=True)
class RemoteCommand:
    file: str
    cluster_name: str | None
    start: bool
    tmux: bool = False
    screen: bool = False
    port_forward: tuple[int, ...] = ()
    stop: bool = False
    disable_usage_stats: bool = False
    extra_screen_args: str = ""

    def __post_init__(self) -> None:
        if self.tmux and self.screen:
            raise click.UsageError("choose one of --tmux and --screen")
        if self.extra_screen_args and not self.screen:
            raise click.UsageError("--extra-screen-args needs --screen")

    @property
    def _program(self) -> str | None:
        return "tmux" if self.tmux else "screen" if self.screen else None

    def head(self, updates: bool = False) -> Head:
        if self.start and (updates or not _is_up(locate(self.file, self.cluster_name).head())):
            update = Update(usage_stats=not self.disable_usage_stats)
            with contextlib.redirect_stdout(sys.stderr):  # Standard output is the command's alone.
                status = launch(read_to_launch(self.file, self.cluster_name), update, True)
            if status == FAILED:  # With only some worker nodes missing, the command can still run.
                sys.exit(status)
        return find_head(self.file, self.cluster_name)

    def run(self, head: Head, command: str, environment: str = "auto") -> int:
        command = command or running.no_command(bool(self._ports))
        self._warn_of_stop(head)
        run = running.Run(command, environment, self._program, self.extra_screen_args, self.stop)
        with running.forwarded(head.session, self._ports, warn):
            status = running.interact(head, head.session, run)
        if self._program is None:
            self.stop_if_asked()
        elif status == 0:
            attach = f"rayfleet attach {bill.target.get()} --{self._program}"
            say(f"It runs in {self._program}: `{attach}` shows it.")
        return status

    def run_everywhere(self, command: str, environment: str) -> int:
        if self.port_forward or (self.stop and self._program):
            conflict = "--all-nodes cannot go with --port-forward, or with --stop in a detached session"
            raise click.UsageError(conflict)
        run = running.Run(command, environment, self._program)
        self._warn_of_stop(head := self.head())
        statuses = running.run_everywhere(head, run, _show_line)
        for status in sorted(set(statuses.values()) - {0}):
            nodes = [node for node in statuses if statuses[node] == status]
            complain(f"exit status {status} on {names(nodes)}")
        self.stop_if_asked()
        return max(statuses.values())

    def attach(self, new: bool, node: str | None) -> int:
        run, head = running.attaching(self._program, new), self.head()
        head.use("attach")
        session = head.reach_node(node_called(node, head.status())) if node else head.session
        with running.forwarded(session, self._ports, warn):
            return running.interact(head, session, run)

    @property
    def _ports(self) -> list[tuple[int, int]]:
        return [(port, port) for port in dict.fromkeys(self.port_forward)]

    def _warn_of_stop(self, head: Head) -> None:
        if self.stop:
            deployment, status = head.deployment(), head.ask("status", names="jobs")
            spec, others = deployment.spec if deployment else head.spec, status.jobs if status else ()
            require_deployed_archive(head.spec, spec)
            warn_of_losses(spec, copying(), self._program is None, others)

    def stop_if_asked(self) -> None:
        if self.stop:
            cluster = locate(self.file, self.cluster_name)
            with contextlib.redirect_stdout(sys.stderr), going_down(True) as progress:
                down(cluster, progress)


def hold_dashboard(head: Head, port: int, remote_port: int | None) -> None:
    head.use("dashboard")
    spec, status = head.deployed().spec, head.ask("status", names="jobs")
    if not remote_port:
        require_dashboard(spec)
    remote_port = remote_port or dashboard_port(spec, status.ray.dashboard if status and status.ray else "")
    token = bring_token(head)
    with running.forwarded(head.session, [(port, remote_port)], warn), contextlib.suppress(KeyboardInterrupt):
        say(f"The dashboard is at http://localhost:{port} until you press Ctrl-C.")
        if token:
            say(token)
        shell = head.session.shell()
        while head.session.call("where") and head.session.line.shell is shell:
            time.sleep(5)
        raise LaunchError("the connection to the head broke")


def _is_up(head: Head | None) -> bool:
    status = head and head.ask("status")
    return bool(status and any(node.head and node.state == "ready" for node in status.nodes))


def _show_line(node: str, line: bytes, is_error: bool) -> None:
    click.echo(plain_text(f"{node}: ") + plain_text(line.decode(errors="replace")), err=is_error)
