"""The coordinator's directory on the head."""

from pathlib import Path

from orchestrator.model.text import slug, stored_json


class HeadFiles:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.deployment = root / "deployment.json"
        self.journal = root / "journal.db"
        self.socket = root / "control.sock"
        self.program = root / "bin" / "rayfleet"
        self.token = root / "auth_token"
        self.secrets = root / "secrets.json"  # Their values by name, by epoch. Former ones are still masked.
        self.history = root / "history.jsonl"
        self.archived = root / "archived"  # The id of the deployment whose results are in the archive.
        self.archiving = root / "archiving"  # Made again every few seconds meanwhile.
        self.ssh_key = root / "ssh_key"
        self.cluster_public_key = root / "ssh_key.pub"  # Exists if `ssh_key` was made for this cluster.
        self.stopped = root / "stopped"  # While this exists, no supervisor or coordinator starts.
        self.coordinator_log = root / "coordinator.log"
        self.event_log = root / "events.jsonl"
        self.content = root / "content"  # The store of the mounts and the workdir,
        self.own_content = root / "own-content"  # and that of what worker nodes get from the head's own disk.
        self.archives = root / "mounts"  # As the first release kept mounts.
        self.sources = root / "sources"  # Which nodes can pass which snapshot on.
        # Variables, and copies of the files that they name, from the head's container.
        self.borrowed = root / "borrowed" / "environment.json"

    def borrowed_environment(self) -> dict[str, str]:
        try:
            return stored_json(self.borrowed.read_bytes())
        except FileNotFoundError:
            return {}

    def secrets_by_epoch(self) -> dict[str, dict[str, str]]:
        try:
            return stored_json(self.secrets.read_bytes())
        except FileNotFoundError:
            return {}

    @property
    def history_files(self) -> tuple[Path, Path]:
        """The older one first."""
        return Path(f"{self.history}.1"), self.history

    def whole_history(self) -> bytes:
        return b"".join(path.read_bytes() for path in self.history_files if path.exists())

    def archive(self, digest: str) -> Path:
        return self.archives / f"{digest}.tar.gz"

    def node_log(self, node_id: str) -> Path:
        return self.root / "logs" / f"{slug(node_id)}.log"

    def lock(self, name: str) -> Path:
        return self.root / f"{name}.lock"

    def auth_token(self) -> str | None:
        try:
            return self.token.read_text().strip()
        except FileNotFoundError:
            return None
