"""The weights of users' queues, and when one may go."""

from datetime import UTC, datetime, timedelta

import pytest

from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.meta import Meta, convert
from kueue_usher.api.view import View
from kueue_usher.api.workloads import PriorityClass
from kueue_usher.controllers.localqueues import _has_faded
from kueue_usher.policy.personal import name_personal
from kueue_usher.scheduler.turns import choose_weight

CLASSES = {"low": 10, "normal": 100, "usual": 100, "high": 101, "top": 10**9}


def test_a_weight_goes_by_the_rank_of_the_priority():
    view = View(priority_classes={name: PriorityClass(Meta(name), value) for name, value in CLASSES.items()})
    weights = [choose_weight(view, name_personal("main", "alice", each), "normal") for each in ("", *CLASSES)]
    assert weights == ["1e-9", "1e-6", "1", "1", "1e6", "1e12"]


@pytest.mark.parametrize(("days", "used", "goes"), [(8, "9m", True), (8, "2", False), (6, "0", False)])
def test_a_queue_stays_while_it_holds_a_record_of_use(days, used, goes):
    meta = {"creationTimestamp": (datetime.now(UTC) - timedelta(days=days)).isoformat()}
    status = {"fairSharing": {"admissionFairSharingStatus": {"consumedResources": {"nvidia.com/gpu": used}}}}
    assert _has_faded(View(), convert({"metadata": meta, "status": status}, LocalQueue)) == goes
