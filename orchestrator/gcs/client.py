"""Calls to one GCS."""

import json
from dataclasses import replace
from functools import cache
from typing import Any

import grpc

from orchestrator.gcs.codec import read_actors, read_drivers, write_config, write_report
from orchestrator.gcs.endpoint import Endpoint
from orchestrator.gcs.wire import MESSAGES
from orchestrator.model.inspection import Versions
from orchestrator.model.jobs import Drain, DrainReply
from orchestrator.model.ray_state import RayWork
from orchestrator.model.report import Report

_NODES = "ray.rpc.NodeInfoGcsService"
_STORE = "ray.rpc.InternalKVGcsService"
_AUTOSCALER = "ray.rpc.autoscaler.AutoscalerStateService"
_ACTORS = "ray.rpc.ActorInfoGcsService"
_JOBS = "ray.rpc.JobInfoGcsService"
_GROUPS = "ray.rpc.PlacementGroupInfoGcsService"
_V2_KEY = b"__autoscaler_v2_enabled"
_NO_SUCH_KEY = 17
_IDLE_DRAIN, _PREEMPTION_DRAIN = 1, 2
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
        self._method = cache(self._channel.unary_unary)
        self.sends_token = False  # Until the GCS asks for it, so that this tells whether it does.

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

    def state(self) -> Any:
        return self._call(_AUTOSCALER, "GetClusterResourceState", "StateReply").state

    def drain(self, job: Drain) -> DrainReply:
        reason = _IDLE_DRAIN if job.only_if_idle else _PREEMPTION_DRAIN
        request = MESSAGES["DrainRequest"](id=bytes.fromhex(job.ray_id), reason=reason, message=job.reason)
        request.deadline_ms = int(job.deadline * 1000)
        reply = self._call(_AUTOSCALER, "DrainNode", "DrainReply", request)
        return DrainReply(reply.accepted, reply.refusal)

    def report(self, report: Report, version: int) -> None:
        self._call(_AUTOSCALER, "ReportAutoscalingState", "Empty", write_report(report, version))
        try:
            self._call(_AUTOSCALER, "ReportClusterConfig", "Empty", write_config(report.groups))
        except GcsError as error:
            if error.code is not grpc.StatusCode.UNIMPLEMENTED:  # Older releases have no use for it.
                raise

    def make_tools_read_reports(self) -> None:
        """For a head that was started without RAY_enable_autoscaler_v2."""
        self._put(_V2_KEY, b"1", b"__autoscaler")

    def name_metrics(self, address: str) -> None:
        """Ray lists it among Prometheus's targets, unless it is empty."""
        self._put(b"AutoscalerMetricsAddress", address.encode())

    def work(self) -> RayWork:
        work = read_drivers(self.drivers())
        return work if work.drivers else replace(work, actors=read_actors(self.actors()))

    def drivers(self) -> list[Any]:
        request = MESSAGES["JobsRequest"](without_submissions=True, without_asking_drivers=True)
        return list(self._call(_JOBS, "GetAllJobInfo", "JobsReply", request).jobs)

    def actors(self) -> list[Any]:
        return list(self._call(_ACTORS, "GetAllActorInfo", "ActorsReply").actors)

    def placement_groups(self) -> list[Any]:
        return list(self._call(_GROUPS, "GetAllPlacementGroup", "GroupsReply").groups)

    def dashboard(self) -> str:
        """Its address, or nothing."""
        return (self.get(b"dashboard", b"dashboard") or b"").decode(errors="replace")

    def keys(self, prefix: bytes, namespace: bytes) -> list[bytes]:
        request = MESSAGES["KeysRequest"](prefix=prefix, namespace=namespace)
        return list(self._call(_STORE, "InternalKVKeys", "KeysReply", request).keys)

    def get(self, key: bytes, namespace: bytes = b"") -> bytes | None:
        request = MESSAGES["GetRequest"](key=key, namespace=namespace)
        return bytes(self._call(_STORE, "InternalKVGet", "GetReply", request).value) or None

    def _put(self, key: bytes, value: bytes, namespace: bytes = b"") -> None:
        request = MESSAGES["PutRequest"](key=key, namespace=namespace, value=value, overwrite=True)
        self._call(_STORE, "InternalKVPut", "StatusReply", request)

    def _call(self, service: str, method: str, reply_kind: str, request: Any = None) -> Any:
        try:
            content = self._send(f"/{service}/{method}", request.SerializeToString() if request else b"")
        except grpc.RpcError as error:
            raise GcsError(self._describe(error), error.code(), is_refusal(error)) from error
        except ValueError as error:  # Another thread closed the channel after an error of its own.
            raise GcsError(f"{self.endpoint.address}: {error}") from error
        reply = MESSAGES[reply_kind].FromString(content)
        if hasattr(reply, "status") and reply.status.code not in (0, _NO_SUCH_KEY):
            raise GcsError(f"{method} failed: {reply.status.message}")
        return reply

    def _send(self, path: str, request: bytes) -> bytes:
        with_token = self.sends_token
        try:
            return self._send_once(path, request, with_token)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.UNAUTHENTICATED or self.endpoint.token is None:
                raise
        reply = self._send_once(path, request, not with_token)  # With auth off, Ray refuses a token.
        self.sends_token = not with_token
        return reply

    def _send_once(self, path: str, request: bytes, with_token: bool) -> bytes:
        metadata = (("authorization", f"Bearer {self.endpoint.token}"),) if with_token else ()
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._method(path)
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
