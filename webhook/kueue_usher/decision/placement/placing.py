"""Placing pods in one ClusterQueue: their pools, their topology, and the flavors that they must not get."""

from collections.abc import Iterable, Sequence
from dataclasses import replace as amend
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, ResourceFlavor
from kueue_usher.api.meta import Requirement
from kueue_usher.api.pods import narrow_terms
from kueue_usher.api.view import View
from kueue_usher.decision.edit import list_common
from kueue_usher.decision.placement.exclusions import Labels, choose_exclusions
from kueue_usher.decision.placement.flavors import FlavorVerdict, Judge, Wrong
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.report import CLEAN, Report, report, warn
from kueue_usher.nodefit.nodes import list_levels
from kueue_usher.policy.accelerators import PLATFORM_KEYS, Catalog
from kueue_usher.policy.settings import Choice
from kueue_usher.scheduler.checks import Supply, is_multikueue
from kueue_usher.scheduler.demand import Demand, list_groups
from kueue_usher.scheduler.needs import list_needs, shrink_fully
from kueue_usher.scheduler.wording import Wording
from kueue_usher.text import list_names, offer_names, quote, suggest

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
        f"{asked.describe('topology')} is not a level of the flavors that fit these pods"
        f"{suggest(asked.value, (it.rpartition('/')[2] for it in offered))}; remove it{offer_names(offered)}"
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
        first, second = (each.demand.drop_amounts() for each in pods)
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


class Wish(NamedTuple):
    """What a run asks of its placing."""

    pods: Sequence[Placed]
    topology: Choice[str] | None
    topology_mode: str
    has_leader: bool


class Option(NamedTuple):
    pods: list[Placed]
    report: Report
    # For each pod set or group of them that needs an accelerator, the verdict on the flavors that have it.
    verdicts: Sequence[FlavorVerdict] = ()
    types: Sequence[tuple[str, ...]] = ()  # The accelerators that suit any pod set, topology aside.


def list_options(
    view: View, catalog: Catalog, queue: ClusterQueue | None, wish: Wish, *, infers: bool = True
) -> list[Option]:
    """Return the ways to place the pods, the best first. There are several if a type is ours to choose."""
    is_remote = bool(queue and is_multikueue(view, queue))
    wish = wish._replace(pods=[_keep_to_pools(catalog, each, is_remote=is_remote) for each in wish.pods])
    if not queue:
        return [Option(*add_topology(view, None, *wish))]
    judge = Judge(view, catalog, queue, is_sole=_move_as_one(wish.pods), infers=infers)
    option = _place(judge, wish)
    if not all(each.is_steered for each in wish.pods):  # Choosing a type would be a guess at what was meant.
        return [option]
    # Kueue gives flavors with a topology or without, never both, so one type alone may open more.
    if _has_quota(judge, option):
        offered = {it.identity.accelerators for each in option.verdicts for it in each.wanted}
        lacking = [each for each in option.types if each and each not in offered]
        others = _list_able(judge, wish, lacking if offered else ())
        return _choose_type(judge, wish, option) + [each for each in others if not each.report.problems]
    if able := _list_able(judge, wish, option.types):
        return able
    # What nodes say today, or a guess, is no ground for a refusal.
    cautious = _place(amend(judge, infers=False), wish)
    found = _warn_of_quota(judge, option) if _has_quota(judge, cautious) else CLEAN
    return [cautious._replace(report=cautious.report + found)]


def _move_as_one(pods: Sequence[Placed]) -> bool:
    """Whether no pod set could have to wait for a flavor while another has room on its own."""
    demands = [each.demand for each in pods]
    choices = {(each.node_selector, each.terms, each.tolerations, each.topology) for each in demands}
    is_plain = not any(each.uses_accelerator or each.demand.has_claims for each in pods)
    return len(pods) == 1 or (is_plain and len(choices) == 1)


def _keep_to_pools(catalog: Catalog, pods: Placed, *, is_remote: bool) -> Placed:
    """This is about nodes, so it holds whatever the flavors are."""
    if not (kept := [each.labels for each in pods.pools]):
        return pods
    names = dict.fromkeys(each.accelerator for each in pods.pools)
    others = [it.labels for name in names for it in catalog.entries[name].node_pools if it not in pods.pools]
    excluded = choose_exclusions(others, kept, [pods.demand])
    pods = _exclude(pods, excluded)
    if is_remote or len(kept) != 1 or all(_fails(each, excluded) for each in others):
        return pods
    # A pool with no label of its own can be left out only by selecting the other.
    lacking = {key: value for key, value in kept[0].items() if key not in dict(pods.demand.node_selector)}
    if pods.accelerators != (*names,) or not lacking:
        return pods
    demand = replace(pods.demand, node_selector=(*pods.demand.node_selector, *lacking.items()))
    return replace(
        pods, demand=demand, edit=replace(pods.edit, node_selector=pods.edit.node_selector | lacking)
    )


def _place(judge: Judge, wish: Wish) -> Option:
    # The topology follows from the right flavors. It then rules out some by itself, and joins pod sets.
    alone = [[*judge.judge([each], topology=False)] for each in wish.pods]
    flavors = [[it.flavor for verdict in each for it in verdict.list_nearest()] for each in alone]
    types = dict.fromkeys([it.identity.accelerators for each in alone for one in each for it in one.wanted])
    pods, found = add_topology(judge.view, None if "Topology" in judge.view.unknown else flavors, *wish)
    decisive = []
    for members in list_groups(each.demand for each in pods):
        together = [pods[i] for i in members]
        verdicts = list(judge.judge(together, topology=True))
        if any(each.uses_accelerator and each.demand.count for each in together):
            decisive += [each for each in verdicts if any(it.has_accelerator for it in each.wanted)][:1]
        if not (wrong := [each for verdict in verdicts for each in verdict.wrong]):
            continue
        excluded = choose_exclusions(
            [each.candidate.labels for each in wrong],
            [labels for verdict in verdicts for labels in verdict.list_spared()],
            [each.demand for each in together],
        )
        ruled_out = [each for each in wrong if _fails(each.candidate.labels, excluded)]
        for i in members:
            pods[i] = _exclude(pods[i], excluded, ruled_out)
        if left := next((each for each in wrong if each.matters and each not in ruled_out), None):
            found += _warn_of_overlap(judge, left)
    return Option(pods, replace(found, problems=tuple(dict.fromkeys(found.problems))), decisive, [*types])


def _choose_type(judge: Judge, wish: Wish, widest: Option) -> list[Option]:
    """Kueue gives each pod set a flavor on its own, and a run on two types of GPU is broken or slow."""
    types = [dict.fromkeys(it.identity.accelerators for it in each.wanted) for each in widest.verdicts]
    if len(types) < 2 or all(len(each) == 1 for each in types):
        return [widest]
    common = [name for name in types[0] if all(name in each for each in types)]
    if not common:  # The user has asked for different ones.
        return [widest]
    if able := _list_able(judge, wish, common):
        return able
    text = (
        "no one accelerator can hold this whole run, so its pod templates may get different ones; "
        f"make it smaller, or set {keys.PREFIX}accelerator to be told what is lacking"
    )
    return [widest._replace(report=widest.report + warn("AcceleratorsMixed", text))]


def _list_able(judge: Judge, wish: Wish, types: Iterable[tuple[str, ...]]) -> list[Option]:
    """Return the placings on each of these types that could hold the whole run."""
    options = [_place(amend(judge, only_type=each), wish) for each in types]
    return [
        each
        for each in options
        if each.verdicts and _has_quota(judge, each) and judge.may_hold(each.verdicts)
    ]


def _exclude(pods: Placed, excluded: Sequence[Requirement], ruled_out: Sequence[Wrong] = ()) -> Placed:
    terms = pods.demand.terms
    lacking = [each for each in excluded if each not in list_common(terms, excluded)]
    if not lacking:
        return pods
    reasons = tuple((each.candidate.name, each.why) for each in ruled_out)
    return replace(
        pods,
        demand=replace(pods.demand, terms=narrow_terms(terms, lacking), ruled_out=reasons),
        edit=replace(pods.edit, excluded=(*pods.edit.excluded, *lacking)),
    )


def _fails(labels: Labels, excluded: Sequence[Requirement]) -> bool:
    return not all(each.matches(labels) for each in excluded)


def _has_quota(judge: Judge, option: Option) -> bool:
    demands = shrink_fully(judge.view, [each.demand for each in option.pods])
    supply = Supply("", judge.member, Wording(judge.view))
    return supply.find_shortfall(list_needs(judge.view, judge.queue, demands)) is None


def _warn_of_quota(judge: Judge, option: Option) -> Report:
    name_pool = Wording(judge.view, judge.catalog).name_pool
    names = list_names({name_pool(name) for each in option.pods for name, _ in each.demand.ruled_out})
    text = (
        f"the pools whose nodes suit these pods have too little quota, so Kueue may give them {names}, "
        "where they would stay Pending; ask for less, or change their node selector or affinity"
    )
    return warn("FlavorNotRuledOut", text)


def _warn_of_overlap(judge: Judge, wrong: Wrong) -> Report:
    pool = Wording(judge.view, judge.catalog).name_pool(wrong.candidate.name)
    text = (
        f"Kueue may give these pods pool {quote(pool)}, which {wrong.why} but has no "
        "node label that the right nodes lack; ask an admin to give it one"
    )
    return warn("FlavorNotRuledOut", text)
