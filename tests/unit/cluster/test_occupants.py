"""What keeps a LocalQueue from being deleted, and what it costs to find out."""

import pytest

from kueue_usher import keys
from kueue_usher.controllers.occupants import PAGE_SIZE, find_occupant
from kueue_usher.kube.api import ApiError
from kueue_usher.objects.kueue import LocalQueue
from kueue_usher.objects.meta import Meta, convert

QUEUE = LocalQueue(Meta("main", namespace="team"))


class Store:
    """Lists by plural, in pages. Of the selectors, it honours only the one for a name."""

    def __init__(self, **lists):
        self.lists, self.sent = lists, []

    async def get(self, path, model, limit, fieldSelector="", **query):  # noqa: N803
        items = self.lists.get(path.rpartition("/")[2], 404)
        if isinstance(items, int):
            raise ApiError(items, "refused")
        if name := fieldSelector.partition("metadata.name=")[2]:
            items = [each for each in items if each["metadata"]["name"] == name]
        start = int(query.get("continue", 0))
        end = start + int(limit)
        self.sent.append(len(items[start:end]))
        return convert(
            {"metadata": {"continue": str(end) * (end < len(items))}, "items": items[start:end]}, model
        )

    async def find(self, last=None):
        return await find_occupant(self, QUEUE, "kueue.x-k8s.io/v1beta2", ("Pod", "Job", "RayJob"), last)


def having(condition, status="True"):
    return {"conditions": [{"type": condition, "status": status}]}


def workload(name="run", queue="main", status=None, **spec):
    return {"metadata": {"name": name}, "spec": {"queueName": queue, **spec}, "status": status}


def labelled(status=None):
    return {"metadata": {"name": "run", "labels": {keys.QUEUE_LABEL: "main"}}, "status": status}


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
    "a kind that is not reviewed": (None, {"jobsets": 403}),
}


@pytest.mark.parametrize(("kind", "lists"), CASES.values(), ids=CASES)
async def test_unfinished_work_that_names_the_queue_is_found(kind, lists):
    found = await Store(**lists).find()
    assert (found and found.kind) == kind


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
