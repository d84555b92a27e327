"""`discover --values` adds to an admin's file, and changes nothing that is in it."""

import json
from difflib import ndiff

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kueue_usher.api.meta import convert
from kueue_usher.api.nodes import Node
from kueue_usher.chart.flavors import list_local_flavors, spell_flavor_name
from kueue_usher.commands.discover.proposal import propose_values
from kueue_usher.commands.discover.update import update_values
from kueue_usher.documents import read_document, read_documents
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.parse import parse_values
from tests.docs.pages import find_block
from tests.unit.cli.test_discover import discover
from tests.unit.commands.discover.nodes import CLUSTERS, GPU_TAINT, SECOND_RESERVATION, build_nodes
from tests.unit.commands.discover.test_proposal import L4, write

GKE = CLUSTERS["gke"]
OWN = """\
# Ours.
policy:
    accelerators:
        hopper:  # The large ones.
            nodeLabels: {gpu: big}
            pools:
            - name: first
              nodeLabels:
                  pool: a
              quota: 6  # Two are for tests.

    # What everyone gets.
    defaults: {queue: main}
kueue: {clusterQueues: {vision: {quota: {hopper/first: 4}}}}
"""


def update(text, nodes):
    return update_values(read_documents(text, "values"), [convert(each, Node) for each in nodes])


def list_added(before, after):
    differences = [line for line in ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"]
    assert not [line for line in differences if line[0] == "-"]
    return [line[2:] for line in differences]


def name_flavors(text):
    values = parse_values(text, "values")
    return {each.key: spell_flavor_name(values, each) for each in list_local_flavors(values)[1:]}


@pytest.mark.parametrize("name", CLUSTERS)
def test_with_the_same_nodes_the_file_comes_back_as_it_is(name):
    text = write(CLUSTERS[name])
    result = update(text, CLUSTERS[name])
    assert (result.text, [each for each in result.changes if "device plugin" not in each]) == (text, [])


def test_a_second_reservation_follows_the_first_and_renames_nothing():
    before = write(GKE)
    result = update(before, GKE + SECOND_RESERVATION)
    assert "        - name: reserved-r2" in list_added(before, result.text)
    assert [*name_flavors(result.text)] == [
        f"H100/{it}" for it in ("reserved", "reserved-r2", "on-demand", "spot")
    ]
    assert name_flavors(before).items() < name_flavors(result.text).items()
    assert result.changes == ["added H100/reserved-r2, with a quota of 8; it goes to ClusterQueue main"]


def test_the_manuals_changes_are_real():
    spot = build_nodes("more-spot", GKE[2]["metadata"]["labels"], taints=[GPU_TAINT])
    changes = update(write(GKE), GKE + SECOND_RESERVATION + spot).changes
    assert changes == find_block("docs/install.md", "text").splitlines()


def test_without_values_the_installed_pools_keep_their_names():
    before = write(GKE)
    installed = Catalog(parse_values(before, "values").policy)
    after = propose_values([convert(each, Node) for each in GKE + SECOND_RESERVATION], installed)
    assert name_flavors(before).items() < name_flavors(after).items()


def test_an_admins_names_shares_labels_and_layout_stay():
    nodes = [build_nodes(pool, {"gpu": "big", "pool": pool})[0] for pool in "ab"] + build_nodes("l4", L4)
    result = update(OWN, nodes)
    assert [line for line in list_added(OWN, result.text) if "node:" not in line] == [
        "            - name: on-demand-b",
        "              nodeLabels: {pool: b}",
        "              quota: 8  # On 1 node.",
        "        L4:",
        "          nodeLabels: {cloud.google.com/gke-accelerator: nvidia-l4}",
        "          quota: 8  # On 1 node.",
    ]
    assert "1024G}\n\n    # What everyone gets.\n" in result.text
    assert result.changes[0] == "hopper/first has a quota of 6, and its nodes offer 8"
    assert all("give a ClusterQueue a share" in each for each in result.changes[1:])


@pytest.mark.parametrize(
    ("nodes", "change"),
    [
        ([], "L4 has no nodes now"),
        (build_nodes("a", L4, count=2), "L4 has a quota of 8, and its nodes offer 16"),
        (
            build_nodes("a", L4, cordoned=True),
            "offer 0, without the nodes that are cordoned or not ready (a-0)",
        ),
        (build_nodes("a", L4, taints=["new:NoSchedule"]), "whose taint it does not tolerate (new)"),
        (
            build_nodes("a", L4, offers={"nvidia.com/gpu": 16}),
            "with 16 nvidia.com/gpu, and its `node` allows a pod 8",
        ),
        (build_nodes("a", L4 | {"kubernetes.io/hostname": ""}), "lack a label of kueue.topologyLevels"),
        (build_nodes("a", L4, offers={"nvidia.com/gpu": 8, "example.com/nic": 1}), "offer example.com/nic"),
        (build_nodes("a", {"nvidia.com/gpu.product": "NVIDIA-L4"}), "these L4 nodes are in no pool"),
        (build_nodes("a", L4) + build_nodes("b"), "these GPU nodes are in no pool"),
    ],
)
def test_any_other_difference_is_only_told_of(nodes, change):
    before = write(build_nodes("a", L4))
    result = update(before, nodes)
    assert result.text == before
    assert change in "\n".join(result.changes)


@pytest.mark.parametrize(
    "text",
    [
        "# Kept.\nreplicaCount: 1",
        "policy: {}  # Kept.\n",
        "policy:\n  accelerators:  # Kept.\nreplicaCount: 1\n",
        "---\npolicy:\n  # Kept.\n  accelerators: {}\n",
        "\ufeffpolicy:\r\n  defaults: {queue: a}  # Kept.\r\n",
    ],
)
def test_the_keys_above_a_first_accelerator_are_added_too(text):
    result = update(text, build_nodes("a", L4))
    assert "# Kept." in result.text
    assert [*name_flavors(result.text)] == ["L4"]


@settings(max_examples=40)
@given(st.data(), st.sampled_from(["gke", "eks", "aks", "nebius", "nvidia", "tpu"]), st.booleans())
def test_no_flavor_is_renamed_no_node_is_in_two_pools_and_a_second_run_adds_nothing(data, name, is_dumped):
    nodes = CLUSTERS[name] + (SECOND_RESERVATION if name == "gke" else [])
    before = write([each for each in nodes if data.draw(st.booleans())])
    before = yaml.safe_dump(read_document(before, "values")) if is_dumped else before
    after = update(before, nodes).text
    list_added(before, after)
    assert name_flavors(before).items() <= name_flavors(after).items()
    assert update(after, nodes).text == after
    for node in nodes:
        pools = [
            each.key
            for each in list_local_flavors(parse_values(after, "values"))[1:]
            if each.resource in node["status"]["allocatable"]
            if each.spec["nodeLabels"].items() <= node["metadata"]["labels"].items()
        ]
        assert len(pools) <= 1


def test_a_file_that_cannot_take_lines_is_written_anew_with_a_warning(tmp_path):
    (path := tmp_path / "values.yaml").write_text(
        "# Lost.\n" + json.dumps(read_document(write(GKE), "values"))
    )
    result = discover(GKE + SECOND_RESERVATION, "--values", str(path))
    assert "H100/reserved-r2" in name_flavors(result.stdout)
    assert "without its comments" in result.stderr


def test_the_values_go_to_standard_output_and_the_changes_to_standard_error(tmp_path):
    (path := tmp_path / "values.yaml").write_text(write(GKE))
    result = discover(GKE, "--values", str(path))
    assert (result.stdout, result.stderr) == (write(GKE), "the nodes are as these values say\n")
    as_json = discover(GKE + SECOND_RESERVATION, "--values", str(path), "-o", "json").stdout
    assert len(json.loads(as_json)["policy"]["accelerators"]["H100"]["pools"]) == 4


@pytest.mark.parametrize(
    ("text", "message"), [("", "the shell has emptied it"), ("polcy: {}", "values.yaml:1"), ("- 1", "a map")]
)
def test_bad_values_exit_with_2(tmp_path, text, message):
    (path := tmp_path / "values.yaml").write_text(text)
    result = discover(GKE, "--values", str(path))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
