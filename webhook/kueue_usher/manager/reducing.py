"""What the controller keeps of each object. The rest costs memory, and a change to it would be no news."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.cluster.workloads import is_live
from kueue_usher.objects.meta import Meta
from kueue_usher.objects.nodes import Node, NodeStatus
from kueue_usher.objects.pod_status import Pod
from kueue_usher.objects.pods import PodSpec, PodTemplate, sum_requests
from kueue_usher.objects.workloads import Workload


def reduce_workload(workload: Workload) -> Workload | None:
    if not is_live(workload):
        return None
    pod_sets = tuple(
        replace(it, template=PodTemplate(spec=it.template.spec)) for it in workload.spec.pod_sets
    )
    return replace(
        workload, metadata=_reduce_meta(workload.metadata), spec=replace(workload.spec, pod_sets=pod_sets)
    )


def reduce_pod(pod: Pod) -> Pod | None:
    """Keep those that Kueue queues, and others if they hold some kind of device."""
    meta, spec = _reduce_meta(pod.metadata), pod.spec
    if keys.PODSET_LABEL in meta.labels or keys.KUEUE_MANAGED_LABEL in meta.labels or spec.scheduling_gates:
        status = replace(pod.status, conditions=tuple(filter(None, [pod.unschedulable])))
        return Pod(meta, PodSpec(scheduling_gates=spec.scheduling_gates), status)
    if spec.node_name and any("/" in each for each in sum_requests(spec)):
        return Pod(meta, PodSpec(spec.containers, spec.init_containers, node_name=spec.node_name))
    return None


def reduce_node(node: Node) -> Node | None:
    """Keep those that are up and have some kind of device."""
    devices = {name: node.status.allocatable[name] for name in node.resources if "/" in name}
    meta = Meta(node.metadata.name, labels=node.metadata.labels)
    return Node(meta, status=NodeStatus(allocatable=devices)) if devices and node.is_up else None


def _reduce_meta(meta: Meta) -> Meta:
    labels, annotations = (
        {key: value for key, value in each.items() if key.startswith(keys.KUEUE_PREFIX)}
        for each in (meta.labels, meta.annotations)
    )
    return replace(meta, resource_version="", labels=labels, annotations=annotations)
