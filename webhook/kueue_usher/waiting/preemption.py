"""Whom a Workload would preempt, by Kueue's classical rules. Fair sharing has others."""

from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import NamedTuple

from kueue_usher.capacity.assignment import Taken
from kueue_usher.capacity.quota import FlavorResource, Member
from kueue_usher.waiting.books import Books, Hold, Run


class Ground(IntEnum):
    """Why a holder may be preempted, in the order in which Kueue takes them."""

    RECLAIM = 0  # It borrows what is ours by right.
    COHORT = 1  # It borrows, and so may we.
    QUEUE = 2


class Candidate(NamedTuple):
    hold: Hold
    ground: Ground
    borrowers: tuple[Member, ...] = ()  # It is spared as soon as one of these no longer borrows.
    allows_borrowing: bool = True  # Whether the preemptor may borrow once it has gone.


def find_victims(books: Books, run: Run, taken: Taken, short: Collection[FlavorResource]) -> list[Hold]:
    """Return those whose eviction lets the run take this quota, or none. `short` is the part not free."""
    queue, policy = run.shape.queue, run.shape.spec.preemption
    own = [
        Candidate(hold, Ground.QUEUE)
        for hold in _list_preemptible(books, run, queue, policy.within_cluster_queue, short)
    ]
    others = list(_list_borrowers(books, run, taken, short, may_stop_borrowing=bool(own)))
    for pair in short:  # Most searches are in vain, and this shows it cheaply.
        freed = sum(each.hold.taken.get(pair, 0) for each in own + others)
        if not freed or not books.has_room(queue, pair, taken[pair] - freed):
            return []
    never_borrows = policy.borrow_within_cohort.policy == "Never"
    if not others or (never_borrows and any(books.measure_own_room(queue, pair) <= 0 for pair in short)):
        attempts = [True]
    elif never_borrows and all(each.ground != Ground.RECLAIM for each in others):
        attempts = [False, True]
    else:
        attempts = [True, False]
    candidates = sorted(others + own, key=_order)
    for may_borrow in attempts:
        if victims := _try(books, queue, taken, short, candidates, may_borrow):
            return victims
    return []


def _order(candidate: Candidate) -> tuple[Ground, int, float, str]:
    hold = candidate.hold
    return candidate.ground, hold.run.shape.priority, -hold.since, hold.run.rank.uid


def _list_preemptible(
    books: Books, run: Run, queue: Member, policy: str, short: Collection[FlavorResource]
) -> Iterator[Hold]:
    if policy == "Never":
        return
    own = run.shape.priority
    for priority, holds in books.holds[queue].items():
        is_tie = policy == "LowerOrNewerEqualPriority" and priority == own
        if policy == "Any" or priority < own or is_tie:
            books.steps += len(holds)
            for hold in holds:
                is_older = is_tie and hold.run.rank.queued_at <= run.rank.queued_at
                if hold.run.shape.is_active and not is_older and not hold.taken.keys().isdisjoint(short):
                    yield hold


def _list_borrowers(
    books: Books, run: Run, taken: Taken, short: Collection[FlavorResource], *, may_stop_borrowing: bool
) -> Iterator[Candidate]:
    """Climb the tree. From where the run fits in a member's own quota, it has a right to that quota."""
    policy = run.shape.spec.preemption
    if policy.reclaim_within_cohort == "Never":
        return
    highest = run.shape.priority - 1  # That it may preempt in order to borrow.
    if (threshold := policy.borrow_within_cohort.max_priority_threshold) is not None:
        highest = min(highest, threshold)
    may_borrow = policy.borrow_within_cohort.policy != "Never"
    member, has_right = run.shape.queue, False
    while member.parent:
        has_right = has_right or all(books.measure_own_room(member, pair) >= n for pair, n in taken.items())
        if has_right or may_borrow or may_stop_borrowing:  # Otherwise no eviction here could serve it.
            ground = Ground.RECLAIM if has_right else Ground.COHORT
            siblings = (each for each in member.parent.children if each is not member)
            for path in (path for each in siblings for path in _descend(books, (each,), short)):
                for hold in _list_preemptible(books, run, path[-1], policy.reclaim_within_cohort, short):
                    allows_borrowing = has_right or (may_borrow and hold.run.shape.priority <= highest)
                    yield Candidate(hold, ground, path, allows_borrowing)
        taken = {pair: books.measure_overflow(member, pair, amount) for pair, amount in taken.items()}
        member = member.parent


def _descend(
    books: Books, path: tuple[Member, ...], short: Collection[FlavorResource]
) -> Iterator[tuple[Member, ...]]:
    """Yield each way down to a ClusterQueue on which every member borrows."""
    if _borrows(books, path[-1], short):
        if not path[-1].children:
            yield path
        for child in path[-1].children:
            yield from _descend(books, (*path, child), short)


def _borrows(books: Books, member: Member, short: Collection[FlavorResource]) -> bool:
    books.steps += 1
    return any(books.measure_own_room(member, pair) < 0 for pair in short)


def _try(
    books: Books,
    queue: Member,
    taken: Taken,
    short: Collection[FlavorResource],
    candidates: list[Candidate],
    may_borrow: bool,
) -> list[Hold]:
    """Take candidates until the run fits, then give back those that it can do without."""

    def fits() -> bool:
        is_allowed = may_borrow or all(books.measure_own_room(queue, pair) >= n for pair, n in taken.items())
        return is_allowed and books.fits(queue, taken)

    victims: list[Hold] = []
    for hold, _, borrowers, allows_borrowing in candidates:
        if (allows_borrowing or not may_borrow) and all(_borrows(books, each, short) for each in borrowers):
            victims.append(hold)
            books.charge_holds([hold], -1)
            if fits():
                break
    else:
        books.charge_holds(victims)
        return []
    for hold in reversed(victims[:-1]):
        books.charge_holds([hold])
        if fits():
            victims.remove(hold)
        else:
            books.charge_holds([hold], -1)
    books.charge_holds(victims)
    return victims
