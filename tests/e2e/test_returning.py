"""Runs whose submitter makes their pods again: the API server tells us of each stop."""

import time

import pytest

from kueue_usher import keys
from kueue_usher.controllers.events import format_time
from tests.e2e.pod_groups import VALUES, Sky
from tests.harness import ApiError, Release, eventually
from tests.harness.manifests import ours, owned_by, pod, sky_pod

HOUR = ours(max_run_time="1h")


@pytest.fixture(scope="module")
def release(cluster):
    return Release(cluster, VALUES)


def stop(sky, manifest, by, after):
    made, now = sky.create(manifest), int(time.time())
    condition = {"type": by, "status": "True", "lastTransitionTime": format_time(now)}
    sky.cluster.set_status(made, {"startTime": format_time(now - after), "conditions": [condition]})
    sky.remove(made)


def test_the_time_that_a_run_has_used_outlasts_its_pods_and_the_replicas(release, cluster, namespace):
    sky = Sky(cluster, namespace)
    sky.make_services(1)

    task = pod(labels=HOUR, owners=owned_by("flyte.org/v1", "TaskAction"))
    job = sky_pod(sky.name, 0, HOUR, annotations={"skypilot-managed-job-id": "1"})

    stop(sky, task, "DisruptionTarget", after=600)
    stop(sky, job, "TerminationTarget", after=3600)
    eventually(lambda: sky.create(task, dry_run=True).labels[keys.MAX_TIME_LABEL] == "3000")

    release.replica.stop()
    release.replica.start()
    release.replica.wait_ready()
    assert eventually(lambda: sky.create(task, dry_run=True)).labels[keys.MAX_TIME_LABEL] == "3000"
    with pytest.raises(ApiError, match="has used up its time limit of 1h"):
        sky.create(job)
