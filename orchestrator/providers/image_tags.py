"""A baked image's name and tags, which suit every cloud."""

import re
from collections.abc import Mapping

from orchestrator.model.images import Base, Contents
from orchestrator.providers import tags


def image_name(cluster: str, contents: Contents) -> str:
    plain = re.sub(r"[^a-z0-9]+", "-", f"{cluster}-{contents.node_type}".lower())
    return f"rayfleet-{plain[:36]}-{contents.nonce}"


def image_tags(cluster: str, contents: Contents) -> dict[str, str]:
    base = contents.base
    held = contents.setup, base.written, base.found, contents.secrets
    values = {tags.NONCE: contents.nonce, tags.HOLDS: "-".join(held), tags.EPOCH: contents.setup_epoch}
    return {
        tags.CLUSTER: cluster,
        tags.NODE_TYPE: contents.node_type,
        tags.RAY: tags.packed(contents.ray),
    } | values


def contents_in(values: Mapping[str, str]) -> Contents | None:
    """None for an image that is not ours. One with tags that we cannot read is ours, and stale."""
    if not re.fullmatch(r"[0-9a-f]{16}", nonce := values.get(tags.NONCE, "")):
        return None
    setup, written, found, secrets = [*values.get(tags.HOLDS, "").split("-"), "", "", ""][:4]
    epoch, ray = values.get(tags.EPOCH, ""), tags.unpacked(values.get(tags.RAY, ""))
    return Contents(values.get(tags.NODE_TYPE, ""), nonce, setup, Base(written, found), epoch, secrets, ray)
