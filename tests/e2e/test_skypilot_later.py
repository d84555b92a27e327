"""What happens to a SkyPilot cluster when time has passed, or the policy has changed."""

import copy
import sys

import pytest

from kueue_usher import keys
from tests.e2e.pod_groups import H100, VALUES, Sky, add_node, read_group
from tests.harness import ApiError
from tests.harness.manifests import GKE, require, sky_pod

ON_H100 = {"gpus": 8, "affinity": require({GKE: H100})}
NEW_TOLERATION = {"key": "example.com/new", "operator": "Exists"}
# The API server dates a Service itself, so it is the server under test that has to live in the future.
TEN_MINUTES_LATER = """
import time
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.cli.main import main

Reviewer.__init__.__kwdefaults__["clock"] = lambda: time.time() + 600
main()
"""


@pytest.fixture(scope="module", autouse=True)
def _node(cluster):
    add_node(cluster)


def test_a_head_replaced_after_the_policy_changed_is_like_its_siblings(cluster, install, namespace):
    values = copy.deepcopy(VALUES)
    values["policy"]["defaults"]["maxRunTime"] = "12h"
    release, sky = install(values), Sky(cluster, namespace)
    head, *workers = sky.launch(3, **ON_H100)
    sky.assert_started([head, *workers], workloads=[3])

    values["policy"]["defaults"] = {"queue": "other", "priority": "high", "maxRunTime": "1h"}
    values["policy"]["accelerators"]["H100"]["tolerations"] = [NEW_TOLERATION]
    release.upgrade(values)
    stranger = sky.create(
        sky_pod("new", **ON_H100, labels={f"{keys.PREFIX}on-problem": "warn"}), dry_run=True
    )
    assert stranger.labels[keys.MAX_TIME_LABEL] == "3600"
    assert NEW_TOLERATION in stranger["spec"]["tolerations"]

    for change in ({}, {"enabled": False}):
        if change:
            values["policy"]["defaults"] |= change
            release.upgrade(values)
        sky.remove(head)
        (replacement,) = sky.make_pods([0], **ON_H100)

        assert replacement.labels == head.labels
        assert replacement.labels[keys.MAX_TIME_LABEL] == "43200"
        for field in ("tolerations", "nodeSelector"):
            assert replacement["spec"][field] == head["spec"][field]
        sky.assert_started([replacement, *workers], workloads=[3])


def test_old_services_size_no_new_group_but_a_live_one_still_heals(cluster, install, namespace):
    release, sky = install(VALUES), Sky(cluster, namespace)
    head, worker = sky.launch(2)
    sky.assert_started([head, worker], workloads=[2])
    release.replica.kill()
    release.add_replica(command=(sys.executable, "-c", TEN_MINUTES_LATER))

    sky.remove(worker)
    (worker,) = sky.make_pods([1])
    assert read_group([head, worker])[1] == 2
    sky.assert_started([head, worker], workloads=[2])

    sky.remove(head, worker)
    with pytest.raises(ApiError, match="Services are over five minutes old"):
        sky.make_pods([0])
    assert "launch again" in sky.wait_for_event("GroupSizeUnknown")
