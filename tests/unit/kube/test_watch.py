import pytest
from aiohttp import web

from kueue_usher.api.meta import ConfigMap
from kueue_usher.kube import api, watch
from kueue_usher.kube.watch import Watch
from tests.unit.kube.fake import HANG, FakeApi, listing, named, refuse, running, until


@pytest.fixture
async def fake(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "MIN_BACKOFF", 0.01)
    async with FakeApi(tmp_path).connect() as fake:
        yield fake


async def follow(fake, *answers):
    """Return the watch, and the changes that it reported, once it has asked for more than `answers`."""
    changes = []
    cache = Watch(
        fake.api,
        "/things",
        ConfigMap,
        on_change=lambda *pair: changes.append([each and each.key for each in pair]),
    )
    fake.play(*answers)
    async with running(cache.run()):
        await until(lambda: len(fake.requests) > len(answers))
    return cache, changes


def list_asked(fake):
    """`list`, or the version from which a watch began."""
    return [each.query.get("resourceVersion", "list") for each in fake.requests]


def event(kind, obj):
    return {"type": kind, "object": obj}


async def test_events_keep_the_items_and_a_watch_resumes_from_the_last(fake):
    events = [
        event("ADDED", named("b", "2")),
        event("MODIFIED", named("b", "3")),
        event("DELETED", named("a", "4")),
        event("BOOKMARK", named("", "9")),
    ]
    cache, changes = await follow(fake, listing(named("a")), events)
    assert list(cache.items) == ["b"]
    assert changes == [[None, "a"], [None, "b"], ["b", "b"], ["a", None]]
    assert list_asked(fake) == ["list", "1", "9"]


@pytest.mark.parametrize(
    "failure",
    [
        pytest.param(lambda: [event("ERROR", {"code": 410})], id="410 as an event"),
        pytest.param(lambda: refuse(410), id="410"),
        pytest.param(lambda: refuse(500), id="500"),
        pytest.param(lambda: [b"<html>"], id="garbage"),
        pytest.param(lambda: [b'{"type": "ADDED", "obj'], id="a cut event"),
        pytest.param(lambda: [event("ERROR", [])], id="an error of another shape"),
        pytest.param(lambda: [b'{"object":' + b"[" * 50_000], id="deep nesting"),
        pytest.param(lambda: [b" " * (api.MAX_EVENT_SIZE + 1)], id="an endless line"),
    ],
)
async def test_after_a_failure_a_new_list_brings_what_was_missed(fake, failure):
    before, after = listing(named("kept"), named("gone")), listing(named("kept"), named("new"), version="7")
    cache, changes = await follow(fake, before, failure(), after)
    assert changes[2:] == [["gone", None], [None, "new"]]
    assert list_asked(fake) == ["list", "1", "list", "7"]
    assert cache.error is None


async def test_a_watch_that_outlasts_its_time_is_given_up(fake, monkeypatch):
    monkeypatch.setattr(watch, "WATCH_SECONDS", (0, 0))
    monkeypatch.setattr(watch, "GRACE_SECONDS", 1)
    cache, _ = await follow(fake, listing(named("a")), [HANG], listing(named("b")))
    assert list(cache.items) == ["b"]


async def test_a_throttled_watch_resumes_with_no_new_list(fake):
    cache, _ = await follow(fake, listing(), refuse(429, retry_after=1), [event("ADDED", named("a", "2"))])
    assert list_asked(fake) == ["list", "1", "1", "2"]
    assert cache.error is None


@pytest.mark.parametrize(("patience", "warnings"), [(3600, 0), (0, 1)])
async def test_throttling_is_logged_only_once_it_lasts(fake, caplog, monkeypatch, patience, warnings):
    monkeypatch.setattr(watch, "THROTTLED_SECONDS", patience)
    await follow(fake, listing(), refuse(429), refuse(429))
    assert caplog.text.count("cannot watch /things") == warnings


async def test_the_items_outlast_an_outage_which_is_logged_once(fake, caplog):
    outage = [refuse(503) for _ in range(3)]
    cache, changes = await follow(fake, listing(named("a")), *outage)
    assert (list(cache.items), len(changes), cache.error.status) == (["a"], 1, 503)
    assert caplog.text.count("cannot watch /things") == 1


async def test_a_garbled_list_fills_nothing(fake):
    cache, _ = await follow(fake, web.Response(text="<html>"))
    assert not cache.synced.is_set()


async def test_a_collection_that_is_not_served_is_empty_until_it_is(fake):
    _, changes = await follow(fake, listing(named("a")), refuse(404), refuse(404), listing(named("b")))
    assert changes == [[None, "a"], ["a", None], [None, "b"]]


async def test_an_object_that_does_not_fit_the_model_costs_only_itself(fake, caplog):
    events = [event("MODIFIED", named("b", "2", data=1)), event("ADDED", named("c", "3"))]
    cache, _ = await follow(fake, listing(named("a", data=1), named("b")), events)
    assert list(cache.items) == ["c"]
    assert list_asked(fake) == ["list", "1", "3"]
    assert "ignoring a in /things" in caplog.text


async def test_an_optional_watch_keeps_what_matters_and_forgets_what_it_may_not_read(fake, monkeypatch):
    monkeypatch.setattr(watch, "FORBIDDEN_SECONDS", 0)
    heard = []
    cache = Watch(
        fake.api,
        "/things",
        ConfigMap,
        reduce=lambda each: each.data["size"],
        on_change=lambda *change: heard.append(change),
        on_access=heard.append,
    )
    heartbeat = {"type": "MODIFIED", "object": named("a", "2", data={"size": "8", "beat": "2"})}
    first = named("a", data={"size": "8"})
    answers = (listing(first), [heartbeat], refuse(403), listing(first))
    fake.play(*answers)
    async with running(cache.run()):
        await until(lambda: len(fake.requests) > len(answers))
    assert heard == [(None, "8"), True, ("8", None), False, (None, "8"), True]
