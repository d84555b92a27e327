"""A stored object as its owner submitted it: without what Kueue has done to it since, and what we added.

Each function takes an object that `read_workload` can read, and returns a changed copy.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import msgspec

from kueue_usher import keys
from kueue_usher.api import workloads
from kueue_usher.api.meta import Json, Requirement, convert, drop_nulls
from kueue_usher.api.pods import PREFERRED_PATH, REQUIRED_PATH, TERMS_PATH, Toleration
from kueue_usher.decision.edit import PodEdit, read_record
from kueue_usher.jobs.job import GenericJob, read_object
from kueue_usher.jobs.kinds import Kind
from kueue_usher.jobs.layout import Path
from kueue_usher.jobs.podsets import Form, JobPodSet
from kueue_usher.jobs.trainjob import KUEUE_MANAGER, OUR_MANAGER
from kueue_usher.policy.personal import find_shared

_KUEUE_LABELS = (
    keys.PODSET_LABEL,
    keys.KUEUE_MANAGED_LABEL,
    keys.KUEUE_PREFIX + "local-queue-name",
    keys.KUEUE_PREFIX + "cluster-queue-name",
)
_KUEUE_ANNOTATIONS = (keys.WORKLOAD_ANNOTATION, keys.ROLE_HASH_ANNOTATION)
_NO_NODE = Requirement(keys.NO_NODE_LABEL, "Exists")


def recover_original(kind: Kind, stored: Json, workload: workloads.Workload | None) -> Json:
    return remove_additions(kind, undo_admission(kind, stored, workload))


def undo_admission(kind: Kind, stored: Json, workload: workloads.Workload | None) -> Json:
    """Take away what Kueue and the scheduler wrote. Only its Workload shows what a flavor added."""
    obj, job = _copy(kind, stored)
    written = msgspec.json.encode(_find(obj, ("metadata",)).get("managedFields", ()))

    def is_defaulted(field: str) -> bool:
        """The API server notes who wrote each field before it calls any webhook."""
        return written != b"[]" and f'"f:{field}"'.encode() not in written

    obj.pop("status", None)
    if job.is_pod and b'"f:nodeName"' not in written:
        _drop(obj, ("spec",), ["nodeName"])
    if kind.layout and kind.layout.suspend and (workload or keys.QUEUE_LABEL in job.meta.labels):
        _drop_field(obj, ("spec", *kind.layout.suspend.split(".")))
    if job.meta.labels.get(keys.QUEUE_LABEL) == keys.DEFAULT_QUEUE and is_defaulted(keys.QUEUE_LABEL):
        _drop(obj, ("metadata", "labels"), [keys.QUEUE_LABEL])
    if job.spec.managed_by == keys.MULTIKUEUE_CONTROLLER and is_defaulted("managedBy"):
        _drop_field(obj, kind.managed_by_path)
    _drop_runtime_patch(obj, KUEUE_MANAGER)
    for pod_set in job.pod_sets:
        _undo_marks(obj, job, pod_set)
        if workload and (asked := _find_asked(pod_set, workload)):
            _undo_flavor(obj, pod_set, asked)
    return obj


def remove_additions(kind: Kind, stored: Json) -> Json:
    """Take away what the decision annotation records. A value that someone has changed since is theirs."""
    obj, job = _copy(kind, stored)
    if not (record := read_record(job.meta)):
        return obj
    _drop(obj, ("metadata", "annotations"), [keys.DECISION_ANNOTATION])
    labels = dict(record.labels)
    if record.sources.get("queue") == f"label {keys.QUEUE_LABEL}" and keys.QUEUE_LABEL in job.meta.labels:
        labels.pop(keys.QUEUE_LABEL, None)  # Its owner wrote it, and `perUser` changed it.
        obj["metadata"]["labels"][keys.QUEUE_LABEL] = find_shared(job.meta.labels[keys.QUEUE_LABEL])
    _drop_equal(obj, ("metadata", "labels"), labels)
    _drop_equal(obj, ("metadata", "annotations"), record.annotations)
    if record.managed_by and kind.managed_by_path:
        _drop_field(obj, kind.managed_by_path)
    _drop_runtime_patch(obj, OUR_MANAGER)
    for pod_set in job.pod_sets:
        if added := record.pods.get(pod_set.name):
            _remove_pod_edit(obj, pod_set, added)
    return obj


def _undo_marks(obj: Json, job: GenericJob, pod_set: JobPodSet) -> None:
    meta, spec = _locate(pod_set)
    _drop(obj, (*meta, "labels"), _KUEUE_LABELS)
    _drop(obj, (*meta, "annotations"), _KUEUE_ANNOTATIONS)
    gates = pod_set.spec.scheduling_gates
    others = [each for each in gates if not each.get("name", "").startswith(keys.KUEUE_PREFIX)]
    _put(obj, spec, "schedulingGates", others)
    if job.kind.is_serving:  # Kueue queues its pods, and so copies its labels to their templates.
        record = read_record(job.meta)
        sources = " ".join(record.sources.values()) if record else ""  # A label named there is the owner's.
        both = (keys.QUEUE_LABEL, keys.PRIORITY_LABEL)
        copied = {key: job.meta.labels.get(key) for key in both if key not in sources}
        _drop_equal(obj, (*meta, "labels"), copied)
        _drop(obj, (*meta, "annotations"), [keys.SUSPENDING_PARENT_ANNOTATION])


def _find_asked(pod_set: JobPodSet, workload: workloads.Workload) -> workloads.PodSet | None:
    """Return the Workload's copy of a pod set, which Kueue made before it admitted it."""
    meta, copies = pod_set.meta, workload.spec.pod_sets
    if len(copies) == 1:
        return copies[0]
    name = meta.labels.get(keys.PODSET_LABEL) or meta.annotations.get(keys.ROLE_HASH_ANNOTATION, pod_set.name)
    return next((each for each in copies if each.name == name.lower()), None)


def _undo_flavor(obj: Json, pod_set: JobPodSet, asked: workloads.PodSet) -> None:
    meta, spec = _locate(pod_set)
    if not (asked.topology_request and asked.topology_request.unconstrained):
        _drop(obj, (*meta, "annotations"), [keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION])
    if before := asked.template.spec:
        _drop(obj, (*spec, "nodeSelector"), pod_set.spec.node_selector.keys() - before.node_selector.keys())
        _drop_tolerations(obj, spec, set(pod_set.spec.tolerations).difference(before.tolerations))


def _remove_pod_edit(obj: Json, pod_set: JobPodSet, added: PodEdit) -> None:
    meta, spec = _locate(pod_set)
    _drop_equal(obj, (*meta, "labels"), added.labels)
    _drop_equal(obj, (*meta, "annotations"), added.annotations)
    _drop_tolerations(obj, spec, set(added.tolerations))
    if pod_set.form is not Form.FLAT_WITHOUT_SELECTOR:
        _drop_equal(obj, (*spec, "nodeSelector"), added.node_selector)
        _put(obj, spec, "nodeSelector", _find(obj, (*spec, "nodeSelector")) | added.replaced_selector)
    if added.zero_request:
        _drop_equal(obj, (*spec, "containers", 0, "resources", "requests"), {"ephemeral-storage": "0"})
    if pod_set.spec.note:
        affinity, preferred = (*spec, *PREFERRED_PATH[:-1]), PREFERRED_PATH[-1]
        _put(obj, affinity, preferred, _find(obj, affinity)[preferred][1:])
    if added.replaced_terms:
        terms = msgspec.to_builtins(added.replaced_terms)
    elif added.excluded:
        terms = _remove_exclusions(_find(obj, (*spec, *REQUIRED_PATH)), added.excluded)
    else:
        return
    reduce(lambda parent, field: parent.setdefault(field, {}), REQUIRED_PATH, _find(obj, spec))
    _put(obj, (*spec, *REQUIRED_PATH), TERMS_PATH[-1], [*terms])


def _remove_exclusions(required: Json, excluded: Iterable[Requirement]) -> list[Json]:
    ours, terms = {*excluded, _NO_NODE}, []
    for term in required.get("nodeSelectorTerms", ()):
        found = [(each, convert(each, Requirement)) for each in term.pop("matchExpressions", ())]
        if own := [each for each, requirement in found if requirement not in ours]:
            term["matchExpressions"] = own
        # A term that held only our requirements is one that we made, unless it is marked as an empty one.
        if term or any(requirement == _NO_NODE for _, requirement in found):
            terms.append(term)
    return terms


def _drop_tolerations(obj: Json, spec: Path, unwanted: set[Toleration]) -> None:
    tolerations = _find(obj, spec).get("tolerations", ())
    _put(obj, spec, "tolerations", [it for it in tolerations if convert(it, Toleration) not in unwanted])


def _drop_runtime_patch(obj: Json, manager: str) -> None:
    if obj.get("kind") == "TrainJob":
        patches = _find(obj, ("spec",)).get("runtimePatches", ())
        _put(obj, ("spec",), "runtimePatches", [each for each in patches if each.get("manager") != manager])


def _copy(kind: Kind, stored: Json) -> tuple[Json, GenericJob]:
    return drop_nulls(stored), read_object(kind, stored)


def _locate(pod_set: JobPodSet) -> tuple[Path, Path]:
    """Return where a pod set has its labels and annotations, and where its placement."""
    if pod_set.form is Form.TEMPLATE:
        return (*pod_set.path, "metadata"), (*pod_set.path, "spec")
    return pod_set.path, pod_set.path


def _find(obj: Any, path: Path) -> Json:
    """Return the map at a path, or an empty one that is part of nothing."""
    try:
        for step in path:
            obj = obj[step]
    except (LookupError, TypeError):
        return {}
    return obj if isinstance(obj, dict) else {}


def _put(obj: Json, path: Path, field: str, value: Json | list[Any]) -> None:
    if value:
        _find(obj, path)[field] = value
    else:
        _drop(obj, path, [field])


def _drop(obj: Json, path: Path, fields: Iterable[str | int]) -> None:
    """A map that is left empty goes too, unless it is an item of a list."""
    parent = _find(obj, path)
    dropped = [parent.pop(field) for field in map(str, fields) if field in parent]
    if dropped and not parent and path and isinstance(path[-1], str):
        _drop_field(obj, path)


def _drop_field(obj: Json, path: Path) -> None:
    _drop(obj, path[:-1], path[-1:])


def _drop_equal(obj: Json, path: Path, entries: Json) -> None:
    found = _find(obj, path)
    _drop(obj, path, [key for key, value in entries.items() if found.get(key) == value])
