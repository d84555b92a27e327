"""Kueue's scheduling cycles over one tree of cohorts, in simulated time, and who is in a run's way."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from heapq import heapify, heappop, heappush
from itertools import count
from typing import NamedTuple

from kueue_usher.api.workloads import Workload
from kueue_usher.scheduler.books import Contender, Contenders, Hold, Shape, returns_to_line
from kueue_usher.scheduler.demand import count_spare
from kueue_usher.scheduler.needs import Taken
from kueue_usher.scheduler.nomination import Nomination, nominate
from kueue_usher.scheduler.quota import Member

# Once quota is given back, Kueue waits this long before it looks again at what did not fit.
REQUEUE_SECONDS = 1
# Past this much work, ends are rounded by up to this share of a run's limit, so that many fall together.
EXACT_STEPS = 30_000
ROUNDING = 1 / 16


class Turn(NamedTuple):
    time: float
    victims: Sequence[Hold]
    is_rough: bool


class _Line:
    """The waiting runs of one ClusterQueue."""

    def __init__(self) -> None:
        self.alike: dict[Shape, list[Contender]] = defaultdict(list)  # Heaps.
        self.heads: list[Contender] = []  # A heap of the first run of each shape that has not been set aside.

    def wake(self) -> None:
        self.heads = sorted(runs[0] for runs in self.alike.values() if runs)

    def join(self, run: Contender) -> None:
        heappush(self.alike[run.shape], run)
        self.heads = [head for head in self.heads if head.shape is not run.shape]
        self.heads.append(self.alike[run.shape][0])
        heapify(self.heads)

    def remove_head(self) -> None:
        runs = self.alike[heappop(self.heads).shape]
        heappop(runs)
        if runs:
            heappush(self.heads, runs[0])


class Scheduler:
    """Replays until the target, if any, is admitted. It takes the place of the run of its name.

    The runs in `without` are taken to have ended. With `is_hopeful`, those with no time limit take no time.
    """

    def __init__(
        self,
        runs: Contenders,
        target: Contender | None = None,
        without: Collection[Contender | None] = (),
        *,
        is_hopeful: bool = False,
    ) -> None:
        self.now, self.books = runs.now, runs.books.copy()
        self.admissions: dict[Contender, Turn] = {}  # The first of each run.
        self.is_rounding = False
        self._runs, self._target, self._is_hopeful = runs, target, is_hopeful
        without = {*without, target and runs.by_key.get(target.workload.key)}
        self._lines: dict[Member, _Line] = defaultdict(_Line)
        # A hold ends, a run joins its line, or the lines wake. The number keeps ties in order.
        self._events: list[tuple[float, bool, int, Hold | Contender | None]] = []
        self._numbers = count()
        self._wakes_at = -math.inf
        for hold in runs.holds:
            if hold.run in without:
                self.books.remove(hold)
            else:
                self._plan(hold.until, hold)
        for run in runs.waiting:
            if run not in without:
                self._lines[run.shape.queue].alike[run.shape].append(run)
        for line in self._lines.values():
            line.wake()
        for time, run in runs.backing_off:
            if run not in without:
                self._plan(time, run)
        self._plan(runs.find_return(target.workload) if target else self.now, target)
        self.books.steps += len(runs.holds) + len(runs.waiting) // 8

    @property
    def admitted(self) -> Turn | None:
        """The target's."""
        return self.admissions.get(self._target) if self._target else None

    def run(self, max_steps: int, until: float = math.inf, awaited: Contender | None = None) -> bool:
        """Go on until `awaited` or the target is admitted. Return False if the work ran out first."""
        awaited = awaited or self._target
        while awaited not in self.admissions and self.books.steps < max_steps:
            if not self._events or self._events[0][0] > until:
                return True
            self.now = self._events[0][0]
            while self._events and self._events[0][0] == self.now:
                self._handle(heappop(self._events)[-1])
            while self.books.steps < max_steps and self._cycle() and not self.admitted:
                pass
            if self.books.steps > EXACT_STEPS and not self.is_rounding and until > self.now:
                self._start_rounding()
        return awaited in self.admissions

    def _start_rounding(self) -> None:
        self.is_rounding = True
        events, self._events = self._events, []
        for time, *_, subject in events:
            self._plan(time, subject)

    def _plan(self, time: float, subject: Hold | Contender | None) -> None:
        if time == math.inf:
            if not self._is_hopeful:
                return
            time = self.now
        if self.is_rounding and isinstance(subject, Hold):
            grid = 1 << int((time - subject.since) * ROUNDING).bit_length()
            time = max(self.now, round(time / grid) * grid)
        heappush(self._events, (time, subject is None, next(self._numbers), subject))

    def _handle(self, subject: Hold | Contender | None) -> None:
        if subject is None:
            self._wakes_at = -math.inf
            for line in self._lines.values():
                line.wake()
        elif isinstance(subject, Contender):
            self._lines[subject.shape.queue].join(subject)
        elif self.books.has(subject):
            self._release(subject)

    def _release(self, hold: Hold) -> None:
        self.books.remove(hold)
        if self._wakes_at < self.now:
            self._wakes_at = self.now + REQUEUE_SECONDS
            self._plan(self._wakes_at, None)

    def _cycle(self) -> bool:
        """Try the head of every line once, and return whether another cycle could go differently."""
        heads = [line.heads[0] for line in self._lines.values() if line.heads]
        nominations = [each for head in heads if (each := self._nominate(head))]
        nominations.sort(key=lambda each: (each.borrowing, each.run.rank))
        winners = self._pick(nominations)
        # One that lost its quota to another head stays at its own, as does any head under StrictFIFO.
        hopeful = {each.run for each in nominations if each.is_admissible}
        unfit = [run for run in heads if run not in hopeful and not run.shape.is_strict]
        for run in unfit:
            heappop(self._lines[run.shape.queue].heads)  # It is set aside until the lines wake.
        for each in winners:
            self._lines[each.run.shape.queue].remove_head()
        for each in winners:
            self._admit(each)
        return bool(winners or unfit)

    def _nominate(self, run: Contender) -> Nomination | None:
        self.books.steps += 2
        whole = nominate(self.books, run, run.shape.needs)
        if (whole and whole.is_admissible) or not (spare := count_spare(run.shape.demands)):
            return whole

        def nominate_part(cut: int) -> Nomination | None:
            part = nominate(self.books, run, self._runs.list_smaller_needs(run.shape, cut))
            return part if part and part.is_admissible else None

        if not nominate_part(spare):
            return whole
        return nominate_part(bisect_left(range(spare), True, key=lambda cut: bool(nominate_part(cut))))

    def _pick(self, nominations: list[Nomination]) -> list[Nomination]:
        """All were nominated on the same books, so each must still fit after those before it."""
        books = self.books
        winners: list[Nomination] = []
        victims: set[Hold] = set()
        charges: list[tuple[Member, Taken]] = []
        for each in nominations:
            queue = each.run.shape.queue
            if not each.is_admissible:
                can_reclaim = each.run.shape.spec.preemption.reclaim_within_cohort == "Any"
                if not can_reclaim and each is not nominations[-1]:
                    charges.append((queue, self._measure_reserve(each)))
                    books.charge(*charges[-1])
            elif victims.isdisjoint(each.victims):
                books.charge_holds(each.victims, -1)
                if books.fits(queue, each.taken):
                    winners.append(each)
                    victims.update(each.victims)
                    charges.append((queue, each.taken))
                    books.charge(*charges[-1])
                else:
                    books.charge_holds(each.victims)
        books.charge_holds(victims)
        for queue, taken in charges:
            books.charge(queue, taken, -1)
        return winners

    def _measure_reserve(self, nomination: Nomination) -> Taken:
        """For one cycle, Kueue keeps free what a head waits for, unless that head could take it back."""
        queue, reserve = nomination.run.shape.queue, {}
        for pair, amount in nomination.taken.items():
            room = self.books.measure_own_room(queue, pair)
            room += queue.read_share(pair).borrowing_limit if nomination.borrowing else 0
            reserve[pair] = max(0, min(amount, room))
        return reserve

    def _admit(self, nomination: Nomination) -> None:
        for victim in nomination.victims:
            self._release(victim)
            if returns_to_line(victim.run.workload):
                self._handle(replace(victim.run, time_allowed=victim.until - self.now))
        run = nomination.run
        hold = Hold(run, nomination.taken, self.now, self.now + run.time_allowed)
        self.books.add(hold)
        self._plan(hold.until, hold)
        self.admissions.setdefault(run, Turn(self.now, nomination.victims, self.is_rounding))


def find_obstacles(runs: Contenders, target: Contender, max_steps: int) -> tuple[list[Workload], ...]:
    """Return holders, and waiting runs that would take their place, such that without them it is admitted.

    Holders that end soon are preferred, and any holder to a waiting run. None that is named could be left
    out, unless the work runs out first.
    """
    holders, rivals = _list_suspects(runs, target)
    suspects, steps_left = holders + rivals, max_steps

    def is_admitted(without: list[Contender]) -> bool:
        nonlocal steps_left
        if steps_left <= 0:
            return False
        scheduler = Scheduler(runs, target, set(without))
        scheduler.run(steps_left, until=runs.now)
        steps_left -= scheduler.books.steps
        return scheduler.admitted is not None

    if runs.find_return(target.workload) > runs.now:  # Nobody's end would shorten its backoff.
        return [], []
    # Few are needed as a rule, so try few first.
    low, high = 0, 0
    while high < len(suspects) and not is_admitted(suspects[:high]):
        low, high = high + 1, min(len(suspects), 4 * high + 1)
    needed = suspects[: bisect_left(range(high), True, low, key=lambda count: is_admitted(suspects[:count]))]
    for index in reversed(range(len(needed))):
        if steps_left > 0 and is_admitted(fewer := needed[:index] + needed[index + 1 :]):
            needed = fewer
    chosen = set(needed)
    return tuple([run.workload for run in each if run in chosen] for each in (holders, rivals))


def _list_suspects(runs: Contenders, target: Contender) -> tuple[list[Contender], list[Contender]]:
    """Without all of these it has its quota to itself."""
    queue, pairs = target.shape.queue, target.shape.pairs
    shapes = {run.shape for run in runs.waiting}
    competing = {shape for shape in shapes if not pairs.isdisjoint(shape.pairs)}
    before = (run for run in runs.waiting if run.shape.queue is queue and run < target)
    ahead = [run for run in before if run.shape.is_strict or run.shape in competing]
    neighbours = [run for run in runs.waiting if run.shape.queue is not queue and run.shape in competing]
    if target.shape.is_strict:  # Those ahead must start first, whatever they need.
        pairs = pairs.union(*(shape.pairs for shape in {run.shape for run in ahead}))
    holds = sorted(runs.holds, key=lambda hold: (hold.until, hold.run.rank))
    return [hold.run for hold in holds if not pairs.isdisjoint(hold.taken)], ahead + neighbours
