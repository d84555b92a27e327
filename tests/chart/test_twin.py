"""What the commands take the chart to make, against what Helm makes of it."""

import json
import random

import pytest

from kueue_usher.api.quantity import parse_quantity
from kueue_usher.api.view import TABLES
from kueue_usher.chart.objects import list_charted
from kueue_usher.documents import read_documents
from kueue_usher.policy.parse import parse_values
from tests.harness import CHART
from tests.harness.manifests import job
from tests.harness.offline import Offline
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
AMOUNTS = {"nominalQuota", "borrowingLimit"}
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
        return field | {key: parse_quantity(field[key]) for key in field.keys() & AMOUNTS}

    return {
        (each["kind"], each["metadata"]["name"]): json.loads(
            json.dumps(each | {"metadata": 0}), object_hook=read
        )
        for each in objects
        if each["kind"] in TABLES
    }


def draw_values(rng):
    """Return valid values, with a random choice of all that bears on Kueue's objects."""

    def maybe(**fields):
        return {name: value for name, value in fields.items() if rng.random() < 0.4}

    version = rng.choice(["", "v1beta1", "v1beta2"])
    cohort = "cohort" if version == "v1beta1" else "cohortName"
    accelerators, pools = {}, []
    for name in rng.sample(["H100", "a100", "L4", "tpu.v5"], rng.randint(0, 3)):
        sizes = [maybe(quota=rng.choice([4000, "5000", 10**6])) for _ in range(rng.randint(0, 2))]
        named = [{"name": f"p{i}", "nodeLabels": {"pool": f"p{i}"}} | size for i, size in enumerate(sizes)]
        accelerators[name] = {"nodeLabels": {"gpu": name}} | (
            {"pools": named} if named else maybe(quota=3000)
        )
        accelerators[name] |= maybe(resource="amd.com/gpu", autoscales=True, tolerations=[{"key": "gpu"}])
        pools += [f"{name}/{each['name']}" for each in named] or [name]
    queues = {}
    for name in rng.sample("abcd", rng.randint(1, 3)):
        quota = {each: rng.choice([0, 8, 1000]) for each in pools if rng.random() < 0.6}
        quota |= {"cpu": rng.choice([0.5, "1500m", 2000])} | maybe(
            memory=rng.choice(["2048Gi", "1.5Gi", 1e12])
        )
        spec = maybe(**{cohort: rng.choice(["", "x", "y"])}, preemption={"reclaimWithinCohort": "Never"})
        queues[name] = {"quota": quota, "spec": spec} if queues or rng.random() < 0.5 else {"spec": spec}
        queues[name] |= maybe(
            retired=True, preemptLowerPriority=True, namespaceSelector={"matchLabels": {"a": "b"}}
        )
        queues[name] |= maybe(borrowingLimit=rng.choice([0, dict.fromkeys([*pools[:2], "cpu"], 2000), None]))
    kueue = {"apiVersion": version, "clusterQueues": queues} | maybe(
        priorityClasses={"low": -1, "high": 2**31 - 1},
        topologyLevels=["rack"],
        extraResources=["example.com/fuse"],
        flavorTaints=True,
        flavorNames=dict.fromkeys(pools[:1], "usher-kept"),
        remote={
            "workers": [{"name": "east", "kubeconfigSecret": "east"}],
            "quota": dict.fromkeys(accelerators, 8),
        },
    )
    active = [name for name, queue in queues.items() if "retired" not in queue]
    local = [{"name": name, "clusterQueue": name} | maybe(perUser=True) for name in active]
    return {"policy": {"accelerators": accelerators, "localQueues": local}, "kueue": kueue} | maybe(
        fullnameOverride="own"
    )


SEEDED = [
    pytest.param(json.dumps(draw_values(random.Random(seed))), id=f"seed {seed}", marks=pytest.mark.slow)
    for seed in range(30)
]


@pytest.mark.parametrize("values", [*(pytest.param(it, id=name) for name, it in CASES.items()), *SEEDED])
def test_we_foresee_the_charts_kueue_objects(tools, values):
    rendered = run([tools.helm, "template", "usher", CHART, "--values=-"], input=values).stdout
    made = [document.value for document in read_documents(rendered, "chart")]
    assert describe(list_charted(parse_values(values, "values"))) == describe(made)


@pytest.mark.parametrize(("version", "field"), [("v1beta1", "cohort"), ("v1beta2", "cohortName")])
def test_a_run_cannot_count_on_another_cohorts_quota(version, field):
    policy = {
        "defaults": {"queue": "main"},
        "accelerators": {"H100": {"nodeLabels": {"gpu": "h100"}, "quota": 16}},
    }
    queues = {"shared": {"spec": {field: "x"}}, "vision": {"quota": {"H100": 8}, "spec": {field: "y"}}}
    usher = Offline(policy, kueue={"apiVersion": version, "clusterQueues": queues})
    assert usher.create(job(count=2, gpus=8)).reasons == ["ExceedsQuota"]
