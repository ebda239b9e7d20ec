"""The host keys that the launching machine trusts: the user's known_hosts, and our own pins."""

import contextlib
from functools import cached_property
from pathlib import Path

from orchestrator.model.machines import Machine
from orchestrator.model.text import slug
from orchestrator.remote.keys import KnownHosts


class Trust:
    def __init__(self, cluster: str) -> None:
        self._pins = Path.home() / ".rayfleet" / "host_keys" / slug(cluster)

    def known(self, name: str, port: int) -> tuple[str, ...]:
        return self._known_hosts.keys_of(name, port)

    def keys_of(self, machine: Machine) -> tuple[str, ...]:
        """known_hosts comes first, so that it is the way to accept a reinstalled host."""
        # A cloud gives the same address to one machine after another, so there only our pins count.
        known = () if machine.zone else self.known(machine.public_ip or machine.ip, machine.ssh_port)
        with contextlib.suppress(OSError):
            return known or (self._pin(machine).read_text(),)
        return ()

    def pin(self, machine: Machine, key: str | None) -> None:
        if key:
            with contextlib.suppress(OSError):  # A read-only home only means first use every time.
                self._pins.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._pin(machine).write_text(key)

    def forget(self, machine: Machine) -> None:
        with contextlib.suppress(OSError):
            self._pin(machine).unlink(missing_ok=True)
            self._pins.rmdir()

    def _pin(self, machine: Machine) -> Path:
        return self._pins / slug(machine.id)

    @cached_property
    def _known_hosts(self) -> KnownHosts:
        return KnownHosts(Path.home() / ".ssh" / "known_hosts")
