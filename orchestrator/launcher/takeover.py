"""The first step in taking over a cluster that `ray up` made."""

from orchestrator.launcher.head import Head
from orchestrator.model.audience import Audience
from orchestrator.remote.calls import NoContainer

# The note outlives the autoscaler, so that a launch that is interrupted here still knows what it found.
_STOP = """
note=$cluster_dir/head/taken-over
[[ ! $(ray_autoscalers) ]] || { make_dirs "${note%/*}" && : >"$note"; } || return
stop_ray_autoscaler && { [[ ! -e $note ]] || reply taken; }
"""


def stop_rays_autoscaler(head: Head, audience: Audience) -> bool:
    """True if one ran on the head."""
    try:
        replies = head.session.inside.script(_STOP)
    except NoContainer:
        return False
    for reply in (each for each in replies if each[0] == "stopped"):
        audience.say(f"`ray up` made this cluster: stopped Ray's autoscaler (PID {reply[1]})")
    return ["taken"] in replies
