from kueue_usher.cluster.workloads import list_live_workloads
from tests.unit.kube.fake import FakeApi, listing, named


async def test_live_workloads_come_from_the_cache_in_one_request(tmp_path):
    finished = named("b") | {"status": {"conditions": [{"type": "Finished", "status": "True"}]}}
    async with FakeApi(tmp_path).connect() as fake:
        fake.play(listing(named("a"), finished, named("c") | {"spec": {"podSets": 1}}))
        assert [each.key for each in await list_live_workloads(fake.api, "v1beta2")] == ["a"]
    assert [each.query["resourceVersion"] for each in fake.requests] == ["0"]
