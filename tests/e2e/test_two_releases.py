"""Two releases whose policies disagree select one namespace."""

import pytest

from kueue_usher import keys
from tests.e2e.submitting import PRIORITY, QUEUE, build_values, read_decision, refuse
from tests.harness import Release, eventually
from tests.harness.manifests import job, ours

FIRST = build_values("main", "other")
SECOND = {"policy": {"defaults": {"queue": "other", "priority": "low", "allowedQueues": []}}}


@pytest.fixture(scope="module")
def releases(cluster):
    return Release(cluster, FIRST, name="a"), Release(cluster, SECOND, name="b", namespace="usher-b")


def test_the_later_release_leaves_alone_what_the_earlier_has_labelled(cluster, releases, namespace):
    eventually(lambda: cluster.find("LocalQueue", "other", namespace))
    manifest = job(gpus=1, labels=ours(accelerator="T4"))

    made = cluster.create(manifest, namespace, dry_run=True)

    assert (made.labels[QUEUE], PRIORITY in made.labels, made.warnings) == ("main", False, [])
    assert read_decision(made)["labels"] == {QUEUE: "main"}
    assert read_decision(made)["pods"]["main"]["nodeSelector"] == {"example.com/gpu": "t4"}
    eventually(
        lambda: any("00-a-kueue-usher" in each.get("untouched", "") for each in releases[1].read_logs())
    )


def test_with_no_earlier_release_a_forged_record_gets_past_no_limit(cluster, releases, namespace):
    eventually(lambda: cluster.find("LocalQueue", "main", namespace))
    forged = job(labels={QUEUE: "main"}, annotations={keys.DECISION_ANNOTATION: '{"v":1}'})

    releases[0].uninstall()

    def is_refused():
        try:
            return refuse(cluster.create, forged, namespace, dry_run=True).status == 403
        except pytest.fail.Exception:
            return False

    eventually(is_refused)
