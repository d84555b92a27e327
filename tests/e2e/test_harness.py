"""The harness behaves enough like a cluster for the other tests to mean something."""

import pytest

from tests.harness import ApiError, consistently, crds, eventually, manifests, queues

QUEUED = {"kueue.x-k8s.io/queue-name": "main"}
CONTAINER = {"name": "main", "image": "example", "resources": {"requests": {"cpu": "1"}}}
JOB_SPEC = {"template": {"spec": {"restartPolicy": "Never", "containers": [CONTAINER]}}}
JOBSET_SPEC = {"replicatedJobs": [{"name": "workers", "replicas": 2, "template": {"spec": JOB_SPEC}}]}
LWS_SPEC = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": {"spec": {"containers": [CONTAINER]}}}}


def build(api_version, kind, name, spec, labels=None):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "labels": labels},
        "spec": spec,
    }


def add_queue(cluster, namespace, **spec):
    """Add the LocalQueue `main` with 4 CPUs."""
    version = cluster.kueue.api_version
    flavor = {"name": "default", "resources": [{"name": "cpu", "nominalQuota": 4}]}
    spec |= {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}]}
    cluster.apply(build(version, "ResourceFlavor", "default", {}))
    cluster.apply(build(version, "ClusterQueue", namespace, spec))
    cluster.apply(build(version, "LocalQueue", "main", {"clusterQueue": namespace}), namespace)


def count_running(cluster, namespace):
    return len(cluster.list("Pod", namespace, fields="status.phase=Running"))


@pytest.fixture(scope="module", autouse=True)
def _node(cluster):
    cluster.kubelet.add_node("node")


def test_a_job_runs_to_completion(cluster, namespace):
    job = cluster.create(build("batch/v1", "Job", "train", JOB_SPEC), namespace)
    with cluster.kubelet.running(namespace):
        eventually(lambda: count_running(cluster, namespace) == 1)
    cluster.kubelet.set_phase(cluster.list("Pod", namespace)[0], "Succeeded")
    eventually(lambda: cluster.get(job).has_condition("Complete"))


def test_the_client_shows_warnings_and_refusals(cluster, namespace):
    pod = build("v1", "Pod", "pod", {"containers": [CONTAINER], "colour": "red"})
    assert cluster.as_user("alice").create(pod, namespace, dry_run=True).warnings == [
        'unknown field "spec.colour"'
    ]
    assert cluster.find("Pod", "pod", namespace) is None
    with pytest.raises(ApiError, match='User "alice" cannot create'):
        cluster.as_user("alice", authorized=False).create(pod, namespace)


def test_removing_a_namespace_does_not_wait_for_finalizers(cluster, namespace):
    pod = cluster.create(
        build("v1", "Pod", "pod", {"containers": [CONTAINER], "nodeName": "node"}), namespace
    )
    cluster.patch(pod, {"metadata": {"finalizers": ["example.com/keep"]}})
    cluster.remove_namespace(namespace)
    assert cluster.find(pod) is None
    assert cluster.find("Namespace", namespace) is None


def test_removing_a_namespace_leaves_no_work_in_it(cluster, namespace):
    work = [manifests.BUILDERS[kind]() for kind in ("Job", "JobSet", "RayJob", "Deployment", "StatefulSet")]
    for each in (*work, *manifests.sky_services("sky", 1), queues.local_queue()):
        cluster.create(each, namespace)
    eventually(lambda: cluster.list("Event", namespace))
    cluster.remove_namespace(namespace)
    assert [kind for kind in crds.CONTENT_KINDS if cluster.list(kind, namespace)] == []


@pytest.mark.real_kueue
@pytest.mark.parametrize(
    ("api_version", "kind", "spec", "pods"),
    [
        pytest.param("batch/v1", "Job", JOB_SPEC, 1, id="Job"),
        pytest.param(
            "jobset.x-k8s.io/v1alpha2", "JobSet", JOBSET_SPEC, 2, id="JobSet", marks=pytest.mark.real_jobset
        ),
        pytest.param(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            LWS_SPEC,
            2,
            id="LWS",
            marks=pytest.mark.real_lws,
        ),
    ],
)
def test_kueue_holds_work_until_it_has_a_queue(cluster, namespace, api_version, kind, spec, pods):
    cluster.create(build(api_version, kind, "run", spec, QUEUED), namespace)
    with cluster.kubelet.running(namespace):
        (workload,) = eventually(lambda: cluster.list("Workload", namespace))
        consistently(lambda: count_running(cluster, namespace) == 0, 1)
        add_queue(cluster, namespace)
        eventually(lambda: count_running(cluster, namespace) == pods)
    assert cluster.get(workload).has_condition("Admitted")


@pytest.mark.real_kueue
def test_multikueue_runs_a_job_on_a_second_cluster(cluster, make_cluster, namespace):
    version = cluster.kueue.api_version
    with make_cluster() as worker:
        worker.ensure_namespace(namespace)
        add_queue(worker, namespace)
        kubeconfig = {"locationType": "Secret", "location": cluster.connect_worker(worker)}
        source = {"clusterSource": {"kubeConfig": kubeconfig}}
        check = {
            "controllerName": "kueue.x-k8s.io/multikueue",
            "parameters": {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "workers"},
        }
        cluster.create(build(version, "MultiKueueCluster", "worker", source))
        cluster.create(build(version, "MultiKueueConfig", "workers", {"clusters": ["worker"]}))
        cluster.create(build(version, "AdmissionCheck", "dispatch", check))
        add_queue(cluster, namespace, admissionChecksStrategy={"admissionChecks": [{"name": "dispatch"}]})

        spec = JOB_SPEC | {"managedBy": "kueue.x-k8s.io/multikueue"}
        cluster.create(build("batch/v1", "Job", "run", spec, QUEUED), namespace)

        eventually(lambda: worker.list("Pod", namespace), 60)
        assert cluster.list("Pod", namespace) == []
