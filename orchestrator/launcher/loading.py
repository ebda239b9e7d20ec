"""From what a user calls a cluster to its spec, or to its head."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from orchestrator.config.defaults import STUB_CONFIG
from orchestrator.config.document import MAX_BYTES
from orchestrator.config.reader import Reading, read_bytes, read_file
from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher import bill
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head, deployments_in_sight
from orchestrator.model.deployment import Deployment
from orchestrator.providers.contract import Client
from orchestrator.providers.registry import connect, plugin_called, plugin_of

Source = str | os.PathLike[str] | Mapping[str, Any]

SANDBOX = "sandbox"
_BUILT_IN = b"{cluster_name: sandbox, provider: {type: sandbox}, min_workers: 2, max_workers: 4}"


@dataclass(frozen=True)
class Cluster:
    """One that a command names, and that may be running."""

    spec: ClusterSpec
    own_head: Head | None = None  # This machine, if the name was its ~/ray_bootstrap_config.yaml.

    def head(self) -> Head | None:
        return self.own_head or Head.find(self.spec)

    def client(self) -> Client:
        """On the head, with the credentials that the coordinator has."""
        if head := self.own_head:
            return connect(self.spec, head.files, head.machine)
        return bill.Bill.of(self.spec).client


def read(source: Source, cluster_name: str | None = None, **limits: int | None) -> Reading:
    """`source` is a path, a URL, the word `sandbox`, or a file's content as a mapping."""
    reading = _read(source, cluster_name, **limits)
    if plugin_of(reading.spec).is_stub:
        raise UsageError(f"{STUB_CONFIG} only names a running cluster; give the cluster's own file")
    return reading


def locate(source: Source, cluster_name: str | None = None) -> Cluster:
    spec = _read(source, cluster_name).spec
    if not plugin_of(spec).is_stub:
        return Cluster(spec)
    for head in heads_here():
        if head.spec.name == spec.name:
            here = _as_seen_from_head(head.spec)
            return Cluster(here, Head.here(here, head.machine))
    where = "it works only on the running head, and outside its container"
    raise LaunchError(f"{STUB_CONFIG} names {spec.name}, whose coordinator is not here; {where}")


def _as_seen_from_head(spec: ClusterSpec) -> ClusterSpec:
    """The launching machine's folders are not here, so each mount's source is the head's copy."""
    mounts = {path: os.path.join(Path.home(), os.path.expanduser(path)) for path in spec.file_mounts}
    settings = spec.settings.model_copy(update={"workdir": None})
    return spec.model_copy(update={"file_mounts": mounts, "settings": settings})


def _read(source: Source, cluster_name: str | None, **limits: int | None) -> Reading:
    overrides = {"cluster_name": cluster_name, **limits}
    if isinstance(source, Mapping):
        try:
            text = yaml.safe_dump(dict(source), sort_keys=False)
        except yaml.YAMLError as error:
            raise UsageError(f"cluster_config holds something that a cluster file cannot: {error}") from error
        return read_bytes(text.encode(), "cluster_config", plugin_called, **overrides)
    name = os.fspath(source)
    bill.target.set(shlex.join([name, *(["-n", cluster_name] if cluster_name else [])]))
    if name.startswith(("http://", "https://")):
        return read_bytes(_fetch(name), name, plugin_called, **overrides)
    if name == SANDBOX and not os.path.isfile(name):
        return read_bytes(_BUILT_IN, SANDBOX, plugin_called, **overrides)
    return read_file(os.path.expanduser(name), plugin_called, **overrides)


def _fetch(url: str) -> bytes:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=30) as reply:
            return bytes(reply.read(MAX_BYTES + 1))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UsageError(f"{url} cannot be fetched: {error}") from error


def heads_here() -> list[Head]:
    """The clusters whose head this machine is."""
    deployments = filter(None, (Deployment.parse(path.read_bytes()) for path in deployments_in_sight()))
    return list(filter(None, (Head.if_here(each.spec, each.head) for each in deployments)))


def find_head(source: Source | None, cluster_name: str | None = None) -> Head:
    """With no source: the cluster whose coordinator is on this machine, or else the built-in sandbox."""
    if source is None and (here := [h for h in heads_here() if cluster_name in (None, h.spec.name)]):
        if len(here) > 1:
            raise UsageError(f"choose a cluster with -n: {', '.join(head.spec.name for head in here)}")
        return here[0]
    cluster = locate(SANDBOX if source is None else source, cluster_name)
    spec, head = cluster.spec, cluster.head()
    if head is None and source is None:
        raise UsageError("this machine is no cluster's head and runs no sandbox; give the cluster file")
    if head is None:
        file = "FILE" if isinstance(source, Mapping) else source
        raise LaunchError(bill.not_running(spec.name, f"`rayfleet up {file}` starts it"))
    return head
