"""Reviews that come while the policy is ahead of the Kueue objects that it calls for."""

import json
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from kueue_usher.admission import reviewer
from kueue_usher.admission.review import read_request
from kueue_usher.keys import PRIORITY_LABEL
from tests.harness.manifests import job, ours, pod
from tests.harness.offline import Offline, build_review


@pytest.fixture
def pause(monkeypatch):
    pause = AsyncMock()
    monkeypatch.setattr(reviewer.asyncio, "sleep", pause)
    return pause


def build_usher(policy=None, is_ahead=lambda: True):
    usher = Offline(policy)
    usher.reviewer = reviewer.Reviewer(usher.source, is_policy_ahead=is_ahead)
    return usher


@pytest.mark.parametrize("table", ["priority_classes", "cluster_queues"])
def test_a_run_is_admitted_once_what_it_lacks_has_come(pause, table):
    usher = build_usher()
    objects = getattr(usher.source.view, table)
    late = dict(objects)
    objects.clear()
    pause.side_effect = lambda seconds: objects.update(late)

    assert usher.create(job(labels=ours(priority="low"))).allowed
    assert pause.await_count == 1


def test_a_lenient_policy_waits_too_or_the_run_would_lose_its_class(pause):
    usher = build_usher({"defaults": {"queue": "main", "onProblem": "warn"}})
    classes = usher.source.view.priority_classes
    late = {"low": classes.pop("low")}
    pause.side_effect = lambda seconds: classes.update(late)

    assert usher.create(job(labels=ours(priority="low"))).labels[PRIORITY_LABEL] == "low"


@pytest.mark.parametrize("is_queue_read", [False, True], ids=["another object", "the ClusterQueue too"])
def test_quota_that_comes_late_is_seen_whatever_was_read_before(pause, is_queue_read):
    usher = build_usher(is_ahead=lambda: pause.await_count < 3)
    view = usher.source.view
    (name,) = {each.spec.cluster_queue for each in view.local_queues.values()}
    late, read = view.cluster_queues[name], [("LocalQueue", view.local_queues.pop("team/main"))]
    view.cluster_queues[name] = replace(late, spec=replace(late.spec, resource_groups=()))
    read += [("ClusterQueue", view.cluster_queues[name])] * is_queue_read
    usher.source.confirm = AsyncMock(return_value=(view.overlay(read), []))
    pause.side_effect = lambda seconds: view.cluster_queues.update({name: late})

    assert usher.create(job()).allowed
    assert pause.await_count == 1


@pytest.mark.parametrize("build", [job, lambda labels: pod("head", labels | ours(group="g", group_size=2))])
def test_what_never_comes_is_read_once_and_refused_when_the_upgrade_is_over(pause, build):
    usher = build_usher(is_ahead=lambda: pause.await_count < 3)
    source = usher.source
    source.confirm, source.read_group = AsyncMock(wraps=source.confirm), AsyncMock(wraps=source.read_group)

    assert usher.create(build(labels=ours(priority="typo"))).reasons == ["PriorityMissing"]
    assert pause.await_count == 3
    assert (source.confirm.await_count, source.read_group.await_count) == (1, build is not job)


async def test_a_review_that_is_short_of_time_does_not_wait(pause):
    request = read_request(json.dumps(build_review(job(labels=ours(priority="typo")))).encode())

    answer = await build_usher().reviewer.review(request, patience=1)

    assert [each.reason for each in answer.decision.problems] == ["PriorityMissing"]
    pause.assert_not_awaited()


@pytest.mark.parametrize(
    ("defaults", "labels", "is_allowed"),
    [
        ({}, ours(priority="low"), True),
        ({"mode": "audit"}, ours(priority="typo"), True),
        ({"allowedPriorities": []}, ours(priority="typo"), False),
        ({}, ours(max_run_time="soon"), False),
    ],
    ids=["good", "audited", "forbidden", "invalid"],
)
def test_nothing_else_waits(pause, defaults, labels, is_allowed):
    pause.side_effect = TimeoutError
    usher = build_usher({"defaults": {"queue": "main"} | defaults})

    assert usher.create(job(labels=labels)).allowed == is_allowed
    pause.assert_not_awaited()
