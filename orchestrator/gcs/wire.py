"""The fields of Ray's messages that we use, by number. They are the same in every supported release.

The classes are built from this table at import, in a pool of their own: no compiler is needed,
and they cannot clash with Ray's in a program that imports both. `[]` marks a list, and `{}` a map
by text.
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
    "PutRequest": "1 key bytes, 2 value bytes, 3 overwrite bool, 4 namespace bytes",
    "StatusReply": "1 status Status",
    "Amount": "1 key string, 2 value double",
    "WholeAmount": "1 key string, 2 value uint64",
    "Term": "1 key string, 2 operator int32, 3 values string[]",
    "Selector": "1 terms Term[]",
    "Request": "1 resources Amount[], 3 selectors Selector[]",
    "Counted": "1 request Request, 2 count int64",
    "Constraint": "1 requests Counted[]",
    "Alternative": "1 requests Request[]",
    "Gang": "1 requests Request[], 2 details string, 3 alternatives Alternative[]",
    "NodeState": """1 id bytes, 4 available double{}, 5 total double{}, 6 dynamic_labels string{},
        8 status int32, 9 idle_ms int64, 13 labels string{}""",
    # Its nodes are NodeStates, which most looks do not read.
    "State": """3 nodes bytes[], 4 tasks Counted[], 5 gangs Gang[], 6 constraints Constraint[],
        7 session string""",
    "StateReply": "1 state State",
    "DrainRequest": "1 id bytes, 2 reason int32, 3 message string, 4 deadline_ms int64",
    "DrainReply": "1 accepted bool, 2 refusal string",
    "Launch": "2 node_type string, 3 count int32, 4 at int64",
    "Pending": "2 node_type string, 3 instance_id string, 4 ip string, 5 details string",
    "Failed": "2 node_type string, 3 count int32, 4 reason string, 5 at int64, 6 failed_at int64",
    "Report": """2 version int64, 3 launches Launch[], 4 tasks Request[], 5 gangs Gang[],
        6 constraints Constraint[], 7 pending Pending[], 8 failed Failed[]""",
    "ReportRequest": "1 report Report",
    "Group": "1 resources WholeAmount[], 2 least uint32, 3 most int32, 4 name string",
    "Config": "3 groups Group[]",
    "ConfigRequest": "1 config Config",
    "Address": "1 node_id bytes",
    "Actor": """4 job bytes, 6 state int32, 9 address Address, 11 detached bool, 12 name string,
        19 namespace string, 20 started_ms uint64, 23 class_name string""",
    "ActorsReply": "1 status Status, 2 actors Actor[]",
    "JobsRequest": "3 without_submissions bool, 4 without_asking_drivers bool",
    "JobConfig": "5 namespace string, 6 metadata Label[]",
    "Job": """1 id bytes, 2 is_dead bool, 5 pid int64, 6 config JobConfig, 7 started_ms uint64,
        8 ended_ms uint64, 9 entrypoint string""",
    "JobsReply": "1 status Status, 2 jobs Job[]",
    "KeysRequest": "1 prefix bytes, 2 namespace bytes",
    "KeysReply": "1 status Status, 2 keys bytes[]",
    "Bundle": "3 node_id bytes",
    "GroupTimes": "2 asked_ns int64",
    "PlacedGroup": """1 id bytes, 2 name string, 3 bundles Bundle[], 5 state int32, 6 job bytes,
        10 detached bool, 11 namespace string, 12 times GroupTimes""",
    "GroupsReply": "1 status Status, 2 groups PlacedGroup[]",
    "HealthRequest": "1 service string",
    "HealthReply": "1 status int32",
}


def _build() -> dict[str, Any]:
    field_kind = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="rayfleet.proto", syntax="proto3")
    for name, fields in _FIELDS.items():
        described = file.message_type.add(name=name)
        for number, field_name, kind in (text.split() for text in fields.split(",") if text):
            is_many = kind.endswith(("[]", "{}"))
            label = field_kind.LABEL_REPEATED if is_many else field_kind.LABEL_OPTIONAL
            field = described.field.add(name=field_name, number=int(number), label=label)
            if (bare := kind.rstrip("[]{}")) in _FIELDS:
                field.type, field.type_name = field_kind.TYPE_MESSAGE, f".{bare}"
            elif kind.endswith("{}"):
                entry = described.nested_type.add(name=f"{field_name.title().replace('_', '')}Entry")
                entry.options.map_entry = True
                entry.field.add(name="key", number=1, type=field_kind.TYPE_STRING)
                entry.field.add(name="value", number=2, type=field_kind.Type.Value(f"TYPE_{bare.upper()}"))
                field.type, field.type_name = field_kind.TYPE_MESSAGE, f".{name}.{entry.name}"
            else:
                field.type = field_kind.Type.Value(f"TYPE_{bare.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _FIELDS}


MESSAGES = _build()
