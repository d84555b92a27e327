import asyncio
import time

import pytest

from kueue_usher.kube.throttle import MAX_UNDER_WAY, Batches
from tests.unit.kube.fake import until


class Work:
    """Doubles each question, once its lane is let go."""

    def __init__(self):
        self.calls, self.held = [], set()
        self.batches = Batches(self._double, interval=0)

    def ask(self, lane, question, timeout=60):
        return asyncio.ensure_future(self.batches.ask(lane, question, time.monotonic() + timeout))

    async def _double(self, lane, questions, deadline):
        self.calls.append((lane, questions))
        await until(lambda: lane not in self.held)
        return {each: each * 2 for each in questions}


async def test_what_comes_during_a_call_shares_the_next():
    work = Work()
    work.held = {"a"}
    first = work.ask("a", 1)
    await until(lambda: work.calls)
    later = [work.ask("a", each) for each in (1, 2, 2, 3)]
    await asyncio.sleep(0)
    work.held.clear()

    assert await asyncio.gather(first, *later) == [2, 2, 4, 4, 6]
    assert work.calls == [("a", [1]), ("a", [1, 2, 3])]


async def test_a_flood_waits_only_for_itself():
    work = Work()
    work.held = {"flood"}
    flood = [work.ask("flood", each) for each in range(1000)]

    assert await work.ask("neighbour", 1) == 2
    assert not any(each.done() for each in flood)
    work.held.clear()
    await asyncio.gather(*flood)


async def test_only_so_many_lanes_are_under_way_at_once():
    work = Work()
    work.held = set(range(100))
    asked = [work.ask(lane, 1) for lane in range(100)]
    await until(lambda: len(work.calls) >= MAX_UNDER_WAY)

    assert len(work.calls) == MAX_UNDER_WAY
    work.held.clear()
    assert await asyncio.gather(*asked) == [2] * 100


async def test_one_who_gives_up_or_meets_a_bug_leaves_the_lane_working():
    work = Work()
    work.held = {"a"}
    assert await work.ask("a", 1, timeout=0) is None
    work.held.clear()
    with pytest.raises(TypeError):
        await work.ask("a", None)

    assert await work.ask("a", 2) == 4
    await until(lambda: not work.batches._lanes)
