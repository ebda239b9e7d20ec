"""How the clouds' plug-ins read a cluster file: what they fill in, and what they check."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from orchestrator.config.defaults import INSTALL_RAY, STUB_CONFIG, Defaults
from orchestrator.config.diagnostics import Findings, KeyPath
from orchestrator.config.schema import Auth
from orchestrator.config.spec import NodeType

_Section = dict[str, Any]
_NamedType = tuple[str, _Section]
_TEXTS = ("InstanceType", "ImageId", "SubnetId", "machineType", "sourceInstanceTemplate")
_AWS_LISTS = ("NetworkInterfaces", "TagSpecifications")
_GCP_SECTIONS = ("scheduling", "metadata", "tags", "serviceAccounts")
_AWS_SECTIONS = ("LaunchTemplate", "Placement", "IamInstanceProfile", "InstanceMarketOptions")


class _NewDisk(BaseModel):
    diskSizeGb: int | None = None
    diskType: str | None = None
    sourceImage: str | None = None


class _Disk(BaseModel):
    initializeParams: _NewDisk | None = None


class _Volume(BaseModel):
    VolumeSize: int | None = None


class _Device(BaseModel):
    Ebs: _Volume | None = None


class _Accelerator(BaseModel):
    acceleratorType: str
    acceleratorCount: int


_FORMS: tuple[tuple[tuple[str, ...], Any, str], ...] = (
    (_TEXTS, str, "text"),
    (("SubnetIds", "SecurityGroupIds"), list[str], "a list of ids"),
    ((*_AWS_SECTIONS, "labels"), _Section, "a section of keys"),
    ((*_AWS_LISTS, "networkInterfaces"), list[_Section], "a list of sections of keys"),
    (("BlockDeviceMappings",), list[_Device], "a list of sections of keys, with a number in Ebs.VolumeSize"),
    (("disks",), list[_Disk], "a list of sections of keys, with a number for each diskSizeGb"),
    (
        ("guestAccelerators",),
        list[_Accelerator],
        "a list of sections with acceleratorType and acceleratorCount",
    ),
    (("resourcePolicies",), str | list[str], "a list of names or links"),
    (_GCP_SECTIONS, _Section | list[_Section], "a section of keys, or a list of them"),
)
_SHAPES = {key: (shape, words) for keys, shape, words in _FORMS for key in keys}


def cloud_defaults(head: _NamedType, worker: _NamedType, python_folder: str) -> Defaults:
    line, start = f'export PATH="{python_folder}:$PATH"', "ulimit -n 65536; ray start"
    on_path = f"[ ! -d {python_folder} ] || grep -qxF '{line}' ~/.bashrc || echo '{line}' >> ~/.bashrc"
    head_start = f"{start} --head --port=6379 --object-manager-port=8076 --autoscaling-config={STUB_CONFIG}"
    return Defaults(
        auth=Auth(ssh_user="ubuntu"),
        head_node_type=head[0],
        node_types=dict([head, worker]),
        setup=(on_path, INSTALL_RAY),
        head_start=("ray stop", head_start),
        worker_start=("ray stop", f"{start} --address=$RAY_HEAD_IP:6379 --object-manager-port=8076"),
    )


def is_launchable(config: Mapping[str, Any]) -> bool:
    return not _misshapen(config)


def _misshapen(config: Mapping[str, Any]) -> list[str]:
    return [key for key in _SHAPES if config.get(key) is not None and not _has_shape(config[key], key)]


def check_node_configs(node_types: Iterable[NodeType], findings: Findings) -> None:
    """Only the entries that rayfleet reads itself. The rest is the cloud's to judge."""
    for node_type in node_types:
        where, config = ("available_node_types", node_type.name, "node_config"), node_type.node_config
        wrong = _misshapen(config)
        for key in wrong:
            findings.block((*where, key), f"expected {_SHAPES[key][1]}", "see the cloud's API for its form")
        for path in _lasting_disks(config) if node_type.max_workers and not wrong else ():
            cause = "each worker node that is released leaves this disk behind, and it goes on costing money"
            findings.warn((*where, *path), cause, "set it to true")


def _has_shape(value: object, key: str) -> bool:
    try:
        TypeAdapter(_SHAPES[key][0]).validate_python(value)
    except ValidationError:
        return False
    return True


def _lasting_disks(config: Mapping[str, Any]) -> Iterator[KeyPath]:
    for n, disk in enumerate(config.get("disks") or ()):
        if disk.get("autoDelete") is False and "initializeParams" in disk:
            yield "disks", n, "autoDelete"
    for n, device in enumerate(config.get("BlockDeviceMappings") or ()):
        if isinstance(ebs := device.get("Ebs"), Mapping) and ebs.get("DeleteOnTermination") is False:
            yield "BlockDeviceMappings", n, "Ebs", "DeleteOnTermination"
