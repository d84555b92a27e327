"""Choosing a flavor for each need, within whatever room the caller measures."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from kueue_usher.capacity.needs import Need
from kueue_usher.capacity.quota import FlavorResource

Fits = Callable[[FlavorResource, int], bool]
Taken = dict[FlavorResource, int]

# This is bin packing, so a search may be long. One that is cut short has proved nothing.
MAX_SEARCH_STEPS = 300


def assign_in_order(needs: Sequence[Need], fits: Fits) -> Taken | None:
    """Give each need the first flavor with room, as Kueue does, and return what they take."""
    taken: Taken = {}
    for need in needs:
        after = next(_try_flavors(need, taken, fits), None)
        if after is None:
            return None
        taken = after
    return taken


def may_be_assigned(needs: Sequence[Need], fits: Fits) -> bool:
    """Whether any choice of flavors could do. Kueue's own depends on what else is running at the time."""
    # Largest first, so that a dead end shows early.
    ordered = sorted(needs, key=lambda need: sorted(need.amounts.items()), reverse=True)
    steps = 0

    def search(index: int, taken: Taken) -> bool:
        nonlocal steps
        steps += 1
        if index == len(ordered) or steps > MAX_SEARCH_STEPS:
            return True
        return any(search(index + 1, after) for after in _try_flavors(ordered[index], taken, fits))

    return search(0, {})


def sum_amounts(needs: Sequence[Need]) -> Counter[str]:
    return sum((Counter(need.amounts) for need in needs), Counter())


def _try_flavors(need: Need, taken: Taken, fits: Fits) -> Iterator[Taken]:
    for flavor in need.flavors:
        after = {}
        for resource, amount in need.amounts.items():
            pair = flavor, resource
            after[pair] = taken.get(pair, 0) + amount
            if not fits(pair, after[pair]):
                break
        else:
            yield taken | after
