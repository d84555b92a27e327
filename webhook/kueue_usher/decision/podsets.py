"""Kueue's rules for a pod set, whatever its kind. They apply to the template with our additions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.pods import Placed, read_integer
from kueue_usher.text import quote
from kueue_usher.workloads.kinds import LEADER_WORKER_SET

TRUE = ("1", "t", "T", "true", "True", "TRUE")  # As Go reads them.
FALSE = ("0", "f", "F", "false", "False", "FALSE")
LEVELS = (keys.REQUIRED_TOPOLOGY_ANNOTATION, keys.PREFERRED_TOPOLOGY_ANNOTATION)
_MODES = (*LEVELS, keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION)
_TOPOLOGY_KEYS = frozenset(
    (*keys.TOPOLOGY_ANNOTATIONS, keys.SLICE_SIZE_ANNOTATION, keys.PODSET_GROUP_ANNOTATION)
)

is_name = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?").fullmatch


def list_pod_set_faults(case: Case, placed: Sequence[Placed]) -> Iterator[str]:
    workload, config = case.workload, case.view.kueue_config
    # Kueue queues the pods of a Deployment or StatefulSet as pods, and does not validate an AppWrapper's.
    is_by_pod = workload.is_pod or workload.kind.is_on_request
    is_gated = is_by_pod or workload.kind is LEADER_WORKER_SET
    is_validated = workload.kind.name != "AppWrapper" and (
        not config or config.allows("TopologyAwareScheduling")
    )
    groups: dict[str, list[tuple[int, list[str | None]]]] = defaultdict(list)
    for pod_set, pods in zip(workload.pod_sets, placed, strict=True):
        own = pod_set.meta.annotations
        if "pods" in pod_set.requests:
            yield 'Kueue keeps the resource "pods" for itself; remove the request for it'
        if pod_set.spec.node_name and (is_gated or pods.demand.topology is not None):
            yield (
                "Kueue would give these pods a scheduling gate, and a pod with a nodeName cannot be created "
                f"with one; select the node with a nodeSelector on {keys.HOSTNAME_LABEL}"
            )
        if _TOPOLOGY_KEYS.isdisjoint(own) or not is_validated:
            continue
        annotations = own | pods.edit.annotations
        if fault := _find_topology_fault(annotations, None if is_by_pod else pod_set.count):
            yield f"Kueue rejects the topology annotations of pod set {quote(pod_set.name)}: {fault}"
        elif keys.PODSET_GROUP_ANNOTATION in own and not is_by_pod:
            groups[own[keys.PODSET_GROUP_ANNOTATION]].append((pod_set.count, [*map(annotations.get, LEVELS)]))
    for name, members in groups.items():
        counts, levels = zip(*members, strict=True)
        if len(members) != 2 or 1 not in counts or levels[0] != levels[1]:
            yield (
                f"Kueue takes {keys.PODSET_GROUP_ANNOTATION} {quote(name)} only on two pod sets with the "
                "same topology, one of them a single pod; make it so, or remove the annotation"
            )


def _find_topology_fault(annotations: dict[str, str], count: int | None) -> str:
    """The count is None for a pod, which does not speak for its group."""
    modes = [key for key in _MODES if key in annotations]
    size, group = annotations.get(keys.SLICE_SIZE_ANNOTATION), annotations.get(keys.PODSET_GROUP_ANNOTATION)
    if len(modes) > 1:
        return f"keep only one of {' and '.join(modes)}"
    if annotations.get(keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION, "true") not in TRUE + FALSE:
        return f'make {keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION} "true" or "false"'
    if (size is not None) != (keys.SLICE_TOPOLOGY_ANNOTATION in annotations):
        return f"give both {keys.SLICE_TOPOLOGY_ANNOTATION} and {keys.SLICE_SIZE_ANNOTATION}, or neither"
    if size is not None and (read_integer(size) < 1 or (count is not None and read_integer(size) > count)):
        return f"make {keys.SLICE_SIZE_ANNOTATION} a number from 1 to that of its pods"
    if group is not None and (group.isdecimal() or size is not None or annotations.keys().isdisjoint(LEVELS)):
        return (
            f"give {keys.PODSET_GROUP_ANNOTATION} a name that is no number, beside a required or preferred "
            "topology and no slices"
        )
    return ""
