"""Placing pods in one ClusterQueue: their pools, their topology, and the flavors that they must not get."""

from collections.abc import Iterable, Sequence
from dataclasses import replace as amend
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue
from kueue_usher.api.meta import Requirement
from kueue_usher.api.view import View
from kueue_usher.decision.edit import list_common, narrow_terms
from kueue_usher.decision.placement.exclusions import Labels, choose_exclusions
from kueue_usher.decision.placement.flavors import FlavorVerdict, Judge, Wrong
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.placement.topology import add_topology
from kueue_usher.decision.report import CLEAN, Report, warn
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.settings import Choice
from kueue_usher.scheduler.checks import Supply, is_multikueue
from kueue_usher.scheduler.demand import list_groups
from kueue_usher.scheduler.needs import list_needs, shrink_fully
from kueue_usher.scheduler.quota import map_queues
from kueue_usher.text import list_names, quote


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
    suitable = (it for each in wish.pods for one in judge.judge([each], topology=False) for it in one.wanted)
    types = dict.fromkeys(each.identity.accelerators for each in suitable)
    if _has_quota(judge, option):
        offered = {it.identity.accelerators for each in option.verdicts for it in each.wanted}
        others = _list_able(judge, wish, [each for each in types if offered and each and each not in offered])
        return _choose_type(judge, wish, option) + [each for each in others if not each.report.problems]
    if able := _list_able(judge, wish, types):
        return able
    # What nodes say today, or a guess, is no ground for a refusal.
    cautious = _place(amend(judge, infers=False), wish)
    found = _warn_of_quota(option) if _has_quota(judge, cautious) else CLEAN
    return [cautious._replace(report=cautious.report + found)]


def _move_as_one(pods: Sequence[Placed]) -> bool:
    """Whether no pod set could have to wait for a flavor while another has room on its own."""
    demands = [each.demand for each in pods]
    choices = {(each.node_selector, each.terms, each.tolerations, each.topology) for each in demands}
    is_plain = not any(each.uses_accelerator or each.demand.has_claims for each in pods)
    return len(pods) == 1 or (is_plain and len(choices) == 1)


def _keep_to_pools(catalog: Catalog, pods: Placed, *, is_remote: bool) -> Placed:
    """This is about nodes, so it holds whatever the flavors are."""
    kept = [each.labels for each in pods.pools]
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
    flavors = [
        [it.flavor for verdict in judge.judge([each], topology=False) for it in verdict.list_nearest()]
        for each in wish.pods
    ]
    pods, found = add_topology(judge.view, None if "Topology" in judge.view.unknown else flavors, *wish)
    decisive = []
    for members in list_groups(each.demand for each in pods):
        together = [pods[i] for i in members]
        verdicts = list(judge.judge(together, topology=True))
        wrong = [each for verdict in verdicts for each in verdict.wrong]
        excluded = choose_exclusions(
            [each.candidate.labels for each in wrong],
            [labels for verdict in verdicts for labels in verdict.list_spared()],
            [each.demand for each in together],
        )
        ruled_out = [each for each in wrong if _fails(each.candidate.labels, excluded)]
        for i in members:
            pods[i] = _exclude(pods[i], excluded, ruled_out)
        if left := next((each for each in wrong if each.matters and each not in ruled_out), None):
            found += _warn_of_overlap(left)
        if any(each.uses_accelerator and each.demand.count for each in together):
            decisive += [each for each in verdicts if any(it.has_accelerator for it in each.wanted)][:1]
    return Option(pods, replace(found, problems=tuple(dict.fromkeys(found.problems))), decisive)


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
    supply = Supply("", map_queues(judge.view)[judge.queue.metadata.name])
    return supply.find_shortfall(list_needs(judge.view, judge.queue, demands)) is None


def _warn_of_quota(option: Option) -> Report:
    names = list_names({name for each in option.pods for name, _ in each.demand.ruled_out})
    text = (
        f"the flavors whose nodes suit these pods have too little quota, so Kueue may give them {names}, "
        "where they would stay Pending; ask for less, or change their node selector or affinity"
    )
    return warn("FlavorNotRuledOut", text)


def _warn_of_overlap(wrong: Wrong) -> Report:
    text = (
        f"Kueue may give these pods flavor {quote(wrong.candidate.name)}, which {wrong.why} but has no "
        "node label that the right nodes lack; ask an admin to give it one"
    )
    return warn("FlavorNotRuledOut", text)
