"""When a LocalQueue that holds work moves to another ClusterQueue."""

from types import SimpleNamespace

import pytest

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, LocalQueue
from kueue_usher.api.meta import Meta, Object, convert
from kueue_usher.api.view import View
from kueue_usher.controllers.localqueues import LocalQueueController, can_move_busy
from tests.harness.queues import cluster_queue, local_queue
from tests.unit.kube.fake import FakeApi, refuse

QUEUE = convert(local_queue(namespace="lab"), LocalQueue)
OLD, NEW = cluster_queue(), cluster_queue("new", {"plain": {"cpu": "1"}})
RETIRED = {"metadata": {"name": "shared", "annotations": {keys.RETIRED_ANNOTATION: "true"}}}
CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "workers"}]}}


def build_view(*queues):
    found = {each["metadata"]["name"]: convert(each, ClusterQueue) for each in queues}
    return View(namespaces={"lab": Object(Meta("lab"))}, cluster_queues=found)


CASES = {
    "only the quota differs": (True, [OLD, NEW]),
    "the old one is gone": (True, []),
    "the old one is retired": (True, [RETIRED]),
    "the old one is stopped": (True, [cluster_queue(stopPolicy="Hold"), NEW]),
    "the new one is missing": (False, [OLD]),
    "it drains": (False, [OLD, cluster_queue("new", stopPolicy="HoldAndDrain")]),
    "it admits no namespace": (False, [OLD, cluster_queue("new", namespaceSelector=None)]),
    "it admits others": (False, [OLD, cluster_queue("new", namespaceSelector={"matchLabels": {"a": "b"}})]),
    "it has another flavor": (False, [OLD, cluster_queue("new", {"other": {}})]),
    "it has one more flavor": (False, [OLD, cluster_queue("new", {"plain": {}, "other": {}})]),
    "it lacks a resource": (False, [cluster_queue("shared", {"plain": {"rdma/ib": "1"}}), NEW]),
    "it adds a check": (False, [OLD, cluster_queue("new", **CHECKED)]),
    "it drops a check": (False, [cluster_queue(**CHECKED), NEW]),
}


@pytest.mark.parametrize(("moves", "queues"), CASES.values(), ids=CASES)
def test_it_moves_if_its_work_can_follow(moves, queues):
    assert can_move_busy(build_view(*queues), QUEUE, "new") == moves


@pytest.mark.parametrize(
    ("cached", "live", "moves"),
    [
        pytest.param([], [None, None], True, id="gone"),
        pytest.param([], [RETIRED, None], True, id="retired"),
        pytest.param([], [OLD, None], False, id="only the cache lacks it"),
        pytest.param([OLD, NEW], [OLD, NEW], True, id="alike"),
        pytest.param([OLD, NEW], [OLD, cluster_queue("new", **CHECKED)], False, id="alike only in the cache"),
    ],
)
async def test_the_cluster_queues_are_read_first(tmp_path, cached, live, moves):
    cluster = SimpleNamespace(view=build_view(*cached), holder=SimpleNamespace(namespace="usher", name="it"))
    async with FakeApi(tmp_path).connect() as fake:
        fake.play(*(each or refuse(404) for each in live))
        assert await LocalQueueController(fake.api, cluster, None)._confirm_move(QUEUE, "new") == moves
