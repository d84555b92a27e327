"""Which Workload each pod belongs to."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from kueue_usher import keys
from kueue_usher.objects.meta import Owner
from kueue_usher.objects.pod_status import Pod
from kueue_usher.objects.workloads import Workload
from kueue_usher.waiting.pods import read_group


def match_pods(
    workloads: Iterable[Workload],
    pods: Iterable[Pod],
    list_owners: Callable[[Pod], Iterable[Owner]] = lambda pod: pod.metadata.owner_references,
) -> tuple[dict[str, list[Pod]], list[Pod]]:
    """Return the pods of each Workload, by its key, and the pods that have none."""
    # Of the Workloads that one object has had, the last is that which has not finished, or else the newest.
    by_age = sorted(workloads, key=lambda it: (not _has_finished(it), it.metadata.creation_timestamp or ""))
    by_key = {each.key: each for each in by_age}
    by_owner = {owner.uid: each for each in by_age for owner in each.metadata.owner_references}
    members, strays = defaultdict(list), []
    for pod in pods:
        meta, group = pod.metadata, read_group(pod)
        marks = meta.labels | meta.annotations
        names = (marks.get(keys.WORKLOAD_ANNOTATION), marks.get(keys.PREBUILT_LABEL), group)
        # A group that is not complete yet does not belong to the Workload of its siblings.
        owners = () if group and keys.KUEUE_MANAGED_LABEL in meta.labels else list_owners(pod)
        uids = (meta.uid, *(each.uid for each in owners))
        named = (by_key.get(f"{meta.namespace}/{each}") for each in names if each)
        if workload := min(filter(None, (*named, *map(by_owner.get, uids))), key=_has_finished, default=None):
            members[workload.key].append(pod)
        else:
            strays.append(pod)
    return members, strays


def _has_finished(workload: Workload) -> bool:
    return bool(workload.find_condition("Finished"))
