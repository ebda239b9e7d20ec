"""Google's clients and their connections, and Google's errors sorted by what to do about them."""

import contextlib
import copy
import http.client
import json
import os
import queue
import re
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial
from typing import Any

import google.auth
import google_auth_httplib2
import httplib2
from google.auth import exceptions as auth_errors
from google.oauth2 import credentials as tokens
from google.oauth2 import service_account
from googleapiclient import discovery, discovery_cache
from googleapiclient.errors import HttpError

from orchestrator.config.schema import Provider
from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.model.text import stored_json
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ApiError, is_denial, patiently
from orchestrator.providers.read_ahead import ReadAhead

TPU_ALPHA = "tpu/v2alpha1"  # As the service in a method's name.
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TIMEOUT_SECONDS = 30
_LIFECYCLE = ("insert", "bulkInsert", "delete", "start", "resume", "stop")
# Building all of the Compute API costs each process a second and 100 MB.
_USED: dict[str, dict[str, tuple[str, ...]]] = {
    "compute": {
        "instances": ("aggregatedList", "list", "get", "setLabels", *_LIFECYCLE),
        "zoneOperations": ("get",),
        "globalOperations": ("get",),
        "projects": ("get", "setCommonInstanceMetadata"),
        "regions": ("get",),
        "subnetworks": ("list",),
        "firewalls": ("list",),
        "images": ("get", "getFromFamily", "list", "insert", "delete"),
        "machineTypes": ("get",),
        "acceleratorTypes": ("get",),
        "instanceTemplates": ("get",),
        "regionInstanceTemplates": ("get",),
        "advice": ("capacityHistory",),
    },
    "storage": {"objects": ("insert", "get")},
    "cloudbilling": {"services.skus": ("list",)},
    "iam": {
        "projects.serviceAccounts": ("get", "create"),
        "roles": ("get",),
        "projects.roles": ("get",),
        "organizations.roles": ("get",),
    },
    "cloudresourcemanager": {"projects": ("getIamPolicy", "setIamPolicy", "testIamPermissions")},
    "tpu": {
        "projects.locations": ("list",),
        "projects.locations.nodes": ("create", "list", "get", "delete"),
        "projects.locations.queuedResources": ("create", "list", "get", "delete"),
        "projects.locations.operations": ("list", "get"),
        "projects.locations.acceleratorTypes": ("get",),
        "projects.locations.runtimeVersions": ("get",),
    },
}
_ENABLE = "run `gcloud services enable"
_LATE_ROLES = "the roles that `up` has just granted take up to 10 minutes to apply"
_THROTTLED = {"rateLimitExceeded", "userRateLimitExceeded", "resourceNotReady", "RATE_LIMIT_EXCEEDED"}
_SOLD_OUT = ("ZONE_RESOURCE_POOL_EXHAUSTED", "IP_SPACE_EXHAUSTED", "RESOURCE_POOL_EXHAUSTED")
_WORTH_A_NEW_REQUEST = ("VM_MIN_COUNT_NOT_REACHED", "INTERNAL_ERROR", "RESOURCE_OPERATION_RATE_EXCEEDED")


class Api:
    """httplib2 keeps its connections unlocked, so a connection is lent to one thread for one call."""

    def __init__(self, provider: Provider, roles_due_at: float = 0) -> None:
        self._provider, self.project, self._roles_due_at = provider, str(provider.project_id), roles_due_at
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.ahead, self._loading = ReadAhead(), threading.Lock()
        self._credentials = cache(partial(_credentials, provider))  # Finding them may run gcloud.

    def once(self, method: str, **arguments: Any) -> Any:
        """`method` is as in "compute.instances.insert"."""
        return self.ahead.answer(partial(self._send, method, arguments), method, arguments)

    def _send(self, method: str, arguments: dict[str, Any]) -> Any:
        service, *path, name = method.split(".")
        try:
            with _sorted_errors(method), self._connection() as connection:
                request = getattr(_collection(service, tuple(path)), name)(**arguments)
                return request.execute(http=connection)
        except ApiError as error:
            if is_denial(error) and not is_closed_zone(error) and time.time() < self._roles_due_at:
                raise ProviderError(Refusal.RETRY, error.cause, _LATE_ROLES, is_awaited=True) from error
            raise

    def identity(self) -> str:
        with _sorted_errors("credentials"), self._connection() as connection:
            known = (getattr(connection.credentials, key, "") for key in ("service_account_email", "account"))
            return str(next(filter(None, known), "a user whom the credentials do not name"))

    call = patiently(once)  # Only for reads, and for writes that carry a requestId or are safe to repeat.

    def pages(self, method: str, is_patient: bool = True, **arguments: Any) -> Iterator[Any]:
        while True:
            page = (self.call if is_patient else self.once)(method, **arguments)
            yield page
            if not page.get("nextPageToken"):
                return
            arguments["pageToken"] = page["nextPageToken"]

    def finished(self, operation: Any, seconds: float = 120) -> Any:
        """A reply of 200 only means that the request was accepted."""
        deadline, pause = time.monotonic() + seconds, 0.25
        where = {"project": self.project, "operation": operation["name"]}
        if zone := operation.get("zone"):
            where["zone"] = last_part(zone)
        while operation["status"] != "DONE":
            if time.monotonic() > deadline:
                raise ProviderError(Refusal.RETRY, f"Google has not finished {operation['name']} yet")
            time.sleep(pause)
            pause = min(pause * 1.6, 5)
            operation = self.call(f"compute.{'zone' if zone else 'global'}Operations.get", **where)
        return operation

    def complete(self, method: str, **arguments: Any) -> None:
        """Makes a call, and waits for its operation to succeed."""
        if error := error_in(self.finished(self.call(method, **arguments))):
            raise error

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            http = httplib2.Http(timeout=_TIMEOUT_SECONDS, ca_certs=os.environ.get("HTTPLIB2_CA_CERTS"))
            http.redirect_codes -= {308}  # In an upload it only means "go on".
            with self._loading:
                connection = google_auth_httplib2.AuthorizedHttp(copy.copy(self._credentials()), http)
        try:
            yield connection
        except BaseException as error:
            if not isinstance(error, HttpError):
                connection.close()  # It may hold half a reply. The next call dials anew.
            raise
        finally:
            self._idle.put(connection)


def own_project() -> str | None:
    """That of the credentials, or of gcloud's settings."""
    with _sorted_errors("credentials"):
        project: str | None = google.auth.default(scopes=_SCOPES)[1]
    return project


def has_method(method: str) -> bool:
    """An older release of Google's client lacks the newest."""
    service, *path, name = method.split(".")
    return hasattr(_collection(service, tuple(path)), name)


def is_in_schema(service: str, name: str, body: Any) -> bool:
    """Whether the service knows every key of it."""
    schemas = _schemas(service)

    def fits(schema: Any, value: Any) -> bool:
        schema = schemas.get(schema.get("$ref"), schema)
        if isinstance(value, list):
            return all(fits(schema.get("items", {}), each) for each in value)
        if not isinstance(value, dict) or (known := schema.get("properties")) is None:
            return True
        return all(key in known and fits(known[key], each) for key, each in value.items())

    return fits(schemas[name], body)


def last_part(link: str) -> str:
    return link.rpartition("/")[2]


def seconds_of(timestamp: str) -> float:
    """Python 3.10 takes neither a Z nor nanoseconds."""
    return datetime.fromisoformat(
        re.sub(r"(\.\d{6})\d+", r"\1", timestamp).replace("Z", "+00:00")
    ).timestamp()


def error_in(operation: Any) -> ApiError | None:
    errors = operation.get("error", {}).get("errors", ())
    if not errors:
        return None
    first = min(errors, key=lambda each: each.get("code") in _WORTH_A_NEW_REQUEST)  # The others say more.
    code, message = first.get("code", ""), first.get("message", "")
    if code.startswith(_SOLD_OUT) or code in _WORTH_A_NEW_REQUEST or _is_not_sold_there(message):
        refusal = Refusal.ELSEWHERE
    else:
        refusal = Refusal.QUOTA if code == "QUOTA_EXCEEDED" else Refusal.FATAL
    text = f"Google {operation.get('operationType', 'operation')}: {code}: {message}"
    return ApiError(refusal, text, operation.get("httpErrorStatusCode", 0))


def is_closed_zone(error: ApiError) -> bool:
    """The project can have no TPU there."""
    return error.code == 403 and "is not found or access is unauthorized" in error.cause


def is_api_off(error: ProviderError) -> bool:
    return error.fix.startswith(_ENABLE)


def tpu_refusal(message: str) -> Refusal | None:
    """That API has one code for capacity, quota and throttling, so only its words tell them apart."""
    for words, refusal in (
        ("per ?minute|unable to queue", Refusal.RETRY),
        ("capacity|PREEMPTED", Refusal.ELSEWHERE),
        ("ForTPUAPI|quota limit", Refusal.QUOTA),
    ):
        if re.search(words, message, re.IGNORECASE):
            return refusal
    return None


def _is_not_sold_there(message: str) -> bool:
    return "does not exist in zone" in message or ("acceleratorTypes" in message and "not found" in message)


def _credentials(provider: Provider) -> Any:
    given = provider.gcp_credentials
    if given is None:
        return google.auth.default(scopes=_SCOPES)[0]
    if given.type == "credentials_token":
        return tokens.Credentials(given.credentials)  # type: ignore[no-untyped-call]
    try:
        info = json.loads(given.credentials)
        return service_account.Credentials.from_service_account_info(info, scopes=_SCOPES)  # type: ignore[no-untyped-call]
    except (ValueError, AttributeError):
        raise fatal("`provider.gcp_credentials` is not a service account's key") from None


@cache
def _collection(service: str, path: tuple[str, ...]) -> Any:
    collection = _service(service)
    for name in path:
        collection = getattr(collection, name)()
    return collection


def _document(service: str) -> Any:
    name, _, version = service.partition("/")
    return json.loads(discovery_cache.get_static_doc(name, version or ("v2" if name == "tpu" else "v1")))


@cache
def _schemas(service: str) -> Any:
    return _document(service)["schemas"]


@cache
def _service(service: str) -> Any:
    """Only builds requests. They are sent over a connection that is passed to each."""
    name, document = service.partition("/")[0], _document(service)
    trimmed: dict[str, Any] = {}
    for path, methods in _USED[name].items():
        source, target = document, trimmed
        for part in path.split("."):
            source = source["resources"].get(part, {"methods": {}})
            target = target.setdefault("resources", {}).setdefault(part, {})
        target["methods"] = {method: each for method, each in source["methods"].items() if method in methods}
    document |= trimmed | {"schemas": {schema: {"type": "object"} for schema in document["schemas"]}}
    options = {"api_endpoint": os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{name.upper()}")}
    return discovery.build_from_document(document, http=httplib2.Http(), client_options=options)


@contextlib.contextmanager
def _sorted_errors(method: str) -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        message = f"Google {method}: {error.status_code}: {error.reason}"
        is_off = b"SERVICE_DISABLED" in error.content or b"accessNotConfigured" in error.content
        fix = f"{_ENABLE} {re.split('[./]', method)[0]}.googleapis.com`" * is_off
        refusal = tpu_refusal(str(error.reason)) if method.startswith("tpu") else None
        raise ApiError(refusal or _refusal(error), message, error.status_code, fix) from error
    except auth_errors.DefaultCredentialsError as error:
        advice = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
        raise fatal("no Google credentials were found", advice) from error
    except auth_errors.RefreshError as error:
        refusal = Refusal.RETRY if error.retryable else Refusal.FATAL
        message = f"the Google credentials were refused ({error.args[0]})"
        raise ProviderError(refusal, message, "renew them") from error
    except (OSError, http.client.HTTPException, httplib2.HttpLib2Error, auth_errors.TransportError) as error:
        cause = str(error) or type(error).__name__
        raise ProviderError(Refusal.RETRY, f"Google {method}: {cause}") from error
    except TypeError as error:  # The client checks arguments, such as the form of a project's name.
        raise fatal(f"Google {method}: {error}") from error


def _refusal(error: Any) -> Refusal:
    """Throttling comes first, as its details may speak of a quota, or of exhausted resources."""
    reply = stored_json(error.content).get("error")
    parts = [*reply.get("errors", ()), *reply.get("details", ())] if isinstance(reply, dict) else []
    reasons = {each.get("reason") for each in parts}
    content = error.content.decode(errors="replace")
    if reasons & _THROTTLED or error.status_code == 429:
        return Refusal.RETRY
    if reasons & {"quotaExceeded", "QUOTA_EXCEEDED"}:
        return Refusal.QUOTA
    codes = (*_SOLD_OUT, "insufficientCapacity", "VM_MIN_COUNT_NOT_REACHED")
    if any(code in content for code in codes) or _is_not_sold_there(content):
        return Refusal.ELSEWHERE
    return Refusal.RETRY if error.status_code >= 500 else Refusal.FATAL
