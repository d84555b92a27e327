"""When a waiting Workload should start, and who is in its way. docs/waiting.md has the method."""

import math
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache, partial
from typing import NamedTuple

from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis.messages import find_told_cause, guess_cause
from kueue_usher.scheduler import usage
from kueue_usher.scheduler.books import Contender, Contenders, Shape, returns_to_line
from kueue_usher.scheduler.demand import count_spare
from kueue_usher.scheduler.needs import may_be_assigned
from kueue_usher.scheduler.quota import Member, map_queues
from kueue_usher.scheduler.replay import REQUEUE_SECONDS, Scheduler, Turn, find_obstacles
from kueue_usher.scheduler.usage import find_cluster_queue, find_local_queue, is_waiting, read_refusal
from kueue_usher.scheduler.wording import Wording

# A step is about one look at one quota. Counting them bounds the time, and keeps the answer repeatable.
MAX_STEPS = 200_000
HORIZON_SECONDS = 365 * 86400  # Limits that stand for "none" can add up to more than a date holds.
# The gates that change who goes first, as the replay takes them to be set.
_GATES = {"PrioritySortingWithinCohort": True, "PriorityBoost": False, "ConcurrentAdmission": False}
ROUGH = "; the line is long, so this is rough"
# The advice to an admin whose runs have no time limits.
LIMIT_RULE = "{match: {kinds: [Job, JobSet, PyTorchJob, RayJob, TrainJob]}, maxRunTime: 7d}"
LIMIT_CAUTION = "In `defaults` it would also stop notebooks, SkyPilot clusters and RayClusters"


class Unknown(StrEnum):
    """Why a start cannot be foreseen. Each completes "unknown, because"."""

    NOT_IN_LINE = "its queue is not trying to admit it"
    NEVER_FITS = "its queue can never admit it"
    NO_TIME_LIMIT = "a run in its way has no time limit"
    BLOCKED = "a run that goes before it can never start"
    FAIR_SHARING = "its queue uses fair sharing"
    VICTIM_RETURNS = "a run that it preempts has less recent use, and so starts again before it"
    ADMISSION_CHECK = "it must also pass an admission check"
    TOPOLOGY = "it also needs room within one topology domain"
    NODES = "the nodes have no room for it"
    PODS_READY = "Kueue admits nothing until the pods of other runs are ready"
    FEATURE_GATE = "a feature gate of Kueue changes the order of admission"
    HIDDEN = "you may not read the queues, and the controller has not said"
    OVERDUE = "Kueue should have admitted it already"
    TOO_FAR = "too many runs go before it"
    TOO_LATE = "the time limits in its way add up to more than a year"


class Forecast(NamedTuple):
    starts_at: datetime | None = None
    unknown: Unknown | None = None  # Set exactly where `starts_at` is not.
    not_before: datetime | None = None  # What is known of an unknown start.
    assumes: str = ""  # Follows the time: "about 14:20, if ...".
    holders: Sequence[Workload] = ()  # Those whose quota it needs, the first to end first.
    rivals: Sequence[Workload] = ()  # Waiting runs, in any queue, that would take that quota before it.
    victims: tuple[Workload, ...] = ()  # Those that it would preempt when it starts.


class Replay:
    """`workloads` must hold all that are in the cohort. It is only read, and `view` likewise.

    The Workload that is asked about replaces the one of the same name, if there is one.
    """

    def __init__(self, view: View, workloads: Collection[Workload], now: datetime) -> None:
        self._view, self._workloads, self._now = view, workloads, now
        self._list_runs, self._resume = cache(self._list_runs_of), cache(Scheduler)
        self._find_blocker, self._fits = cache(self._find_blocker_in), cache(_can_ever_fit)
        self._find_other_order = cache(self._read_order)
        self._obstacles: dict[tuple[str, str], Unknown | None] = {}

    def foresee(self, workload: Workload) -> Forecast:
        """Ending the forecast's holders and rivals, all at once, would give the Workload its quota."""
        forecast = self.find_start(workload)
        if isinstance(found := self._prepare(workload), Unknown):
            return forecast
        holders, rivals = find_obstacles(*found, MAX_STEPS // 4)
        return forecast._replace(holders=holders, rivals=rivals)

    def find_start(self, workload: Workload) -> Forecast:
        """Without the holders and rivals. One replay, taken as far as asked, serves all that exist."""
        if isinstance(found := self._prepare(workload), Unknown):
            return Forecast(unknown=found)
        runs, target = found
        if other_order := self._find_other_order(target.shape.queue):
            return Forecast(unknown=other_order)
        if target.turn == math.inf and self._takes_turns(target.shape.queue):
            return Forecast(unknown=Unknown.FAIR_SHARING)  # It is not in that line yet.
        is_new = runs.by_key.get(workload.key) is not target
        replay = partial(Scheduler, runs, target) if is_new else partial(self._resume, runs)
        is_complete = (scheduler := replay()).run(MAX_STEPS, awaited=target)
        turn, horizon = scheduler.admissions.get(target), runs.now + HORIZON_SECONDS
        reached = datetime.fromtimestamp(min(turn.time if turn else scheduler.now, horizon), UTC)
        if not turn and not is_complete:
            return Forecast(unknown=Unknown.TOO_FAR, not_before=reached)
        if not turn:
            if (blocker := self._find_blocker(runs, target.shape.queue)) and blocker < target:
                return Forecast(unknown=Unknown.BLOCKED)
            # Those that do have a limit still take their time.
            (hopeful := replay(is_hopeful=True)).run(MAX_STEPS, awaited=target)
            best = hopeful.admissions.get(target)
            is_news = best and runs.now + 60 < best.time < horizon
            earliest = datetime.fromtimestamp(best.time, UTC) if best and is_news else None
            return Forecast(unknown=Unknown.NO_TIME_LIMIT, not_before=earliest)
        if turn.time > horizon:
            return Forecast(unknown=Unknown.TOO_LATE)
        if further := _find_further_condition(target) or self._find_told_obstacle(workload):
            return Forecast(unknown=further, not_before=reached)
        if not is_new and any(_returns_before(hold.run, target) for hold in turn.victims):
            return Forecast(unknown=Unknown.VICTIM_RETURNS, not_before=reached)
        victims = tuple(hold.run.workload for hold in turn.victims)
        return Forecast(reached, assumes=_state_assumptions(turn, target, runs.now), victims=victims)

    def starts_now(self, workload: Workload) -> bool:
        """Whether it would get its quota at once, if need be by preempting. Far cheaper than a forecast."""
        if isinstance(found := self._prepare(workload), Unknown):
            return False
        scheduler = Scheduler(*found)
        scheduler.run(MAX_STEPS // 8, until=scheduler.now)
        turn, queue = scheduler.admitted, found[1].shape.queue
        # In another order, others would be preempted, or nobody.
        return turn is not None and not (turn.victims and self._find_other_order(queue))

    def _prepare(self, workload: Workload) -> tuple[Contenders, Contender] | Unknown:
        view = self._view
        queue = map_queues(view).get(find_cluster_queue(view, workload))
        if "ClusterQueue" in view.unknown or (queue and queue.parent and "Cohort" in view.unknown):
            return Unknown.HIDDEN
        local_queue = find_local_queue(view, workload)
        if not queue or not is_waiting(workload) or (local_queue and local_queue.spec.is_stopped):
            return Unknown.NOT_IN_LINE
        runs = self._list_runs(queue.root)
        if not runs.is_admitting(queue, workload):
            return Unknown.NOT_IN_LINE
        if not (target := runs.by_key.get(workload.key)) or target.workload is not workload:
            target = runs.build(workload, queue)
        return (runs, target) if self._fits(runs, target.shape) else Unknown.NEVER_FITS

    def _list_runs_of(self, root: Member) -> Contenders:
        return Contenders(self._view, root, self._workloads, math.floor(self._now.timestamp()))

    def _find_blocker_in(self, runs: Contenders, queue: Member) -> Contender | None:
        line = (it for it in runs.waiting if it.shape.queue is queue and it.shape.is_strict)
        return next((each for each in line if not self._fits(runs, each.shape)), None)

    def _takes_turns(self, queue: Member) -> bool:
        return usage.takes_turns(self._view, self._view.cluster_queues[queue.name])

    def _read_order(self, queue: Member) -> Unknown | None:
        queues = [self._view.cluster_queues[each.name] for each in queue.root.queues]
        is_shared = len(queues) > 1 and any(each.status.fair_sharing for each in queues)
        # Kueue's configuration says how use is weighed.
        if is_shared or (self._takes_turns(queue) and not self._view.kueue_config):
            return Unknown.FAIR_SHARING
        gates = self._view.config.feature_gates
        return Unknown.FEATURE_GATE if any(gates.get(name, on) != on for name, on in _GATES.items()) else None

    def _find_told_obstacle(self, workload: Workload) -> Unknown | None:
        """Kueue has found that something other than quota holds it back."""
        refusal = read_refusal(workload)
        if (said := (refusal.reason, refusal.message)) not in self._obstacles:
            told = find_told_cause(workload) or guess_cause(self._view, Wording(self._view), workload)
            obstacles = {"TopologyFull": Unknown.NODES, "WaitingForPodsReady": Unknown.PODS_READY}
            self._obstacles[said] = obstacles.get(told.reason)
        return self._obstacles[said]


def list_stopped(view: View, workloads: Collection[Workload], now: datetime) -> list[Workload]:
    """Return the running Workloads that Kueue would stop at once: to admit others, or to drain a queue."""
    stopped = []
    for root in dict.fromkeys(queue.root for queue in map_queues(view).values()):
        runs = Contenders(view, root, workloads, math.floor(now.timestamp()))
        scheduler = Scheduler(runs)
        scheduler.run(MAX_STEPS, until=scheduler.now + REQUEUE_SECONDS)
        stopped += [
            hold.run.workload
            for hold in runs.holds
            if not scheduler.books.has(hold) or hold.run.shape.spec.stop_policy == "HoldAndDrain"
        ]
    return stopped


def _can_ever_fit(runs: Contenders, shape: Shape) -> bool:
    needs = runs.list_smaller_needs(shape, count_spare(shape.demands))
    return not needs.uncovered and may_be_assigned(needs.parts, shape.queue.can_ever_take)


def _returns_before(victim: Contender, run: Contender) -> bool:
    """Kueue keeps no quota for a preemptor, and where queues take turns it is not even first in line."""
    is_ahead = victim.shape.queue is run.shape.queue and victim.turn < run.turn
    is_rival = victim.workload.queue_key != run.workload.queue_key
    return is_ahead and is_rival and returns_to_line(victim.workload)


def _find_further_condition(run: Contender) -> Unknown | None:
    if run.shape.spec.check_names:
        return Unknown.ADMISSION_CHECK
    return Unknown.TOPOLOGY if any(each.within or each.slices for each in run.shape.demands) else None


def _state_assumptions(turn: Turn, run: Contender, now: float) -> str:
    if turn.time == now:
        return "if nothing more urgent arrives"
    # Under Kueue's default order whatever fits goes first, however urgent the run that does not.
    order = "nothing more urgent arrives" if run.shape.is_strict else "nothing smaller or more urgent arrives"
    if run.turn < math.inf:
        order = "the order, which follows recent use, stays as it is"
    return f"if the runs take their full time and {order}{ROUGH * turn.is_rough}"
