"""The pods of Deployments and StatefulSets depend on the webhook only if it could queue them."""

import random

import pytest

from kueue_usher import keys
from kueue_usher.policy.settings import WORKLOAD_KEYS
from tests.e2e.test_chart_conditions import Probe
from tests.e2e.test_kinds import serving
from tests.harness import ApiError, Release, eventually, manifests, offline
from tests.harness.manifests import ours, owned_by, pod

CONTROLLER = "system:serviceaccount:kube-system:replicaset-controller"
ODD = "o'dd\\\"<no value>\n\xa0\x85[a]?.+\u2028"
RULES = [
    {"match": {"labels": {"app": ["train-*", "batch"]}, "kinds": "Deployment"}},
    {"match": {"annotations": {"note": ODD + "*"}}},
    {"match": {"labels": {"tier": "*"}, "submitters": ["flyte", "metaflow"]}},
    {"match": {"labels": {"tier": "gpu"}, "accelerators": "*", "submitters": "other"}},
    {"match": {"users": "b?b*", "kinds": ["StatefulSet", "Job"]}},
    {"match": {"groups": "research-*"}},
    {"match": {"priorityClassNames": "system-cluster-*"}},
    {"match": {"namespaces": "elsewhere"}},
    {"match": {"kinds": "Job"}},
]
POLICY = {
    "defaults": {"queue": "main", "enabled": True, "allowedPriorities": ["low"]},
    "rules": [
        {"match": {"labels": {"app": "web"}}, "priority": "high"},
        *({"enabled": True} | each for each in RULES),
    ],
    "accelerators": {"NPU": {"resource": "example.com/npu", "enabled": True}},
}
STRICT = POLICY | {"defaults": POLICY["defaults"] | {"allowOptOut": False}}
ENTRIES = [
    *({key: value} for key in WORKLOAD_KEYS for value in ("true", "false")),
    *(
        {key: "high"}
        for key in (keys.QUEUE_LABEL, keys.PRIORITY_LABEL, keys.MAX_TIME_LABEL, keys.GROUP_LABEL)
    ),
    *(ours(enabled=value) for value in ("false", "false", "no", "")),
    ours(enable="true"),
    {keys.SKYPILOT_CLUSTER_LABEL: "sky"},
]
LABELS = [{"app": "web"}, {"app": "train-1"}, {"tier": "gpu"}, {"tier": "gpu"}, {"execution-id": "1"}]
LABELS += [{"execution-id": "1", "node-id": "1"}, {"app.kubernetes.io/part-of": "metaflow"}]
NOTES = [{}] * 8 + [{"note": each} for each in (ODD + "\nmore", ODD[:-1], ODD + "x" * 100_000)]
REQUESTS = [{}, {"nvidia.com/gpu": "1"}, {"nvidia.com/mig-1g.5gb": "1"}, {"example.com/npu": "1"}]


@pytest.fixture(scope="module")
def quiet(make_cluster):
    return make_cluster(controllers=False, real=False)


@pytest.fixture(scope="module")
def probes(quiet):
    return {"lenient": (Probe(quiet, POLICY), POLICY), "strict": (Probe(quiet, STRICT), STRICT)}


def replica(labels=None, annotations=None, kind="ReplicaSet", version="apps/v1", **more):
    return pod(labels=labels, annotations=annotations, owners=owned_by(version, kind), **more)


def draw_case(rng):
    labels, annotations = rng.choice(LABELS) | rng.choice(LABELS), dict(rng.choice(NOTES))
    for _ in range(rng.choice([0, 0, 1, 2])):
        rng.choice([labels, annotations]).update(rng.choice(ENTRIES))
    kind, version = rng.choice(["ReplicaSet", "StatefulSet"]), rng.choice(["apps/v1"] * 20 + ["apps"])
    manifest = replica(labels, annotations, kind, version, requests=rng.choice(REQUESTS))
    if rng.random() < 0.1:
        manifest["spec"]["priorityClassName"] = rng.choice(
            ["system-cluster-critical", "system-node-critical"]
        )
    if rng.random() < 0.3:
        manifest["spec"]["initContainers"] = manifest["spec"]["containers"]
        manifest["spec"]["containers"] = [{"name": "app", "image": "app"}]
    return manifest, rng.choice([CONTROLLER] * 6 + ["b?b", "bob"]), rng.choice([()] * 9 + [("research-a",)])


@pytest.mark.parametrize("mode", ["lenient", "strict"])
def test_no_pod_is_kept_from_the_server_that_it_would_change_or_refuse(quiet, probes, mode):
    probe, policy = probes[mode]
    server, skipped, acted_on = offline.Offline(policy), 0, 0
    for seed in range(400):
        manifest, user, groups = draw_case(random.Random(seed))
        result = server.create(manifest, user=user, groups=groups)
        is_left_alone = result.allowed and not result.patch and not result.warnings
        is_sent = probe.sends_create(manifest, quiet.as_user(user, groups))
        assert is_sent or is_left_alone, seed
        skipped += not is_sent
        acted_on += not is_left_alone
    assert min(skipped, acted_on) > 50


@pytest.mark.parametrize("mode", ["lenient", "strict"])
@pytest.mark.parametrize(
    "manifest",
    [
        pytest.param(replica({"app": "web"}), id="a-rule-that-enables-nothing"),
        pytest.param(replica({"app": "batch"}, kind="StatefulSet"), id="another-kind"),
        pytest.param(replica({"tier": "gpu"}), id="no-accelerator"),
        pytest.param(replica(priorityClassName="system-node-critical"), id="another-priority-class"),
        pytest.param(replica({"app": "web"}, gpus=1), id="other-labels"),
        pytest.param(replica(None, {"note": ODD.replace("?", "x")}), id="only-a-star-is-special"),
        pytest.param(replica(ours(priority="high", enabled="false")), id="keys-that-queue-nothing"),
    ],
)
def test_what_nothing_could_queue_is_not_sent(quiet, probes, mode, manifest):
    probe, _ = probes[mode]
    assert not probe.sends_create(manifest, quiet.as_user(CONTROLLER))
    assert probe.sends_create(manifest, quiet.as_user("alice")) == (mode == "strict")


@pytest.mark.parametrize("mode", ["lenient", "strict"])
def test_an_opt_out_from_a_rule_is_sent_only_to_be_refused(quiet, probes, mode):
    manifest = replica({"app": "batch"} | ours(enabled="false"))
    assert probes[mode][0].sends_create(manifest, quiet.as_user(CONTROLLER)) == (mode == "strict")


def test_a_claim_may_be_for_an_accelerator_that_only_kueue_maps(quiet, probes):
    manifest = replica({"tier": "gpu"}, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    assert probes["lenient"][0].sends_create(manifest, quiet.as_user(CONTROLLER))


@pytest.mark.parametrize(("count", "sent"), [(150, False), (1000, True)])
def test_many_rules_stay_within_the_api_servers_limits(quiet, count, sent):
    rules = [{"enabled": True, "match": {"annotations": {"note": f"*-{each}"}}} for each in range(count)]
    assert Probe(quiet, {"rules": rules}).sends_create(replica(None, {"note": "x" * 256})) == sent


def test_a_drain_with_no_replica_loses_no_serving_pod(cluster, namespace):
    def list_serving(node):
        pods = cluster.list("Pod", namespace, fields=f"spec.nodeName={node},status.phase=Running")
        return sorted(each.labels["app"] for each in pods)

    def is_refused():
        try:
            cluster.create(manifests.pod(), namespace, dry_run=True)
        except ApiError as error:
            return "failed calling webhook" in error.message
        return False

    cluster.kubelet.add_node("old", capacity={manifests.GPU: 1})
    model = serving("Deployment", {"app": "web"})
    model["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {manifests.GPU: "1"}
    cluster.create(model, namespace)
    Release(cluster, {"policy": STRICT}, replicas=0)
    eventually(is_refused)
    with cluster.kubelet.running(namespace):
        cluster.create(serving("StatefulSet", {"app": "db"}), namespace)
        eventually(lambda: list_serving("old") == ["db", "web"], 90)
        image = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "app:2"}]
        cluster.as_user("dev").patch("Deployment", image, "web", namespace, dry_run=True)
        cluster.kubelet.add_node("new", capacity={manifests.GPU: 1})
        cluster.kubectl("drain", "old", "--pod-selector=app in (web, db)", "--timeout=90s")
        eventually(lambda: list_serving("new") == ["db", "web"], 90)
