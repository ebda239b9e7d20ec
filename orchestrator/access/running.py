"""Runs a user's command on a node: `exec`, `submit` and `attach`."""

import contextlib
import os
import shlex
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.access.rsync import send_path
from orchestrator.access.sync import sync
from orchestrator.content.scan import Source
from orchestrator.jobs.steps import exports
from orchestrator.jobs.variables import loading_variables
from orchestrator.launcher.deploy import stop_after
from orchestrator.launcher.errors import UsageError, message_of
from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience
from orchestrator.model.containers import runs_on_host
from orchestrator.model.control import NodeRow
from orchestrator.model.deployment import WORKDIR_PATH
from orchestrator.model.machines import node_marker
from orchestrator.remote import terminal
from orchestrator.remote.calls import NoContainer
from orchestrator.remote.container_home import with_container_home
from orchestrator.remote.jobs_api import dial_node
from orchestrator.remote.piped import Piped
from orchestrator.remote.session import Session, on_each
from orchestrator.remote.shell import ConnectionLost, Sink, encoded
from orchestrator.remote.transfer.folder import Target
from orchestrator.remote.tunnel import forwarding

UNREACHABLE = 255  # As for ssh.

# The start-up files get no input and are not heard, so the output is the command's alone.
# At a Ctrl-C bash only cuts them short, and would then run the command. With job control it hears none.
_LOGIN = """[ $? != 130 ] || exit 130; trap 'exit 130' INT; rayfleet_flags=$-; set +m
[ ! -f ~/.bashrc ] || source ~/.bashrc; [[ $rayfleet_flags != *m* ]] || set -m; unset rayfleet_flags
trap - INT; exec <&60 >&61 2>&62 60<&- 61>&- 62>&-
(eval "unset RAYFLEET_SCRIPT; $RAYFLEET_SCRIPT")"""
_LAST_LINES = {
    "tmux": 'tmux capture-pane -p -J -S -200 -t "$TMUX_PANE"',
    "screen": "screen -X log off; sleep 0.3; tail -n 200 screenlog.0",
}
_ATTACH = {
    ("tmux", False): "tmux attach 2>/dev/null || tmux new",
    ("tmux", True): "tmux new",
    ("screen", False): "screen -L -xRR",
    ("screen", True): "screen -L",
}


@dataclass(frozen=True)
class Run:
    command: str
    environment: str = "auto"  # Or host, or docker.
    detach_in: str | None = None  # tmux or screen
    screen_arguments: str = ""
    stops_cluster: bool = False  # Only for a detached command. Otherwise the caller is still there to do it.


def attaching(program: str | None, new: bool) -> Run:
    if new and program is None:
        raise UsageError("--new needs --tmux or --screen")
    return Run(_needs(program) + _ATTACH[program, new] if program else 'exec "${SHELL:-bash}"')


def no_command(forwards_ports: bool) -> str:
    return "while sleep 86400; do :; done" if forwards_ports else "true"


def submit(head: Head, script: str, arguments: Sequence[str], audience: Audience) -> str:
    """A script that is not in the workdir goes to the home directory. Gives the command that runs it."""
    head.use("submit")
    if head.spec.settings.workdir and (inside := sync(head, audience, script)):
        return f"cd {WORKDIR_PATH} && {shlex.join(['python', f'./{inside}', *arguments])}"
    name = os.path.basename(script)
    send_path(head.session.inside, Source(script), Target(f"~/{name}"), audience)
    return f"python ~/{shlex.join([name, *arguments])}"


def interact(head: Head, session: Session, run: Run) -> int:
    """On this process's standard streams. Gives the exit status."""
    if terminal.has_terminal():
        command, way = _prepared(head, session, run)
        return session.shell().interact(way.on_host(f"{way.words(terminal=True)} {command}"))
    try:
        output, errors = terminal.write_output, terminal.write_errors
        return capture(head, session, run, output, errors, terminal.standard_input())
    except BrokenPipeError:
        return 128 + signal.SIGPIPE


def capture(
    head: Head, session: Session, run: Run, output: Sink, errors: Sink, given: Iterable[bytes] = ()
) -> int:
    (command, way), piped, shell = _prepared(head, session, run), Piped(), session.shell()

    def interrupt() -> None:
        signalling = way.on_host(f"{way.words()} {piped.signalling('INT')}")
        with contextlib.suppress(ConnectionLost), contextlib.closing(shell.start(signalling)) as process:
            process.shutdown_write()
            process.recv_exit_status()

    process = shell.start(way.on_host(piped.watched(piped.relayed(command), way.words())))
    return piped.follow(process, output, errors, given, interrupt)


def run_everywhere(head: Head, run: Run, show: Callable[[str, bytes, bool], None]) -> dict[str, int]:
    """`show` gets a node, one line, and whether that is standard error. Gives each node's exit status."""
    head.use("exec")
    nodes = running_nodes(head)
    statuses = {node.id: UNREACHABLE for node in nodes}

    def run_on(session: Session) -> None:
        output, errors = (_Lines(partial(show, session.host.id), is_error) for is_error in (False, True))
        with contextlib.closing(output), contextlib.closing(errors):
            statuses[session.host.id] = capture(head, session, run, output, errors)

    for node, error in on_each(nodes, head.reach_node, run_on):
        show(node.id, (message_of(error) if isinstance(error, NoContainer) else str(error)).encode(), True)
    return statuses


def running_nodes(head: Head) -> list[NodeRow]:
    return [node for node in head.status().nodes if (node.ip or node.head) and node.state != "releasing"]


@contextlib.contextmanager
def forwarded(
    session: Session, ports: Sequence[tuple[int, int]], complain: Callable[[str], None]
) -> Iterator[None]:
    """Each pair is a port here and a port on the node."""
    shell = session.shell()
    with contextlib.ExitStack() as stack:
        for near, far in ports:
            try:
                if not (shell.is_local and near == far):
                    stack.enter_context(forwarding(near, partial(dial_node, session, far), complain))
            except OSError as error:
                cause = os.strerror(error.errno or 0)
                raise UsageError(f"port {near} of this machine cannot be used: {cause}") from error
        yield


class _Lines:
    def __init__(self, show: Callable[[bytes, bool], None], is_error: bool) -> None:
        self._show, self._is_error, self._rest = show, is_error, b""

    def __call__(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            self._show(line, self._is_error)

    def close(self) -> None:
        if self._rest:
            self(b"\n")


@dataclass(frozen=True)
class _WayIn:
    """From the host to its container. With no engine, it stays on the host."""

    settings_file: str = ""  # What the engine needs of a login shell, where that has been saved.
    engine: str = ""
    container: str = ""

    def words(self, terminal: bool = False) -> str:
        options = f'-i{"t" * terminal} -e "TERM=$TERM"'
        return f"{shlex.quote(self.engine)} exec {options} {self.container}" if self.engine else ""

    def on_host(self, command: str) -> str:
        if self.settings_file:
            return encoded(f"source {shlex.quote(self.settings_file)}; exec {command}")
        return _in_login_shell(f"exec {command}") if self.engine else command


def _prepared(head: Head, session: Session, run: Run) -> tuple[str, _WayIn]:
    head.use("exec")
    spec, container = head.spec, head.spec.head_commands.container
    if run.environment == "docker" and container is None:
        raise UsageError("--run-env docker needs a `docker` section in the cluster file")
    on_host = runs_on_host(container, run.command) if run.environment == "auto" else run.environment == "host"
    variables: dict[str, str] = {"RAY_AUTH_MODE": spec.auth_mode} if spec.auth_mode else {}
    if spec.traits.shares_our_machine:
        variables["RAYFLEET_NODE"] = node_marker(spec.name, session.host)
    environment = exports(variables, head.files.program.parent if session.host.is_head else None)
    text = run.command if on_host else with_container_home(session.inside, [run.command])[0]
    command = _in_login_shell(environment + loading_variables(spec, session.host) + text)
    if run.detach_in:
        afterwards = _raising(stop_after(head, on_host), run.detach_in) if run.stops_cluster else ""
        kept = shlex.join(["bash", "--norc", "-c", f"{command}{afterwards}; exec bash"])
        start = "tmux new -d" if run.detach_in == "tmux" else f"screen -L -dm {run.screen_arguments}"
        command = _in_login_shell(f"{environment}{_needs(run.detach_in)}{start} {kept}")
    if on_host or container is None:
        return command, _WayIn()
    ((_, *way),) = session.call("way_in", container.engine, container.name)
    return command, _WayIn(*way)


def _raising(flag: str, program: str) -> str:
    """Whatever fails here, the flag is made."""
    content = f'{{ echo "$status"; sleep 0.3; {_LAST_LINES[program]}; }}'
    return f"; status=$?; (umask 077; {content} >{flag}.part 2>/dev/null; mv {flag}.part {flag} || : >{flag})"


def _needs(program: str) -> str:
    complaint = f"{program} is not installed there"
    return f'command -v {program} >/dev/null || {{ echo "{complaint}" >&2; exit 127; }}\n'


def _in_login_shell(text: str) -> str:
    return encoded(
        f"export RAYFLEET_SCRIPT={shlex.quote(text)}\n"
        f"exec bash --login -i -c {shlex.quote(_LOGIN)} 60<&0 61>&1 62>&2 </dev/null >/dev/null 2>&1"
    )
