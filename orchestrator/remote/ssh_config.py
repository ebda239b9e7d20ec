"""What the user's SSH configuration says about a host. OpenSSH itself is asked, where there is one."""

import getpass
import hashlib
import os
import pwd
import re
import shlex
import shutil
import socket
import subprocess
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from orchestrator.model.text import one_line
from orchestrator.remote.shell import AccessDenied

USUAL_PORT = 22
_USUAL_AGENT = "SSH_AUTH_SOCK"
_USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


@dataclass(frozen=True)
class HostSettings:
    host: str
    port: int = USUAL_PORT
    user: str | None = None
    identity_files: tuple[str, ...] = _USUAL_KEYS
    identities_only: bool = False
    proxy_command: str | None = None
    known_hosts_files: tuple[str, ...] = ("~/.ssh/known_hosts",)
    host_key_alias: str | None = None
    certificate_files: tuple[str, ...] = ()
    identity_agent: str = _USUAL_AGENT

    @property
    def agent_socket(self) -> str | None:
        if self.identity_agent == _USUAL_AGENT or self.identity_agent.startswith("$"):
            return os.environ.get(self.identity_agent.removeprefix("$"))
        return None if self.identity_agent == "none" else self.identity_agent

    def port_or(self, given: int) -> int:
        return self.port if given == USUAL_PORT else given


@cache
def settings_for(name: str, user: str | None = None, port: int = USUAL_PORT) -> HostSettings:
    """`user` and `port` are the cluster file's. `Match` and tokens such as %r go by them."""
    values = _ask_openssh(name, user, port) if shutil.which("ssh") else _read_file(name)
    one = {key: found[0] for key, found in values.items() if found[0] != "none"}
    usual = HostSettings(name)
    jump, agent = one.get("proxyjump"), values.get("identityagent", [_USUAL_AGENT])[0]
    settings = HostSettings(
        host=one.get("hostname", name),
        port=int(one.get("port", USUAL_PORT)),
        user=one.get("user"),
        identities_only=one.get("identitiesonly") == "yes",
        proxy_command=_jump_command(jump) if jump else one.get("proxycommand"),
        known_hosts_files=tuple(one.get("userknownhostsfile", "").split()) or usual.known_hosts_files,
        host_key_alias=one.get("hostkeyalias"),
    )
    expand = partial(_expanded, _tokens(settings, name, user, port) | {"j": jump or ""})
    return replace(
        settings,
        identity_files=tuple(map(expand, values.get("identityfile", usual.identity_files))),
        certificate_files=tuple(map(expand, values.get("certificatefile", ()))),
        identity_agent=agent if re.fullmatch(rf"none|{_USUAL_AGENT}|\$\w+", agent) else expand(agent),
    )


def _tokens(settings: HostSettings, name: str, user: str | None, port: int) -> dict[str, str]:
    """Those of ssh_config(5), which `ssh -G` leaves in the names of keys and certificates."""
    here, me = socket.gethostname(), own_name()
    tokens = {"%": "%", "d": str(Path.home()), "i": str(os.getuid()), "u": me, "n": name}
    tokens |= {
        "l": here,
        "L": here.partition(".")[0],
        "h": settings.host,
        "k": settings.host_key_alias or name,
    }
    tokens |= {"p": str(settings.port_or(port)), "r": user or settings.user or me}
    whole = "".join(tokens[letter] for letter in "lhpr").encode(errors="replace")
    return tokens | {"C": hashlib.sha1(whole, usedforsecurity=False).hexdigest()}


def own_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none.
        return str(os.getuid())


def _expanded(tokens: dict[str, str], path: str) -> str:
    def value(found: re.Match[str]) -> str:
        return tokens.get(found[1], found[0]) if found[1] else os.environ.get(found[2], found[0])

    return re.sub(r"%(.)|\$\{(\w+)\}", value, os.path.expanduser(path))


def _user_file() -> Path:
    return Path.home() / ".ssh" / "config"


def _ssh() -> list[str]:
    """OpenSSH goes by the password file, and so would miss a configuration below another $HOME."""
    try:
        is_usual_home = Path(pwd.getpwuid(os.getuid()).pw_dir) == Path.home()
    except KeyError:
        is_usual_home = False
    return ["ssh"] if is_usual_home or not _user_file().exists() else ["ssh", "-F", str(_user_file())]


def _ask_openssh(name: str, user: str | None, port: int) -> dict[str, list[str]]:
    given = [*(["-l", user] if user else []), *(["-p", str(port)] if port != USUAL_PORT else [])]
    words = [*_ssh(), "-G", *given, "--", name]
    asked = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if asked.returncode and _user_file().exists():
        raise AccessDenied(f"ssh cannot read its configuration: {one_line(asked.stderr, 300)}")
    values = defaultdict(list)
    for key, _, value in (line.partition(" ") for line in asked.stdout.splitlines()):
        values[key].append(value)
    return dict(values)


def _read_file(name: str) -> dict[str, list[str]]:
    if not _user_file().exists():
        return {}
    import paramiko

    try:
        found = paramiko.SSHConfig.from_path(_user_file()).lookup(name)
    except paramiko.SSHException as error:
        raise AccessDenied(f"{_user_file()} cannot be read: {error}") from error
    return {key: value if isinstance(value, list) else [value] for key, value in found.items() if value}


def _jump_command(hops: str) -> str:
    """Through the system's ssh, which can use a shared connection, or ask for a second factor."""
    *earlier, last = hops.split(",")
    jumps = ["-J", ",".join(earlier)] if earlier else []
    batch = [] if os.isatty(0) else ["-oBatchMode=yes"]
    options, target = shlex.join(_ssh() + jumps + batch), shlex.quote(f"ssh://{last.removeprefix('ssh://')}")
    return f"exec {options.replace('%', '%%')} -W '['%h']':%p {target.replace('%', '%%')}"
