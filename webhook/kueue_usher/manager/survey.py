"""What the controller makes of its caches: the runs that are not running, and the pools' figures."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from kueue_usher.objects.meta import Meta
from kueue_usher.objects.nodes import Node
from kueue_usher.objects.pod_status import Pod
from kueue_usher.objects.view import View
from kueue_usher.objects.workloads import Workload
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.waiting.owners import find_topmost
from kueue_usher.waiting.pools import PoolUsage, list_shares, measure_pools, read_unqueued
from kueue_usher.waiting.stalls import Hang, Stall, list_stalls

# A container that keeps crashing runs for a while at each restart. Only this long a while is a recovery.
RECOVERY = timedelta(minutes=5)


class _Clock(NamedTuple):
    stall: Stall
    up_since: datetime | None = None  # Of a run whose containers were failing, and now run.


class Survey:
    def __init__(self, patience: timedelta) -> None:
        self.stalls: list[Stall] = []
        self.pools: list[PoolUsage] = []
        self.unqueued: list[Meta] = []  # Pods that hold accelerators outside quota, where work is queued.
        self.stuck: Counter[Hang] = Counter()
        self.expires_at: datetime | None = (
            None  # When a run becomes stuck or has recovered, if nothing changes.
        )
        self._patience = patience
        self._clocks: dict[tuple[str, Hang | None], _Clock] | None = None

    def take(
        self,
        view: View,
        policy: CompiledPolicy,
        workloads: Collection[Workload],
        pods: Collection[Pod],
        nodes: Iterable[Node] | None,
        now: datetime,
    ) -> None:
        self.stalls = self._time(list_stalls(view, policy, workloads, pods), workloads, now)
        stuck = {
            it.subject.uid: it.hang for it in self.stalls if it.hang and it.is_stuck(now, self._patience)
        }
        self.stuck = Counter(stuck.values())
        deadlines = [it.since + self._patience for it in self.stalls if it.since]
        deadlines += [it.up_since + RECOVERY for it in (self._clocks or {}).values() if it.up_since]
        self.expires_at = min((each for each in deadlines if each > now), default=None)

        catalog = policy.catalog
        outside = [
            (it.metadata, held) for it in pods if (held := read_unqueued(catalog, it.metadata, it.spec))
        ]
        shares = list_shares(view, catalog, workloads)
        self.pools = measure_pools(view, catalog, shares, nodes, (held for _, held in outside))
        self.unqueued = [
            pod
            for pod, _ in outside
            if not policy.values.tas.levels  # Then there is no quota.
            and (namespace := view.namespaces.get(pod.namespace))
            and policy.scope(namespace).selected
        ]

    def _time(self, stalls: Iterable[Stall], workloads: Iterable[Workload], now: datetime) -> list[Stall]:
        """No object says when its last pod ended. So only the first survey goes by the objects' times."""
        earlier = {
            key: it for key, it in (self._clocks or {}).items() if now - (it.up_since or now) < RECOVERY
        }
        clocks, timed = {}, []
        for stall in stalls:
            if stall.since:
                key = stall.subject.uid, stall.hang
                if self._clocks is not None:
                    stall = stall._replace(since=earlier[key].stall.since if key in earlier else now)
                clocks[key] = _Clock(stall)
            timed.append(stall)
        admitted = {find_topmost(each).uid for each in workloads if each.find_condition("Admitted")}
        for key, (stall, up_since) in earlier.items():
            if key not in clocks and stall.cause.reason == "PodsFailing" and stall.subject.uid in admitted:
                clocks[key] = _Clock(stall, up_since or now)
                # What was stuck stays so, or its alert would never last. Nothing becomes so while it runs.
                if stall.is_stuck(up_since or now, self._patience):
                    timed.append(stall)
        self._clocks = clocks
        return timed
