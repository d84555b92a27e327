"""An object that was saved from a cluster is explained as its owner submitted it."""

from kueue_usher import keys
from tests.unit.commands.explain.commands import VALUES, build, build_job, explain

NEW_VALUES = VALUES.replace("priority: normal", "priority: low, accelerator: A100")


def save(tmp_path):
    """Return a Job that was admitted on H100s, and its Workload."""
    (entry,) = explain(tmp_path, [build_job(gpus=1)])
    job, template = entry["object"], entry["object"]["spec"]["template"]
    job["metadata"]["uid"] = "1"
    spec = {"podSets": [{"template": {"spec": dict(template["spec"])}}]}
    workload = build(
        "Workload", "job-train", spec, f"{keys.KUEUE_GROUP}/v1beta2", ownerReferences=[{"uid": "1"}]
    )
    template["metadata"] = {"labels": {keys.PODSET_LABEL: "main"}}
    template["spec"]["nodeSelector"] = {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}
    return job, workload


def test_neither_our_labels_nor_its_flavors_are_taken_for_its_own(tmp_path):
    (entry,) = explain(tmp_path, [*save(tmp_path)], values=NEW_VALUES)
    assert entry["settings"]["priority"] == {"value": "low", "source": "defaults", "overrode": []}
    assert entry["settings"]["accelerator"]["value"] == "A100"
    assert "priority from defaults" in entry["notes"][0]


def test_without_its_workload_a_note_says_what_cannot_be_told(tmp_path):
    (entry,) = explain(tmp_path, [save(tmp_path)[0]], values=NEW_VALUES)
    assert entry["settings"]["priority"]["value"] == "low"
    assert any("give its Workload too" in each for each in entry["notes"])
