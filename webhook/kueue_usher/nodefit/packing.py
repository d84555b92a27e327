"""Whether pods fit on a number of empty nodes, all at once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

Vector = tuple[int, ...]  # Of the same resources throughout, in the same order.

# This is bin packing, so a search may be long. One that is cut short has proved nothing.
MAX_SEARCH_STEPS = 2000
MAX_SEARCHED_PODS = 64


class Pods(NamedTuple):
    number: int
    size: Vector  # Never all zero: a pod takes one of a node's `pods`.


class Room(NamedTuple):
    free: Vector
    takes: frozenset[int]  # The pod sets that may run there, by index.


Rooms = Mapping[Room, int]  # With the number of nodes that have it.


def count_places(index: int, size: Vector, rooms: Rooms) -> int:
    """Return how many pods of one set fit, with no others."""
    return sum(nodes * _divide(room.free, size) for room, nodes in rooms.items() if index in room.takes)


def can_pack(sets: Mapping[int, Pods], rooms: Rooms) -> bool | None:
    """Return None where neither a packing nor a proof that there is none was found."""
    if any(count_places(index, pods.size, rooms) < pods.number for index, pods in sets.items()):
        return False
    if len(sets) == 1:
        return True
    # The pods with the fewest places first, so that a dead end shows early.
    order = sorted(sets, key=lambda index: count_places(index, sets[index].size, rooms))
    if _fill(order, sets, rooms):
        return True
    if _is_overfull(sets, rooms):
        return False
    if sum(pods.number for pods in sets.values()) > MAX_SEARCHED_PODS:
        return None
    return _search([(index, sets[index].size) for index in order for _ in range(sets[index].number)], rooms)


def _divide(free: Vector, size: Vector) -> int:
    return min(have // need for have, need in zip(free, size, strict=True) if need)


def _take(room: Room, size: Vector, pods: int) -> Room:
    return Room(tuple(have - need * pods for have, need in zip(room.free, size, strict=True)), room.takes)


def _fill(order: Sequence[int], sets: Mapping[int, Pods], rooms: Rooms) -> bool:
    """First fit, a whole kind of node at a time."""
    left = Counter(rooms)
    for index in order:
        number, size = sets[index]
        for room in sorted(left, key=lambda room: (len(room.takes), room.free)):
            while number and left[room] and index in room.takes and (each := _divide(room.free, size)):
                each = min(each, number)
                nodes = min(left[room], number // each)
                left[room] -= nodes
                left[_take(room, size, each)] += nodes
                number -= nodes * each
        if number:
            return False
    return True


def _is_overfull(sets: Mapping[int, Pods], rooms: Rooms) -> bool:
    """Count each resource in units of one pod's request. What is left over of a unit is lost to such pods."""
    units = {(at, unit) for pods in sets.values() for at, need in enumerate(pods.size) for unit in (1, need)}
    for at, unit in units:
        needs = {index: pods.number * (pods.size[at] // unit) for index, pods in sets.items() if unit}
        users = {index for index, need in needs.items() if need}
        offered = sum(nodes * (room.free[at] // unit) for room, nodes in rooms.items() if users & room.takes)
        if sum(needs.values()) > offered:
            return True
    return False


def _search(pods: Sequence[tuple[int, Vector]], rooms: Rooms) -> bool | None:
    def place(state: frozenset[tuple[Room, int]], index: int, size: Vector) -> Iterator[Counter[Room]]:
        for room, _ in sorted(state, key=lambda each: (each[0].free, sorted(each[0].takes)), reverse=True):
            if index in room.takes and _divide(room.free, size):
                after = Counter(dict(state))
                after.update({room: -1, _take(room, size, 1): 1})
                yield +after

    stack = [(0, frozenset(rooms.items()))]
    seen = set(stack)
    while stack:
        placed, state = stack.pop()
        if placed == len(pods):
            return True
        for after in place(state, *pods[placed]):
            if (step := (placed + 1, frozenset(after.items()))) not in seen:
                seen.add(step)
                stack.append(step)
            if len(seen) * max(len(rooms) // 4, 1) > MAX_SEARCH_STEPS:
                return None
    return False
