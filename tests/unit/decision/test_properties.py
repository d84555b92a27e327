"""What holds for any object: the patch applies, it only adds, and a second pass is empty."""

import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from kueue_usher import keys
from tests.harness import manifests
from tests.harness.manifests import GKE, ours, require, sky_pod, sky_services
from tests.harness.offline import Offline

FLYTE, KARPENTER = "k8s.amazonaws.com/accelerator", "karpenter.k8s.aws/instance-gpu-name"
RACK = "example.com/rack"
TAINT = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
POLICY = {
    "defaults": {"queue": "main", "priority": "normal", "onProblem": "warn", "topology": "rack"},
    "rules": [{"match": {"kinds": "JobSet"}, "accelerator": "L4", "maxRunTime": "1h"}],
    "accelerators": {
        "H100": {"nodeLabels": {GKE: "nvidia-h100-80gb"}, "tolerations": [TAINT], "priority": "high"},
        "A100": {"nodeLabels": {"pool": "a100", "size": "40"}, "maxRunTime": "2h"},
        "A100-80GB": {"nodeLabels": {"pool": "a100", "size": "80"}},
        "L4": {"pools": [{"name": "a", "nodeLabels": {"pool": "l4"}}]},
    },
}
KUEUE = {"clusterQueues": {"shared": {}}, "topologyLevels": [RACK, keys.HOSTNAME_LABEL]}
SERVICES = sky_services("sky", 3)
ADDING = Offline(POLICY, SERVICES, kueue=KUEUE)
REPLACING = Offline(POLICY | {"replaceLabels": [FLYTE, KARPENTER]}, SERVICES, kueue=KUEUE)

SPELLINGS = st.sampled_from(["nvidia-h100-80gb", "h100", "a100", "nvidia-l4", "nvidia-tesla-a100", "v100"])
NODE_LABELS = st.dictionaries(
    st.sampled_from([GKE, FLYTE, KARPENTER, "pool", "a~b/c"]), SPELLINGS, max_size=2
)
TERMS = st.dictionaries(
    st.sampled_from([GKE, FLYTE, "zone"]), st.lists(SPELLINGS, min_size=1, max_size=2), min_size=1, max_size=2
)
KEYS = st.lists(
    st.sampled_from(
        [
            ours(queue="other"),
            ours(queue="nowhere"),
            ours(priority="low"),
            ours(priority="Bad One"),
            ours(accelerator="h100"),
            ours(accelerator="a100-80gb"),
            ours(accelerator="tpu"),
            ours(topology="hostname", topology_mode="required"),
            ours(topology="none"),
            ours(group="g", group_size=2),
            ours(max_run_time="5m"),
            {keys.QUEUE_LABEL: "main"},
            {keys.PRIORITY_LABEL: "high"},
            {keys.PREFERRED_TOPOLOGY_ANNOTATION: RACK},
            {"a~b/c": "d"},
        ]
    ),
    max_size=2,
).map(lambda parts: {key: value for part in parts for key, value in part.items()})
PODS = st.fixed_dictionaries(
    {"gpus": st.sampled_from([0, 1, 1])},
    optional={
        "cpu": st.none(),
        "pod_labels": KEYS,
        "pod_annotations": KEYS,
        "nodeSelector": NODE_LABELS,
        "affinity": st.lists(TERMS, min_size=1, max_size=2).map(lambda terms: require(*terms)),
        "tolerations": st.lists(st.sampled_from([TAINT, {"operator": "Exists"}]), unique_by=str),
    },
)
BUILDERS = [
    *manifests.BUILDERS.values(),
    lambda **given: sky_pod("sky", 1, **given),
    lambda **given: manifests.lws(leader={}, **given),
]
OPTIONAL = {
    "metadata": {},
    "labels": {},
    "annotations": {},
    "nodeSelector": {},
    "affinity": {},
    "tolerations": [],
}


@st.composite
def workloads(draw):
    manifest = draw(st.sampled_from(BUILDERS))(labels=draw(KEYS), annotations=draw(KEYS), **draw(PODS))
    own = copy.deepcopy(manifest["metadata"])
    manifest = hollow(json.loads(json.dumps(manifest)), draw(st.randoms(use_true_random=False)))
    # A server is reviewed only for its own keys.
    return manifest | {"metadata": own} if manifest["apiVersion"] == "apps/v1" else manifest


def hollow(node, random):
    """Make some of the maps and lists that we add to absent, null or empty."""
    if isinstance(node, dict):
        fields = ["metadata"] if "containers" in node.get("spec", ()) or "kind" in node else []
        fields += ["nodeSelector", "affinity", "tolerations"] if "containers" in node else []
        for child in node.values():
            hollow(child, random)
        for holder, field in [(node.get("metadata") or {}, each) for each in ("labels", "annotations")] + [
            (node, each) for each in fields
        ]:
            if random.random() < (0.05 if holder.get(field) else 0.5):
                holder.pop(field, None)
                holder.update(random.choice([{}, {field: None}, {field: copy.copy(OPTIONAL[field])}]))
    elif isinstance(node, list):
        for child in node:
            hollow(child, random)
    return node


def contains(after, before):
    if isinstance(before, dict):
        return all(
            value is None or (key in after and contains(after[key], value)) for key, value in before.items()
        )
    if isinstance(before, list):
        return len(after) >= len(before) and all(map(contains, after, before))
    return after == before


@settings(max_examples=6 * settings.default.max_examples)
@given(workloads())
def test_the_patch_applies_and_only_adds(manifest):
    result = ADDING.create(manifest)
    assert result.allowed, result.message
    assert keys.QUEUE_LABEL in result.labels
    assert contains(result.object, manifest)


@settings(max_examples=9 * settings.default.max_examples)
@given(workloads(), st.sampled_from([ADDING, REPLACING]))
def test_a_second_pass_is_empty(manifest, usher):
    assert usher.create(usher.create(manifest).object).patch == []


def test_a_type_that_we_chose_brings_no_settings_on_a_second_pass():
    manifest = manifests.kubeflow_job("MPIJob", gpus=1, affinity=require({GKE: ["a100"]}))
    launcher = manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]
    launcher["metadata"] = {"annotations": {keys.PREFERRED_TOPOLOGY_ANNOTATION: RACK}}
    first = ADDING.create(manifest)
    assert '"size"' in json.dumps(first.record)
    assert ADDING.create(first.object).patch == []


def test_a_request_that_cannot_be_written_is_reported_and_not_recorded():
    manifest = manifests.spark()
    manifest["spec"]["executor"] = {"instances": 2, "annotations": {keys.PREFERRED_TOPOLOGY_ANNOTATION: RACK}}
    first = ADDING.create(manifest)
    assert "TopologyUnavailable" in first.reasons
    assert ADDING.create(first.object).patch == []


@settings(max_examples=4 * settings.default.max_examples)
@given(workloads(), st.sampled_from([ADDING, REPLACING]))
def test_applying_the_original_again_restores_all_that_was_added(manifest, usher):
    created = usher.create(manifest).object
    assert usher.update(created, manifest).object == created


@settings(max_examples=2 * settings.default.max_examples)
@given(workloads())
def test_an_answer_does_not_depend_on_what_was_reviewed_before(manifest):
    seasoned, fresh = ADDING.create(manifest), Offline(POLICY, SERVICES, kueue=KUEUE).create(manifest)
    assert (seasoned.patch, seasoned.warnings) == (fresh.patch, fresh.warnings)
