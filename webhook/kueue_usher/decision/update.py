"""The decision on an update: no default is applied anew. What we added comes back, and the limits hold.

Only what it changes is checked, or a stricter policy would freeze the objects that exist. A new check is a
function of an `_Update`, and an entry in a list at the end.
"""

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.pods import narrow_terms
from kueue_usher.decision.case import Case
from kueue_usher.decision.create import decide_create
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.edit import NO_EDIT, NO_POD_EDIT, Edit, Restored, list_common, read_record
from kueue_usher.decision.placement.exclusions import find_contradiction
from kueue_usher.decision.placement.pods import describe_pods
from kueue_usher.decision.placement.queues import find_local_queue, plan_queue, report_missing_queue
from kueue_usher.decision.placement.syncing import spare_lists
from kueue_usher.decision.report import CLEAN, Report, Severity, report, soften, warn
from kueue_usher.decision.result import Decision
from kueue_usher.decision.settings import limits
from kueue_usher.decision.settings.resolve import (
    OwnOverrides,
    Resolved,
    read_overrides,
    read_written,
    resolve,
    select_rules,
)
from kueue_usher.decision.settings.skipping import check_trust
from kueue_usher.decision.submitter import keep_submitter, record_submitter
from kueue_usher.decision.turns import keep_turn
from kueue_usher.decision.updates.relabelling import LABELS, follow_keys, pick_news
from kueue_usher.decision.updates.restore import follow_parent, restore_additions
from kueue_usher.decision.updates.running import check_running
from kueue_usher.decision.validation.checks import PLACEMENT_CHECKS, check_class
from kueue_usher.decision.validation.claims import doubt_claims
from kueue_usher.decision.validation.escapes import check_escaping_update, is_queued_by_pods
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import JOB
from kueue_usher.jobs.podsets import JobPodSet
from kueue_usher.jobs.signs import find_owning_pod, find_skip_reason
from kueue_usher.policy.personal import find_shared
from kueue_usher.policy.scalars import read_count
from kueue_usher.policy.settings import Choice, Choices, Layer, Level
from kueue_usher.text import quote


class _Update(Struct, gc=False):
    case: Case
    resolved: Resolved
    old: GenericJob
    record: Edit  # What we added to it.
    was: OwnOverrides
    written: OwnOverrides  # The keys that it adds or changes.
    changed: Layer  # Those of ours that ask for something new.
    edit: Edit
    restored: Restored
    found: Report = CLEAN  # So far.

    @property
    def labels(self) -> dict[str, str]:
        """The object's, as they will be stored."""
        return self.case.workload.meta.labels | self.edit.labels


def decide_update(case: Case, old: GenericJob) -> Decision:
    # Labelling a server replaces its pods with queued ones, which need steering like any other.
    is_labelled_now = keys.QUEUE_LABEL in case.workload.meta.labels.keys() - old.meta.labels.keys()
    if old.kind.is_on_request and old.kind.framework and is_labelled_now:
        return record_submitter(case, decide_create(case))
    case = replace(case, queue=find_shared(old.meta.labels.get(keys.QUEUE_LABEL, "")))
    resolved = resolve(case)
    if isinstance(resolved, Decision):
        return resolved
    new, choices, config = case.workload, resolved.choices, case.view.kueue_config
    skip_reason = find_skip_reason(old, config, is_update=True)
    harm = check_running(case, choices, old) if new.kind.framework else CLEAN
    if skip_reason and case.is_trusted(choices.allow_opt_out):
        if case.parent and (restored := follow_parent(new, case.parent)):
            return Decision(harm, choices, resolved.layers, NO_EDIT, restored, mends=True)
        return resolved.leave("" if harm.problems else skip_reason, harm)
    escaping = check_escaping_update(case, resolved, old)
    if not new.kind.framework:
        return resolved.leave(found=escaping)

    record = read_record(old.meta)
    lost, restored = restore_additions(case, record, old) if record else (NO_EDIT, {})
    if kept := keep_submitter(old.meta, new.meta):
        lost = lost.annotate(kept)
    was, written = read_overrides(old), read_written(old, new)
    changed = pick_news(old, was, written)
    edit, found = follow_keys(case, resolved, old, changed, lost if restored else lost.or_none())
    edit = keep_turn(case, resolved, old, edit)

    update = _Update(case, resolved, old, record or NO_EDIT, was, written, changed, edit or NO_EDIT, restored)
    update.found = found + doubt_claims(case)
    for check in _CHECKS + _QUEUED_CHECKS if old.meta.labels.get(keys.QUEUE_LABEL) else _CHECKS:
        update.found += check(update)
    found = update.found + (escaping if escaping.problems else harm)
    return Decision(found, choices, resolved.layers, edit, restored, mends=True)


def _check_changed_keys(update: _Update) -> Report:
    case, resolved, was, now = update.case, update.resolved, update.was.kueue, update.resolved.own.kueue
    ours = {field: choice for field, choice in update.changed.items() if field not in LABELS}
    kueues = Choices(**_pick_changed(was.layer, now.layer))
    kueues = replace(kueues, max_run_time=None)  # `_check_time_limit` judges the label itself.
    found = limits.check_overrides(resolved, kueues)
    found += limits.check_overrides(resolved, Choices(**ours)) if ours else CLEAN
    if not found.problems and case.view.kueue_version:
        # Moving work to a mistyped queue or class would leave it waiting, as at creation.
        if kueues.queue:
            local_queue, searched = find_local_queue(case, resolved, kueues.queue.value)
            found += searched + (CLEAN if local_queue else report_missing_queue(case, resolved, kueues.queue))
        found += check_class(case, kueues.priority)
    for each in (*_pick_changed(was.invalid, now.invalid).values(), *update.written.ours.invalid.values()):
        found += report("InvalidValue", each.value)
    for choice in ours.values():
        text = f"the {choice.source} is read only at creation; create this {case.workload.kind.name} again"
        found += warn("KeyIgnored", text)
    return found


def _pick_changed(before: Layer, after: Layer) -> Layer:
    return {key: it for key, it in after.items() if key not in before or before[key].value != it.value}


def _check_replaced(update: _Update) -> Report:
    """Report another value for a key that we replaced: no node has that key, and the old labels come back."""
    case = update.case
    for pod_set in case.workload.pod_sets:
        added, spec = update.record.pods.get(pod_set.name), pod_set.spec
        if not added:
            continue
        known = (added.replaced_terms, added.terms, narrow_terms(added.terms, added.excluded))
        is_new = added.replaced_terms and spec.terms not in known
        changed = {each.key for term in spec.terms for each in term.match_expressions} if is_new else set()
        replaced = added.replaced_selector
        changed |= {key for key, value in spec.node_selector.items() if replaced.get(key, value) != value}
        if changed := changed & case.policy.catalog.replaced_keys:
            kind = case.workload.kind.name
            text = f"{min(changed)} is translated only at creation; to change it, create this {kind} again"
            return report("AcceleratorConflict", text)
    return CLEAN


def _check_excluded(update: _Update) -> Report:
    """Report a new need for nodes that we ruled out: what we added stays, so no node would do."""
    case, before = update.case, {each.name: each for each in update.old.pod_sets}
    is_accelerator = case.policy.catalog.is_accelerator
    for now in case.workload.pod_sets:
        added, was = update.record.pods.get(now.name), before.get(now.name)
        if not added or not was or find_contradiction(was.spec, added.excluded):
            continue
        excluded = list_common(was.spec.terms, added.excluded)
        had, has = (any(map(is_accelerator, each.requests)) for each in (was, now))
        if key := find_contradiction(now.spec, excluded):
            nodes = f"that {quote(key)} now selects"
        elif excluded and has and not had:
            nodes = "with an accelerator"
        else:
            continue
        kind = case.workload.kind.name
        text = f"the nodes {nodes} were ruled out at creation; to use them, create this {kind} again"
        return report("AcceleratorConflict", text)
    return CLEAN


def _check_time_limit(update: _Update) -> Report:
    """Queued work may keep or shorten the time limit that it has, whatever the cap is by now."""
    resolved, old, new = update.resolved, update.old.meta.labels, update.labels
    before, after = (read_count(each.get(keys.MAX_TIME_LABEL)) for each in (old, new))
    is_no_longer = not before or (after and after <= before)
    if not new.get(keys.QUEUE_LABEL) or (old.get(keys.QUEUE_LABEL) and is_no_longer):
        return CLEAN
    if not after:
        return limits.check_limit_label(update.case, resolved.choices, None)
    asked = Choice(after, f"label {keys.MAX_TIME_LABEL}", Level.KUEUE)
    return limits.check_run_time(resolved.choices, resolved.given, asked)


def _check_relabelled_pods(update: _Update) -> Report:
    """Hold work that is queued pod by pod to the limits."""
    case, old, found = update.case, update.old, CLEAN
    is_by_pods = is_queued_by_pods(case) or (old.kind is JOB and find_owning_pod(old))
    if not is_by_pods or update.found.reaches(Severity.FORBIDDEN):
        return CLEAN
    before = {each.name: each.meta.labels for each in old.pod_sets}
    for each in case.workload.pod_sets:
        labels = each.meta.labels | update.edit.pods.get(each.name, NO_POD_EDIT).labels
        found += limits.check_pod_labels(case, update.resolved, labels, before.get(each.name, {}))
    return found


def _check_lane(update: _Update) -> Report:
    """What a rule gives the work of a queue, such as a priority, must not be taken along, nor left out."""
    case, rules = update.case, update.case.policy.rules
    queue = find_shared(update.labels.get(keys.QUEUE_LABEL, ""))
    if not queue or queue == case.queue:
        return CLEAN
    differing = rules.select_by_queue(queue) ^ rules.select_by_queue(case.queue)
    if not differing & select_rules(case, update.resolved.scope):
        return CLEAN
    text = (
        f"the policy has other rules for queue {quote(queue)} than for {quote(case.queue)}, and they apply "
        f"at creation; to move this {case.workload.kind.name}, create it again"
    )
    return report("NotAllowed", text, Severity.FORBIDDEN)


def _check_still_queued(update: _Update) -> Report:
    case, choices, found = update.case, update.resolved.choices, CLEAN
    if not update.labels.get(keys.QUEUE_LABEL):
        found += limits.refuse_unqueueing(choices, "this update drops the queue label", "keep it")
    config = case.view.kueue_config
    skip_reason = find_skip_reason(case.workload, config, is_update=True)
    if skip_reason and not find_skip_reason(update.old, config, is_update=True):
        found += check_trust(case, choices, skip_reason)
    return found


def _check_rollout(update: _Update) -> Report:
    """Check a server's new pods, or more pods for a waiting job. Only warn, or it might not roll back."""
    case, new = update.case, update.case.workload
    has_grown = update.old.spec.suspend and new.pod_count > update.old.pod_count
    if not (new.kind.is_on_request or has_grown) or update.found.reaches(Severity.PROBLEM):
        return CLEAN
    pod_sets = [_restore(each, update.edit, update.restored) for each in new.pod_sets]
    if not has_grown and [*map(_describe, pod_sets)] == [*map(_describe, update.old.pod_sets)]:
        return CLEAN
    meta = replace(new.meta, labels=update.labels, annotations=new.meta.annotations | update.edit.annotations)
    case = replace(case, workload=replace(new, meta=meta, pod_sets=pod_sets))
    resolved = resolve(case)
    if not isinstance(resolved, Resolved) or not (queue := resolved.choices.queue):
        return CLEAN
    plan = plan_queue(case, resolved, queue, describe_pods(case, resolved.steerings, 1))
    found = Draft(case, resolved, resolved.choices, plan).check(PLACEMENT_CHECKS)
    wanted = {each.name: it.edit for each, it in zip(pod_sets, plan.pods, strict=True)}
    lacking, _ = spare_lists(case, plan.cluster_queue, replace(NO_EDIT, pods=wanted))
    is_unsteered = any(replace(it, zero_request=False) != NO_POD_EDIT for it in lacking.pods.values())
    if is_unsteered and not (found.problems or has_grown):
        text = "pods are steered only at creation, so these new ones may never start"
        found += warn("AcceleratorConflict", f"{text}; create this {new.kind.name} again")
    return soften(found)


def _describe(pods: JobPodSet) -> object:
    requests = {name: amount for name, amount in pods.requests.items() if amount}
    return requests, pods.spec.node_selector, pods.spec.terms, pods.spec.resource_claims


def _restore(pods: JobPodSet, edit: Edit, restored: Restored) -> JobPodSet:
    """Return the template as it will be stored, with what this update gets back."""
    lost = edit.pods.get(pods.name, NO_POD_EDIT)
    tolerations = tuple(restored.get(pods.name, {}).get("tolerations", pods.spec.tolerations))
    meta = replace(pods.meta, annotations=pods.meta.annotations | lost.annotations)
    return replace(pods, meta=meta, spec=replace(lost.apply(pods.spec), tolerations=tolerations))


# The user reads the problems in this order.
_CHECKS = (_check_changed_keys, _check_replaced, _check_excluded, _check_time_limit)
# If it had a queue.
_QUEUED_CHECKS = (_check_lane, _check_relabelled_pods, _check_rollout, _check_still_queued)
