"""Stand-ins for what powers a machine off. They only leave a file in the user's home."""

from tests.lab.hosts import HOME

_PROGRAMS = {
    "sudo": 'shift; [ "$1" = -l ] && exit; [ "$1" = true ] && exit; exec "/usr/local/bin/$@"',
    "shutdown": f'echo "$*" >> {HOME}/powered-off',
    "nvidia-smi": f"[ -e {HOME}/gpu-is-busy ] && echo 97",
}


def install_stand_ins(host, allowed=True):
    """In the host's own mount namespace, ahead of the real ones on its PATH."""
    host.as_root("mount -t tmpfs -o mode=755 lab /usr/local/bin")
    for name, text in (_PROGRAMS | ({} if allowed else {"sudo": "exit 1"})).items():
        host.as_root(f"install /dev/stdin /usr/local/bin/{name}", input=f"#!/bin/sh\n{text}\n")
