"""What keeps a LocalQueue from being deleted, and what it costs to find out."""

import json

import pytest

from kueue_usher import keys
from kueue_usher.api.kueue import LocalQueue, LocalQueueStatus
from kueue_usher.api.meta import Meta
from kueue_usher.cluster.occupants import PAGE_SIZE, find_occupant
from kueue_usher.kube.api import Api, ApiError
from kueue_usher.policy.model import ExternalKind

QUEUE = LocalQueue(Meta("main", namespace="team"))
SANDBOX = ExternalKind(api_version="example.com/v1", kind="Sandbox", resource="sandboxes").describe()


class Store(Api):
    """Lists by plural, in pages. Of the selectors, it honours only the one for a name."""

    def __init__(self, **lists):
        self.lists, self.sent = lists, []

    async def request(self, method, path, query, **options):
        items = self.lists.get(path.rpartition("/")[2], 404)
        if isinstance(items, int):
            raise ApiError(items, "refused")
        if name := query.get("fieldSelector", "").partition("metadata.name=")[2]:
            items = [each for each in items if each["metadata"]["name"] == name]
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        self.sent.append(len(items[start:end]))
        return json.dumps(
            {"metadata": {"continue": str(end) * (end < len(items))}, "items": items[start:end]}
        ).encode()

    async def find(self, last=None, queue=QUEUE):
        kinds = ("Pod", "Job", "JobSet", "RayJob", "Sandbox")
        return await find_occupant(self, queue, "kueue.x-k8s.io/v1beta2", kinds, last, [SANDBOX])


def having(condition, status="True"):
    return {"conditions": [{"type": condition, "status": status}]}


def workload(name="run", queue="main", status=None, **spec):
    return {"metadata": {"name": name}, "spec": {"queueName": queue, **spec}, "status": status}


def labelled(status=None, **spec):
    return {"metadata": {"name": "run", "labels": {keys.QUEUE_LABEL: "main"}}, "spec": spec, "status": status}


EMPTY = workload(podSets=[{"count": 0}])
CASES = {
    "nothing": (None, {}),
    "a waiting Workload": ("Workload", {"workloads": [workload()]}),
    "a deactivated one": ("Workload", {"workloads": [workload(active=False, status=having("Evicted"))]}),
    "a finished one": (None, {"workloads": [workload(status=having("Finished"))]}),
    "another queue's": (None, {"workloads": [workload(queue="other")]}),
    "a Job with no Workload": ("Job", {"jobs": [labelled(having("Suspended"))]}),
    "a Job that has not failed": ("Job", {"jobs": [labelled(having("Failed", "False"))]}),
    "a complete Job": (None, {"jobs": [labelled(having("Complete"))]}),
    "a pod of an incomplete group": ("Pod", {"pods": [labelled({"phase": "Pending"})]}),
    "a failed RayJob": (None, {"rayjobs": [labelled({"jobDeploymentStatus": "Failed"})]}),
    "another queue's, which cannot be read": (None, {"workloads": [workload(queue="other", podSets=5)]}),
    "one behind that": ("Workload", {"workloads": [workload(queue="other", podSets=5), workload()]}),
    "a labelled object that cannot be read": ("Sandbox", {"sandboxes": [labelled({"phase": 5})]}),
    "a kind that is not reviewed": (None, {"mpijobs": 403}),
    "an external kind": ("Sandbox", {"sandboxes": [labelled()]}),
    "a cancelled step": (None, {"jobs": [labelled(parallelism=0)], "workloads": [EMPTY]}),
    "a cancelled parallel step": (None, {"jobsets": [labelled(replicatedJobs=[{"replicas": 0}] * 2)]}),
    "a JobSet that has some pods": ("JobSet", {"jobsets": [labelled(replicatedJobs=[{"replicas": 0}, {}])]}),
    "a Workload that has some": ("Workload", {"workloads": [workload(podSets=[{"count": 0}, {"count": 2}])]}),
}


@pytest.mark.parametrize(("kind", "lists"), CASES.values(), ids=CASES)
async def test_unfinished_work_that_names_the_queue_is_found(kind, lists):
    found = await Store(**lists).find()
    assert (found and found.kind) == kind


@pytest.mark.parametrize(("counted", "blocker"), [(1, "None"), (2, "it holds workloads")])
async def test_the_status_is_believed_beyond_the_empty_workloads(counted, blocker):
    queue = LocalQueue(QUEUE.metadata, status=LocalQueueStatus(0, counted, counted))
    assert str(await Store(workloads=[EMPTY]).find(queue=queue)) == blocker


@pytest.mark.parametrize("lists", [{"workloads": 403}, {"jobs": 500}])
async def test_what_cannot_be_read_is_not_taken_for_empty(lists):
    with pytest.raises(ApiError):
        await Store(**lists).find()


async def test_the_search_stops_at_the_first_and_then_reads_only_that_one():
    others = [workload(f"other-{index}", "other") for index in range(PAGE_SIZE)]
    store = Store(workloads=[*others, workload("first"), *others * 9, workload("second")])
    first = await store.find()
    assert (first.name, store.sent) == ("first", [PAGE_SIZE] * 2)
    assert (await store.find(first), store.sent[2:]) == (first, [1])
    del store.lists["workloads"][PAGE_SIZE]
    assert (await store.find(first)).name == "second"
    assert max(store.sent) == PAGE_SIZE
