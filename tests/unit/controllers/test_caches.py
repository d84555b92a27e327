"""Which policy the controller starts with."""

import asyncio

import pytest

from kueue_usher import keys
from kueue_usher.cluster.live import ObjectName
from kueue_usher.controllers.caches import Caches
from tests.unit.kube.fake import HANG, FakeApi, listing, named, running, until

COPY = named("policy-last-good", "8", data={"policy.yaml": "defaults: {queue: old}"})
COPY["metadata"]["annotations"] = {keys.POLICY_VERSION_ANNOTATION: "5"}


@pytest.mark.parametrize(
    ("text", "copies", "version"),
    [("defaults: {queue: new}", [COPY], "9"), ("[", [COPY], "5"), (None, [COPY], "5"), ("[", [], "")],
    ids=["valid", "broken", "missing", "broken, with no copy"],
)
async def test_the_last_good_copy_stands_in_for_a_policy_that_cannot_be_used(tmp_path, text, copies, version):
    stored = {
        "metadata.name=policy": [named("policy", "9", data={"policy.yaml": text})] if text else [],
        "metadata.name=policy-last-good": copies,
    }
    async with FakeApi(tmp_path).connect() as fake, asyncio.timeout(30):
        fake.answer = lambda it: (
            [HANG] if "watch" in it.query else listing(*stored[it.query["fieldSelector"]])
        )
        caches = Caches(fake.api, ObjectName("usher", "policy"), ObjectName("kueue", "config"))
        async with running(caches.cluster.watches["policy"].run()), running(caches._fall_back()) as falling:
            await until(lambda: falling.done() or caches._last_good.synced.is_set())
    holder = caches.cluster.holder
    assert (holder.resource_version, bool(holder.current)) == (version, bool(version))


async def test_a_copy_that_is_filled_after_the_controller_has_started_still_stands_in(tmp_path):
    """A replica first makes the copy with no data."""
    filled = [[{"type": "MODIFIED", "object": COPY}, HANG]]

    def answer(request):
        is_copy = request.query["fieldSelector"].endswith("last-good")
        if "watch" in request.query:
            return filled.pop() if is_copy and filled else [HANG]
        return listing(named("policy-last-good", "7")) if is_copy else listing()

    async with FakeApi(tmp_path).connect() as fake:
        fake.answer = answer
        caches = Caches(fake.api, ObjectName("usher", "policy"), ObjectName("kueue", "config"))
        async with running(caches.cluster.watches["policy"].run()), running(caches._fall_back()):
            await until(lambda: caches.cluster.holder.current)
    assert caches.cluster.holder.resource_version == "5"
