"""LocalQueues make themselves, with two replicas at work."""

import pytest

from kueue_usher import keys
from kueue_usher.policy.parse import merge_values
from tests.e2e.submitting import QUEUE, list_warnings, make_queues, refuse, wait_for_admission
from tests.harness import Release, eventually, queues
from tests.harness.manifests import job, ours, pod, template

ENTRIES = [
    {"name": "main", "clusterQueue": "vision", "namespaces": ["vision-*"]},
    {"name": "main", "clusterQueue": "shared"},
    {"name": "extra", "clusterQueue": "shared", "namespaces": ["*-both"]},
    {"name": "default", "clusterQueue": "shared", "namespaces": ["*-defaulted"]},
]
VALUES = {"policy": {"defaults": {"queue": "main"}, "localQueues": ENTRIES}}
OPT_OUT = {"metadata": {"labels": {keys.MANAGED_LABEL: None}}}
MOVE = {"metadata": {"annotations": ours(cluster_queue="vision")}}


@pytest.fixture(scope="module")
def earlier(cluster):
    """A namespace from before the install."""
    return cluster.make_namespace()


@pytest.fixture(scope="module", autouse=True)
def release(cluster, earlier):
    make_queues(cluster)
    # Work can follow its LocalQueue to `speech`, but not to `vision`, which has another flavor.
    cluster.create(queues.flavor("other"))
    cluster.create(queues.cluster_queue("vision", {"other": {}}))
    cluster.create(queues.cluster_queue("speech"))
    return Release(cluster, VALUES, replicas=2)


def list_targets(cluster, namespace):
    return {each.name: each["spec"]["clusterQueue"] for each in cluster.list("LocalQueue", namespace)}


def wait_for_targets(cluster, namespace, **targets):
    def check():
        assert list_targets(cluster, namespace) == targets
        return True

    eventually(check, 60)


def wait_for_a_removal(cluster):
    """Once a queue that became unwanted later is gone, an earlier one would have gone too."""
    namespace = cluster.make_namespace()
    wait_for_targets(cluster, namespace, main="shared")
    cluster.patch("Namespace", OPT_OUT, namespace)
    wait_for_targets(cluster, namespace)


def occupy(cluster, namespace):
    """Put a workload in the queue `main`, and return a function that takes it out."""
    queue = eventually(lambda: cluster.get("LocalQueue", "main", namespace))
    if not cluster.kueue.controller:
        cluster.set_status(queue, {"pendingWorkloads": 1})
        return lambda: cluster.set_status(queue, {"pendingWorkloads": 0})
    made = cluster.create(job(), namespace)
    eventually(lambda: cluster.get(queue)["status"]["admittedWorkloads"], 60)

    def vacate():
        cluster.delete(made)
        cluster.purge(["Workload"], namespace)

    return vacate


def list_writes(release, namespace):
    """Return what the replicas did to a namespace's LocalQueues, without the races that they lost."""
    return [
        each.verb
        for each in release.read_requests()
        if (each.resource, each.namespace) == ("localqueues", namespace)
        and each.verb != "get"
        and each.status < 300
    ]


def test_a_namespace_from_before_the_install_gets_its_queue(cluster, earlier):
    wait_for_targets(cluster, earlier, main="shared")


@pytest.mark.parametrize(
    ("name", "targets"),
    [("vision-{}", {"main": "vision"}), ("both", {"main": "shared", "extra": "shared"})],
    ids=["first-of-a-name", "every-name"],
)
def test_a_new_namespace_gets_the_entries_that_match_it(cluster, make_namespace, name, targets):
    wait_for_targets(cluster, make_namespace(name), **targets)


def test_a_namespace_gets_none_until_it_opts_in(cluster, make_namespace):
    namespace = make_namespace(managed=False)
    wait_for_targets(cluster, make_namespace(), main="shared")
    assert list_targets(cluster, namespace) == {}
    cluster.patch("Namespace", {"metadata": {"labels": {keys.MANAGED_LABEL: "true"}}}, namespace)
    wait_for_targets(cluster, namespace, main="shared")


def test_a_deleted_queue_returns_once(cluster, release, namespace):
    first = eventually(lambda: cluster.get("LocalQueue", "main", namespace))
    cluster.delete(first)
    eventually(lambda: cluster.get(first)["metadata"]["uid"] != first["metadata"]["uid"])
    wait_for_a_removal(cluster)
    assert list_writes(release, namespace) == ["create", "create"]


def test_a_namespace_names_its_cluster_queue(cluster, make_namespace):
    wait_for_targets(cluster, make_namespace(annotations=ours(cluster_queue="vision")), main="vision")
    renamed = make_namespace(annotations=ours(cluster_queue="vision", queue="team"))
    wait_for_targets(cluster, renamed, main="shared", team="vision")


def test_the_very_first_job_of_a_new_namespace_is_queued(cluster, make_namespace):
    made = [cluster.create(job(), make_namespace()) for _ in range(4)]
    assert [(each.labels[QUEUE], list_warnings(each)) for each in made] == [("main", [])] * 4
    for each in made if cluster.can_check("kueue") else ():
        wait_for_admission(cluster, each.namespace)


def test_a_review_creates_no_queue(cluster, release, namespace):
    wait_for_targets(cluster, namespace, main="shared")
    for dry_run in (True, False):
        refuse(cluster.create, job(labels=ours(queue="extra")), namespace, dry_run=dry_run)
    cluster.create(job(), namespace, dry_run=True)
    assert eventually(lambda: list_writes(release, namespace)) == ["create"]


def test_a_queue_that_is_not_ours_is_used_and_never_changed(cluster, release, make_namespace):
    namespace = make_namespace("both", managed=False)
    populated = queues.local_queue("main", "vision")
    populated["metadata"]["labels"] = {"kueue.x-k8s.io/auto-generated": "true"}
    of_another_release = queues.local_queue("theirs")
    of_another_release["metadata"]["labels"] = {
        keys.MANAGED_BY_LABEL: "kueue-usher",
        keys.OWNER_LABEL: "other",
    }
    for each in (populated, of_another_release):
        cluster.create(each, namespace)
    cluster.patch("Namespace", {"metadata": {"labels": {keys.MANAGED_LABEL: "true"}}}, namespace)
    wait_for_targets(cluster, namespace, main="vision", theirs="shared", extra="shared")
    assert cluster.create(job(), namespace, dry_run=True).labels[QUEUE] == "main"

    cluster.patch("Namespace", OPT_OUT, namespace)
    wait_for_targets(cluster, namespace, main="vision", theirs="shared")
    assert eventually(lambda: list_writes(release, namespace)[1:]) == ["delete"]


def test_an_unwanted_queue_goes_only_once_it_is_empty(cluster, namespace):
    vacate = occupy(cluster, namespace)
    cluster.patch("Namespace", OPT_OUT, namespace)
    wait_for_a_removal(cluster)
    assert list_targets(cluster, namespace) == {"main": "shared"}
    vacate()
    wait_for_targets(cluster, namespace)


def test_a_busy_queue_moves_to_a_team_with_the_same_flavors(cluster, namespace):
    eventually(lambda: cluster.get("LocalQueue", "main", namespace))
    full = cluster.create(queues.cluster_queue("full", {"plain": {"cpu": "1"}}))
    cluster.patch("Namespace", {"metadata": {"annotations": ours(cluster_queue="full")}}, namespace)
    wait_for_targets(cluster, namespace, main="full")
    pods = {"spec": {"containers": [{"name": "main", "image": "x", "resources": {"requests": {"cpu": "1"}}}]}}
    spec = {"queueName": "main", "podSets": [{"name": "main", "count": 1, "template": pods}]}
    running = cluster.create(queues.kueue_object("Workload", "running", spec=spec), namespace)
    if has_kueue := cluster.can_check("kueue"):
        running = eventually(lambda: (it := cluster.get(running)).has_condition("Admitted") and it, 60)
    waiting = cluster.create(queues.kueue_object("Workload", "waiting", spec=spec), namespace)

    cluster.patch("Namespace", {"metadata": {"annotations": ours(cluster_queue="speech")}}, namespace)
    wait_for_targets(cluster, namespace, main="speech")
    assert cluster.list("Event", namespace, fields="reason=QueueBusy") == []
    if has_kueue:
        eventually(lambda: cluster.get(waiting)["status"]["admission"]["clusterQueue"] == "speech", 60)
        assert cluster.get(running)["status"] == running["status"]
        eventually(lambda: cluster.get(full)["status"]["admittedWorkloads"] == 1)
        cluster.delete(running)
        eventually(lambda: cluster.get(full)["status"]["admittedWorkloads"] == 0)


def test_a_queue_waits_until_it_is_empty_to_move_to_other_flavors(cluster, release, namespace):
    vacate = occupy(cluster, namespace)
    cluster.patch("Namespace", MOVE, namespace)
    event, *_ = eventually(lambda: cluster.list("Event", namespace, fields="reason=QueueBusy"))
    assert 'should lead to ClusterQueue "vision"' in event["message"]
    eventually(lambda: release.read_metric("usher_local_queues_blocked") == len(release.replicas))
    wait_for_a_removal(cluster)
    assert list_targets(cluster, namespace) == {"main": "shared"}

    vacate()
    wait_for_targets(cluster, namespace, main="vision")
    eventually(lambda: release.read_metric("usher_local_queues_blocked") == 0)
    wait_for_a_removal(cluster)
    assert list_writes(release, namespace) == ["create", "delete", "create"]


def test_a_stopped_queue_stays_and_its_work_stays_held(cluster, make_namespace):
    changes = {make_namespace(): OPT_OUT, make_namespace(): MOVE}
    before = {}
    for namespace, change in changes.items():
        queue = eventually(lambda namespace=namespace: cluster.get("LocalQueue", "main", namespace))
        before[namespace] = cluster.patch(queue, {"spec": {"stopPolicy": "Hold"}})["metadata"]["uid"]
        if change is MOVE and cluster.kueue.controller:
            eventually(lambda queue=queue: "Stopped" in str(cluster.get(queue).get("status")))
            cluster.create(job(), namespace)
        cluster.patch("Namespace", change, namespace)
    wait_for_a_removal(cluster)
    assert {each: cluster.get("LocalQueue", "main", each)["metadata"]["uid"] for each in changes} == before
    opted_out, moved = changes
    assert cluster.list("Pod", moved) == []
    event, *_ = eventually(lambda: cluster.list("Event", moved, fields="reason=QueueBusy"))
    assert "it is stopped" in event["message"]

    cluster.patch("LocalQueue", {"spec": {"stopPolicy": "None"}}, "main", opted_out)
    wait_for_targets(cluster, opted_out)


def test_work_that_the_status_does_not_count_keeps_its_queue(cluster, make_namespace):
    """No Kueue counts a deactivated Workload or an incomplete group, and an absent one counts nothing."""
    pod_set = {"name": "main", "count": 1, "template": template()}
    spec = {"queueName": "main", "active": False, "podSets": [pod_set]}
    grouped = pod("run", {QUEUE: "main", keys.GROUP_LABEL: "run"}, {keys.GROUP_COUNT_ANNOTATION: "2"})
    manifests = [queues.kueue_object("Workload", "run", spec=spec), grouped]
    if not cluster.kueue.controller:
        manifests.append(merge_values(job(), {"spec": {"suspend": True}}))
    made = [cluster.create(each, make_namespace()) for each in manifests]
    for each in made:
        wait_for_targets(cluster, each.namespace, main="shared")
        cluster.patch("Namespace", MOVE, each.namespace)
    for each in made:
        event, *_ = eventually(
            lambda each=each: cluster.list("Event", each.namespace, fields="reason=QueueBusy")
        )
        assert f'{each["kind"]} "run" names it' in event["message"]
        assert list_targets(cluster, each.namespace) == {"main": "shared"}
        cluster.purge([each["kind"]], each.namespace)
    for each in made:
        wait_for_targets(cluster, each.namespace, main="vision")


def test_a_cancelled_metaflow_step_does_not_keep_its_queue(cluster, namespace):
    queue = eventually(lambda: cluster.get("LocalQueue", "main", namespace))
    step = cluster.create(merge_values(job(), {"spec": {"suspend": True, "parallelism": 0}}), namespace)
    if not cluster.kueue.controller:
        spec = {"queueName": "main", "podSets": [{"name": "main", "count": 0, "template": template()}]}
        cluster.create(queues.kueue_object("Workload", "run", spec=spec), namespace)
        cluster.set_status(queue, {"reservingWorkloads": 1, "admittedWorkloads": 1})
    eventually(lambda: cluster.get(queue)["status"]["admittedWorkloads"], 60)
    cluster.patch("Namespace", MOVE, namespace)
    wait_for_targets(cluster, namespace, main="vision")
    assert cluster.find(step)


def test_work_that_waits_for_a_missing_cluster_queue_moves_with_its_queue(cluster, make_namespace):
    namespace = make_namespace(annotations=ours(cluster_queue="visoin"))
    wait_for_targets(cluster, namespace, main="visoin")
    spec = {"queueName": "main", "podSets": [{"name": "main", "count": 1, "template": template()}]}
    cluster.create(queues.kueue_object("Workload", "run", spec=spec), namespace)
    cluster.patch("Namespace", MOVE, namespace)
    wait_for_targets(cluster, namespace, main="vision")
    if cluster.can_check("kueue"):
        wait_for_admission(cluster, namespace)


@pytest.mark.real_kueue
def test_a_queue_named_default_makes_kueue_queue_what_opted_out(cluster, make_namespace):
    namespace = make_namespace("defaulted")
    wait_for_targets(cluster, namespace, main="shared", default="shared")
    opted_out = job(labels=ours(enabled="false"))
    eventually(lambda: cluster.create(opted_out, namespace, dry_run=True).labels[QUEUE] == "default")


def test_the_queues_follow_a_change_of_policy(cluster, release, make_namespace, request):
    namespace = make_namespace("both")
    wait_for_targets(cluster, namespace, main="shared", extra="shared")
    request.addfinalizer(lambda: release.upgrade(VALUES))
    entries = [{"name": "main", "clusterQueue": "vision"}, {"name": "new", "clusterQueue": "shared"}]
    release.upgrade({"policy": {"localQueues": entries}})
    wait_for_targets(cluster, namespace, main="vision", new="shared")
