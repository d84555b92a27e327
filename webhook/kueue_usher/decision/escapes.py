"""Work that Kueue would let past its quota although it has a queue, and how it is kept within it.

Kueue takes whatever a queued pod owns to be part of that pod, and never holds it back. But it does queue
a pod that is marked as it marks a Deployment's, whoever owns it.
"""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import FORMAT_VERSION, NO_POD_EDIT, Edit
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, report, warn
from kueue_usher.decision.siblings import SHARED_LABELS
from kueue_usher.objects.view import OWNING_POD, Ref
from kueue_usher.policy.settings import Choices
from kueue_usher.text import quote
from kueue_usher.workloads.kinds import JOB, PARENT_KINDS, POD
from kueue_usher.workloads.signs import find_owning_pod

_MARK_LABELS = {keys.KUEUE_MANAGED_LABEL: "true"}
_MARK_ANNOTATIONS = {keys.SUSPENDING_PARENT_ANNOTATION: POD.framework}
_NO_EDIT = Edit(FORMAT_VERSION)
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
    kind, config = case.workload.kind, case.view.kueue_config
    if not config or kind.group not in ("kubeflow.org", "ray.io") or case.workload.is_serving:
        return False
    return not config.integrates(kind.framework) and config.integrates(POD.framework)


def prevent_escape(
    case: Case, given: Choices, edit: Edit | None, *, is_remote: bool = False
) -> tuple[Edit | None, Report]:
    workload, owner = case.workload, case.workload.owner
    if is_queued_by_pods(case) and not is_remote:
        return _queue_pods(case, given, edit, {}, {}), CLEAN
    if not owner:
        return edit, CLEAN
    if owner.group_kind in PARENT_KINDS and not given.group:
        text = (
            f"Kueue does not queue a {owner.kind} of {quote(owner.api_version)}, so its pods are queued "
            f"{_ONE_BY_ONE}; use the version that Kueue integrates"
        )
        return edit, warn("QueuedAlone", text)
    if not find_owning_pod(workload):
        return edit, CLEAN

    ref = Ref(OWNING_POD, f"{case.namespace}/{owner.name}")
    is_queued = _is_owner_queued(case, ref)
    if is_queued is False:
        return edit, doubt(ref)
    if workload.is_pod:
        # The marks do no harm under an owner that turns out not to be queued.
        is_counted = is_queued is None and keys.PODSET_LABEL in workload.meta.labels
        return edit if is_counted else _mark_pod(case, edit or _NO_EDIT), doubt(ref)
    cause = f"Kueue does not queue a {workload.kind.name} whose owner, pod {quote(owner.name)}, is queued"
    fix = "to queue it whole, remove controller: true from its owner reference"
    if is_queued is None:
        return edit, warn("OwnerQueued", f"{cause}, and that pod cannot be looked up now; {fix}")
    if workload.kind is JOB and _has_pod_integration(case) and not is_remote:
        edit = _queue_pods(case, given, edit, _MARK_LABELS, _MARK_ANNOTATIONS)
        return edit, warn("OwnerQueued", f"{cause}, so its pods are queued {_ONE_BY_ONE}; {fix}")
    severity = Severity.PROBLEM if given.allow_opt_out.value else Severity.FORBIDDEN
    return edit, report("OwnerQueued", f"{cause}, so it would run past its quota; {fix}", severity)


def _has_pod_integration(case: Case) -> bool:
    return not case.view.kueue_config or case.view.kueue_config.integrates(POD.framework)


def _is_owner_queued(case: Case, ref: Ref) -> bool | None:
    """Whether the owning pod is queued, by itself or as part of a job. None: it could not be read."""
    view, owner = case.view, case.workload.owner
    pod = view.owning_pods.get(ref.key)
    if not pod or not owner or pod.uid not in ("", owner.uid):
        return None if ref in case.unread else False
    if keys.PODSET_LABEL in pod.labels or keys.WORKLOAD_ANNOTATION in pod.annotations:
        return True
    takes_all = view.kueue_config and view.kueue_config.manage_jobs_without_queue_name
    return _has_pod_integration(case) and bool(pod.labels.get(keys.QUEUE_LABEL) or takes_all)


def _mark_pod(case: Case, edit: Edit) -> Edit:
    labels = {} if keys.KUEUE_MANAGED_LABEL in case.workload.meta.labels else _MARK_LABELS
    return replace(edit, labels=edit.labels | labels, annotations=edit.annotations | _MARK_ANNOTATIONS)


def _queue_pods(
    case: Case, given: Choices, edit: Edit | None, labels: dict[str, str], annotations: dict[str, str]
) -> Edit | None:
    """Give the pod templates the object's settings, so that each pod is a Workload with no call to us."""
    edit = edit or _NO_EDIT
    settings = {
        key: str(choice.value) for field, key in SHARED_LABELS.items() if (choice := given.find(field))
    }
    pods = dict(edit.pods)
    for pod_set in case.workload.pod_sets:
        added, meta = pods.get(pod_set.name, NO_POD_EDIT), pod_set.meta
        added = replace(
            added,
            labels=added.labels | _pick_lacking(settings | labels, meta.labels),
            annotations=added.annotations | _pick_lacking(annotations, meta.annotations),
        )
        if added != NO_POD_EDIT:
            pods[pod_set.name] = added
    edit = replace(edit, pods=pods)
    return edit if edit.adds_anything() else None


def _pick_lacking(wanted: dict[str, str], present: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in wanted.items() if key not in present}
