"""Which runs are not ready only because part of them has done its work."""

import json
from types import SimpleNamespace

import pytest

from kueue_usher.admission.evictions import is_eviction_mistaken, is_only_finishing
from kueue_usher.admission.readmission import Readmission
from kueue_usher.admission.review import read_request
from kueue_usher.api.kueue import KueueConfig
from kueue_usher.api.meta import convert
from kueue_usher.api.pods import Pod
from kueue_usher.api.workloads import Workload
from tests.harness.manifests import sky_pod, sky_services
from tests.harness.offline import NAMESPACE, Offline


def running(*containers):
    return {"phase": "Running", "containerStatuses": [{"ready": True}, *containers]}


READY = running() | {"conditions": [{"type": "Ready", "status": "True"}]}
DONE, FAILED = {"phase": "Succeeded"}, {"phase": "Failed"}
CASES = {
    "a pod is done": ([DONE, READY], True),
    "a container is done": ([READY, running({"state": {"terminated": {"exitCode": 0}}})], True),
    "a failed pod was replaced": ([DONE, FAILED, READY], True),
    "a pod failed": ([DONE, FAILED], False),
    "a pod is missing": ([DONE], False),
    "a pod never started": ([DONE, {"phase": "Pending"}], False),
    "a container failed": ([DONE, running({"state": {"terminated": {"exitCode": 1}}})], False),
    "a container is not ready": ([DONE, running({"state": {"running": {}}})], False),
    "its node is lost": ([DONE, running()], False),
}


@pytest.mark.parametrize(("statuses", "expected"), CASES.values(), ids=CASES)
def test_a_run_of_two_pods(statuses, expected):
    assert is_only_finishing([convert({"status": each}, Pod) for each in statuses], 2) is expected


@pytest.mark.parametrize(("nodes", "expected"), [(1, True), (4, False), (0, False)])
async def test_a_skypilot_cluster_that_was_resized_down_is_whole(nodes, expected):
    objects = {
        "pods": [sky_pod("train", place) | {"status": READY} for place in range(2)],
        "services": sky_services("train", nodes),
    }

    async def list_objects(path, model, **query):
        return SimpleNamespace(items=[convert(each, model) for each in objects[path.rpartition("/")[2]]])

    workload = {
        "metadata": {"ownerReferences": [{"kind": "Pod"}]},
        "spec": {"podSets": [{"name": "main", "count": 4, "template": {}}]},
        "status": {"conditions": [{"type": "Evicted", "status": "True", "reason": "PodsReadyTimeout"}]},
    }
    assert (
        await is_eviction_mistaken(SimpleNamespace(list=list_objects), convert(workload, Workload))
        is expected
    )


@pytest.mark.parametrize(
    ("setting", "is_evicted"),
    [
        ({}, False),
        ({"blockAdmission": True}, True),
        ({"enable": True}, True),
        ({"enable": True, "blockAdmission": False}, False),
    ],
)
async def test_a_run_is_not_spared_where_it_would_block_every_admission(setting, is_evicted):
    async def list_pods(path, model, **query):
        return SimpleNamespace(items=[convert({"status": each}, Pod) for each in (DONE, READY)])

    old = {
        "metadata": {"namespace": NAMESPACE, "ownerReferences": [{"kind": "Pod"}]},
        "spec": {"podSets": [{"name": "main", "count": 2, "template": {}}]},
        "status": {"admission": {"clusterQueue": "main"}},
    }
    evicted = {"conditions": [{"type": "Evicted", "status": "True", "reason": "PodsReadyTimeout"}]}
    request = {"uid": "1", "kind": {"kind": "Workload"}, "operation": "UPDATE", "oldObject": old}
    request["object"] = old | {"status": old["status"] | evicted}
    source = Offline().source
    source.view.kueue_config = convert({"waitForPodsReady": setting}, KueueConfig)
    readmission = Readmission(SimpleNamespace(list=list_pods), source)
    response = await readmission.review(read_request(json.dumps({"request": request}).encode()), 1)
    assert response.allowed is is_evicted
