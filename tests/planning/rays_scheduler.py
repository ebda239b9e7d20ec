"""What Ray's own v2 scheduler buys for a case."""

from collections import Counter

from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated import autoscaler_pb2 as wire
from ray.core.generated.common_pb2 import LabelSelectorOperator
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

_CONSTRAINTS = {
    "STRICT_PACK": ResourceRequestUtil.PlacementConstraintType.AFFINITY,
    "STRICT_SPREAD": ResourceRequestUtil.PlacementConstraintType.ANTI_AFFINITY,
}


def _request(request, constraints=None):
    terms = [(t.key, LabelSelectorOperator.LABEL_OPERATOR_IN, list(t.values)) for t in request.selectors[0]]
    return ResourceRequestUtil.make(dict(request.resources), constraints, [terms] if terms else None)


def _counted(requests):
    return [wire.ResourceRequestByCount(request=_request(each), count=count) for each, count in requests]


def _gang(gang):
    rule = [(_CONSTRAINTS[gang.strategy], f"_PG_{gang.id}", "")] if gang.strategy in _CONSTRAINTS else None
    return wire.GangResourceRequest(requests=[_request(bundle, rule) for bundle in gang.bundles])


def _instance(number, name, kind, is_idle):
    node = wire.NodeState(node_id=bytes([number]), ray_node_type_name=name, total_resources=kind.resources)
    node.available_resources.update(kind.resources if is_idle else dict.fromkeys(kind.resources, 0))
    node.labels.update(kind.labels)
    ours = Instance(instance_id=str(number), instance_type=name, status=Instance.RAY_RUNNING)
    ours.node_id, ours.node_kind = bytes([number]).hex(), NodeKind.WORKER
    return AutoscalerInstance(cloud_instance_id=str(number), ray_node=node, im_instance=ours)


def bought_by_ray(case):
    demand = case.demand
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs={
            name: NodeTypeConfig(name, 0, kind.most, resources=kind.resources, labels=kind.labels)
            for name, kind in case.kinds.items()
        },
        max_num_nodes=case.max_workers,
        resource_requests=_counted(demand.tasks),
        gang_resource_requests=list(map(_gang, demand.gangs)),
        cluster_resource_constraints=[
            wire.ClusterResourceConstraint(resource_requests=_counted(demand.floor))
        ]
        * bool(demand.floor),
        current_instances=[
            _instance(n, name, case.kinds[name], is_idle) for n, (name, is_idle) in enumerate(case.running)
        ],
    )
    bought = Counter()
    for launch in ResourceDemandScheduler().schedule(request).to_launch:
        bought[launch.instance_type] += launch.count
    return bought
