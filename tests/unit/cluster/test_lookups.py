import asyncio
import time
from functools import partial

import pytest

from kueue_usher.cluster import lookups
from kueue_usher.cluster.lookups import Lookups
from kueue_usher.kube.throttle import Throttle
from kueue_usher.objects.view import Ref, View
from kueue_usher.workloads.groups import GroupKey
from tests.unit.kube.fake import HANG, FakeApi, listing, named, refuse

TEAM = Ref("Namespace", "team")
LAUNCH = GroupKey("team", "", "sky")


@pytest.fixture
async def fake(tmp_path, monkeypatch):
    monkeypatch.setattr(lookups, "CONFIRM_SECONDS", 60)
    async with FakeApi(tmp_path).connect() as fake:
        yield fake


def within(seconds=60):
    return time.monotonic() + seconds


async def test_what_is_found_is_for_this_review_only(fake):
    fake.play(named("team"))
    cached = View()
    view, failed = await Lookups(fake.api).confirm(cached, [TEAM], within())
    assert (list(view.namespaces), failed, cached.namespaces) == (["team"], [], {})


@pytest.mark.parametrize(
    ("answer", "failed"),
    [
        pytest.param(lambda: refuse(404), [], id="absent"),
        pytest.param(lambda: named("another"), [], id="another object"),
        pytest.param(lambda: refuse(500), [TEAM], id="an error"),
        pytest.param(lambda: {"metadata": 1}, [TEAM], id="garbage"),
        pytest.param(lambda: refuse(429, retry_after=600), [TEAM], id="told to wait too long"),
    ],
)
async def test_absence_is_told_from_failure(fake, answer, failed):
    fake.play(answer())
    assert await Lookups(fake.api).confirm(View(), [TEAM], within()) == (View(), failed)
    assert len(fake.requests) == 1


async def test_silence_ends_at_the_deadline(fake):
    fake.play([HANG])
    assert await Lookups(fake.api).read_group(LAUNCH, "v1beta2", within(0.1)) is None


async def test_a_read_is_tried_again_when_the_api_server_says_so(fake):
    fake.play(refuse(429, retry_after=1), listing(named("sky-head")), listing())
    facts = await Lookups(fake.api).read_group(LAUNCH, "v1beta2", within())
    assert list(facts.services) == [0]


async def test_what_cannot_exist_is_not_asked_for(fake):
    refs = [Ref("Namespace", "a" * 100_000), Ref("LocalQueue", "team/main")]
    _, failed = await Lookups(fake.api).confirm(View(kueue_version=None), refs, within())
    assert (failed, fake.requests) == ([], [])


@pytest.mark.parametrize("status", [404, 429])
async def test_a_flood_makes_few_reads_and_holds_up_no_launch(fake, monkeypatch, status):
    monkeypatch.setattr(lookups, "Throttle", partial(Throttle, clock=lambda: 100))
    fake.answer = lambda request: refuse(status) if "queues" in request.path else listing()
    reader = Lookups(fake.api)
    await asyncio.gather(
        *(reader.confirm(View(), [Ref("LocalQueue", f"team/q{n}")], within()) for n in range(1000))
    )
    assert 50 <= len(fake.requests) <= 70  # The burst, and a second's queue. The clock stands still.
    assert await reader.read_group(LAUNCH, "v1beta2", within()) is not None
