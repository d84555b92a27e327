"""The figures of each pool."""

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import Meta, convert
from kueue_usher.api.pods import PodSpec
from kueue_usher.diagnosis.pools import UnqueuedPod, list_shares, measure_pools, read_unqueued
from tests.unit.controllers.scenes import POLICY, RESERVED, SPOT, build_view, condition, node, team, workload
from tests.unit.scheduler.builders import GPU, cohort, flavor, group, queue, thing

NODES = [node("r1", RESERVED), node("r2", RESERVED, 7), node("s1", SPOT), node("cpu", {}, 0)]


def measure(view=None, workloads=(), nodes=NODES, unqueued=()):
    view = view or build_view()
    shares = list_shares(view, POLICY.catalog, workloads)
    return {each.flavor: each for each in measure_pools(view, POLICY.catalog, shares, nodes, unqueued)}


def read(pool, *fields):
    return tuple(getattr(pool, each) for each in fields)


def test_each_flavor_with_an_accelerator_is_a_pool():
    pools = measure(
        workloads=[workload("a", 4, on="reserved", count=2), workload("b", 2, selector={"pool": "spot"})],
        unqueued=[UnqueuedPod("x/y", "r2", {GPU: 3}), UnqueuedPod("x/z", "gone", {GPU: 1})],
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


@pytest.mark.parametrize(
    ("labels", "node_name", "requests", "devices"),
    [
        pytest.param({}, "r1", {GPU: 2, "cpu": 1}, {GPU: 2}, id="unqueued"),
        pytest.param({keys.QUEUE_LABEL: "main"}, "r1", {GPU: 2}, {GPU: 2}, id="labelled-but-never-gated"),
        pytest.param({keys.PODSET_LABEL: "main"}, "r1", {GPU: 2}, None, id="admitted"),
        pytest.param({}, "", {GPU: 2}, None, id="on-no-node"),
        pytest.param({}, "r1", {"cpu": 1}, None, id="no-device"),
        pytest.param({}, "r1", {GPU: "1e999"}, None, id="unreadable"),
    ],
)
def test_which_pods_hold_devices_outside_the_queues(labels, node_name, requests, devices):
    spec = convert({"nodeName": node_name, "containers": [{"resources": {"limits": requests}}]}, PodSpec)
    found = read_unqueued(POLICY.catalog, Meta("a", labels=labels), spec)
    assert (found and found.devices) == devices
