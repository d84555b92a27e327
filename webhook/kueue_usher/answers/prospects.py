"""Where each Workload stands. `why` prints this, and the controller publishes it."""

from bisect import bisect_right
from functools import cache, cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher.answers.answer import PoolSupply, Prospect
from kueue_usher.answers.suggestions import MENDABLE
from kueue_usher.api.quantity import format_quantity, parse_quantity
from kueue_usher.api.workloads import Workload
from kueue_usher.chart.objects import spell_unbounded
from kueue_usher.cluster.snapshot import Snapshot
from kueue_usher.diagnosis.cause import SHORT_OF_QUOTA, Cause, State
from kueue_usher.diagnosis.forecast import Forecast, Replay, Unknown
from kueue_usher.diagnosis.quota import QuotaState
from kueue_usher.scheduler import usage
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.quota import map_queues
from kueue_usher.scheduler.usage import rank, takes_turns
from kueue_usher.scheduler.wording import Wording
from kueue_usher.text import count_noun

# The replay knows of quota alone, so with these it would foresee a start that does not come.
_BEYOND_THE_REPLAY = {
    "TopologyFull": Unknown.NODES,
    "WaitingForPodsReady": Unknown.PODS_READY,
    "Overdue": Unknown.OVERDUE,
    "WaitingForCheck": "that is up to its admission checks, and to any new nodes that they ask for",
    "WaitingForWorker": "that is up to the worker clusters",
}


class _Lack(NamedTuple):
    """The resource that runs of one shape are short of in a ClusterQueue."""

    queue: str
    resource: str
    flavors: tuple[str, ...]


class Prospects:
    def __init__(self, facts: Snapshot, wording: Wording, quota: QuotaState) -> None:
        self._facts, self._view, self._wording, self._quota = facts, facts.view, wording, quota
        self.replay = Replay(facts.view, facts.timed.values(), facts.now)
        self._holders = [each for each in facts.timed.values() if usage.holds_quota(each)]
        # A long line has thousands of runs, and few shapes.
        self._measure_once, self._list_holders_once = cache(self._measure), cache(self._list_holders)
        self._sum_others_once, self._overtakings = cache(self._sum_others), cache(self._list_overtakings)

    def find(self, workload: Workload, cause: Cause | None) -> Prospect:
        """All but the suggestions."""
        facts, workload = self._facts, self._facts.timed[workload.key]
        prospect = Prospect(pools=self._name_pools(workload), borrowed=workload.key in self._borrowers)
        if not cause or cause.state is not State.WAITING:
            return prospect
        forecast = self.replay.find_start(workload) if facts.can_replay else Forecast(unknown=Unknown.HIDDEN)
        unknown = _BEYOND_THE_REPLAY.get(cause.reason, forecast.unknown)
        unknown = unknown or (Unknown.NEVER_FITS if cause.is_hopeless else "")
        if not usage.is_waiting(workload):
            return replace(prospect, start_unknown=unknown)
        queue = usage.find_cluster_queue(self._view, workload)
        needs, free, lack = self._measure_once(queue, usage.list_demands(workload))
        short = lack if facts.sees_all and cause.reason in (*SHORT_OF_QUOTA, "Preempted") else None
        return Prospect(
            cause,
            needs,
            free,
            facts.places.get(workload.key) if facts.sees_all else None,
            self._sum_others_once(short, workload.metadata.namespace) if short else "",
            self._count_overtakers(short, workload) if short else 0,
            starts_at=None if unknown else forecast.starts_at,
            assumes="" if unknown else forecast.assumes,
            start_unknown=unknown,
            not_before=forecast.not_before if (forecast.not_before or facts.now) > facts.now else None,
        )

    def is_mendable(self, prospect: Prospect) -> bool:
        cause, is_due = prospect.cause, prospect.starts_at and prospect.starts_at <= self._facts.now
        return bool(self._facts.can_replay and cause and cause.reason in MENDABLE and not is_due)

    @cached_property
    def _borrowers(self) -> set[str]:
        found = self._quota.list_borrowers(self._facts.timed.values()) if self._facts.can_replay else ()
        return {each.key for each in found}

    def _name_pools(self, workload: Workload) -> tuple[str, ...]:
        wording, pairs = self._wording, usage.read_held(workload)
        held = (wording.identify(*it) for it in pairs if wording.catalog.is_accelerator(it[1]))
        return tuple(dict.fromkeys(filter(None, (it.pool or " or ".join(it.accelerators) for it in held))))

    def _measure(
        self, name: str, demands: tuple[Demand, ...]
    ) -> tuple[str, tuple[PoolSupply, ...], _Lack | None]:
        """Say what they need of the resource that they lack, and how much of that each pool has."""
        quota, wording, queue = self._quota, self._wording, self._view.cluster_queues.get(name)
        needs = quota.list_needs(queue, demands) if queue and self._view.knows("ResourceFlavor") else ()
        if not needs:
            return "", (), None
        resource = wording.pick_resource(quota.list_lacking(name, needs, quota.measure_free))
        flavors = quota.list_flavors(name, needs, resource)
        is_of_one_type = len({wording.identify(each, resource).accelerators for each in flavors}) == 1
        unbounded = parse_quantity(spell_unbounded(resource))
        free = tuple(
            PoolSupply(
                (is_of_one_type and wording.identify(each, resource).pool)
                or wording.name_pool(each, resource),
                format_quantity(quota.measure_free(name, (each, resource)), resource),
                format_quantity(most, resource),
            )
            for each in flavors
            if (most := quota.measure_most(name, (each, resource))) < unbounded
        )
        return wording.describe_needs(needs, resource, flavors, demands), free, _Lack(name, resource, flavors)

    def _list_holders(self, lack: _Lack) -> list[tuple[Workload, int]]:
        """Those in its tree of cohorts, each with how much it holds of what is lacking."""
        queues = {each.name for each in map_queues(self._view)[lack.queue].root.queues}
        near = (it for it in self._holders if usage.find_cluster_queue(self._view, it) in queues)
        pairs = {(name, lack.resource) for name in lack.flavors}
        held = ((it, sum(n for pair, n in usage.read_held(it).items() if pair in pairs)) for it in near)
        return [(each, amount) for each, amount in held if amount]

    def _sum_others(self, lack: _Lack, namespace: str) -> str:
        amounts = [n for each, n in self._list_holders_once(lack) if each.metadata.namespace != namespace]
        held = self._wording.describe_amount(sum(amounts), lack.resource, lack.flavors)
        verb = "holds" if len(amounts) == 1 else "hold"
        return f"{count_noun(len(amounts), 'run')} of other teams {verb} {held}" if amounts else ""

    def _list_overtakings(self, lack: _Lack, priority: int) -> list[float]:
        """Each holder has overtaken the runs of this priority that were in line before its time here."""
        view = self._view
        if takes_turns(view, view.cluster_queues[lack.queue]):
            return []  # There, people take turns by design.
        return sorted(
            rank(it).queued_at if it.spec.priority == priority else usage.read_since(it, "QuotaReserved")
            for it, _ in self._list_holders_once(lack)
            if it.spec.priority <= priority and usage.find_cluster_queue(view, it) == lack.queue
        )

    def _count_overtakers(self, lack: _Lack, workload: Workload) -> int:
        times = self._overtakings(lack, workload.spec.priority)
        since = max(rank(workload).queued_at, usage.read_since(workload, "Evicted"))
        return len(times) - bisect_right(times, since)
