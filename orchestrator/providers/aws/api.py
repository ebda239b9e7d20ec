"""boto3 clients with timeouts, and AWS's errors sorted by what to do about them."""

import contextlib
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import boto3
import botocore.loaders
import botocore.session
from botocore import exceptions
from botocore.config import Config

from orchestrator.config.schema import Provider
from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ApiError, patiently
from orchestrator.providers.read_ahead import ReadAhead

_RETRY = {
    *("RequestLimitExceeded", "EC2ThrottledException", "Throttling", "RequestResourceCountExceeded"),
    *("InternalError", "InternalFailure", "Unavailable", "ServiceUnavailable", "IncorrectInstanceState"),
}
_ELSEWHERE = {"UnfulfillableCapacity", "Unsupported", "SpotMaxPriceTooLow", "ReservationCapacityExceeded"}
_LAPSED = {"AuthFailure", "ExpiredToken", "ExpiredTokenException", "RequestExpired", "InvalidClientTokenId"}
_IN_EVERY_ZONE = (
    *("Auth", "Unauthorized", "OptInRequired", "Blocked", "PendingVerification", *_LAPSED),
    *("InvalidAMI", "InvalidKeyPair", "InvalidLaunchTemplate", "InvalidBlockDeviceMapping"),
)
_PASSING = (exceptions.ConnectionError, exceptions.HTTPClientError)
_PRICE_LISTS = {"eu-": "eu-central-1", "ap-": "ap-south-1"}  # Three regions serve the prices of all.
_ONE_TRY: dict[str, object] = {"total_max_attempts": 1}
_RETRIES = {
    "s3": {"total_max_attempts": 5, "mode": "standard"}
}  # So that one lost part costs no whole upload.
_MODELS = botocore.loaders.create_loader()  # Read-only descriptions of the API, which take 30 MB.


class Api:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._clients: dict[tuple[str, int], Any] = {}  # A thread that reads ahead has its own.
        self.ahead, self._session_lock = ReadAhead(), threading.Lock()
        self._session: Any = None

    def once(self, service: str, operation: str, **arguments: Any) -> Any:
        """The SDK's own retries are off: it would ask a sold-out zone again, and hide unknown outcomes."""
        return self.ahead.answer(partial(self._send, service, operation, arguments), operation, arguments)

    def _send(self, service: str, operation: str, arguments: dict[str, Any]) -> Any:
        with _sorted_errors(operation):
            return getattr(self._client(service), operation)(**arguments)

    call = patiently(once)

    def pages(self, operation: str, key: str, **arguments: Any) -> Iterator[Any]:
        return (item for page in self.each_page("ec2", operation, **arguments) for item in page[key])

    def each_page(self, service: str, operation: str, **arguments: Any) -> Iterator[Any]:
        while True:
            yield (page := self.call(service, operation, **arguments))
            if not page.get("NextToken"):
                return
            arguments["NextToken"] = page["NextToken"]

    def _client(self, service: str) -> Any:
        with self._session_lock:
            if (key := (service, self.ahead.lane)) in self._clients:
                return self._clients[key]
            self._session = self._session or _new_session(self._provider.region)
            config = Config(connect_timeout=5, read_timeout=30, retries=dict(_RETRIES.get(service, _ONE_TRY)))
            options = dict(self._provider.aws_credentials or {})
            if service == "pricing":
                options["region_name"] = _PRICE_LISTS.get(str(self._provider.region)[:3], "us-east-1")
            try:
                client = self._session.client(service, config=config, **options)
            except (TypeError, ValueError) as error:
                raise fatal(f"check `provider.aws_credentials`: {error}") from error
            return self._clients.setdefault(key, client)


def _new_session(region: str | None) -> Any:
    core = botocore.session.get_session()
    session = boto3.session.Session(botocore_session=core, region_name=region)
    core.register_component("data_loader", _MODELS)
    return session


def own_region() -> str | None:
    """That of the AWS command line's settings."""
    with _sorted_errors("profile"):
        region: str | None = _new_session(None).region_name
    return region


def filters(values: dict[str, list[str]]) -> list[dict[str, Any]]:
    return [{"Name": name, "Values": each} for name, each in values.items()]


def may_be_zonal(error: ApiError) -> bool:
    """Volume types, reservations and placement groups are each refused in words of their own."""
    return error.refusal is Refusal.FATAL and not str(error.code).startswith(_IN_EVERY_ZONE)


@contextlib.contextmanager
def _sorted_errors(operation: str) -> Iterator[None]:
    name = operation.title().replace("_", "")
    try:
        yield
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        code = details.get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        advice = "renew the AWS credentials" if code in _LAPSED else ""
        message = details.get("Message", "").partition(" Encoded authorization failure")[0]
        raise ApiError(_refusal(code, status), f"AWS {name}: {code}: {message}", code, advice) from error
    except exceptions.NoCredentialsError as error:
        advice = "run `aws configure`, or set AWS_PROFILE or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        raise fatal("no AWS credentials were found", advice) from error
    except exceptions.BotoCoreError as error:
        refusal = Refusal.RETRY if isinstance(error, _PASSING) else Refusal.FATAL
        raise ProviderError(refusal, f"AWS {name}: {error}") from error


def _refusal(code: str, status: int) -> Refusal:
    if code in _ELSEWHERE or code.startswith("Insufficient"):
        return Refusal.ELSEWHERE
    if code in _RETRY or status >= 500:
        return Refusal.RETRY
    return Refusal.QUOTA if code.endswith(("LimitExceeded", "CountExceeded")) else Refusal.FATAL
