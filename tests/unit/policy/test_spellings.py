"""What submitters and clouds call an accelerator, against entries whose nodes call it something else."""

import pytest

from tests.harness import queues
from tests.harness.manifests import GKE, pod, require
from tests.harness.offline import Offline

FLYTE = "k8s.amazonaws.com/accelerator"
ENTRIES = {
    "A100": {"nodeLabels": {GKE: "nvidia-tesla-a100"}},
    "A100-80GB": {"nodeLabels": {GKE: "nvidia-a100-80gb"}},
    "H100": {"nodeLabels": {GKE: "nvidia-h100-80gb"}},
}


def create(**given):
    policy = {"defaults": {"queue": "main"}, "accelerators": ENTRIES, "replaceLabels": [FLYTE]}
    result = Offline(policy, [queues.cluster_queue()]).create(pod(gpus=1, **given))
    assert result.allowed, result.message
    return result.object["spec"]


def test_flyte_2s_h100_is_steered_to_the_h100_nodes():
    spec = create(labels={"flyte.org/managed": "true"}, affinity=require({FLYTE: "nvidia-tesla-h100"}))
    assert spec["nodeSelector"] == {GKE: "nvidia-h100-80gb"}
    assert FLYTE not in str(spec["affinity"])


@pytest.mark.parametrize(("memory", "name"), [("40960", "A100"), ("81920", "A100-80GB")])
def test_auto_modes_memory_label_tells_the_a100s_apart(memory, name):
    selector = {
        "eks.amazonaws.com/instance-gpu-name": "a100",
        "eks.amazonaws.com/instance-gpu-memory": memory,
    }
    assert create(nodeSelector=selector)["nodeSelector"] == selector | ENTRIES[name]["nodeLabels"]
