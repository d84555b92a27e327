"""Applying the original manifest again succeeds, and keeps all that was added."""

import copy
import json

import pytest

from kueue_usher import keys
from tests.e2e.scheduling import LEVELS, RACK, add_gpu_nodes
from tests.e2e.submitting import (
    PRIORITY,
    QUEUE,
    build_values,
    is_untouched,
    list_warnings,
    wait_for_admission,
)
from tests.harness import eventually
from tests.harness.manifests import BUILDERS, GKE, GPU, job, lws, ours, pod, require

FLYTE_KEY = "k8s.amazonaws.com/accelerator"
NODES = {GKE: "nvidia-h100-80gb", "pool": "reserved", "disk": "ssd"}
H100 = {
    "nodeLabels": {GKE: NODES[GKE]},
    "tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}],
    "pools": [{"name": "reserved", "nodeLabels": {"pool": "reserved"}, "quota": 1000}],
    "topology": "rack",
}
VALUES = build_values(
    defaults={"queue": "main", "priority": "normal", "maxRunTime": "12h"},
    accelerators={"H100": H100},
    replaceLabels=[FLYTE_KEY],
)
VALUES["kueue"]["topologyLevels"] = LEVELS

OWN = [{"key": "example.com/maintenance", "operator": "Exists"}]
SHAPES = {
    "by-key": {"labels": ours(accelerator="H100")},
    "own-tolerations": {"labels": ours(accelerator="H100"), "tolerations": OWN},
    "own-selector": {"labels": ours(accelerator="H100"), "nodeSelector": {"disk": "ssd"}},
    "replaced-selector": {"nodeSelector": {FLYTE_KEY: "nvidia-h100"}},
    "replaced-affinity": {"affinity": require({FLYTE_KEY: "nvidia-h100", "disk": "ssd"})},
    "replaced-affinity-own-tolerations": {
        "affinity": require({FLYTE_KEY: "nvidia-h100"}),
        "tolerations": OWN,
    },
}
TOOLS = {"kubectl-apply": ["apply"], "server-side": ["apply", "--server-side"]}
# Kueue owns the fields that it changed to start an object. A GitOps tool takes them over, as this does.
FORCE = {"waiting": [], "admitted": ["--force-conflicts"]}


@pytest.fixture(scope="module", autouse=True)
def _nodes(cluster, release):
    add_gpu_nodes(cluster, {"a": 24}, NODES)


@pytest.fixture(params=["waiting", pytest.param("admitted", marks=pytest.mark.real_kueue)])
def state(request, cluster, namespace):
    """Work waits in a LocalQueue that is on hold."""
    queue = eventually(lambda: cluster.get("LocalQueue", "main", namespace))
    if request.param == "waiting":
        cluster.patch(queue, {"spec": {"stopPolicy": "Hold"}})
        if cluster.kueue.controller:
            eventually(lambda: "Stopped" in str(cluster.get(queue).get("status")))
    return request.param


def build_all(cluster, kinds):
    """Every shape of each kind, to be sent together."""
    manifests = [
        BUILDERS[kind](name=f"{kind.lower()}-{name}"[:40].strip("-"), gpus=1, **copy.deepcopy(shape))
        for kind in kinds
        for name, shape in SHAPES.items()
    ]
    for each in manifests:
        if each["kind"] == "Job" and not cluster.kueue.controller:
            each["spec"]["suspend"] = True  # As Kueue would.
        # JobSet defaults this only on creation, so without it kubectl apply fails with or without us.
        for replicated in each["spec"].get("replicatedJobs", ()):
            replicated["template"]["spec"]["completionMode"] = "Indexed"
    return manifests


def send(cluster, namespace, manifests, *command):
    """`kubectl replace` reads and then writes, and must be run again if a controller writes between."""

    def attempt():
        done = cluster.kubectl(*command, "-n", namespace, "-f", "-", input=as_list(manifests), check=False)
        return "the object has been modified" not in done.stderr and done

    done = eventually(attempt)
    assert not done.returncode, done.stderr


def as_list(manifests):
    return {"apiVersion": "v1", "kind": "List", "items": manifests}


def read_settled(cluster, namespace, manifests, state):
    """Return what an update has to keep, by name, once Kueue has done with the objects."""
    if state == "admitted":
        wait_for_admission(cluster, namespace, len(manifests))

    def read(manifest):
        found = cluster.get(manifest["kind"], manifest["metadata"]["name"], namespace)
        spec = found["spec"]
        if state == "admitted":
            assert not spec.get("runPolicy", spec).get("suspend")
            assert found["kind"] != "Pod" or spec.get("nodeName")
        assert found.labels[QUEUE] == "main"
        assert RACK in json.dumps([found.annotations, spec])
        annotations = {key: value for key, value in found.annotations.items() if key.startswith("kueue")}
        # Kueue's webhook writes out some fields that were absent, with no value.
        spec = json.loads(json.dumps(spec), object_hook=lambda fields: {k: v for k, v in fields.items() if v})
        return {"labels": found.labels, "annotations": annotations, "spec": spec}

    return {each["metadata"]["name"]: eventually(lambda each=each: read(each), 60) for each in manifests}


@pytest.mark.parametrize("tool", TOOLS)
def test_applying_again_changes_nothing(cluster, namespace, tool, state):
    manifests = build_all(cluster, ["Pod", "Job", "JobSet", "LeaderWorkerSet", "PyTorchJob", "RayJob"])
    send(cluster, namespace, manifests, *TOOLS[tool])
    before = read_settled(cluster, namespace, manifests, state)
    assert FLYTE_KEY not in json.dumps([each["spec"] for each in before.values()])
    send(cluster, namespace, manifests, *TOOLS[tool], *(FORCE[state] if tool == "server-side" else ()))
    assert read_settled(cluster, namespace, manifests, state) == before


@pytest.mark.parametrize("version", [3, 4], ids=["helm-3", "helm-4"])
def test_a_helm_upgrade_changes_nothing(cluster, namespace, tmp_path, version, state):
    flags = FORCE[state] if version == 4 else []
    manifests = build_all(cluster, ["Job", "JobSet", "LeaderWorkerSet"])
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: runs, version: 1.0.0}")
    (tmp_path / "templates").mkdir()
    for each in manifests:
        (tmp_path / "templates" / f"{each['metadata']['name']}.yaml").write_text(json.dumps(each))
    cluster.helm("install", "runs", tmp_path, "-n", namespace, version=version)
    before = read_settled(cluster, namespace, manifests, state)
    cluster.helm("upgrade", "runs", tmp_path, "-n", namespace, *flags, version=version)
    assert read_settled(cluster, namespace, manifests, state) == before


def test_an_lws_can_be_replaced_by_its_original(cluster, namespace, state):
    manifests = build_all(cluster, ["LeaderWorkerSet"])
    manifests.append(lws("cpu-leader", ours(accelerator="H100"), leader={}, gpus=1))
    send(cluster, namespace, manifests, "create")
    before = read_settled(cluster, namespace, manifests, state)
    send(cluster, namespace, manifests, "replace")
    assert read_settled(cluster, namespace, manifests, state) == before


def test_nothing_is_decided_anew(cluster, namespace):
    made = cluster.create(lws(), namespace)
    cluster.patch("Namespace", {"metadata": {"annotations": ours(priority="high")}}, namespace)
    eventually(lambda: cluster.create(lws("later"), namespace, dry_run=True).labels[PRIORITY] == "high")
    send(cluster, namespace, [lws()], "replace")
    assert cluster.get(made).labels == made.labels


def test_a_key_changed_later_has_no_effect_and_says_so(cluster, namespace):
    made = cluster.create(job(), namespace)
    changed = cluster.patch(made, {"metadata": {"labels": ours(max_run_time="1h")}})
    assert changed.labels[keys.MAX_TIME_LABEL] == "43200"
    assert "is read only at creation" in list_warnings(changed)[0]


def test_kueues_own_label_can_be_changed(cluster, namespace):
    made = cluster.create(job(), namespace)
    changed = cluster.patch(made, {"metadata": {"labels": {PRIORITY: "high"}}})
    assert (changed.labels[PRIORITY], list_warnings(changed)) == ("high", [])


def test_what_predates_the_opt_in_is_not_adopted(cluster, make_namespace):
    namespace = make_namespace(managed=False)
    manifests = [job(count=2), lws(), pod()]
    send(cluster, namespace, manifests, "apply")
    of_job = "job-name=run"
    eventually(lambda: len(cluster.list("Pod", namespace, labels=of_job)) == 2, 60)
    kept, lost = cluster.list("Pod", namespace, labels=of_job)

    cluster.patch("Namespace", {"metadata": {"labels": {keys.MANAGED_LABEL: "true"}}}, namespace)
    eventually(lambda: QUEUE in cluster.create(job("new"), namespace, dry_run=True).labels)
    for each in manifests:
        each["metadata"]["labels"] = ours(priority="high")  # So that the update reaches the webhook.
    send(cluster, namespace, manifests, "apply")
    cluster.delete(lost)

    eventually(
        lambda: (
            {each.name for each in cluster.list("Pod", namespace, labels=of_job)} - {kept.name, lost.name}
        ),
        90,
    )
    everything = [
        each for kind in ("Job", "LeaderWorkerSet", "Pod") for each in cluster.list(kind, namespace)
    ]
    assert [each.name for each in everything if not is_untouched(each)] == []
    assert cluster.get(kept)["spec"] == kept["spec"]
    assert cluster.list("Workload", namespace) == []


@pytest.mark.real_kueue
@pytest.mark.real_jobset
@pytest.mark.real_lws
def test_with_no_replica_kueue_still_starts_evicts_and_finalizes(cluster, release, namespace, request):
    queue = eventually(lambda: cluster.get("LocalQueue", "main", namespace))
    cluster.patch(queue, {"spec": {"stopPolicy": "Hold"}})
    eventually(lambda: "Stopped" in str(cluster.get(queue).get("status")))
    manifests = [
        BUILDERS[kind](name=kind.lower(), gpus=1, **SHAPES["own-tolerations"])
        for kind in ("Pod", "Job", "JobSet", "LeaderWorkerSet")
    ]
    manifests.append(job("untyped", ours(topology="none"), gpus=1))
    bare, *suspendable = [cluster.create(each, namespace) for each in manifests]
    suspendable = [each for each in suspendable if each["kind"] != "LeaderWorkerSet"]
    release.replica.kill()
    request.addfinalizer(lambda: release.replica.start().wait_ready())

    def count_bound():
        return len(cluster.list("Pod", namespace, fields="spec.nodeName!="))

    with cluster.kubelet.running(namespace):
        cluster.patch(queue, {"spec": {"stopPolicy": "None"}})
        wait_for_admission(cluster, namespace, 5)
        eventually(lambda: count_bound() == 1 + 1 + 4 + 2 + 1, 90)

        cluster.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
        eventually(lambda: not cluster.find(bare), 90, message="the evicted pod is not finalized")
        for each in suspendable:
            eventually(lambda each=each: cluster.get(each)["spec"] == each["spec"], 90)
        eventually(lambda: count_bound() == 0, 90)

        cluster.patch(queue, {"spec": {"stopPolicy": "None"}})
        eventually(lambda: count_bound() == 1 + 4 + 2 + 1, 120)
