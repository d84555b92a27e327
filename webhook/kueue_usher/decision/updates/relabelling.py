"""A change of our `queue` or `priority` key on queued work. Kueue's label follows, if Kueue would heed it."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Json, decode
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import NO_EDIT, NO_POD_EDIT, Edit, read_record, write_record
from kueue_usher.decision.placement.pods import describe_pods
from kueue_usher.decision.placement.queues import QueuePlan, plan_queue
from kueue_usher.decision.placement.routing import check_handover
from kueue_usher.decision.placement.trainjob import add_runtime_pods
from kueue_usher.decision.podgroups.siblings import read_size
from kueue_usher.decision.report import CLEAN, Report, warn
from kueue_usher.decision.settings.limits import check_overrides
from kueue_usher.decision.settings.resolve import OwnOverrides, Resolved, resolve
from kueue_usher.decision.validation.checks import check_class
from kueue_usher.jobs.job import GenericJob
from kueue_usher.policy.personal import find_shared, is_personal
from kueue_usher.policy.settings import Choice, Choices, Layer, Level
from kueue_usher.text import quote

LABELS = {"queue": keys.QUEUE_LABEL, "priority": keys.PRIORITY_LABEL}


def _read_label(job: GenericJob, key: str) -> str | None:
    value = job.meta.labels.get(key)
    return value and find_shared(value)


def pick_news(old: GenericJob, was: OwnOverrides, written: OwnOverrides) -> Layer:
    """Return what an update asks for that the object does not have already."""
    record = read_record(old.meta)
    # Kueue reads its keys only as the object's labels. One that we copied there from elsewhere is like ours.
    copied = {
        field: choice
        for field, choice in written.kueue.layer.items()
        if field in LABELS and record and record.sources.get(field) == choice.source
    }
    return {
        field: choice
        for field, choice in (written.ours.layer | copied).items()
        if field not in was.ours.layer
        or was.ours.layer[field].value != choice.value
        or (field in LABELS and _read_label(old, LABELS[field]) != choice.value)
    }


def follow_keys(
    case: Case, resolved: Resolved, old: GenericJob, changed: Layer, edit: Edit | None
) -> tuple[Edit | None, Report]:
    """Add the new labels, and their record, to `edit`, which holds what this update gets back."""
    found = CLEAN
    labels: dict[str, str] = {}
    sources: dict[str, str] = {}
    for field, key in LABELS.items():
        if not (choice := changed.get(field)):
            continue
        # It stands for Kueue's label, so the limits hold even for work that has opted out since.
        refusal = check_overrides(resolved, Choices(**{field: choice._replace(level=Level.KUEUE)}))
        found += refusal
        if refusal.problems or choice.value == _read_label(old, key):
            continue
        if obstacle := _find_obstacle(case, resolved, old, field, choice):
            is_heeded = choice.value == _read_label(case.workload, key)
            found += CLEAN if is_heeded else _warn_of_no_effect(choice, obstacle)
            continue
        if field == "queue":
            # Kueue's Workload has the pods as they were stored, so what an update drops still counts.
            can_follow, checked = _check_move(replace(case, workload=old) if edit else case, old, choice)
        else:
            checked = check_class(case, choice)
            can_follow = not checked.problems
            checked += _warn_of_default_class(old) if can_follow else CLEAN
        found += checked
        if can_follow:
            labels[key], sources[field] = choice.value, choice.source
    if not labels or not (record := read_record(old.meta)):
        return edit, found
    why = "" if "queue" in sources else record.why
    record = replace(record, labels=record.labels | labels, sources=record.sources | sources, why=why)
    edit = (edit or NO_EDIT).annotate({keys.DECISION_ANNOTATION: write_record(record)})
    return replace(edit, labels=edit.labels | labels), found + _warn_of_group(old)


def _find_obstacle(case: Case, resolved: Resolved, old: GenericJob, field: str, choice: Choice[str]) -> str:
    """Say why Kueue's label stays as it is, and what to do instead."""
    new, key, record = case.workload, LABELS[field], read_record(old.meta)
    again, before = f"create this {new.kind.name} again", old.meta.labels.get(key)
    if not record or not old.meta.labels.get(keys.QUEUE_LABEL):
        return f"kueue-usher did not queue it; {again}"
    if resolved.choices.mode.value == "audit":
        return f"audit mode changes nothing; set the label {key} instead"
    is_theirs = before != record.labels.get(key) or record.sources.get(field) == f"label {key}"
    if is_theirs or _read_label(new, key) not in (None, _read_label(old, key), choice.value):
        return f"the label {key} outranks it; change that instead"
    if not is_waiting(old, new) and (field == "queue" or not before or _has_replicas(old)):
        return f"it has started, and Kueue allows this only while it waits; {again}"
    if field == "priority" and not before and old.priority_class_name:
        return f"Kueue has taken the priority from the pods' priorityClassName, and keeps to that; {again}"
    if field == "priority" and old.kind.name == "StatefulSet":
        return f"Kueue reads a StatefulSet's priority only once; {again}"
    # It would keep its turn, so a run that it preempts could restart ahead of it, again and again.
    if field == "priority" and read_size(old.meta) > 1 and is_personal(old.meta.labels[keys.QUEUE_LABEL]):
        return "a pod group cannot change its turn in the queue; create the group again"
    return ""


def is_waiting(old: GenericJob, new: GenericJob) -> bool:
    """As Kueue's validating webhooks have it."""
    if _has_replicas(old):
        return not (decode(old.data, Json).get("status") or {}).get("readyReplicas")
    return old.is_suspended and new.is_suspended


def _has_replicas(workload: GenericJob) -> bool:
    """Kueue queues such a server's pods, and copies its labels to their template, which replaces them."""
    kind = workload.kind
    return kind.is_serving and not (kind.layout and kind.layout.suspend)


def _check_move(case: Case, old: GenericJob, queue: Choice[str]) -> tuple[bool, Report]:
    """Judge the pods as they are. Kueue would not copy a new affinity to the Workload that it has made."""
    case, runtime = add_runtime_pods(case)
    resolved, workload = resolve(case), case.workload
    assert isinstance(resolved, Resolved)
    copies = (read_size(old.meta) or 1) if workload.is_pod and "skypilot" in workload.submitters else 1
    pods = describe_pods(case, resolved.steerings, copies)
    plan = plan_queue(case, resolved, queue, pods)
    found = runtime + plan.report
    if not plan.cluster_queue:
        return True, found
    if plan.is_remote:
        found += check_handover(case, plan)
    present = plan_queue(case, resolved, queue._replace(value=case.queue), pods)
    if obstacle := _compare_plans(workload, present, plan):
        text = f"queue {quote(queue.value)} {obstacle}; create this {workload.kind.name} again"
        return False, found.drop_problems() + _warn_of_no_effect(queue, text)
    return True, found


def _compare_plans(workload: GenericJob, present: QueuePlan, wanted: QueuePlan) -> str:
    is_dispatched = workload.spec.managed_by == keys.MULTIKUEUE_CONTROLLER
    if wanted.is_remote != (is_dispatched or present.is_remote):
        where = "another" if wanted.is_remote else "this"
        return f"runs work on {where} cluster, which is settled at creation"
    for before, after in zip(present.pods, wanted.pods, strict=True):
        if after.edit not in (before.edit, NO_POD_EDIT):
            return "has other flavors, and the pods' placement is settled at creation"
    return ""


def _warn_of_no_effect(choice: Choice[str], why: str) -> Report:
    return warn("KeyIgnored", f"the {choice.source} has no effect: {why}")


def _warn_of_default_class(old: GenericJob) -> Report:
    """A pod names the cluster's default PriorityClass, and a server's are replaced. A template shows none."""
    if keys.PRIORITY_LABEL in old.meta.labels or old.is_pod or old.kind.is_on_request:
        return CLEAN
    text = (
        f"this {old.kind.name} had no priority, so if the cluster has a default PriorityClass, Kueue keeps "
        "to that; if the priority of its Workload does not change, create it again"
    )
    return warn("KeyIgnored", text)


def _warn_of_group(pod: GenericJob) -> Report:
    if read_size(pod.meta) < 2:
        return CLEAN
    selector = f"{keys.GROUP_LABEL}={pod.meta.labels[keys.GROUP_LABEL]}"
    text = f"Kueue reads this from any one pod of the group, so change it on all of them, with -l {selector}"
    return warn("GroupMismatch", text)
