"""The check for pod groups that Kueue will wait on for ever."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from kueue_usher import keys
from kueue_usher.doctor.diagnosis import Diagnosis, fault
from kueue_usher.doctor.facts import Facts, need
from kueue_usher.doctor.objects import Pod
from kueue_usher.text import quote

# Kueue makes the Workload of such a group without waiting for all of its pods.
_EARLY_SIGNS = {
    keys.PREBUILT_LABEL,
    keys.SUSPENDING_PARENT_ANNOTATION,
    keys.FAST_ADMISSION_ANNOTATION,
}


def check_pod_groups(facts: Facts) -> Iterator[Diagnosis]:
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


def is_gated(pod: Pod) -> bool:
    return {"name": keys.ADMISSION_GATE} in pod.spec.scheduling_gates


def _is_stuck(facts: Facts, pod: Pod) -> bool:
    meta = pod.metadata
    created = datetime.fromisoformat(meta.creation_timestamp) if meta.creation_timestamp else facts.now
    return (
        is_gated(pod)
        and _EARLY_SIGNS.isdisjoint(meta.labels | meta.annotations)
        and facts.now - created >= facts.patience
    )
