"""Whether the API server would let a run's pods be created, and the nodes could hold them."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher.api.inventory import LimitRangeSpec, ResourceQuotaSpec, RuntimeClass
from kueue_usher.api.kueue import ClusterQueue
from kueue_usher.api.pods import PodSpec, sum_requests
from kueue_usher.decision.case import Case
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.report import CLEAN, Problem, Report, Severity, report_finding
from kueue_usher.jobs.job import may_take_turns
from kueue_usher.nodefit.limits import (
    Charged,
    Traits,
    add_defaults,
    check_limit_ranges,
    check_resource_quotas,
)
from kueue_usher.nodefit.placement import Gang, check_placement
from kueue_usher.scheduler.demand import Created, Demand, Finding, Reason
from kueue_usher.scheduler.needs import shrink_fully
from kueue_usher.text import quote

# These concern the pods after admission, and say nothing of a run's chances in a queue.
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
    counts: list[int]  # The fewest pods that Kueue would admit.
    workloads: int
    unknown: list[str]


def foresee_creation(case: Case, pods: Sequence[Placed]) -> tuple[Sequence[Placed], Report]:
    """Return the pods with what nodes will have to hold, and why they might not be created at all."""
    if not (creation := _read_creation(case, pods)):
        return pods, CLEAN
    return case.policy.memo.recall(("creation", pods, creation), _create, pods, creation)


def _read_creation(case: Case, pods: Sequence[Placed]) -> _Creation | None:
    """Return None where the pods will be just as their templates say."""
    inventory, workload = case.view.inventory, case.workload
    ranges = inventory.find("LimitRange", case.namespace)
    quotas = inventory.find("ResourceQuota", case.namespace)
    specs = [each.spec for each in workload.pod_sets]
    if not (ranges or quotas or any(each.runtime_class_name for each in specs)):
        return None
    classes = [inventory.find("RuntimeClass").get(each.runtime_class_name) for each in specs]
    traits = [Traits()] * len(specs)
    if any(each.scopes or each.scope_selector.match_expressions for each in quotas.values()):
        # Few need these, and a deadline that differs from pod to pod would spoil every cache of PodSpecs.
        whole = msgspec.json.decode(workload.data)
        written = [each.find_written_spec(whole) for each in workload.pod_sets]
        traits = [
            Traits(str(each.get("priorityClassName") or ""), each.get("activeDeadlineSeconds") is not None)
            for each in written
        ]
    counts = [each.count for each in shrink_fully(case.view, [each.demand for each in pods])]
    unknown = sorted(case.view.unknown)
    return _Creation(specs, ranges, quotas, classes, traits, counts, workload.spec.workloads, unknown)


def _create(pods: Sequence[Placed], creation: _Creation) -> tuple[Sequence[Placed], Report]:
    """Do as the API server's admission plugins will. To a Pod that has passed them, this adds nothing."""
    completed, charged, findings = [], [], []
    for each, written, runtime, traits, count in zip(
        pods, creation.specs, creation.classes, creation.traits, creation.counts, strict=True
    ):
        demand, spec = each.demand, add_defaults(written, creation.ranges)
        if count:
            findings.append(check_limit_ranges(spec, creation.ranges))
            if spec.runtime_class_name and "RuntimeClass" not in creation.unknown:
                findings.append(_check_runtime_class(spec.runtime_class_name, runtime, demand))
        runtime = runtime or RuntimeClass()
        spec = replace(spec, overhead=spec.overhead or runtime.overhead.pod_fixed)
        selector, tolerations = runtime.scheduling.node_selector, runtime.scheduling.tolerations
        created = Created(tuple(sum_requests(spec).items()), tuple(selector.items()), tolerations)
        completed.append(replace(each, demand=replace(demand, created=created)))
        # The pods of all a LeaderWorkerSet's replicas exist, admitted or not.
        charged.append(Charged(count * max(creation.workloads, 0), spec, traits))
    findings.append(
        check_resource_quotas(charged, creation.quotas, knows_defaults="LimitRange" not in creation.unknown)
    )
    problems = [
        Problem(each.reason, each.message, Severity.WARNING) for each in dict.fromkeys(findings) if each
    ]
    return completed, Report(tuple(problems)) if problems else CLEAN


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


def check_nodes(case: Case, queue: ClusterQueue, pods: Sequence[Placed], *, has_fixed_nodes: bool) -> Report:
    """`queue` runs its work on this cluster."""
    view, catalog = case.view, case.policy.catalog
    run = Gang(
        [each.demand for each in pods], has_fixed_nodes, has_fixed_nodes and may_take_turns(case.workload)
    )
    finding = view.derive(
        ("nodes", catalog.digest, queue.metadata.name, run),
        lambda: check_placement(view, catalog, queue, run),
    )
    return report_finding(finding)
