"""The decision on an update: nothing is chosen anew. What we added comes back, and the limits still hold."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision import limits
from kueue_usher.decision.asks import read_own_asks
from kueue_usher.decision.edit import FORMAT_VERSION, NO_POD_EDIT, Edit, PodEdit, read_record
from kueue_usher.decision.model import Case, Decision
from kueue_usher.decision.resolve import Resolved, find_scope, resolve_settings
from kueue_usher.workloads.workload import PodSet, Workload


def decide_update(case: Case, old: Workload) -> Decision:
    decision = Decision()
    if not (scope := find_scope(case, decision)):
        return decision
    resolved = resolve_settings(case, decision, scope)
    # Only the old object's signs count: they were believed when it was made.
    if sign := limits.find_sign(replace(case, workload=old)):
        decision.untouched = sign
        return decision
    if record := read_record(old.meta):
        _restore(decision, record, old, case.workload)
    _check_changes(case, decision, resolved, old)
    return decision


def _check_changes(case: Case, decision: Decision, resolved: Resolved, old: Workload) -> None:
    """Check only what this update changes, or a stricter policy would freeze the objects that exist."""
    before = read_own_asks(old)
    enabled = decision.settings["enabled"]
    for was, now in ((before.kueue, resolved.own.kueue), (before.ours, resolved.own.ours)):
        changed = {
            field: choice
            for field, choice in now.layer.items()
            if field not in was.layer or was.layer[field].value != choice.value
        }
        probe = Decision(
            settings=decision.settings | {"enabled": enabled} | changed, problems=decision.problems
        )
        limits.check_limits(probe, resolved, changed)
        _report_new_mistakes(decision, was.invalid, now.invalid)
    restored = decision.edit.labels if decision.edit else {}
    if keys.QUEUE_LABEL in old.meta.labels and keys.QUEUE_LABEL not in case.workload.meta.labels | restored:
        limits.refuse_unqueueing(decision)
    if (sign := limits.find_sign(case)) and keys.QUEUE_LABEL in old.meta.labels:
        limits.believe_sign(case, decision, sign)


def _report_new_mistakes(decision: Decision, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    for field, complaint in after.items():
        if before.get(field) != complaint:
            decision.report("InvalidValue", complaint.value)


def _restore(decision: Decision, record: Edit, old: Workload, new: Workload) -> None:
    """Values come from the old object, never from the record, so a forged record gains nothing."""
    edit = Edit(
        FORMAT_VERSION,
        labels=_pick_lost(record.labels, old.meta.labels, new.meta.labels),
        annotations=_pick_lost(
            [*record.annotations, keys.DECISION_ANNOTATION], old.meta.annotations, new.meta.annotations
        ),
        managed_by=old.spec.managed_by if record.managed_by and not new.spec.managed_by else "",
    )
    # Kueue adds to the templates as it starts an object, and takes that away only as it suspends it.
    running = not (old.is_pod or old.spec.is_suspended() or new.spec.is_suspended())
    before = {each.name: each for each in old.pod_sets}
    for now in new.pod_sets:
        if was := before.get(now.name):
            added = record.pods.get(now.name, NO_POD_EDIT)
            lost = _find_lost(added, was, now, running=running)
            if lost != NO_POD_EDIT:
                edit.pods[now.name] = lost
            if fields := _restore_lists(added, was, now, running=running):
                decision.restored[now.name] = fields
    if edit.adds_anything() or decision.restored:
        decision.edit = edit


def _find_lost(added: PodEdit, was: PodSet, now: PodSet, *, running: bool) -> PodEdit:
    labels, annotations, selector = [*added.labels], [*added.annotations], [*added.node_selector]
    if running:
        labels += [key for key in was.meta.labels if key.startswith(keys.KUEUE_PREFIX)]
        annotations += [key for key in was.meta.annotations if key.startswith(keys.KUEUE_PREFIX)]
        selector += was.spec.node_selector if _is_admitted(was) else ()
    # Kueue refuses a template with two topology annotations, so a new choice stands alone.
    if not now.meta.annotations.keys().isdisjoint(keys.TOPOLOGY_ANNOTATIONS):
        annotations = [key for key in annotations if key not in keys.TOPOLOGY_ANNOTATIONS]
    replaced = dict(added.replaced_selector.items() & now.spec.node_selector.items())
    kept = {key: value for key, value in now.spec.node_selector.items() if key not in replaced}
    reverted = bool(added.replaced_terms) and now.spec.terms == added.replaced_terms
    return PodEdit(
        labels=_pick_lost(labels, was.meta.labels, now.meta.labels),
        annotations=_pick_lost(annotations, was.meta.annotations, now.meta.annotations),
        node_selector=_pick_lost(selector, was.spec.node_selector, kept),
        replaced_selector=replaced,
        replaced_terms=added.replaced_terms if reverted else (),
        terms=was.spec.terms if reverted else (),
    )


def _restore_lists(added: PodEdit, was: PodSet, now: PodSet, *, running: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    old, new = was.spec.tolerations, now.spec.tolerations
    # The user's tolerations come first. From the first of ours on, they are ours or Kueue's.
    start = min((old.index(each) for each in added.tolerations if each in old), default=len(old))
    if running and _is_admitted(was):
        start = 0
    elif all(each in new or each not in old for each in added.tolerations):
        start = len(old)
    if any(each not in new for each in old[start:]):
        kept = [each for i, each in enumerate(old) if i >= start or each in new]
        fields["tolerations"] = kept + [each for each in new if each not in old]
    gates = [each for each in was.spec.scheduling_gates if each.get("name", "").startswith(keys.KUEUE_PREFIX)]
    if running and (lost := [each for each in gates if each not in now.spec.scheduling_gates]):
        fields["schedulingGates"] = [*now.spec.scheduling_gates, *lost]
    return fields


def _is_admitted(pod_set: PodSet) -> bool:
    """Whether Kueue put its flavor's labels and tolerations on the template, which is then immutable."""
    return keys.PODSET_LABEL in pod_set.meta.labels


def _pick_lost(wanted: Iterable[str], old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    return {key: old[key] for key in wanted if key in old and key not in new}
