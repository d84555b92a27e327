"""The example's accelerator map, with the real scheduler on tainted nodes. Pools and racks need Kueue."""

import copy

import pytest

from bench import lookalikes
from kueue_usher import keys
from tests.chart.rendering import EXAMPLES
from tests.e2e.scheduling import (
    LEVELS,
    RACK,
    add_gpu_nodes,
    list_annotations,
    list_racks,
    list_selectors,
    wait_for_nodes,
    wait_for_queues,
    wait_for_refusal,
    wait_until_idle,
)
from tests.harness import ApiError, Release
from tests.harness.manifests import (
    GKE,
    GPU,
    job,
    jobset,
    lws,
    ours,
    pod,
    require,
    sky_pod,
    sky_services,
    template,
)

H100, A100 = "nvidia-h100-80gb", "nvidia-tesla-a100"
H100_POOLS = ("reserved", "spot")
FLYTE_KEY = "k8s.amazonaws.com/accelerator"
MORE_ACCELERATORS = {
    "A100-80GB": {"nodeLabels": {"gpu.nvidia.com/class": "A100_NVLINK_80GB"}, "priority": "high"},
    "MI300X": {
        "resource": "amd.com/gpu",
        "nodeLabels": {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"},
    },
    "v5e": {
        "resource": "google.com/tpu",
        "nodeLabels": {"cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice"},
    },
}

with_topology = pytest.mark.parametrize("levels", ["topology"], indirect=True, scope="module")


@pytest.fixture(scope="module", params=["flat", "topology"])
def levels(request):
    return LEVELS if request.param == "topology" else []


@pytest.fixture(scope="module", autouse=True)
def release(cluster, levels):
    values = copy.deepcopy(EXAMPLES["teams"])
    values["kueue"]["topologyLevels"] = levels
    cluster.kubelet.add_node("cpu-0", capacity={"cpu": 2000})
    add_gpu_nodes(cluster, {"reserved-a": 2, "reserved-b": 6}, {GKE: H100, "pool": "h100-reserved"})
    add_gpu_nodes(cluster, {"spot": 4}, {GKE: H100, "pool": "h100-spot"})
    add_gpu_nodes(cluster, {"a100": 1}, {GKE: A100})
    for name, entry in MORE_ACCELERATORS.items():
        resource = entry.get("resource", GPU)
        tolerations = [{"key": resource, "operator": "Exists"}]
        values["policy"]["accelerators"][name] = entry | {"quota": 8, "tolerations": tolerations}
        add_gpu_nodes(cluster, {name.lower(): 1}, entry["nodeLabels"], resource=resource)
    values["policy"]["rules"].append({"match": {"namespaces": "*-racked"}, "topology": "rack"})
    release = Release(cluster, values)
    wait_for_queues(cluster)
    yield release
    cluster.reset()


@pytest.fixture(autouse=True)
def _start_idle(cluster, release):
    wait_until_idle(cluster)


def h100_job(name, count, **more):
    return job(name, ours(accelerator="H100"), count=count, gpus=8, **more)


def run(cluster, namespace, manifest, count=1):
    """Create a Job, and return the racks that its pods land in."""
    created = cluster.create(manifest, namespace)
    return list_racks(wait_for_nodes(cluster, namespace, count, f"job-name={created.name}"))


@pytest.mark.real_kueue
@pytest.mark.parametrize(
    ("sample", "pods", "where"),
    [
        ("skypilot-1-node", 1, "cpu"),
        ("skypilot-2-nodes-queue-label", 2, "cpu"),
        ("skypilot-native-kueue", 2, "cpu"),
        ("skypilot-4-nodes-h100", 4, "reserved"),
        ("metaflow-job", 1, "a100"),
        pytest.param("metaflow-jobset", 4, ("a100", "reserved"), marks=pytest.mark.real_jobset),
        ("argo-metaflow-step-pod", 1, "a100"),
        ("flyte-task-pod-a100", 1, "a100-0"),
    ],
)
def test_a_recorded_sample_is_admitted_and_scheduled(cluster, namespace, samples, sample, pods, where):
    # What two of the samples name.
    kueue = {"apiVersion": cluster.kueue.api_version}
    cluster.apply(kueue | {"kind": "WorkloadPriorityClass", "metadata": {"name": "low-priority"}, "value": 1})
    queue = {"kind": "LocalQueue", "metadata": {"name": "user-queue"}, "spec": {"clusterQueue": "shared"}}
    cluster.create(kueue | queue, namespace)
    for manifest in samples(sample)["items"]:
        cluster.create(manifest, namespace)
    with cluster.kubelet.running(namespace):  # A JobSet's workers start once its control pod is ready.
        nodes = wait_for_nodes(cluster, namespace, pods)
    assert all(node.startswith(where) for node in nodes.values()), nodes
    (workload,) = cluster.list("Workload", namespace)
    assert workload.has_condition("Admitted")


@pytest.mark.parametrize(
    ("build", "where"),
    [(lookalikes.build_skypilot_pod, H100_POOLS), (lookalikes.build_flyte_pod, "a100-0")],
    ids=["skypilot", "flyte"],
)
def test_a_look_alike_of_a_submitters_pod_is_scheduled(cluster, namespace, build, where):
    manifest = build()
    if launch := manifest["metadata"]["labels"].get(keys.SKYPILOT_CLUSTER_LABEL):
        for service in sky_services(launch, 1):
            cluster.create(service, namespace)
    created = cluster.create(manifest, namespace)
    assert created.labels[keys.QUEUE_LABEL] == "main"
    assert wait_for_nodes(cluster, namespace, 1)[created.name].startswith(where)


@pytest.mark.real_kueue
def test_h100_work_takes_the_reserved_pool_and_then_spot(cluster, namespace):
    assert run(cluster, namespace, h100_job("first", 8), 8) == {"reserved-a", "reserved-b"}
    assert run(cluster, namespace, h100_job("second", 1)) == {"spot"}


@pytest.mark.real_kueue
def test_with_the_cpu_quota_full_cpu_work_waits_and_gpu_work_does_not(cluster, make_namespace):
    namespace = make_namespace("vision-{}")
    assert run(cluster, namespace, job("all", cpu=500)) == {"cpu"}
    late = cluster.create(job("late"), namespace)
    wait_for_refusal(cluster, namespace, "insufficient unused quota for cpu")
    assert run(cluster, namespace, h100_job("gpu", 1)) <= {"reserved-a", "reserved-b"}
    assert cluster.get(late)["spec"]["suspend"]


@pytest.mark.real_kueue
def test_a_team_borrows_idle_gpus_and_their_owner_gets_them_back(cluster, make_namespace):
    other, vision = make_namespace(), make_namespace("vision-{}")
    run(cluster, other, h100_job("borrower", 8), 8)
    with cluster.kubelet.running():
        assert run(cluster, vision, h100_job("owner", 6), 6) <= {"reserved-a", "reserved-b"}
    assert cluster.get("Job", "borrower", other)["spec"]["suspend"]


@pytest.mark.parametrize(
    ("pods", "node"),
    [
        pytest.param({"labels": ours(accelerator="Hopper"), "gpus": 1}, "reserved", id="alias"),
        pytest.param({"annotations": ours(accelerator="a100-80gb"), "gpus": 1}, "a100-80gb-0", id="any-case"),
        pytest.param({"nodeSelector": {GKE: A100}, "gpus": 1}, "a100-0", id="selector"),
        pytest.param({"affinity": require({GKE: H100}), "gpus": 1}, "reserved", id="affinity"),
        pytest.param({"affinity": require({FLYTE_KEY: "h100"}), "gpus": 1}, "reserved", id="replaced-key"),
        pytest.param({"nodeSelector": {GKE: H100, "pool": "h100-spot"}, "gpus": 1}, "spot", id="own-pool"),
        pytest.param(
            {"labels": ours(accelerator="mi300x"), "requests": {"amd.com/gpu": "8"}}, "mi300x", id="amd"
        ),
        pytest.param({"requests": {"google.com/tpu": "4"}}, "v5e", id="tpu-with-no-type"),
    ],
)
def test_pods_land_on_their_accelerator(cluster, namespace, pods, node):
    assert cluster.create(pod(**pods), namespace).labels[keys.QUEUE_LABEL] == "main"
    landed = wait_for_nodes(cluster, namespace, 1)["run"]
    assert landed.startswith(H100_POOLS if node == "reserved" else node)
    if node == "reserved" and cluster.can_check("kueue"):  # It is Kueue that prefers the first pool.
        assert landed.startswith(node)


def require_but_not_80gb(labels):
    """That flavor's label has another key, so Kueue would not see that it is the wrong one."""
    affinity = require(labels)
    (term,) = affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    ((key, value),) = MORE_ACCELERATORS["A100-80GB"]["nodeLabels"].items()
    term["matchExpressions"].append({"key": key, "operator": "NotIn", "values": [value]})
    return affinity


def test_a_workload_that_accepts_several_takes_whichever_is_free(cluster, namespace):
    either = {"gpus": 8, "affinity": require({GKE: [A100, H100]})}
    spec = cluster.create(pod(**either), namespace, dry_run=True)["spec"]
    assert (spec["affinity"], spec.get("nodeSelector")) == (require_but_not_80gb({GKE: [A100, H100]}), None)
    flavors = {each["value"] for each in spec["tolerations"] if each["key"] == keys.ACCELERATOR_TAINT}
    assert flavors == {"A100", "H100"}
    if cluster.can_check("kueue"):
        assert run(cluster, namespace, job("first", **either)) == {"a100"}
        assert run(cluster, namespace, job("second", **either)) <= {"reserved-a", "reserved-b"}


def test_an_entrys_settings_apply(cluster, namespace):
    created = cluster.create(job(labels=ours(accelerator="A100-80GB"), gpus=1), namespace)
    assert created.labels[keys.PRIORITY_LABEL] == "high"


def test_replacing_a_key_keeps_the_other_terms(cluster, namespace):
    partition = {"k8s.amazonaws.com/gpu-partition-size": "2g.10gb"}
    manifest = pod(gpus=1, affinity=require({FLYTE_KEY: A100} | partition))
    created = cluster.create(manifest, namespace)
    assert created["spec"]["affinity"] == require_but_not_80gb(partition | {GKE: A100})


def test_only_the_templates_that_request_the_resource_are_steered(cluster, namespace):
    roles = {"driver": (1, template()), "worker": (1, template(gpus=8))}
    created = cluster.create(jobset(labels=ours(accelerator="A100"), roles=roles), namespace)
    assert list_selectors(created) == [{}, {GKE: A100}]
    if cluster.can_check("kueue", "jobset"):
        nodes = {name.split("-")[1]: node for name, node in wait_for_nodes(cluster, namespace, 2).items()}
        assert nodes == {"driver": "cpu-0", "worker": "a100-0"}


@pytest.mark.parametrize(
    ("pods", "words"),
    [
        pytest.param(
            {"labels": ours(accelerator="B200")}, ["not in the policy", "H100", "MI300X"], id="unknown"
        ),
        pytest.param({"nodeSelector": {FLYTE_KEY: "a100"}}, ["A100 or A100-80GB"], id="ambiguous"),
        pytest.param(
            {"labels": ours(accelerator="H100"), "nodeSelector": {GKE: A100}},
            ["contradicts", "MI300X"],
            id="contrary",
        ),
    ],
)
def test_a_doubtful_accelerator_is_refused_with_those_on_offer(cluster, namespace, pods, words):
    with pytest.raises(ApiError) as refusal:
        cluster.create(job(gpus=1, **pods), namespace)
    assert [word for word in words if word not in refusal.value.message] == [], refusal.value.message


def test_an_lws_with_a_cpu_leader_is_scheduled(cluster, namespace):
    created = cluster.create(lws(labels=ours(accelerator="H100"), size=3, leader={}, gpus=8), namespace)
    assert list_selectors(created) == [{}, {GKE: H100}]
    if cluster.can_check("kueue", "lws"):
        nodes = wait_for_nodes(cluster, namespace, 3)
        assert all(nodes[worker].startswith("reserved") for worker in ("run-0-1", "run-0-2"))


def test_cpu_work_runs_under_a_default_topology_that_its_flavor_lacks(cluster, make_namespace):
    assert run(cluster, make_namespace("racked"), job()) == {"cpu"}


def test_a_level_that_the_workload_asks_for_in_vain_is_refused(cluster, namespace):
    with pytest.raises(ApiError, match='topology "row"'):
        cluster.create(job(labels=ours(topology="row"), gpus=8), namespace)


def list_racked(kind):
    """Three H100 nodes' worth of work, which fits only in the larger of the reserved racks."""
    labels = ours(accelerator="H100", topology_mode="required")
    return {
        "job": [job(labels=labels, count=3, gpus=8)],
        "jobset": [jobset(labels=labels, roles={"a": (1, template(gpus=8)), "b": (2, template(gpus=8))})],
        "lws": [lws(labels=labels, size=3, gpus=8)],
        "lws-with-a-leader": [lws(labels=labels, size=3, leader={"gpus": 8}, gpus=8)],
        "skypilot": [*sky_services("sky", 3), *(sky_pod("sky", place, labels, gpus=8) for place in range(3))],
    }[kind]


@pytest.mark.parametrize(
    ("kind", "controllers"),
    [("job", []), ("skypilot", []), ("jobset", ["jobset"]), ("lws", ["lws"]), ("lws-with-a-leader", ["lws"])],
    ids=["job", "skypilot", "jobset", "lws", "lws-with-a-leader"],
)
@with_topology
def test_a_run_is_kept_in_one_rack(cluster, make_namespace, kind, controllers):
    namespace = make_namespace("racked")
    for manifest in list_racked(kind):
        created = cluster.create(manifest, namespace)
        if created["kind"] != "Service":
            assert set(list_annotations(created, keys.REQUIRED_TOPOLOGY_ANNOTATION)) == {RACK}
    if cluster.can_check("kueue", *controllers):
        assert list_racks(wait_for_nodes(cluster, namespace, 3)) == {"reserved-b"}
        (workload,) = cluster.list("Workload", namespace)
        assert {each["topologyRequest"]["required"] for each in workload["spec"]["podSets"]} == {RACK}


@with_topology
def test_a_cpu_leader_shares_its_workers_rack(cluster, make_namespace):
    namespace = make_namespace("racked")
    created = cluster.create(lws(labels=ours(accelerator="H100"), size=4, leader={}, gpus=8), namespace)
    assert list_annotations(created, keys.PREFERRED_TOPOLOGY_ANNOTATION) == [RACK, RACK]
    assert list_annotations(created, keys.PODSET_GROUP_ANNOTATION) == ["kueue-usher"] * 2
    if cluster.can_check("kueue", "lws"):
        assert list_racks(wait_for_nodes(cluster, namespace, 4)) == {"reserved-b"}


@with_topology
def test_required_waits_where_preferred_spreads(cluster, namespace):
    def make(name, **settings):
        return job(name, ours(accelerator="H100", topology="rack", **settings), count=7, gpus=8)

    required = cluster.create(make("required", topology_mode="required"), namespace)
    preferred = cluster.create(make("preferred"), namespace, dry_run=True)
    assert list_annotations(required, keys.REQUIRED_TOPOLOGY_ANNOTATION) == [RACK]
    assert list_annotations(preferred, keys.PREFERRED_TOPOLOGY_ANNOTATION) == [RACK]
    if cluster.can_check("kueue"):
        # The two differ only in their mode, so it is the rack that keeps the first waiting.
        wait_for_refusal(cluster, namespace)
        assert run(cluster, namespace, make("preferred"), 7) == {"reserved-a", "reserved-b"}
        assert cluster.get(required)["spec"]["suspend"]
