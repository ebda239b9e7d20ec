"""The keys of a cluster file, as written. None means that the file leaves a key to its default."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PlainValidator

from orchestrator.config.frozen import Frozen, FrozenDict, FrozenMap


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _on_a_host(path: str) -> str:
    if not path.startswith(("/", "~/")):
        raise ValueError("expected a folder on the hosts that starts with `/` or `~/`")
    return path


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("expected the name of a variable: letters, digits and `_`")
    return name


def _bucket(url: str) -> str:
    if not re.fullmatch(r"(s3|gs)://[a-z0-9][\w.-]+(/.*)?", url):
        raise ValueError("expected s3://BUCKET/FOLDER or gs://BUCKET/FOLDER")
    return url.rstrip("/")


def _public_key(line: str) -> str:
    if not re.fullmatch(
        r"(ssh|ecdsa|sk)-[\w@.-]+ AAAA([A-Za-z0-9+/]{4}){5,}([A-Za-z0-9+/]{2,3}==?)?( .*)?", line.strip()
    ):
        raise ValueError("expected a public key, as the one line of a file such as ~/.ssh/id_ed25519.pub")
    return line.strip()


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Count = Annotated[Integer, Field(ge=0)]
Amount = Annotated[float, BeforeValidator(_not_boolean), Field(ge=0)]
Port = Annotated[Integer, Field(ge=1, le=65535)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00-\x1f\x7f]*$")]
Commands = tuple[Text, ...]

MAX_PROCESSES = 64
Processes = int | Literal["auto"]


def read_processes(value: object) -> Processes:
    if value == "auto":
        return "auto"
    if not (str(value).isdecimal() and 1 <= int(str(value)) <= MAX_PROCESSES):
        raise ValueError(f"expected `auto`, or a number from 1 to {MAX_PROCESSES}")
    return int(str(value))


class Section(Frozen):
    model_config = ConfigDict(extra="forbid")


class Settings(Section):
    """The `rayfleet:` block."""

    processes: Annotated[Processes, PlainValidator(read_processes, json_schema_input_type=Processes)] = "auto"
    on_port_collision: Literal["move", "fail"] = "move"
    dashboard_host: Annotated[str, Field(pattern=r"^[\w.:-]+$")] | None = None
    workdir: Name | None = None
    state_dir: Annotated[Name, AfterValidator(_on_a_host)] | None = None
    eager_launch: bool = False
    overlap_setup: bool = True
    ready_commands: Commands = ()
    release_commands: Commands = ()
    busy_cpu_percent: Amount = 10.0
    busy_hold_minutes: Amount = 360.0
    orphan_minutes: Annotated[Amount, Field(gt=0)] | None = 60.0
    disruption_budget_percent: Annotated[Amount, Field(le=100)] = 10.0
    command_timeout_minutes: Annotated[Amount, Field(gt=0)] | None = None
    prices: FrozenMap[Amount] = FrozenDict()
    max_hourly_cost: Annotated[Amount, Field(gt=0)] | None = None
    autostop_minutes: Annotated[Amount, Field(gt=0)] | None = None
    env: FrozenMap[Text] = FrozenDict()
    secrets: tuple[Annotated[str, AfterValidator(_variable)], ...] = ()
    authorized_keys: tuple[Annotated[Text, AfterValidator(_public_key)], ...] = ()
    archive: Annotated[Name, AfterValidator(_bucket)] | None = None
    outputs: tuple[Name, ...] = ()
    metrics_port: Port | None = None
    metrics_host: Annotated[str, Field(pattern=r"^[\w.:-]+$")] = "127.0.0.1"

    @property
    def release_command_minutes(self) -> float:
        """Unlike the user's other commands they always have a limit, as the machine bills meanwhile."""
        return self.command_timeout_minutes or 5.0

    @property
    def process_count(self) -> int:
        """On the machine that runs the coordinator."""
        return min(os.cpu_count() or 2, 2) if self.processes == "auto" else self.processes


class Auth(Section):
    ssh_user: Name | None = None
    ssh_port: Port | None = None
    ssh_private_key: Name | None = None
    ssh_public_key: Name | None = None
    ssh_proxy_command: Text | None = None
    ssh_proxy_use_node_id: bool = False


class NodeTypeDocker(Section):
    worker_image: Text | None = None
    worker_run_options: Commands | None = None
    pull_before_run: bool | None = None


class Docker(Section):
    container_name: Text = ""
    image: Text = ""
    head_image: Text = ""
    worker_image: Text = ""
    run_options: Commands = ()
    head_run_options: Commands = ()
    worker_run_options: Commands = ()
    pull_before_run: bool = True
    disable_automatic_runtime_detection: bool = False
    disable_shm_size_detection: bool = False
    use_podman: bool = False


class SecurityGroup(Section):
    GroupName: Name | None = None
    IpPermissions: tuple[FrozenMap[Any], ...] = ()


class GcpCredentials(Section):
    type: Literal["credentials_token", "service_account"]
    credentials: str = Field("", repr=False)


class Provider(Frozen):
    """Ray lets this section hold any key, so unknown ones are kept."""

    model_config = ConfigDict(extra="allow")

    type: Name
    head_ip: Name | None = None
    worker_ips: tuple[Name, ...] | None = None
    external_head_ip: Name | None = None
    coordinator_address: Name | None = None
    region: Name | None = None
    availability_zone: Annotated[Text, BeforeValidator(_joined)] | None = None
    project_id: Name | None = None
    use_internal_ips: bool = False
    use_external_head_ip: bool = False
    cache_stopped_nodes: bool | None = None
    disable_launch_config_check: bool = False
    security_group: SecurityGroup | None = None
    key_pair: FrozenMap[Any] | None = None
    aws_credentials: FrozenMap[Any] | None = Field(default=None, repr=False)
    gcp_credentials: GcpCredentials | None = None
    cloudwatch: FrozenMap[Any] | None = None
    dashboard: bool = False

    @property
    def zones(self) -> tuple[str, ...]:
        """In the order in which they are tried."""
        return tuple(dict.fromkeys(filter(None, map(str.strip, (self.availability_zone or "").split(",")))))


class NodeTypeSection(Section):
    node_config: FrozenMap[Any] = FrozenDict()
    resources: FrozenMap[Amount] = FrozenDict()
    labels: FrozenMap[Text] = FrozenDict()
    min_workers: Count = 0
    max_workers: Count | None = None
    idle_timeout_s: Amount | None = None
    priority: Integer = 0
    initialization_commands: Commands | None = None
    worker_setup_commands: Commands | None = None
    docker: NodeTypeDocker = NodeTypeDocker()
    hosts: tuple[Name, ...] = ()


class ClusterFile(Section):
    cluster_name: Name = "default"
    provider: Provider
    auth: Auth | None = None
    auth_mode: Literal["token", "disabled"] | None = None
    min_workers: Count | None = None
    max_workers: Count | None = None
    upscaling_speed: Amount = 1.0
    idle_timeout_minutes: Amount = 5.0
    docker: Docker = Docker()
    available_node_types: FrozenMap[NodeTypeSection] = FrozenDict()
    head_node_type: Name | None = None
    head_node: FrozenMap[Any] = FrozenDict()
    worker_nodes: FrozenMap[Any] = FrozenDict()
    file_mounts: FrozenMap[Name] = FrozenDict()
    cluster_synced_files: tuple[Name, ...] = ()
    file_mounts_sync_continuously: bool = False
    rsync_exclude: tuple[Text, ...] = ()
    rsync_filter: tuple[Text, ...] = ()
    initialization_commands: Commands = ()
    setup_commands: Commands | None = None
    head_setup_commands: Commands = ()
    worker_setup_commands: Commands = ()
    head_start_ray_commands: Commands | None = None
    worker_start_ray_commands: Commands | None = None
    metadata: Any = None
    no_restart: Any = None  # Ray writes it into the copy on the head.
    rayfleet: Settings = Settings()
