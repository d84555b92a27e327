"""Replicas agreeing on a group's terms, through an API server that only merges annotations."""

import asyncio
import json
import random
import time
from types import SimpleNamespace

import pytest

from kueue_usher.admission.leases import NOTE_SECONDS, REUSE_SECONDS, GroupLeases
from kueue_usher.api.meta import Meta
from kueue_usher.jobs.groups import Founding
from kueue_usher.kube.api import ApiError


class Leases:
    def __init__(self):
        self.annotations, self.owners, self.writes, self.refusal = {}, [], 0, None
        self.random = random.Random(0)
        self.now = 1_800_000_000

    async def request(self, method, path, body, content_type=None):
        await self._lag()
        if self.refusal:
            raise ApiError(self.refusal, "refused")
        if method == "POST":
            if (path := f"{path}/{body['metadata']['name']}") in self.annotations:
                raise ApiError(409, "it exists")
            self.annotations[path] = {}
            self.owners += body["metadata"]["ownerReferences"]
        if path not in self.annotations:
            raise ApiError(404, "it is absent")
        merged = self.annotations[path] | body["metadata"]["annotations"]
        self.annotations[path] = {key: value for key, value in merged.items() if value is not None}
        self.writes += 1
        answer = json.dumps({"metadata": {"annotations": self.annotations[path]}}).encode()
        await self._lag()
        return answer

    async def find(self, path, model):
        return model(Meta(uid=f"uid of {path}"))

    def start_replica(self):
        replica = GroupLeases(self, "usher-system", "usher", {})

        def agree(terms, group="run-1", namespace="team", is_binding=True):
            return replica.agree(Founding(namespace, group, terms, is_binding), time.monotonic() + 60)

        return agree

    async def _lag(self):
        for _ in range(self.random.randrange(10)):
            await asyncio.sleep(0)


@pytest.fixture
def leases(monkeypatch):
    leases = Leases()
    monkeypatch.setattr("kueue_usher.admission.leases.WRITES_PER_SECOND", 1e9)
    monkeypatch.setattr(
        "kueue_usher.admission.leases.time",
        SimpleNamespace(time=lambda: leases.now, monotonic=lambda: leases.now),
    )
    return leases


@pytest.mark.parametrize("seed", range(50))
async def test_however_replicas_race_exactly_one_set_of_terms_is_agreed_to(leases, seed):
    leases.random.seed(seed)
    replicas = [leases.start_replica() for _ in range(3)]
    pods = [(leases.random.choice("ab"), leases.random.choice("xyz")) for _ in range(30)]

    async def submit(group, terms):
        for _ in range(leases.random.randrange(100)):
            await asyncio.sleep(0)
        return await leases.random.choice(replicas)(terms, group)

    answers = await asyncio.gather(*(submit(*each) for each in pods))

    agreed = {each for each, is_agreed in zip(pods, answers, strict=True) if is_agreed}
    assert sorted(group for group, _ in agreed) == ["a", "b"]


async def test_a_lease_goes_with_a_namespace_that_the_cache_has_yet_to_show(leases):
    assert await leases.start_replica()("old")
    assert [(each["name"], each["uid"]) for each in leases.owners] == [
        ("team", "uid of /api/v1/namespaces/team")
    ]


async def test_a_pod_that_has_to_wait_holds_up_nobody(leases):
    first, second, third = (leases.start_replica() for _ in range(3))
    assert [await first("old"), await second("new"), await third("old")] == [True, False, True]


async def test_other_groups_and_namespaces_are_free_to_differ(leases):
    agree = leases.start_replica()
    assert all([await agree("old"), await agree("new", group="run-2"), await agree("new", namespace="b")])


async def test_terms_that_bind_nobody_still_give_way(leases):
    agree = leases.start_replica()
    assert await agree("unqueued", is_binding=False)
    assert await agree("queued")
    assert not await leases.start_replica()("unqueued", is_binding=False)


async def test_a_note_outlasts_the_longest_create_of_any_pod_that_relied_on_it_and_then_goes(leases):
    first, second = leases.start_replica(), leases.start_replica()
    assert await first("old")
    leases.now += REUSE_SECONDS - 1
    assert (await first("old"), leases.writes) == (True, 1)

    leases.now += 34
    assert not await second("new")
    leases.now += NOTE_SECONDS
    assert await second("new")
    assert [len(each) for each in leases.annotations.values()] == [1]


async def test_a_namespace_that_founds_too_many_groups_waits_by_itself(leases, monkeypatch):
    monkeypatch.setattr("kueue_usher.admission.leases.MAX_NOTES", 3)
    agree = leases.start_replica()
    assert [await agree("any", group) for group in "abcd"] == [True, True, True, False]
    assert await agree("any", namespace="neighbour")
    leases.now += NOTE_SECONDS + 1
    assert await agree("any", "d")


@pytest.mark.parametrize(("status", "answer"), [(500, None), (403, True)], ids=["failing", "an older chart"])
async def test_without_the_lease(leases, caplog, status, answer):
    leases.refusal = status
    assert await leases.start_replica()("any") is answer
    assert [each.levelname for each in caplog.records] == ["WARNING"]
