"""What Kueue does to running work that is edited, readmitted or partly done, and what we do about it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from kueue_usher import keys
from tests.e2e.scheduling import wait_for_nodes, wait_for_queues, wait_until_idle
from tests.e2e.submitting import list_warnings, refuse, wait_for_admission
from tests.harness import ApiError, consistently, eventually
from tests.harness.kueue import IS_OLDEST
from tests.harness.manifests import GPU, job, jobset, lws, ours, pod, server, template
from tests.unit.decision.pools import KUEUE, POLICY, POOLS, RESERVED, SPOT

LENIENT = {"policy": POLICY, "kueue": KUEUE}
STRICT = {"policy": POLICY | {"defaults": {"queue": "main", "allowOptOut": False}}, "kueue": KUEUE}
HELD = {keys.GATED_BY_ANNOTATION: "example.com/hold"}
GROUP = ours(group="run", group_size="2")


def real(test):
    return pytest.mark.real_kueue(pytest.mark.real_jobset(pytest.mark.real_lws(test)))


@pytest.fixture(scope="module", autouse=True)
def _nodes(cluster):
    cluster.kubelet.add_node("cpu-0")
    for pool, (labels, gpus) in POOLS.items():
        for index in range(2):
            name = f"{pool}-{index}"
            cluster.kubelet.add_node(name, capacity={GPU: gpus}, labels=labels, taints=[f"{GPU}:NoSchedule"])


def list_running(cluster, namespace):
    pods = cluster.list("Pod", namespace, fields="status.phase=Running")
    return [each for each in pods if "deletionTimestamp" not in each["metadata"]]


@dataclass
class Run:
    cluster: object
    obj: dict
    pods: list = field(default_factory=list)  # As they ran before the edit.

    def count_uncounted(self):
        """Return how many more CPUs its pods ask for than its Workloads hold."""
        namespace = self.obj.namespace
        pods = list_running(self.cluster, namespace)
        used = sum(int(each["spec"]["containers"][0]["resources"]["requests"]["cpu"]) for each in pods)
        live = (it for it in self.cluster.list("Workload", namespace) if not it.has_condition("Finished"))
        admissions = (each.get("status", {}).get("admission", {}) for each in live)
        held = (it["resourceUsage"]["cpu"] for each in admissions for it in each.get("podSetAssignments", []))
        return used - sum(map(int, held))

    def is_past_quota(self):
        return self.count_uncounted() > 0

    def has_lost_its_pods(self):
        now = {each["metadata"]["uid"] for each in list_running(self.cluster, self.obj.namespace)}
        return now.isdisjoint(each["metadata"]["uid"] for each in self.pods)

    def was_restarted(self):
        return self.has_lost_its_pods() and bool(list_running(self.cluster, self.obj.namespace))

    def is_stuck(self):
        pods = self.cluster.list("Pod", self.obj.namespace)
        return any({"name": keys.ADMISSION_GATE} in each["spec"].get("schedulingGates", []) for each in pods)


def patch(changes, target=lambda run: run.obj, **options):
    if isinstance(changes, tuple):
        changes = [{"op": "add", "path": changes[0], "value": changes[1]}]
    return lambda run, dry_run: run.cluster.patch(target(run), changes, dry_run=dry_run, **options)


def delete(**options):
    def send(run, dry_run):
        path = run.cluster.find_resource(run.obj).build_path(run.obj.namespace, run.obj.name)
        return run.cluster.request("DELETE", path, options | ({"dryRun": ["All"]} if dry_run else {}))

    return send


def first_pod(run):
    return run.pods[0]


def first_job(run):
    return run.cluster.list("Job", run.obj.namespace)[0]


def with_spec(manifest, **spec):
    return manifest | {"spec": manifest["spec"] | spec}


def with_limits_only(manifest):
    manifest["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"][0]["resources"] = {
        "limits": {"cpu": "1"}
    }
    return manifest


def surging():
    update = {"rollingUpdateConfiguration": {"maxSurge": 1, "maxUnavailable": 0}}
    return with_spec(lws(), rolloutStrategy={"type": "RollingUpdate"} | update)


@dataclass
class Edit:
    manifests: list
    pods: int
    send: Callable
    words: str
    harm: Callable


RESIZE = patch(("/spec/containers/0/resources/requests/cpu", "40"), first_pod, subresource="resize")
WORKER = "/spec/leaderWorkerTemplate/workerTemplate/spec/containers/0"
ORPHAN, SUSPEND = delete(propagationPolicy="Orphan"), patch({"spec": {"suspend": True}})
WIDE = jobset(roles={"worker": (2, template(gpus=8))})
LONG_JOB = with_spec(job(), completions=8)
EDITS = {
    "image": Edit([pod()], 1, patch(("/spec/containers/0/image", "new")), "deletes", Run.has_lost_its_pods),
    "resize": Edit([pod()], 1, RESIZE, "deletes", Run.has_lost_its_pods),
    "resize-in-group": Edit([pod(it, GROUP) for it in "ab"], 2, RESIZE, "more cpu", Run.is_past_quota),
    "resize-in-job": Edit([job()], 1, RESIZE, "more cpu", Run.is_past_quota),
    "leave-job": Edit(
        [job()],
        1,
        patch({"metadata": {"labels": {"batch.kubernetes.io/controller-uid": None}}}, first_pod),
        "outside its quota",
        Run.is_past_quota,
    ),
    "suspend-job": Edit([job()], 1, SUSPEND, "spec.active", Run.was_restarted),
    "suspend-jobset": Edit([jobset()], 4, SUSPEND, "spec.active", Run.was_restarted),
    "parallelism": Edit([LONG_JOB], 1, patch({"spec": {"parallelism": 2}}), "stops all", Run.was_restarted),
    "child-parallelism": Edit(
        [jobset(roles={"worker": (1, template())})],
        1,
        patch({"spec": {"parallelism": 3, "completions": 3}}, first_job),
        "more cpu",
        Run.is_past_quota,
    ),
    "scale": Edit(
        [server("StatefulSet")],
        2,
        patch({"spec": {"replicas": 4}}, subresource="scale"),
        "for good",
        lambda run: run.has_lost_its_pods() or run.is_past_quota(),  # Two of Kueue's controllers race.
    ),
    "lws-limits": Edit(
        [with_limits_only(lws())],
        2,
        patch((f"{WORKER}/resources/limits/cpu", "8")),
        "more cpu",
        Run.is_past_quota,
    ),
    "lws-surge": Edit([surging()], 2, patch((f"{WORKER}/image", "new")), "maxSurge: 0", Run.is_stuck),
    "deployment-surge": Edit(
        [server("Deployment", labels=ours(accelerator="A100"), gpus=4)],
        2,
        patch(("/spec/template/spec/containers/0/image", "new")),
        "maxSurge: 0",
        Run.is_stuck,
    ),
    "orphan-job": Edit([job()], 1, delete(), "Background", Run.is_past_quota),
    "orphan-jobset": Edit([jobset()], 4, ORPHAN, "Background", Run.is_past_quota),
    "orphan-lws": Edit([lws(annotations=HELD)], 0, ORPHAN, "Background", Run.is_past_quota),
}
if IS_OLDEST:  # Kueue 0.14 ignores `HELD`, and runs beside Kubernetes 1.30, which cannot resize a pod.
    EDITS = {name: it for name, it in EDITS.items() if it.send is not RESIZE and name != "orphan-lws"}


def start_runs(cluster, make_namespace, edits):
    wait_for_queues(cluster)
    runs = {}
    for name, edit in edits.items():
        namespace = make_namespace(name)
        first, *_ = (cluster.create(each, namespace) for each in edit.manifests)
        runs[name] = Run(cluster, first)

    def is_up(name):
        runs[name].pods = list_running(cluster, runs[name].obj.namespace)
        return len(runs[name].pods) == edits[name].pods

    eventually(lambda: all(map(is_up, edits)), 180)
    consistently(lambda: not any(each.is_past_quota() for each in runs.values()))
    return runs


@real
@pytest.mark.skipif(IS_OLDEST, reason="With Kueue 0.14, scaling and orphaning do not end in the same way")
def test_each_edit_is_warned_of_and_does_its_harm_even_while_we_are_down(cluster, install, make_namespace):
    release = install(LENIENT)
    with cluster.kubelet.running():
        runs = start_runs(cluster, make_namespace, EDITS)
        assert release.read_metric("usher_reviews_total", operation="UPDATE") == 0
        said = {name: list_warnings(edit.send(runs[name], dry_run=True)) for name, edit in EDITS.items()}
        assert {name: it for name, it in said.items() if len(it) != 1 or EDITS[name].words not in it[0]} == {}
        release.replica.kill()
        for name, edit in EDITS.items():
            edit.send(runs[name], dry_run=False)

        def check_harm():
            assert [name for name, edit in EDITS.items() if not edit.harm(runs[name])] == []
            return True

        eventually(check_harm, 120)
        consistently(check_harm, 20)


@real
def test_with_no_opting_out_nothing_passes_quota_even_while_we_are_down(cluster, install, make_namespace):
    release = install(STRICT)
    with cluster.kubelet.running():
        runs = start_runs(cluster, make_namespace, EDITS)
    refused = {name: edit for name, edit in EDITS.items() if edit.harm is Run.is_past_quota}
    # A Scale has no labels to filter by, so failing closed would hold up every StatefulSet.
    for name, edit in (refused | {"scale": EDITS["scale"]}).items():
        assert "allowOptOut: false" in refuse(edit.send, runs[name], dry_run=False).message, name
    release.replica.kill()
    for name, edit in EDITS.items():
        if name in refused:
            with pytest.raises(ApiError, match="failed calling webhook"):
                edit.send(runs[name], dry_run=True)
        else:
            edit.send(runs[name], dry_run=True)
    for each in runs.values():
        cluster.delete(each.obj)


@real
@pytest.mark.skipif(IS_OLDEST, reason="Kueue 0.14 keeps no Workload for a StatefulSet without replicas")
def test_a_statefulset_grows_only_to_what_its_workload_counts(cluster, install, make_namespace):
    install(STRICT)
    autoscaler = cluster.as_user("system:serviceaccount:kube-system:horizontal-pod-autoscaler")

    def scale(count, client=cluster):
        return client.patch(run.obj, {"spec": {"replicas": count}}, subresource="scale")

    def settle(count):
        eventually(lambda: len(list_running(cluster, run.obj.namespace)) == count, 90)
        consistently(lambda: not run.is_past_quota())

    with cluster.kubelet.running():
        edits = {"it": Edit([server("StatefulSet", replicas=3)], 3, None, "", None)}
        (run,) = start_runs(cluster, make_namespace, edits).values()
        assert "allowOptOut: false" in refuse(scale, 4, autoscaler).message
        assert "shrunken" in list_warnings(scale(2, autoscaler))[0]
        settle(2)
        assert list_warnings(scale(3, autoscaler)) == []
        settle(3)
        scale(0)
        eventually(lambda: not cluster.list("Pod", run.obj.namespace))
        assert "allowOptOut: false" in refuse(scale, 4).message
        assert list_warnings(scale(2)) == []
        settle(2)


def test_what_people_do_to_unfinished_work_reaches_us(cluster, install, make_namespace):
    install(LENIENT)
    namespace = make_namespace()
    run = Run(cluster, cluster.create(job(), namespace))
    eventually(lambda: cluster.get(run.obj)["status"].get("active"), 90)
    assert "spec.active" in list_warnings(SUSPEND(run, dry_run=True))[0]
    served = Run(cluster, cluster.create(server("StatefulSet"), make_namespace()))
    assert "for good" in list_warnings(EDITS["scale"].send(served, dry_run=True))[0]
    for options in ({}, {"propagationPolicy": "Orphan"}, {"orphanDependents": True}):
        assert "orphans" in list_warnings(delete(**options)(run, dry_run=True))[0]
    for options in ({"propagationPolicy": "Background"}, {"orphanDependents": False}):
        assert list_warnings(delete(**options)(run, dry_run=True)) == []
    with cluster.kubelet.running(namespace):
        (started,) = eventually(lambda: list_running(cluster, namespace))
    cluster.patch(started, {"metadata": {"labels": {keys.PODSET_LABEL: "main"}}})  # As Kueue does.
    anchor = {"apiVersion": "v1", "kind": "ConfigMap", "name": "anchor", "uid": "anchor"}
    adopted = [{"op": "add", "path": "/metadata/ownerReferences/-", "value": anchor}]
    assert "ownerReferences" in cluster.patch(started, adopted, dry_run=True).warnings[0]
    cluster.kubelet.set_phase(started, "Succeeded")
    eventually(lambda: cluster.get(run.obj).has_condition("Complete"))
    assert list_warnings(delete()(run, dry_run=False)) == []


@real
@pytest.mark.parametrize(
    ("manifest", "is_down"),
    [(WIDE, False), (WIDE, True), (job(count=2, gpus=8), False)],
    ids=["JobSet", "JobSet-after-an-outage", "Job"],
)
def test_a_run_that_is_readmitted_in_another_pool_starts_there(
    cluster, install, make_namespace, manifest, is_down
):
    release = install(LENIENT)
    wait_for_queues(cluster)
    wait_until_idle(cluster)
    namespace, rival = make_namespace(), make_namespace()

    def read_pools(where):
        return {each.partition("-")[0] for each in wait_for_nodes(cluster, where, 2).values()}

    def evict():
        cluster.patch(workload, {"spec": {"active": False}})
        eventually(lambda: not cluster.list("Pod", namespace))
        eventually(lambda: not cluster.get(workload).has_condition("QuotaReserved"))

    with cluster.kubelet.running():
        cluster.create(manifest, namespace)
        assert read_pools(namespace) == {"reserved"}
        (workload,) = wait_for_admission(cluster, namespace)
        evict()
        cluster.create(job(labels=ours(pool="reserved"), count=2, gpus=8), rival)
        assert read_pools(rival) == {"reserved"}
        if is_down:
            release.replica.kill()
        cluster.patch(workload, {"spec": {"active": True}})
        if is_down:
            (stuck, _) = eventually(lambda: (pods := cluster.list("Pod", namespace))[1:] and pods)
            assert stuck["spec"]["nodeSelector"].items() >= (RESERVED | SPOT).items()
            release.replica.start().wait_ready()
            evict()
            cluster.patch(workload, {"spec": {"active": True}})
        assert read_pools(namespace) == {"spot"}


@real
@pytest.mark.skipif(IS_OLDEST, reason="Kueue 0.14 does not wait for ready pods by default")
def test_a_run_is_not_evicted_because_part_of_it_has_succeeded(cluster, install, make_namespace, request):
    cluster.kueue.configure({"waitForPodsReady": {"timeout": "20s", "recoveryTimeout": "2s"}})
    request.addfinalizer(cluster.kueue.configure)
    release = install(LENIENT)
    two = template()["spec"]["containers"] + [{"name": "other", "image": "it"}]
    manifests = {
        "group": [pod(each, GROUP) for each in "ab"],
        "failed": [pod(each, GROUP) for each in "ab"],
        "limited": [pod(each, GROUP | ours(max_run_time="25s")) for each in "ab"],
        "pod": [pod(containers=two)],
        "job": [job(containers=two)],
    }
    edits = {name: Edit(each, len(each), None, "", None) for name, each in manifests.items()}
    with cluster.kubelet.running():
        runs = start_runs(cluster, make_namespace, edits)
        eventually(lambda: [it.has_condition("PodsReady") for it in cluster.list("Workload")] == [True] * 5)
        for name, phase in (("group", "Succeeded"), ("limited", "Succeeded"), ("failed", "Failed")):
            cluster.kubelet.set_phase(runs[name].pods[0], phase)
        for name in ("pod", "job"):
            common = {"image": "it", "imageID": "", "restartCount": 0}
            statuses = [
                common | {"name": "main", "ready": True, "state": {"running": {}}},
                common | {"name": "other", "ready": False, "state": {"terminated": {"exitCode": 0}}},
            ]
            unready = [{"type": "Ready", "status": "False"}]
            cluster.set_status(runs[name].pods[0], {"containerStatuses": statuses, "conditions": unready})

        def list_stopped():
            return {name for name, each in runs.items() if each.has_lost_its_pods()}

        eventually(lambda: list_stopped() == {"failed"})
        eventually(lambda: list_stopped() == {"failed", "limited"}, 90)
        release.replica.kill()
        eventually(lambda: list_stopped() == runs.keys(), 150)
