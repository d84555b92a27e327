"""`managedBy`, by which a workload is left to MultiKueue."""

from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.queues import Plan
from kueue_usher.decision.report import CLEAN, Report, report
from kueue_usher.text import quote
from kueue_usher.workloads.kinds import JOB, SPARK_APPLICATION


class Handover(NamedTuple):
    managed_by: str = ""  # The value to add.
    report: Report = CLEAN


NO_HANDOVER = Handover()


def hand_over(case: Case, plan: Plan) -> Handover:
    """Make a workload ready for MultiKueue. Kueue does that too, but not if its cache lacks the queue."""
    workload, config = case.workload, case.view.kueue_config
    if "skypilot" in workload.submitters:
        text = (
            f"queue {quote(plan.queue.value)} (from {plan.queue.describe_source()}) sends pods to another "
            f"cluster, where SkyPilot cannot reach them; use a local queue, and no remote placement"
        )
        return Handover(report=report("RemoteImpossible", text))
    if workload.kind is SPARK_APPLICATION:
        text = f"MultiKueue would reject this kind in queue {quote(plan.queue.value)}; use a local queue"
        return Handover(report=report("RemoteImpossible", text))
    if workload.spec.managed_by not in ("", keys.MULTIKUEUE_CONTROLLER, workload.kind.controller):
        text = (
            f"managedBy is {quote(workload.spec.managed_by)}, so MultiKueue would reject it in queue "
            f"{quote(plan.queue.value)}; remove managedBy, or use a local queue"
        )
        return Handover(report=report("RemoteImpossible", text))
    # For a Job it takes a feature gate, which is off in the releases that serve only v1beta1.
    gates = config.feature_gates if config else {}
    usable = gates.get("MultiKueueBatchJobWithManagedBy", "v1beta2" in case.view.kueue_versions)
    # With Kueue's integration off, nothing would ever run it. Unknown, it may well be off for a newer kind.
    if not config.integrates(workload.kind.framework) if config else workload.kind.integration_is_optional:
        return NO_HANDOVER
    if (
        workload.kind.managed_by_path
        and not workload.spec.managed_by
        and (usable or workload.kind is not JOB)
    ):
        return Handover(keys.MULTIKUEUE_CONTROLLER)
    return NO_HANDOVER


def check_dispatched(case: Case, plan: Plan) -> Report:
    """A local queue would admit work that is left to MultiKueue, and no controller would run it."""
    queue = plan.cluster_queue
    if not queue or any(name not in case.view.admission_checks for name in queue.spec.check_names):
        return CLEAN
    text = (
        f"managedBy is {keys.MULTIKUEUE_CONTROLLER}, but queue {quote(plan.queue.value)} is not "
        "MultiKueue's, so nothing would run it; remove managedBy, or use a remote queue"
    )
    return report("RemoteImpossible", text)
