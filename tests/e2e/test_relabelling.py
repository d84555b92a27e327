"""Bumping and moving a waiting run with our keys, and the cap on its time."""

import pytest

from kueue_usher import keys
from tests.e2e.submitting import (
    MAX_TIME,
    PRIORITY,
    QUEUE,
    build_values,
    list_warnings,
    read_decision,
    refuse,
    wait_for_admission,
)
from tests.harness import eventually
from tests.harness.manifests import job, jobset, kubeflow_job, lws, ours, pod, server

LIMITS = {"allowedPriorities": ["high"], "allowedRunTime": "2h"}
VALUES = build_values("main", "spare", defaults={"queue": "main", "priority": "normal"} | LIMITS)
GROUP = ours(group="gang", group_size=2)

pytestmark = pytest.mark.usefixtures("release")


def relabel(client, obj, labels):
    return client.patch(obj, {"metadata": {"labels": labels}})


@pytest.fixture
def held(cluster, namespace):
    """A namespace whose usual queue is on hold."""
    queue = eventually(lambda: cluster.get("LocalQueue", "main", namespace))
    eventually(lambda: cluster.get("LocalQueue", "spare", namespace))
    cluster.patch(queue, {"spec": {"stopPolicy": "Hold"}})
    if cluster.kueue.controller:
        eventually(lambda: "Stopped" in str(cluster.get(queue).get("status")))
    return namespace


def test_kueues_labels_follow_ours_within_the_limits(cluster, held):
    made = cluster.as_user("ann").create(job(annotations=ours(queue="main", priority="normal")), held)
    cluster.patch(made, {"spec": {"suspend": True}})  # As Kueue does.
    assert refuse(relabel, cluster, made, ours(priority="low")).status == 403
    assert "did you mean" in refuse(relabel, cluster, made, ours(queue="spar")).message
    moved = relabel(cluster, made, ours(queue="spare", priority="high"))
    assert (moved.labels[QUEUE], moved.labels[PRIORITY], list_warnings(moved)) == ("spare", "high", [])
    assert read_decision(moved)["user"] == "ann"


def test_run_time_is_capped_at_creation_and_later(cluster, held):
    assert refuse(cluster.create, job(labels=ours(max_run_time="3h")), held).status == 403
    made = cluster.create(job(), held)
    assert made.labels[MAX_TIME] == "7200"
    assert refuse(relabel, cluster, made, {MAX_TIME: "7201"}).status == 403
    assert relabel(cluster, made, {MAX_TIME: None}).labels[MAX_TIME] == "7200"
    assert relabel(cluster, made, {MAX_TIME: "60"}).labels[MAX_TIME] == "60"


@pytest.mark.real_kueue
@pytest.mark.parametrize(
    "manifests",
    [
        pytest.param([job()], id="Job"),
        pytest.param([pod()], id="Pod"),
        pytest.param([pod(name, GROUP) for name in ("a", "b")], id="group"),
        pytest.param([jobset()], id="JobSet", marks=pytest.mark.real_jobset),
        pytest.param([lws()], id="LeaderWorkerSet", marks=pytest.mark.real_lws),
        pytest.param([kubeflow_job("PyTorchJob")], id="PyTorchJob"),
        pytest.param([server("Deployment", replicas=1)], id="Deployment"),
    ],
)
def test_kueue_bumps_a_waiting_run_and_then_admits_it_in_the_other_queue(cluster, held, manifests):
    def expect(*wanted):
        """A Deployment's rollout leaves it with a Workload for each old pod too."""

        def has_it():
            workloads = cluster.list("Workload", held)
            seen = [
                (it["spec"]["queueName"], it["spec"]["priority"], it.has_condition("Admitted"))
                for it in workloads
            ]
            assert wanted in seen
            return True

        eventually(has_it, 90)

    made = [cluster.create(each, held) for each in manifests]
    expect("main", 100, False)
    for each in made:
        relabel(cluster, each, ours(priority="high"))
    expect("main", 1000, False)
    for each in made:
        relabel(cluster, each, ours(queue="spare"))
    expect("spare", 1000, True)


@pytest.mark.real_kueue
def test_a_statefulset_can_be_moved(cluster, held):
    made = cluster.create(server("StatefulSet"), held)
    eventually(lambda: cluster.list("Workload", held), 90)
    relabel(cluster, made, ours(queue="spare"))
    assert wait_for_admission(cluster, held)[0]["spec"]["queueName"] == "spare"


@pytest.mark.real_kueue
def test_a_running_job_keeps_its_queue_but_may_change_its_priority(cluster, namespace):
    made = cluster.create(job(), namespace)
    eventually(lambda: not cluster.get(made)["spec"]["suspend"], 90)
    changed = relabel(cluster, made, ours(queue="spare", priority="high"))
    assert changed.labels[keys.QUEUE_LABEL] == "main"
    assert "only while it waits" in list_warnings(changed)[0]
    eventually(lambda: wait_for_admission(cluster, namespace)[0]["spec"]["priority"] == 1000, 90)
