"""The guide's manager and worker in turn, on one API server with no Kueue: who is sent, and what arrives."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kueue_usher import keys
from tests.e2e.test_multikueue import JOB, MANAGER, WORKER
from tests.harness import Release, eventually
from tests.harness.manifests import GPU, job, jobset, lws, ours, owned_by, pod

TOO_LARGE = job(count=3, gpus=8)
REMOTE = ("remote", keys.MULTIKUEUE_CONTROLLER)


@pytest.fixture(scope="module")
def cluster(cluster, make_cluster):
    return make_cluster(controllers=False) if cluster.has_upstream else cluster


def read_route(created):
    return created.labels[keys.QUEUE_LABEL], created["spec"].get("managedBy")


class TestManager:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def release(cluster):
        release = Release(cluster, MANAGER)
        yield release
        release.discard()

    @pytest.mark.parametrize(
        ("manifest", "route"),
        [
            pytest.param(TOO_LARGE, REMOTE, id="Job"),
            pytest.param(jobset(annotations=ours(accelerator="H100"), gpus=8), REMOTE, id="JobSet"),
            pytest.param(lws(size=3, gpus=8), ("remote", None), id="LeaderWorkerSet"),
        ],
    )
    def test_what_is_too_large_is_sent(self, cluster, namespace, manifest, route):
        assert read_route(cluster.create(manifest, namespace)) == route

    def test_a_flyte_pod_is_sent_by_choice(self, cluster, namespace):
        labels = {"execution-id": "f00", "task-name": "train"} | ours(placement="remote")
        task = pod(labels=labels, owners=owned_by("flyte.lyft.com/v1alpha1", "flyteworkflow"), gpus=1)
        assert read_route(cluster.create(task, namespace)) == ("remote", None)

    def test_a_burst_fills_this_cluster_and_then_only_what_can_leave_does(self, cluster, namespace):
        def route(manifest, *, dry_run=True):
            return read_route(cluster.create(manifest, namespace, dry_run=dry_run))

        def report_worker(status):
            active = {"type": "Active", "status": status, "reason": "Test", "message": ""}
            active["lastTransitionTime"] = "2026-01-01T00:00:00Z"
            cluster.set_status("ClusterQueue", {"conditions": [active]}, "remote")

        with ThreadPoolExecutor(8) as pool:
            routes = list(pool.map(lambda _: route(JOB, dry_run=False), range(8)))
        assert sorted(routes) == [("main", None)] * 2 + [REMOTE] * 6

        # As Kueue would report it. The replica's own count of the two runs lasts only a moment.
        (group, *_) = cluster.get("ClusterQueue", "shared")["spec"]["resourceGroups"]
        full = [
            {"name": each["name"], "resources": [{"name": GPU, "total": 16}]} for each in group["flavors"]
        ]
        cluster.set_status("ClusterQueue", {"flavorsReservation": full}, "shared")
        eventually(lambda: route(job(gpus=1, imagePullSecrets=[{"name": "registry-login"}])) == REMOTE)
        assert route(job(gpus=1, volumes=[{"name": "key", "secret": {"secretName": "key"}}]))[0] == "main"
        assert route(pod(gpus=1))[0] == "main"

        report_worker("False")
        eventually(lambda: route(JOB) == ("main", None))
        report_worker("True")
        eventually(lambda: route(JOB) == REMOTE)


def test_a_worker_leaves_the_managers_copy_as_it_is(cluster, install, make_namespace):
    manager = install(MANAGER)
    original = cluster.create(TOO_LARGE, make_namespace(), dry_run=True)
    manager.uninstall()

    install(WORKER)
    namespace = make_namespace(annotations=ours(max_run_time="1h"))
    assert keys.MAX_TIME_LABEL in cluster.create(job(), namespace, dry_run=True).labels

    labels = original.labels | {keys.MULTIKUEUE_ORIGIN_LABEL: "multikueue", keys.PREBUILT_LABEL: "job-run-1"}
    copy = job(labels=labels, annotations=original.annotations, count=3, gpus=8)
    arrived = cluster.create(copy, namespace)
    assert (arrived.labels, arrived.annotations, arrived.warnings) == (labels, original.annotations, [])
    assert "tolerations" not in arrived["spec"]["template"]["spec"]
