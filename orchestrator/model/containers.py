"""The `docker` section as commands and paths."""

import posixpath
import shlex

from orchestrator.config.spec import Container
from orchestrator.model.deployment import Mount
from orchestrator.model.text import slug


def staging_folder(cluster: str) -> str:
    """Where mounts lie on the host. It is Ray's place, which people's initialization commands name."""
    is_usable = cluster not in (".", "..") and not set(cluster) & set("/:")
    return f"/tmp/ray_tmp_mount/{cluster if is_usable else slug(cluster)}"


def path_inside(destination: str, file_name: str | None = None) -> str:
    """Absolute, or starting with `~`."""
    if file_name and (destination.endswith("/") or destination == "~"):
        destination = posixpath.join(destination, file_name)
    is_rooted = destination == "~" or destination.startswith(("/", "~/"))
    return posixpath.normpath(destination if is_rooted else f"~/{destination}")


def path_on_host(cluster: str, destination: str, file_name: str | None = None) -> str:
    return f"{staging_folder(cluster)}/{path_inside(destination, file_name).lstrip('/')}"


def runs_on_host(container: Container | None, command: str) -> bool:
    """Ray's rule: a command that starts with the engine's name is meant for the host."""
    return container is None or command.startswith(container.engine)


def pull_command(container: Container) -> str:
    pull = shlex.join([container.engine, "pull", container.image])
    has_it = f"has_image {container.engine} {shlex.quote(container.image)}"
    return pull if container.pull else f"{has_it} || {pull}"


def run_command(cluster: str, container: Container, mounts: tuple[Mount, ...]) -> str:
    """`ensure_container` is in remote/engine.sh. Only the user's run options are shell."""
    words = ["ensure_container", container.engine, container.name, container.image]
    words += ["--detect-shm-size"] * container.detect_shm_size + ["--detect-gpus"] * container.detect_runtime
    for mount in mounts:
        where = mount.destination, mount.file_name
        words += ["--bind", path_on_host(cluster, *where), path_inside(*where)]
    return " ".join([shlex.join([*words, "--"]), *(option.strip() for option in container.run_options)])
