"""A SkyPilot cluster's whole life, on two replicas. With the real Kueue, also what comes of each step."""

import time
from collections import Counter

import pytest

from kueue_usher import keys
from tests.e2e.pod_groups import H100, PATIENCE, VALUES, Sky, add_node, is_alone, read_group
from tests.harness import ApiError, Release, eventually
from tests.harness.manifests import GKE, ours, pod, require, sky_pod

ON_H100 = {"gpus": 8, "affinity": require({GKE: H100})}
WARN = ours(on_problem="warn")


@pytest.fixture(scope="module", autouse=True)
def release(cluster):
    add_node(cluster)
    return Release(cluster, VALUES, replicas=2)


@pytest.fixture
def sky(cluster, namespace):
    return Sky(cluster, namespace)


def as_native(size):
    """What SkyPilot writes when it is given `kubernetes.kueue.local_queue_name`."""
    return {
        "labels": {keys.QUEUE_LABEL: "other", keys.GROUP_LABEL: Sky.name},
        "annotations": {keys.GROUP_COUNT_ANNOTATION: str(size), keys.RETRIABLE_ANNOTATION: "false"},
    }


def test_a_launch_is_one_workload_until_it_is_taken_down(cluster, sky):
    _, head_service, *_ = sky.make_services(4)
    pods = sky.make_pods([3, 2, 1, 0], **ON_H100)

    assert read_group(pods) == (f"{sky.name}-{head_service['metadata']['uid'][:8]}", 4)
    for each in pods:
        assert (each.labels[keys.QUEUE_LABEL], each.labels[keys.PRIORITY_LABEL]) == ("main", "normal")
        assert each.annotations[keys.RETRIABLE_ANNOTATION] == "false"
        assert each.warnings == []
    sky.assert_started(pods, workloads=[4])

    sky.down()
    with cluster.kubelet.running(sky.namespace):
        eventually(lambda: not any(cluster.list(k, sky.namespace) for k in ("Pod", "Workload")), PATIENCE)


@pytest.mark.real_kueue
def test_with_room_for_three_nodes_none_of_four_starts(cluster, sky):
    rival = sky.create(pod("rival", **ON_H100))
    sky.assert_started([rival], workloads=[1])

    pods = sky.launch(4, **ON_H100)
    sky.assert_waiting(pods)

    cluster.kubelet.set_phase(rival, "Succeeded")
    sky.assert_started(pods, workloads=[4])


def test_a_launch_beyond_the_whole_quota_is_refused_though_each_pod_fits(sky):
    with pytest.raises(ApiError, match=r"kueue-usher: .*\b40\b"):
        sky.launch(5, **ON_H100)
    assert sky.cluster.list("Pod", sky.namespace) == []


def test_a_single_node_is_a_plain_pod(sky):
    (head,) = sky.launch(1)

    assert is_alone(head)
    assert head.warnings == []
    sky.assert_started([head], workloads=[1])


def test_kueue_labels_from_the_task_are_kept_and_the_group_is_added(sky):
    pods = sky.launch(2, labels={keys.QUEUE_LABEL: "other", keys.PRIORITY_LABEL: "high"})

    assert {(each.labels[keys.QUEUE_LABEL], each.labels[keys.PRIORITY_LABEL]) for each in pods} == {
        ("other", "high")
    }
    assert read_group(pods)[1] == 2
    sky.assert_started(pods, workloads=[2])


def test_both_replicas_give_one_answer(release, sky):
    sky.make_services(16)
    pods = [sky_pod(sky.name, place, **ON_H100 | {"gpus": 1}) for place in range(16)]
    before = [replica.read_metric("usher_reviews_total") for replica in release.replicas]
    answers = []

    def have_both_answered():
        # Dry runs leave no sibling to copy from, so each replica has to work the answer out.
        answers.extend(sky.create_together(pods, lambda each: sky.create(each, dry_run=True)))
        now = [replica.read_metric("usher_reviews_total") for replica in release.replicas]
        return all(new > old for old, new in zip(before, now, strict=True))

    eventually(have_both_answered, PATIENCE)
    assert read_group(answers)[1] == 16
    assert len({each.annotations[keys.DECISION_ANNOTATION] for each in answers}) == 1


def test_a_large_launch_is_read_at_most_once_a_second_by_each_replica(release, sky):
    sky.make_services(128)
    started = time.monotonic()
    pods = sky.make_pods(range(128))
    seconds = time.monotonic() - started

    reads = Counter(
        (each.resource, "resourceVersion=0" in each.uri)
        for each in release.read_requests()
        if each.namespace == sky.namespace and each.resource in ("services", "pods", "workloads")
    )
    print(f"{dict(reads)} in {seconds:.1f} s")
    assert read_group(pods)[1] == 128
    assert 1 <= max(reads.values()) <= len(release.replicas) * (int(seconds) + 1)


def test_each_relaunch_at_once_is_a_new_group_of_its_own_size(sky):
    names = set()
    for nodes in (4, 2, 3, 4, 4):
        sky.down()
        pods = sky.launch(nodes)
        name, size = read_group(pods)
        assert size == nodes
        names.add(name)

    assert len(names) == 5
    with sky.cluster.kubelet.running(sky.namespace):
        sky.assert_started(pods, workloads=[4])


def test_a_relaunch_gets_the_quota_of_the_running_cluster_that_it_replaces(sky):
    first = sky.launch(4, **ON_H100)
    sky.assert_started(first, workloads=[4])

    sky.down()
    second = sky.launch(4, **ON_H100)

    assert read_group(second) != read_group(first)
    sky.assert_started(second, workloads=[4])


@pytest.mark.parametrize("place", [0, 2], ids=["head", "worker"])
def test_a_replacement_takes_its_place_in_the_group(sky, place):
    pods = sky.launch(3, **ON_H100)
    sky.assert_started(pods, workloads=[3])

    sky.fail(pods[place])
    sky.remove(pods[place])
    (pods[place],) = sky.make_pods([place], **ON_H100)

    assert read_group(pods)[1] == 3
    assert pods[place].warnings == []
    sky.assert_started(pods, workloads=[3])


def test_after_a_resize_up_the_new_pods_are_queued_alone(sky):
    old = sky.launch(2)
    sky.assert_started(old, workloads=[2])

    new = sky.make_pods([2, 3])

    assert all(is_alone(each) and "queued one by one" in each.warnings[0] for each in new)
    assert "was queued as a group of 2" in sky.wait_for_event("QueuedAlone")
    sky.assert_started(old + new, workloads=[1, 1, 2])


def test_after_a_resize_down_the_new_workers_join_with_a_warning(sky):
    head, *workers = sky.launch(4)
    sky.assert_started([head, *workers], workloads=[4])

    sky.delete_services([1, 2, 3])
    sky.remove(*workers)
    (worker,) = sky.make_pods([1])

    assert read_group([head, worker])[1] == 4
    assert "keeps quota for 4 pods" in sky.wait_for_event("GroupMismatch")
    sky.assert_started([head, worker], workloads=[4])


def test_leftover_services_of_a_smaller_launch_leave_no_pod_to_be_deleted(sky):
    sky.make_services(2)
    beyond = sky.make_pods([3])  # Even when it comes first.
    pods = sky.make_pods([0, 1, 2])

    assert read_group(pods[:2])[1] == 2
    assert all(is_alone(each) and each.warnings for each in (pods[2], *beyond))
    sky.assert_started(pods + beyond, workloads=[1, 1, 2])


def test_fresh_leftover_services_of_a_larger_launch_cannot_be_told_from_its_own(sky):
    sky.make_services(4)

    assert read_group(sky.make_pods([0, 1]))[1] == 4


@pytest.mark.parametrize(
    ("lost", "named"), [([0, 1, 2], "head"), ([0], "head"), ([1], "worker1")], ids=["all", "head", "gap"]
)
def test_a_launch_that_lacks_services_is_refused_and_the_next_is_right(sky, lost, named):
    sky.make_services(3)
    sky.delete_services(lost)

    with pytest.raises(ApiError, match=f"kueue-usher: cannot tell the size .*{sky.name}-{named} does not"):
        sky.make_pods(range(3))
    assert "launch again" in sky.wait_for_event("GroupSizeUnknown")

    sky.down()
    assert read_group(sky.launch(3))[1] == 3


def test_under_warn_pods_of_unknown_size_are_queued_one_by_one(sky):
    pods = sky.make_pods(range(3), labels=WARN)

    assert all(is_alone(each) and each.warnings for each in pods)
    assert "cannot tell the size" in sky.wait_for_event("GroupSizeUnknown")
    sky.assert_started(pods, workloads=[1, 1, 1])


@pytest.mark.parametrize("added", [[], [2]], ids=["as launched", "beside a pod of a resize"])
def test_a_group_whose_pods_have_all_failed_takes_no_more(sky, added):
    pods = sky.launch(2)
    alone = sky.make_pods(added)
    sky.assert_started(pods + alone, workloads=[2] + [1] * len(added))
    sky.outlast_sharing()
    sky.fail(*pods)
    sky.finish_workload(read_group(pods)[0])
    sky.remove(pods[0])  # The other still holds the Workload.

    with pytest.raises(ApiError, match=r"kueue-usher: the Workload of .* has ended.*launch again"):
        sky.make_pods([0])

    (head,) = sky.make_pods([0], labels=WARN)
    assert is_alone(head)
    sky.assert_started([head], workloads=[1] + [1] * len(added))


def test_skypilots_own_group_is_kept_and_a_replacement_joins_it(sky):
    pods = sky.launch(2, **as_native(2))
    assert read_group(pods) == (sky.name, 2)
    assert {(each.labels[keys.QUEUE_LABEL], each.labels[keys.PRIORITY_LABEL]) for each in pods} == {
        ("other", "normal")
    }
    sky.assert_started(pods, workloads=[2])

    sky.remove(pods[1])
    pods[1:] = sky.make_pods([1], **as_native(2))
    sky.assert_started(pods, workloads=[2])


def test_skypilots_own_group_may_shrink_but_not_grow(sky):
    head, *workers = sky.launch(3, **as_native(3))
    sky.assert_started([head, *workers], workloads=[3])
    sky.outlast_sharing()

    with pytest.raises(ApiError, match="running with a size of 3, but this pod says 4"):
        sky.make_pods([3], **as_native(4))

    sky.remove(*workers)
    (worker,) = sky.make_pods([1], **as_native(2))
    assert "seems to have shrunk" in worker.warnings[0]
    sky.assert_started([head, worker], workloads=[3])


@pytest.mark.real_kueue
def test_skypilots_own_group_name_is_not_reused_while_its_workload_lingers(cluster, sky):
    sky.assert_started(sky.launch(2, **as_native(2)), workloads=[2])

    sky.down()
    with pytest.raises(ApiError, match="has ended"):
        sky.launch(2, **as_native(2))

    sky.down()
    with cluster.kubelet.running(sky.namespace):
        eventually(lambda: not cluster.list("Workload", sky.namespace), PATIENCE)
    sky.assert_started(sky.launch(2, **as_native(2)), workloads=[2])


@pytest.mark.parametrize("controller", ["jobs", "serve"])
def test_a_controller_holds_no_quota_and_the_work_that_it_starts_is_grouped(cluster, sky, controller):
    launcher = Sky(cluster, sky.namespace)
    launcher.name = f"sky-{controller}-controller-1a2b3c4d-1a2b3c4d"
    (head,) = launcher.launch(1)
    assert keys.QUEUE_LABEL not in head.labels
    assert keys.DECISION_ANNOTATION not in head.annotations

    pods = sky.launch(2, annotations={"skypilot-managed-job-id": "7", "skypilot-managed-job-name": "train"})

    assert read_group(pods)[1] == 2
    sky.assert_started([head, *pods], workloads=[2])
