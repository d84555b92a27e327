"""Whatever name a user has leads to their run."""

import pytest

from kueue_usher import keys
from kueue_usher.answers.runs import explain_absence, find_last_stop, match_runs, select_events
from kueue_usher.api.events import Event
from kueue_usher.api.meta import Meta, Owner
from tests.harness.manifests import job, jobset, owned_by, pod, server, sky_pod, sky_services
from tests.unit.commands.why.stage import NOW, Stage, refer


@pytest.fixture(scope="module")
def runs():
    stage = Stage(sky_services("dev-1a2b", 2))
    parent = stage.submit(jobset("tune"))
    child = stage.store(job("tune-worker-0", owners=[refer(parent)]))
    stage.store(pod("tune-worker-0-x", owners=[refer(child)]))
    stage.submit(
        *(sky_pod("dev-1a2b", each, annotations={keys.SKYPILOT_CLUSTER_LABEL: "dev"}) for each in (1, 0))
    )
    for place in (1, 0):
        stage.store(sky_pod("free-1a2b", place, annotations={keys.SKYPILOT_CLUSTER_LABEL: "free"}))
    for name in ("t-1", "t-2"):
        stage.submit(job(name, pod_annotations={"metaflow/run_id": "42", "metaflow/flow_name": "Train"}))
    stage.submit(job("nightly-123", owners=owned_by("batch/v1", "CronJob", "nightly")))
    for name in ("step-a", "step-b"):
        stage.store(pod(name, owners=owned_by("argoproj.io/v1alpha1", "Workflow", "dag", "uid-dag")))
    web = stage.store(server("StatefulSet", "web"))
    for name in ("web-0", "web-1"):
        stage.store(pod(name, owners=[refer(web)]))
    stage.store(job("bare"))
    stage.submit(job("twin"))
    stage.store(pod("twin", owners=owned_by("v1", "Pod", "twin", "uid-twin-pod")))["metadata"]["uid"] = (
        "uid-twin-pod"
    )
    return stage.list_runs()


@pytest.mark.parametrize(
    ("targets", "titles"),
    [
        ("tune jobset/tune JobSet/tune jobsets.jobset.x-k8s.io/tune", "JobSet/tune"),
        (
            "job/tune-worker-0 tune-worker-0-x po/tune-worker-0-x jobset-tune-1a2b3 wl/jobset-tune-1a2b3",
            "JobSet/tune",
        ),
        ("dev sky/dev dev-1a2b dev-1a2b-worker1", "Pod/dev-1a2b-head"),
        ("free pod/free-1a2b-worker1", "Pod/free-1a2b-head"),
        ("42 Train/42 metaflow/42 metaflow/Train/42", "Job/t-1 Job/t-2"),
        ("nightly cronjob/nightly", "Job/nightly-123"),
        ("dag wf/dag", "Pod/step-a Pod/step-b"),
        ("web sts/web web-1", "StatefulSet/web"),
        ("bare", "Job/bare"),
        ("twin", "Job/twin Pod/twin"),
        ("pods/twin", "Pod/twin"),
        ("job/tune tun Other/42 / job/", ""),
    ],
)
def test_a_name_leads_to_its_runs(runs, targets, titles):
    for target in targets.split():
        assert [each.title for each in match_runs(runs, target)] == titles.split(), target


def test_every_pod_is_in_one_run_and_no_child_is_a_run(runs):
    names = [each.metadata.name for run in runs for each in run.pods]
    assert len(names) == len(set(names)) == 10
    assert len(runs) == 12


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("job/tune", 'did you mean "JobSet/tune"'),
        ("tuna", 'did you mean "tune"'),
        ("job/big", "the last word on Pod big was ExceedsQuota: Too large."),
        ("gone", "the last word on Pod gone-1a2b3c4d-head was Preempted: Deleted."),
        ("bi", '"bi"; check -n'),
        ("(", '"("; check -n'),
    ],
)
def test_a_name_that_leads_nowhere(runs, target, words):
    events = [
        Event(Meta(), Owner("v1", "Pod", name), "Warning", reason, message, 1, NOW.replace(minute=minute))
        for minute, name, reason, message in (
            (1, "big", "ExceedsQuota", "Too large."),
            (3, "gone-1a2b3c4d-head", "Preempted", "Deleted. For more, run: this"),
            (2, "gone-1a2b3c4d-head", "WaitingForQuota", "Waits."),
        )
    ]
    said = explain_absence(target, runs, select_events(target, events))
    assert words in said
    assert "For more" not in said


STOP = ("Stopped", "Preempted to accommodate a workload")


@pytest.mark.parametrize(
    ("history", "reason"),
    [
        ([("Started", ""), STOP, ("Preempted", "It was preempted")], "Preempted"),
        ([STOP, ("Stopped", "Workload is deleted")], "Preempted"),
        ([("Preempted", "Preempted by pod 1a2b on node n1")], "Preempted"),
        ([STOP, ("Started", "Admitted by clusterQueue q")], None),
        ([STOP, ("ExceedsQuota", "Too large.")], None),
    ],
)
def test_a_stop_explains_a_run_that_is_gone_unless_it_came_again(history, reason):
    events = [
        Event(reason=each, message=message, event_time=NOW.replace(minute=minute))
        for minute, (each, message) in enumerate(history)
    ]
    stop = find_last_stop(events)
    assert (stop and stop[1].reason) == reason
