"""The decision on an update: no default is applied anew. What we added comes back, and the limits hold."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.create import decide_create
from kueue_usher.decision.edit import FORMAT_VERSION, Edit, list_common, narrow_terms, read_record
from kueue_usher.decision.placement.claims import doubt_claims
from kueue_usher.decision.placement.exclusions import find_contradiction
from kueue_usher.decision.placement.queues import find_local_queue, report_missing_queue
from kueue_usher.decision.report import CLEAN, Report, Severity, report, warn
from kueue_usher.decision.result import Decision
from kueue_usher.decision.settings.limits import check_overrides, refuse_unqueueing
from kueue_usher.decision.settings.overrides import (
    OwnOverrides,
    check_limit_label,
    check_run_time,
    read_overrides,
    read_seconds,
    read_written,
)
from kueue_usher.decision.settings.resolve import Resolved, resolve
from kueue_usher.decision.settings.skipping import check_trust
from kueue_usher.decision.submitter import keep_submitter, record_submitter
from kueue_usher.decision.updates.relabelling import LABELS, follow_keys, pick_news
from kueue_usher.decision.updates.restore import restore_additions
from kueue_usher.decision.updates.rollouts import check_rollout
from kueue_usher.decision.validation.checks import check_priority
from kueue_usher.decision.validation.escapes import check_escaping_update, check_relabelled_pods
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.signs import find_skip_reason
from kueue_usher.policy.settings import Choice, Choices, Layer, Level
from kueue_usher.text import quote


def decide_update(case: Case, old: GenericJob) -> Decision:
    # Labelling a server replaces its pods with queued ones, which need steering like any other.
    is_labelled_now = keys.QUEUE_LABEL in case.workload.meta.labels.keys() - old.meta.labels.keys()
    if old.kind.is_on_request and old.kind.framework and is_labelled_now:
        return record_submitter(case, decide_create(case))
    resolved = resolve(case)
    if isinstance(resolved, Decision):
        return resolved
    new, choices, config = case.workload, resolved.choices, case.view.kueue_config
    old_skip_reason = find_skip_reason(old, config, is_update=True)
    if old_skip_reason and case.is_trusted(choices.allow_opt_out):
        return resolved.leave(old_skip_reason)
    escaping = check_escaping_update(case, resolved, old)
    if not new.kind.framework:
        return resolved.leave(found=escaping)

    record = read_record(old.meta)
    edit, restored = restore_additions(record, old, new) if record else (None, {})
    if kept := keep_submitter(old.meta, new.meta):
        edit = (
            replace(edit, annotations=edit.annotations | kept)
            if edit
            else Edit(FORMAT_VERSION, annotations=kept)
        )
    was, written = read_overrides(old), read_written(old, new)
    changed = pick_news(old, was, written)
    edit, found = follow_keys(case, resolved, old, changed, edit) if changed else (edit, CLEAN)
    found += doubt_claims(case) + _check_changed_keys(case, resolved, was, changed, written)
    if record:
        found += _check_replaced(case, record) + _check_excluded(case, record, old)
    labels = new.meta.labels | (edit.labels if edit else {})
    found += _check_time_limit(case, resolved, old.meta.labels, labels)
    if old.meta.labels.get(keys.QUEUE_LABEL):
        if not found.reaches(Severity.FORBIDDEN):
            found += check_relabelled_pods(case, resolved, old, edit)
        if new.kind.is_on_request and not found.reaches(Severity.PROBLEM):
            found += check_rollout(case, old, edit, restored)
        if not labels.get(keys.QUEUE_LABEL):
            found += refuse_unqueueing(choices, "this update drops the queue label", "keep it")
        if not old_skip_reason and (skip_reason := find_skip_reason(new, config, is_update=True)):
            found += check_trust(case, choices, skip_reason)
    return Decision(found + escaping, choices, resolved.layers, edit, restored, mends=True)


def _check_changed_keys(
    case: Case, resolved: Resolved, was: OwnOverrides, changed: Layer, written: OwnOverrides
) -> Report:
    """Check only what this update changes, or a stricter policy would freeze the objects that exist."""
    now, ours = resolved.own, {field: choice for field, choice in changed.items() if field not in LABELS}
    kueues = Choices(**_pick_changed(was.kueue.layer, now.kueue.layer))
    kueues = replace(kueues, max_run_time=None)  # `_check_time_limit` judges the label itself.
    found = check_overrides(resolved, kueues) + check_overrides(resolved, Choices(**ours))
    if not found.problems and case.view.kueue_version:
        found += _check_existence(case, resolved, kueues)
    for complaint in (
        *_pick_changed(was.kueue.invalid, now.kueue.invalid).values(),
        *written.ours.invalid.values(),
    ):
        found += report("InvalidValue", complaint.value)
    for choice in ours.values():
        text = f"the {choice.source} is read only at creation; create this {case.workload.kind.name} again"
        found += warn("KeyIgnored", text)
    return found


def _check_time_limit(case: Case, resolved: Resolved, old: dict[str, str], new: dict[str, str]) -> Report:
    """Queued work may keep or shorten the time limit that it has, whatever the cap is by now."""
    before, after = (read_seconds(each.get(keys.MAX_TIME_LABEL)) for each in (old, new))
    is_no_longer = not before or (after and after <= before)
    if not new.get(keys.QUEUE_LABEL) or (old.get(keys.QUEUE_LABEL) and is_no_longer):
        return CLEAN
    if not after:
        return check_limit_label(case, resolved.choices, None)
    asked = Choice(after, f"label {keys.MAX_TIME_LABEL}", Level.KUEUE)
    return check_run_time(resolved.choices, resolved.given, asked)


def _check_existence(case: Case, resolved: Resolved, changed: Choices) -> Report:
    """Moving work to a mistyped queue or class would leave it waiting, as at creation."""
    found = CLEAN
    if changed.queue:
        local_queue, found = find_local_queue(case, resolved, changed.queue.value)
        if not local_queue:
            found += report_missing_queue(case, resolved, changed.queue)
    return found + check_priority(case, changed.priority)[1]


def _check_replaced(case: Case, record: Edit) -> Report:
    """Report another value for a key that we replaced: no node has that key, and the old labels come back."""
    for pod_set in case.workload.pod_sets:
        added, spec = record.pods.get(pod_set.name), pod_set.spec
        if not added:
            continue
        known = (added.replaced_terms, added.terms, narrow_terms(added.terms, added.excluded))
        is_new = added.replaced_terms and spec.terms not in known
        changed = {each.key for term in spec.terms for each in term.match_expressions} if is_new else set()
        changed |= {
            key
            for key, value in added.replaced_selector.items()
            if spec.node_selector.get(key, value) != value
        }
        if changed := changed & case.policy.catalog.replaced_keys:
            kind = case.workload.kind.name
            text = f"{min(changed)} is translated only at creation; to change it, create this {kind} again"
            return report("AcceleratorConflict", text)
    return CLEAN


def _check_excluded(case: Case, record: Edit, old: GenericJob) -> Report:
    """Report a new need for nodes that we ruled out: what we added stays, so no node would do."""
    before, is_accelerator = {each.name: each for each in old.pod_sets}, case.policy.catalog.is_accelerator
    for now in case.workload.pod_sets:
        added, was = record.pods.get(now.name), before.get(now.name)
        if not added or not was or find_contradiction(was.spec, added.excluded):
            continue
        excluded = list_common(was.spec.terms, added.excluded)
        if key := find_contradiction(now.spec, excluded):
            nodes = f"that {quote(key)} now selects"
        elif (
            excluded and any(map(is_accelerator, now.requests)) and not any(map(is_accelerator, was.requests))
        ):
            nodes = "with an accelerator"
        else:
            continue
        kind = case.workload.kind.name
        text = f"the nodes {nodes} were ruled out at creation; to use them, create this {kind} again"
        return report("AcceleratorConflict", text)
    return CLEAN


def _pick_changed(before: Layer, after: Layer) -> Layer:
    return {
        field: choice
        for field, choice in after.items()
        if field not in before or before[field].value != choice.value
    }
