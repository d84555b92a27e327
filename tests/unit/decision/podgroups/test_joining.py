"""A group's later pods are steered and checked, whatever its first one needed."""

import pytest

from kueue_usher import keys
from tests.harness.manifests import ours, pod
from tests.harness.offline import Offline
from tests.unit.decision.pools import H100, KUEUE, POLICY


def member(name, labels=(), **pods):
    labels = {keys.QUEUE_LABEL: "main", keys.GROUP_LABEL: "g"} | dict(labels)
    return pod(name, labels, {keys.GROUP_COUNT_ANNOTATION: "3"}, **pods)


@pytest.fixture
def usher():
    usher = Offline(POLICY, kueue=KUEUE)
    assert usher.create(member("driver", nodeSelector=H100), keep=True).record.keys() == {"v", "role", "user"}
    return usher


def test_a_new_role_is_steered_although_the_first_pod_lacked_nothing(usher):
    worker = usher.create(member("worker", ours(accelerator="H100"), gpus=8))
    assert worker.object["spec"]["nodeSelector"] == H100
    assert usher.create(worker.object).patch == []
    assert usher.create(member("worker", gpus=64)).reasons == ["ExceedsQuota"]


@pytest.mark.parametrize("pods", [{"nodeSelector": H100}, {"gpus": 1}], ids=["same role", "new role"])
def test_a_joining_pod_is_refused_only_for_what_kueue_rejects(usher, pods):
    rejected = usher.create(member("b", {keys.KUEUE_MANAGED_LABEL: "no"}, **pods))
    assert (rejected.allowed, rejected.reasons) == (False, ["KueueRejects"])
    mistyped = usher.create(member("b", ours(max_run_time="soon", priorty="high"), **pods))
    assert (mistyped.allowed, mistyped.reasons) == (True, ["KeyIgnored", "InvalidValue"])
