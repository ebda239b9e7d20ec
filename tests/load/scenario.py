"""What is launched, by whom, and the one cluster file that says so."""

from dataclasses import dataclass

from tests.lab.hosts import USER

_TUNING = (
    "AUTOSCALER_MAX_CONCURRENT_LAUNCHES=1000 AUTOSCALER_MAX_LAUNCH_BATCH=100 AUTOSCALER_UPDATE_INTERVAL_S=1"
)
UP_COMMANDS = {
    "rayfleet": "rayfleet up -y cluster.yaml",
    "rayfleet-eager": "rayfleet up -y --eager cluster.yaml",
    "rayfleet-baked": "rayfleet up -y cluster.yaml",
    "rayfleet-release": "~/bin/rayfleet up -y cluster.yaml",
    "ray": "ray up -y cluster.yaml",
    "ray-tuned": "ray up -y cluster.yaml",
    "ray-v1": "env RAY_UP_enable_autoscaler_v2=0 ray up -y cluster.yaml",
    "ray-v1-tuned": "env RAY_UP_enable_autoscaler_v2=0 ray up -y cluster.yaml",
}
FAULTS = {"drops": {"drop_chance": 0.1}, "throttling": {"throttle_chance": 0.2}, "lag": {"late_listings": 2}}
_HEAD_START = (
    "ray start --head --port=6379 --object-manager-port=8076 --include-dashboard=false --num-cpus=0 "
    "--autoscaling-config=~/ray_bootstrap_config.yaml"
)
_WORKER_START = "ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076"


def _mark(name):
    """By the shell alone, so that it costs no process."""
    return f"echo {name} $EPOCHREALTIME >> ~/timeline"


@dataclass(frozen=True)
class Scenario:
    launcher: str = "rayfleet"
    provider: str = "aws"
    nodes: int = 50
    processes: int | None = None
    boot: float = 10
    setup: float = 10
    latency: float = 0.1
    operation: float = 1
    delay_ms: float = 0
    mount_mb: float = 1
    faults: tuple = ()
    real_raylets: bool = False
    bare_start: bool = False
    bare_head: bool = False
    empty_account: bool = False
    favour_head: bool = False
    limit: float = 900

    @property
    def is_stock(self):
        return not self.launcher.startswith("rayfleet")

    def cluster_file(self, stage, minimum, idle_minutes):
        is_tuned = self.launcher.endswith("tuned")
        setup = f"[ -e ~/mounted/data ] && {_mark('setup')} && sleep {self.setup:g} && {_mark('prepared')}"
        return {
            "cluster_name": "load",
            "max_workers": self.nodes,
            "idle_timeout_minutes": idle_minutes,
            "file_mounts": {"~/mounted": "~/mounted"},
            "setup_commands": [setup],
            "head_setup_commands": [],
            "head_start_ray_commands": _start(f"export {_TUNING}; " * is_tuned + _HEAD_START),
            "worker_start_ray_commands": _start("true")[1:] if self.bare_start else _start(_WORKER_START),
            **({"upscaling_speed": 1000} if is_tuned else {}),
            **({"rayfleet": {"processes": self.processes}} if self.processes and not self.is_stock else {}),
            **(self._on_cloud(stage.cloud, minimum) if stage.cloud else _on_hosts(stage, minimum)),
        }

    def _on_cloud(self, cloud, minimum):
        def node_type(cpus, **keys):
            config = cloud.node_config() | ({"ImageId": cloud.image} if cloud.kind == "aws" else {})
            config.get("disks", [{}])[0].get("initializeParams", {}).pop("diskType", None)
            return {"node_config": config, "resources": {"CPU": cpus}, **keys}

        return {
            "provider": cloud.provider(availability_zone=cloud.zones[0], cache_stopped_nodes=False),
            "head_node_type": "head",
            "available_node_types": {
                "head": node_type(0),
                "worker": node_type(1, min_workers=minimum, max_workers=self.nodes),
            },
        }


def _start(command):
    return ["ray stop", f"{_mark('start')}; {command} && {_mark('joined')}"]


def _on_hosts(stage, minimum):
    return {
        "provider": {"type": "local", "head_ip": stage.head.ip, "worker_ips": [w.ip for w in stage.workers]},
        "auth": {"ssh_user": USER, "ssh_private_key": "~/key"},
        "min_workers": minimum,
    }
