"""Reviews that come while the policy is ahead of the Kueue objects that it calls for."""

import json
from unittest.mock import AsyncMock

import pytest

from kueue_usher.admission import reviewer
from kueue_usher.admission.review import read_request
from tests.harness.manifests import job, ours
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


def test_what_never_comes_is_refused_once_the_upgrade_is_over(pause):
    usher = build_usher(is_ahead=lambda: pause.await_count < 3)

    assert usher.create(job(labels=ours(priority="typo"))).reasons == ["PriorityMissing"]
    assert pause.await_count == 3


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
        ({"onProblem": "warn"}, ours(priority="typo"), True),
        ({}, ours(max_run_time="soon"), False),
    ],
    ids=["good", "audited", "lenient", "invalid"],
)
def test_nothing_else_waits(pause, defaults, labels, is_allowed):
    pause.side_effect = TimeoutError
    usher = build_usher({"defaults": {"queue": "main"} | defaults})

    assert usher.create(job(labels=labels)).allowed == is_allowed
    pause.assert_not_awaited()
