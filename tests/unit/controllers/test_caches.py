"""Which policy the controller starts with."""

import asyncio

import pytest

from kueue_usher import keys
from kueue_usher.cluster.live import ObjectName
from kueue_usher.controllers.caches import Caches
from tests.unit.kube.fake import HANG, FakeApi, listing, named, running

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
        async with running(caches.cluster.watches["policy"].run()):
            await caches._fall_back()
    holder = caches.cluster.holder
    assert (holder.resource_version, bool(holder.current)) == (version, bool(version))
