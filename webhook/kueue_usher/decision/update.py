"""The decision on an update: no default is applied anew. What we added comes back, and the limits hold."""

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.create import decide_create
from kueue_usher.decision.edit import NO_EDIT, read_record
from kueue_usher.decision.result import Decision
from kueue_usher.decision.settings.overrides import read_overrides, read_written
from kueue_usher.decision.settings.resolve import resolve
from kueue_usher.decision.submitter import keep_submitter, record_submitter
from kueue_usher.decision.updates.checks import Update, check_update
from kueue_usher.decision.updates.relabelling import follow_keys, pick_news
from kueue_usher.decision.updates.restore import restore_additions
from kueue_usher.decision.validation.escapes import check_escaping_update
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.signs import find_skip_reason


def decide_update(case: Case, old: GenericJob) -> Decision:
    # Labelling a server replaces its pods with queued ones, which need steering like any other.
    is_labelled_now = keys.QUEUE_LABEL in case.workload.meta.labels.keys() - old.meta.labels.keys()
    if old.kind.is_on_request and old.kind.framework and is_labelled_now:
        return record_submitter(case, decide_create(case))
    resolved = resolve(case)
    if isinstance(resolved, Decision):
        return resolved
    new, choices, config = case.workload, resolved.choices, case.view.kueue_config
    skip_reason = find_skip_reason(old, config, is_update=True)
    if skip_reason and case.is_trusted(choices.allow_opt_out):
        return resolved.leave(skip_reason)
    escaping = check_escaping_update(case, resolved, old)
    if not new.kind.framework:
        return resolved.leave(found=escaping)

    record = read_record(old.meta)
    lost, restored = restore_additions(record, old, new) if record else (NO_EDIT, {})
    lost = lost.annotate(keep_submitter(old.meta, new.meta))
    was, written = read_overrides(old), read_written(old, new)
    changed = pick_news(old, was, written)
    edit, found = follow_keys(case, resolved, old, changed, lost if restored else lost.or_none())
    update = Update(
        case, resolved, old, record or NO_EDIT, was, written, changed, edit or NO_EDIT, restored, found
    )
    return Decision(check_update(update) + escaping, choices, resolved.layers, edit, restored, mends=True)
