"""What the controller may delete of the chart's Kueue objects."""

from types import SimpleNamespace

import pytest

from kueue_usher.api.kueue import ClusterQueue, LocalQueue, ResourceFlavor, Topology
from kueue_usher.api.meta import Object, convert
from kueue_usher.api.workloads import Workload
from kueue_usher.controllers.retirement import Retirement, list_unneeded
from kueue_usher.kube.api import Listing
from tests.harness import queues
from tests.harness.manifests import GPU
from tests.unit.chart.changes import CHANGES, PLAIN, build
from tests.unit.chart.test_transition import OURS, install, parse

RETIRED, DROPPED = CHANGES["retire a team"].after, CHANGES["drop a team"].after
VISION, OLD_FLAVOR = ("ClusterQueue", "vision"), ("ResourceFlavor", "usher-old")


def workload(queue=None, flavor="usher-h100"):
    """It holds quota in that ClusterQueue, or else waits in `lab/main`."""
    assignment = {"count": 1, "flavors": {GPU: flavor}, "resourceUsage": {GPU: 8}}
    admission = queue and {"clusterQueue": queue, "podSetAssignments": [assignment]}
    spec = {"queueName": "main", "podSets": [{}]}
    return convert(
        {"metadata": {"namespace": "lab"}, "spec": spec, "status": {"admission": admission}}, Workload
    )


def find(view, values, *workloads, release="usher"):
    return list(list_unneeded(view, workloads, parse(values), release))


@pytest.mark.parametrize(
    ("before", "after", "work", "unneeded"),
    [
        pytest.param(RETIRED, DROPPED, [workload("shared")], [VISION], id="empty"),
        pytest.param(RETIRED, DROPPED, [workload("vision")], [], id="running work"),
        pytest.param(RETIRED, DROPPED, [workload()], [], id="waiting work"),
        pytest.param(RETIRED, RETIRED, [], [], id="Argo CD would make it again"),
        pytest.param(PLAIN, DROPPED, [], [], id="not retired yet"),
        pytest.param(RETIRED, build(clusterQueues={}), [], [], id="the chart makes no queues"),
    ],
)
def test_a_retired_queue_goes_once_it_is_dropped_and_empty(before, after, work, unneeded):
    view = install(before)
    view.local_queues["lab/main"] = convert(queues.local_queue("main", "vision", "lab"), LocalQueue)
    assert find(view, after, *work) == unneeded
    assert find(view, after, *work, release="other") == []


def test_a_flavor_goes_after_its_work_and_queues_and_then_its_topology():
    view, meta = install(PLAIN), {"name": "usher-old", "labels": OURS}
    view.flavors["usher-old"] = convert(
        {"metadata": meta, "spec": {"topologyName": "usher-old"}}, ResourceFlavor
    )
    view.topologies["usher-old"] = convert({"metadata": meta}, Topology)
    assert find(view, PLAIN) == [OLD_FLAVOR]
    assert find(view, PLAIN, workload("shared", "usher-old")) == []
    assert find(view, build(flavorNames={"H100": "usher-old"})) == []
    view.cluster_queues["own"] = convert(queues.cluster_queue("own", {"usher-old": {}}), ClusterQueue)
    assert find(view, PLAIN) == []
    del view.flavors["usher-old"]
    assert find(view, PLAIN) == [("Topology", "usher-old")]


class Sweeper:
    """Stands in for the API server and the caches of a cluster whose queue `vision` may go."""

    def __init__(self):
        self.view, self.workloads, self.is_current = install(RETIRED, uid="1"), [], True
        self.view.kueue_version = "v1beta2"
        self.rollout, self._deleted = {"replicas": 2, "updatedReplicas": 2}, []
        self.cluster = SimpleNamespace(
            view=self.view,
            holder=SimpleNamespace(is_valid=True, namespace="usher-system"),
            policy=SimpleNamespace(values=parse(DROPPED)),
            watches={"policy": SimpleNamespace(items={"": convert({"metadata": {"labels": OURS}}, Object)})},
        )
        self._retirement = Retirement(self, self)

    async def list(self, path, model, **query):
        return convert({"items": [{"spec": {}, "status": self.rollout}]}, Listing[model])

    async def request(self, method, path, body):
        self._deleted.append((method, path.rpartition("/")[2], body["preconditions"]["uid"]))

    async def sweep(self):
        await self._retirement._sweep()
        return self._deleted


@pytest.mark.parametrize(
    "meanwhile",
    [
        {"workloads": [workload("vision")]},
        {"is_current": False},
        {"rollout": {"replicas": 3, "updatedReplicas": 1}},
    ],
    ids=["work", "stale caches", "upgrade"],
)
async def test_a_queue_goes_only_when_two_sweeps_in_a_row_agree(meanwhile):
    sweeper = Sweeper()
    usual = {name: getattr(sweeper, name) for name in meanwhile}
    for state in (usual, meanwhile, meanwhile, usual):
        vars(sweeper).update(state)
        assert await sweeper.sweep() == []
    assert await sweeper.sweep() == [("DELETE", "vision", "1")]


async def test_a_queue_that_is_made_again_starts_anew():
    sweeper = Sweeper()
    await sweeper.sweep()
    sweeper.view.cluster_queues = install(RETIRED, uid="2").cluster_queues
    assert await sweeper.sweep() == []
    assert await sweeper.sweep() == [("DELETE", "vision", "2")]
