"""What the API server will add to a run's pods when they are created, and whether it will let them be."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.capacity import Demand, Finding, Reason
from kueue_usher.capacity.demand import Created
from kueue_usher.capacity.limit_ranges import add_defaults, check_limit_ranges
from kueue_usher.capacity.needs import shrink_fully
from kueue_usher.capacity.resource_quotas import Charged, Traits, check_resource_quotas
from kueue_usher.decision.case import Case
from kueue_usher.decision.pods import Placed, read_integer
from kueue_usher.decision.report import CLEAN, Problem, Report, Severity
from kueue_usher.objects.limits import LimitRangeSpec, ResourceQuotaSpec, RuntimeClass
from kueue_usher.objects.pods import PodSpec, sum_requests
from kueue_usher.text import quote


class _Creation(NamedTuple):
    """What the API server makes pods from. It is part of the cache's key, so a change needs no clearing."""

    specs: list[PodSpec]
    ranges: dict[str, LimitRangeSpec]
    quotas: dict[str, ResourceQuotaSpec]
    classes: list[RuntimeClass | None]
    traits: list[Traits]
    counts: list[int]  # The fewest pods that Kueue would admit.
    workloads: int
    known: list[str]


def foresee_creation(case: Case, pods: Sequence[Placed]) -> tuple[Sequence[Placed], Report]:
    """Return the pods with what nodes will have to hold, and why they might not be created at all."""
    pods = [
        each if each.demand.topology is None else _add_domains(each, pod_set.meta.annotations)
        for each, pod_set in zip(pods, case.workload.pod_sets, strict=True)
    ]
    if not (creation := _read_creation(case, pods)):
        return pods, CLEAN
    return case.policy.memo.recall(("creation", pods, creation), _create, pods, creation)


def _add_domains(pods: Placed, annotations: dict[str, str]) -> Placed:
    level = annotations.get(keys.SLICE_TOPOLOGY_ANNOTATION)
    size = read_integer(annotations.get(keys.SLICE_SIZE_ANNOTATION, "")) if level else 0
    slices = (level, size) if level and size > 0 else None
    within = annotations.get(keys.REQUIRED_TOPOLOGY_ANNOTATION, "")
    return replace(pods, demand=replace(pods.demand, within=within, slices=slices))


def _read_creation(case: Case, pods: Sequence[Placed]) -> _Creation | None:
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
        written = [each.find_written_spec(whole) for each in workload.pod_sets]
        traits = [
            Traits(str(each.get("priorityClassName") or ""), each.get("activeDeadlineSeconds") is not None)
            for each in written
        ]
    counts = [each.count for each in shrink_fully(case.view, [each.demand for each in pods])]
    return _Creation(
        specs,
        ranges,
        quotas,
        classes,
        traits,
        counts,
        workload.spec.count_workloads(),
        sorted(inventory.known),
    )


def _create(pods: Sequence[Placed], creation: _Creation) -> tuple[Sequence[Placed], Report]:
    """Do as the API server's admission plugins will. To a Pod that has passed them, this adds nothing."""
    completed, charged, findings = [], [], []
    for each, written, runtime, traits, count in zip(
        pods, creation.specs, creation.classes, creation.traits, creation.counts, strict=True
    ):
        demand, spec = each.demand, add_defaults(written, creation.ranges)
        if count:
            findings.append(check_limit_ranges(spec, creation.ranges))
            if spec.runtime_class_name and "RuntimeClass" in creation.known:
                findings.append(_check_runtime_class(spec.runtime_class_name, runtime, demand))
        runtime = runtime or RuntimeClass()
        spec, scheduling = (
            replace(spec, overhead=spec.overhead or runtime.overhead.pod_fixed),
            runtime.scheduling,
        )
        created = Created(
            tuple(sum_requests(spec).items()), tuple(scheduling.node_selector.items()), scheduling.tolerations
        )
        completed.append(replace(each, demand=replace(demand, created=created)))
        # The pods of all a LeaderWorkerSet's replicas exist, admitted or not.
        charged.append(Charged(count * max(creation.workloads, 0), spec, traits))
    findings.append(
        check_resource_quotas(charged, creation.quotas, knows_defaults="LimitRange" in creation.known)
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
