"""Runs as each Python of a plain Ray starts. In a light lab it does the work of `ray start` itself.

It starts Ray's own GCS and raylet, which run real tasks, and none of the helpers. That takes a tenth of the
CPU, nearly all of which goes on importing Ray. A start with a flag that is not listed here is left to Ray.
So is a `ray stop` that has something to stop.
"""

import os
import sys

LIGHT = "light"  # A file in the environment's folder, which containers see too.
OWN_START = "/var/tmp/rays-own-start"  # A host that has this file is exempt.
_WAIT_SECONDS = 30
_NO_AGENT = "/bin/sh -c 'exec cat'"  # A raylet insists on agents. This one ends with the raylet's pipe.
_NODES, _STORE = "/ray.rpc.NodeInfoGcsService", "/ray.rpc.InternalKVGcsService"
# With Ray's own timers, the idle nodes of four clusters would take a sixth of the cores.
_CALM = {
    "event_stats": False,
    "enable_metrics_collection": False,
    "memory_monitor_refresh_ms": 0,
    "task_events_report_interval_ms": 0,
    "raylet_report_resources_period_milliseconds": 300,
    "raylet_check_gc_period_milliseconds": 2000,
    "local_fs_monitor_interval_ms": 10_000,
    "object_manager_timer_freq_ms": 500,
    "kill_idle_workers_interval_ms": 1000,
    "ray_events_report_interval_ms": 10_000,
    "io_context_event_loop_lag_collection_interval_ms": -1,
}
_DEFAULTS = {
    "address": None,
    "port": "6379",
    "include-dashboard": None,
    "num-cpus": "2",
    "node-ip-address": None,
    "temp-dir": "/tmp/ray",
    "object-manager-port": "0",
    "min-worker-port": "10002",
    "max-worker-port": "19999",
    "dashboard-agent-listen-port": None,
    "ray-client-server-port": None,
    "autoscaling-config": None,
}


def _flags():
    import argparse

    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("--head", "--no-monitor"):
        parser.add_argument(name, action="store_true")
    for name, default in _DEFAULTS.items():
        parser.add_argument(f"--{name}", default=default)
    flags, unknown = parser.parse_known_args(sys.argv[2:])
    needs_autoscaler = flags.autoscaling_config and "RAYFLEET_NODE" not in os.environ  # As under `ray up`.
    return None if unknown or needs_autoscaler else flags


class _Gcs:
    def __init__(self, address):
        import grpc

        self._channel = grpc.insecure_channel(address, [("grpc.initial_reconnect_backoff_ms", 100)])
        self._metadata = []
        if os.environ.get("RAY_AUTH_MODE") != "disabled":
            with open(os.path.expanduser("~/.ray/auth_token")) as file:
                token = os.environ.get("RAY_AUTH_TOKEN") or file.read().strip()
            self._metadata.append(("authorization", f"Bearer {token}"))

    def call(self, path, fields):
        """Every field here is a short string, so this is all of protobuf that it takes."""
        request = b"".join(bytes([number << 3 | 2, len(value)]) + value for number, value in fields.items())
        call = self._channel.unary_unary(path)
        return call(request, timeout=_WAIT_SECONDS, metadata=self._metadata, wait_for_ready=True)

    def cluster_id(self):
        return self.call(f"{_NODES}/GetClusterId", {})[-28:].hex()

    def put(self, namespace, key, value):
        self.call(f"{_STORE}/InternalKVPut", {1: key, 2: value.encode(), 4: namespace})

    def session(self):
        reply = self.call(f"{_STORE}/InternalKVGet", {1: b"session_name", 2: b"session"})
        return reply[reply.index(b"session_") :].decode()

    def knows(self, node_id):
        return bytes.fromhex(node_id) in self.call(f"{_NODES}/GetAllNodeInfo", {})


def _words(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


def _spawn(program, folder, *words):
    import subprocess

    with open(f"{folder}/logs/{os.path.basename(program)}.out", "a") as log:
        return subprocess.Popen([program, *words], stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def _make_session(temp_dir, session):
    folder = f"{temp_dir}/{session}"
    for name in ("logs/old", "sockets", "runtime_resources"):
        os.makedirs(f"{folder}/{name}", exist_ok=True)
    os.symlink(folder, link := f"{temp_dir}/session_latest.{os.getpid()}")
    os.replace(link, f"{temp_dir}/session_latest")
    return folder


def _start_gcs(ray, flags, ip, node_id):
    import base64
    import json
    import runpy
    import time

    release = runpy.run_path(f"{ray}/_version.py")
    session = f"session_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.getpid()}"
    folder = _make_session(flags.temp_dir, session)
    spilling = json.dumps({"type": "filesystem", "params": {"directory_path": folder}})
    config = {"automatic_object_spilling_enabled": True, "object_spilling_config": spilling, **_CALM}
    options = {
        "log_dir": f"{folder}/logs",
        "config_list": base64.b64encode(json.dumps(config).encode()).decode(),
        "gcs_server_port": flags.port,
        "metrics-agent-port": 0,
        "node-ip-address": ip,
        "session-name": session,
        "session-dir": folder,
        "ray-commit": release["commit"],
        "node-id": node_id,
    }
    _spawn(f"{ray}/core/src/ray/gcs/gcs_server", folder, *_words(options))
    gcs = _Gcs(f"{ip}:{flags.port}")
    versions = {"ray_version": release["version"], "python_version": sys.version.split()[0]}
    gcs.put(b"cluster", b"CLUSTER_METADATA", json.dumps(versions))
    gcs.put(b"session", b"session_name", session)
    return gcs


def _start_raylet(ray, flags, ip, node_id, address, gcs):
    import json

    session, cluster_id = gcs.session(), gcs.cluster_id()
    folder = _make_session(flags.temp_dir, session)
    store, raylet = (f"{folder}/sockets/{name}.{node_id[:3]}" for name in ("store", "raylet"))
    resources = {"CPU": int(flags.num_cpus), f"node:{ip}": 1, "memory": 2**30, "object_store_memory": 10**8}
    resources |= json.loads(os.environ.get("RAY_OVERRIDE_RESOURCES", "{}"))
    resources |= {"node:__internal_head__": 1} if flags.head else {}
    for name in ("metrics_agent", "metrics_export", "dashboard_agent_listen", "runtime_env_agent"):
        with open(f"{folder}/{name}_port_{node_id}", "w") as file:
            file.write("1" if name == "runtime_env_agent" else "-1")  # The raylet waits for these.
    shared = {"gcs-address": address, "session-name": session, "cluster-id": cluster_id}
    worker = shared | {
        "node-ip-address": ip,
        "node-manager-port": "RAY_NODE_MANAGER_PORT_PLACEHOLDER",
        "object-store-name": store,
        "raylet-name": raylet,
        "redis-address": None,
        "metrics-agent-port": 0,
        "runtime-env-agent-port": 0,
        "temp-dir": flags.temp_dir,
        "webui": "",
    }
    scripts = (f"{ray}/_private/workers/{name}_worker.py" for name in ("setup", "default"))
    program = [sys.executable, *scripts, *_words(worker)]
    options = shared | {
        "raylet_socket_name": raylet,
        "store_socket_name": store,
        "object_manager_port": flags.object_manager_port,
        "min_worker_port": flags.min_worker_port,
        "max_worker_port": flags.max_worker_port,
        "node_manager_port": 0,
        "node_id": node_id,
        "node_ip_address": ip,
        "maximum_startup_concurrency": 1,
        "num_prestart_python_workers": 0,
        "static_resource_list": ",".join(f"{name},{n}" for name, n in resources.items() if n),
        "labels": os.environ.get("RAY_OVERRIDE_LABELS", "{}"),
        "python_worker_command": " ".join([*program, "RAY_WORKER_DYNAMIC_OPTION_PLACEHOLDER"]),
        "dashboard_agent_command": _NO_AGENT,
        "runtime_env_agent_command": _NO_AGENT,
        "temp_dir": flags.temp_dir,
        "session_dir": folder,
        "log_dir": f"{folder}/logs",
        "resource_dir": f"{folder}/runtime_resources",
        "metrics-agent-port": 0,
        "metrics_export_port": 0,
        "runtime_env_agent_port": 0,
        "object_store_memory": resources["object_store_memory"],
        "plasma_directory": "/dev/shm",
        "fallback_directory": folder,
    }
    return _spawn(f"{ray}/core/src/ray/raylet/raylet", folder, *_words(options), *["--head"] * flags.head)


def _start(flags):
    import socket
    import subprocess
    import time

    ray, node_id = os.path.join(os.path.dirname(__file__), "ray"), os.urandom(28).hex()
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(("10.77.0.1", 1))  # The lab's bridge. Nothing is sent.
        ip = flags.node_ip_address or probe.getsockname()[0]
    address = flags.address or f"{ip}:{flags.port}"
    gcs = _start_gcs(ray, flags, ip, node_id) if flags.head else _Gcs(address)
    raylet = _start_raylet(ray, flags, ip, node_id, address, gcs)
    # A node's log monitor outlives its raylet, and is one of the processes that must be stopped.
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.Popen([f"{ray}/_private/log_monitor.py", "infinity"], executable="sleep", **quiet)
    while not gcs.knows(node_id):
        if raylet.poll() is not None:
            with open(f"{flags.temp_dir}/session_latest/logs/raylet.out") as log:
                raise RuntimeError(f"the raylet has ended:\n{log.read(2000)}")
        time.sleep(0.1)
    with open(f"{flags.temp_dir}/ray_current_cluster", "w") as file:
        file.write(address)


def _runs_ray():
    import subprocess

    return subprocess.run(["pgrep", "-x", "raylet|gcs_server"], capture_output=True).returncode == 0


def _is_ours(verb):
    is_called = sys.argv[0].endswith("/ray") and sys.argv[1:2] == [verb]
    return is_called and os.path.exists(f"{sys.prefix}/{LIGHT}") and not os.path.exists(OWN_START)


if _is_ours("stop") and not sys.argv[2:] and not _runs_ray():
    os._exit(0)
if _is_ours("start") and (_given := _flags()):
    try:
        _start(_given)
    except Exception:  # noqa: BLE001 - Python would print it, and go on to Ray's own start.
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)
