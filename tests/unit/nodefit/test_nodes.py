"""What a flavor's empty nodes could hold."""

import itertools
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from kueue_usher.api.inventory import STOCKS
from kueue_usher.api.meta import Requirement, convert
from kueue_usher.api.pods import Term
from kueue_usher.nodefit.nodes import Pods, Room, assess_flavor, can_pack, list_shapes
from tests.harness.inventory import daemon_set, node
from tests.unit.scheduler.builders import GPU, flavor, make_view, pods, thing

HOST = "kubernetes.io/hostname"
TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
RACKS = thing("Topology", "racks", levels=[{"nodeLabel": each} for each in ("block", "rack", HOST)])


def put(view, manifest):
    stock = STOCKS[manifest["kind"]]
    typed = convert(manifest, stock.model)
    return view.inventory.put(manifest["kind"], typed.key, stock.reduce(typed))


def build(*manifests, **spec):
    view = make_view(flavor("H100", nodeLabels={"gpu": "h100"}, **spec), RACKS)
    for each in manifests:
        put(view, each)
    return view


def h100(name, labels=(), **rest):
    return node(name, {"gpu": "h100", **dict(labels)}, **rest)


def assess(view, *demands, declared=None):
    return assess_flavor(view, view.flavors["H100"], demands, declared)


def judge(view, *demands, **options):
    fit = assess(view, *demands, **options)
    return {True: "holds", False: fit.reason, None: f"{fit.reason or ''}?"}[fit.holds]


TWO = [h100("a"), h100("b", {"spot": "true"})]
CASES = {
    "it fits exactly": (TWO, [pods(2, gpu=8, cpu=96)], "holds"),
    "no node": ([node("cpu", gpus=0)], [pods(gpu=16)], "?"),
    "too many devices": (TWO, [pods(gpu=9)], "PodTooLarge"),
    "each resource on another node": (
        [h100("a", cpu=8), h100("b", gpus=1)],
        [pods(gpu=8, cpu=9)],
        "PodTooLarge",
    ),
    "no pods": (TWO, [pods(0, gpu=9)], "holds"),
    "a device plugin that is starting": ([h100("a", gpus=0)], [pods(gpu=1)], "PodTooLarge?"),
    "a DaemonSet": ([*TWO, daemon_set(cpu=1)], [pods(cpu=96)], "PodTooLarge"),
    "a DaemonSet on one": ([*TWO, daemon_set(cpu=1, nodeSelector={HOST: "a"})], [pods(cpu=96)], "holds"),
    "a DaemonSet kept off": (
        [h100("a", taints=[TAINT]), daemon_set(cpu=1)],
        [pods(cpu=96, tolerations=[{"operator": "Exists"}])],
        "holds",
    ),
    "the pod limit": ([h100("a", pods=3), daemon_set()], [pods(3)], "GangTooLarge"),
    "a selector": (TWO, [pods(selector={"spot": "no"})], "NoMatchingNode"),
    "a hostname": (TWO, [pods(gpu=8, selector={HOST: "b"})], "holds"),
    "a hostname, twice": (TWO, [pods(2, gpu=8, selector={HOST: "b"})], "GangTooLarge"),
    "no such hostname": (TWO, [pods(terms=[[(HOST, "NotIn", "a", "b")]])], "NoMatchingNode"),
    "a second term": (TWO, [pods(terms=[[("x", "Exists")], [("spot", "DoesNotExist")]])], "holds"),
    "an empty term": (TWO, [pods(terms=[[]])], "NoMatchingNode"),
    "a number": ([h100("a", {"n": "5"})], [pods(terms=[[("n", "Gt", "4")]])], "holds"),
    "a taint": ([h100("a", taints=[TAINT])], [pods()], "NoMatchingNode"),
    "a cordon": (
        [h100("a", taints=[{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}])],
        [pods(gpu=8)],
        "holds",
    ),
    "fragments": (TWO, [pods(3, gpu=5)], "GangTooLarge"),
    "two pod sets": (TWO, [pods(2, gpu=5), pods(1, gpu=4)], "GangTooLarge"),
    "beyond first fit": (TWO, [pods(2, gpu=4), pods(2, gpu=3), pods(2, gpu=1)], "holds"),
}


@pytest.mark.parametrize(("manifests", "demands", "expected"), CASES.values(), ids=CASES)
def test_a_run_is_judged_by_the_nodes(manifests, demands, expected):
    assert judge(build(*manifests), *demands) == expected


def test_a_flavors_tolerations_count():
    assert judge(build(h100("a", taints=[TAINT]), tolerations=[TAINT]), pods()) == "holds"


@pytest.mark.parametrize(("name", "expected"), [("a", "holds"), ("c", "NoMatchingNode")])
def test_a_node_can_be_selected_by_name(name, expected):
    term = Term(match_fields=(Requirement("metadata.name", "In", (name,)),))
    assert judge(build(*TWO), replace(pods(), terms=(term,))) == expected


def test_the_largest_pod_that_would_fit_is_named():
    fit = assess(build(h100("a", gpus=4), h100("b"), daemon_set(cpu=2)), pods(gpu=16, cpu=1))
    assert dict(fit.largest) == {GPU: 8000, "cpu": 94000}
    assert f"a pod of 16 {GPU}; the largest that would fit has 8 {GPU}, 94 cpu" in fit.cause


@pytest.mark.parametrize(
    ("live", "asked", "expected"),
    [(None, 9, (False, True)), (None, 8, (None, False)), (4, 8, (None, False)), (16, 9, (True, False))],
)
def test_a_declared_node_is_certain_unless_a_live_one_is_larger(live, asked, expected):
    view = build(*([h100("a", gpus=live)] if live else []))
    fit = assess(view, pods(gpu=asked, cpu=1), declared={GPU: 8000})
    assert (fit.holds, fit.is_declared) == expected


@pytest.mark.parametrize(
    ("demands", "expected"),
    [
        ([pods(2, gpu=8, within="rack")], "holds"),
        ([pods(3, gpu=8, within="rack")], "TopologyTooSmall"),
        ([pods(3, gpu=8, within="block")], "holds"),
        ([pods(2, gpu=5, within=HOST)], "TopologyTooSmall"),
        (
            [pods(1, gpu=1, within="rack", group="g"), pods(2, gpu=8, within="rack", group="g")],
            "TopologyTooSmall",
        ),
        ([pods(2, gpu=8, slices=("rack", 2))], "holds"),
        ([pods(4, gpu=8, slices=("rack", 2))], "TopologyTooSmall"),
        ([pods(5, gpu=8)], "GangTooLarge"),  # Kueue does not use the node that lacks the labels.
    ],
)
def test_a_required_topology_needs_a_domain_that_is_large_enough(demands, expected):
    places = ["11", "11", "12", "21"]  # Two blocks have a rack 1.
    nodes = [h100(f"n{i}", {"block": block, "rack": rack}) for i, (block, rack) in enumerate(places)]
    assert judge(build(*nodes, h100("bare"), topologyName="racks"), *demands) == expected


def test_labels_of_single_nodes_make_no_shapes():
    view = build(*(h100(f"n{i}", {"serial": str(i), "zone": f"z{i % 3}"}) for i in range(300)))
    shapes = list_shapes(view, view.flavors["H100"])
    assert [(each.labels, sum(each.domains.values())) for each in shapes] == [
        ({"gpu": "h100", "zone": f"z{i}"}, 100) for i in range(3)
    ]
    assert judge(view, pods(2, gpu=8, selector={"serial": "7"})) == "GangTooLarge"


def test_only_a_change_that_bears_on_an_answer_outdates_it():
    view = build(h100("a", {"stamp": "1", "zone": "x"}))
    assert judge(view, pods(gpu=8, selector={"zone": "x"})) == "holds"
    sick = h100("a", {"stamp": "2", "zone": "x"}, taints=[{**TAINT, "key": "node.kubernetes.io/not-ready"}])
    sick["status"]["allocatable"][GPU] = "0"
    assert not put(view, sick)
    assert put(view, h100("a", {"stamp": "2", "zone": "y"}))
    view.derived.clear()
    assert judge(view, pods(gpu=8, selector={"zone": "x"})) == "NoMatchingNode"


def try_every_placement(sets, nodes):
    each_pod = [(index, each.size) for index, each in sets.items() for _ in range(each.number)]
    for choice in itertools.product(range(len(nodes)), repeat=len(each_pod)):
        free = [list(room.free) for room in nodes]
        for (index, size), at in zip(each_pod, choice, strict=True):
            free[at] = [
                have - need - 99 * (index not in nodes[at].takes)
                for have, need in zip(free[at], size, strict=True)
            ]
        if min(map(min, free)) >= 0:
            return True
    return False


def test_packing_agrees_with_trying_every_placement():
    seen = Counter()
    for seed in range(400):
        dice = random.Random(seed)
        sets = {i: Pods(dice.randint(1, 2), (dice.randint(1, 5), dice.randint(0, 5))) for i in range(3)}
        nodes = [
            Room(
                (dice.randint(5, 9), dice.randint(5, 9)), frozenset(dice.sample(range(3), dice.randint(2, 3)))
            )
            for _ in range(dice.randint(2, 3))
        ]
        expected = try_every_placement(sets, nodes)
        assert can_pack(sets, Counter(nodes)) is expected, seed
        seen[expected] += 1
    assert min(seen[True], seen[False]) > 100


def test_requests_are_judged_to_the_millicore_although_larger_ones_are_tried_first():
    view, dice, seen = build(*TWO), random.Random(0), Counter()
    for _ in range(400):
        count = dice.randint(1, 8)
        most = 96_000 // -(-count // 2)
        asked = most + dice.choice([0, 1, dice.randint(-most // 2, most // 2)])
        assert assess(view, pods(count, cpu=f"{asked}m")).holds is (asked <= most), (count, asked)
        seen[asked <= most] += 1
    assert min(seen[True], seen[False]) > 100


def test_a_search_that_is_cut_short_proves_nothing():
    # Each node takes one pod of 4 and two of 3, which first fit does not find.
    sets = {0: Pods(100, (4,)), 1: Pods(200, (3,))}
    assert can_pack(sets, {Room((10,), frozenset(sets)): 100}) is None
