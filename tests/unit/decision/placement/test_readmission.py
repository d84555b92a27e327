"""A run is submitted under some values, and Kueue offers it a flavor under others."""

from functools import partial

import pytest

from kueue_usher.api.meta import convert
from kueue_usher.api.workloads import Workload
from kueue_usher.decision.placement.readmission import correct_flavors
from kueue_usher.policy.parse import merge_values
from kueue_usher.scheduler.usage import list_demands
from tests.e2e.scheduling import list_templates
from tests.harness.manifests import job, lws, ours
from tests.unit.decision.pools import A100, H100, NODES, POLICY, SPOT, list_nodes, make_usher, node

RESERVED_POOL, SPOT_POOL = POLICY["accelerators"]["H100"]["pools"]
WINTER = {"name": "winter", "nodeLabels": {"season": "winter"}, "quota": 16}
L4 = {"L4": {"nodeLabels": {"other": "l4"}, "quota": 16}}
NEW_NODES = [node("winter-0", H100 | WINTER["nodeLabels"], 8), node("l4-0", {"other": "l4"}, 8)]


def with_pools(*pools):
    return merge_values(POLICY["accelerators"], {"H100": {"pools": [*pools]}})


ADDED = with_pools(RESERVED_POOL, SPOT_POOL, WINTER) | L4
RENAMED = with_pools(RESERVED_POOL, SPOT_POOL | {"name": "cheap"}, WINTER)
RELABELLED = with_pools(
    RESERVED_POOL | {"nodeLabels": {"r": "2"}}, SPOT_POOL | {"nodeLabels": {"cheap": "yes"}}
)
HOPPER = {"A100": POLICY["accelerators"]["A100"], "Hopper": ADDED["H100"]}
ON_SPOT = job(labels=ours(pool="spot"), gpus=1)


def offer(manifest, accelerators, flavors, nodes=(*NODES, *NEW_NODES), *, created=None, is_steered=True):
    """Return the pod sets' new affinity if these flavors, one for each, are turned down."""
    templates = list_templates(make_usher().create(manifest).object if is_steered else manifest)
    pod_sets = [{"name": str(i), "template": each} for i, each in enumerate(templates)]
    workload = convert({"metadata": {"creationTimestamp": created}, "spec": {"podSets": pod_sets}}, Workload)
    given = [
        dict.fromkeys(dict(each.requests), f"usher-{flavor}")
        for each, flavor in zip(list_demands(workload), flavors.split(), strict=True)
    ]
    source = make_usher(nodes, accelerators=accelerators).source
    view = source.view
    return correct_flavors(view, source.policy.catalog, view.cluster_queues["shared"], workload, given)


CASES = {
    "its pool": (ON_SPOT, ADDED, "h100-spot", True),
    "a new pool": (ON_SPOT, ADDED, "h100-winter", False),
    "a new accelerator": (ON_SPOT, ADDED, "l4", False),
    "one of its pools": (job(annotations=ours(pool="spot,reserved"), gpus=1), ADDED, "h100-reserved", True),
    "none of its pools": (job(annotations=ours(pool="spot,reserved"), gpus=1), ADDED, "h100-winter", False),
    "its pool, renamed": (ON_SPOT, RENAMED, "h100-cheap", True),
    "its pool, relabelled": (ON_SPOT, RELABELLED, "h100-spot", True),
    "another, relabelled": (ON_SPOT, RELABELLED, "h100-reserved", False),
    "its pool has gone": (ON_SPOT, with_pools(RESERVED_POOL, WINTER), "h100-winter", False),
    "its pool has gone, and a type with none has come": (
        ON_SPOT,
        with_pools(RESERVED_POOL) | L4,
        "l4",
        False,
    ),
    "CPU work": (job(cpu=1), ADDED, "cpu", True),
    "any pool of its accelerator": (job(labels=ours(accelerator="H100"), gpus=1), ADDED, "h100-winter", True),
    "another accelerator": (job(labels=ours(accelerator="H100"), gpus=1), ADDED, "l4", False),
    "its accelerator, renamed": (job(labels=ours(accelerator="H100"), gpus=1), HOPPER, "hopper-winter", True),
    "its accelerator has gone": (job(gpus=1, nodeSelector=A100), L4, "l4", False),
    "any accelerator": (job(gpus=1), ADDED, "l4", True),
    "nodes that it does not select": (job(gpus=1, nodeSelector=H100 | SPOT), ADDED, "h100-winter", False),
    "one type for the run": (lws(size=2, leader={"gpus": 4}, gpus=4), ADDED, "l4 l4", True),
    "two types for the run": (lws(size=2, leader={"gpus": 4}, gpus=4), ADDED, "a100 l4", False),
}


@pytest.mark.parametrize("nodes", [(*NODES, *NEW_NODES), ()], ids=["nodes", "no nodes"])
@pytest.mark.parametrize(("manifest", "accelerators", "flavors", "is_right"), CASES.values(), ids=CASES)
def test_what_it_asked_for_holds(manifest, accelerators, flavors, is_right, nodes):
    assert (not offer(manifest, accelerators, flavors, nodes)) == is_right


def test_the_correction_keeps_the_pool_that_was_asked_for():
    ((term,),) = offer(ON_SPOT, ADDED, "h100-winter")
    suited = [
        all(rule.matches(H100 | each["nodeLabels"]) for rule in term.match_expressions)
        for each in ADDED["H100"]["pools"]
    ]
    assert suited == [False, True, False]


def test_what_ails_an_older_flavors_nodes_does_not_rule_it_out():
    nodes = [*list_nodes("spot"), *list_nodes("reserved")]
    for each in nodes[2:]:
        each["spec"]["taints"] = [{"key": "maintenance", "effect": "NoSchedule"}]
    asked = job(labels=ours(accelerator="H100"), gpus=1), POLICY["accelerators"], "h100-reserved", nodes
    assert offer(*asked)
    assert not offer(*asked, created="2030-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("make", "flavors"), [(job, "a100"), (partial(lws, leader={"gpus": 4}, gpus=4), "a100 l4")]
)
def test_work_that_we_never_steered_is_left_alone(make, flavors):
    rule = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["bad"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
    manifest = make(
        cpu=1, affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    )
    assert not offer(manifest, ADDED, flavors, is_steered=False)
