"""The pods that hold accelerators, each within the quota of a Workload or else unqueued."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from kueue_usher.api.pods import Pod
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis.pods import group_by_requests, is_indirect, match_pods, may_be_anyones
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.scheduler.usage import holds_quota, read_held

Standing = Literal["Admitted", "NotQueued", "Orphaned", "OverQuota", "Stopping"]

OVERDUE = timedelta(minutes=1)
_TROUBLES = {
    "Orphaned": ("have outlived their Workload", "delete them"),
    "OverQuota": ("are more than their Workload was admitted for", "delete them, or submit a larger run"),
    "Stopping": (
        "are still stopping after their grace period",
        "if their node is lost, delete them with --force, or else see their Events",
    ),
}


class Holder(NamedTuple):
    pod: Pod
    devices: dict[str, int]  # Whole ones, by resource.
    standing: Standing
    workload: Workload | None = None  # Whose quota it is within, if that is known.

    @property
    def is_unqueued(self) -> bool:
        return self.standing != "Admitted"

    @property
    def stuck_at(self) -> datetime | None:
        """When it will have been stopping for too long. Its timestamp includes its grace period."""
        due = self.pod.metadata.deletion_timestamp
        return datetime.fromisoformat(due) + OVERDUE if due and self.is_unqueued else None

    def find_trouble(self, now: datetime) -> tuple[str, str] | None:
        """Return what is wrong and the fix, for one that Kueue started and that will not go by itself."""
        return None if self.stuck_at and self.stuck_at > now else _TROUBLES.get(self.standing)


def list_holders(
    catalog: Catalog, workloads: Collection[Workload] | None, pods: Iterable[Pod]
) -> list[Holder]:
    """`workloads` are those of the pods' namespaces. With None, any that Kueue started is trusted."""
    devices, holding = dict[str, dict[str, int]](), []
    for requests, alike in group_by_requests(it for it in pods if it.spec.node_name and not it.has_ended):
        if held := {name: each // 1000 for name, each in requests.items() if catalog.is_accelerator(name)}:
            devices |= {each.key: held for each in alike}
            holding += alike

    def judge(pod: Pod, standing: Standing, workload: Workload | None = None) -> Holder:
        is_stopping = standing != "Admitted" and pod.is_stopping
        return Holder(pod, devices[pod.key], "Stopping" if is_stopping else standing, workload)

    members, strays = match_pods(workloads or (), holding)
    in_doubt = {it.metadata.namespace for it in workloads or () if holds_quota(it) and is_indirect(it)}
    found = []
    for pod in strays:
        is_trusted = workloads is None or (pod.metadata.namespace in in_doubt and may_be_anyones(pod))
        standing: Standing = "Admitted" if is_trusted else "Orphaned"
        found.append(judge(pod, standing if pod.was_admitted else "NotQueued"))
    for workload in (each for each in workloads or () if each.key in members):
        left, is_live = defaultdict[str, int](int), holds_quota(workload)
        for (_, resource), amount in read_held(workload).items():
            left[resource] += amount // 1000
        # One that is stopping may have been replaced already.
        own = sorted(members[workload.key], key=lambda it: (it.metadata.deletion_timestamp or "", it.key))
        for pod in own:
            # Kueue may count a resource under another name, or not at all.
            after = {name: left[name] - count for name, count in devices[pod.key].items() if name in left}
            if is_live and min(after.values(), default=0) >= 0:
                found.append(judge(pod, "Admitted", workload))
                left.update(after)
            else:
                found.append(judge(pod, "OverQuota" if is_live else "Orphaned"))
    return found
