"""Calls to one GCS."""

import json
from typing import Any

import grpc

from orchestrator.gcs.endpoint import Endpoint
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.inspection import Versions

_NODES = "ray.rpc.NodeInfoGcsService"
_STORE = "ray.rpc.InternalKVGcsService"
_NO_SUCH_KEY = 17
_TIMEOUT_SECONDS = 5.0


class GcsError(Exception):
    def __init__(self, message: str, code: grpc.StatusCode | None = None, is_refused: bool = False) -> None:
        super().__init__(message)
        self.code, self.is_refused = code, is_refused


def is_refusal(error: grpc.RpcError) -> bool:
    """UNAVAILABLE alone could also be a broken route, which says nothing about the process."""
    return error.code() is grpc.StatusCode.UNAVAILABLE and "refused" in (error.details() or "").lower()


class GcsClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._channel = endpoint.channel()
        self._sends_token = endpoint.token is not None

    def close(self) -> None:
        self._channel.close()

    def cluster_id(self) -> str:
        return bytes(self._call(_NODES, "GetClusterId", "ClusterIdReply").cluster_id).hex()

    def versions(self) -> Versions:
        metadata = json.loads(self.get(b"CLUSTER_METADATA", b"cluster") or "{}")
        ray = metadata.get("ray_version") or self._call(_NODES, "CheckAlive", "CheckAliveReply").ray_version
        return Versions(ray, metadata.get("python_version"))

    def nodes(self) -> list[Any]:
        return list(self._call(_NODES, "GetAllNodeInfo", "NodeInfoReply").nodes)

    def get(self, key: bytes, namespace: bytes = b"") -> bytes | None:
        request = MESSAGES["GetRequest"](key=key, namespace=namespace)
        return bytes(self._call(_STORE, "InternalKVGet", "GetReply", request).value) or None

    def _call(self, service: str, method: str, reply_kind: str, request: Any = None) -> Any:
        try:
            content = self._send(f"/{service}/{method}", request.SerializeToString() if request else b"")
        except grpc.RpcError as error:
            raise GcsError(self._describe(error), error.code(), is_refusal(error)) from error
        reply = MESSAGES[reply_kind].FromString(content)
        if hasattr(reply, "status") and reply.status.code not in (0, _NO_SUCH_KEY):
            raise GcsError(f"{method} failed: {reply.status.message}")
        return reply

    def _send(self, path: str, request: bytes) -> bytes:
        try:
            return self._send_once(path, request)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNAUTHENTICATED or self.endpoint.token is None:
                raise
        self._sends_token = not self._sends_token  # With auth off, Ray refuses a call that has a token.
        return self._send_once(path, request)

    def _send_once(self, path: str, request: bytes) -> bytes:
        metadata = (("authorization", f"Bearer {self.endpoint.token}"),) if self._sends_token else ()
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(path)
        return call(request, timeout=_TIMEOUT_SECONDS, metadata=metadata)

    def _describe(self, error: grpc.RpcError) -> str:
        address = self.endpoint.address
        if is_refusal(error):
            return f"nothing listens on {address}"
        if error.code() is grpc.StatusCode.UNAUTHENTICATED:
            return f"{address} refuses our auth token"
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"no reply from {address} in {_TIMEOUT_SECONDS:g} s"
        return f"{address}: {error.details()}"
