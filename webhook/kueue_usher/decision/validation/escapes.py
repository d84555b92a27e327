"""Work that Kueue would let past its quota although it has a queue, and how it is kept within it.

Kueue takes whatever a queued pod or server owns to be part of it, and never holds it back. But it does queue
a pod that is marked as it marks a Deployment's, whoever owns it.
"""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.view import OWNING_POD, Ref
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.edit import NO_POD_EDIT, Edit, pick_lacking
from kueue_usher.decision.podgroups.siblings import SHARED_LABELS
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, report, warn
from kueue_usher.decision.settings.limits import check_pod_labels, refuse_unqueueing
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.decision.settings.skipping import count_devices, must_be_queued
from kueue_usher.jobs.appwrapper import list_uncounted
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import APP_WRAPPER, JOB, PARENT_KINDS, POD, SPARK_APPLICATION
from kueue_usher.jobs.signs import find_owning_pod
from kueue_usher.policy.settings import Choices
from kueue_usher.text import quote

_MARK_LABELS = {keys.KUEUE_MANAGED_LABEL: "true"}
_MARK_ANNOTATIONS = {keys.SUSPENDING_PARENT_ANNOTATION: POD.framework}
_ONE_BY_ONE = "one by one, and some may hold quota while the rest wait"


def is_counted_with_owner(case: Case) -> bool:
    """The Workload of a SparkApplication has its executors in it, and their owner is its driver."""
    owner = find_owning_pod(case.workload)
    driver = owner and case.view.owning_pods.get(f"{case.namespace}/{owner.name}")
    if not driver or not case.workload.is_pod:
        return False
    labels = driver.labels
    is_part = keys.PODSET_LABEL in labels and keys.KUEUE_MANAGED_LABEL not in labels
    return is_part and any(each.kind == "SparkApplication" for each in driver.owner_references)


def is_queued_by_pods(case: Case) -> bool:
    """For a kind whose integration is off: whether Kueue can still queue the pods of its templates."""
    kind = case.workload.kind
    is_batch = kind.group in ("kubeflow.org", "ray.io", SPARK_APPLICATION.group) and not kind.is_serving
    return is_batch and not case.integrates(kind) and case.integrates(POD)


def prevent_escape(draft: Draft, edit: Edit) -> tuple[Edit, Report]:
    case, given, is_remote = draft.case, draft.given, draft.plan.is_remote
    workload, owner = case.workload, case.workload.owner
    if is_queued_by_pods(case) and not is_remote:
        is_spark = workload.kind is SPARK_APPLICATION
        return _queue_spark_pods(draft, edit) if is_spark else _queue_pods(draft, edit, {}, {})
    if not owner:
        return edit, CLEAN
    if owner.group_kind in PARENT_KINDS and not given.group:
        text = (
            f"Kueue does not queue a {owner.kind} of {quote(owner.api_version)}, so its pods are queued "
            f"{_ONE_BY_ONE}; use the version that Kueue integrates"
        )
        return edit, warn("QueuedAlone", text)
    if owner.group_kind[0] == "apps" and not case.is_trusted(given.allow_opt_out):
        if workload.is_pod:
            return _mark_pod(case, edit), CLEAN
        return edit, _refuse_owner(case, given)
    if not find_owning_pod(workload):
        return edit, CLEAN

    ref = Ref(OWNING_POD, f"{case.namespace}/{owner.name}")
    is_queued = _is_owner_queued(case, ref)
    if is_queued is False:
        return edit, doubt(ref)
    if workload.is_pod:
        # The marks do no harm under an owner that turns out not to be queued.
        is_counted = is_queued is None and keys.PODSET_LABEL in workload.meta.labels
        return edit if is_counted else _mark_pod(case, edit), doubt(ref)
    cause = f"Kueue does not queue a {workload.kind.name} whose owner, pod {quote(owner.name)}, is queued"
    fix = "to queue it whole, remove controller: true from its owner reference"
    if is_queued is None:
        return edit, warn("OwnerQueued", f"{cause}, and that pod cannot be looked up now; {fix}")
    if workload.kind is JOB and case.integrates(POD) and not is_remote:
        edit, found = _queue_pods(draft, edit, _MARK_LABELS, _MARK_ANNOTATIONS)
        return edit, found + warn("OwnerQueued", f"{cause}, so its pods are queued {_ONE_BY_ONE}; {fix}")
    text = f"{cause}, so it would run past its quota; {fix}"
    return edit, report("OwnerQueued", text, _weigh_escape(given))


def check_escaping_update(case: Case, resolved: Resolved, old: GenericJob) -> Report:
    """Refuse an update that takes work out of Kueue's hands, or gives unqueued pods more accelerators."""
    new, choices, is_queued = case.workload, resolved.choices, keys.QUEUE_LABEL in old.meta.labels
    if case.is_trusted(choices.allow_opt_out):
        return CLEAN
    owner = new.owner if new.owner != old.owner else None
    if is_queued and owner and (owner.group_kind[0] == "apps" or owner.group_kind == ("", "Pod")):
        return _refuse_owner(case, choices)
    if is_queued and new.kind.framework and not new.is_pod:
        return CLEAN
    if lost := _list_marks(old) - _list_marks(new):
        return refuse_unqueueing(choices, f"this update drops Kueue's {min(lost)}", "keep it")
    if must_be_queued(case, resolved) and count_devices(case, new) - count_devices(case, old):
        text = "this update gives unqueued pods more accelerators"
        return refuse_unqueueing(choices, text, f"create this {new.kind.name} again")
    return CLEAN


def _list_marks(workload: GenericJob) -> set[str]:
    """Name what makes Kueue hold its pods back, and count them."""
    marks = set()
    for each in workload.pod_sets:
        if each.spec.is_gated:
            marks.add(f"scheduling gate {keys.ADMISSION_GATE}")
        if each.meta.labels.get(keys.KUEUE_MANAGED_LABEL) == "true":
            marks.add(f"label {keys.KUEUE_MANAGED_LABEL}")
        if keys.SUSPENDING_PARENT_ANNOTATION in each.meta.annotations and not workload.is_pod:
            marks.add(f"annotation {keys.SUSPENDING_PARENT_ANNOTATION}")
    return marks


def _refuse_owner(case: Case, choices: Choices) -> Report:
    text = f"Kueue may take this {case.workload.kind.name} for part of its owner, and not count it"
    return refuse_unqueueing(choices, text, "remove controller: true from its owner reference")


def check_wrapped(draft: Draft) -> Report:
    """Report an AppWrapper's component whose pods Kueue counts neither there nor when it is created."""
    case, choices = draft.case, draft.given
    if case.workload.kind is not APP_WRAPPER or not choices.enabled.value or not case.integrates(APP_WRAPPER):
        return CLEAN
    for group, kind in list_uncounted(case.workload.data):
        if (group, kind) in PARENT_KINDS or (group, kind) in case.policy.external_kinds:
            text = (
                f"Kueue finds no pods in the {kind} in this AppWrapper, so they would run past its quota; "
                f"declare podSets for that component, or submit the {kind} by itself"
            )
            return report("PodsUncounted", text, _weigh_escape(choices))
    return CLEAN


def check_uncounted(draft: Draft) -> Report:
    """Report what an operator gives the pods, and Kueue's integration does not read."""
    case, found = draft.case, CLEAN
    for pod_set in case.workload.pod_sets:
        for name, fix in pod_set.uncounted.items() if case.integrates(case.workload.kind) else ():
            text = f"Kueue does not count the {name} of pod set {quote(pod_set.name)} against its quota"
            is_grave = name == "pods" or case.policy.catalog.is_accelerator(name)
            severity = _weigh_escape(draft.given) if is_grave else Severity.WARNING
            found += report("PodsUncounted", f"{text}; {fix}", severity)
    return found


def _weigh_escape(choices: Choices) -> Severity:
    return Severity.PROBLEM if choices.allow_opt_out.value else Severity.FORBIDDEN


def _is_owner_queued(case: Case, ref: Ref) -> bool | None:
    """Whether the owning pod is queued, by itself or as part of a job. None: it could not be read."""
    view, owner = case.view, case.workload.owner
    pod = view.owning_pods.get(ref.key)
    if not pod or not owner or pod.uid not in ("", owner.uid):
        return None if ref in case.unread else False
    if keys.PODSET_LABEL in pod.labels or keys.WORKLOAD_ANNOTATION in pod.annotations:
        return True
    takes_all = view.config.manage_jobs_without_queue_name
    return case.integrates(POD) and bool(pod.labels.get(keys.QUEUE_LABEL) or takes_all)


def _mark_pod(case: Case, edit: Edit) -> Edit:
    labels = {} if keys.KUEUE_MANAGED_LABEL in case.workload.meta.labels else _MARK_LABELS
    return replace(edit, labels=edit.labels | labels, annotations=edit.annotations | _MARK_ANNOTATIONS)


def _queue_spark_pods(draft: Draft, edit: Edit) -> tuple[Edit, Report]:
    """The marks keep executors from our review, where they would still lack their GPUs.

    A driver would hold quota while they wait for it. But only the driver's end stops it from replacing them.
    """
    queued, found = _queue_pods(draft, edit, _MARK_LABELS, _MARK_ANNOTATIONS)
    pairs = zip(draft.case.workload.pod_sets, draft.plan.pods, strict=True)
    if not (draft.given.max_run_time or any(it.name == "driver" and on.uses_accelerator for it, on in pairs)):
        queued.pods.pop("driver", None)
    return queued, found


def _queue_pods(
    draft: Draft, edit: Edit, labels: dict[str, str], annotations: dict[str, str]
) -> tuple[Edit, Report]:
    """Give the pod templates the object's settings, so that each pod is a Workload with no call to us."""
    case, given = draft.case, draft.given
    settings = {
        key: str(choice.value) for field, key in SHARED_LABELS.items() if (choice := given.find(field))
    }
    pods, found = dict(edit.pods), CLEAN
    for pod_set in case.workload.pod_sets:
        added, meta = pods.get(pod_set.name, NO_POD_EDIT), pod_set.meta
        found += check_pod_labels(case, draft.resolved, settings | meta.labels, settings)
        added = replace(
            added,
            labels=added.labels | pick_lacking(settings | labels, meta.labels),
            annotations=added.annotations | pick_lacking(annotations, meta.annotations),
        )
        if added != NO_POD_EDIT:
            pods[pod_set.name] = added
    return replace(edit, pods=pods), found
