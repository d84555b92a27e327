import asyncio
import time
from datetime import UTC, datetime
from functools import partial

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Object
from kueue_usher.api.view import Ref, View
from kueue_usher.cluster import lookups
from kueue_usher.cluster.lookups import Lookups
from kueue_usher.jobs.groups import GroupKey
from kueue_usher.kube.throttle import Throttle
from tests.unit.kube.fake import HANG, FakeApi, listing, named, refuse, running, until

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


async def test_a_flood_of_mistyped_queues_leaves_another_namespace_its_reads(fake, monkeypatch):
    monkeypatch.setattr(lookups, "Throttle", partial(Throttle, clock=lambda: 100))
    view, reader = View(namespaces={"noisy": Object(), "quiet": Object()}), Lookups(fake.api)

    def confirm(namespace, name):
        return reader.confirm(view, [Ref("LocalQueue", f"{namespace}/{name}")], within(), namespace)

    *flood, (_, failed) = await asyncio.gather(
        *(confirm("noisy", n) for n in range(200)), confirm("quiet", 0)
    )
    assert (failed, bool(flood[-1][1])) == ([], True)


async def test_reads_that_hang_for_one_namespace_leave_room_for_another(fake):
    fake.answer = lambda request: [HANG] if "noisy" in request.path else refuse(404)
    view, reader = View(namespaces={"noisy": Object(), "quiet": Object()}), Lookups(fake.api)
    flood = [Ref("LocalQueue", f"noisy/q{n}") for n in range(50)]
    async with running(reader.confirm(view, flood, within(), "noisy")):
        await until(lambda: len(fake.requests) >= lookups.AT_ONCE)
        assert await reader.confirm(view, [Ref("LocalQueue", "quiet/new")], within(30), "quiet") == (view, [])
        assert len(fake.requests) == lookups.AT_ONCE + 1


@pytest.mark.parametrize(
    ("answer", "count"),
    [
        (lambda: listing({"metadata": {"name": "it"}, "spec": {"podSets": [{"count": 3}]}}), 3),
        (listing, 0),
        (lambda: refuse(500), 0),
    ],
    ids=["found", "absent", "an error"],
)
async def test_a_jobs_workload_is_found_by_its_uid(fake, answer, count):
    fake.answer = lambda request: answer()
    assert await Lookups(fake.api).count_pods(Meta(namespace="team", uid="1"), "v1beta2", within()) == count
    assert fake.requests[0].query["labelSelector"] == "kueue.x-k8s.io/job-uid=1"


def serve_launches(fake, count, *, created, pods=()):
    def build(name):
        labels = {keys.SKYPILOT_CLUSTER_LABEL: name.rpartition("-")[0]}
        return {"metadata": {"name": name, "labels": labels, "creationTimestamp": created}}

    names = {
        "services": [f"sky{i}-{role}" for i in range(count) for role in ("head", "worker1")],
        "pods": pods,
    }

    def answer(request):
        plural = request.path.split("/")[-1]
        return listing(*map(build, names.get(plural, ()))) if plural.endswith("s") else refuse(404)

    fake.answer = answer
    return [LAUNCH._replace(launch=f"sky{i}") for i in range(count)]


def list_reads(fake):
    return [(each.path.split("/")[-1], "resourceVersion" in each.query) for each in fake.requests]


async def test_a_few_reads_serve_all_of_a_namespaces_launches(fake):
    launches = serve_launches(fake, 500, created="2020-01-01T00:00:00Z", pods=["sky7-head"])
    reader = Lookups(fake.api)

    found = await asyncio.gather(*(reader.read_group(each, "v1beta2", within()) for each in launches))

    assert [each.services[1].name for each in found] == [f"sky{i}-worker1" for i in range(500)]
    assert {i: each.pods[0].name for i, each in enumerate(found) if each.pods} == {7: "sky7-head"}
    assert list_reads(fake) == [("services", False), ("pods", False), ("workloads", False)]


@pytest.mark.parametrize(("pods", "more"), [([], []), (["sky0-head"], ["pods", "sky0-00000000"])])
async def test_only_a_new_launch_with_no_pods_is_judged_by_the_api_servers_cache(
    fake, monkeypatch, pods, more
):
    monkeypatch.setattr("kueue_usher.cluster.groups.NEW_SECONDS", 600)
    (launch,) = serve_launches(fake, 1, created=datetime.now(UTC).isoformat(), pods=pods)

    await Lookups(fake.api).read_group(launch, "v1beta2", within())

    assert list_reads(fake) == [("services", False), ("pods", True), *((each, False) for each in more)]
