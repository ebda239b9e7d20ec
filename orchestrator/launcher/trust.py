"""The host keys that the launching machine trusts: the user's known_hosts, and our own pins."""

import contextlib
from pathlib import Path

from orchestrator.model.machines import Machine
from orchestrator.model.text import slug
from orchestrator.remote.keys import KnownHosts
from orchestrator.remote.ssh_config import USUAL_PORT, settings_for


class Trust:
    def __init__(self, cluster: str) -> None:
        self._pins = Path.home() / ".rayfleet" / "host_keys" / slug(cluster)
        self._files: dict[str, KnownHosts] = {}

    def known(self, name: str, port: int) -> tuple[str, ...]:
        settings = settings_for(name)
        place = (
            (settings.host_key_alias, USUAL_PORT)
            if settings.host_key_alias
            else (settings.host, settings.port_or(port))
        )
        return tuple(
            key for file in settings.known_hosts_files for key in self._known_hosts(file).keys_of(*place)
        )

    def keys_of(self, machine: Machine) -> tuple[str, ...]:
        """known_hosts comes first, so that it is the way to accept a reinstalled host."""
        # A cloud gives the same address to one machine after another, so there only our pins count.
        name = machine.public_ip or machine.ssh_alias or machine.ip
        known = () if machine.zone else self.known(name, machine.ssh_port)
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

    def _known_hosts(self, file: str) -> KnownHosts:
        if file not in self._files:
            self._files[file] = KnownHosts(Path(file).expanduser())
        return self._files[file]
