"""Whose devices are held, and the seconds that add up."""

from collections import Counter

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import convert
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import NOT_READ
from kueue_usher.api.workloads import Work
from kueue_usher.cluster.snapshot import Snapshot
from kueue_usher.controllers.caches import reduce_pod, reduce_work
from kueue_usher.controllers.hours import FORGET_SECONDS, Account, Meter, count_held
from kueue_usher.diagnosis.pools import list_shares, measure_pools
from kueue_usher.jobs.kinds import JOB
from tests.unit.controllers.scenes import GPU, POLICY, RESERVED, SPOT, build_view, node, workload

ALICE, BOB = (Account("team", "lab", "H100/spot", name) for name in ("alice", "bob"))


def hold(name, gpus, on, **meta):
    spec = {"nodeName": on, "containers": [{"resources": {"requests": {GPU: gpus}}}]}
    return reduce_pod(convert({"metadata": {"name": name, "namespace": "lab"} | meta, "spec": spec}, Pod))


@pytest.mark.parametrize("has_nodes", [True, False])
def test_the_pods_count_and_not_the_quota(has_nodes):
    view, workloads = build_view(), [workload("train", 4, count=2, on="spot"), workload("waits")]
    record = {keys.DECISION_ANNOTATION: '{"v":1,"user":"alice"}'}
    job = reduce_work(convert({"metadata": {"uid": "uid-train", "annotations": record}}, Work))
    pods = [
        hold("one", 4, "s", labels={keys.PODSET_LABEL: "main"}, ownerReferences=[{"uid": "uid-train"}]),
        hold("stray", 2, "r", labels={"skypilot-user": "bob"}),
    ]
    nodes = [node("s", SPOT), node("r", RESERVED)] if has_nodes else NOT_READ
    facts = Snapshot(
        view=view, policy=POLICY, workloads=workloads, device_pods=pods, nodes=nodes, parents={JOB: [job]}
    )
    shares = [*list_shares(view, POLICY.catalog, workloads)]
    pools = measure_pools(view, POLICY.catalog, shares, None, None)
    outside = Account("", "lab", "H100/reserved" if has_nodes else GPU, "bob")
    assert count_held(facts, pools, facts.list_holders(POLICY.catalog), shares) == {ALICE: 4, outside: 2}


def test_a_run_between_two_scrapes_is_counted_whole_and_then_forgotten():
    meter = Meter(per_user=True)
    meter.hold(Counter({ALICE: 8}), 100)
    meter.hold(Counter(), 110)
    assert [dict(meter.read(now)) for now in (130, 160, 190)] == [{ALICE: 0}, {ALICE: 80}, {ALICE: 80}]
    assert meter.read(200 + FORGET_SECONDS) == {}


def test_users_are_summed_unless_asked_for():
    meter = Meter(per_user=False)
    meter.hold(Counter({ALICE: 8, BOB: 2}), 100)
    meter.read(101)
    assert (meter.labels, meter.read(130)) == (("cluster_queue", "namespace", "pool"), {ALICE[:3]: 300})
