import pytest
from hypothesis import given
from hypothesis import strategies as st

from kueue_usher.api.meta import convert
from kueue_usher.api.nodes import Node
from kueue_usher.commands.discover.nodes import INSTANCE_TYPE_KEY, SHAPE_KEYS, ZONE_KEY
from kueue_usher.commands.discover.proposal import find_refusal, propose_values
from kueue_usher.documents import read_document
from kueue_usher.policy.accelerators import ACCELERATOR_KEYS
from kueue_usher.policy.parse import parse_values
from tests.unit.commands.discover.nodes import CLUSTERS, CPU, GPU_TAINT, build_nodes, gke, instance, karpenter

L4 = gke(gke_accelerator="nvidia-l4")
NODE = {"nvidia.com/gpu": 8, "cpu": "95690m", "memory": "1024G"}
HOSTNAME = "kubernetes.io/hostname"


def write(nodes):
    return propose_values([convert(node, Node) for node in nodes])


def propose(nodes):
    text = write(nodes)
    parse_values(text, "proposal")
    return read_document(text, "proposal")


def find_entry(nodes, name):
    return propose(nodes)["policy"]["accelerators"][name]


def test_gke_gets_pools_a_queue_and_its_topology():
    assert propose(CLUSTERS["gke"]) == {
        "policy": {
            "defaults": {"queue": "main"},
            "localQueues": [{"name": "main", "clusterQueue": "main"}],
            "accelerators": {
                "H100": {
                    "nodeLabels": gke(gke_accelerator="nvidia-h100-80gb"),
                    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
                    "pools": [
                        {
                            "name": "reserved",
                            "nodeLabels": gke(reservation_name="r1"),
                            "quota": 16,
                            "node": NODE,
                        },
                        {
                            "name": "on-demand",
                            "nodeLabels": gke(gke_nodepool="flex"),
                            "quota": 8,
                            "node": NODE,
                        },
                        {"name": "spot", "nodeLabels": gke(gke_spot="true"), "quota": 8, "node": NODE},
                    ],
                }
            },
        },
        "kueue": {
            "clusterQueues": {"main": {}},
            "topologyLevels": [
                *gke(gce_topology_block="", gce_topology_subblock=""),
                "kubernetes.io/hostname",
            ],
        },
    }


@pytest.mark.parametrize(
    ("cluster", "quotas"),
    [
        ("eks", {"A100": 8, "A100-80GB/reserved": 16, "A100-80GB/spot": 8, "A10G": 8}),
        ("aks", {"A100-80GB": 8, "H100/on-demand": 8, "H100/spot": 8}),
        ("auto mode", {"A100-80GB": 8, "H100": 8}),
        ("nebius", {"H200/on-demand": 16, "H200/spot": 8}),
        ("coreweave", {"H100": 16}),
        ("nvidia", {"A100-1g.5gb": 7, "H100/h100-80gb-hbm3": 8, "H100/h100-pcie": 2, "RTX-A6000": 8}),
        ("amd", {"MI300X": 8}),
        ("tpu", {"tpu-v5-lite-podslice/2x2": 4, "tpu-v5-lite-podslice/2x4": 8}),
        ("no labels", {"GPU": 8}),
        ("all cordoned", {"L4": 0}),
    ],
)
def test_each_pools_labels_select_exactly_the_nodes_that_its_quota_counts(cluster, quotas):
    found = {}
    for name, entry in propose(CLUSTERS[cluster])["policy"]["accelerators"].items():
        for pool in entry.get("pools", [{"quota": entry.get("quota")}]):
            labels = entry.get("nodeLabels", {}) | pool.get("nodeLabels", {})
            found["/".join(filter(None, [name, pool.get("name")]))] = pool["quota"]
            assert pool["quota"] == sum(
                int(node["status"]["allocatable"][entry.get("resource", "nvidia.com/gpu")])
                for node in CLUSTERS[cluster]
                if labels.items() <= node["metadata"]["labels"].items() and not node["spec"]["unschedulable"]
            )
    assert found == quotas


def test_tiers_that_no_label_tells_apart_share_one_quota():
    nodes = build_nodes("a", L4) + build_nodes("b", L4 | gke(gke_spot="true"))
    assert find_entry(nodes, "L4") == {"nodeLabels": L4, "quota": 16, "node": NODE}


def test_nodes_that_take_no_work_are_named_and_not_counted():
    nodes = [
        *build_nodes("up", L4, taints=[GPU_TAINT, "use=gpu:NoSchedule", "soft=1:PreferNoSchedule"]),
        *build_nodes("cordoned", L4, cordoned=True, taints=["node.kubernetes.io/unschedulable:NoSchedule"]),
        *build_nodes("unready", L4, ready="Unknown"),
        *build_nodes("repair", L4, taints=[GPU_TAINT, "use=gpu:NoSchedule", "repair:NoExecute"]),
        *build_nodes("no-plugin", L4, offers={}),
    ]
    entry = find_entry(nodes, "L4")
    assert entry["quota"] == 8
    assert entry["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "use", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"},
    ]
    text = write(nodes)
    assert "16 on cordoned or unready nodes (cordoned-0, unready-0)" in text
    assert "8 on nodes tainted repair (repair-0)" in text
    assert "check the device plugin: no-plugin-0" in text


def test_a_pool_that_is_kept_for_one_team_is_not_opened_to_all():
    nodes = build_nodes("theirs", L4, taints=["dedicated=team-a:NoSchedule"])
    assert find_entry(nodes, "L4") == {"nodeLabels": L4, "quota": 0, "node": NODE}
    assert "8 on nodes tainted dedicated (theirs-0)" in write(nodes)


def test_no_topology_is_proposed_beside_cluster_autoscaler():
    text = propose_values([convert(each, Node) for each in CLUSTERS["gke"]], has_autoscaler=True)
    assert "topologyLevels" not in read_document(text, "proposal")["kueue"]


def test_without_accelerators_the_quota_is_the_cpu_and_memory_of_untainted_nodes():
    control_plane = build_nodes("cp", offers={}, taints=["node-role.kubernetes.io/control-plane:NoSchedule"])
    values = propose(CPU + control_plane)
    assert "accelerators" not in values["policy"]
    assert values["kueue"] == {"clusterQueues": {"main": {"quota": {"cpu": 191, "memory": "1907Gi"}}}}


def test_without_nodes_nothing_is_limited():
    assert propose([])["kueue"] == {"clusterQueues": {"main": {}}}


def test_only_resources_that_the_chart_lacks_are_extra():
    assert propose(CLUSTERS["coreweave"])["kueue"]["extraResources"] == ["example.com/fuse"]


def test_levels_that_would_strand_nodes_are_only_suggested():
    nodes = CLUSTERS["gke"] + build_nodes("l4", L4)
    assert propose(nodes)["kueue"]["topologyLevels"] == [HOSTNAME]
    assert "lack the network's labels (l4-0)" in write(nodes)


@pytest.mark.parametrize(
    ("nodes", "levels", "autoscaling"),
    [
        (CLUSTERS["amd"], [HOSTNAME], []),
        (CLUSTERS["all cordoned"], [HOSTNAME], []),
        (CLUSTERS["no labels"], None, []),
        (CLUSTERS["auto mode"], None, ["A100-80GB", "H100"]),
        (CLUSTERS["fixed and autoscaling"], [HOSTNAME], ["L4"]),
        (
            CLUSTERS["nebius"],
            [*(f"topology.nebius.com/{each}" for each in ("gpu-cluster-id", "tier-2", "tier-1")), HOSTNAME],
            [],
        ),
        (build_nodes("a", L4) + build_nodes("b", L4 | gke(gke_flex_start="true")), None, ["L4"]),
        (build_nodes("a", L4 | gke(gke_flex_start="false")), [HOSTNAME], []),
        (
            build_nodes("a", L4, taints=["DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule"]),
            None,
            ["L4"],
        ),
    ],
)
def test_only_what_does_not_autoscale_gets_a_topology(nodes, levels, autoscaling):
    values = propose(nodes)
    assert values["kueue"].get("topologyLevels") == levels
    entries = values["policy"]["accelerators"]
    assert [name for name, entry in entries.items() if entry.get("autoscales")] == autoscaling
    assert ("podset-unconstrained-topology" in write(nodes)) == bool(levels)


def test_karpenters_nodes_are_selected_by_labels_that_it_knows_before_they_start():
    assert find_entry(CLUSTERS["auto mode"], "H100")["nodeLabels"] == {
        "eks.amazonaws.com/instance-gpu-name": "h100"
    }
    labels = {"karpenter.sh/nodepool": "gpu", "nvidia.com/gpu.product": "NVIDIA-H200"} | instance("new")
    assert find_entry(build_nodes("a", labels), "H200")["nodeLabels"] == instance("new")


def test_the_node_has_the_most_of_each_resource_also_from_nodes_that_are_down():
    nodes = build_nodes("a", L4, offers={"nvidia.com/gpu": 1, "cpu": 128}) + build_nodes(
        "b", L4, ready="False"
    )
    assert find_entry(nodes, "L4")["node"] == NODE | {"cpu": 128}


def test_an_unhealthy_device_does_not_shrink_the_node():
    (node,) = build_nodes("a", L4)
    node["status"]["allocatable"] = node["status"]["capacity"] | {"nvidia.com/gpu": "7"}
    assert find_entry([node], "L4") == {"nodeLabels": L4, "quota": 7, "node": NODE}


@pytest.mark.parametrize(
    ("labels", "taints", "is_declared"),
    [
        pytest.param(L4 | instance("large"), [], False, id="another-size"),
        pytest.param({}, [GPU_TAINT], False, id="not-labelled-yet"),
        pytest.param(L4 | instance("small"), [], True, id="a-known-size"),
        pytest.param(gke(gke_accelerator="nvidia-h100-80gb"), [], True, id="another-accelerator"),
        pytest.param(instance("large"), [], True, id="no-accelerator"),
    ],
)
def test_a_node_that_offers_no_device_yet_may_be_the_largest(labels, taints, is_declared):
    nodes = build_nodes("up", L4 | instance("small")) + build_nodes("new", labels, taints=taints, offers={})
    assert ("node" in find_entry(nodes, "L4")) == is_declared
    assert ("may be larger (new-0)" in write(nodes)) != is_declared


def test_an_autoscaler_may_bring_larger_nodes_unless_the_instance_type_is_fixed():
    assert "node" not in find_entry(build_nodes("a", karpenter("l4", "22888", "spot")), "L4")
    pinned = build_nodes("a", instance("g6.48xlarge") | {"karpenter.sh/nodepool": "gpu"})
    assert find_entry(pinned, "L4")["node"] == NODE


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_chart_takes_the_values(name):
    assert find_refusal(write(CLUSTERS[name])) == ""


def test_the_zone_is_a_level_when_there_are_several():
    layer = "topology.k8s.aws/network-node-layer-1"
    nodes = [build_nodes(zone, L4 | {layer: "nn", ZONE_KEY: zone})[0] for zone in "ab"]
    assert propose(nodes)["kueue"]["topologyLevels"] == [ZONE_KEY, layer, "kubernetes.io/hostname"]


def test_label_values_that_yaml_would_retype_stay_text():
    entries = propose(CLUSTERS["odd labels"])["policy"]["accelerators"].values()
    assert sorted(entry["nodeLabels"]["nvidia.com/gpu.product"] for entry in entries) == sorted(
        node["metadata"]["labels"]["nvidia.com/gpu.product"] for node in CLUSTERS["odd labels"]
    )


@pytest.mark.parametrize("value", ["\U00011fc0", "\U0001f600", "é", 'a"\\'])
def test_a_printable_character_is_written_as_it_is(value):
    entry = find_entry(build_nodes("a", L4, taints=[f"gpu={value}:NoSchedule"]), "L4")
    assert entry["tolerations"][0]["value"] == value


TEXT = (
    st.text() | st.text("aA1-_.e", max_size=70) | st.sampled_from(["a100", "nvidia-", "x\nimage: {tag: y}"])
)
KEYS = [*ACCELERATOR_KEYS[:4], INSTANCE_TYPE_KEY, *SHAPE_KEYS, *gke(reservation_name="")]


@pytest.mark.slow
@given(
    st.lists(st.tuples(TEXT, st.dictionaries(st.sampled_from(KEYS), TEXT), TEXT, st.booleans()), max_size=6)
)
def test_no_text_on_a_node_breaks_the_values_or_adds_to_them(drawn):
    nodes = [
        build_nodes(name, labels, taints=[f"{taint}={taint}:NoSchedule"], cordoned=cordoned)[0]
        for name, labels, taint, cordoned in drawn
    ]
    assert propose(nodes).keys() == {"policy", "kueue"}
    assert write(nodes).replace("\n", "").isprintable()
