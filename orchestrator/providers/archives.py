"""One cluster's folder in the bucket of `rayfleet.archive`."""

import io
import threading
from typing import IO

from orchestrator.config.spec import ClusterSpec
from orchestrator.model.text import slug
from orchestrator.providers.contract import Bucket
from orchestrator.providers.registry import plugin_of, plugin_of_bucket

LATEST = "latest"  # It holds the name of the last run that was kept whole.


class Archive:
    """Each thread gets a client of its own."""

    def __init__(self, url: str, spec: ClusterSpec) -> None:
        self.url, self._local = f"{url}/{slug(spec.name)}", threading.local()
        self._name, _, self._folder = self.url.partition("://")[2].partition("/")
        self.plugin = plugin_of_bucket(url)
        self._provider = spec.provider if self.plugin is plugin_of(spec) else None

    def put(self, name: str, content: bytes | IO[bytes]) -> None:
        self._bucket().put(
            f"{self._folder}/{name}", io.BytesIO(content) if isinstance(content, bytes) else content
        )

    def get(self, name: str) -> bytes | None:
        return self._bucket().get(f"{self._folder}/{name}")

    def _bucket(self) -> Bucket:
        if not hasattr(self._local, "bucket"):
            self._local.bucket = self.plugin.bucket(self._name, self._provider)
        bucket: Bucket = self._local.bucket
        return bucket
