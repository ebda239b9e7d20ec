"""Ray's merge rules: a file and its provider's defaults become a ClusterSpec."""

from collections.abc import Mapping

from orchestrator.config.defaults import Defaults, ProviderRules, given_or
from orchestrator.config.diagnostics import Findings, closest
from orchestrator.config.hosts import read_hosts, with_node_types
from orchestrator.config.limits import resolve_limits
from orchestrator.config.schema import ClusterFile, Docker, NodeTypeDocker, NodeTypeSection
from orchestrator.config.spec import ClusterSpec, Commands, Container, NodeType


def merge(
    file: ClusterFile, rules: ProviderRules, findings: Findings, min_workers: int | None = None
) -> ClusterSpec:
    defaults, traits = rules.defaults, rules.traits
    auth = file.auth or defaults.auth
    types = file.available_node_types or {
        name: NodeTypeSection.model_validate(values) for name, values in defaults.node_types.items()
    }
    head_type = _head_type(file, types, defaults, findings)
    head_host, worker_hosts = read_hosts(file.provider, traits, auth.ssh_port or 22, findings)
    worker_hosts = with_node_types(worker_hosts, types, findings)
    hosts = worker_hosts if head_host else None
    limits = resolve_limits(file, traits, types, head_type, hosts, min_workers, findings)
    setup = given_or(file.setup_commands, defaults.setup)
    head_start, worker_start = _start_commands(file, rules, findings)
    _check_docker(file.docker, findings)
    node_types = {
        name: NodeType(
            name=name,
            min_workers=limits.minimum[name],
            max_workers=limits.maximum[name],
            idle_timeout_s=given_or(each.idle_timeout_s, file.idle_timeout_minutes * 60),
            priority=each.priority,
            resources=each.resources,
            labels=each.labels,
            node_config=each.node_config,
            commands=Commands(
                initialization=given_or(each.initialization_commands, file.initialization_commands),
                setup=given_or(each.worker_setup_commands, setup + file.worker_setup_commands),
                start=worker_start,
                container=_worker_container(file.docker, each.docker),
            ),
        )
        for name, each in types.items()
    }
    return ClusterSpec(
        name=file.cluster_name,
        provider=file.provider,
        plugin=rules.reference,
        traits=traits,
        auth=auth,
        auth_mode=file.auth_mode,
        max_workers=limits.total,
        upscaling_speed=file.upscaling_speed,
        head_node_type=head_type,
        node_types=node_types,
        head_commands=Commands(
            initialization=file.initialization_commands,
            setup=setup + file.head_setup_commands,
            start=head_start,
            container=_container(file.docker, file.docker.head_image, file.docker.head_run_options),
        ),
        head_host=head_host,
        worker_hosts=worker_hosts,
        file_mounts=file.file_mounts,
        cluster_synced_files=file.cluster_synced_files,
        file_mounts_sync_continuously=file.file_mounts_sync_continuously,
        rsync_exclude=file.rsync_exclude,
        rsync_filter=file.rsync_filter,
        settings=file.rayfleet,
    )


def _head_type(file: ClusterFile, types: Mapping[str, object], defaults: Defaults, findings: Findings) -> str:
    name = file.head_node_type or defaults.head_node_type
    if name not in types:
        guess = closest(name, types, cutoff=0) or ""
        cause = f"there is no node type called {name!r}" if file.head_node_type else "this key is required"
        fix = f"name one of {', '.join(types)}: `head_node_type: {guess}`"
        findings.error(("head_node_type",), cause, fix)
    return name


def _start_commands(
    file: ClusterFile, rules: ProviderRules, findings: Findings
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if rules.traits.shares_our_machine:
        for key in ("head_start_ray_commands", "worker_start_ray_commands"):
            if getattr(file, key):
                findings.warn((key,), "is not used: the sandbox writes its own start commands", "remove it")
        return (), ()
    head, host = rules.defaults.head_start, file.rayfleet.dashboard_host
    if file.head_start_ray_commands is not None:
        head = file.head_start_ray_commands
        if host:
            fix = f"add --dashboard-host={host} to your `ray start --head`"
            findings.warn(("rayfleet", "dashboard_host"), "applies only to the default start commands", fix)
    elif host and head:
        head = (*head[:-1], f"{head[-1]} --dashboard-host={host}")
    return head, given_or(file.worker_start_ray_commands, rules.defaults.worker_start)


def _check_docker(docker: Docker, findings: Findings) -> None:
    has_images = docker.image or (docker.head_image and docker.worker_image)
    if docker.container_name and not has_images:
        fix = "set `image`, or both `head_image` and `worker_image`"
        findings.error(("docker",), "no image is given", fix)
    if not docker.container_name and (docker.image or docker.head_image or docker.worker_image):
        findings.error(("docker",), "`container_name` is missing", "add `container_name: ray_container`")


def _worker_container(docker: Docker, own: NodeTypeDocker) -> Container | None:
    docker = docker.model_copy(update={key: value for key, value in own if value is not None})
    return _container(docker, docker.worker_image, docker.worker_run_options)


def _container(docker: Docker, image: str, options: tuple[str, ...]) -> Container | None:
    if not docker.container_name:
        return None
    return Container(
        name=docker.container_name,
        image=image or docker.image,
        run_options=docker.run_options + options,
        pull=docker.pull_before_run,
        engine="podman" if docker.use_podman else "docker",
        detect_runtime=not docker.disable_automatic_runtime_detection,
        detect_shm_size=not docker.disable_shm_size_detection,
    )
