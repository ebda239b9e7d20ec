"""Azure Resource Manager in plain JSON, and its errors sorted by what to do about them."""

import contextlib
import logging
import os
import queue
import time
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from azure.core import PipelineClient
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.core.pipeline.policies import BearerTokenCredentialPolicy
from azure.core.rest import HttpRequest, HttpResponse
from azure.identity import (
    AzureCliCredential,
    ChainedTokenCredential,
    DefaultAzureCredential,
    EnvironmentCredential,
)

from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.model.text import one_line, stored_json
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ApiError, ignoring, patiently

_MANAGER = "https://management.azure.com"
_TIMEOUT_SECONDS = 30
# By the last of these that a path holds.
_VERSIONS = {
    "/subscriptions/": "2021-04-01",
    "/microsoft.compute/": "2025-04-01",  # The first in which a VM's request can tag its parts.
    "/microsoft.compute/disks": "2024-03-02",
    "/microsoft.compute/skus": "2021-07-01",
    "/microsoft.network/": "2024-10-01",
    "/microsoft.managedidentity/": "2024-11-30",
    "/microsoft.authorization/": "2022-04-01",
    "/microsoft.resources/": "2021-04-01",
}
_ELSEWHERE = ("AllocationFailed", "AllocationRequest", "SkuNotAvailable", "OSProvisioningTimedOut")
_QUOTA = ("QuotaExceeded", "CountLimitReached")
_PASSING = (
    "AnotherOperation",
    "OperationPreempted",
    "NicReserved",
    "InUse",
    "PrincipalNotFound",
    "Retryable",
)
_LATE_ROLE = "the role that `up` has just assigned takes up to 10 minutes to apply"

logging.getLogger("azure").setLevel(logging.ERROR)  # Each kind of credential that is absent would be logged.


class Answer(NamedTuple):
    body: Any
    operation: str  # Where to ask how it has ended, if it goes on.


class Api:
    """A connection is lent to one thread for one call."""

    def __init__(
        self, subscription: str | None, client_id: str | None = None, role_due_at: float = 0
    ) -> None:
        """`client_id` is that of the head's identity, on the head."""
        self._given, self._client_id, self._role_due_at = subscription, client_id, role_due_at
        self._base = os.environ.get("AZURE_RESOURCE_MANAGER_URL", _MANAGER).rstrip("/")
        self._idle: queue.SimpleQueue[PipelineClient[HttpRequest, HttpResponse]] = queue.SimpleQueue()

    @cached_property
    def subscription(self) -> str:
        if given := self._given or os.environ.get("AZURE_SUBSCRIPTION_ID") or _subscription_of_cli():
            return given
        raise fatal("no Azure subscription is known", "run `az login`, or set `provider.subscription_id`")

    @property
    def root(self) -> str:
        return f"/subscriptions/{self.subscription}"

    @cached_property
    def _signing(self) -> Any:
        usual = DefaultAzureCredential(managed_identity_client_id=self._client_id)
        # As with Ray, a person's `az login` comes before the identity of the machine that they work on.
        own = (
            usual
            if self._client_id
            else ChainedTokenCredential(EnvironmentCredential(), AzureCliCredential(), usual)
        )
        return BearerTokenCredentialPolicy(own, f"{_MANAGER}/.default")

    def once(self, method: str, path: str, body: Any = None, only_new: bool = False, **query: str) -> Answer:
        """`path` is a resource's id, or a link that Azure has given."""
        if path.startswith("/"):
            versions = (version for part, version in reversed(_VERSIONS.items()) if part in path.lower())
            url, query = self._base + path, query | {"api-version": next(versions)}
        elif (url := path.replace(":443/", "/", 1)).partition("/subscriptions/")[0] != self._base:
            raise fatal(
                f"Azure has given a link to another server: {one_line(path)}"
            )  # It would get the token.
        request = HttpRequest(
            method, url, params=query, json=body, headers={"If-None-Match": "*"} if only_new else {}
        )
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            connection = PipelineClient(self._base, policies=[self._signing])
        try:
            return exchange(connection, request)
        except ApiError as error:
            if error.code == 403 and time.time() < self._role_due_at:
                raise ProviderError(Refusal.RETRY, error.cause, _LATE_ROLE, is_awaited=True) from error
            raise
        finally:
            self._idle.put(connection)

    call = patiently(once)  # Every write is by name, and so is safe to repeat.

    def find(self, path: str, **query: str) -> Any:
        """None if it does not exist."""
        with ignoring(404):
            return self.call("GET", path, **query).body
        return None

    def listed(self, path: str, **query: str) -> Iterator[Any]:
        while path:
            page, query = self.call("GET", path, **query).body, {}
            if not isinstance(page, dict) or "value" not in page:
                raise ProviderError(Refusal.RETRY, "Azure's answer to a listing is not understood")
            yield from page["value"]
            path = page.get("nextLink") or ""

    def has_ended(self, operation: str, seconds: float) -> bool:
        """It raises if the operation has failed."""
        deadline, pause = time.monotonic() + seconds, 0.5
        while operation:
            body, onward = self.call("GET", operation)
            status = body.get("status", "InProgress" if onward else "Succeeded")
            if status == "Succeeded":
                break
            if status in ("Failed", "Canceled"):
                raise error_in(body.get("error") or {"code": "OperationPreempted"}, 200)
            if time.monotonic() >= deadline:
                return False
            time.sleep(pause)
            pause = min(pause * 1.6, 5)
        return True

    def complete(self, method: str, path: str, body: Any = None, seconds: float = 120) -> None:
        if not self.has_ended(self.call(method, path, body).operation, seconds):
            raise ProviderError(Refusal.RETRY, f"Azure has not finished with {name_in(path)} yet")


def exchange(connection: "PipelineClient[HttpRequest, HttpResponse]", request: HttpRequest) -> Answer:
    try:
        reply = connection.send_request(
            request, connection_timeout=_TIMEOUT_SECONDS, read_timeout=_TIMEOUT_SECONDS
        )
    except ClientAuthenticationError as error:
        fix = "run `az login`, or set AZURE_CLIENT_ID, AZURE_TENANT_ID and AZURE_CLIENT_SECRET"
        raise fatal(
            f"no Azure credentials work ({one_line(' '.join(str(error).split()), 600)})", fix
        ) from error
    except (AzureError, OSError) as error:
        raise ProviderError(Refusal.RETRY, f"Azure does not answer: {error}") from error
    if reply.status_code >= 300:
        raise error_in(
            stored_json(reply.content).get("error") or {"message": reply.reason}, reply.status_code
        )
    try:
        body = reply.json() if reply.content else {}
    except ValueError as error:
        raise ProviderError(Refusal.RETRY, "Azure's answer is not understood") from error
    follows = reply.headers.get("Location", "") if reply.status_code == 202 else ""
    return Answer(body, reply.headers.get("Azure-AsyncOperation", follows))


def error_in(error: Any, status: int) -> ApiError:
    """The cause may be wrapped in another error."""
    causes = [error, *error.get("details", ())]
    codes = " ".join(filter(None, (each.get("code") for each in causes)))
    message = " ".join(dict.fromkeys(each.get("message") or "" for each in causes))
    refusal, fix = Refusal.FATAL, ""
    if status == 429 or any(each in codes for each in _PASSING):
        refusal = Refusal.RETRY
    elif any(each in codes for each in _QUOTA) or (
        "OperationNotAllowed" in codes and "quota" in message.lower()
    ):
        refusal = Refusal.QUOTA
    elif any(each in codes for each in _ELSEWHERE):
        refusal = Refusal.ELSEWHERE
    elif status >= 500 or status == 408 or "Internal" in codes:
        refusal = Refusal.RETRY
    elif "MissingSubscriptionRegistration" in codes:
        fix = "run `az provider register --namespace NAMESPACE`"
    is_about_all = "SubscriptionNotFound" in codes  # That 404 must not be taken for a machine that has gone.
    return ApiError(refusal, f"Azure: {codes or status}: {message}", codes if is_about_all else status, fix)


def _subscription_of_cli() -> str | None:
    folder = Path(os.environ.get("AZURE_CONFIG_DIR", "~/.azure")).expanduser()
    with contextlib.suppress(OSError):
        known = stored_json((folder / "azureProfile.json").read_bytes()).get("subscriptions", ())
        return next((str(each["id"]) for each in known if each.get("isDefault")), None)
    return None


def name_in(resource_id: str) -> str:
    return resource_id.rpartition("/")[2]


def seconds_of(timestamp: str) -> float:
    """To the second, in UTC. Python 3.10 takes neither a Z nor seven decimals."""
    return datetime.fromisoformat(f"{timestamp[:19]}+00:00").timestamp()
