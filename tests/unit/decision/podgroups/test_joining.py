"""A group's later pods are steered and checked, whatever its first one needed, and kept to its terms."""

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import Meta, convert
from kueue_usher.api.workloads import Workload
from kueue_usher.jobs.groups import GroupFacts
from tests.harness.manifests import ours, pod
from tests.harness.offline import Offline
from tests.unit.decision.pools import H100, KUEUE, POLICY

RETRIABLE = {keys.RETRIABLE_ANNOTATION: "true"}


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


def ranked(name, settings=None, labels=(), **pods):
    return pod(name, ours(group="g", group_size=3, **settings or {}) | dict(labels), **pods)


def resume(stored, alive=(), policy=POLICY, **spec):
    """Return a webhook that sees the Workload that Kueue made of these pods, and those that still live."""
    usher, pod_sets = Offline(policy, kueue=KUEUE), [{"template": each.object} for each in stored]
    workload = convert({"spec": {"podSets": pod_sets, **spec}}, Workload)

    async def read_group(key, deadline):
        return GroupFacts(pods=tuple(convert(it.object["metadata"], Meta) for it in alive), workload=workload)

    usher.source.read_group = read_group
    return usher


def start(*pods):
    usher = Offline(POLICY, kueue=KUEUE)
    return [usher.create(each, keep=True) for each in pods]


def test_a_later_pod_is_told_which_of_its_keys_give_way():
    _, worker, alike = start(
        ranked("a", {"max_run_time": "1h"}),
        ranked("b", {"max_run_time": "12h", "priority": "high", "queue": "main"}),
        ranked("c", {"max_run_time": "60m"}),
    )
    assert (worker.labels[keys.MAX_TIME_LABEL], worker.reasons) == ("3600", ["GroupMismatch"] * 2)
    assert "priority is ignored" in worker.warnings[0]
    assert 'group "g" already has 1h' in worker.warnings[1]
    assert alike.reasons == []


def test_a_pod_that_names_no_accelerator_takes_its_groups_and_so_does_its_replacement():
    head, worker = stored = start(ranked("a", {"accelerator": "H100"}, gpus=8), ranked("b", gpus=4))
    assert (worker.object["spec"]["nodeSelector"], worker.reasons) == (H100, [])
    assert resume(stored, [head]).create(ranked("b", gpus=4)).object["spec"] == worker.object["spec"]
    assert (
        resume(stored).create(ranked("b", gpus=4, annotations=RETRIABLE)).object["spec"]
        == worker.object["spec"]
    )


def test_a_group_whose_first_pod_named_none_is_warned_and_its_replacements_stay_as_they_were():
    worker, head = stored = start(ranked("b", gpus=4), ranked("a", {"accelerator": "H100"}, gpus=8))
    assert (worker.reasons, head.allowed, head.reasons) == ([], True, ["AcceleratorsMixed"])
    replacement = resume(stored, [head]).create(ranked("b", gpus=4))
    assert (replacement.object["spec"], replacement.reasons) == (worker.object["spec"], [])


def test_a_replacement_with_other_requests_is_refused_if_no_later_webhook_could_explain_them():
    head, worker = stored = start(ranked("a", cpu=1), ranked("b", cpu=2))
    assert resume(stored, [head]).create(ranked("b", cpu=2)).reasons == []
    larger = resume(stored, [head]).create(ranked("b", cpu=3))
    assert (larger.allowed, larger.reasons) == (False, ["GroupMismatch"])

    for each in stored:
        each.object["spec"]["containers"].append({"resources": {"requests": {"cpu": "100m"}}})
    assert resume(stored, [head, worker]).create(ranked("c", cpu=2)).reasons == []
    doubtful = resume(stored, [head]).create(ranked("b", cpu=2))
    assert (doubtful.allowed, doubtful.reasons) == (True, ["GroupMismatch"])


@pytest.mark.parametrize(
    ("seconds", "defaults", "labels", "outcome"),
    [
        (60, {"maxRunTime": "1h"}, {}, "60"),
        (None, {"maxRunTime": "1h"}, {}, None),
        (60, {}, {keys.MAX_TIME_LABEL: "60"}, "60"),
        (60, {}, {keys.MAX_TIME_LABEL: "90"}, "refused"),
        (None, {"allowedRunTime": "1h"}, {}, "refused"),
    ],
)
def test_a_replacement_with_no_live_sibling_keeps_the_workloads_time_limit(
    seconds, defaults, labels, outcome
):
    policy = POLICY | {"defaults": {"queue": "main", **defaults}}
    usher = resume(start(member("a")), policy=policy, maximumExecutionTimeSeconds=seconds)
    result = usher.create(member("a", labels))
    assert (result.labels.get(keys.MAX_TIME_LABEL) if result.allowed else "refused") == outcome
    assert result.reasons == ["GroupMismatch"] * (outcome == "refused")
