"""Brings the supervisor back after the head reboots, through the user's crontab."""

import shlex

from orchestrator.model.head_files import HeadFiles
from orchestrator.model.text import digest
from orchestrator.remote.local import COORDINATOR_MARKER
from orchestrator.remote.session import Session

# A crontab that cannot be read must not be replaced by ours alone.
_EDIT = """
command -v crontab >/dev/null || return 0
old=$(LC_ALL=C crontab -l 2>&1) || { [[ $old == *"no crontab"* ]] && old= || return 0; }
new=$(grep -vF -- "$1" <<<"$old"; [[ ! $2 ]] || printf '%s\\n' "$2 $1")
[[ $new == "$old" ]] || crontab - <<<"${new#$'\\n'}" || return 0
! grep -qsxE 'crond?' /proc/[0-9]*/comm || reply installed
"""


def install_boot_hook(session: Session, files: HeadFiles) -> bool:
    root, log = shlex.quote(str(files.root)), shlex.quote(str(files.coordinator_log))
    program = shlex.quote(str(files.program))
    command = f"{COORDINATOR_MARKER}={root} {program} internal supervise {root} >>{log} 2>&1"
    return bool(session.script(_EDIT, _tag(files), f"@reboot {command}".replace("%", r"\%")))


def remove_boot_hook(session: Session, files: HeadFiles, files_too: bool = False) -> None:
    session.script(_EDIT, _tag(files), "")
    if files_too:
        session.script('keep_team_keys; rm -rf "$1" && remove_empty_folders', files.root)


def _tag(files: HeadFiles) -> str:
    return f"# rayfleet-{digest(str(files.root))}"
