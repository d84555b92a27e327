"""When Events are written, and how few."""

import asyncio
from datetime import timedelta

import pytest

from kueue_usher.api.events import Event
from kueue_usher.api.meta import Owner
from kueue_usher.controllers import announcer
from kueue_usher.controllers.announcer import (
    BURST,
    INTERVAL_SECONDS,
    REFRESH_SECONDS,
    Announcer,
    EventQueue,
)
from kueue_usher.controllers.notices import word_stall
from kueue_usher.diagnosis.cause import Cause, State
from kueue_usher.diagnosis.stalls import Hang, Stall, list_stalls
from tests.unit.controllers.scenes import POLICY, at, build_view, workload
from tests.unit.kube.fake import FakeApi, refuse

STUCK_AFTER = timedelta(minutes=10)


def news(reason="WaitingForQuota", name="a", namespace="lab", state=State.WAITING, seconds=0, **more):
    stall = Stall(namespace, Owner("batch/v1", "Job", name, uid=name), Cause(state, reason, "Text."), **more)
    return word_stall(stall, at(seconds), STUCK_AFTER)


def stored(notice):
    return Event(
        involved_object=notice.subject, type=notice.type, reason=notice.reason, message=notice.message
    )


def play(truth, seconds, queue=None):
    """`truth(second)` is the news at that time. Return when each write happens, and its reason."""
    queue, writes = queue or EventQueue(), []
    for now in range(seconds):
        queue.post(truth(now), now)
        for each in queue.list_due(now):
            queue.note_told(each, now)
            writes.append((now, each.reason))
    return writes


def test_a_wait_is_told_once_and_kept_alive():
    times = [when for when, _ in play(lambda now: [news()], 7200)]
    assert times == [4, 4 + REFRESH_SECONDS, 4 + 2 * REFRESH_SECONDS]
    assert REFRESH_SECONDS < 3600


def test_a_run_that_starts_at_once_is_told_nothing():
    assert play(lambda now: [news()] if now < 3 else [], 60) == []


def test_a_run_that_was_stopped_for_good_is_warned_at_once():
    stopped = news("TimeLimitExceeded", state=State.STOPPED)
    assert (stopped.type, play(lambda now: [stopped], 60)) == ("Warning", [(0, "TimeLimitExceeded")])


def test_a_new_cause_is_told():
    writes = play(lambda now: [news("QuotaBorrowed") if now >= 100 else news()], 200)
    assert writes == [(4, "WaitingForQuota"), (104, "QuotaBorrowed")]


def test_a_cause_that_never_settles_is_still_told_once():
    assert [when for when, _ in play(lambda now: [news("Pending") if now % 2 else news()], 100)] == [15]


def test_a_second_wait_is_told():
    assert len(play(lambda now: [] if 50 < now < 60 else [news()], 100)) == 2


def test_a_line_that_moves_causes_no_writes():
    view = build_view()

    def truth(now):
        """Each half minute the holder ends, and three seconds later the head takes its place."""
        head = now // 30
        line = [workload(f"run-{n}", 16) for n in range(head + 1, 6)]
        holder = [workload(f"run-{head}", 16, on="reserved")] if now % 30 < 27 else []
        stalls = list_stalls(view, POLICY, holder + line, [])
        return filter(None, (word_stall(each, at(now), STUCK_AFTER) for each in stalls))

    assert play(truth, 150) == [(4, "WaitingForQuota")] * 5


def test_a_cause_that_flaps_is_slowed_down():
    writes = play(lambda now: [news("QuotaBorrowed") if now // 10 % 2 else news()], 3000)
    assert BURST <= len(writes) <= BURST + 3000 / INTERVAL_SECONDS


def test_what_an_earlier_process_told_is_not_repeated():
    queue = EventQueue()
    queue.recall(stored(news()), -1000)
    queue.recall(stored(news("Older")), -2000)
    assert play(lambda now: [news()], REFRESH_SECONDS, queue) == [(REFRESH_SECONDS - 1000, "WaitingForQuota")]


def test_little_is_kept_of_a_long_event():
    queue = EventQueue()
    queue.recall(stored(news()._replace(message="x" * 10**6)), 0)
    assert [len(each.told.message) for each in queue._standings.values()] == [announcer.MAX_RECALLED]


def test_an_object_with_several_workloads_hears_the_gravest():
    both = [news("ExceedsQuota", hang=Hang.NEVER_STARTS), news()]
    assert play(lambda now: both, 60) == [(4, "ExceedsQuota")]


def test_a_sweep_does_not_delay_another_namespace():
    queue = EventQueue()
    queue.post([*(news(name=str(n)) for n in range(1000)), news(namespace="shop")], 0)
    assert {each.namespace for each in queue.list_due(10)[:2]} == {"lab", "shop"}


def test_pods_that_start_slowly_are_news_only_once_that_has_lasted():
    slow = {"state": State.ADMITTED, "hang": Hang.NO_RUNNING_PODS, "since": at(0)}
    assert news("PodsStarting", seconds=599, **slow) is None
    late = news("PodsStarting", seconds=600, **slow)
    assert late.type == "Warning"
    assert late.message.startswith("It holds quota, and has had no running pod for over 10m. Text.")


@pytest.mark.parametrize(
    ("told", "answers", "methods", "outcome", "left"),
    [
        pytest.param(False, [201], ["POST"], "written", 0, id="new"),
        pytest.param(False, [409, 200], ["POST", "PATCH"], "written", 0, id="there already"),
        pytest.param(True, [200], ["PATCH"], "written", 0, id="kept alive"),
        pytest.param(True, [404, 201], ["PATCH", "POST"], "written", 0, id="expired"),
        pytest.param(False, [403], ["POST"], "refused", 0, id="refused"),
        pytest.param(False, [503], ["POST"], "failed", 1, id="away"),
    ],
)
def test_a_write(tmp_path, told, answers, methods, outcome, left):
    queue = EventQueue()
    if told:
        queue.recall(stored(news()), -REFRESH_SECONDS)
    queue.post([news()], 0)

    async def run():
        async with FakeApi(tmp_path).connect() as fake:
            fake.play(*(refuse(each) if each >= 400 else {} for each in answers))
            writer = Announcer(fake.api, queue)
            await writer.announce(10)
            return [each.method for each in fake.requests], +writer.outcomes

    assert asyncio.run(run()) == (methods, {outcome: 1})
    assert len(queue.list_due(11)) == left


def test_what_exceeds_the_rate_stays_due(tmp_path, monkeypatch):
    for name, value in (("CLUSTER_BURST", 7), ("PER_SECOND", 0.001), ("ROUND_SECONDS", 600)):
        monkeypatch.setattr(announcer, name, value)
    queue = EventQueue()
    queue.post([news(name=str(n)) for n in range(20)], 0)

    async def run():
        async with FakeApi(tmp_path).connect() as fake:
            fake.answer = lambda request: {}
            await Announcer(fake.api, queue).announce(10)
            return len(fake.requests)

    assert (asyncio.run(run()), len(queue.list_due(11))) == (7, 13)
