"""What a cluster file says for Azure, with Ray's defaults and Ray's names. All offline."""

import hashlib
import ipaddress
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from orchestrator.config.diagnostics import Findings, KeyPath, closest
from orchestrator.config.frozen import thaw
from orchestrator.config.spec import ClusterSpec
from orchestrator.model.text import digest

PARAMETERS = "azure_arm_parameters"
DEFAULT_IMAGE = {"imagePublisher": "microsoft-dsvm", "imageOffer": "ubuntu-2204", "imageSku": "2204-gen2"}
_Word = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][\w.-]*$")]
_Group = Annotated[str, StringConstraints(pattern=r"^[\w().-]{0,89}[\w()-]$")]


class _Read(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Section(_Read):
    """Azure's keys in `provider`."""

    location: Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9 ]*$")]
    resource_group: _Group = "ray-cluster"
    subscription_id: _Word | None = None
    tags: dict[str, str] = {}
    unique_id: _Word | None = None
    subnet_mask: ipaddress.IPv4Network | None = None
    msi_name: _Word | None = None
    msi_resource_group: _Group | None = None

    @classmethod
    def of(cls, spec: ClusterSpec) -> "Section":
        return cls.model_validate(thaw(spec.provider.model_extra or {}, keep_nulls=False))

    @property
    def region(self) -> str:
        return self.location.lower().replace(" ", "")

    @property
    def mark(self) -> str:
        return self.unique_id or hashlib.sha256(self.resource_group.encode()).hexdigest()[:4]

    def shared_name(self, cluster: str, ending: str) -> str:
        """Of what all machines of a cluster share."""
        plain = re.sub(r"[^A-Za-z0-9_-]", "-", cluster)[:40]
        return f"ray-{plain if plain == cluster else f'{plain}-{digest(cluster)[:4]}'}-{self.mark}-{ending}"


class _Billing(_Read):
    maxPrice: float = -1


class Parameters(_Read):
    """Those of Ray's template for a VM."""

    vmSize: _Word
    imagePublisher: _Word = DEFAULT_IMAGE["imagePublisher"]
    imageOffer: _Word = DEFAULT_IMAGE["imageOffer"]
    imageSku: _Word = DEFAULT_IMAGE["imageSku"]
    imageVersion: _Word = "latest"
    imageId: str = ""
    osDiskSize: Annotated[int, Field(ge=0)] = 0
    priority: Literal["Regular", "Spot", "Low"] = "Regular"
    evictionPolicy: Literal["Delete", "Deallocate", ""] = "Delete"
    billingProfile: _Billing = _Billing()
    enableAcceleratedNetworking: bool = False
    availability_zone: str | None = ""  # Empty leaves it to the provider's section, and None means none.
    zones: list[str] | None = None  # As one of Ray's examples has had it.
    adminUsername: str = ""  # Ray's bootstrap writes these two. `auth` decides.
    publicKey: str = ""

    @property
    def is_spot(self) -> bool:
        return self.priority != "Regular"

    def wanted_zones(self, of_provider: tuple[str, ...]) -> list[str] | None:
        """Empty for no zone, and None for any that sells the size."""
        if self.availability_zone is None:
            return []
        own = self.availability_zone.split(",") if self.zones is None else self.zones or ["auto"]
        zones = [each.strip().lower() for each in own if each.strip()] or [z.lower() for z in of_provider]
        if not zones or "auto" in zones:
            return None
        return [] if {"none", "null"} & set(zones) else list(dict.fromkeys(zones))


class NodeConfig(_Read):
    tags: dict[str, str] = {}
    azure_arm_parameters: Parameters

    @classmethod
    def of(cls, written: Mapping[str, Any]) -> "NodeConfig":
        """A key with nothing after it is unset, but for the zone."""
        config, given = thaw(written, keep_nulls=False), written.get(PARAMETERS)
        if isinstance(given, Mapping) and given.get("availability_zone", "") is None:
            config[PARAMETERS]["availability_zone"] = None
        return cls.model_validate(config)


def node_configs(spec: ClusterSpec) -> dict[str, NodeConfig]:
    """Of each type that can be launched. `validate` names the rest."""
    used = (each for each in spec.node_types.values() if each.max_workers or each.name == spec.head_node_type)
    return {
        each.name: NodeConfig.of(each.node_config)
        for each in used
        if not _faults(NodeConfig, each.node_config)
    }


def is_usable(spec: ClusterSpec) -> bool:
    return not _faults(Section, spec)


def check_file(spec: ClusterSpec, findings: Findings) -> None:
    for path, cause in _faults(Section, spec):
        fix = "name one, such as `location: westus2`" if path == ("location",) else "correct it"
        findings.block(("provider", *path), cause, fix)
    extra = spec.provider.model_extra or {}
    if bool(extra.get("msi_name")) != bool(extra.get("msi_resource_group")):
        cause = "an identity needs both `msi_name` and `msi_resource_group`"
        findings.block(("provider", "msi_name"), cause, "give both, or neither")
    for name, node_type in spec.node_types.items():
        where: KeyPath = ("available_node_types", name, "node_config")
        say = findings.block if node_type.max_workers or name == spec.head_node_type else findings.warn
        for path, cause in _faults(NodeConfig, node_type.node_config):
            say(
                (*where, *path),
                cause,
                f"a type needs at least `{PARAMETERS}: {{vmSize: SIZE}}`; see docs/azure.md",
            )
        for path, guess in _unknown(node_type.node_config):
            fix = f"did you mean `{guess}`?" if guess else "remove it"
            findings.warn((*where, *path), "this key is not known and has no effect", fix)


def _faults(model: Any, given: object) -> list[tuple[KeyPath, str]]:
    try:
        model.of(given)
    except ValidationError as invalid:
        words = {"missing": "this key is required", "string_pattern_mismatch": "Azure takes no such name"}
        return [(each["loc"], words.get(each["type"], each["msg"])) for each in invalid.errors()]
    return []


def _unknown(config: Mapping[str, Any]) -> Iterator[tuple[KeyPath, str | None]]:
    yield from (
        ((key,), closest(key, NodeConfig.model_fields))
        for key in config
        if key not in NodeConfig.model_fields
    )
    given, known = config.get(PARAMETERS), Parameters.model_fields
    for key in given if isinstance(given, Mapping) else ():
        if key not in known:
            yield (PARAMETERS, key), closest(key, known)
