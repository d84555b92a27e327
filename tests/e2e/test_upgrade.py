"""From the last release to the working tree and back, under steady creates and with work in every state."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from kueue_usher import keys
from kueue_usher.policy.parse import merge_values
from tests.e2e.pod_groups import H100, PATIENCE, Sky, read_group
from tests.e2e.scheduling import LEVELS, add_gpu_nodes, wait_for_nodes, wait_for_queues
from tests.e2e.submitting import QUEUE, build_values
from tests.harness import CHART, ProcessError, Release, consistently, eventually
from tests.harness.admin import USHER
from tests.harness.manifests import GKE, GPU, job, ours

NODE_TAINT = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
VALUES = build_values(
    defaults={"queue": "main", "priority": "normal", "maxRunTime": "12h"},
    accelerators={
        "H100": {"nodeLabels": {GKE: H100}, "tolerations": [NODE_TAINT], "quota": 32, "topology": "rack"}
    },
) | {"drainSeconds": 1}
VALUES["kueue"]["topologyLevels"] = LEVELS
ON_H100 = {"labels": ours(accelerator="H100"), "gpus": 8}
# A list of its own replaces ours when the manifest is applied again.
OWN_TOLERATIONS = [{"key": "example.com/maintenance", "operator": "Exists"}]


@pytest.fixture(scope="module", autouse=True)
def _nodes(cluster):
    add_gpu_nodes(cluster, {"a": 12}, {GKE: H100})  # Three times the quota.


class Work:
    """A Job and a SkyPilot cluster that fill the quota between them, and a Job that waits."""

    def __init__(self, cluster, namespace, sky_namespace):
        self.cluster, self.namespace, self.sky = cluster, namespace, Sky(cluster, sky_namespace)
        eventually(lambda: cluster.get("LocalQueue", "main", namespace))
        self.apply("running")
        self.head, self.worker = self.sky.launch(2, **ON_H100)
        self.sky.assert_started([self.head, self.worker], workloads=[2])
        wait_for_nodes(cluster, namespace, 2)
        self.added = {name: self.apply(name) for name in ("running", "waiting")}

    def apply(self, name):
        """Apply the Job's manifest, and return what must come of that each time."""
        manifest = job(name, count=2, tolerations=OWN_TOLERATIONS, **ON_H100)
        if not self.sky.has_kueue and name == "waiting":
            manifest["spec"]["suspend"] = True  # As Kueue would.
        self.cluster.kubectl("apply", "-n", self.namespace, "-f", "-", input=manifest)
        found = self.cluster.get("Job", name, self.namespace)
        assert NODE_TAINT in found["spec"]["template"]["spec"]["tolerations"]
        return found.labels, found.annotations[keys.DECISION_ANNOTATION], found["spec"]["template"]

    def check_applying_again(self):
        assert {name: self.apply(name) for name in self.added} == self.added

    def check_replacing_the_worker(self):
        self.sky.remove(self.worker)
        (new,) = self.sky.make_pods([1], **ON_H100)
        assert read_group([self.head, new])[1] == 2
        assert new.labels == self.worker.labels
        for field in ("tolerations", "nodeSelector", "affinity"):
            assert new["spec"].get(field) == self.worker["spec"].get(field)
        self.sky.assert_started([self.head, new], workloads=[2])


@contextmanager
def creating(cluster, namespace):
    """Keep creating Jobs. One that is refused or gets no queue fails the test."""
    done = threading.Event()

    def keep_creating():
        queues = []
        while not done.wait(0.1):
            queues.append(cluster.create(job(), namespace, dry_run=True).labels.get(QUEUE))
        return queues

    with ThreadPoolExecutor(1) as thread:
        queues = thread.submit(keep_creating)
        try:
            yield
        finally:
            done.set()
    assert set(queues.result()) == {"main"}


def walk_there_and_back(release, released, helm=4):
    """Yield in each state that the changelog's upgrade and way back pass through."""
    cluster = release.cluster
    for _ in range(2):  # A second try, while the old replicas still run, must not cut them off.
        release.upgrade(VALUES, chart=CHART, roll=False)
        assert (release.path, "run this upgrade again" in release.notes) == ("/mutate", True)
        eventually(lambda: release.find("Deployment")["status"]["replicas"] > 2)
    yield "old replicas, new chart"
    release.roll(command=[cluster.program])
    yield "new replicas, new chart"
    for each in cluster.list(
        "ReplicaSet", release.namespace
    ):  # No pod runs here, so end the rollout by hand.
        if each.annotations["deployment.kubernetes.io/revision"] == "1":
            cluster.delete(each)
    eventually(lambda: (it := release.find("Deployment")["status"])["replicas"] == it["updatedReplicas"])
    release.upgrade(VALUES)
    eventually(lambda: all(release.post({}, "/mutate", each)[0] == 404 for each in release.replicas), 60)
    yield "new replicas, secret path"
    release.rollback("1", *["--force-conflicts"] * (helm == 4), roll=False)
    restarted = release.replicas[0]
    restarted.stop()
    restarted.start().wait_ready()
    yield "new replicas, old chart"
    release.roll(command=released.command)
    yield "old replicas, old chart"


def read_lasting(release, namespace):
    """Return the CA, and the objects that quota is counted on. One that is made anew starts from nothing."""
    cluster = release.cluster
    kinds = {"ClusterQueue": None, "ResourceFlavor": None, "Topology": None, "LocalQueue": namespace}
    webhooks = release.find("MutatingWebhookConfiguration")["webhooks"]
    return {
        "trusted": {each["clientConfig"]["caBundle"] for each in webhooks[:2]},
        "secret": release.find("Secret")["data"],
        "quota": cluster.get("ClusterQueue", "shared")["spec"]["resourceGroups"],
        "objects": {
            (kind, each.name, each["metadata"]["uid"], each["spec"].get("topologyName"))
            for kind, where in kinds.items()
            for each in cluster.list(kind, where)
        },
    }


@pytest.mark.parametrize("helm", [3, 4], ids=["helm-3", "helm-4"])
def test_an_upgrade_and_a_rollback_disturb_nothing(
    cluster, install, released, namespace, make_namespace, helm
):
    release = install(VALUES, replicas=2, helm=helm, chart=released.chart, command=released.command)
    work = Work(cluster, namespace, make_namespace())
    before = read_lasting(release, namespace)
    assert any(topology for *_, topology in before["objects"])

    with creating(cluster, namespace):
        for state in walk_there_and_back(release, released, helm):
            assert release.read_metric("usher_policy_valid") == 2, state
            assert read_lasting(release, namespace) == before, state
            work.check_applying_again()
            work.check_replacing_the_worker()
            fresh = Sky(cluster, make_namespace())
            assert read_group(fresh.launch(2))[1] == 2, state
            eventually(lambda fresh=fresh: cluster.get("LocalQueue", "main", fresh.namespace))
            assert [each for each in release.read_logs() if each["level"] == "error"] == [], state

    # The replicas made this one, so Helm does not know of it.
    assert cluster.get("ConfigMap", "usher-kueue-usher-policy-last-good", release.namespace)["data"]
    release.uninstall()
    eventually(
        lambda: not [each for each in cluster.list("ConfigMap", release.namespace) if "usher" in each.name],
        PATIENCE,
    )


@pytest.mark.parametrize("has_failed", [False, True], ids=["at-once", "second-try"])
def test_a_rollback_gets_past_the_entries_that_cainjector_has_applied(cluster, install, released, has_failed):
    release = install(VALUES, replicas=0, chart=released.chart)
    release.upgrade(VALUES, chart=CHART, roll=False)
    release.patch_entries("service/path", "/mutate/secret")
    ours = release.find("MutatingWebhookConfiguration")
    entries = [{"name": each["name"], "clientConfig": {"caBundle": "AAAA"}} for each in ours["webhooks"]]
    injected = ours | {"metadata": {"name": ours.name}, "webhooks": entries}
    cluster.kubectl("apply", "--server-side", "--field-manager=cainjector", "-f", "-", input=injected)
    if has_failed:
        with pytest.raises(ProcessError, match="sideEffects: Required value"):
            release.rollback("1", "--force-conflicts", roll=False)

    release.rollback("1", "--server-side=false", roll=False)

    left = release.find("MutatingWebhookConfiguration")["webhooks"]
    # After a failure Helm has forgotten the newer entries. Those fail open, or match only a replica's probe.
    assert [each["clientConfig"]["service"]["path"] for each in left[:2]] == ["/mutate"] * 2
    assert len(left) == (5 if has_failed else 2)


def test_what_the_first_release_stored_still_opens(
    cluster, install, first_release, namespace, make_namespace
):
    release = install(VALUES, chart=first_release.chart, command=first_release.command)
    work = Work(cluster, namespace, make_namespace())
    before = read_lasting(release, namespace)

    release.roll(command=(USHER,))

    release.wait_for_policy()
    assert read_lasting(release, namespace) == before
    work.check_applying_again()  # Only the decision annotation says what to restore.
    work.check_replacing_the_worker()
    new = cluster.create(job(count=2, **ON_H100), namespace, dry_run=True)
    labels, _, template = work.added["waiting"]
    assert new.labels.items() >= {each for each in labels.items() if "kueue" in each[0]}
    assert new["spec"]["template"]["spec"]["nodeSelector"] == template["spec"]["nodeSelector"]


def test_a_flavor_keeps_its_taint_if_kueue_has_frozen_it_or_the_values_say_so(make_cluster, first_release):
    cluster = make_cluster(controllers=False, real=False)
    crd = cluster.get("CustomResourceDefinition", "resourceflavors.kueue.x-k8s.io")

    def validate_flavors(*rules):
        loose = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        spec = {"properties": {"topologyName": {"type": "string"}}, "x-kubernetes-validations": rules}
        schema = {"openAPIV3Schema": loose | {"properties": {"spec": loose | spec}}}
        versions = [each | {"schema": schema} for each in crd["spec"]["versions"]]
        cluster.patch("CustomResourceDefinition", {"spec": {"versions": versions}}, crd.name)

    def is_tainted_after(values):
        release.upgrade(values, chart=CHART, roll=False)
        return any(each["spec"].get("nodeTaints") for each in cluster.list("ResourceFlavor"))

    validate_flavors({"rule": "!has(oldSelf.topologyName) || self == oldSelf"})  # As up to Kueue 0.16.
    release = Release(cluster, VALUES, replicas=0, chart=first_release.chart)
    assert is_tainted_after(VALUES)
    validate_flavors()
    assert is_tainted_after(merge_values(VALUES, {"kueue": {"flavorTaints": True}}))
    assert "flavorTaints" not in release.find_policy()["data"]["chart.yaml"]  # The release could not read it.
    assert not is_tainted_after(VALUES)


@pytest.mark.real_kueue
def test_no_quota_is_given_twice_and_nothing_is_evicted(
    cluster, install, released, namespace, make_namespace
):
    release = install(VALUES, replicas=2, chart=released.chart, command=released.command)
    wait_for_queues(cluster)
    work = Work(cluster, namespace, make_namespace())
    eventually(lambda: len(cluster.list("Workload", namespace)) == 2, PATIENCE)

    def read_admitted():
        workloads = [*cluster.list("Workload", namespace), *cluster.list("Workload", work.sky.namespace)]
        pods = cluster.list("Pod", namespace, labels="batch.kubernetes.io/job-name")
        admitted = [each for each in workloads if each.has_condition("QuotaReserved")]
        return sorted(each["metadata"]["uid"] for each in (*admitted, *pods))

    before = read_admitted()
    assert len(before) == 2 + 2
    for state in walk_there_and_back(release, released):
        work.check_replacing_the_worker()
        work.check_applying_again()
        consistently(lambda: read_admitted() == before, 1, message=state)

    # What the release labelled can still start under the new chart.
    release.upgrade(VALUES, chart=CHART, roll=False)
    cluster.kubectl("delete", "job", "running", "-n", namespace, "--wait=false")
    with cluster.kubelet.running(namespace):
        wait_for_nodes(cluster, namespace, 2, "batch.kubernetes.io/job-name=waiting")
