"""The host keys that the launching machine trusts: the user's known_hosts, and our own pins."""

import contextlib
import tempfile
from functools import cache
from pathlib import Path

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.machines import Host
from orchestrator.model.text import slug
from orchestrator.remote.keys import is_key_text, key_text, known_hosts
from orchestrator.remote.ssh_config import USUAL_PORT, settings_for


class Trust:
    def __init__(self, spec: ClusterSpec) -> None:
        self._traits, self._pins = spec.traits, Path.home() / ".rayfleet" / "host_keys" / slug(spec.name)
        self._known_hosts = cache(known_hosts)

    def known(self, name: str, port: int) -> tuple[str, ...]:
        settings = settings_for(name)
        host, port = settings.host, settings.port_or(port)
        name = settings.host_key_alias or (host if port == USUAL_PORT else f"[{host}]:{port}")
        files = map(self._known_hosts, settings.known_hosts_files)
        return tuple(key_text(key) for file in files for key in (file.lookup(name) or {}).values())

    def keys_of(self, host: Host) -> tuple[str, ...]:
        """known_hosts comes first, so that it is the way to accept a reinstalled host."""
        # A cloud gives the same address to one machine after another, so there only our pins count.
        if self._traits.shares_our_machine:
            return ()
        name = host.ip if host.number else host.machine.public_ip or host.machine.ssh_alias or host.ip
        known = () if self._traits.bills else self.known(name, host.machine.ssh_port)
        return known or self._pinned(host)

    def _pinned(self, host: Host) -> tuple[str, ...]:
        with contextlib.suppress(OSError):
            if is_key_text(key := self._pin(host).read_text(errors="replace")):
                return (key,)
            self._pin(host).rename(f"{self._pin(host)}.damaged")
        return ()

    def pin(self, host: Host, key: str | None) -> None:
        if key and self._pinned(host) != (key,):
            with contextlib.suppress(OSError):  # A read-only home only means first use every time.
                self._pins.mkdir(mode=0o700, parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile("w", dir=self._pins, delete=False) as partial:
                    partial.write(key)
                Path(partial.name).replace(self._pin(host))

    def forget(self, host: Host) -> None:
        with contextlib.suppress(OSError):
            self._pin(host).unlink(missing_ok=True)
            self._pins.rmdir()

    def _pin(self, host: Host) -> Path:
        return self._pins / slug(host.id)
