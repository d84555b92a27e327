"""What the commands take the chart to make, against what Helm makes of it."""

import json

import pytest

from kueue_usher.api.quantity import parse_quantity
from kueue_usher.api.view import TABLES
from kueue_usher.chart.objects import list_charted
from kueue_usher.documents import read_documents
from kueue_usher.policy.parse import parse_values
from tests.harness import CHART
from tests.harness.process import run

ACCELERATORS = """
policy:
  accelerators:
    L4: {nodeLabels: {gpu: l4}}
    H100:
      nodeLabels: {gpu: h100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      pools: [{name: reserved, nodeLabels: {pool: a}, quota: 64}, {name: spot, quota: "32"}]
    MI300X: {resource: amd.com/gpu, nodeLabels: {gpu: mi300x}, quota: 0}
"""
WORKERS = "workers: [{name: east, kubeconfigSecret: east}]"
CASES = {
    "nothing": ACCELERATORS,
    "shares": ACCELERATORS
    + """
kueue:
  priorityClasses: {low: 1}
  extraResources: [example.com/fuse]
  clusterQueues:
    vision:
      quota: {H100/reserved: 48, L4: 4, cpu: 500, memory: 1Ti}
      namespaceSelector: {matchLabels: {a: b}}
    shared: {preemptLowerPriority: true, spec: {queueingStrategy: StrictFIFO, stopPolicy: Hold}}
""",
    "topology": ACCELERATORS + "kueue: {clusterQueues: {main: {}}, topologyLevels: [block, rack]}",
    "retired": ACCELERATORS
    + "kueue: {clusterQueues: {a: {}, b: {retired: true, quota: {H100/spot: 40}}, c: {retired: true}}}",
    "retired in a cohort of the admin's": "kueue: {clusterQueues: "
    "{a: {spec: {cohortName: org}}, b: {retired: true}, c: {retired: true, spec: {cohortName: lab}}}}",
    "cohorts in v1beta1": ACCELERATORS
    + "kueue: {apiVersion: v1beta1, clusterQueues: {a: {spec: {cohort: x}}, c: {retired: true}, "
    "b: {quota: {L4: 2000, memory: 2048Gi, cpu: 0.5}, spec: {cohort: ''}}}}",
    "kept names": ACCELERATORS
    + "kueue: {clusterQueues: {main: {}}, topologyLevels: [rack], flavorNames: {H100/spot: usher-h100}}",
    "kept taints": ACCELERATORS
    + "kueue: {clusterQueues: {main: {}}, topologyLevels: [rack], flavorTaints: true}",
    "autoscaling": ACCELERATORS.replace("L4: {", "L4: {autoscales: true, ")
    + "kueue: {clusterQueues: {main: {}}, topologyLevels: [kubernetes.io/hostname]}",
    "remote": ACCELERATORS + f"kueue: {{remote: {{{WORKERS}, quota: {{nvidia.com/gpu: 16}}}}}}",
    "remote by accelerator": ACCELERATORS + f"kueue: {{remote: {{{WORKERS}, quota: {{H100: 16, cpu: 9}}}}}}",
    "tas": "tas: {levels: [rack], accelerator: gpu=h100, tolerations: [{key: team, value: ml}]}",
}


def describe(objects):
    """Return all but the metadata, with amounts as numbers."""

    def read(field):
        return (
            field | {"nominalQuota": parse_quantity(field["nominalQuota"])}
            if "nominalQuota" in field
            else field
        )

    return {
        (each["kind"], each["metadata"]["name"]): json.loads(
            json.dumps(each | {"metadata": 0}), object_hook=read
        )
        for each in objects
        if each["kind"] in TABLES
    }


@pytest.mark.parametrize("name", CASES)
def test_we_foresee_the_charts_kueue_objects(tools, name):
    rendered = run([tools.helm, "template", "usher", CHART, "--values=-"], input=CASES[name]).stdout
    made = [document.value for document in read_documents(rendered, "chart")]
    assert describe(list_charted(parse_values(CASES[name], name))) == describe(made)
