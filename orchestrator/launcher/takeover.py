"""The first step in taking over a cluster that `ray up` made."""

from orchestrator.launcher.head import Head
from orchestrator.launcher.watching import Audience

# The note outlives the autoscaler, so that a launch that is interrupted here still knows what it found.
_STOP = """
[[ ! $(ray_autoscalers) ]] || { make_dirs "$1" && : >"$1/taken-over"; } || return
stop_ray_autoscaler && { [[ ! -e $1/taken-over ]] || reply taken; }
"""


def stop_rays_autoscaler(head: Head, audience: Audience) -> bool:
    """True if one ran on the head."""
    replies = head.script(_STOP, head.files.root)
    for reply in (each for each in replies if each[0] == "stopped"):
        audience.say(f"`ray up` made this cluster: stopped Ray's autoscaler (PID {reply[1]})")
    return ["taken"] in replies
