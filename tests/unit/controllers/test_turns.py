"""The weights of users' queues, and when one may go."""

import asyncio
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock, Mock

import pytest

from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.meta import Meta, convert
from kueue_usher.api.view import View
from kueue_usher.api.workloads import PriorityClass
from kueue_usher.controllers.localqueues import LocalQueueController, _has_faded
from kueue_usher.kube.api import ApiError
from kueue_usher.policy.personal import MAX_QUEUES, name_personal
from kueue_usher.scheduler.usage import choose_weight
from tests.unit.controllers.scenes import POLICY, build_view

CLASSES = {"low": 10, "normal": 100, "usual": 100, "high": 101, "top": 10**9}


def test_a_weight_goes_by_the_rank_of_the_priority():
    view = View(priority_classes={name: PriorityClass(Meta(name), value) for name, value in CLASSES.items()})
    weights = [
        choose_weight(view, name_personal("lab", "main", "alice", each), "normal") for each in ("", *CLASSES)
    ]
    assert weights == ["1e-9", "1e-6", "1", "1", "1e6", "1e12"]


@pytest.mark.parametrize(("days", "used", "goes"), [(8, "9m", True), (8, "2", False), (6, "0", False)])
def test_a_queue_stays_while_it_holds_a_record_of_use(days, used, goes):
    meta = {"creationTimestamp": (datetime.now(UTC) - timedelta(days=days)).isoformat()}
    status = {"fairSharing": {"admissionFairSharingStatus": {"consumedResources": {"nvidia.com/gpu": used}}}}
    assert _has_faded(View(), convert({"metadata": meta, "status": status}, LocalQueue)) == goes


def test_workloads_that_the_webhook_has_not_labelled_get_a_bounded_number_of_queues():
    api, view = AsyncMock(), build_view()
    controller = LocalQueueController(api, Mock(view=view), Mock())
    controller._named["lab"] = Counter(f"main--{n:012}" for n in range(3 * MAX_QUEUES))
    asyncio.run(controller._keep_personal(POLICY, POLICY.scope(view.namespaces["lab"]), []))
    assert api.create.await_count == 2 * MAX_QUEUES


@pytest.mark.parametrize(("present", "tries"), [(0, 1), (2 * MAX_QUEUES - 1, 1), (2 * MAX_QUEUES, 0)])
def test_a_review_tries_to_make_a_queue_within_the_same_bound(present, tries):
    api, view = Mock(create=AsyncMock(side_effect=ApiError(0, "away"))), build_view()
    view.local_queues |= {f"lab/main--{n:012}": view.local_queues["lab/main"] for n in range(present)}
    controller = LocalQueueController(api, Mock(view=view, policy=POLICY), Mock())
    asyncio.run(
        controller.make_personal("lab", name_personal("lab", "main", "alice", ""), time.monotonic() + 5)
    )
    assert api.create.await_count == tries
