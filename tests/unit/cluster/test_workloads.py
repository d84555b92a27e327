import pytest

from kueue_usher.cluster.workloads import CROWDED, list_all_workloads, list_live_workloads
from kueue_usher.objects.kueue import LocalQueue
from kueue_usher.objects.meta import convert
from tests.unit.kube.fake import FakeApi, listing, named, refuse


async def test_live_workloads_come_from_the_cache_in_one_request(tmp_path):
    finished = named("b") | {"status": {"conditions": [{"type": "Finished", "status": "True"}]}}
    async with FakeApi(tmp_path).connect() as fake:
        fake.play(listing(named("a"), finished, named("c") | {"spec": {"podSets": 1}}))
        assert [each.key for each in await list_live_workloads(fake.api, "v1beta2")] == ["a"]
    assert [each.query["resourceVersion"] for each in fake.requests] == ["0"]


async def test_crowded_namespaces_are_listed_apart_and_nothing_is_missed(tmp_path):
    def queue(namespace, count):
        return convert(
            {"metadata": {"namespace": namespace}, "status": {"pendingWorkloads": count}}, LocalQueue
        )

    def answer(request):
        if "/namespaces/" in request.path:
            return listing(named(request.path.split("/")[-2]))
        assert request.query["fieldSelector"] == "metadata.namespace!=big,metadata.namespace!=split"
        return listing(named("small"), named("queueless"))

    queues = [queue("small", CROWDED - 1), queue("split", CROWDED - 1), queue("split", 1), queue("big", 500)]
    async with FakeApi(tmp_path).connect() as fake:
        fake.answer = answer
        found = await list_all_workloads(fake.api, "v1beta2", queues)
    assert sorted(each.key for each in found) == ["big", "queueless", "small", "split"]


@pytest.mark.parametrize(
    ("answers", "found"), [((refuse(429), listing(named("a"))), ["a"]), ((refuse(404),), [])]
)
async def test_a_cold_cache_or_a_missing_kind_is_no_failure(tmp_path, answers, found):
    async with FakeApi(tmp_path).connect() as fake:
        fake.play(*answers)
        assert [each.key for each in await list_all_workloads(fake.api, "v1beta2", [])] == found
