"""Routing between a local queue and MultiKueue's. No Kueue runs, so a status says what a test wrote."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kueue_usher import keys
from tests.harness import ApiError, eventually
from tests.harness.manifests import GPU, job, jobset, lws, ours, pod, sky_pod, sky_services
from tests.harness.queues import cluster_queue, flavor, local_queue

VALUES = {
    "policy": {"defaults": {"queue": "main"}, "sharedWithWorkers": ["shared"]},
    "kueue": {"remote": {"workers": [{"name": "east", "kubeconfigSecret": "east"}], "quota": {GPU: 64}}},
}
LOCAL, REMOTE = ("main", None), ("remote", keys.MULTIKUEUE_CONTROLLER)


@pytest.fixture(scope="module")
def cluster(cluster, make_cluster):
    """The tests write each queue's status, which the real Kueue would overwrite."""
    return make_cluster(real=False) if cluster.has_upstream else cluster


@pytest.fixture(autouse=True)
def _local_queue(release, cluster, namespace):
    """Give each test a ClusterQueue of 4 GPUs, so that none inherits another's claims."""
    cluster.create(flavor(namespace))
    cluster.create(cluster_queue(namespace, {namespace: {GPU: 4}}))
    cluster.create(local_queue("main", namespace), namespace)


@pytest.fixture
def route(cluster, namespace):
    """Return the queue and the `managedBy` that a manifest gets."""

    def route(manifest, *, dry_run=False):
        created = cluster.create(manifest, namespace, dry_run=dry_run)
        return created.labels[keys.QUEUE_LABEL], created["spec"].get("managedBy")

    return route


@pytest.fixture
def reserve(cluster, namespace, route):
    """Report so many GPUs as reserved, and wait until the replica sees that `free` are left."""

    def reserve(count, *, free):
        usage = [{"name": namespace, "resources": [{"name": GPU, "total": count}]}]
        cluster.set_status("ClusterQueue", {"flavorsReservation": usage}, namespace)
        eventually(lambda: [route(job(gpus=n), dry_run=True) for n in (free, free + 1)] == [LOCAL, REMOTE], 5)

    return reserve


def test_a_burst_fills_the_local_queue_and_then_overflows(route):
    with ThreadPoolExecutor(6) as pool:
        routes = list(pool.map(lambda index: route(job(f"run{index}", gpus=1)), range(12)))
    assert sorted(routes) == [LOCAL] * 4 + [REMOTE] * 8


def test_a_dry_run_takes_no_room(route):
    assert [route(job(gpus=4), dry_run=True) for _ in range(3)] == [LOCAL] * 3
    assert route(job(gpus=4)) == LOCAL


def test_a_refused_run_takes_no_room(route):
    with pytest.raises(ApiError, match="is not a WorkloadPriorityClass"):
        route(job(annotations=ours(priority="absent"), gpus=4))
    assert route(job(gpus=4)) == LOCAL


def test_a_run_counts_once_when_kueue_reports_it_and_not_at_all_when_it_ends(route, reserve):
    assert route(job("first", gpus=2)) == LOCAL
    reserve(3, free=1)
    reserve(0, free=4)


def test_a_run_that_had_no_choice_takes_room_too(route):
    assert route(job("named", annotations=ours(queue="main"), gpus=2)) == LOCAL
    assert route(job("forced", annotations=ours(placement="local"), gpus=2)) == LOCAL
    assert route(job(gpus=1)) == REMOTE


def test_a_run_too_large_for_this_cluster_overflows_and_says_why(cluster, namespace):
    created = cluster.create(jobset(gpus=2), namespace)
    assert (created.labels[keys.QUEUE_LABEL], created["spec"]["managedBy"]) == REMOTE
    assert "does not fit in queue main" in created.annotations[keys.DECISION_ANNOTATION]


def test_a_run_too_large_for_both_is_refused(route):
    with pytest.raises(ApiError, match='queue "remote" can never give more than 64'):
        route(job(count=9, gpus=8))


def mount(**volume):
    return job(gpus=1, volumes=[{"name": "data", **volume}])


WHEN_FULL = {
    "a Job": (job(gpus=1), REMOTE),
    "placement local": (job(annotations=ours(placement="local"), gpus=1), LOCAL),
    "a named queue": (job(labels={keys.QUEUE_LABEL: "main"}, gpus=1), LOCAL),
    "a plain pod": (pod(gpus=1), LOCAL),
    "a plain pod, placement remote": (pod(labels=ours(placement="remote"), gpus=1), ("remote", None)),
    "a Secret": (mount(secret={"secretName": "ours"}), LOCAL),
    "a ConfigMap": (mount(configMap={"name": "ours"}), LOCAL),
    "a claim": (mount(persistentVolumeClaim={"claimName": "ours"}), LOCAL),
    "a device claim": (
        job(gpus=1, resourceClaims=[{"name": "nic", "resourceClaimTemplateName": "ours"}]),
        LOCAL,
    ),
    "a pull secret": (job(gpus=1, imagePullSecrets=[{"name": "ours"}]), LOCAL),
    "a shared Secret": (mount(secret={"secretName": "shared"}), REMOTE),
    "a shared claim": (mount(persistentVolumeClaim={"claimName": "shared"}), REMOTE),
}


@pytest.mark.parametrize(("manifest", "expected"), WHEN_FULL.values(), ids=WHEN_FULL)
def test_a_full_queue_sends_away_only_what_can_run_elsewhere(route, manifest, expected):
    assert route(job("filler", gpus=4)) == LOCAL
    assert route(manifest) == expected


@pytest.mark.parametrize(
    "asked", [ours(placement="remote"), ours(queue="remote")], ids=["placement", "queue"]
)
def test_a_job_sent_by_choice_is_handed_to_multikueue(route, asked):
    assert route(job(annotations=asked)) == REMOTE


def leave_to(controller, **settings):
    manifest = job(annotations=ours(**settings))
    manifest["spec"]["managedBy"] = controller
    return manifest


def test_a_job_that_only_multikueue_would_run_is_not_kept_here(route):
    with pytest.raises(ApiError, match="so nothing would run it"):
        route(leave_to(keys.MULTIKUEUE_CONTROLLER, queue="main"))
    assert route(leave_to(keys.MULTIKUEUE_CONTROLLER)) == REMOTE


def test_another_controllers_job_cannot_be_sent(route):
    with pytest.raises(ApiError, match="so MultiKueue would reject it"):
        route(leave_to("example.com/other", placement="remote"))


def test_an_lws_stays_if_all_of_its_replicas_fit_on_any_flavors(cluster, namespace, route):
    spare = cluster.create(flavor(f"{namespace}-spare"))
    cluster.apply(cluster_queue(namespace, {namespace: {GPU: 4}, spare.name: {GPU: 4}}))
    eventually(lambda: route(lws(replicas=2, size=2, gpus=2), dry_run=True) == LOCAL, 5)
    assert route(lws(replicas=3, size=2, gpus=2)) == ("remote", None)


def test_a_stopped_local_queue_has_no_room(cluster, namespace, route):
    cluster.patch("LocalQueue", {"spec": {"stopPolicy": "Hold"}}, "main", namespace)
    eventually(lambda: route(job(), dry_run=True) == REMOTE, 5)


def test_work_waits_here_while_the_remote_queue_is_stopped(cluster, route, reserve):
    reserve(3, free=1)
    cluster.patch("ClusterQueue", {"spec": {"stopPolicy": "Hold"}}, "remote")
    try:
        eventually(lambda: route(job(gpus=2), dry_run=True) == LOCAL, 5)
    finally:
        cluster.patch("ClusterQueue", {"spec": {"stopPolicy": "None"}}, "remote")
    reserve(3, free=1)


def test_skypilot_cannot_be_sent(cluster, namespace, route):
    for service in sky_services("train", 1):
        cluster.create(service, namespace)
    with pytest.raises(ApiError, match="where SkyPilot cannot reach them"):
        route(sky_pod("train", labels=ours(placement="remote")))
