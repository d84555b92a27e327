"""Manifests, and a way to run `explain` on them offline."""

import json

from typer.testing import CliRunner

from kueue_usher.cli.main import app

QUEUE = "kueue.x-k8s.io/queue-name"
VALUES = """
policy:
  defaults: {queue: main, priority: normal, maxRunTime: 12h}
  rules:
    - {name: production, match: {namespaces: "*-production"}, priority: high}
  accelerators:
    H100: {nodeLabels: {cloud.google.com/gke-accelerator: nvidia-h100-80gb}, quota: 32}
    A100: {nodeLabels: {cloud.google.com/gke-accelerator: nvidia-tesla-a100}, quota: 8}
  localQueues: [{name: main, clusterQueue: main}]
kueue:
  priorityClasses: {low: 1, normal: 2, high: 3}
  clusterQueues: {main: {}}
"""


def build(kind, name="train", spec=None, api_version="v1", **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def build_pod_spec(gpus=0):
    container = {
        "name": "main",
        "image": "trainer",
        "resources": {"limits": {"cpu": 1, "nvidia.com/gpu": gpus}},
    }
    return {"restartPolicy": "Never", "containers": [container]}


def build_job(name="train", gpus=0, **metadata):
    return build("Job", name, {"template": {"spec": build_pod_spec(gpus)}}, "batch/v1", **metadata)


def build_launch(services, pods):
    """A SkyPilot launch's Services and pods, each by its role."""
    labels = {"skypilot-cluster-name": "sky"}
    return [
        *(build("Service", f"sky-{role}", labels=labels) for role in services),
        *(build("Pod", f"sky-{role}", build_pod_spec(), labels=labels) for role in pods),
    ]


def run(folder, manifests, *args, values=VALUES, env=None):
    (folder / "values.yaml").write_text(values)
    text = manifests if isinstance(manifests, str | bytes) else json.dumps(manifests, indent=1)
    args = ["explain", "-", "--values", str(folder / "values.yaml"), *map(str, args)]
    return CliRunner().invoke(app, args, input=text, env=env, catch_exceptions=False)


def explain(folder, manifests, *args, values=VALUES):
    """Return the entries of `-o json`, having checked the exit status against them."""
    result = run(folder, manifests, "-o", "json", *args, values=values)
    assert result.exit_code != 2, result.stderr
    entries = json.loads(result.stdout)
    assert result.exit_code == (0 if all(each["allowed"] for each in entries) else 1)
    return entries


def read_labels(entry):
    return entry["object"]["metadata"].get("labels", {})
