import pytest

from kueue_usher import keys
from tests.harness import queues
from tests.harness.manifests import GKE, GPU, job, jobset, ours, pod, require, template
from tests.harness.offline import Offline, namespace

SKY, FLYTE = "skypilot.co/accelerator", "k8s.amazonaws.com/accelerator"
EKS, AKS = "karpenter.k8s.aws/instance-gpu-name", "karpenter.azure.com/sku-gpu-name"
GFD, COREWEAVE = "nvidia.com/gpu.product", "gpu.nvidia.com/class"
AMD, TPU, MIG = "amd.com/gpu", "google.com/tpu", "nvidia.com/mig-1g.10gb"
V5E = "tpu-v5-lite-podslice"
ANY = ""

SPELLINGS = {
    "T4": {FLYTE: "nvidia-tesla-t4", GKE: "nvidia-tesla-t4", EKS: "t4", AKS: "T4", GFD: "Tesla-T4"},
    "L4": {FLYTE: "nvidia-l4", GKE: "nvidia-l4", EKS: "l4", GFD: "NVIDIA-L4"},
    "A10G": {FLYTE: "nvidia-a10g", EKS: "a10g", GFD: "NVIDIA-A10G"},
    "L40S": {FLYTE: "nvidia-l40s", EKS: "l40s", GFD: "NVIDIA-L40S", COREWEAVE: "L40S"},
    "A100": {
        FLYTE: "nvidia-tesla-a100",
        GKE: "nvidia-tesla-a100",
        GFD: "NVIDIA-A100-SXM4-40GB",
        COREWEAVE: "A100_NVLINK A100_PCIE_40GB",
    },
    "A100-80GB": {
        FLYTE: "nvidia-a100-80gb",
        GKE: "nvidia-a100-80gb",
        GFD: "NVIDIA-A100-SXM4-80GB NVIDIA-A100-80GB-PCIe",
        COREWEAVE: "A100_NVLINK_80GB A100_PCIE_80GB",
    },
    "H100": {
        FLYTE: "nvidia-h100 nvidia-tesla-h100",
        "eks.amazonaws.com/instance-gpu-name": "h100",
        "nebius.com/gpu-name": "H100",
        GKE: "nvidia-h100-80gb nvidia-h100-mega-80gb",
        EKS: "h100",
        AKS: "H100",
        GFD: "NVIDIA-H100-80GB-HBM3",
        COREWEAVE: "H100_NVLINK_80GB H100_PCIE",
    },
    "H200": {
        FLYTE: "nvidia-h200",
        GKE: "nvidia-h200-141gb",
        EKS: "h200",
        AKS: "H200",
        GFD: "NVIDIA-H200",
        COREWEAVE: "H200",
    },
    "B200": {FLYTE: "nvidia-b200", GKE: "nvidia-b200", EKS: "b200", GFD: "NVIDIA-B200", COREWEAVE: "B200"},
    **{name: {FLYTE: f"nvidia-tesla-{name}"} for name in ("K80", "M60", "P4", "P100", "V100")},
    "RTX-PRO-6000": {FLYTE: "nvidia-rtx-pro-6000", GFD: "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"},
    "MI300X": {FLYTE: "amd-mi300x", AKS: "MI300X", "amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"},
    V5E: {FLYTE: V5E, "cloud.google.com/gke-tpu-accelerator": f"{V5E} tpu-v5-lite-device"},
}
RESOURCES = dict.fromkeys(SPELLINGS, GPU) | {"MI300X": AMD, V5E: TPU}
EVERY_MODEL = {name: {"resource": each, "nodeLabels": {"model": name}} for name, each in RESOURCES.items()}

TAINTED = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
ON_GKE = {
    "A100": {"nodeLabels": {GKE: "nvidia-tesla-a100"}},
    "H100": {
        "aliases": ["hopper"],
        "nodeLabels": {GKE: "nvidia-h100-80gb"},
        "tolerations": [TAINTED],
        "priority": "high",
        "pools": [
            {"name": "reserved", "nodeLabels": {"pool": "h100-reserved"}},
            {"name": "spot", "nodeLabels": {"pool": "h100-spot", "cloud.google.com/gke-spot": "true"}},
        ],
    },
    "L4": {"nodeLabels": {GKE: "nvidia-l4"}},
}


def install(accelerators=ON_GKE, objects=(), **policy):
    ample = queues.cluster_queue(flavors={"plain": dict.fromkeys((AMD, TPU, MIG), "100")})
    return Offline({"defaults": {"queue": "main"}, "accelerators": accelerators, **policy}, [ample, *objects])


def steer(usher, **given):
    """Return the result for a pod, which a second pass must leave as it is."""
    result = usher.create(pod(**given) if "requests" in given else pod(gpus=1, **given))
    assert result.allowed, result.message
    assert usher.create(result.object).patch == []
    return result


def list_tolerated(spec):
    markers = [each for each in spec.get("tolerations", []) if each["key"] == keys.ACCELERATOR_TAINT]
    return [each.get("value", ANY) for each in markers]


@pytest.fixture(scope="module")
def everything():
    return install(EVERY_MODEL)


@pytest.mark.parametrize(
    ("model", "key", "spelling"),
    [
        (model, key, spelling)
        for model, by_key in SPELLINGS.items()
        for key, spellings in (by_key | {SKY: model.lower()}).items()
        for spelling in spellings.split()
    ],
)
def test_a_well_known_spelling_is_recognised_in_any_case(everything, model, key, spelling):
    for value in {spelling, spelling.upper(), spelling.lower()}:
        for given in (
            {"nodeSelector": {key: value}},
            {"affinity": require({key: value})},
            {"labels": ours(accelerator=value)},
        ):
            spec = steer(everything, requests={RESOURCES[model]: "1"}, **given).object["spec"]
            assert spec["nodeSelector"]["model"] == model
            assert list_tolerated(spec) == [model]


def test_an_entry_gives_its_labels_tolerations_and_settings_but_no_pool():
    result = steer(install(), annotations=ours(accelerator=" Hopper "))
    assert result.object["spec"]["nodeSelector"] == {GKE: "nvidia-h100-80gb"}
    assert TAINTED in result.object["spec"]["tolerations"]
    assert result.labels[keys.PRIORITY_LABEL] == "high"


def test_only_templates_that_request_the_resource_are_steered():
    roles = {"control": (1, template()), "worker": (2, template(gpus=8))}
    result = install().create(jobset(labels=ours(accelerator="H100"), roles=roles))
    assert list(result.record["pods"]) == ["worker"]


@pytest.mark.parametrize(
    ("given", "tolerated"),
    [
        pytest.param({}, [ANY], id="no-type"),
        pytest.param({"affinity": require({SKY: ["h100", "l4"]})}, ["H100", "L4"], id="two-values"),
        pytest.param({"affinity": require({SKY: "h100"}, {SKY: "l4"})}, ["H100", "L4"], id="two-terms"),
        pytest.param({"affinity": require({SKY: ["h100", "v100"]})}, ["H100"], id="one-is-unmapped"),
        pytest.param({"affinity": require({SKY: "h100"}, {"disk": "ssd"})}, [ANY], id="one-term-has-no-type"),
        pytest.param({"affinity": require({SKY: "v100"})}, [], id="unmapped"),
        pytest.param({"affinity": require({GKE: "nvidia-h100-mega-80gb"})}, [], id="other-nodes-of-a-model"),
    ],
)
def test_a_pod_that_is_not_bound_to_one_entry_is_not_narrowed(given, tolerated):
    result = steer(install(), **given)
    assert list_tolerated(result.object["spec"]) == tolerated
    assert "nodeSelector" not in result.object["spec"]
    assert keys.PRIORITY_LABEL not in result.labels


@pytest.mark.parametrize(
    ("selector", "default", "tolerated"),
    [
        pytest.param({"pool": "h100-spot"}, "", ["H100"], id="a-pool"),
        pytest.param({"pool": "h100-spot"}, "A100", ["H100"], id="a-pool-beats-a-default"),
        pytest.param({GKE: "nvidia-l4"}, "A100", ["L4"], id="a-type-beats-a-default"),
        pytest.param({"pool": "other"}, "", [ANY], id="an-unknown-pool"),
        pytest.param({"cloud.google.com/gke-spot": "true"}, "", [ANY], id="any-spot-node"),
        pytest.param({"cloud.google.com/gke-spot": "true"}, "A100", ["A100"], id="a-default"),
    ],
)
def test_a_pod_is_kept_off_flavors_whose_nodes_it_rejects(selector, default, tolerated):
    usher = install(objects=[namespace(annotations=ours(accelerator=default))])
    assert list_tolerated(steer(usher, nodeSelector=selector).object["spec"]) == tolerated


@pytest.mark.parametrize(
    ("selector", "tolerated"),
    [
        pytest.param({EKS: "a100"}, ["A100", "A100-80GB"], id="eks"),
        pytest.param({AKS: "A100"}, ["A100", "A100-80GB"], id="aks"),
        pytest.param({EKS: "a100", "karpenter.k8s.aws/instance-gpu-memory": "40960"}, ["A100"], id="40"),
        pytest.param({EKS: "a100", "karpenter.k8s.aws/instance-gpu-memory": "81920"}, ["A100-80GB"], id="80"),
        pytest.param({AKS: "A10"}, [], id="an-a10-is-no-a10g"),
    ],
)
def test_karpenters_names_are_not_guessed(everything, selector, tolerated):
    assert list_tolerated(steer(everything, nodeSelector=selector).object["spec"]) == tolerated


@pytest.mark.parametrize(
    "given",
    [{"labels": ours(accelerator="a100")}, {"nodeSelector": {FLYTE: "a100"}}],
    ids=["key", "replaced"],
)
def test_an_ambiguous_name_is_refused(given):
    usher = install({"A100-40GB": {}, "A100-80GB": {}}, replaceLabels=[FLYTE])
    result = usher.create(job(gpus=1, **given))
    assert result.reasons == ["AcceleratorAmbiguous"]
    assert "A100-40GB or A100-80GB" in result.message


@pytest.mark.parametrize(
    ("name", "given", "reason"),
    [
        pytest.param("H1000", {"gpus": 1}, "AcceleratorUnknown", id="misspelt"),
        pytest.param(
            "H100", {"gpus": 1, "nodeSelector": {GKE: "nvidia-l4"}}, "AcceleratorConflict", id="label"
        ),
        pytest.param(
            "H100", {"gpus": 1, "affinity": require({SKY: "t4"})}, "AcceleratorConflict", id="scheme"
        ),
        pytest.param("H100", {"gpus": 1, "nodeSelector": {"pool": "l4"}}, "AcceleratorConflict", id="pool"),
        pytest.param("H100", {"requests": {AMD: "1"}}, "AcceleratorConflict", id="resource"),
        pytest.param(
            "", {"gpus": 1, "affinity": require({FLYTE: "t4"})}, "AcceleratorUnknown", id="replaced"
        ),
    ],
)
def test_a_mistake_is_refused_with_what_is_on_offer(name, given, reason):
    result = install(replaceLabels=[FLYTE]).create(job(labels=ours(accelerator=name), **given))
    assert result.reasons == [reason]
    assert "on offer: A100, H100, L4" in result.message


PARTITION = {"k8s.amazonaws.com/gpu-partition-size": "2g.10gb"}


@pytest.mark.parametrize(
    ("terms", "translated"),
    [
        pytest.param([{FLYTE: "nvidia-h100"}], [{GKE: "nvidia-h100-80gb"}], id="one"),
        pytest.param(
            [{FLYTE: "nvidia-tesla-a100"} | PARTITION], [PARTITION | {GKE: "nvidia-tesla-a100"}], id="mig"
        ),
        pytest.param(
            [{FLYTE: ["nvidia-h100", "nvidia-l4"]}], [{GKE: "nvidia-h100-80gb"}, {GKE: "nvidia-l4"}], id="two"
        ),
        pytest.param(
            [{FLYTE: "nvidia-l4"}, {FLYTE: "t4"}], [{GKE: "nvidia-l4"}, {FLYTE: "t4"}], id="one-is-unmapped"
        ),
    ],
)
def test_replace_labels_translates_affinity_and_keeps_other_terms(terms, translated):
    result = steer(install(replaceLabels=[FLYTE]), affinity=require(*terms))
    assert result.object["spec"]["affinity"] == require(*translated)


@pytest.mark.parametrize(("replaced", "kept"), [([FLYTE], {}), ([], {FLYTE: "nvidia-l4"})], ids=["on", "off"])
def test_only_replace_labels_removes_a_selector(replaced, kept):
    result = steer(install(replaceLabels=replaced), nodeSelector={FLYTE: "nvidia-l4", "disk": "ssd"})
    assert result.object["spec"]["nodeSelector"] == kept | {"disk": "ssd", GKE: "nvidia-l4"}


@pytest.mark.parametrize(("resource", "tolerated"), [(MIG, ["slice"]), (GPU, ["A100"])])
def test_a_mig_slice_is_an_entry_with_a_resource_of_its_own(resource, tolerated):
    usher = install(ON_GKE | {"slice": ON_GKE["A100"] | {"resource": MIG}})
    result = steer(usher, requests={resource: "1"}, nodeSelector={GKE: "nvidia-tesla-a100"})
    assert list_tolerated(result.object["spec"]) == tolerated


@pytest.mark.parametrize("requests", [{}, {AMD: "1"}, {TPU: "4"}], ids=["cpu", "amd", "tpu"])
def test_a_default_accelerator_leaves_other_resources_alone(requests):
    result = steer(install(defaults={"queue": "main", "accelerator": "H100"}), requests=requests)
    assert result.object["spec"] == pod(requests=requests)["spec"]
