"""Kueue's topology annotations, given only where the queue's flavors can honour them."""

from collections.abc import Sequence

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ResourceFlavor
from kueue_usher.api.view import View
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.report import CLEAN, Report, report
from kueue_usher.nodefit.nodes import list_levels
from kueue_usher.policy.settings import Choice
from kueue_usher.policy.spellings import PLATFORM_KEYS
from kueue_usher.scheduler.demand import Demand
from kueue_usher.text import list_names, quote, suggest

_PAIR_NAME = "kueue-usher"
_KEYS = {"required": keys.REQUIRED_TOPOLOGY_ANNOTATION, "preferred": keys.PREFERRED_TOPOLOGY_ANNOTATION}


def add_topology(
    view: View,
    suitable: Sequence[Sequence[ResourceFlavor]] | None,
    pods: Sequence[Placed],
    asked: Choice[str] | None,
    mode: str,
    has_leader: bool,
) -> tuple[list[Placed], Report]:
    """`suitable` has each pod set's flavors. Without them, only a level's full label can be written."""
    if asked and (asked.value == "none" or any(each.demand.topology is not None for each in pods)):
        asked = None
    flavors = suitable or [()] * len(pods)
    if not asked:
        levels = [""] * len(pods)
    elif suitable:
        levels = [_find_level(view, each, asked) for each in flavors]
    else:
        levels = [asked.value if "/" in asked.value else ""] * len(pods)
    levels = ["" if each.is_auxiliary else level for each, level in zip(pods, levels, strict=True)]

    result = list(pods)
    main = pods[:2] if all(each.is_auxiliary for each in pods[2:]) else pods
    if pair := _find_pair(main, levels, flavors, has_leader=has_leader):
        leader, workers = pair
        levels[leader] = levels[workers]
        for i in pair:
            result[i] = _annotate(result[i], keys.PODSET_GROUP_ANNOTATION, _PAIR_NAME, group=_PAIR_NAME)
    for i, each in enumerate(result):
        if levels[i]:
            within = levels[i] if mode == "required" else ""
            result[i] = _annotate(each, _KEYS[mode], levels[i], topology=levels[i], within=within)
        elif each.demand.topology is None and flavors[i] and all(f.spec.topology_name for f in flavors[i]):
            # Beside plain flavors, Kueue would not let it use these.
            result[i] = _annotate(each, keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION, "true", topology="")
    result = [_share_tolerations(each, result) for each in result]

    unplaced = [
        i for i, each in enumerate(pods) if not levels[i] and (each.uses_accelerator or not any(levels))
    ]
    if not (suitable and asked and asked.is_own and unplaced):
        return result, CLEAN
    offered = {level for flavor in flavors[unplaced[0]] for level in list_levels(view, flavor.spec)}
    text = (
        f"topology {quote(asked.value)} (from {asked.describe_source()}) is not a level of the flavors "
        f"that fit these pods{suggest(asked.value, (each.rpartition('/')[2] for each in offered))}; "
        f"remove it, or use one of: {list_names(offered)}"
    )
    return result, report("TopologyUnavailable", text)


def _find_level(view: View, flavors: Sequence[ResourceFlavor], asked: Choice[str]) -> str:
    # A default must not push pods off the flavor that they would otherwise get.
    for flavor in flavors if asked.is_own else flavors[:1]:
        levels = list_levels(view, flavor.spec)
        found = [each for each in levels if asked.value in (each, each.rpartition("/")[2])]
        if len(found) == 1:
            return found[0]
    return ""


def _find_pair(
    pods: Sequence[Placed],
    levels: Sequence[str],
    flavors: Sequence[Sequence[ResourceFlavor]],
    *,
    has_leader: bool,
) -> tuple[int, int] | None:
    """Kueue can keep one pod and one other pod set in the same domain, on the same flavor."""
    if len(pods) != 2 or any(each.demand.group or not each.demand.count for each in pods):
        return None
    leader, workers = (0, 1) if pods[0].demand.count == 1 else (1, 0)
    one, rest = pods[leader], pods[workers]
    if one.demand.count != 1 or not levels[workers]:
        return None
    if not has_leader:
        first, second = (
            replace(each.demand, count=0, requests=(), limit_only=(), created=None) for each in pods
        )
        return (leader, workers) if first == second and levels[leader] == levels[workers] else None
    if not one.uses_accelerator:
        shared = flavors[workers]  # It gets their tolerations.
    else:
        shared = [each for each in flavors[workers] if each in flavors[leader]]
        if levels[leader] != levels[workers] or (flavors[workers] and not shared):
            return None
    return (leader, workers) if _can_follow(one.demand, rest.demand, shared) else None


def _can_follow(leader: Demand, workers: Demand, flavors: Sequence[ResourceFlavor]) -> bool:
    """A leader that selects other nodes than its workers' could never share their flavor."""
    more = {each for each in leader.node_selector if each[0] not in PLATFORM_KEYS} - {*workers.node_selector}
    is_met = not more or any(more <= each.spec.node_labels.items() for each in flavors)
    return is_met and leader.terms in ((), workers.terms)


def _annotate(pods: Placed, key: str, value: str, **demand: str) -> Placed:
    annotations = pods.edit.annotations | {key: value}
    edit = replace(pods.edit, annotations=annotations, zero_request=not pods.demand.requests)
    return replace(pods, demand=replace(pods.demand, **demand), edit=edit)


def _share_tolerations(pods: Placed, everyone: Sequence[Placed]) -> Placed:
    """A leader with no accelerator shares its workers' flavor, so it has to tolerate the same."""
    group, had = pods.demand.group, pods.demand.tolerations
    if not group or pods.uses_accelerator:
        return pods
    theirs = [each for other in everyone if other.demand.group == group for each in other.edit.tolerations]
    added = tuple(each for each in theirs if each not in had)
    return Placed(replace(pods.demand, tolerations=had + added), replace(pods.edit, tolerations=added))
