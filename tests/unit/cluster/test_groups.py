"""Sharing look-ups, on a clock that jumps whenever everything waits."""

import asyncio
import itertools
import selectors
from types import SimpleNamespace

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Object
from kueue_usher.cluster import groups
from kueue_usher.jobs.groups import GroupFacts, GroupKey
from tests.harness.manifests import sky_name

LAUNCH = GroupKey("team", "", "train")
USERS_GROUP = GroupKey("team", "run-1", "")
LATENCY = 0.05


class JumpingSelector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        self.now += timeout  # None, which would be a deadlock, fails here.
        return []


class World:
    """A cluster, and one replica's look-ups in it."""

    def __init__(self, loop):
        self.loop, self.time = loop, loop.time
        self.services, self.pods, self.basis = {}, [], "policy 1"
        self.reads, self.latency, self.failure = [], LATENCY, None
        self._uids = itertools.count()
        self.shared = groups.SharedGroups(self._read, lambda namespace: self.basis)

    def launch(self, nodes, *, is_watched=True):
        old, labels = self.services, {keys.SKYPILOT_CLUSTER_LABEL: "train"}
        self.services = {
            place: Meta(sky_name("train", place), namespace="team", uid=str(next(self._uids)), labels=labels)
            for place in range(nodes)
        }
        if is_watched:
            for each in old.values():
                self.shared.note_service(Object(each), None)
            for each in self.services.values():
                self.shared.note_service(None, Object(each))

    async def ask(self, pod="train-head", *, key=LAUNCH, after=0, patience=7):
        """Do as a review does. Return the facts, and how long they took."""
        await asyncio.sleep(after)
        start = self.time()
        facts = await self.shared.recall(key, pod, start + patience)
        facts = facts or await self.shared.read(key, start + patience)
        return SimpleNamespace(facts=facts, waited=round(self.time() - start, 3))

    def run(self, *asks):
        async def gather():
            return await asyncio.gather(*asks)

        return self.loop.run_until_complete(gather())

    async def _read(self, key, deadline):
        self.reads.append(self.time())
        facts = GroupFacts(dict(self.services), tuple(Meta(name) for name in self.pods))
        await asyncio.sleep(self.latency)
        if isinstance(self.failure, Exception):
            raise self.failure
        return None if self.failure else facts


@pytest.fixture
def world(monkeypatch):
    selector = JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    monkeypatch.setattr(groups, "time", SimpleNamespace(monotonic=loop.time))
    world = World(loop)
    world.launch(4)
    yield world
    world.run(asyncio.sleep(60))
    loop.close()
    assert not world.shared._groups, "nothing is kept once a launch is over"


def test_pods_that_arrive_together_share_one_read(world):
    answers = world.run(*(world.ask(f"train-worker{i}", after=i / 100) for i in range(90)))

    assert len(world.reads) == 1
    assert all(len(each.facts.services) == 4 and each.waited <= LATENCY for each in answers)


def test_a_long_launch_is_read_once_a_second_and_no_pod_waits_for_the_next(world):
    answers = world.run(*(world.ask(f"train-worker{i}", after=i / 100) for i in range(1000)))

    assert all(later - earlier >= 1 for earlier, later in itertools.pairwise(world.reads))
    assert max(each.waited for each in answers) <= LATENCY


@pytest.mark.parametrize("nodes", [2, 4, 6])
def test_a_relaunch_within_the_second_is_read_anew_and_once(world, nodes):
    world.run(world.ask())
    world.launch(nodes)

    # Some come before the second read, and some during it.
    answers = world.run(*(world.ask(f"train-worker{i}", after=i / 50) for i in range(60)))

    assert all(each.facts.services == world.services and each.waited <= 1 for each in answers)
    assert world.reads[1:] == [world.reads[0] + 1]


def test_a_relaunch_during_a_read_is_not_answered_by_it(world):
    async def relaunch():
        await asyncio.sleep(LATENCY / 2)
        world.launch(2)
        return await world.ask()

    _, second = world.run(world.ask(), relaunch())

    assert second.facts.services == world.services


def test_while_the_watch_lags_pods_get_fresh_facts_and_wait_together(world):
    world.launch(6, is_watched=False)
    world.run(world.ask())
    world.launch(3, is_watched=False)

    answers = world.run(*(world.ask(f"train-worker{i}") for i in range(16)))

    assert all(each.facts.services == world.services and each.waited <= 1 for each in answers)
    assert len(world.reads) == 2


def test_a_pod_that_was_there_at_the_last_read_is_not_answered_by_it(world):
    world.pods = ["train-head", "train-worker1"]
    world.run(world.ask("train-worker2"))
    world.pods = []

    assert world.run(world.ask("train-head"))[0].facts.pods == ()


def test_after_a_change_of_policy_a_pod_sees_the_siblings_made_before_it(world):
    world.run(world.ask())
    world.pods, world.basis = ["train-head"], "policy 2"

    assert world.run(world.ask("train-worker1"))[0].facts.pods == (Meta("train-head"),)


def test_launches_do_not_wait_for_each_other(world):
    keys = [LAUNCH, LAUNCH._replace(launch="other"), LAUNCH._replace(namespace="elsewhere")]

    answers = world.run(*(world.ask(key=key, after=i / 10) for i, key in enumerate(keys)))

    assert [each.waited for each in answers] == [LATENCY] * 3


def test_each_pod_of_a_users_group_sees_all_that_came_before_it_with_no_pause(world):
    for count, name in enumerate("abcd"):
        (answer,) = world.run(world.ask(name, key=USERS_GROUP))
        assert (len(answer.facts.pods), answer.waited) == (count, LATENCY)
        world.pods.append(name)


def test_pods_of_a_users_group_that_come_during_a_read_share_the_next(world):
    world.run(*(world.ask(str(i), key=USERS_GROUP, after=i / 10000) for i in range(100)))

    assert len(world.reads) == 2


def test_a_failed_read_is_not_remembered_as_an_answer(world):
    world.failure = True
    assert [each.facts for each in world.run(world.ask(), world.ask())] == [None, None]

    world.failure = None
    assert world.run(world.ask())[0].facts
    assert len(world.reads) == 2


def test_a_read_that_raises_leaves_nothing_behind(world):
    world.failure = RuntimeError("a bug")

    with pytest.raises(RuntimeError):
        world.run(world.ask())


def test_a_review_that_runs_out_of_time_leaves_the_read_to_the_others(world):
    world.latency = 3

    hasty, patient = world.run(world.ask(patience=1), world.ask(after=0.5))

    assert (hasty.facts, hasty.waited) == (None, 1)
    assert patient.facts
    assert len(world.reads) == 1
