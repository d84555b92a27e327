"""Which group a pod gets, given what is in the cluster."""

import itertools
from datetime import UTC, datetime

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import Meta, convert
from kueue_usher.jobs.groups import find_place
from tests.harness import queues
from tests.harness.manifests import GKE, job, ours, pod, sky_pod, sky_services
from tests.harness.offline import NAMESPACE, NOW, Offline

LAUNCH, GROUP = "train", "train-0a1b2c3d"
H100 = {"nodeLabels": {GKE: "nvidia-h100-80gb"}}
WARN = ours(on_problem="warn")


def services(nodes, age=1, without=(), launch=LAUNCH):
    created = datetime.fromtimestamp(NOW - age, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return [
        each | {"metadata": each["metadata"] | {"uid": "0a1b2c3d-0000", "creationTimestamp": created}}
        for each in sky_services(launch, nodes)
        if each["metadata"]["name"].removeprefix(f"{launch}-") not in without
    ]


def workload(name, *conditions):
    status = {"conditions": [{"type": each, "status": "True"} for each in conditions]}
    return queues.kueue_object("Workload", name, status=status)


def read_group(result):
    assert result.allowed, result.message
    return result.labels.get(keys.GROUP_LABEL), result.annotations.get(keys.GROUP_COUNT_ANNOTATION)


def launch(usher, places, **pods):
    return [usher.create(sky_pod(LAUNCH, place, **pods), keep=True) for place in places]


def beside(result, *given, **more):
    """Another policy, or other objects, and this admitted pod."""
    usher = Offline(*given, **more)
    usher.source.add_pod(convert(result.object["metadata"] | {"namespace": NAMESPACE}, Meta))
    return usher


def member(name, size=2, **more):
    return pod(name, ours(group="run-1", group_size=size), **more)


def native(size, place=0, retriable="false"):
    annotations = {keys.GROUP_COUNT_ANNOTATION: str(size)}
    annotations |= {keys.RETRIABLE_ANNOTATION: retriable} if retriable else {}
    return sky_pod(
        LAUNCH, place, {keys.QUEUE_LABEL: "other", keys.GROUP_LABEL: LAUNCH}, annotations=annotations
    )


@pytest.mark.parametrize(
    ("name", "place"),
    [("a-head", 0), ("a-worker12", 12)]
    + [(each, None) for each in ("a-head-ssh", "a-worker0", "a-worker01", "a-b-head", "ab-head", "a", "")],
)
def test_only_a_nodes_exact_name_has_a_place(name, place):
    assert find_place("a", name) == place


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))], ids=str)
def test_a_launchs_pods_get_one_answer_in_any_order(order):
    results = launch(Offline(objects=services(3)), order)

    assert {read_group(each) for each in results} == {(GROUP, "3")}
    assert all(each.annotations[keys.RETRIABLE_ANNOTATION] == "false" for each in results)
    assert not any(each.warnings for each in results)


def test_a_single_node_has_no_group():
    (head,) = launch(Offline(objects=services(1)), [0])

    assert (read_group(head), head.labels[keys.QUEUE_LABEL]) == ((None, None), "main")


def test_a_groups_name_fits_a_label_and_a_workload_whatever_the_launchs():
    name = "A_" + "x" * 55
    result = Offline(objects=services(2, launch=name)).create(sky_pod(name))

    assert read_group(result)[0] == "a-" + "x" * 52 + "-0a1b2c3d"


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        pytest.param(services(3, without=["head"]), "train-head does not exist", id="no head"),
        pytest.param(services(3, without=["worker1"]), "train-worker1 does not exist", id="gap"),
        pytest.param(services(3, age=301), "over five minutes old", id="old"),
    ],
)
def test_an_unknown_size_is_denied_or_under_warn_queued_alone(objects, cause):
    denied = Offline(objects=objects).create(sky_pod(LAUNCH))
    assert (denied.allowed, denied.reasons) == (False, ["GroupSizeUnknown"])
    assert cause in denied.message

    for each in launch(Offline(objects=objects), range(3), labels=WARN):
        assert (read_group(each), each.labels[keys.QUEUE_LABEL]) == ((None, None), "main")
        assert each.warnings


def test_a_launch_that_straddles_the_age_limit_stays_one_group():
    usher = Offline(objects=services(2, age=300))
    results = launch(usher, [0])
    usher.now += 3600

    assert {read_group(each) for each in results + launch(usher, [1])} == {(GROUP, "2")}


def test_pods_beyond_the_services_are_queued_alone_before_or_after_the_group_forms():
    results = launch(Offline(objects=services(2)), [3, 0, 2, 1])

    assert [read_group(each)[0] for each in results] == [None, GROUP, None, GROUP]
    assert [each.reasons for each in results] == [["QueuedAlone"], [], ["QueuedAlone"], []]


def test_no_group_is_founded_that_a_running_pod_could_never_join():
    usher = Offline(objects=services(3))
    launch(usher, [0], labels=ours(enabled=False))

    (worker,) = launch(usher, [1])

    assert (read_group(worker), worker.reasons) == ((None, None), ["QueuedAlone"])


def test_a_worker_of_a_shrunken_launch_joins_with_a_warning():
    (head,) = launch(Offline(objects=services(4)), [0])

    worker = beside(head, objects=services(1)).create(sky_pod(LAUNCH, 1))

    assert (read_group(worker), worker.reasons) == ((GROUP, "4"), ["GroupMismatch"])
    assert "keeps quota for 4 pods" in worker.warnings[0]


@pytest.mark.parametrize(
    "defaults",
    [
        pytest.param({"queue": "other", "priority": "high", "maxRunTime": "1h"}, id="other settings"),
        pytest.param({"queue": "gone"}, id="a missing queue"),
        pytest.param({"queue": "main", "enabled": False}, id="switched off"),
        pytest.param({"queue": "other", "mode": "audit"}, id="an audit"),
        pytest.param({"queue": "other", "allowedQueues": ["other"]}, id="a new limit"),
    ],
)
def test_a_replacement_is_like_its_siblings_whatever_the_policy_says_by_then(defaults):
    before = {"defaults": {"queue": "main", "accelerator": "H100"}, "accelerators": {"H100": H100}}
    head, worker = launch(Offline(before, services(2)), [0, 1], gpus=8)
    after = {"defaults": defaults, "accelerators": {"H100": H100 | {"tolerations": [{"key": "new"}]}}}

    replacement = beside(worker, after, services(2, age=9999)).create(sky_pod(LAUNCH, gpus=8))

    assert (replacement.labels, replacement.object["spec"]) == (head.labels, head.object["spec"])
    assert replacement.object["spec"]["nodeSelector"] == H100["nodeLabels"]
    assert (read_group(replacement), replacement.warnings) == ((GROUP, "2"), [])


@pytest.mark.parametrize("place", [0, 1], ids=["the first", "one that joined"])
def test_a_second_pass_changes_nothing(place):
    usher = Offline({"defaults": {"queue": "main"}, "accelerators": {"H100": H100}}, services(2))
    first = launch(usher, [0, 1], gpus=8, labels=ours(accelerator="H100"))[place]

    assert usher.create(first.object).patch == []


@pytest.mark.parametrize("others", [[], [2]], ids=["no live pod", "only a pod beyond the group"])
def test_a_launch_whose_workload_outlived_its_pods_is_denied(others):
    usher = Offline(objects=[*services(2), workload(GROUP, "Finished")])
    assert all(each.allowed for each in launch(usher, others))

    result = usher.create(sky_pod(LAUNCH))

    assert (result.allowed, result.reasons) == (False, ["GroupEnded"])
    alone = usher.create(sky_pod(LAUNCH, labels=WARN))
    assert (read_group(alone), alone.decision.founding) == ((None, None), None)


@pytest.mark.parametrize(
    ("retriable", "conditions", "allowed"),
    [(None, ["Admitted"], True), (None, ["Finished"], False), ("false", ["Admitted"], False)],
    ids=["awaiting replacements", "finished", "about to finish"],
)
def test_only_a_retriable_group_outlives_its_pods(retriable, conditions, allowed):
    result = Offline(objects=[workload(LAUNCH, *conditions)]).create(native(2, retriable=retriable))

    assert result.allowed is allowed


@pytest.mark.parametrize(("size", "allowed"), [(2, True), (4, False)], ids=["shrinks", "grows"])
def test_skypilots_own_group_at_another_size(size, allowed):
    usher = Offline()
    assert read_group(usher.create(native(3), keep=True)) == (LAUNCH, "3")

    result = usher.create(native(size, place=1))

    assert (result.allowed, result.reasons) == (allowed, ["GroupMismatch"])


def test_a_users_group_takes_its_size_and_no_more():
    usher = Offline()
    results = [usher.create(member(name), keep=True) for name in "abc"]

    assert [read_group(each) for each in results[:2]] == [("run-1", "2")] * 2
    assert (results[2].allowed, results[2].reasons) == (False, ["GroupFull"])


def test_the_pod_with_which_a_users_group_outgrows_its_queue_is_warned():
    usher = Offline()
    results = [usher.create(member(name, 3, gpus=400), keep=True) for name in "abc"]

    assert [(each.allowed, each.reasons) for each in results] == [
        (True, []),
        (True, []),
        (True, ["ExceedsQuota"]),
    ]
    assert "3 pods x 400" in results[2].warnings[0]


def test_a_mismatch_is_denied_even_under_warn():
    usher = Offline({"defaults": {"queue": "main", "onProblem": "warn"}})
    usher.create(member("a"), keep=True)

    assert [usher.create(member("b", size)).allowed for size in (1, 2, 3)] == [False, True, False]


def test_a_sibling_with_no_queue_is_no_way_around_the_queue():
    usher, group = Offline(), ({keys.GROUP_LABEL: "run-1"}, {keys.GROUP_COUNT_ANNOTATION: "2"})
    usher.create(pod("driver", group[0] | {"spark-role": "driver"}, group[1]), keep=True)

    worker = usher.create(pod("worker", *group))

    assert (worker.labels[keys.QUEUE_LABEL], worker.reasons) == ("main", ["GroupMismatch"])


def test_a_retriable_annotation_of_the_users_is_kept():
    result = Offline().create(member("a", annotations={keys.RETRIABLE_ANNOTATION: "true"}))

    assert result.annotations[keys.RETRIABLE_ANNOTATION] == "true"


def test_a_group_on_a_job_is_ignored_with_a_warning():
    result = Offline().create(job(labels=ours(group="run-1", group_size=2)))

    assert (read_group(result), result.reasons) == ((None, None), ["KeyIgnored"])
