"""The figures of each pool."""

import pytest

from kueue_usher import keys
from kueue_usher.api.pods import Pod, PodSpec
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.pools import list_shares, measure_pools
from tests.unit.controllers.scenes import POLICY, RESERVED, SPOT, build_view, condition, node, team, workload
from tests.unit.scheduler.builders import GPU, cohort, flavor, group, queue, thing

NODES = [node("r1", RESERVED), node("r2", RESERVED, 7), node("s1", SPOT), node("cpu", {}, 0)]


def measure(view=None, workloads=(), nodes=NODES, unqueued=()):
    view = view or build_view()
    shares = list_shares(view, POLICY.catalog, workloads)
    return {each.flavor: each for each in measure_pools(view, POLICY.catalog, shares, nodes, unqueued)}


def hold(node_name, gpus):
    return Holder(Pod(spec=PodSpec(node_name=node_name)), {GPU: gpus}, "NotQueued")


def read(pool, *fields):
    return tuple(getattr(pool, each) for each in fields)


def test_each_flavor_with_an_accelerator_is_a_pool():
    pools = measure(
        workloads=[workload("a", 4, on="reserved", count=2), workload("b", 2, selector={"pool": "spot"})],
        unqueued=[hold("r2", 3), hold("gone", 1)],
    )
    fields = ("name", "resource", "nodes", "allocatable", "quota", "admitted", "unqueued", "waiting")
    assert {name: read(each, *fields) for name, each in pools.items()} == {
        "reserved": ("H100/reserved", GPU, 2, 15, 16, 8, 3, 0),
        "spot": ("H100/spot", GPU, 1, 8, 8, 0, 0, 2),
    }


def test_the_quota_is_that_of_all_queues_and_cohorts():
    view = build_view(team("second", 4, 0), cohort("all", group(reserved={"gpu": 2})))
    assert measure(view)["reserved"].quota == 22


def test_a_pool_with_nodes_and_no_quota_is_shown():
    assert read(measure(build_view(team(spot=0)))["spot"], "nodes", "quota") == (1, 0)


def test_a_quota_with_no_limit_is_shown_only_for_what_exists():
    view = build_view(queue(group(any={"gpu": "1G", "google.com/tpu": "1G"})))
    pools = measure(view)
    assert [read(each, "resource", "quota", "allocatable") for each in pools.values()] == [(GPU, None, 23)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param(workload("a"), (8, 0), id="the-first-pool-alone"),
        pytest.param(workload("a", 8, count=3), (24, 0), id="too-large-for-all"),
        pytest.param(workload("a", active=False), (0, 0), id="deactivated"),
        pytest.param(workload("a", queueName="none"), (0, 0), id="in-no-queue"),
        pytest.param(workload("a", on="spot", conditions=[condition("Finished")]), (0, 0), id="finished"),
    ],
)
def test_a_workload_waits_for_one_pool_at_most(given, expected):
    pools = measure(workloads=[given]).values()
    assert tuple(each.waiting + each.admitted for each in pools) == expected


def test_it_waits_for_the_pool_that_could_hold_it():
    pools = measure(build_view(team(reserved=4)), [workload("a")])
    assert (pools["reserved"].waiting, pools["spot"].waiting) == (0, 8)


def test_a_node_that_is_down_offers_nothing():
    nodes = [node("r1", RESERVED), node("r2", RESERVED, unschedulable=True)]
    assert read(measure(nodes=nodes)["reserved"], "nodes", "allocatable") == (1, 8)


def test_a_node_counts_in_its_narrowest_pool():
    pools = measure(build_view(flavor("reserved", nodeLabels={"gpu": "h100"})))
    assert (pools["reserved"].nodes, pools["spot"].nodes) == (2, 1)


def test_what_cannot_be_read_is_not_zero():
    assert read(measure(nodes=None)["spot"], "nodes", "allocatable", "unqueued") == (None, None, None)
    assert read(measure(unqueued=None)["spot"], "nodes", "unqueued") == (1, None)


def test_a_workers_pool_has_none_of_our_nodes():
    view = build_view(
        thing("AdmissionCheck", "workers", controllerName=keys.MULTIKUEUE_CONTROLLER),
        flavor("far", nodeLabels={"gpu": "h100"}),
        queue(group(far={"gpu": 64}), name="remote", admissionChecks=["workers"]),
    )
    assert read(measure(view)["far"], "nodes", "quota") == (None, 64)


def test_a_pod_on_a_node_that_is_down_still_counts():
    pools = measure(nodes=[node("r1", RESERVED, unschedulable=True)], unqueued=[hold("r1", 3)])
    assert read(pools["reserved"], "nodes", "allocatable", "unqueued") == (0, 0, 3)
