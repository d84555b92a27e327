"""Whether a flavor's nodes could hold a run, were they empty.

Cordoned and unready nodes count as present. A flavor with no node is no evidence: it may be scaled to zero.
"""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher.api.kueue import FlavorSpec, ResourceFlavor
from kueue_usher.api.meta import Requirement
from kueue_usher.api.nodes import Domain
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import View
from kueue_usher.nodefit.shapes import (
    UNLIMITED,
    NodeShape,
    count_shapes,
    find_unmet,
    find_untolerated,
    list_requirements,
    require_labels,
)
from kueue_usher.scheduler.demand import ONE, OVERCOMMITTABLE, Demand, Reason
from kueue_usher.text import quote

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
    return sum([nodes * _divide(room.free, size) for room, nodes in rooms.items() if index in room.takes])


def can_pack(sets: Mapping[int, Pods], rooms: Rooms) -> bool | None:
    """Return None where neither a packing nor a proof that there is none was found."""
    places = {index: count_places(index, pods.size, rooms) for index, pods in sets.items()}
    if any(places[index] < pods.number for index, pods in sets.items()):
        return False
    if len(sets) == 1:
        return True
    # The pods with the fewest places first, so that a dead end shows early.
    order = sorted(sets, key=places.__getitem__)
    if _fill(order, sets, rooms):
        return True
    if _is_overfull(sets, rooms):
        return False
    if sum(pods.number for pods in sets.values()) > MAX_SEARCHED_PODS:
        return None
    return _search([(index, sets[index].size) for index in order for _ in range(sets[index].number)], rooms)


def _divide(free: Vector, size: Vector) -> int:
    return min([have // need for have, need in zip(free, size, strict=True) if need])


def _take(room: Room, size: Vector, pods: int) -> Room:
    return Room(tuple([have - need * pods for have, need in zip(room.free, size, strict=True)]), room.takes)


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


MAX_DOMAINS_TRIED = 32  # Of different makeup. Each may take a search.


class Fit(NamedTuple):
    holds: bool | None  # None: unknown. With a cause, it is a suspicion.
    reason: Reason | None = None
    cause: str = ""  # What is wrong and how to mend it, to follow "on flavor X".
    largest: tuple[tuple[str, int], ...] = ()  # For a pod that is too large: the most that one could request.
    is_declared: bool = False  # It follows from a declared `node`, so no autoscaler can change it.


_HOLDS = Fit(True)
_UNKNOWN = Fit(None)


class Assigned(NamedTuple):
    """A pod set on a flavor."""

    demand: Demand
    flavor: FlavorSpec
    declared: Mapping[str, int] | None = None  # The most that one of the flavor's nodes can have.


def list_shapes(
    view: View, flavor: ResourceFlavor, asked: Iterable[Requirement] = ()
) -> tuple[NodeShape, ...]:
    """Return the distinct shapes of the flavor's nodes. None is no evidence.

    Their labels leave out those that tell single nodes apart, such as the hostname, except as far as it
    takes to answer `asked`.
    """

    def compute() -> tuple[NodeShape, ...]:
        shared = (Requirement(key, "Exists") for key in view.inventory.census.list_shared_keys())
        shapes = count_shapes(view, [*_select(view, flavor.spec), *shared, *extra])
        return tuple(_pick(view, flavor.spec, shapes))

    extra = list(asked)
    return view.derive(("capacity.shapes", flavor.spec, extra), compute)


def assess_flavor(
    view: View, flavor: ResourceFlavor, demands: Sequence[Demand], declared: Mapping[str, int] | None = None
) -> Fit:
    """Say whether the flavor's nodes could hold these pod sets together. `declared` is its pool's `node`."""
    return assess(view, [Assigned(each, flavor.spec, declared) for each in demands])


def assess(view: View, assigned: Sequence[Assigned]) -> Fit:
    """Like `assess_flavor`, with a flavor for each pod set."""
    # Of a topology only `within` and `slices` count here, so the answer holds before and after one is added.
    wanted = [
        Assigned(replace(demand.as_created(), topology=None), flavor, declared)
        for demand, flavor, declared in assigned
        if demand.count > 0
    ]
    # Nodes that hold larger pods hold these too, and the runs of a sweep share the larger size.
    larger = [Assigned(_enlarge(demand), flavor, declared) for demand, flavor, declared in wanted]
    if view.derive(("capacity.fit", larger), lambda: _assess(view, larger)).holds:
        return _HOLDS
    return view.derive(("capacity.fit", wanted), lambda: _assess(view, wanted))


def has_nodes(view: View, flavor: FlavorSpec) -> bool:
    return view.derive(
        ("capacity.any", flavor), lambda: bool(_pick(view, flavor, count_shapes(view, _select(view, flavor))))
    )


def _enlarge(demand: Demand) -> Demand:
    """Round CPU, memory and storage up to three binary digits, which adds less than a quarter."""
    requests = []
    for name, amount in demand.requests:
        step = 1 << max(amount.bit_length() - 3, 0) if name in OVERCOMMITTABLE else 1
        requests.append((name, amount + -amount % step))
    return replace(demand, requests=tuple(requests))


def _assess(view: View, assigned: Sequence[Assigned]) -> Fit:
    selections = [Assigned(each.demand.drop_amounts(), each.flavor) for each in assigned]
    survey = view.derive(("capacity.survey", selections), lambda: _survey(view, selections))
    fits = [_assess_pod(each, *shapes) for each, shapes in zip(assigned, survey, strict=True)]
    if misfits := [each for each in fits if each.holds is False]:
        return max(misfits, key=lambda each: each.is_declared)
    # Pod sets of which nothing is known are left out. What is too much without them is too much with them.
    packer = _Packer(view, selections, {i: assigned[i] for i, fit in enumerate(fits) if fit.holds})
    fits += [*packer.assess_domains(), packer.assess_together()]
    doubts = [each for each in fits if not each.holds]
    return min(doubts, key=lambda each: (each.holds is None, not each.cause), default=_HOLDS)


def _survey(
    view: View, selections: Sequence[Assigned], levels: tuple[str, ...] = ()
) -> list[tuple[list[NodeShape], list[NodeShape]]]:
    """Return for each pod set the shapes of its flavor, and those of them that it selects and tolerates."""
    asked = [rule for it in selections for rule in (*_select(view, it.flavor), *list_requirements(it.demand))]
    if levels:  # These list every rack or host, which is too much to keep.
        shapes = count_shapes(view, asked, levels)
    else:
        shapes = view.derive(("capacity.asked", asked), lambda: count_shapes(view, asked))
    offered = [_pick(view, each.flavor, shapes) for each in selections]
    return [
        (theirs, [shape for shape in theirs if shape.admits(each.demand, each.flavor.tolerations)])
        for each, theirs in zip(selections, offered, strict=True)
    ]


def list_levels(view: View, flavor: FlavorSpec) -> tuple[str, ...]:
    topology = view.topologies.get(flavor.topology_name)
    return tuple(level.node_label for level in topology.spec.levels) if topology else ()


def _select(view: View, flavor: FlavorSpec) -> list[Requirement]:
    """Kueue places pods on a topology only where a node has every level's label."""
    levels = [Requirement(level, "Exists") for level in list_levels(view, flavor)]
    return [*require_labels(flavor.node_labels), *levels]


def _pick(view: View, flavor: FlavorSpec, shapes: Iterable[NodeShape]) -> list[NodeShape]:
    rules = _select(view, flavor)
    return [shape for shape in shapes if all(rule.matches(shape.labels) for rule in rules)]


def _assess_pod(pods: Assigned, shapes: Sequence[NodeShape], usable: Sequence[NodeShape]) -> Fit:
    requests, declared = dict(pods.demand.requests), pods.declared or {}
    beyond = [name for name, most in declared.items() if name in requests and requests[name] > most]
    # A live node that has more shows the declaration to be out of date.
    if any(all(each.allocatable.get(name, 0) < requests[name] for each in shapes) for name in beyond):
        return _report_size(requests, declared)._replace(is_declared=True)
    if not shapes:
        return _UNKNOWN
    if not usable:
        return Fit(False, Reason.NO_MATCHING_NODE, _explain_closed(pods, shapes))

    # A node offers its devices only some minutes after it is ready, and never those that DRA supplies.
    absent = [name for name in requests if "/" in name and not any(s.allocatable.get(name) for s in shapes)]
    asked = {name: n for name, n in requests.items() if n > 0 and name not in absent} | {"pods": ONE}
    if not any(shape.holds(asked.items()) for shape in usable):
        best = max(usable, key=lambda shape: sorted(shape.measure(name) / n for name, n in asked.items()))
        short = [name for name, amount in asked.items() if amount > best.measure(name)]
        if all(declared.get(name, 0) > each.allocatable.get(name, 0) for name in short for each in shapes):
            return _UNKNOWN  # The pool's largest node is not among those that are up.
        return _report_size(asked, {name: best.measure(name) for name in asked})
    if not absent:
        return _HOLDS
    if not pods.demand.exact or all(name in declared for name in absent):
        return _UNKNOWN
    cause = f"no node offers {quote(absent[0])}; remove that request, or ask an admin about its device plugin"
    return Fit(None, Reason.POD_TOO_LARGE, cause)


def _explain_closed(pods: Assigned, shapes: Sequence[NodeShape]) -> str:
    tolerations = pods.demand.tolerations + pods.flavor.tolerations
    for shape in shapes:
        taint = find_untolerated(tolerations, shape.taints)
        if taint and not find_unmet(pods.demand, shape.labels):
            return f"the nodes that the pods select have a taint such as {quote(taint)}; add a toleration"
    # What most nodes fail is most likely the mistake.
    unmet = Counter(find_unmet(pods.demand, shape.labels) for shape in shapes)
    return f"no node meets {unmet.most_common(1)[0][0]} and the pods' other selectors; correct or remove it"


def _report_size(requests: Mapping[str, int], most: Mapping[str, int]) -> Fit:
    short = {name: amount for name, amount in requests.items() if amount > most.get(name, UNLIMITED)}
    largest = {
        name: _round_down(name, most[name])
        for name in requests
        if most.get(name, UNLIMITED) < UNLIMITED and (name != "pods" or name in short)
    }
    cause = (
        f"no node has room for a pod of {_list_amounts(short)}; "
        f"the largest that would fit has {_list_amounts(largest)}, so use smaller pods"
    )
    return Fit(False, Reason.POD_TOO_LARGE, cause, tuple(largest.items()))


def _round_down(resource: str, amount: int) -> int:
    """Nodes report bytes in numbers that nobody would type."""
    if resource in ("memory", "ephemeral-storage"):
        for unit in (2**30 * ONE, 2**20 * ONE):
            if amount >= 10 * unit:
                return amount - amount % unit
    return amount


def _list_amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{format_quantity(amount, name)} {name}" for name, amount in amounts.items())


class _Packer:
    """Pod sets of which each pod fits on some node."""

    def __init__(self, view: View, selections: Sequence[Assigned], assigned: Mapping[int, Assigned]) -> None:
        self._view, self._selections, self._assigned = view, selections, assigned
        requests = {index: dict(each.demand.requests, pods=ONE) for index, each in assigned.items()}
        self._resources = sorted(set().union(*requests.values()))
        self._sets = {
            index: Pods(assigned[index].demand.count, tuple([each.get(name, 0) for name in self._resources]))
            for index, each in requests.items()
        }

    def assess_together(self) -> Fit:
        ((rooms, _),) = self._list_makeups(()) or [({}, 0)]
        if (holds := can_pack(self._sets, rooms)) is not False:
            return Fit(holds)
        return Fit(False, Reason.GANG_TOO_LARGE, f"the nodes hold {self._describe_most(self._sets, [rooms])}")

    def assess_domains(self) -> Iterator[Fit]:
        together: dict[tuple[str | int, str], dict[int, Pods]] = {}
        for index, (demand, _, _) in self._assigned.items():
            if demand.within:
                together.setdefault((demand.group or index, demand.within), {})[index] = self._sets[index]
            if demand.slices:
                yield self._assess_slices(index, *demand.slices)
        for (_, level), sets in together.items():
            yield self._assess_within(sets, level)
        if len(together) > 1:
            yield _UNKNOWN  # They may need the same domain.

    def _assess_within(self, sets: Mapping[int, Pods], level: str) -> Fit:
        distinct = [rooms for rooms, _ in self._list_domains(min(sets), level)]
        roomy = [
            rooms
            for rooms in distinct
            if all(count_places(index, pods.size, rooms) >= pods.number for index, pods in sets.items())
        ]
        is_open = not distinct or len(roomy) > MAX_DOMAINS_TRIED
        for rooms in roomy[:MAX_DOMAINS_TRIED]:
            if holds := can_pack(sets, rooms):
                return _HOLDS
            is_open |= holds is None
        if is_open:
            return _UNKNOWN
        cause = f"one {quote(level)} holds {self._describe_most(sets, distinct)}, or require a wider level"
        return Fit(False, Reason.TOPOLOGY_TOO_SMALL, cause)

    def _assess_slices(self, index: int, level: str, size: int) -> Fit:
        pods, domains = self._sets[index], self._list_domains(index, level)
        most = sum(alike * (count_places(index, pods.size, rooms) // size) for rooms, alike in domains)
        if not domains or most >= pods.number // size:
            return _HOLDS if domains else _UNKNOWN
        cause = (
            f"at most {most} of the {pods.number // size} slices of {size} pods fit within a "
            f"{quote(level)} each; use fewer or smaller slices, or a wider level"
        )
        return Fit(False, Reason.TOPOLOGY_TOO_SMALL, cause)

    def _list_domains(self, index: int, level: str) -> list[tuple[Rooms, int]]:
        """Return none for a level that the pod set's flavor lacks."""
        levels = list_levels(self._view, self._assigned[index].flavor)
        # Racks of different blocks may share a name.
        return self._list_makeups(levels[: levels.index(level) + 1]) if level in levels else []

    def _list_makeups(self, levels: tuple[str, ...]) -> list[tuple[Rooms, int]]:
        """Return the rooms of each kind of domain, with how many domains are like that."""
        view, selections = self._view, self._selections

        def count() -> list[tuple[Rooms, int]]:
            survey = _survey(view, selections, levels)
            usable = {index: {id(shape): shape for shape in survey[index][1]} for index in self._sets}
            domains: defaultdict[Domain, Counter[Room]] = defaultdict(Counter)
            for key, shape in ChainMap(*usable.values()).items():
                takes = frozenset(index for index, shapes in usable.items() if key in shapes)
                room = Room(tuple(map(shape.measure, self._resources)), takes)
                for domain, nodes in shape.domains.items():
                    domains[domain][room] += nodes
            makeups = Counter(frozenset(rooms.items()) for rooms in domains.values())
            return [(dict(rooms), alike) for rooms, alike in makeups.items()]

        return view.derive(("capacity.rooms", selections, [*self._sets], self._resources, levels), count)

    def _describe_most(self, sets: Mapping[int, Pods], choices: Sequence[Mapping[Room, int]]) -> str:
        fix = "use fewer or smaller pods"
        for index, pods in sets.items():
            if (most := max(count_places(index, pods.size, rooms) for rooms in choices)) < pods.number:
                size = _list_amounts(dict(self._assigned[index].demand.requests)) or "any size"
                return f"at most {most} of the {pods.number} pods of {size} at once; {fix}"
        total = sum(pods.number for pods in sets.values())
        return f"each of the pod sets, but not all {total} pods at once; {fix}"
