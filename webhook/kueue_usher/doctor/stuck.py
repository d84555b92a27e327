"""The check for runs that will hang unless somebody acts. The controller warns their users of the same."""

from collections.abc import Iterator

from kueue_usher.doctor.diagnosis import Diagnosis, fault, warning
from kueue_usher.doctor.facts import Facts, need
from kueue_usher.waiting.stalls import Hang, list_stalls


def check_stuck_runs(facts: Facts) -> Iterator[Diagnosis]:
    policy, view = need(facts.policy), facts.need_view("Namespace", "LocalQueue", "ClusterQueue")
    for stall in list_stalls(view, policy, need(facts.workloads), need(facts.queued_pods)):
        # `pod-groups` reports an incomplete group.
        if not stall.is_stuck(facts.now, facts.patience) or stall.cause.reason == "GroupIncomplete":
            continue
        subject = f"{stall.subject.kind.lower()}/{stall.subject.name} -n {stall.namespace}"
        message = stall.cause.message
        if stall.hang is Hang.NEVER_STARTS:
            yield fault(
                f"a run can never start. {message}", "change the run or its queue, or delete it", subject
            )
        elif stall.hang is Hang.NO_WORKLOAD:
            yield fault(f"a run has no Workload. {message}", "read the log of Kueue's controller", subject)
        else:
            fix = "mend what keeps its pods from running, or delete it to free the quota"
            yield warning(f"a run holds quota and has no running pod. {message}", fix, subject)
