"""Requests recorded from real submitters, replayed against the chart."""

import pytest

from kueue_usher import keys
from tests.chart.rendering import EXAMPLES
from tests.e2e.pod_groups import H100, PATIENCE, Runs, read_group
from tests.harness import ApiError, Release, eventually, queues
from tests.harness.manifests import GKE, GPU

A100 = "nvidia-tesla-a100"
FOUR_NODES = "skypilot-4-nodes-h100"
MAIN = {keys.QUEUE_LABEL: "main", keys.PRIORITY_LABEL: "normal"}
# Sample -> its queue and priority, the size of its group, and the sizes of its Workloads.
EXPECTED = {
    FOUR_NODES: (MAIN, 4, [4]),
    "skypilot-1-node": (MAIN, None, [1]),
    "skypilot-2-nodes-queue-label": (
        {keys.QUEUE_LABEL: "user-queue", keys.PRIORITY_LABEL: "low-priority"},
        2,
        [2],
    ),
    "skypilot-native-kueue": (MAIN | {keys.QUEUE_LABEL: "user-queue"}, 2, [2]),
    "skypilot-jobs-controller": ({}, None, []),
    "metaflow-job": (MAIN, None, [1]),
    "metaflow-jobset": (MAIN, None, [4]),
    "argo-metaflow-step-pod": (MAIN, None, [1]),
    "flyte-task-pod-a100": (MAIN, None, [1]),
}


@pytest.fixture(scope="module", autouse=True)
def release(samples, cluster):
    for name, labels in {"h100": {GKE: H100, "pool": "h100-reserved"}, "a100": {GKE: A100}}.items():
        cluster.kubelet.add_node(name, capacity={GPU: 64}, labels=labels)
    cluster.create(queues.priority_class("low-priority"))
    cluster.create(queues.flavor())
    cluster.create(queues.cluster_queue("three-nodes", {"plain": {GPU: "24"}}))
    return Release(cluster, EXAMPLES["teams"])


@pytest.fixture
def runs(cluster, namespace):
    cluster.create(queues.local_queue("user-queue"), namespace)
    return Runs(cluster, namespace)


def replay(runs, sample):
    """Send a sample's Services in order and then the rest together, and return the rest."""
    manifests = sample.get("items", [sample])
    for manifest in manifests:
        if manifest["kind"] == "Service":
            runs.create(manifest)
    return runs.create_together([each for each in manifests if each["kind"] != "Service"])


def use_three_nodes(cluster, make_namespace, **annotations):
    namespace = make_namespace(annotations={f"{keys.PREFIX}queue": "small"} | annotations)
    cluster.create(queues.local_queue("small", "three-nodes"), namespace)
    return Runs(cluster, namespace)


def test_every_sample_has_an_expectation(samples):
    assert {path.stem for path in samples.folder.glob("*.json")} == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_comes_back_labelled(samples, runs, name):
    labels, size, workloads = EXPECTED[name]

    created = replay(runs, samples(name))

    for each in created:
        assert {key: value for key, value in each.labels.items() if key in MAIN} == labels
        assert (keys.GROUP_LABEL in each.labels) == bool(size)
        assert (keys.DECISION_ANNOTATION in each.annotations) == bool(labels)
        assert [text for text in each.warnings if "kueue-usher" in text] == []
    if size:
        assert read_group(created)[1] == size
    if name.startswith("skypilot"):
        runs.assert_started(created, workloads)
    elif not created[0]["metadata"].get("ownerReferences") and runs.cluster.can_check("kueue"):
        # Where a pod's owner is absent, the garbage collector may come before Kueue.
        eventually(lambda: runs.list_workloads() == workloads, PATIENCE)
        eventually(
            lambda: runs.cluster.list("Workload", runs.namespace)[0].has_condition("Admitted"), PATIENCE
        )


@pytest.mark.real_kueue
def test_deleting_the_four_pods_removes_their_workload(samples, cluster, runs):
    pods = replay(runs, samples(FOUR_NODES))
    runs.assert_started(pods, workloads=[4])

    for each in pods:
        cluster.delete(each)

    with cluster.kubelet.running(runs.namespace):
        eventually(lambda: not cluster.list("Workload", runs.namespace), PATIENCE)


def test_with_quota_for_three_nodes_four_are_refused(samples, cluster, make_namespace):
    runs = use_three_nodes(cluster, make_namespace)

    with pytest.raises(ApiError, match=r"kueue-usher: .*\b32\b.*\b24\b"):
        replay(runs, samples(FOUR_NODES))

    assert cluster.list("Pod", runs.namespace) == []


@pytest.mark.real_kueue
def test_with_quota_for_three_nodes_and_only_a_warning_none_starts(samples, cluster, make_namespace):
    runs = use_three_nodes(cluster, make_namespace, **{f"{keys.PREFIX}on-problem": "warn"})

    runs.assert_waiting(replay(runs, samples(FOUR_NODES)))

    assert runs.list_workloads() == [4]
