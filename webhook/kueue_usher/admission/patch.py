"""An edit as JSON Patch operations, written directly: the object is neither copied nor compared.

A patch that does not apply fails the user's request whatever the failure policy, and `add` needs its
parent. So a map or list that is empty, null or absent is added whole.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from jsonpatch import JsonPatch
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Json, Meta, Requirement
from kueue_usher.api.pods import (
    PREFERRED_PATH,
    REQUIRED_PATH,
    TERMS_PATH,
    Container,
    PodSpec,
    PreferredTerm,
    Term,
    list_lacking,
    narrow_terms,
)
from kueue_usher.decision.edit import NO_POD_EDIT, OWN_SPEC, Edit, PodEdit, Restored, write_record
from kueue_usher.decision.result import Decision
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.layout import Path
from kueue_usher.jobs.podsets import NO_META, Form, JobPodSet
from kueue_usher.memo import Memo

_ZERO_REQUEST = {"ephemeral-storage": "0"}  # Not CPU or memory, which a LimitRange may fill in.
_Operations = list[Json]
_Filled = tuple[bool, bool] | None  # Whether there are labels, and annotations. None: no metadata at all.
_patches = Memo()  # A patch names nothing that differs from run to run, so most have been written before.


class _Template(msgspec.Struct, array_like=True, gc=False):
    """All that a patch needs to know of a pod set."""

    name: str
    path: Path
    filled: _Filled
    spec: PodSpec
    bare: Container | None  # The container that is to request something, if none names a resource.
    form: Form

    @property
    def spec_path(self) -> Path:
        return (*self.path, "spec") if self.form is Form.TEMPLATE else self.path


def build_patch(workload: GenericJob, decision: Decision, *, record: bool) -> bytes | None:
    """With `record`, the patch also writes the decision annotation."""
    edit = decision.edit
    if edit is None:
        return None
    targets = [_describe(each, edit.pods.get(each.name, NO_POD_EDIT)) for each in workload.pod_sets]
    has_topology = not workload.meta.annotations.keys().isdisjoint(keys.TOPOLOGY_ANNOTATIONS)
    facts = (edit, decision.restored, record, _list_filled(workload.meta), has_topology, targets)
    first = _list_scaffolding(workload, edit, decision.restored)
    if edit.managed_by:
        first.append((workload.kind.managed_by_path, edit.managed_by))
    return _patches.recall((facts, first), _write_patch, *facts, first)


def apply_patch(document: Json, patch: bytes | None) -> Json:
    """Return a patched copy, as the API server would make it."""
    patched: Json = JsonPatch(msgspec.json.decode(patch) if patch else []).apply(document)
    return patched


def _write_patch(
    edit: Edit,
    restored: Restored,
    record: bool,
    filled: _Filled,
    has_topology: bool,
    targets: list[_Template],
    first: list[tuple[Path, Any]],
) -> bytes:
    operations: _Operations = []
    for path, value in first:
        _add(operations, path, value)
    for field, value in restored.get(OWN_SPEC, {}).items():
        _add(operations, ("spec", field), value)
    annotations = edit.annotations | ({keys.DECISION_ANNOTATION: write_record(edit)} if record else {})
    for target in targets:
        if added := edit.pods.get(target.name):
            if target.form is not Form.TEMPLATE:
                _add_entries(operations, (*target.path, "labels"), True, added.labels)
                _add_entries(operations, (*target.path, "annotations"), True, added.annotations)
            elif target.path:
                _add_metadata(operations, target.path, target.filled, added.labels, added.annotations)
            elif not has_topology:  # A pod that has a topology of its own does not take its sibling's.
                annotations = added.annotations | annotations
            _add_placement(operations, target, added)
        for field, value in restored.get(target.name, {}).items():
            _add(operations, (*target.spec_path, field), value)
    _add_metadata(operations, (), filled, edit.labels, annotations)
    for target in targets:
        if added := edit.pods.get(target.name):
            _add_affinity(operations, target.spec_path, target.spec, added)
            if added.note and target.spec.has_room_for_note:
                spec, note = added.apply(target.spec), [PreferredTerm(1, Term(added.note))]
                operations.append(set_affinity(target.spec_path, spec, PREFERRED_PATH, note))
    return msgspec.json.encode(operations)


def _describe(pod_set: JobPodSet, added: PodEdit) -> _Template:
    spec, filled = pod_set.spec, _list_filled(pod_set.meta)
    bare = spec.containers[0] if added.zero_request and spec.containers and spec.names_no_resource else None
    return _Template(pod_set.name, pod_set.path, filled, spec.placement, bare, pod_set.form)


def _list_filled(meta: Meta) -> _Filled:
    return None if meta is NO_META else (bool(meta.labels), bool(meta.annotations))


def _add_metadata(
    operations: _Operations, path: Path, filled: _Filled, labels: dict[str, str], annotations: dict[str, str]
) -> None:
    if filled is None:
        if whole := {name: each for name, each in (("labels", labels), ("annotations", annotations)) if each}:
            _add(operations, (*path, "metadata"), whole)
        return
    _add_entries(operations, (*path, "metadata", "labels"), filled[0], labels)
    _add_entries(operations, (*path, "metadata", "annotations"), filled[1], annotations)


def _add_placement(operations: _Operations, target: _Template, added: PodEdit) -> None:
    spec, path = target.spec, target.spec_path
    if target.form is Form.FLAT_WITHOUT_SELECTOR:
        added = replace(added, node_selector={}, replaced_selector={})
    selector = spec.node_selector
    for key, _ in sorted(added.replaced_selector.items() & selector.items()):
        operations.append({"op": "remove", "path": _point((*path, "nodeSelector", key))})
    # A sibling's edit was made for the sibling, so check that it only adds here too.
    lacking = {
        key: value
        for key, value in added.node_selector.items()
        if key not in selector or added.replaced_selector.get(key) == selector[key]
    }
    _add_entries(operations, (*path, "nodeSelector"), bool(selector), lacking)

    if spec.tolerations:
        for toleration in added.tolerations:
            if toleration not in spec.tolerations:
                _add(operations, (*path, "tolerations", "-"), toleration)
    elif added.tolerations:
        _add(operations, (*path, "tolerations"), added.tolerations)

    if target.form is Form.TEMPLATE and target.bare:
        resources = (*path, "containers", 0, "resources")
        if target.bare.resources is None:
            _add(operations, resources, {})
        _add(operations, (*resources, "requests"), _ZERO_REQUEST)


def _add_affinity(operations: _Operations, path: Path, spec: PodSpec, added: PodEdit) -> None:
    if not added.replaced_terms or added.replaced_terms != spec.terms:
        _add_exclusions(operations, path, spec, added.excluded)
    elif terms := narrow_terms(added.terms, added.excluded):
        _add(operations, (*path, *TERMS_PATH), terms)
    else:
        operations.append({"op": "remove", "path": _point((*path, *REQUIRED_PATH))})


def _add_exclusions(
    operations: _Operations, path: Path, spec: PodSpec, excluded: Sequence[Requirement]
) -> None:
    for index, term in enumerate(spec.terms):
        expressions, lacking = (*path, *TERMS_PATH, index, "matchExpressions"), list_lacking(term, excluded)
        if term.match_expressions:
            for each in lacking:
                _add(operations, (*expressions, "-"), each)
        elif lacking:
            _add(operations, expressions, lacking)
    if excluded and not spec.terms:
        operations.append(set_affinity(path, spec, TERMS_PATH, narrow_terms((), excluded)))


def set_affinity(path: Path, spec: PodSpec, fields: Sequence[str], value: Any) -> Json:
    """Return the operation that sets these nested fields of a pod spec, and keeps any other affinity."""
    for_nodes = spec.affinity and spec.affinity.node_affinity
    parents = (spec.affinity, for_nodes, for_nodes and for_nodes.required)[: len(fields) - 1]
    present = sum(each is not None for each in parents)
    for field in reversed(fields[present + 1 :]):
        value = {field: value}
    return {"op": "add", "path": _point((*path, *fields[: present + 1])), "value": value}


def _add_entries(operations: _Operations, path: Path, is_filled: bool, added: Mapping[str, str]) -> None:
    if is_filled:
        for key, value in added.items():
            _add(operations, (*path, key), value)
    elif added:
        _add(operations, path, added)


def _add(operations: _Operations, path: Path, value: Any) -> None:
    operations.append({"op": "add", "path": _point(path), "value": value})


def _point(path: Path) -> str:
    return "".join(["/" + str(step).replace("~", "~0").replace("/", "~1") for step in path])


def _list_scaffolding(workload: GenericJob, edit: Edit, restored: Restored) -> list[tuple[Path, Any]]:
    """Return values to add first. Few kinds need any, and only they pay for decoding the whole object."""
    wanted: list[tuple[Path, Any]] = []
    for pod_set in workload.pod_sets:
        added = edit.pods.get(pod_set.name)
        if pod_set.default and (added or pod_set.name in restored):
            wanted.append((pod_set.path, pod_set.default))
        if added and pod_set.form is not Form.TEMPLATE:
            maps = {"labels": added.labels, "annotations": added.annotations}
            wanted += [((*pod_set.path, name), {}) for name, entries in maps.items() if entries]
            wanted += [((*pod_set.path, name), value) for name, value in pod_set.inherited.items()]
    if edit.managed_by and len(parent := workload.kind.managed_by_path[:-1]) > 1:
        wanted.append((parent, {}))
    if workload.kind.group == "ray.io":
        # Kueue's webhook writes an absent one back as null, which the API server then refuses.
        groups = (each.path[:-1] for each in workload.pod_sets if each.path[-1] == "template")
        wanted += [((*group, "rayStartParams"), {}) for group in groups]
    document = msgspec.json.decode(workload.data) if wanted else None
    return [(path, value) for path, value in wanted if _is_lacking(document, path, value)]


def _is_lacking(document: Any, path: Path, value: Any) -> bool:
    for step in path:
        if not document:
            return True
        document = document[step] if isinstance(step, int) else document.get(step)
    return not document and document != value
