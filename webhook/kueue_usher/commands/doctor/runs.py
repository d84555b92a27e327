"""Checks for pod groups and other runs that will hang unless somebody acts."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from kueue_usher import keys
from kueue_usher.api.pods import Pod
from kueue_usher.cluster.snapshot import need
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, fault, warning
from kueue_usher.diagnosis.stalls import Hang, list_stalls
from kueue_usher.text import quote

# Kueue makes the Workload of such a group without waiting for all of its pods.
_EARLY_SIGNS = {
    keys.PREBUILT_LABEL,
    keys.SUSPENDING_PARENT_ANNOTATION,
    keys.FAST_ADMISSION_ANNOTATION,
}


def check_pod_groups(facts: Checkup) -> Iterator[Diagnosis]:
    opted_in = {scope.namespace.key for scope in facts.list_opted_in()}
    groups: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in need(facts.grouped_pods):
        meta = pod.metadata
        if meta.namespace in opted_in and not meta.deletion_timestamp and pod.status.phase != "Failed":
            groups[meta.namespace, meta.labels[keys.GROUP_LABEL]].append(pod)
    for (namespace, name), pods in groups.items():
        meta = pods[0].metadata
        size = meta.annotations.get(keys.GROUP_COUNT_ANNOTATION, "")
        if not size.isdecimal() or len(size) > 10 or len(pods) >= int(size):
            continue
        if all(_is_stuck(facts, pod) for pod in pods):
            fix = (
                "run `sky down` and launch again: Services left by a larger launch make the size too large"
                if keys.SKYPILOT_CLUSTER_LABEL in meta.labels
                else f"create the rest, or: kubectl -n {namespace} delete pods -l {keys.GROUP_LABEL}={name}"
            )
            yield fault(
                f"pod group {quote(name)} has only {len(pods)} of its {size} pods, so it cannot start",
                fix,
                f"namespace/{namespace}",
            )


def _is_stuck(facts: Checkup, pod: Pod) -> bool:
    meta = pod.metadata
    created = datetime.fromisoformat(meta.creation_timestamp) if meta.creation_timestamp else facts.now
    return (
        pod.is_gated
        and _EARLY_SIGNS.isdisjoint(meta.labels | meta.annotations)
        and facts.now - created >= facts.patience
    )


def check_stuck_runs(facts: Checkup) -> Iterator[Diagnosis]:
    policy, view = need(facts.policy), facts.need_view("Namespace", "LocalQueue", "ClusterQueue")
    for stall in list_stalls(view, policy, facts.list_unfinished(), need(facts.queued_pods)):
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
