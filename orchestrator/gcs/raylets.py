"""The raylets that the GCS lists. One that has not changed stays the same object, and is not read again."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from orchestrator.gcs.codec import DEAD, idle_since, read_identity, read_load
from orchestrator.model.ray_state import RayNode

_JITTER_SECONDS = (
    1.0  # Ray tells for how long a raylet has been idle, so since when wavers from look to look.
)


class Raylets:
    """It keeps no message of Ray's, as the smallest part of one would hold on to the whole reply."""

    def __init__(self) -> None:
        self._identities: dict[bytes, RayNode] = {}
        self._live: dict[bytes, tuple[bytes, RayNode]] = {}

    def identify(self, infos: Iterable[Any]) -> None:
        known, self._identities = self._identities, {}
        for info in infos:
            earlier = known.get(info.id)
            is_same = earlier and earlier.alive == (info.state == 0)
            self._identities[info.id] = earlier if earlier and is_same else read_identity(info)

    def read(self, states: dict[bytes, Any], at: float) -> tuple[RayNode, ...]:
        """The two tables are read a moment apart, so either may know of a death first."""
        earlier, self._live, nodes = self._live, {}, []
        for key, identity in self._identities.items():
            if (state := states.get(key)) is None:
                continue
            if identity.alive and state.status != DEAD:
                self._live[key] = _, node = _read_again(identity, state, earlier.get(key), at)
                nodes.append(node)
            else:
                nodes.append(replace(identity, alive=False, labels={}) if identity.alive else identity)
        return tuple(nodes)


def _read_again(
    identity: RayNode, state: Any, earlier: tuple[bytes, RayNode] | None, at: float
) -> tuple[bytes, RayNode]:
    since = idle_since(state, at)
    state.ClearField("idle_ms")
    state.DiscardUnknownFields()
    load = state.SerializeToString(deterministic=True)
    if earlier and earlier[0] == load and abs((since or 0) - (earlier[1].idle_since or 0)) < _JITTER_SECONDS:
        return earlier
    return load, read_load(identity, state, since)
