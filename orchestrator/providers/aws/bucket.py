"""An S3 bucket."""

from typing import IO

from botocore.exceptions import BotoCoreError

from orchestrator.config.schema import Provider
from orchestrator.providers.aws.api import Api
from orchestrator.providers.contract import Bucket, fatal
from orchestrator.providers.errors import ignoring


class S3Bucket(Bucket):
    def __init__(self, name: str, provider: Provider) -> None:
        self._name, self._api = name, Api(provider)

    def put(self, key: str, file: IO[bytes]) -> None:
        self._api.once("s3", "upload_fileobj", Fileobj=file, Bucket=self._name, Key=key)

    def get(self, key: str) -> bytes | None:
        try:
            with ignoring("NoSuchKey"):
                return bytes(self._api.once("s3", "get_object", Bucket=self._name, Key=key)["Body"].read())
        except BotoCoreError as error:
            raise fatal(f"AWS GetObject: {error}") from error
        return None
