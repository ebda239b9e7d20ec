"""Cluster files for the emulated clouds."""

from orchestrator.model.machines import LaunchRequest, oldest_head
from orchestrator.providers.registry import connect
from tests.reading import read

HEAD, WORKER = "ray.head.default", "ray.worker.default"


def cluster_file(cloud, min_workers=0, spot=False, provider=None, worker=None, **keys):
    own = {"node_config": cloud.worker_config(spot=spot) | (worker or {}), "min_workers": min_workers}
    return {
        "cluster_name": "Lab.1",
        "provider": cloud.provider(**provider or {}),
        "max_workers": 2000,
        "head_node_type": HEAD,
        "available_node_types": {HEAD: {"node_config": cloud.node_config()}, WORKER: own},
        **keys,
    }


def resolved(config):
    provider = connect(read(**config).spec)
    provider.resolve()
    return provider


def on_head(cloud, launcher, monkeypatch):
    """The client that the head has, with the head's identity. It is launched if there is none."""
    head = oldest_head(launcher.machines())
    request = LaunchRequest("head", launcher.spec.head_node_type, 1, is_head=True)
    (head,) = [head] if head else launcher.launch(request).machines
    for name, value in cloud.in_process_environment(head.id).items():
        monkeypatch.setenv(name, value)
    return connect(launcher.for_head(head), None, head)
