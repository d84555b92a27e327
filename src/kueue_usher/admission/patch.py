"""An edit as JSON Patch operations, written directly: the object is neither copied nor compared.

A patch that does not apply fails the user's request whatever the failure policy, and `add` needs its
parent. So a map or list that is empty, null or absent is added whole.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from jsonpatch import JsonPatch, JsonPointer

from kueue_usher import keys
from kueue_usher.decision.edit import PodEdit, write_record
from kueue_usher.decision.model import Decision
from kueue_usher.memo import Memo
from kueue_usher.objects.meta import Json, Meta
from kueue_usher.workloads.kinds import Path
from kueue_usher.workloads.workload import NO_META, PodSet, Workload

Operations = list[Json]
_pointers = Memo()
_REQUIRED_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


def build_patch(workload: Workload, decision: Decision, *, record: bool) -> bytes | None:
    """With `record`, the patch also writes the decision annotation."""
    edit = decision.edit
    if edit is None:
        return None
    operations: Operations = []
    labels, annotations = edit.labels, edit.annotations
    if record:
        annotations = annotations | {keys.DECISION_ANNOTATION: write_record(edit)}
    for pod_set in workload.pod_sets:
        if added := edit.pods.get(pod_set.name):
            if workload.is_pod:
                annotations = _omit(added.annotations, pod_set.meta.annotations) | annotations
            else:
                _add_metadata(operations, pod_set.path, pod_set.meta, added.labels, added.annotations)
            _add_placement(operations, pod_set, added)
        for field, value in decision.restored.get(pod_set.name, {}).items():
            _add(operations, (*pod_set.path, "spec", field), value)
    _add_metadata(operations, (), workload.meta, labels, annotations)
    if edit.managed_by:
        _add(operations, ("spec", "managedBy"), edit.managed_by)
    return msgspec.json.encode(operations)


def apply_patch(document: Json, patch: bytes | None) -> Json:
    """Return a patched copy, as the API server would make it."""
    patched: Json = JsonPatch(msgspec.json.decode(patch) if patch else []).apply(document)
    return patched


def _add_metadata(
    operations: Operations, path: Path, meta: Meta, labels: dict[str, str], annotations: dict[str, str]
) -> None:
    if meta is NO_META:
        if whole := {name: each for name, each in (("labels", labels), ("annotations", annotations)) if each}:
            _add(operations, (*path, "metadata"), whole)
        return
    _add_entries(operations, (*path, "metadata", "labels"), meta.labels, labels)
    _add_entries(operations, (*path, "metadata", "annotations"), meta.annotations, annotations)


def _add_placement(operations: Operations, pod_set: PodSet, added: PodEdit) -> None:
    spec, path = pod_set.spec, (*pod_set.path, "spec")
    selector = spec.node_selector
    for key, _ in sorted(added.replaced_selector.items() & selector.items()):
        operations.append({"op": "remove", "path": _point((*path, "nodeSelector", key))})
    # A sibling's edit was made for the sibling, so check that it only adds here too.
    lacking = {
        key: value
        for key, value in added.node_selector.items()
        if key not in selector or added.replaced_selector.get(key) == selector[key]
    }
    _add_entries(operations, (*path, "nodeSelector"), selector, lacking)

    if spec.tolerations:
        for toleration in added.tolerations:
            if toleration not in spec.tolerations:
                _add(operations, (*path, "tolerations", "-"), toleration)
    elif added.tolerations:
        _add(operations, (*path, "tolerations"), added.tolerations)

    if added.replaced_terms and added.replaced_terms == spec.terms:
        if added.terms:
            _add(operations, (*path, *_REQUIRED_AFFINITY, "nodeSelectorTerms"), added.terms)
        else:
            operations.append({"op": "remove", "path": _point((*path, *_REQUIRED_AFFINITY))})


def _add_entries(
    operations: Operations, path: Path, existing: Mapping[str, str], added: Mapping[str, str]
) -> None:
    if existing:
        for key, value in added.items():
            _add(operations, (*path, key), value)
    elif added:
        _add(operations, path, added)


def _add(operations: Operations, path: Path, value: Any) -> None:
    operations.append({"op": "add", "path": _point(path), "value": value})


def _omit(entries: Mapping[str, str], present: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if key not in present}


def _point(path: Path) -> str:
    """A path can hold a user's key of any length, so the cache is bounded in bytes."""
    return _pointers.recall(path, lambda: str(JsonPointer.from_parts(path).path))
