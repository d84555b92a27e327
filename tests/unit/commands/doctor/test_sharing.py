"""What would keep `perUser` from working, and that the lines which are printed mend it."""

import re

import pytest
import yaml

from kueue_usher.commands.doctor.checks import run_check
from tests.harness.manifests import GPU
from tests.unit.commands.doctor.builders import build_facts, cluster_queue

POLICY = {"localQueues": [{"name": "main", "clusterQueue": "shared", "perUser": True}]}
FAIR = cluster_queue(admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})
HALF_LIFE = {"usageHalfLifeTime": "1h"}


def check(sharing, queue=FAIR):
    facts = build_facts(POLICY, objects=[queue], config={"admissionFairSharing": sharing})
    return run_check("local-queues", facts).findings


@pytest.mark.parametrize(
    ("sharing", "words"),
    [({}, "no record"), ({"usageHalfLifeTime": "0s"}, "no record"), (HALF_LIFE, "each byte of")],
)
def test_the_printed_lines_mend_kueues_configuration(sharing, words):
    (found,) = check(sharing)
    assert words in found.message
    lines = yaml.safe_load(re.search(r"\w+: \{.*\}", found.fix)[0])
    mended = sharing | lines.get("admissionFairSharing", lines)
    assert (check(mended), mended["resourceWeights"][GPU], mended["resourceWeights"]["cpu"]) == ([], 1, 0)


def test_a_cluster_queue_of_ones_own_needs_its_scope():
    assert any("admissionScope" in each.fix for each in check({}, cluster_queue()))
