"""`perUser`: all other steps decide on the shared queue, and this one puts the user's own in the label."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.edit import NO_EDIT, Edit, read_record, write_record
from kueue_usher.decision.placement.queues import find_local_queue
from kueue_usher.decision.placement.syncing import is_synced
from kueue_usher.decision.podgroups.siblings import read_size
from kueue_usher.decision.report import CLEAN, Report, warn
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.decision.submitter import name_submitter
from kueue_usher.decision.updates.relabelling import is_waiting
from kueue_usher.jobs.job import GenericJob
from kueue_usher.policy.personal import MAX_QUEUES, MAX_SHARED_NAME, find_shared, is_personal, name_personal
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.text import quote


def give_turn(draft: Draft, edit: Edit) -> tuple[Edit, Report]:
    """A label that names anyone's own queue stands for the shared one, so it gains nothing."""
    case, queue, priority = draft.case, draft.plan.queue, draft.given.priority
    written = case.workload.meta.labels.get(keys.QUEUE_LABEL)
    orphan = case.group.orphan.spec.queue_name if case.group and case.group.orphan else ""
    if written is not None and find_shared(written) != queue.value:
        return edit, CLEAN  # The label is invalid, and has been reported.
    if find_shared(orphan) == queue.value:
        name, found = orphan, CLEAN
    elif not case.policy.has_per_user:
        name, found = queue.value, CLEAN
    elif written == queue.value and is_synced(case.workload) and case.user.username.startswith("system:"):
        return edit, CLEAN  # Argo CD would put its label back for ever.
    else:
        user, _ = name_submitter(case)
        name, found = _name_queue(case, draft.resolved, queue.value, user, priority.value if priority else "")
    if name == edit.labels.get(keys.QUEUE_LABEL, written):
        return edit, found
    labels, sources = edit.labels | {keys.QUEUE_LABEL: name}, edit.sources | {"queue": queue.source}
    return replace(edit, labels=labels, sources=sources), found


def keep_turn(case: Case, resolved: Resolved, old: GenericJob, edit: Edit | None) -> Edit | None:
    """A run stays in its user's queue, whoever updates it. While it waits, it follows its priority."""
    new, lacking = case.workload, edit or NO_EDIT
    labels = new.meta.labels | lacking.labels
    before, after = (each.get(keys.QUEUE_LABEL) for each in (old.meta.labels, labels))
    if not after:
        return edit
    priority, record, name = labels.get(keys.PRIORITY_LABEL, ""), read_record(old.meta), before
    is_bumped = case.policy.has_per_user and priority != old.meta.labels.get(keys.PRIORITY_LABEL, "")
    if not before:  # Work that was outside the queues has no user on record.
        name = find_shared(after)
    # A group's pods are updated one by one, and Kueue starts none while their queues differ.
    elif find_shared(after) != case.queue or (is_bumped and is_waiting(old, new) and read_size(old.meta) < 2):
        name, _ = _name_queue(case, resolved, find_shared(after), record.user if record else "", priority)
    if name == after:
        return edit
    label = {keys.QUEUE_LABEL: name}
    if name != before and (
        record := read_record(replace(old.meta, annotations=lacking.annotations)) or record
    ):
        noted = replace(record, labels=record.labels | label)
        lacking = lacking.annotate({keys.DECISION_ANNOTATION: write_record(noted)})
    return replace(lacking, labels=lacking.labels | label)


def _name_queue(case: Case, resolved: Resolved, shared: str, user: str, priority: str) -> tuple[str, Report]:
    policy, view, choices = case.policy, case.view, resolved.choices
    if shared not in policy.list_per_user(resolved.scope) or len(shared) > MAX_SHARED_NAME:
        return shared, CLEAN
    local, _ = find_local_queue(case, resolved, shared)
    target = view.cluster_queues.get(local.spec.cluster_queue) if local else None
    # An audit makes no queue, and a worker cluster would lack it.
    is_audit = choices.mode.value == "audit" or policy.is_audited(resolved.scope)
    if not local or is_audit or (target and is_multikueue(view, target)):
        return shared, CLEAN
    # A server's pods are made by a controller, so servers take one turn together.
    owner = "" if case.is_server(choices.allow_opt_out) else user
    name = name_personal(case.namespace, shared, owner, priority)
    prefix = f"{case.namespace}/"
    if prefix + name not in view.local_queues:
        known = (*view.local_queues, *case.ledger.list_awaited(case.now))
        given = {key for key in known if key.startswith(prefix) and is_personal(key)}
        if len(given) >= MAX_QUEUES and prefix + name not in given:
            text = f"this namespace has {len(given)} queues for users, so this run shares {quote(shared)}"
            return shared, warn("QueueShared", f"{text}; ask an admin to delete the idle ones")
    return name, CLEAN


def find_unmade_queue(case: Case, edit: Edit) -> str:
    """Return the user's queue that this run was given, if it does not exist yet."""
    name = edit.labels.get(keys.QUEUE_LABEL) or case.workload.meta.labels.get(keys.QUEUE_LABEL, "")
    return name if is_personal(name) and f"{case.namespace}/{name}" not in case.view.local_queues else ""
