"""An owner is told when being queued overrides what it wrote."""

import pytest

from kueue_usher import keys
from tests.harness.manifests import job, kubeflow_job, ours, pod, spark
from tests.harness.offline import Offline
from tests.unit.decision.rejected import with_spec

POLICY = {
    "defaults": {"queue": "main", "priority": "normal"},
    "rules": [{"match": {"priorityClassNames": ["urgent-*"]}, "priority": "high"}],
}


@pytest.mark.parametrize("build", [job, pod])
@pytest.mark.parametrize(
    ("given", "priority", "reasons"),
    [
        ({}, "normal", []),
        ({"priorityClassName": "batch"}, "normal", ["PriorityOverridden"]),
        ({"priorityClassName": "normal"}, "normal", []),
        ({"priorityClassName": "urgent-1"}, "high", []),
        ({"priorityClassName": "batch", "labels": ours(priority="low")}, "low", []),
    ],
)
def test_a_priority_class_that_a_default_hides_gets_a_warning(build, given, priority, reasons):
    result = Offline(POLICY).create(build(**given))
    assert (result.allowed, result.labels[keys.PRIORITY_LABEL], result.reasons) == (True, priority, reasons)


@pytest.mark.parametrize(
    ("labels", "reasons"),
    [
        (None, ["SuspendOverridden"]),
        ({keys.QUEUE_LABEL: "main"}, []),
        (ours(queue="main"), []),
        (ours(enabled=False), []),
    ],
)
def test_a_suspended_job_that_asked_for_no_queue_is_told_that_it_will_start(labels, reasons):
    result = Offline().create(with_spec(job(labels=labels), suspend=True))
    assert (result.allowed, result.reasons) == (True, reasons)


@pytest.mark.parametrize(
    ("name", "priority", "reasons"), [("urgent-1", "high", []), ("batch", "normal", ["PriorityOverridden"])]
)
def test_a_priority_class_outside_a_pod_template_counts_too(name, priority, reasons):
    application, policy = spark(), {"schedulingPolicy": {"priorityClass": name}}
    application["spec"]["driver"]["priorityClassName"] = name
    jobs = [kubeflow_job(kind, priorityClassName="normal") for kind in ("PyTorchJob", "MPIJob")]
    for manifest in (application, *[with_spec(each, runPolicy=policy) for each in jobs]):
        result = Offline(POLICY).create(manifest)
        assert (result.labels[keys.PRIORITY_LABEL], result.reasons) == (priority, reasons)
    assert Offline(POLICY).create(with_spec(jobs[0], runPolicy={"schedulingPolicy": None})).reasons == []
