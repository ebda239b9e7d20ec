"""A Cloud Storage bucket."""

from typing import IO

from googleapiclient.http import MediaIoBaseUpload

from orchestrator.config.schema import Provider
from orchestrator.providers.contract import Bucket
from orchestrator.providers.errors import ignoring
from orchestrator.providers.gcp.api import Api

_PIECE_BYTES = 16 * 2**20


class GcsBucket(Bucket):
    def __init__(self, name: str, provider: Provider) -> None:
        self._name, self._api = name, Api(provider)

    def put(self, key: str, file: IO[bytes]) -> None:
        is_large = file.seek(0, 2) > _PIECE_BYTES
        media = MediaIoBaseUpload(file, "application/octet-stream", _PIECE_BYTES, resumable=is_large)
        self._api.call("storage.objects.insert", bucket=self._name, name=key, media_body=media)

    def get(self, key: str) -> bytes | None:
        with ignoring(404):
            return bytes(self._api.call("storage.objects.get_media", bucket=self._name, object=key))
        return None
