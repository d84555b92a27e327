"""What the controller's own token may write. Every request is a dry run."""

import pytest

from kueue_usher import keys
from kueue_usher.api.events import CONTROLLER
from tests.e2e.submitting import build_values
from tests.harness import ApiError, eventually, queues
from tests.harness.client import Client
from tests.harness.manifests import BUILDERS, job, jobset, ours

VALUES = build_values() | {"controller": {"failTimedOutJobs": True}}
STAMP = "2030-01-01T00:00:00Z"
OURS = {"labels": {keys.APP_NAME_LABEL: "kueue-usher"}}


@pytest.fixture(scope="module")
def controller(cluster, release):
    token = cluster.create_token(release.find("ServiceAccount", "controller").name, release.namespace)
    client = Client(cluster.url, cluster.pki.ca, [("Authorization", f"Bearer {token}")])
    eventually(lambda: not may_delete(client, "clusterqueues", "shared"))
    yield client
    client.close()


def is_allowed(send, *args, **options):
    try:
        send(*args, **options)
    except ApiError as error:
        if "the controller may" not in error.message:
            raise
        return False
    return True


def may_delete(client, resource, name):
    path = f"/apis/kueue.x-k8s.io/v1beta2/{resource}/{name}"
    return is_allowed(client.request, "DELETE", path, {"dryRun": ["All"]})


def test_it_deletes_only_what_its_release_has_retired_or_dropped(cluster, release, controller):
    def note(release_name, **more):
        return OURS | {"annotations": {"meta.helm.sh/release-name": release_name} | more}

    retired = {keys.RETIRED_ANNOTATION: "true"}
    for resource, build, metadata, is_unneeded in [
        ("clusterqueues", queues.cluster_queue, {"annotations": retired}, False),
        ("clusterqueues", queues.cluster_queue, note("another", **retired), False),
        ("clusterqueues", queues.cluster_queue, note(release.name, **retired), True),
        ("resourceflavors", queues.flavor, {}, False),
        ("resourceflavors", queues.flavor, note(release.name), True),
        ("resourceflavors", queues.flavor, OURS, True),
    ]:
        manifest = build(f"it-{len(cluster.list(build()['kind']))}")
        manifest["metadata"] |= metadata
        assert may_delete(controller, resource, cluster.create(manifest).name) == is_unneeded, metadata
    assert not may_delete(controller, "resourceflavors", "usher-cpu")


@pytest.mark.parametrize("build", [job, jobset])
def test_it_only_fails_and_only_what_is_queued_and_suspended(cluster, controller, namespace, build):
    def create(name, labels, suspend=True):
        manifest = build(name, labels)
        manifest["spec"] |= {"suspend": suspend, "managedBy": "example.com/nobody"}
        return cluster.create(manifest, namespace)

    def may_end(made, types=("FailureTarget", "Failed"), metadata=None, **status):
        more = {"status": "True", "reason": "Late", "message": "", "lastTransitionTime": STAMP}
        status["conditions"] = [{"type": each} | more for each in types]
        status |= {"startTime": STAMP} if build is job else {}
        patch = {"metadata": metadata or {}, "status": status}
        return is_allowed(controller.patch, made, patch, dry_run=True, subresource="status")

    waiting = create("waiting", ours(queue="absent", on_problem="warn"))
    assert may_end(waiting)
    assert not may_end(create("unqueued", ours(enabled="false")))
    running = create("running", {}, suspend=False)
    assert not may_end(eventually(lambda: not cluster.get(running)["spec"]["suspend"] and running))
    assert not may_end(waiting, ["Suspended"])
    assert not may_end(waiting, **{"succeeded": 1} if build is job else {"terminalState": "Completed"})
    if build is job:  # A custom resource's status takes no metadata.
        assert not may_end(waiting, metadata={"labels": {"a": "b"}})


@pytest.mark.parametrize(
    ("kind", "failed", "other"),
    [
        ("RayJob", {"jobDeploymentStatus": "Failed"}, {"jobDeploymentStatus": "Complete"}),
        ("SparkApplication", *({"applicationState": {"state": each}} for each in ("FAILED", "COMPLETED"))),
        ("MPIJob", *({"conditions": [{"type": it, "status": "True"}]} for it in ("Failed", "Succeeded"))),
    ],
)
def test_it_gives_an_operators_kind_no_other_end(cluster, controller, namespace, kind, failed, other):
    manifest = BUILDERS[kind](labels=ours(queue="absent", on_problem="warn"))
    manifest["spec"] |= {"runPolicy": {"suspend": True}} if kind == "MPIJob" else {"suspend": True}
    made = cluster.set_status(cluster.create(manifest, namespace), {"conditions": []})
    assert is_allowed(controller.patch, made, {"status": failed}, dry_run=True, subresource="status")
    assert not is_allowed(controller.patch, made, {"status": other}, dry_run=True, subresource="status")


def test_it_writes_only_events_of_its_own(cluster, controller, namespace):
    def event(name, source):
        subject = {"kind": "Pod", "namespace": namespace, "name": "run"}
        fields = {"metadata": {"name": name}, "involvedObject": subject, "source": {"component": source}}
        return {"apiVersion": "v1", "kind": "Event"} | fields

    own, other = (cluster.create(event(each, each), namespace) for each in (CONTROLLER, "kubelet"))
    assert is_allowed(controller.create, event("new", CONTROLLER), namespace, dry_run=True)
    assert not is_allowed(controller.create, event("new", "kubelet"), namespace, dry_run=True)
    assert is_allowed(controller.patch, own, {"message": "Still.", "count": 2}, dry_run=True)
    assert not is_allowed(controller.patch, other, {"message": "Forged."}, dry_run=True)
    assert not is_allowed(controller.patch, other, {"source": own["source"]}, dry_run=True)
