"""Our answers against recorded trials on the real Kueue and kube-scheduler. Run with -s for the counts."""

import json
import re

import pytest

from tests.harness.manifests import GPU
from tests.unit.decision.placement.comparison import Comparison
from tests.unit.decision.placement.foresight import foresee


@pytest.mark.slow
def test_what_can_be_placed_gets_nodes_and_the_rest_is_reported():
    comparison = Comparison()
    trials = comparison.recording.replay()
    answers = {case.name: case.ask_offline() for case in comparison.cases}
    fates = {case.name: foresee(case, trials[case.name], answers[case.name]) for case in comparison.cases}
    comparison.judge(trials, answers, fates)


@pytest.mark.slow
def test_the_flavors_that_were_tried_are_the_charts():
    def summarize(queue, specs):
        (group,) = queue["spec"]["resourceGroups"]
        return [
            (
                flavor["name"],
                {field: value for field, value in specs[flavor["name"]].items() if value},
                [each["nominalQuota"] for each in flavor["resources"] if each["name"] == GPU],
            )
            for flavor in group["flavors"]
        ]

    for case in Comparison().cases:
        if case.cluster.is_charted:
            unhashed = json.loads(re.sub(r'-[0-9a-f]{8}"', '"', json.dumps(case.list_objects())))
            charted = {each["metadata"]["name"]: each for each in unhashed}
            tried = {each.name: each.spec for each in case.cluster.flavors}
            assert summarize(case.cluster.build_cluster_queue("shared"), tried) == summarize(
                charted["shared"], {name: each["spec"] for name, each in charted.items()}
            )
