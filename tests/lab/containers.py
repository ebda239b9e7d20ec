"""A real container engine on a lab host: podman as a root service, which the user reaches as `docker`."""

import io
import os
import shutil
import tarfile

import pytest

from tests.lab.hosts import KEPT, ONLY_RAY, PLAIN, ROOT_PATH, UID
from tests.waiting import until

SOCKET = "/tmp/engine/api.sock"
# Images hold only a user and a name. The programs come from this machine, read-only.
RUN_OPTIONS = [f"-v {path}:{path}:ro" for path in ("/usr", "/etc/alternatives", ONLY_RAY, PLAIN, *KEPT)]
_SETTINGS = """
[containers]
cgroups = "disabled"
default_ulimits = []
default_sysctls = []
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "crun"
tmp_dir = "/tmp/engine/tmp"
"""
_START = f"""
set -e
mount -t cgroup2 -o ro lab /sys/fs/cgroup
for folder in /var/lib /var/cache; do mount -t tmpfs lab $folder; done
mkdir -p /tmp/engine; cat >/tmp/engine/containers.conf
export CONTAINERS_CONF=/tmp/engine/containers.conf HOME=/root
setsid podman --storage-driver vfs --root /tmp/engine/root --runroot /tmp/engine/run \
    system service --time 0 unix://{SOCKET} </dev/null >/tmp/engine/log 2>&1 &
"""
# There is no registry to reach, so a pull imports the lab's archive of that name.
_CLIENT = """#!/bin/bash
engine=(/usr/bin/podman --url "${DOCKER_HOST:?is set only in a login shell}")
[[ $1 != run ]] || set -- run --cgroups=disabled "${@:2}"
[[ $1 == pull ]] || exec "${engine[@]}" "$@"
echo "$2" >> ~/pulls
[[ -e /run/lab/images/$2 ]] || { echo "manifest for $2 not found"; exit 1; }
"${engine[@]}" image exists "$2" ||
    "${engine[@]}" import --change ENV=HOME=/home/ray --change USER=ray "/run/lab/images/$2" "$2"
"""


def docker_section(image="ray-a", **keys):
    return {"container_name": "ray_container", "image": image, "run_options": RUN_OPTIONS, **keys}


def publish_image(lab, name, environment):
    variables = " ".join(f"{key}={value}" for key, value in environment.items())
    files = {
        "etc/passwd": "root:x:0:0::/root:/bin/bash\nray:x:1000:1000::/home/ray:/bin/bash\n",
        "etc/group": "root:x:0:\nray:x:1000:\n",
        "etc/image": name,
        "home/ray/.bashrc": f"export PATH=~/bin:{ONLY_RAY}:$PATH {variables}\n",
    }
    (lab.disk / "images").mkdir(exist_ok=True)
    with tarfile.open(lab.disk / "images" / name, "w") as archive:

        def add(path, kind, mode=0o755, content=b"", link=""):
            entry = tarfile.TarInfo(path)
            entry.type, entry.mode, entry.size, entry.linkname = kind, mode, len(content), link
            entry.uid = entry.gid = 1000 * path.startswith("home/ray")
            archive.addfile(entry, io.BytesIO(content))

        for path in ("etc", "home", "home/ray", "root", "var", "tmp", "var/tmp"):
            add(path, tarfile.DIRTYPE, 0o1777 if "tmp" in path else 0o755)
        for path in ("bin", "sbin", "lib", "lib64"):
            add(path, tarfile.SYMTYPE, link=f"usr/{path}")
        for path, text in files.items():
            add(path, tarfile.REGTYPE, 0o644, text.encode())


def install_engine(host, names=("docker",)):
    if not all(shutil.which(program, path=ROOT_PATH) for program in ("podman", "crun")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("containers need podman and crun")
    host.as_root(_START, input=_SETTINGS)
    until(lambda: host.as_root(f"[ ! -S {SOCKET} ] || echo there"), "the engine to start")
    host.as_root(f"chown {UID} {SOCKET}")
    for name in names:
        host.write(f"bin/{name}", _CLIENT, 0o755)
    host.write(".bashrc", f"{host.read('.bashrc')}export DOCKER_HOST=unix://{SOCKET}\n")


def engine(host, arguments):
    return host.sh(f"podman --url unix://{SOCKET} {arguments}")


def inside(host, script):
    return engine(host, f"exec ray_container bash -c '{script}'")
