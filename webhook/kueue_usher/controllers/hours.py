"""Counts the seconds for which pods hold devices. Prometheus keeps the sums, so they start from 0."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import NamedTuple

from kueue_usher.cluster.snapshot import Snapshot, known, need
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.owners import find_topmost, read_submitter
from kueue_usher.diagnosis.pools import PoolShare, PoolUsage, find_homes
from kueue_usher.scheduler.usage import find_cluster_queue, read_held

FORGET_SECONDS = 3600


class Account(NamedTuple):
    cluster_queue: str  # Empty for devices that are held outside quota.
    namespace: str
    pool: str
    user: str = ""


def count_held(
    snapshot: Snapshot, pools: Iterable[PoolUsage], holders: Collection[Holder], shares: Iterable[PoolShare]
) -> Counter[Account]:
    names = {(each.flavor, each.resource): each.name for each in pools}
    homes = find_homes(snapshot.view, names, known(snapshot.nodes, ()))
    parents = (each for listed in known(snapshot.parents, {}).values() for each in known(listed, ()))
    users = {each.metadata.uid: read_submitter([each.metadata]).name for each in parents}
    held: Counter[Account] = Counter()
    for workload, own in groupby(holders, lambda each: each.workload):
        queue = find_cluster_queue(snapshot.view, workload) if workload else ""
        owner = workload and users.get(find_topmost(workload).uid)
        given = {pool[1]: names.get(pool) for pool in read_held(workload)} if workload else {}
        for pod, devices, _, _ in own:
            user = owner or read_submitter([pod.metadata]).name
            for resource, count in devices.items():
                pool = homes.get((pod.spec.node_name, resource)) or given.get(resource) or resource
                held[Account(queue, pod.metadata.namespace, pool, user)] += count
    # No pod requests a device that it claims, so there the quota stands in.
    claimed = need(snapshot.policy).catalog.device_classes.values()
    counted = {each.workload.key for each in holders if each.workload}
    for workload, queue, taken, admitted, _ in shares:
        if admitted and taken[1] in claimed and workload.key not in counted:
            user = users.get(find_topmost(workload).uid, "")
            held[Account(queue, workload.metadata.namespace, names.get(taken, taken[0]), user)] += admitted
    return held


class Meter:
    def __init__(self, *, per_user: bool) -> None:
        self.labels = Account._fields if per_user else Account._fields[:-1]
        self._held: Counter[tuple[str, ...]] = Counter()
        self._seconds: dict[tuple[str, ...], float] = {}
        self._shown_at: dict[tuple[str, ...], float] = {}  # When each was last shown to rise.
        self._shown: dict[tuple[str, ...], float] = {}
        self._counted_at = 0.0

    def hold(self, held: Counter[Account], now: float) -> None:
        """Note what is held from now on."""
        self._count(now)
        self._held = Counter()
        for account, count in held.items():
            self._held[account[: len(self.labels)]] += count

    def read(self, now: float) -> dict[tuple[str, ...], float]:
        """A new account reads 0 once, since Prometheus counts only what a series gains."""
        self._count(now)
        for key, seconds in [*self._seconds.items()]:
            if self._shown.get(key) != seconds:
                self._shown[key], self._shown_at[key] = seconds if key in self._shown else 0, now
            elif now - self._shown_at[key] > FORGET_SECONDS:
                del self._seconds[key], self._shown[key], self._shown_at[key]
        return self._shown

    def _count(self, now: float) -> None:
        for key, count in self._held.items():
            self._seconds[key] = self._seconds.get(key, 0) + count * (now - self._counted_at)
        self._counted_at = now
