"""Helm takes what `discover` proposes, and makes a flavor of each pool."""

import pytest

from tests.unit.commands.discover.nodes import CLUSTERS
from tests.unit.commands.discover.test_proposal import propose


@pytest.mark.slow
@pytest.mark.parametrize("name", CLUSTERS)
def test_the_values_render(render, name):
    values = propose(CLUSTERS[name])
    (group,) = render(values).list("ClusterQueue")["main"]["spec"]["resourceGroups"]
    entries = values["policy"].get("accelerators", {}).values()
    assert len(group["flavors"]) == 1 + sum(len(entry.get("pools", [entry])) for entry in entries)
