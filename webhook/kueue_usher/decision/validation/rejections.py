"""What Kueue would reject, or could make no Workload or no pods from, once the workload has a queue."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.placement.pods import Placed, read_integer
from kueue_usher.decision.report import CLEAN, Report, Severity, report, warn
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.jobs.job import GenericJob, JobOptions, SparkOptions, read_options
from kueue_usher.jobs.kinds import JOB, LEADER_WORKER_SET
from kueue_usher.jobs.ray import RaySpec
from kueue_usher.text import quote

_ELASTIC_GATE = "ElasticJobsViaWorkloadSlices"
_ELASTIC_KINDS = ("Job", "RayCluster", "RayJob", "RayService")
_is_path = re.compile(r"[-A-Za-z0-9/._~%!$&'()*+;=:]+").fullmatch

_TRUE = ("1", "t", "T", "true", "True", "TRUE")  # As Go reads them.
_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_LEVELS = (keys.REQUIRED_TOPOLOGY_ANNOTATION, keys.PREFERRED_TOPOLOGY_ANNOTATION)
_MODES = (*_LEVELS, keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION)
_TOPOLOGY_KEYS = frozenset(
    (*keys.TOPOLOGY_ANNOTATIONS, keys.SLICE_SIZE_ANNOTATION, keys.PODSET_GROUP_ANNOTATION)
)

is_name = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?").fullmatch


def drop_unusable_topology(case: Case, resolved: Resolved) -> Resolved:
    """Leave out a default topology for which Kueue would reject the workload, or make no pods."""
    topology, workload = resolved.choices.topology, case.workload
    if not topology or topology.is_own:
        return resolved
    if _is_elastic(case) is False and not any(each.spec.node_name for each in workload.pod_sets):
        return resolved
    return resolved._replace(choices=replace(resolved.choices, topology=None))


def check_rejections(draft: Draft) -> Report:
    case, pods, found = draft.case, draft.plan.pods, CLEAN
    workload, kind = case.workload, case.workload.kind
    if kind.is_external or not case.integrates(kind):
        return CLEAN
    for text in _list_unqueueable(case):
        way_out = case.offer_opt_out(draft.given.allow_opt_out)
        found += report("KueueRejects", f"Kueue cannot queue a {kind.name} {text}{way_out}")
    for text in (*_list_key_faults(workload), *_list_pod_set_faults(case, pods)):
        found += report("KueueRejects", text)
    return found + _check_elastic(case, pods) + _check_gates(case)


def _is_elastic(case: Case) -> bool | None:
    """None: the gate is on from 0.18, which we cannot tell from 0.15, or by a flag that we could not see."""
    if case.workload.meta.annotations.get(keys.ELASTIC_ANNOTATION) != "true":
        return False
    return case.view.config.feature_gates.get(_ELASTIC_GATE)


def _list_unqueueable(case: Case) -> Iterator[str]:
    """Yield what is fine outside a queue, each with its fix."""
    workload = case.workload
    if workload.kind.group == "ray.io" and (ray := read_options(workload, RaySpec)):
        yield from _list_ray_faults(case, ray)
    elif workload.kind.name == "SparkApplication" and (spark := read_options(workload, SparkOptions)):
        if spark.mode != "cluster":
            yield "that is not in cluster mode; set spec.mode: cluster"
        conf = spark.spark_conf.get("spark.dynamicAllocation.enabled", "")
        if spark.dynamic_allocation.enabled or conf.lower() == "true":
            yield "with dynamicAllocation; give it a fixed number of executors"


def _list_ray_faults(case: Case, ray: RaySpec) -> Iterator[str]:
    taken = {"head", *[each.name for each in case.workload.pod_sets if each.is_auxiliary]}
    if case.workload.kind.name == "RayJob":
        if ray.cluster_selector:
            yield "that has both a clusterSelector and a rayClusterSpec; remove one of them"
        elif not ray.shutdown_after_job_finishes:
            yield "whose cluster outlives it; set spec.shutdownAfterJobFinishes: true"
    if ray.cluster.enable_in_tree_autoscaling is True and _is_elastic(case) is False:
        yield (
            f'that autoscales, unless it has the annotation {keys.ELASTIC_ANNOTATION}: "true" and '
            f"Kueue's feature gate {_ELASTIC_GATE} is on; see to both, or remove enableInTreeAutoscaling"
        )
    for group in (each for each in case.workload.pod_sets if "workerGroupSpecs" in each.path):
        name = group.name.lower()
        if name in taken or not is_name(name):
            yield (
                f"with a worker group named {quote(group.name)}; give each group a name of its own, "
                'of letters, digits and "-", other than "head" and "submitter"'
            )
            return
        taken.add(name)


def _list_key_faults(workload: GenericJob) -> Iterator[str]:
    labels, annotations = workload.meta.labels, workload.meta.annotations
    if workload.is_pod and labels.get(keys.KUEUE_MANAGED_LABEL, "true") != "true":
        yield f'Kueue takes only "true" in the label {keys.KUEUE_MANAGED_LABEL}; remove it'
    if workload.kind is not JOB:
        return
    least, count = annotations.get(keys.MIN_PARALLELISM_ANNOTATION), workload.pod_sets[0].count
    if least is not None and not 0 < read_integer(least) < count:
        yield (
            f"Kueue needs {keys.MIN_PARALLELISM_ANNOTATION} to be above 0 and below the Job's {count} pods, "
            f"and it is {quote(least)}; correct it, or remove it"
        )
    synced = annotations.get(keys.EQUAL_COMPLETIONS_ANNOTATION, "false")
    if synced not in _FALSE and (job := read_options(workload, JobOptions)):
        is_apt = job.completion_mode == "Indexed" and job.parallelism == job.completions
        if synced not in _TRUE or not is_apt:
            yield (
                f'Kueue takes {keys.EQUAL_COMPLETIONS_ANNOTATION} only as "true", on an Indexed Job with as '
                "many completions as its parallelism; make it so, or remove the annotation"
            )


def _check_elastic(case: Case, pods: Sequence[Placed]) -> Report:
    """These rules came with later releases, so without the gate in Kueue's configuration they only warn."""
    if (is_elastic := _is_elastic(case)) is False:
        return CLEAN
    workload = case.workload
    is_certain = bool(is_elastic) and "v1beta2" in case.view.kueue_versions
    if workload.kind.name not in _ELASTIC_KINDS:
        what, is_certain = f"{workload.kind.name}; remove {keys.ELASTIC_ANNOTATION}", False
    elif workload.kind is not JOB:
        return CLEAN
    elif not pods[0].edit.annotations.keys().isdisjoint(_LEVELS):
        what = f"Job in a topology; remove {keys.PREFIX}topology, or {keys.ELASTIC_ANNOTATION}"
        is_certain = True
    elif not workload.pod_sets[0].meta.annotations.keys().isdisjoint(_LEVELS):
        what = f"Job in a topology; remove the topology annotation, or {keys.ELASTIC_ANNOTATION}"
    elif keys.MIN_PARALLELISM_ANNOTATION in workload.meta.annotations:
        what = f"Job with {keys.MIN_PARALLELISM_ANNOTATION}; remove that, or {keys.ELASTIC_ANNOTATION}"
    else:
        return CLEAN
    if is_certain:
        return report("KueueRejects", f"Kueue takes no elastic {what}")
    return report("KueueRejects", f"from release 0.18 Kueue takes no elastic {what}", Severity.WARNING)


def _check_gates(case: Case) -> Report:
    """The feature is on from 0.19, which we cannot tell from 0.15, so by default this only warns."""
    if not (text := case.workload.meta.annotations.get(keys.GATED_BY_ANNOTATION)):
        return CLEAN
    gates = [each.strip() for each in text.split(",")]
    is_on = case.view.config.feature_gates.get("AdmissionGatedBy")
    if is_on is False or "v1beta2" not in case.view.kueue_versions:
        return CLEAN
    if len(set(gates)) == len(gates) and all(map(_is_gate, gates)):
        return CLEAN
    fault = (
        f"Kueue rejects {quote(text)} in {keys.GATED_BY_ANNOTATION}; list different names like "
        "example.com/gate, of at most 63 characters, with commas between them"
    )
    return report("KueueRejects", fault) if is_on else warn("KueueRejects", f"from release 0.19 {fault}")


def _is_gate(name: str) -> bool:
    domain, _, path = name.partition("/")
    return len(name) < 64 and all(map(is_name, domain.split("."))) and bool(_is_path(path))


def _list_pod_set_faults(case: Case, placed: Sequence[Placed]) -> Iterator[str]:
    workload, config = case.workload, case.view.config
    # Kueue queues the pods of a Deployment or StatefulSet as pods, and does not validate an AppWrapper's.
    is_by_pod = workload.is_pod or workload.kind.is_on_request
    is_gated = is_by_pod or workload.kind is LEADER_WORKER_SET
    is_validated = workload.kind.name != "AppWrapper" and config.allows("TopologyAwareScheduling")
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
            member = pod_set.count, [*map(annotations.get, _LEVELS)]
            groups[own[keys.PODSET_GROUP_ANNOTATION]].append(member)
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
    if annotations.get(keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION, "true") not in _TRUE + _FALSE:
        return f'make {keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION} "true" or "false"'
    if (size is not None) != (keys.SLICE_TOPOLOGY_ANNOTATION in annotations):
        return f"give both {keys.SLICE_TOPOLOGY_ANNOTATION} and {keys.SLICE_SIZE_ANNOTATION}, or neither"
    if size is not None and (read_integer(size) < 1 or (count is not None and read_integer(size) > count)):
        return f"make {keys.SLICE_SIZE_ANNOTATION} a number from 1 to that of its pods"
    if group is not None and (
        group.isdecimal() or size is not None or annotations.keys().isdisjoint(_LEVELS)
    ):
        return (
            f"give {keys.PODSET_GROUP_ANNOTATION} a name that is no number, beside a required or preferred "
            "topology and no slices"
        )
    return ""
