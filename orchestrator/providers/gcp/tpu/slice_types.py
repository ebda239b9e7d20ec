"""What a node_config says of a slice: its chips and hosts, and what Ray will find on them. All offline."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from orchestrator.config.diagnostics import Findings, KeyPath
from orchestrator.config.frozen import FrozenDict, thaw
from orchestrator.config.spec import ClusterSpec, Layout, NodeType

QUEUE = "queuedResource"  # Our key in a node_config. In the API it is only ever read.
_NUMBER_LABEL, _NAME_LABEL = "ray.io/tpu-worker-id", "ray.io/tpu-slice-name"
_ONE_CORE_A_CHIP = ("v5litepod", "v6e")
_MOST_CHIPS = 8960  # A whole pod of v5p.
# Of a host, by its chips. They serve the planner only until a real host has shown its own.
_CPUS = {
    "v2": {4: 96},
    "v3": {4: 96},
    "v4": {4: 240},
    "v5p": {4: 208},
    "v5litepod": {1: 24, 4: 112, 8: 224},
    "v6e": {1: 44, 4: 180, 8: 180},
}
_Section = dict[str, Any]
_Duration = Annotated[str, StringConstraints(pattern=r"^\d{1,9}(\.\d+)?s$")]


class _Topology(BaseModel):
    type: str
    topology: str


class _Policy(BaseModel):
    validAfterDuration: _Duration | None = None
    validUntilDuration: _Duration | None = None
    validInterval: _Section = {}


class _Terms(BaseModel):
    """Of a QueuedResource."""

    queueingPolicy: _Policy = _Policy()
    spot: _Section = {}
    guaranteed: _Section = {}


class _Read(BaseModel):
    """Only the entries that rayfleet reads itself. The rest is Google's to judge."""

    model_config = ConfigDict(strict=True)

    runtimeVersion: str
    acceleratorType: str | None = None
    acceleratorConfig: _Topology | None = None
    schedulingConfig: _Section = {}
    networkConfig: _Section = {}
    networkConfigs: list[_Section] = []
    bootDiskConfig: _Section = {}
    serviceAccount: _Section = {}
    serviceAccounts: _Section | list[_Section] = []
    labels: _Section = {}
    metadata: _Section = {}
    tags: list[str] = []
    queuedResource: bool | _Section = False


class _Wrong(ValueError):
    """With the key, the cause and the fix."""


@dataclass(frozen=True)
class SliceType:
    generation: str
    chips: int
    topology: str = ""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "SliceType":
        name, given = config.get("acceleratorType"), config.get("acceleratorConfig")
        key = "acceleratorConfig" if given else "acceleratorType"
        if config.get("machineType"):
            raise _Wrong(
                key, "this is a TPU's key, and `machineType` a VM's", "a GPU goes in guestAccelerators"
            )
        if name and given:
            raise _Wrong(key, "`acceleratorType` is given too", "remove one of the two")
        if given and re.fullmatch(r"\d{1,3}(x\d{1,3}){1,2}", topology := given["topology"]):
            generation = given["type"].lower().replace("_", "")
            found = cls(generation, math.prod(map(int, topology.split("x"))), topology)
        elif name and (match := re.fullmatch(r"(\w+)-(\d{1,6})", name)):
            found = cls(match[1], int(match[2]) // (1 if match[1] in _ONE_CORE_A_CHIP else 2))
        else:
            raise _Wrong(key, "this names no size of slice", "write a type as v6e-16, or a topology as 2x2x4")
        if found.generation not in _CPUS:
            cause = f"the Cloud TPU API has no generation {found.generation}"
            raise _Wrong(key, cause, f"use one of {', '.join(_CPUS)}")
        is_whole = found.chips % 4 == 0 or found.chips in _CPUS[found.generation]
        if not (is_whole and 0 < found.chips <= _MOST_CHIPS):
            fix = "see `gcloud compute tpus accelerator-types list`"
            raise _Wrong(key, f"no slice has {found.chips} chips", fix)
        return found

    @property
    def name(self) -> str:
        return f"{self.generation}-{self.chips * (1 if self.generation in _ONE_CORE_A_CHIP else 2)}"

    @property
    def chips_a_host(self) -> int:
        return self.chips if self.chips in _CPUS[self.generation] else 4

    @property
    def hosts(self) -> int:
        return self.chips // self.chips_a_host

    def layout(self, node_type: NodeType) -> Layout:
        """A label that the file gives is the same on every host."""
        model, chips = f"TPU-{self.generation.upper()}", self.chips_a_host
        resources = {"CPU": _CPUS[self.generation][chips], "TPU": chips, f"accelerator_type:{model}": 1}
        labels = {"ray.io/accelerator-type": model, "ray.io/tpu-pod-type": self.name}
        return Layout(
            hosts=self.hosts,
            resources=FrozenDict(resources),
            labels=FrozenDict(labels | ({"ray.io/tpu-topology": self.topology} if self.topology else {})),
            first_only=FrozenDict({f"TPU-{self.name}-head": 1}),
            number_label=_NUMBER_LABEL * (_NUMBER_LABEL not in node_type.labels),
            name_label=_NAME_LABEL * (_NAME_LABEL not in node_type.labels),
        )


def is_slice(config: Mapping[str, Any]) -> bool:
    return any(map(config.get, ("acceleratorType", "acceleratorConfig")))


def is_spot(node: Mapping[str, Any]) -> bool:
    scheduling = node.get("schedulingConfig", {})
    return any(map(scheduling.get, ("spot", "preemptible"))) or scheduling.get("provisioningModel") == "SPOT"


def queue_terms(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """None unless it is queued."""
    given = config.get(QUEUE, False)
    return dict(given) if isinstance(given, dict) else {} if given else None


def slice_configs(spec: ClusterSpec) -> dict[str, dict[str, Any]]:
    """A copy of the node_config of each type of slice that can be launched. `validate` names the rest."""
    used = (each for each in spec.node_types.values() if each.max_workers and is_slice(each.node_config))
    configs = {each.name: thaw(each.node_config, keep_nulls=False) for each in used}
    return {name: config for name, config in configs.items() if not _faults(config)}


def check_slices(spec: ClusterSpec, findings: Findings) -> None:
    for name, node_type in spec.node_types.items():
        if not is_slice(node_type.node_config):
            continue
        where: KeyPath = ("available_node_types", name)
        if name == spec.head_node_type and not node_type.node_config.get("machineType"):
            cause = "the head cannot be a TPU, which has no disk to keep and may be taken away"
            findings.block(where, cause, "give the head a type of its own, with a machineType")
        for key, cause, fix in _faults(thaw(node_type.node_config, keep_nulls=False)):
            findings.block((*where, "node_config", key), cause, fix)
        for label in node_type.labels.keys() & {_NUMBER_LABEL, _NAME_LABEL}:
            cause = "every host of every slice would have this value, in place of its own"
            findings.warn((*where, "labels", label), cause, "remove it: rayfleet knows a slice's labels")


def _faults(config: dict[str, Any]) -> list[tuple[str, str, str]]:
    try:
        _Read.model_validate(config)
        SliceType.of(config)
    except ValidationError as invalid:
        causes = {str(each["loc"][0]): each["msg"].lower() for each in invalid.errors()}
        return [(key, cause, "see a Node in the Cloud TPU API") for key, cause in causes.items()]
    except _Wrong as wrong:
        return [wrong.args]
    try:
        _Terms.model_validate(queue_terms(config) or {})
    except ValidationError as invalid:
        fix = "see a QueuedResource in the Cloud TPU API, where a duration is written as 7200s"
        return [
            (QUEUE, f"`{'.'.join(map(str, e['loc']))}` has the wrong form", fix) for e in invalid.errors()
        ]
    return []
