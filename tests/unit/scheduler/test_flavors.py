"""Which flavors suit a pod set."""

import pytest

from kueue_usher.scheduler.needs import list_flavors
from tests.unit.scheduler.builders import check, flavor, gpus, group, judge, make_view, pods, queue, thing

LABELS = {"nodeLabels": {"gpu": "h100", "cores": "8"}}
TAINT = {"key": "gpu", "value": "1", "effect": "NoSchedule"}
TAINTED = {"nodeTaints": [TAINT]}
RACKS = thing("Topology", "racks", levels=[{"nodeLabel": "rack"}])

NODES = {
    "same label": (LABELS, {"selector": {"gpu": "h100"}}, True),
    "other value": (LABELS, {"selector": {"gpu": "l4"}}, False),
    "a key that the flavor lacks": (LABELS, {"selector": {"zone": "a"}}, True),
    "affinity": (LABELS, {"terms": [[("gpu", "In", "l4", "h100")]]}, True),
    "anti-affinity": (LABELS, {"terms": [[("gpu", "NotIn", "h100")]]}, False),
    "a number": (LABELS, {"terms": [[("cores", "Gt", "8")]]}, False),
    "any term": (LABELS, {"terms": [[("gpu", "In", "l4")], [("gpu", "Exists")]]}, True),
    "all of a term": (LABELS, {"terms": [[("gpu", "Exists"), ("cores", "DoesNotExist")]]}, False),
    "a term of other keys": (LABELS, {"terms": [[("gpu", "In", "l4")], [("zone", "In", "a")]]}, True),
    "taint": (TAINTED, {}, False),
    "soft taint": ({"nodeTaints": [TAINT | {"effect": "PreferNoSchedule"}]}, {}, True),
    "tolerated": (TAINTED, {"tolerations": [TAINT]}, True),
    "all tolerated": (TAINTED, {"tolerations": [{"operator": "Exists"}]}, True),
    "another value tolerated": (TAINTED, {"tolerations": [TAINT | {"value": "2"}]}, False),
    "tolerated by comparison": (TAINTED, {"tolerations": [TAINT | {"operator": "Gt", "value": "0"}]}, True),
    "tolerated by the flavor": (TAINTED | {"tolerations": [TAINT]}, {}, True),
}


@pytest.mark.parametrize(("spec", "asked", "suits"), NODES.values(), ids=NODES)
def test_a_flavor_must_suit_the_selectors_and_taints(spec, asked, suits):
    view = make_view(queue(gpus(8)), flavor("H100", **spec))
    assert judge(view, pods(gpu=1, **asked)) == ("starts" if suits else "NoMatchingFlavor")
    assert bool(list_flavors(view, view.cluster_queues["team"], pods(gpu=1, **asked))) == suits


PLAIN, RACKED = [gpus(8)], [group(racked={"gpu": 8})]
MIXED = [group(plain={"gpu": 2}, racked={"gpu": 8})]
TOPOLOGIES = {
    "no flavor has one": (PLAIN, pods(gpu=1, topology="rack"), "NoMatchingFlavor"),
    "not even an unconstrained one": (PLAIN, pods(gpu=1, topology=""), "NoMatchingFlavor"),
    "the level": (RACKED, pods(gpu=1, topology="rack"), "starts"),
    "another level": (RACKED, pods(gpu=1, topology="block"), "NoMatchingFlavor"),
    "implied when all flavors have one": (RACKED, pods(gpu=1), "starts"),
    "not implied in a mixed queue": (MIXED, pods(gpu=8), "ExceedsQuota"),
    "asked for in a mixed queue": (MIXED, pods(gpu=8, topology=""), "starts"),
    "a plain flavor in another group": (
        [*RACKED, group(plain={"cpu": 8})],
        pods(gpu=1, cpu=1, topology="rack"),
        "NoMatchingFlavor",
    ),
    "a plain flavor for the count of pods": (
        [*RACKED, group(plain={"pods": 8})],
        pods(gpu=1, topology="rack"),
        "starts",
    ),
    "two flavors with one": ([*RACKED, group(also={"cpu": 8})], pods(gpu=1, cpu=1), "NoMatchingFlavor"),
    "nothing requested": (RACKED, pods(), "NoMatchingFlavor?"),
}


def make_racks(groups, **options):
    racked = [flavor(name, topologyName="racks") for name in ("racked", "also")]
    return make_view(queue(*groups), RACKS, *racked, **options)


@pytest.mark.parametrize(("groups", "demand", "expected"), TOPOLOGIES.values(), ids=TOPOLOGIES)
def test_a_topology_needs_a_flavor_that_has_it(groups, demand, expected):
    assert judge(make_racks(groups), demand) == expected


def test_a_leader_that_requests_nothing_shares_its_workers_topology():
    leader, workers = pods(topology="rack", group="g"), pods(3, gpu=1, topology="rack", group="g")
    assert judge(make_racks(RACKED), leader, workers) == "starts"


@pytest.mark.parametrize(
    ("version", "gate", "expected"),
    [
        ("v1beta2", False, "starts"),
        ("v1beta1", None, "NoMatchingFlavor?"),
        ("v1beta1", True, "NoMatchingFlavor"),
    ],
)
def test_a_topology_counts_only_where_kueue_has_them_on(version, gate, expected):
    view = make_racks(
        PLAIN, config={"featureGates": {"TopologyAwareScheduling": gate}}, kueue_versions=(version,)
    )
    assert judge(view, pods(gpu=1, topology="rack")) == expected


def test_the_refusal_explains_the_flavors_that_have_the_resource():
    resources = group(cpu={"gpu": 0}, H100={"gpu": 8}, L4={"gpu": 8})
    view = make_view(queue(resources), flavor("H100", **LABELS), flavor("L4", **TAINTED))
    assert check(view, pods(gpu=1, selector={"gpu": "a100"})).message == (
        'no flavor of queue "main" suits these pods (H100 has gpu=h100, against the node selector; '
        "L4 needs a toleration for gpu=1:NoSchedule); change the pods to match one, or use another queue"
    )


def test_flavors_are_listed_in_order_if_they_have_or_can_borrow_any_whatever_the_topology():
    resources = group(empty={"gpu": 0}, racked={"gpu": 1}, lent={"gpu": 0}, plain={"gpu": 1})
    view = make_view(
        queue(resources, cohortName="all"),
        queue(group(lent={"gpu": 1}), name="other", cohortName="all"),
        flavor("racked", topologyName="racks"),
    )
    listed = list_flavors(view, view.cluster_queues["team"], pods(50, gpu=8, topology="block"))
    assert [each.metadata.name for each in listed] == ["racked", "lent", "plain"]
