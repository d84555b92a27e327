"""What an update gets back. Applying a manifest again drops what we added, and what Kueue did."""

from collections.abc import Iterable, Mapping
from itertools import dropwhile
from typing import Any

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.pods import Toleration
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import FORMAT_VERSION, NO_POD_EDIT, Edit, PodEdit, Restored, list_common
from kueue_usher.decision.placement.syncing import is_synced, spare_lists
from kueue_usher.decision.placement.trainjob import restore_runtime_patches
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.podsets import JobPodSet


def restore_additions(case: Case, record: Edit, old: GenericJob) -> tuple[Edit, Restored]:
    """Values come from the old object, never from the record, so a forged record gains nothing."""
    new = case.workload
    edit = Edit(
        FORMAT_VERSION,
        labels=_pick_lost(record.labels, old.meta.labels, new.meta.labels),
        annotations=_pick_lost(record.annotations, old.meta.annotations, new.meta.annotations),
        managed_by=old.spec.managed_by if record.managed_by and not new.spec.managed_by else "",
    )
    restored = restore_runtime_patches(old, new)
    running = not (old.spec.suspend or new.spec.suspend)
    # Where the pods may still change, what was put into a list before can move to the note.
    may_spare = is_synced(new) and (new.kind.is_on_request or not running) and not old.is_pod
    before = {each.name: each for each in old.pod_sets}
    for now in new.pod_sets:
        if not (was := before.get(now.name)):
            continue
        added = record.pods.get(now.name, NO_POD_EDIT)
        # Kueue adds to the pods as it starts them, and nobody may change them until it suspends them.
        frozen = running and keys.PODSET_LABEL in was.meta.labels
        # On a Pod, Kueue's keys and gates come and go as it runs.
        frozen_template = frozen and not old.is_pod
        lost = _find_lost(added, was, now, whole_selector=frozen, kueue_keys=frozen_template)
        tolerations = _merge_tolerations(added, was, now, frozen=frozen)
        if tolerations and may_spare:
            lacking = tuple(each for each in tolerations if each not in now.spec.tolerations)
            lost = replace(lost, tolerations=lacking)
        if lost != NO_POD_EDIT:
            edit.pods[now.name] = lost
        lists: dict[str, Any] = {
            "tolerations": None if may_spare else tolerations,
            "schedulingGates": _merge_gates(was, now) if frozen_template else None,
        }
        if fields := {name: value for name, value in lists.items() if value}:
            restored[now.name] = fields
    if may_spare:
        local = case.view.local_queues.get(f"{case.namespace}/{old.meta.labels.get(keys.QUEUE_LABEL)}")
        queue = case.view.cluster_queues.get(local.spec.cluster_queue) if local else None
        edit, _ = spare_lists(case, queue, edit)
    return edit, restored


def follow_parent(job: GenericJob, parent: GenericJob) -> Restored:
    """Take from a resumed Job what its last flavor gave it. JobSet only ever adds the new one's."""
    role = job.meta.labels.get(keys.JOBSET_PREFIX + "replicatedjob-name")
    wanted = next((each.spec for each in parent.pod_sets if each.name == role), None)
    if not wanted or not job.pod_sets or parent.spec.suspend:
        return {}
    pods, fields = job.pod_sets[0], dict[str, Any]()
    selector = {
        key: value
        for key, value in pods.spec.node_selector.items()
        if key in wanted.node_selector or keys.JOBSET_PREFIX in key
    }
    gates = [it for it in pods.spec.scheduling_gates if it in wanted.scheduling_gates or not _is_kueues(it)]
    if selector != pods.spec.node_selector:
        fields["nodeSelector"] = selector
    if len(gates) != len(pods.spec.scheduling_gates):
        fields["schedulingGates"] = gates
    return {pods.name: fields} if fields else {}


def _is_kueues(gate: Mapping[str, str]) -> bool:
    return gate.get("name", "").startswith(keys.KUEUE_PREFIX)


def _find_lost(
    added: PodEdit, was: JobPodSet, now: JobPodSet, *, whole_selector: bool, kueue_keys: bool
) -> PodEdit:
    labels, annotations = [*added.labels], [*added.annotations]
    if kueue_keys:
        labels += [key for key in was.meta.labels if key.startswith(keys.KUEUE_PREFIX)]
        annotations += [key for key in was.meta.annotations if key.startswith(keys.KUEUE_PREFIX)]
    elif _chooses_topology(was, now):
        # Kueue refuses a template with two topology annotations, so a new choice stands alone.
        annotations = [key for key in annotations if key not in keys.TOPOLOGY_ANNOTATIONS]
    selector = was.spec.node_selector if whole_selector else added.node_selector
    replaced = dict(added.replaced_selector.items() & now.spec.node_selector.items())
    kept = {key: value for key, value in now.spec.node_selector.items() if key not in replaced}
    reverted = bool(added.replaced_terms) and now.spec.terms == added.replaced_terms
    excluded = list_common(was.spec.terms, added.excluded)
    return PodEdit(
        labels=_pick_lost(labels, was.meta.labels, now.meta.labels),
        annotations=_pick_lost(annotations, was.meta.annotations, now.meta.annotations),
        node_selector=_pick_lost(selector, was.spec.node_selector, kept),
        zero_request=added.zero_request and now.spec.names_no_resource,
        replaced_selector=replaced,
        replaced_terms=added.replaced_terms if reverted else (),
        terms=was.spec.terms if reverted else (),
        excluded=excluded if list_common(now.spec.terms, excluded) != excluded else (),
        note=was.spec.note if now.spec.has_room_for_note and not now.spec.note else (),
    )


def _chooses_topology(was: JobPodSet, now: JobPodSet) -> bool:
    before, after = was.meta.annotations, now.meta.annotations
    return any(key in after and key not in before for key in keys.TOPOLOGY_ANNOTATIONS)


def _merge_tolerations(
    added: PodEdit, was: JobPodSet, now: JobPodSet, *, frozen: bool
) -> list[Toleration] | None:
    """Return the whole list in its old order, which Kueue compares, or None if nothing of ours is lost."""
    old, new = was.spec.tolerations, now.spec.tolerations
    if frozen:
        wanted = set(old)
    elif lost := set(added.tolerations).intersection(old).difference(new):
        # The user's come first. From ours on, they are ours or a later webhook's.
        wanted = set(dropwhile(lambda each: each not in lost, old))
    else:
        return None
    if wanted.issubset(new):
        return None
    kept, known = wanted.union(new), set(old)
    return [each for each in old if each in kept] + [each for each in new if each not in known]


def _merge_gates(was: JobPodSet, now: JobPodSet) -> list[dict[str, str]] | None:
    kept = now.spec.scheduling_gates
    lost = [gate for gate in was.spec.scheduling_gates if gate not in kept and _is_kueues(gate)]
    return [*kept, *lost] if lost else None


def _pick_lost(wanted: Iterable[str], old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    return {key: old[key] for key in wanted if key in old and key not in new}
