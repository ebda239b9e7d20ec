"""What the user's SSH configuration says about a host. OpenSSH itself is asked, where there is one."""

import os
import pwd
import shlex
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orchestrator.model.text import one_line
from orchestrator.remote.shell import AccessDenied

USUAL_PORT = 22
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

    def port_or(self, given: int) -> int:
        return self.port if given == USUAL_PORT else given


@cache
def settings_for(name: str) -> HostSettings:
    values = _ask_openssh(name) if shutil.which("ssh") else _read_file(name)
    one = {key: found[0] for key, found in values.items() if found[0] != "none"}
    usual = HostSettings(name)
    jump = one.get("proxyjump")
    return HostSettings(
        host=one.get("hostname", name),
        port=int(one.get("port", USUAL_PORT)),
        user=one.get("user"),
        identity_files=tuple(values.get("identityfile", usual.identity_files)),
        identities_only=one.get("identitiesonly") == "yes",
        proxy_command=_jump_command(jump) if jump else one.get("proxycommand"),
        known_hosts_files=tuple(one.get("userknownhostsfile", "").split()) or usual.known_hosts_files,
        host_key_alias=one.get("hostkeyalias"),
    )


def _user_file() -> Path:
    return Path.home() / ".ssh" / "config"


def _ssh() -> list[str]:
    """OpenSSH goes by the password file, and so would miss a configuration below another $HOME."""
    try:
        is_usual_home = Path(pwd.getpwuid(os.getuid()).pw_dir) == Path.home()
    except KeyError:
        is_usual_home = False
    return ["ssh"] if is_usual_home or not _user_file().exists() else ["ssh", "-F", str(_user_file())]


def _ask_openssh(name: str) -> dict[str, list[str]]:
    words = [*_ssh(), "-G", "--", name]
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
