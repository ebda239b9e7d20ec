"""From a command's FILE argument to a spec, or to the cluster's head."""

import os

from orchestrator.cli.console import print_diagnostics
from orchestrator.cli.options import SANDBOX
from orchestrator.config.reader import Reading, read_bytes, read_file
from orchestrator.config.spec import ClusterSpec
from orchestrator.launcher.errors import LaunchError, UsageError
from orchestrator.launcher.head import Head
from orchestrator.launcher.here import heads_here

_BUILT_IN = b"{cluster_name: sandbox, provider: {type: sandbox}, min_workers: 2, max_workers: 4}"


def read(file: str, cluster_name: str | None = None) -> Reading:
    overrides = {} if cluster_name is None else {"cluster_name": cluster_name}
    if file == SANDBOX and not os.path.isfile(file):
        return read_bytes(_BUILT_IN, SANDBOX, overrides)
    return read_file(file, overrides)


def spec_to_launch(file: str, cluster_name: str | None, processes: int | None) -> ClusterSpec:
    reading = read(file, cluster_name)
    spec = reading.for_launch()
    print_diagnostics(reading.diagnostics)
    if processes is None:
        return spec
    return spec.model_copy(update={"settings": spec.settings.model_copy(update={"processes": processes})})


def find_head(file: str | None, cluster_name: str | None) -> Head:
    """With no file: the cluster whose coordinator is on this machine, or else the built-in sandbox."""
    if file is None and (here := [h for h in heads_here() if cluster_name in (None, h.spec.name)]):
        if len(here) > 1:
            raise UsageError(f"choose a cluster with -n: {', '.join(head.spec.name for head in here)}")
        return here[0]
    spec = read(file or SANDBOX, cluster_name).spec
    head = Head.find(spec)
    if head is None:
        raise LaunchError(f"{spec.name} is not running; `rayfleet up {file or SANDBOX}` starts it")
    return head
