import asyncio

import pytest

from kueue_usher.api.meta import Owner
from kueue_usher.controllers import events
from kueue_usher.controllers.events import EventRecorder, Notice
from kueue_usher.kube.api import ApiError

NOTICE = Notice(
    "team", Owner("batch/v1", "Job", "run"), "Warning", "QueueMissing", "kueue-usher: no such queue"
)


class Bench:
    """A recorder, with its clock and its API server."""

    def __init__(self):
        self.now = 1000.0
        self.created = []
        self.failures = 0
        self.recorder = EventRecorder(self, clock=lambda: self.now)

    async def create(self, path, event):
        if self.failures:
            self.failures -= 1
            raise ApiError(403, "forbidden")
        self.created.append((path, event))

    async def flush(self):
        sender = asyncio.create_task(self.recorder.run())
        await asyncio.sleep(0)  # Nothing here waits, so one turn sends them all.
        sender.cancel()
        return [event["involvedObject"]["name"] for _, event in self.created]

    def record(self, run="", name="run", **changes):
        self.recorder.record(NOTICE._replace(subject=Owner("batch/v1", "Job", name), **changes), run)


@pytest.fixture
def bench():
    return Bench()


async def test_a_notice_becomes_a_warning_event_later(bench):
    bench.record()
    assert bench.created == []
    await bench.flush()
    ((path, event),) = bench.created
    assert path == "/api/v1/namespaces/team/events"
    assert (event["type"], event["reason"], event["message"]) == ("Warning", NOTICE.reason, NOTICE.message)


async def test_a_repeat_is_sent_only_after_a_while(bench):
    for step in (0, events.REPEAT_SECONDS - 1, 1):
        bench.now += step
        bench.record()
    assert await bench.flush() == ["run", "run"]
    assert bench.recorder.dropped == 0


@pytest.mark.parametrize("field", ["namespace", "name", "reason", "message"])
async def test_a_notice_that_differs_is_no_repeat(bench, field):
    bench.record()
    bench.record(**{field: "other"})
    assert len(await bench.flush()) == 2


async def test_the_pods_of_one_run_share_an_event(bench):
    for run, name in (("a", "a-head"), ("a", "a-worker1"), ("b", "b-head")):
        bench.record(run, name=name)
    assert await bench.flush() == ["a-head", "b-head"]


async def test_a_noisy_namespace_uses_only_its_own_share(bench):
    for index in range(1000):
        bench.record(name=f"run-{index}")
    bench.record(namespace="quiet", name="heard")
    names = await bench.flush()
    assert (len(names), names[-1], bench.recorder.dropped) == (26, "heard", 975)


async def test_many_namespaces_together_are_limited_too(bench):
    for index in range(1000):
        bench.record(namespace=f"team-{index}")
    assert len(await bench.flush()) + bench.recorder.dropped == 1000
    assert len(bench.created) <= 100


async def test_a_dropped_notice_gets_through_when_it_recurs(bench):
    for index in range(26):
        bench.record(name=f"run-{index}")
    bench.now += 10
    bench.record(name="run-25")
    assert (await bench.flush()).count("run-25") == 1


async def test_a_stalled_api_server_costs_bounded_memory(bench):
    for index in range(1000):
        bench.now += 10
        bench.record(name=f"run-{index}")
    assert len(await bench.flush()) == 1000 - bench.recorder.dropped == 256


async def test_a_failure_is_counted_and_the_next_is_sent(bench):
    bench.failures = 1
    bench.record(name="lost")
    bench.record(name="sent")
    assert (await bench.flush(), bench.recorder.dropped) == (["sent"], 1)


async def test_long_text_is_cut(bench):
    bench.record(name="n" * 5000, message="m" * 5000)
    (name,) = await bench.flush()
    assert (len(name), len(bench.created[0][1]["message"])) == (253, events.MAX_MESSAGE)
