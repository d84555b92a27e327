"""The object and the person behind a Workload, which are what users know it by."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Owner
from kueue_usher.api.workloads import Workload
from kueue_usher.decision.submitter import find_declared
from kueue_usher.jobs.groups import put_head_first


class Submitter(NamedTuple):
    name: str = ""  # Empty if it is not known.
    is_self_declared: bool = False  # Whether it comes from a label that anyone could write.


class _Record(msgspec.Struct, rename="camel"):
    """Of the decision annotation, whatever the format of the rest."""

    user: str = ""
    self_declared: bool = False


def find_topmost(workload: Workload) -> Owner:
    """Return the object that Kueue queues. A group is known by its head pod, or else by its first."""
    meta = workload.metadata
    if not meta.owner_references:
        return Owner(f"{keys.KUEUE_GROUP}/v1beta2", "Workload", meta.name, uid=meta.uid)
    # A LeaderWorkerSet's or StatefulSet's Workload is owned by the pods as well.
    return min(meta.owner_references, key=lambda it: (it.kind == "Pod", put_head_first(it.name)))


def find_pod_owner(pod: Meta) -> Owner:
    """Return its controller, or the pod itself. A Deployment's name is its ReplicaSet's, less a hash."""
    owner = next((each for each in pod.owner_references if each.controller), None)
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if owner and owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return Owner(owner.api_version, "Deployment", owner.name.removesuffix(suffix))
    return owner or Owner("v1", "Pod", pod.name, uid=pod.uid)


def find_submitter(workload: Workload, *metas: Meta) -> Submitter:
    """`metas` are those of its topmost object or its pods, if they have been read: it may have no record."""
    templates = (each.template.metadata for each in workload.spec.pod_sets if each.template.metadata)
    return read_submitter([*metas, workload.metadata, *templates])


def read_submitter(metas: Iterable[Meta]) -> Submitter:
    declared = ""
    for meta in metas:
        if record := _read_record(meta):
            return Submitter(record.user, record.self_declared)
        declared = declared or find_declared(meta)
    return Submitter(declared, bool(declared))


def _read_record(meta: Meta) -> _Record | None:
    try:
        record = msgspec.json.decode(meta.annotations[keys.DECISION_ANNOTATION], type=_Record)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None
    return record if record.user else None
