"""The changes of docs/day-two.md, one after another, with work running."""

import copy
import json

import yaml

from kueue_usher import keys
from kueue_usher.policy.parse import merge_values
from tests.chart.rendering import EXAMPLES
from tests.docs.pages import list_blocks
from tests.e2e.changing import submit, wait_for_admitted
from tests.e2e.manual import follows
from tests.e2e.scheduling import add_gpu_nodes
from tests.harness import eventually, queues
from tests.harness.manifests import GKE, GPU, job, ours, template

PAGE = "docs/day-two.md"


def read_shares(cluster):
    return {
        (queue.name, flavor["name"].removeprefix("usher-")): int(each["nominalQuota"])
        for queue in cluster.list("ClusterQueue")
        for flavor in queue["spec"]["resourceGroups"][0]["flavors"]
        for each in flavor["resources"]
        if each["name"] == GPU and each["nominalQuota"] != "0"
    }


def add_waiting_job(cluster):
    """Return the Job `research/train`, which needs all the A100s, and its Workload."""
    manifest = merge_values(job("train", ours(accelerator="A100"), gpus=8), {"spec": {"suspend": True}})
    train = cluster.create(manifest, "research")
    label = {"kueue.x-k8s.io/job-uid": train["metadata"]["uid"]}
    if not cluster.kueue.controller:
        spec = {"queueName": "main", "podSets": [{"name": "main", "count": 1, "template": template()}]}
        workload = queues.kueue_object("Workload", "train", spec=spec)
        cluster.create(merge_values(workload, {"metadata": {"labels": label}}), "research")
    return train, eventually(lambda: cluster.list("Workload", "research"))[0]


@follows("docs/day-two.md")
def test_pools_teams_and_runs_change_as_the_guide_says(cluster, shell, installed):
    for pool, model in {"h100-reserved": "nvidia-h100-80gb", "a100-owned": "nvidia-tesla-a100"}.items():
        add_gpu_nodes(cluster, {pool: 1}, {GKE: model, "pool": pool})
    vision = cluster.make_namespace("vision-{}")
    submit(cluster, vision, "running", 8, accelerator="A100")
    if has_kueue := cluster.can_check("kueue"):
        wait_for_admitted(cluster, running=("vision", 8))

    values, (plan, upgrade) = copy.deepcopy(EXAMPLES["teams"]), (shell.left.popleft(), shell.left.popleft())
    for place, text in list_blocks("yaml").items():
        if place.startswith(PAGE):
            values = merge_values(values, yaml.safe_load(text))
            for entry in values["policy"]["accelerators"].values():
                if "pools" in entry:
                    entry.pop("quota", None)
            shell.write("values.yaml", json.dumps(values))
            shell.type(plan)
            shell.type(upgrade)
    installed.wait_for_policy()
    assert read_shares(cluster) == {
        ("perception", "h100-reserved"): 48,
        ("speech", "h100-reserved"): 16,
        ("shared", "h100-reserved"): 16,
        ("shared", "h100-spot"): 32,
        ("shared", "a100"): 8,
    }
    eventually(lambda: cluster.get("LocalQueue", "main", vision)["spec"]["clusterQueue"] == "perception", 60)
    assert "H100/winter" in shell.follow(through="top")

    cluster.create(queues.local_queue("batch", "speech"), "research")
    train, workload = add_waiting_job(cluster)
    shell.follow(through="queue=batch")
    labels = cluster.get(train).labels
    assert (labels[keys.PRIORITY_LABEL], labels[keys.QUEUE_LABEL]) == ("high", "batch")
    if has_kueue:
        changed = {"priority": 1000, "queueName": "batch"}
        eventually(lambda: changed.items() <= cluster.get(workload)["spec"].items())
        wait_for_admitted(cluster, running=("vision", 8))
    shell.follow()
    assert cluster.get(workload)["spec"]["active"] is False
