"""A run that comes back as new pods gets only what is left of its time limit.

SkyPilot makes a managed job's pods again whenever they are lost, and Flyte a task's, unasked. Kueue
takes each return for a new Workload, and would give it the whole limit.
"""

from datetime import datetime

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Model, Object
from kueue_usher.api.workloads import TimedCondition
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.report import CLEAN, Report, Severity, report
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.policy.scalars import format_duration, read_count
from kueue_usher.policy.settings import Level

# The chart's entry `stop.kueue-usher.io` picks pods by these too.
_MANAGED_JOB_ANNOTATION, _FLYTE_TASK, _FLYTE_NODE_LABEL = "skypilot-managed-job-id", "TaskAction", "node-id"
_STOPS = ("TerminationTarget", "DisruptionTarget")  # By Kueue, and by Kubernetes.
_AT_LIMIT = "exceeding the maximum execution time"


class _Status(Model, frozen=True):
    start_time: datetime | None = None
    conditions: tuple[TimedCondition, ...] = ()


class StoppedPod(Object, frozen=True):
    status: _Status = _Status()


def name_returning_run(pod: Meta) -> str:
    """Return what stays the same when a run comes back, or nothing for a pod that does not."""
    if _MANAGED_JOB_ANNOTATION in pod.annotations:
        return pod.labels.get(keys.SKYPILOT_CLUSTER_LABEL, "")
    if node := pod.labels.get(_FLYTE_NODE_LABEL):
        # Flyte 1 names a pod <execution>-<node>-<attempt>, but hashes a long name and adds to an array's.
        stem = pod.name.rpartition("-")[0]
        if len(stem) < 64 and stem.endswith(f"-{node}") and "execution-id" in pod.labels:
            return stem
    return next((each.uid for each in pod.owner_references if each.kind == _FLYTE_TASK), "")


def measure_remainder(pod: StoppedPod) -> int | None:
    """Return the seconds of its limit that a pod did not use. None: it had no limit, or was not stopped."""
    limit, status = read_count(pod.metadata.labels.get(keys.MAX_TIME_LABEL)), pod.status
    stop = next((each for each in status.conditions if each.type in _STOPS and each.status == "True"), None)
    if not limit or not stop:
        return None
    if _AT_LIMIT in stop.message:  # Kueue counts from the admission, which may be long before the start.
        return 0
    start, end = status.start_time, stop.last_transition_time
    return max(limit - int((end - start).total_seconds()), 0) if start and end and end > start else limit


def shorten_run_time(case: Case, resolved: Resolved) -> Resolved:
    """Kueue's own label is not ours to change."""
    limit = resolved.choices.max_run_time
    if not limit or limit.level is Level.KUEUE or not 0 < (left := _find_remainder(case) or 0) < limit.value:
        return resolved
    shorter = limit._replace(value=left, source=f"{limit.source}, less the time that it has run")
    return resolved._replace(choices=replace(resolved.choices, max_run_time=shorter))


def check_remainder(draft: Draft) -> Report:
    """Flyte takes this refusal as final. SkyPilot takes none so, but its job holds nothing while it tries."""
    if not (limit := draft.given.max_run_time) or _find_remainder(draft.case) != 0:
        return CLEAN
    job = read_count(draft.case.workload.meta.annotations.get(_MANAGED_JOB_ANNOTATION))
    cancel = f"run sky jobs cancel {job}, and " if job else ""
    text = (
        f"this run has used up its time limit of {format_duration(limit.value)}, and will not start again; "
        f"{cancel}submit it again with a longer {keys.PREFIX}max-run-time"
    )
    return report("TimeLimitExceeded", text, Severity.REFUSAL)


def _find_remainder(case: Case) -> int | None:
    if not (known := case.view.remainders.get(case.namespace)):
        return None
    seconds, expires = known.get(name_returning_run(case.workload.meta), (0, 0))
    return seconds if expires > case.now else None
