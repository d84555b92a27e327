import json

import pytest
from typer.testing import CliRunner

from kueue_usher.cli.main import app
from tests.unit.commands.discover.nodes import CLUSTERS, build_nodes


def discover(items, *args):
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=1)
    return CliRunner().invoke(app, ["discover", "-", *args], input=listing, catch_exceptions=False)


def test_saved_nodes_need_no_cluster():
    values = json.loads(discover(CLUSTERS["amd"], "-o", "json").stdout)
    assert values["policy"]["accelerators"]["MI300X"]["resource"] == "amd.com/gpu"


@pytest.mark.parametrize(
    ("items", "args", "message"),
    [
        ([], [], "the files hold no Node"),
        (CLUSTERS["amd"], ["-l", "a=b"], "--selector works only on a cluster"),
        (build_nodes("a", offers={"cpu": "many"}), [], 'items[0].status.capacity.cpu: "many" is not a'),
    ],
)
def test_bad_input_exits_with_2(items, args, message):
    result = discover(items, *args)
    assert result.exit_code == 2
    assert message in result.stderr


def test_values_that_the_chart_would_refuse_come_with_a_warning():
    nodes = build_nodes("a", taints=[f"gpu{number}=a:NoSchedule" for number in range(9)])
    cause = "policy.accelerators.GPU.tolerations: gives"
    assert discover(nodes).stdout.startswith("# WARNING: the chart refuses these values")
    assert cause in discover(nodes, "-o", "json").stderr
    assert discover(CLUSTERS["gke"]).stderr == ""
