"""The controller, run from the chart's own arguments with its own service account.

Without the real Kueue, the tests write the Workloads that it would.
"""

import json
import time

import pytest

from kueue_usher import keys
from kueue_usher.api.events import CONTROLLER
from kueue_usher.controllers.events import format_time
from tests.e2e.scheduling import wait_for_queues, wait_until_idle
from tests.harness import eventually, queues
from tests.harness.manifests import GPU, job, jobset, ours, owned_by, pod, server
from tests.harness.proxy import FaultProxy

H100 = {"example.com/gpu": "h100"}
VALUES = {
    "policy": {
        "defaults": {"queue": "main"},
        "accelerators": {"H100": {"nodeLabels": H100}},
        "localQueues": [{"name": "main", "clusterQueue": "shared"}],
    },
    "controller": {"stuckAfter": "6s", "failTimedOutJobs": True},
}
WAIT = 90


@pytest.fixture(scope="module")
def proxy(cluster, release):
    cluster.kubelet.add_node("gpu-1", capacity={GPU: 12}, labels=H100)
    cluster.create(queues.flavor("h100", nodeLabels=H100))
    with FaultProxy(cluster) as proxy:
        release.start_controller(server=proxy.url)
        yield proxy


@pytest.fixture(autouse=True)
def _quota(cluster, proxy):
    set_quota(cluster, 8)
    wait_for_queues(cluster)
    wait_until_idle(cluster)


def set_quota(cluster, gpus):
    cluster.apply(queues.cluster_queue(flavors={"h100": {GPU: str(gpus)}}))


def submit(cluster, namespace, name, gpus=8, *, admitted=False, labels=None, **pods):
    """Create a Job, and return once it has a Workload, which holds quota if `admitted`."""
    eventually(lambda: cluster.find("LocalQueue", "main", namespace))
    manifest = job(name, (labels or {}) | ours(accelerator="H100"), gpus=gpus, **pods)
    manifest["spec"]["suspend"] = True
    made = cluster.create(manifest, namespace)
    if not cluster.kueue.controller:
        workload = write_workload(cluster, made, made["spec"]["template"])
        if admitted:
            usage = {"name": "main", "count": 1, "flavors": {GPU: "h100"}, "resourceUsage": {GPU: str(gpus)}}
            admission = {"clusterQueue": "shared", "podSetAssignments": [usage]}
            conditions = [queues.condition(each, "True", each) for each in ("QuotaReserved", "Admitted")]
            cluster.set_status(workload, {"admission": admission, "conditions": conditions})
    eventually(lambda: find_workload(cluster, made).has_condition("Admitted") == admitted, WAIT)
    return made


def write_workload(cluster, owner, template, count=1):
    spec = {"queueName": "main", "podSets": [{"name": "main", "count": count, "template": template}]}
    workload = queues.kueue_object("Workload", owner.name, spec=spec)
    references = owned_by(owner["apiVersion"], owner["kind"], owner.name, owner["metadata"]["uid"])
    workload["metadata"]["ownerReferences"] = references
    return cluster.create(workload, owner.namespace)


def find_workload(cluster, owner):
    found = [
        each
        for each in cluster.list("Workload", owner.namespace)
        if each["metadata"]["ownerReferences"][0]["name"] == owner.name
    ]
    assert found
    return found[0]


def list_events(cluster, obj):
    fields = f"source={CONTROLLER},involvedObject.uid={obj['metadata']['uid']}"
    return cluster.list("Event", obj.namespace, fields=fields)


def wait_for_event(cluster, obj, kind, reason=None):
    def find():
        events = list_events(cluster, obj)
        matching = [each for each in events if each["type"] == kind and reason in (None, each["reason"])]
        assert matching, events
        return matching[0]

    return eventually(find, WAIT)


def test_users_are_told_why_they_wait_and_admins_what_hangs(cluster, release, make_namespace):
    rival, own, controller = make_namespace("rival-{}"), make_namespace(), release.controller
    holder = submit(cluster, rival, "secret-project", admitted=True, nodeSelector={"example.com/disk": "ssd"})
    waiter = submit(cluster, own, "train")
    size = {keys.GROUP_COUNT_ANNOTATION: "2"}
    gates = [] if cluster.kueue.controller else [{"name": keys.ADMISSION_GATE}]
    lonely = cluster.create(pod("lonely", {keys.GROUP_LABEL: "pair"}, size, schedulingGates=gates), own)
    cluster.create(pod("squatter", gpus=3, nodeName="gpu-1"), make_namespace(managed=False))

    event = wait_for_event(cluster, waiter, "Normal", "WaitingForQuota")
    assert 'It needs 8 H100 in queue "main"' in event["message"]
    assert [word for word in (rival, holder.name) if word in json.dumps(event)] == []
    assert "other runs hold that quota" in cluster.kubectl("describe", "job", "train", "-n", own).stdout
    assert "no running pod for over 6s" in wait_for_event(cluster, holder, "Warning")["message"]
    assert "1 of its 2 pods" in wait_for_event(cluster, lonely, "Warning", "GroupIncomplete")["message"]

    figures = {"allocatable": 12, "quota": 8, "admitted": 8, "unqueued": 3, "waiting": 8}
    assert {it: controller.read_metric(f"usher_pool_{it}_devices", pool="H100") for it in figures} == figures
    top = json.loads(cluster.usher("top", "-o", "json").stdout)
    assert top["pools"] == [{"name": "H100", "flavor": "h100", "resource": GPU, "nodes": 1, **figures}]
    assert [(it["name"], it["admitted"], it["waiting"]) for it in top["queues"]] == [("shared", 8, 8)]
    user = json.loads(waiter.annotations[keys.DECISION_ANNOTATION])["user"]
    uses = [(it["user"], it["namespace"], it["admitted"], it["waiting"]) for it in top["users"]]
    assert uses == [(user, rival, 8, 0), (user, own, 0, 8)]
    assert rival not in cluster.usher("top", "-n", own).stdout

    set_quota(cluster, 4)
    assert "never give more than 4" in wait_for_event(cluster, waiter, "Warning", "ExceedsQuota")["message"]
    assert [each["count"] for each in list_events(cluster, waiter)] == [1, 1]
    for reason in ("NeverStarts", "NoRunningPods", "NoWorkload"):
        assert controller.read_metric("usher_stuck_runs", reason=reason) == 1
    doctor = cluster.usher("doctor", "-o", "json", "--incomplete-for", "1s", check=False)
    (stuck,) = (each["findings"] for each in json.loads(doctor.stdout) if each["check"] == "stuck-runs")
    assert [(each["severity"], each["subjects"]) for each in stuck] == [
        ("fault", [f"job/train -n {own}"]),
        ("warning", [f"job/{holder.name} -n {rival}"]),
    ]


def submit_jobset(cluster, namespace, labels=None):
    manifest = jobset("tune", (labels or {}) | ours(accelerator="H100"), gpus=2)
    manifest["spec"]["suspend"] = True
    made = cluster.create(manifest, namespace)
    if not cluster.kueue.controller:
        template = made["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
        write_workload(cluster, made, template, 4)
    return made


def test_a_jobset_gets_the_event_itself(cluster, namespace):
    submit(cluster, namespace, "holder", admitted=True)
    made = submit_jobset(cluster, namespace)
    event = wait_for_event(cluster, made, "Normal", "WaitingForQuota")
    assert event["message"].endswith(f"kueue-usher why -n {namespace} jobset/tune")
    assert "It needs 8 H100" in cluster.kubectl("describe", "jobset", "tune", "-n", namespace).stdout


def time_out(cluster, made):
    """Return once it has passed its time limit, and is suspended with no pods."""
    if not cluster.kueue.controller:
        evicted = queues.condition("Evicted", "True", "DeactivatedDueToMaximumExecutionTimeExceeded")
        evicted["lastTransitionTime"] = format_time(time.time())
        stopped = {"spec": {"active": False, "maximumExecutionTimeSeconds": 5}}
        cluster.set_status(find_workload(cluster, made), {"admission": None, "conditions": [evicted]})
        cluster.patch(find_workload(cluster, made), stopped)
    with cluster.kubelet.running(made.namespace):
        eventually(lambda: find_workload(cluster, made).has_condition("Evicted"), WAIT)
        eventually(
            lambda: cluster.get(made)["spec"]["suspend"] and not cluster.list("Pod", made.namespace), WAIT
        )
    return made


def test_what_passes_its_time_limit_fails_unless_that_was_before_the_upgrade(cluster, release, namespace):
    limit = ours(max_run_time="5s")
    release.upgrade(VALUES | {"controller": {"failTimedOutJobs": False}}, roll=False)
    release.start_controller()
    earlier = time_out(cluster, submit(cluster, namespace, "earlier", admitted=True, labels=limit))
    wait_for_event(cluster, earlier, "Warning", "TimeLimitExceeded")

    release.controller.kill()
    release.upgrade(VALUES, roll=False)
    slow = time_out(cluster, submit(cluster, namespace, "slow", admitted=True, labels=limit))
    release.upgrade(VALUES, roll=False)
    release.start_controller()
    eventually(lambda: cluster.get(slow).has_condition("Failed"), WAIT)
    status = cluster.get(slow)["status"]
    assert status["failed"] == 1
    assert "time limit of 5s" in status["conditions"][-1]["message"]

    tune = time_out(cluster, submit_jobset(cluster, namespace, limit))
    eventually(lambda: cluster.get(tune).get("status", {}).get("terminalState") == "Failed", WAIT)
    if cluster.can_check("kueue", "jobset"):
        eventually(
            lambda: all(find_workload(cluster, it).has_condition("Finished") for it in (slow, tune)), WAIT
        )
        eventually(lambda: [it.name for it in cluster.list("Job", namespace)] == ["earlier", "slow"], WAIT)
    assert cluster.get(tune).has_condition("Failed")
    assert not cluster.get(earlier).has_condition("Failed")
    assert release.controller.read_metric("usher_jobs_failed_total") == 2


def test_the_owner_of_accelerators_outside_quota_is_warned_and_gets_an_event(cluster, make_namespace):
    own, other, user = make_namespace(), make_namespace(managed=False), cluster.as_user("dev")

    def serve(kind, namespace=own, name="web", annotations=None, **pods):
        manifest = server(kind, name, replicas=1, **pods)
        manifest["metadata"]["annotations"] = annotations
        return user.create(manifest, namespace)

    quiet = [
        serve("Deployment", other, gpus=1),
        serve("Deployment", name="plain"),
        serve("Deployment", name="queued", annotations=ours(enabled="true"), gpus=1),
    ]
    assert [each.warnings for each in (*quiet, serve("Deployment", name="none", requests={GPU: "0"}))] == [
        []
    ] * 4
    for made in [serve(kind, gpus=1) for kind in ("Deployment", "StatefulSet")]:
        assert "accelerators that no quota counts" in made.warnings[0]
        wait_for_event(cluster, made, "Warning", "NotQueued")
        described = cluster.kubectl("describe", made["kind"], made.name, "-n", own).stdout
        assert 'create it again with the label kueue-usher.io/enabled: "true"' in described
    events = cluster.list("Event", fields="reason=NotQueued")
    told = [it["involvedObject"]["name"] for it in events if it.namespace in (own, other)]
    assert [each for each in told if each != "queued"] == ["web"] * 2
    if cluster.can_check("kueue"):
        assert "queued" not in told


def test_its_absence_fails_no_create_and_its_return_repeats_nothing(cluster, release, proxy, namespace):
    release.start_controller(server=proxy.url)
    submit(cluster, namespace, "holder", admitted=True)
    waiters = [submit(cluster, namespace, "before")]
    wait_for_event(cluster, waiters[-1], "Normal", "WaitingForQuota")

    with proxy.refusing():
        waiters.append(submit(cluster, namespace, "while-cut-off"))
        eventually(lambda: any("cannot watch" in each["message"] for each in release.controller.read_logs()))
        assert release.controller.probe()
    wait_for_event(cluster, waiters[-1], "Normal", "WaitingForQuota")

    release.controller.kill()
    waiters.append(submit(cluster, namespace, "while-dead"))
    release.start_controller(server=proxy.url)
    wait_for_event(cluster, waiters[-1], "Normal", "WaitingForQuota")

    assert [[each["count"] for each in list_events(cluster, it)] for it in waiters] == [[1], [1], [1]]
    assert {each.labels[keys.QUEUE_LABEL] for each in waiters} == {"main"}


def test_it_needs_no_more_than_the_charts_permissions_and_stops_on_a_signal(release):
    controller = release.start_controller()
    assert controller.read_metric("usher_controller_ready") == 1
    assert controller.stop() == 0
    refused = [each for each in release.read_requests("controller") if each.status == 403]
    # A namespace that is being deleted takes no Events, and no board.
    writes = [("create", "events"), ("patch", "configmaps")]
    assert [each for each in refused if (each.verb, each.resource) not in writes] == []
    assert [line for line in controller.read_logs() if line["level"] != "info"] == []
