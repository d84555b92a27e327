"""Any plain pods become one Workload through `group` and `group-size`."""

import pytest

from kueue_usher import keys
from tests.e2e.pod_groups import H100, PATIENCE, VALUES, Runs, add_node, is_alone, read_group
from tests.harness import ApiError, Release, eventually
from tests.harness.manifests import GKE, ours, pod


@pytest.fixture(scope="module", autouse=True)
def release(cluster):
    add_node(cluster)
    return Release(cluster, VALUES, replicas=2)


@pytest.fixture
def runs(cluster, namespace):
    return Runs(cluster, namespace)


def member(name, size=2, settings=None, **more):
    return pod(name, ours(group="run-1", group_size=size, **settings or {}), **more)


def test_pods_that_come_together_are_one_workload_until_they_are_deleted(cluster, runs):
    manifest = pod(None, annotations=ours(group="run-1", group_size=8))
    manifest["metadata"]["generateName"] = "rank-"
    pods = runs.create_together([manifest] * 8)

    assert read_group(pods) == ("run-1", 8)
    runs.assert_started(pods, workloads=[8])

    for each in pods:
        cluster.delete(each)
    with cluster.kubelet.running(runs.namespace):
        eventually(lambda: not any(cluster.list(k, runs.namespace) for k in ("Pod", "Workload")), PATIENCE)


def test_pods_of_different_shapes_share_the_firsts_settings_and_keep_their_own_placement(runs):
    driver = runs.create(member("driver", settings={"priority": "high", "max_run_time": "1h"}))
    trainer = runs.create(member("trainer", settings={"accelerator": "H100"}, gpus=8))

    assert (trainer.labels[keys.PRIORITY_LABEL], trainer.labels[keys.MAX_TIME_LABEL]) == ("high", "3600")
    assert trainer["spec"]["nodeSelector"] == {GKE: H100}
    assert "nodeSelector" not in driver["spec"]
    runs.assert_started([driver, trainer], workloads=[2])


def test_a_pod_too_many_is_refused_however_soon_it_follows(runs):
    pods = [runs.create(member(name)) for name in "ab"]

    with pytest.raises(ApiError, match="already has its 2 pods, so Kueue would delete this one"):
        runs.create(member("c"))

    extra = runs.create(member("c", settings={"on_problem": "warn"}))
    assert is_alone(extra)
    runs.assert_started([*pods, extra], workloads=[1, 2])


def test_a_failed_pod_can_be_replaced(runs):
    first, second = [runs.create(member(name)) for name in "ab"]
    runs.assert_started([first, second], workloads=[2])

    runs.fail(second)

    runs.assert_started([first, runs.create(member("c"))], workloads=[2])


@pytest.mark.real_kueue
def test_a_replacement_of_another_size_is_refused(runs):
    first, second = [runs.create(member(name, cpu=1)) for name in "ab"]
    runs.assert_started([first, second], workloads=[2])
    runs.fail(second)

    with pytest.raises(ApiError, match="no pod set of this group's Workload has these requests"):
        runs.create(member("c", cpu=2))


def test_a_pod_that_succeeded_keeps_its_place(cluster, runs):
    pods = [runs.create(member(name)) for name in "ab"]
    runs.assert_started(pods, workloads=[2])

    cluster.kubelet.set_phase(pods[1], "Succeeded")

    with pytest.raises(ApiError, match="already has its 2 pods"):
        runs.create(member("c"))


def test_a_deleted_pod_keeps_its_place_until_it_has_stopped(cluster, runs):
    pods = [runs.create(member(name)) for name in "ab"]
    runs.assert_started(pods, workloads=[2])

    cluster.delete(pods[1])
    with pytest.raises(ApiError, match="wait until b has stopped"):
        runs.create(member("c"))

    cluster.kubelet.finish_terminating(runs.namespace)
    runs.assert_started([pods[0], runs.create(member("c"))], workloads=[2])


def test_the_name_of_a_finished_run_is_refused(cluster, runs):
    pods = [runs.create(member(name)) for name in "ab"]
    runs.assert_started(pods, workloads=[2])
    for each in pods:
        cluster.kubelet.set_phase(each, "Succeeded")
    runs.finish_workload("run-1")

    with pytest.raises(ApiError, match=r"has ended.*use a new group name for each run"):
        runs.create(member("c"))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        pytest.param(member("b", size=3), "size of 2, but this pod says 3", id="another size"),
        pytest.param(
            pod("b", ours(group="run-1", group_size=2) | {keys.QUEUE_LABEL: "other"}),
            'is "other" on this pod but "main" on a',
            id="another queue",
        ),
        pytest.param(pod("b", ours(group="run-2")), "add kueue-usher.io/group-size", id="no size"),
        pytest.param(pod("b", ours(group_size=2)), "add kueue-usher.io/group beside", id="no name"),
        pytest.param(pod("b", ours(group="Run_2", group_size=2)), "lower-case", id="no name for a Workload"),
    ],
)
def test_a_pod_that_would_leave_its_group_waiting_is_refused(runs, manifest, message):
    runs.create(member("a"))

    with pytest.raises(ApiError, match=f"kueue-usher: .*{message}"):
        runs.create(manifest)
