"""The decision on an update: nothing is chosen anew. What we added comes back, and the limits still hold."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision import limits, queues
from kueue_usher.decision.asks import read_own_asks
from kueue_usher.decision.edit import read_record
from kueue_usher.decision.model import Case, Decision, Severity
from kueue_usher.decision.resolve import Resolved, find_scope, resolve_settings
from kueue_usher.decision.restore import restore_additions
from kueue_usher.policy.settings import Layer
from kueue_usher.workloads.job import GenericJob


def decide_update(case: Case, old: GenericJob) -> Decision:
    decision = Decision()
    if not (scope := find_scope(case, decision)):
        return decision
    resolved = resolve_settings(case, decision, scope)
    old_sign = limits.find_sign(replace(case, workload=old))
    if old_sign and limits.is_believed(case, decision):
        decision.untouched = old_sign
        return decision

    decision.edit, decision.restored = restore_additions(old, case.workload)
    _check_changed_keys(case, decision, resolved, old)
    _check_steering(case, decision, old)
    if old.meta.labels.get(keys.QUEUE_LABEL):
        labels = case.workload.meta.labels | (decision.edit.labels if decision.edit else {})
        if not labels.get(keys.QUEUE_LABEL):
            limits.refuse_unqueueing(decision, "this update drops the queue label", "keep it")
        if not old_sign and (sign := limits.find_sign(case)):
            limits.believe_sign(case, decision, sign)
    return decision


def _check_changed_keys(case: Case, decision: Decision, resolved: Resolved, old: GenericJob) -> None:
    """Check only what this update changes, or a stricter policy would freeze the objects that exist."""
    was, now = read_own_asks(old), resolved.own
    ours = _pick_changed(was.ours.layer, now.ours.layer)
    kueues = _pick_changed(was.kueue.layer, now.kueue.layer)
    limits.check_asks(decision, resolved, kueues)
    limits.check_asks(decision, resolved, ours)
    if not decision.problems and case.view.kueue_version:
        _check_existence(case, decision, resolved, kueues)
    for before, after in ((was.kueue, now.kueue), (was.ours, now.ours)):
        for complaint in _pick_changed(before.invalid, after.invalid).values():
            decision.report("InvalidValue", complaint.value)
    for choice in ours.values():
        text = f"the {choice.source} is read only at creation; create this {case.workload.kind.name} again"
        decision.report("KeyIgnored", text, Severity.WARNING)


def _check_existence(case: Case, decision: Decision, resolved: Resolved, changed: Layer) -> None:
    """Moving work to a mistyped queue or class would leave it waiting, as at creation."""
    queue = changed.get("queue")
    if queue and not queues.find_local_queue(case, decision, resolved.scope, queue.value):
        decision.problems.append(queues.describe_missing_queue(case, resolved.scope, queue))
    if "priority" in changed:
        queues.check_priority(case, decision)


def _check_steering(case: Case, decision: Decision, old: GenericJob) -> None:
    """Report another value for a key that we replaced: no node has that key, and the old labels come back."""
    record = read_record(old.meta)
    for pod_set in case.workload.pod_sets:
        added, spec = record and record.pods.get(pod_set.name), pod_set.spec
        if not added:
            continue
        is_new = added.replaced_terms and spec.terms not in (added.replaced_terms, added.terms)
        changed = {each.key for term in spec.terms for each in term.match_expressions} if is_new else set()
        changed |= {
            key
            for key, value in added.replaced_selector.items()
            if spec.node_selector.get(key, value) != value
        }
        if changed := changed & case.policy.catalog.replaced_keys:
            kind = case.workload.kind.name
            text = f"{min(changed)} is translated only at creation; to change it, create this {kind} again"
            decision.report("AcceleratorConflict", text)
            return


def _pick_changed(before: Layer, after: Layer) -> Layer:
    return {
        field: choice
        for field, choice in after.items()
        if field not in before or before[field].value != choice.value
    }
