"""Once Kueue admits a run, could its pods be created, and would the nodes hold them?"""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.capacity import Demand, Finding, Reason, is_multikueue
from kueue_usher.capacity.limit_ranges import add_defaults, check_limit_ranges
from kueue_usher.capacity.placement import Run, check_placement
from kueue_usher.capacity.resource_quotas import Charged, Traits, check_resource_quotas
from kueue_usher.decision.case import Case
from kueue_usher.decision.pods import Placed
from kueue_usher.decision.report import CLEAN, Problem, Report, Severity
from kueue_usher.objects.kueue import ClusterQueue
from kueue_usher.objects.limits import LimitRangeSpec, ResourceQuotaSpec, RuntimeClass
from kueue_usher.objects.pods import PodSpec, sum_requests
from kueue_usher.text import quote
from kueue_usher.workloads.gangs import may_take_turns
from kueue_usher.workloads.job import PodSet

# What is found here concerns the pods after admission, and says nothing of a run's chances in a queue.
POD_REASONS = frozenset(
    (
        Reason.POD_TOO_LARGE,
        Reason.NO_MATCHING_NODE,
        Reason.GANG_TOO_LARGE,
        Reason.TOPOLOGY_TOO_SMALL,
        Reason.FLAVORS_CONTRADICT,
        Reason.EXCEEDS_RESOURCE_QUOTA,
        Reason.VIOLATES_LIMIT_RANGE,
        Reason.RUNTIME_CLASS_UNUSABLE,
    )
)


class _Creation(NamedTuple):
    """What the API server makes pods from. It is part of the cache's key, so a change needs no clearing."""

    specs: list[PodSpec]
    ranges: dict[str, LimitRangeSpec]
    quotas: dict[str, ResourceQuotaSpec]
    classes: list[RuntimeClass | None]
    traits: list[Traits]
    workloads: int
    known: list[str]


def check_nodes(case: Case, queue: ClusterQueue, pods: Sequence[Placed], *, has_fixed_nodes: bool) -> Report:
    view, workload = case.view, case.workload
    demands = [
        each.demand if each.demand.topology is None else _add_domains(each, pod_set)
        for each, pod_set in zip(pods, workload.pod_sets, strict=True)
    ]
    run = Run(demands, (), has_fixed_nodes, has_fixed_nodes and may_take_turns(workload))
    creation = _read_creation(case)
    key = ("nodes", case.policy.catalog.digest, queue.metadata.name, run, creation)
    return view.derive(key, lambda: _check(case, queue, run, creation))


def _add_domains(pods: Placed, pod_set: PodSet) -> Demand:
    annotations = pod_set.meta.annotations | pods.edit.annotations
    level, size = (
        annotations.get(keys.SLICE_TOPOLOGY_ANNOTATION),
        annotations.get(keys.SLICE_SIZE_ANNOTATION, ""),
    )
    slices = (level, int(size)) if level and size.isdecimal() and len(size) < 10 and int(size) else None
    return replace(pods.demand, within=annotations.get(keys.REQUIRED_TOPOLOGY_ANNOTATION, ""), slices=slices)


def _read_creation(case: Case) -> _Creation | None:
    """Return None where the pods will be just as their templates say."""
    inventory, workload = case.view.inventory, case.workload
    ranges, quotas = (
        inventory.find("LimitRange", case.namespace),
        inventory.find("ResourceQuota", case.namespace),
    )
    specs = [each.spec for each in workload.pod_sets]
    if not (ranges or quotas or any(each.runtime_class_name for each in specs)):
        return None
    classes = [inventory.find("RuntimeClass").get(each.runtime_class_name) for each in specs]
    traits = [Traits()] * len(specs)
    if any(each.scopes or each.scope_selector.match_expressions for each in quotas.values()):
        # Few need these, and a deadline that differs from pod to pod would spoil every cache of PodSpecs.
        whole = msgspec.json.decode(workload.data)
        written = [reduce(getitem, each.path, whole)["spec"] for each in workload.pod_sets]
        traits = [
            Traits(str(each.get("priorityClassName") or ""), each.get("activeDeadlineSeconds") is not None)
            for each in written
        ]
    return _Creation(
        specs, ranges, quotas, classes, traits, workload.spec.count_workloads(), sorted(inventory.known)
    )


def _check(case: Case, queue: ClusterQueue, run: Run, creation: _Creation | None) -> Report:
    if is_multikueue(case.view, queue):  # Its pods are made on another cluster.
        return CLEAN
    created, findings = _create(run.queued, creation) if creation else (run.queued, [])
    findings.append(check_placement(case.view, case.policy.catalog, queue, run._replace(created=created)))
    problems = [
        Problem(each.reason, each.message, Severity.PROBLEM if each.certain else Severity.WARNING)
        for each in dict.fromkeys(findings)
        if each
    ]
    return Report(tuple(problems)) if problems else CLEAN


def _create(demands: Sequence[Demand], creation: _Creation) -> tuple[Sequence[Demand], list[Finding | None]]:
    """Do as the API server's admission plugins will. To a Pod that has passed them, this adds nothing."""
    created, charged, findings = [], [], []
    for demand, written, runtime, traits in zip(
        demands, creation.specs, creation.classes, creation.traits, strict=True
    ):
        spec, count = (
            add_defaults(written, creation.ranges),
            min(demand.count, demand.min_count or demand.count),
        )
        if count:
            findings.append(check_limit_ranges(spec, creation.ranges))
        if count and spec.runtime_class_name and "RuntimeClass" in creation.known:
            findings.append(_check_runtime_class(spec.runtime_class_name, runtime, demand))
        if runtime:
            spec = replace(spec, overhead=spec.overhead or runtime.overhead.pod_fixed)
            selector = runtime.scheduling.node_selector | dict(demand.node_selector)
            tolerations = demand.tolerations + runtime.scheduling.tolerations
            demand = replace(demand, node_selector=tuple(selector.items()), tolerations=tolerations)
        created.append(replace(demand, requests=tuple(sum_requests(spec).items())))
        # The pods of all a LeaderWorkerSet's replicas exist, admitted or not.
        charged.append(Charged(count * max(creation.workloads, 0), spec, traits))
    findings.append(
        check_resource_quotas(charged, creation.quotas, knows_defaults="LimitRange" in creation.known)
    )
    return created, findings


def _check_runtime_class(name: str, runtime: RuntimeClass | None, demand: Demand) -> Finding | None:
    cause = "does not exist"
    if runtime:
        theirs = runtime.scheduling.node_selector
        clashes = [key for key, value in demand.node_selector if theirs.get(key, value) != value]
        if not clashes:
            return None
        cause = f"selects {clashes[0]}={theirs[clashes[0]]}, against the node selector"
    message = f"RuntimeClass {quote(name)} {cause}, so the pods cannot be created; correct runtimeClassName"
    return Finding(Reason.RUNTIME_CLASS_UNUSABLE, message, certain=False)
