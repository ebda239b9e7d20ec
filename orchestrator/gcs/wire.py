"""The fields of Ray's messages that we use, by number. They are the same in every supported release.

The classes are built from this table at import, in a pool of their own: no compiler is needed,
and they cannot clash with Ray's in a program that imports both.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_FIELDS = {
    "Empty": "",
    "Status": "1 code int32, 2 message string",
    "ClusterIdReply": "1 status Status, 2 cluster_id bytes",
    "CheckAliveReply": "1 status Status, 2 ray_version string",
    "Death": "1 reason int32, 2 text string",
    "NodeInfo": """1 id bytes, 2 ip string, 5 port int32, 7 state int32, 13 instance_id string,
        23 started_ms uint64, 25 is_head bool, 26 labels Label[], 29 death Death""",
    "NodeInfoReply": "1 status Status, 2 nodes NodeInfo[]",
    "Label": "1 key string, 2 value string",
    "GetRequest": "1 key bytes, 2 namespace bytes",
    "GetReply": "1 status Status, 2 value bytes",
    "HealthRequest": "1 service string",
    "HealthReply": "1 status int32",
}


def _build() -> dict[str, Any]:
    field_kind = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="rayfleet.proto", syntax="proto3")
    for name, fields in _FIELDS.items():
        described = file.message_type.add(name=name)
        for number, field_name, kind in (text.split() for text in fields.split(",") if text):
            label = field_kind.LABEL_REPEATED if kind.endswith("[]") else field_kind.LABEL_OPTIONAL
            field = described.field.add(name=field_name, number=int(number), label=label)
            if (bare := kind.removesuffix("[]")) in _FIELDS:
                field.type, field.type_name = field_kind.TYPE_MESSAGE, f".{bare}"
            else:
                field.type = field_kind.Type.Value(f"TYPE_{bare.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _FIELDS}


MESSAGES = _build()
