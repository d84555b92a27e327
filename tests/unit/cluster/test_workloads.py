from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.meta import convert
from kueue_usher.cluster.lists import EVERYWHERE, Loader
from kueue_usher.cluster.needs import CROWDED, list_workloads
from tests.unit.kube.fake import FakeApi, listing, named, refuse


def list_all(api, queues):
    return list_workloads(Loader(api), "v1beta2", queues, EVERYWHERE)


def queue(namespace, count):
    return convert({"metadata": {"namespace": namespace}, "status": {"pendingWorkloads": count}}, LocalQueue)


async def test_workloads_come_from_the_cache_in_one_request(tmp_path):
    finished = named("b") | {"status": {"conditions": [{"type": "Finished", "status": "True"}]}}
    async with FakeApi(tmp_path).connect() as fake:
        fake.play(listing(named("a"), finished, named("c") | {"spec": {"podSets": 1}}))
        assert [each.key for each in await list_all(fake.api, [])] == ["a", "b"]
    assert [each.query["resourceVersion"] for each in fake.requests] == ["0"]


async def test_crowded_namespaces_are_listed_apart_and_nothing_is_missed(tmp_path):
    def answer(request):
        if "/namespaces/" in request.path:
            return listing(named(request.path.split("/")[-2]))
        assert request.query["fieldSelector"] == "metadata.namespace!=big,metadata.namespace!=split"
        return listing(named("small"), named("queueless"))

    queues = [queue("small", CROWDED - 1), queue("split", CROWDED - 1), queue("split", 1), queue("big", 500)]
    async with FakeApi(tmp_path).connect() as fake:
        fake.answer = answer
        found = await list_all(fake.api, queues)
    assert sorted(each.key for each in found) == ["big", "queueless", "small", "split"]


async def test_a_cold_cache_is_asked_again_with_no_selector(tmp_path):
    def answer(request):
        return refuse(429) if request.query.get("fieldSelector") else listing(named("big"), named("small"))

    async with FakeApi(tmp_path).connect() as fake:
        fake.answer = answer
        found = await list_all(fake.api, [queue("big", CROWDED)])
    assert [each.key for each in found] == ["big", "small"]


async def test_a_missing_kind_is_no_failure(tmp_path):
    async with FakeApi(tmp_path).connect() as fake:
        fake.play(refuse(404))
        assert await list_all(fake.api, []) == []
