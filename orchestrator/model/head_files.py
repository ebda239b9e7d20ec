"""The coordinator's directory on the head."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.text import slug, stored_json


@dataclass(frozen=True)
class HeadFiles:
    root: Path

    @property
    def deployment(self) -> Path:
        return self.root / "deployment.json"

    @property
    def journal(self) -> Path:
        return self.root / "journal.db"

    @property
    def socket(self) -> Path:
        return self.root / "control.sock"

    @property
    def program(self) -> Path:
        return self.root / "bin" / "rayfleet"

    @property
    def token(self) -> Path:
        return self.root / "auth_token"

    @property
    def ssh_key(self) -> Path:
        return self.root / "ssh_key"

    @property
    def stopped(self) -> Path:
        """While this file exists, no supervisor or coordinator starts."""
        return self.root / "stopped"

    @property
    def coordinator_log(self) -> Path:
        return self.root / "coordinator.log"

    @property
    def event_log(self) -> Path:
        return self.root / "events.jsonl"

    @property
    def cluster_public_key(self) -> Path:
        """Exists if `ssh_key` was made for this cluster."""
        return self.root / "ssh_key.pub"

    @property
    def borrowed(self) -> Path:
        """Variables, and copies of the files that they name, from the head's container."""
        return self.root / "borrowed" / "environment.json"

    def borrowed_environment(self) -> dict[str, str]:
        try:
            return stored_json(self.borrowed.read_bytes())
        except FileNotFoundError:
            return {}

    def manifest(self, digest: str) -> Path:
        return self.root / "mounts" / f"{digest}.json"

    def archive(self, digest: str) -> Path:
        return self.root / "mounts" / f"{digest}.tar.gz"

    def node_log(self, node_id: str) -> Path:
        return self.root / "logs" / f"{slug(node_id)}.log"

    def lock(self, name: str) -> Path:
        return self.root / f"{name}.lock"

    def auth_token(self) -> str | None:
        try:
            return self.token.read_text().strip()
        except FileNotFoundError:
            return None
