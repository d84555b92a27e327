"""What the controller makes of its caches: the runs that are not running, and the pools' figures."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from kueue_usher.objects.nodes import Node
from kueue_usher.objects.pod_status import Pod
from kueue_usher.objects.view import View
from kueue_usher.objects.workloads import Workload
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.waiting.pools import PoolUsage, list_shares, measure_pools, read_unqueued
from kueue_usher.waiting.stalls import Hang, Stall, list_stalls


class Survey:
    def __init__(self, patience: timedelta) -> None:
        self.stalls: list[Stall] = []
        self.pools: list[PoolUsage] = []
        self.stuck: Counter[Hang] = Counter()
        self.expires_at: datetime | None = None  # When a run becomes stuck, if nothing changes.
        self._patience = patience
        self._began: dict[tuple[str, Hang | None], datetime] | None = None

    def take(
        self,
        view: View,
        policy: CompiledPolicy,
        workloads: Collection[Workload],
        pods: Collection[Pod],
        nodes: Iterable[Node] | None,
        now: datetime,
    ) -> None:
        self.stalls = self._time(list_stalls(view, policy, workloads, pods), now)
        stuck = {
            it.subject.uid: it.hang for it in self.stalls if it.hang and it.is_stuck(now, self._patience)
        }
        self.stuck = Counter(stuck.values())
        deadlines = (it.since + self._patience for it in self.stalls if it.since)
        self.expires_at = min((each for each in deadlines if each > now), default=None)

        catalog = policy.catalog
        unqueued = filter(None, (read_unqueued(catalog, each.metadata, each.spec) for each in pods))
        self.pools = measure_pools(view, catalog, list_shares(view, catalog, workloads), nodes, unqueued)

    def _time(self, stalls: Iterable[Stall], now: datetime) -> list[Stall]:
        """No object says when its last pod ended. So only the first survey goes by the objects' times."""
        earlier, timed = self._began, []
        began: dict[tuple[str, Hang | None], datetime] = {}
        for stall in stalls:
            if stall.since:
                key = stall.subject.uid, stall.hang
                began[key] = stall.since if earlier is None else earlier.get(key, now)
                stall = stall._replace(since=began[key])
            timed.append(stall)
        self._began = began
        return timed
