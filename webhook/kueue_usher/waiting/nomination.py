"""The flavors that Kueue would choose for a waiting Workload, given who holds what."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from kueue_usher.capacity.assignment import Taken
from kueue_usher.capacity.needs import Need, Needs
from kueue_usher.capacity.quota import FlavorResource
from kueue_usher.objects.kueue import FlavorFungibility
from kueue_usher.waiting.books import Books, Hold, Run
from kueue_usher.waiting.preemption import find_victims


class Mode(IntEnum):
    """How a request can be met, from worst to best."""

    NO_FIT = 0
    NO_CANDIDATES = 1  # It could if there were anyone to preempt.
    PREEMPT = 2
    RECLAIM = 3  # By preempting in other queues only.
    FIT = 4


class Fit(NamedTuple):
    mode: Mode
    borrowing: int = 0  # The height in the tree of the cohort that it borrows from.


class Nomination(NamedTuple):
    run: Run
    taken: Taken
    borrowing: int
    is_free: bool
    victims: Sequence[Hold] = ()

    @property
    def is_admissible(self) -> bool:
        return self.is_free or bool(self.victims)


def nominate(books: Books, run: Run, needs: Needs) -> Nomination | None:
    """Return None if it does not fit and may not preempt either."""
    if needs.uncovered:
        return None
    taken: Taken = {}
    fits: list[tuple[FlavorResource, Fit]] = []
    for need in needs.parts:
        chosen = _choose_flavor(books, run, need, taken)
        if not chosen:
            return None
        fits += chosen.items()
        for pair in chosen:
            taken[pair] = taken.get(pair, 0) + need.amounts[pair[1]]
    short = {pair for pair, fit in fits if fit.mode != Mode.FIT}
    has_candidates = short and all(fit.mode != Mode.NO_CANDIDATES for _, fit in fits)
    victims = find_victims(books, run, taken, short) if has_candidates else ()
    return Nomination(run, taken, max((fit.borrowing for _, fit in fits), default=0), not short, victims)


def _choose_flavor(books: Books, run: Run, need: Need, taken: Taken) -> dict[FlavorResource, Fit]:
    """A flavor is as good as the worst of its resources."""
    policy = run.shape.spec.flavor_fungibility

    def score(fit: Fit) -> tuple[bool, int, int]:
        if policy.preference == "PreemptionOverBorrowing":
            return fit.mode > Mode.NO_CANDIDATES, -fit.borrowing, fit.mode
        return fit.mode > Mode.NO_CANDIDATES, fit.mode, -fit.borrowing

    best: dict[FlavorResource, Fit] = {}
    for flavor in need.flavors:
        fits = {}
        for resource, amount in need.amounts.items():
            pair = flavor, resource
            fits[pair] = _assess(books, run, pair, taken.get(pair, 0) + amount)
            if fits[pair].mode == Mode.NO_FIT:
                break
        else:
            worst = min(fits.values(), key=score)
            if _ends_search(worst, policy):
                return fits
            if not best or score(worst) > min(map(score, best.values())):
                best = fits
    return best


def _ends_search(fit: Fit, policy: FlavorFungibility) -> bool:
    return not (
        fit.mode == Mode.NO_CANDIDATES
        or (fit.mode != Mode.FIT and policy.when_can_preempt == "TryNextFlavor")
        or (fit.borrowing and policy.when_can_borrow == "TryNextFlavor")
    )


def _assess(books: Books, run: Run, pair: FlavorResource, amount: int) -> Fit:
    queue = run.shape.queue
    lender = books.find_lender(queue, pair, amount)
    if books.has_room(queue, pair, amount):
        return Fit(Mode.FIT, lender.height)
    may_preempt = (
        amount <= queue.read_share(pair).total
        or lender.parent
        or run.shape.spec.preemption.borrow_within_cohort.policy != "Never"
    )
    if not may_preempt or not queue.can_ever_take(pair, amount):
        return Fit(Mode.NO_FIT)
    victims = find_victims(books, run, {pair: amount}, (pair,))
    if not victims:
        return Fit(Mode.NO_CANDIDATES, lender.height)
    books.charge_holds(victims, -1)
    lender = books.find_lender(queue, pair, amount)
    books.charge_holds(victims)
    is_own = any(hold.run.shape.queue is queue for hold in victims)
    return Fit(Mode.PREEMPT if is_own else Mode.RECLAIM, lender.height)
