"""The flavors that Kueue would choose for a waiting Workload, and whom it would preempt for them.

These are its classical rules. Fair sharing has others.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from kueue_usher.api.kueue import FlavorFungibility
from kueue_usher.scheduler.books import Books, Contender, Hold
from kueue_usher.scheduler.needs import Need, Needs, Taken
from kueue_usher.scheduler.quota import FlavorResource, Member


class _Mode(IntEnum):
    """How a request can be met, from worst to best."""

    NO_FIT = 0
    NO_CANDIDATES = 1  # It could if there were anyone to preempt.
    PREEMPT = 2
    RECLAIM = 3  # By preempting in other queues only.
    FIT = 4


class _FlavorFit(NamedTuple):
    mode: _Mode
    borrowing: int = 0  # The height in the tree of the cohort that it borrows from.


class Nomination(NamedTuple):
    run: Contender
    taken: Taken
    borrowing: int
    is_free: bool
    victims: Sequence[Hold] = ()

    @property
    def is_admissible(self) -> bool:
        return self.is_free or bool(self.victims)


def nominate(books: Books, run: Contender, needs: Needs) -> Nomination | None:
    """Return None if it does not fit and may not preempt either."""
    if needs.uncovered:
        return None
    taken: Taken = {}
    fits: list[tuple[FlavorResource, _FlavorFit]] = []
    for need in needs.parts:
        chosen = _choose_flavor(books, run, need, taken)
        if not chosen:
            return None
        fits += chosen.items()
        for pair in chosen:
            taken[pair] = taken.get(pair, 0) + need.amounts[pair[1]]
    short = {pair for pair, fit in fits if fit.mode != _Mode.FIT}
    has_candidates = short and all(fit.mode != _Mode.NO_CANDIDATES for _, fit in fits)
    victims = _find_victims(books, run, taken, short) if has_candidates else ()
    return Nomination(run, taken, max((fit.borrowing for _, fit in fits), default=0), not short, victims)


def _choose_flavor(
    books: Books, run: Contender, need: Need, taken: Taken
) -> dict[FlavorResource, _FlavorFit]:
    """A flavor is as good as the worst of its resources."""
    policy = run.shape.spec.flavor_fungibility

    def score(fit: _FlavorFit) -> tuple[bool, int, int]:
        if policy.preference == "PreemptionOverBorrowing":
            return fit.mode > _Mode.NO_CANDIDATES, -fit.borrowing, fit.mode
        return fit.mode > _Mode.NO_CANDIDATES, fit.mode, -fit.borrowing

    best: dict[FlavorResource, _FlavorFit] = {}
    for flavor in need.flavors:
        fits = {}
        for resource, amount in need.amounts.items():
            pair = flavor, resource
            fits[pair] = _assess(books, run, pair, taken.get(pair, 0) + amount)
            if fits[pair].mode == _Mode.NO_FIT:
                break
        else:
            worst = min(fits.values(), key=score)
            if _ends_search(worst, policy):
                return fits
            if not best or score(worst) > min(map(score, best.values())):
                best = fits
    return best


def _ends_search(fit: _FlavorFit, policy: FlavorFungibility) -> bool:
    return not (
        fit.mode == _Mode.NO_CANDIDATES
        or (fit.mode != _Mode.FIT and policy.when_can_preempt == "TryNextFlavor")
        or (fit.borrowing and policy.when_can_borrow == "TryNextFlavor")
    )


def _assess(books: Books, run: Contender, pair: FlavorResource, amount: int) -> _FlavorFit:
    queue = run.shape.queue
    lender = books.find_lender(queue, pair, amount)
    if books.has_room(queue, pair, amount):
        return _FlavorFit(_Mode.FIT, lender.height)
    may_preempt = (
        amount <= queue.read_share(pair).total
        or lender.parent
        or run.shape.spec.preemption.borrow_within_cohort.policy != "Never"
    )
    if not may_preempt or not queue.can_ever_take(pair, amount):
        return _FlavorFit(_Mode.NO_FIT)
    victims = _find_victims(books, run, {pair: amount}, (pair,))
    if not victims:
        return _FlavorFit(_Mode.NO_CANDIDATES, lender.height)
    books.charge_holds(victims, -1)
    lender = books.find_lender(queue, pair, amount)
    books.charge_holds(victims)
    is_own = any(hold.run.shape.queue is queue for hold in victims)
    return _FlavorFit(_Mode.PREEMPT if is_own else _Mode.RECLAIM, lender.height)


class _Ground(IntEnum):
    """Why a holder may be preempted, in the order in which Kueue takes them."""

    RECLAIM = 0  # It borrows what is ours by right.
    COHORT = 1  # It borrows, and so may we.
    QUEUE = 2


class _Victim(NamedTuple):
    hold: Hold
    ground: _Ground
    borrowers: tuple[Member, ...] = ()  # It is spared as soon as one of these no longer borrows.
    allows_borrowing: bool = True  # Whether the preemptor may borrow once it has gone.


def _find_victims(
    books: Books, run: Contender, taken: Taken, short: Collection[FlavorResource]
) -> list[Hold]:
    """Return those whose eviction lets the run take this quota, or none. `short` is the part not free."""
    queue, policy = run.shape.queue, run.shape.spec.preemption
    own = [
        _Victim(hold, _Ground.QUEUE)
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
    elif never_borrows and all(each.ground != _Ground.RECLAIM for each in others):
        attempts = [False, True]
    else:
        attempts = [True, False]
    candidates = _order(others + own)
    for may_borrow in attempts:
        if victims := _try(books, queue, taken, short, candidates, may_borrow):
            return victims
    return []


def _order(candidates: list[_Victim]) -> list[_Victim]:
    """Within a ClusterQueue whose LocalQueues take turns, the one that has used the most loses first."""
    candidates.sort(
        key=lambda it: (it.ground, it.hold.run.shape.priority, -it.hold.since, it.hold.run.rank.uid)
    )
    by_use: dict[Member, deque[_Victim]] = defaultdict(deque)
    for each in sorted(candidates, key=lambda it: -it.hold.run.turn):
        by_use[each.hold.run.shape.queue].append(each)
    return [by_use[each.hold.run.shape.queue].popleft() for each in candidates]


def _list_preemptible(
    books: Books, run: Contender, queue: Member, policy: str, short: Collection[FlavorResource]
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
    books: Books, run: Contender, taken: Taken, short: Collection[FlavorResource], *, may_stop_borrowing: bool
) -> Iterator[_Victim]:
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
            ground = _Ground.RECLAIM if has_right else _Ground.COHORT
            siblings = (each for each in member.parent.children if each is not member)
            for path in (path for each in siblings for path in _descend(books, (each,), short)):
                for hold in _list_preemptible(books, run, path[-1], policy.reclaim_within_cohort, short):
                    allows_borrowing = has_right or (may_borrow and hold.run.shape.priority <= highest)
                    yield _Victim(hold, ground, path, allows_borrowing)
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
    candidates: list[_Victim],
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
