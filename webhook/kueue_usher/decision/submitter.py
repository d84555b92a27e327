"""Who submitted a run, as the decision annotation records it."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import FORMAT_VERSION, NO_EDIT, Edit, read_record, write_record
from kueue_usher.decision.result import Decision
from kueue_usher.decision.validation.checks import is_let_through

MAX_DECLARED = 128
_SERVICE_ACCOUNT = "system:serviceaccount:"
_CRON_JOBS = f"{_SERVICE_ACCOUNT}kube-system:cronjob-controller"  # It repeats what anyone wrote.
_METAFLOW_ON_ARGO = "argo-workflows"  # The user of every flow that Argo runs.


def name_submitter(case: Case) -> tuple[str, bool]:
    """Return the user, and whether that is self-declared. Only a service account may speak for another."""
    user, workload = case.user.username, case.workload
    if user.startswith(_SERVICE_ACCOUNT) and user != _CRON_JOBS:
        for meta in (workload.meta, *(each.meta for each in workload.pod_sets if not workload.is_pod)):
            if declared := find_declared(meta):
                return declared, True
    return user, False


def record_submitter(case: Case, decision: Decision) -> Decision:
    """Add the user and the role to the edit of a new object. A user in its own annotation is overwritten."""
    meta, (user, is_declared) = case.workload.meta, name_submitter(case)
    if edit := decision.edit:
        return replace(decision, edit=replace(edit, role=decision.role, user=user, self_declared=is_declared))
    if not user or not _is_queued(case, decision):
        return decision
    if not (record := read_record(meta)):
        edit = Edit(FORMAT_VERSION, role=decision.role, user=user, self_declared=is_declared)
        return replace(decision, edit=edit)
    if (record.user, record.self_declared) == (user, is_declared):
        return decision
    corrected = write_record(replace(record, user=user, self_declared=is_declared))
    return replace(decision, edit=NO_EDIT.annotate({keys.DECISION_ANNOTATION: corrected}))


def keep_submitter(old: Meta, new: Meta) -> dict[str, str]:
    """Return the annotation that undoes an update's change to the record."""
    before, after = (each.annotations.get(keys.DECISION_ANNOTATION) for each in (old, new))
    if before and read_record(old):
        return {} if after == before else {keys.DECISION_ANNOTATION: before}
    if not after or after == before:
        return {}
    written = read_record(new) or NO_EDIT  # Others might read what we cannot.
    nameless = write_record(replace(written, user="", self_declared=False))
    return {} if nameless == after else {keys.DECISION_ANNOTATION: nameless}


def find_declared(meta: Meta) -> str:
    """Many people may share a service account. An annotation comes first, since a label may be mangled."""
    if own := (meta.annotations.get(keys.USER_KEY) or meta.labels.get(keys.USER_KEY, "")).strip():
        return own[:MAX_DECLARED]
    for entries in (meta.annotations, meta.labels):
        name = entries.get(keys.SKYPILOT_USER_KEY) or entries.get(keys.METAFLOW_USER_KEY)
        if name == _METAFLOW_ON_ARGO:
            name = entries.get(keys.METAFLOW_OWNER_KEY)
        if name:
            return name[:MAX_DECLARED]
    return ""


def _is_queued(case: Case, decision: Decision) -> bool:
    """For an object that lacks nothing: whether it is ours all the same."""
    choices, is_labelled = decision.choices, case.workload.meta.labels.get(keys.QUEUE_LABEL)
    if not choices or not is_labelled or decision.untouched or decision.is_audit:
        return False
    return not is_let_through(case, choices)
