"""Faults to plant after admission, each with the reason and the words by which `why` must name it.

A fault's function gets a `Plot` (test_after_admission.py), and returns once Kubernetes shows the fault.
The run to ask about is always called `run`.
"""

from collections.abc import Callable
from typing import NamedTuple

from kueue_usher import keys
from tests.harness.manifests import ours, require, sky_name, sky_services

RESERVED, SPOT = {"example.com/reservation": "r1"}, {"example.com/spot": "true"}
ANYWAY = ours(on_problem="warn")  # For what the webhook would refuse.
GATED = {"schedulingGates": [{"name": "example.com/approval"}]}
HOG = "sleep 15 && exec tail /dev/zero"  # containerd can miss a kill that comes at once.
SMALL = {"resources": {"limits": {"memory": "24Mi"}}}


class Fault(NamedTuple):
    plant: Callable
    reason: str
    words: tuple[str, ...]
    devices: tuple[int, ...] = ()  # Of an accelerator of its own, on each node. The third has no kubelet.
    has_pools: bool = True  # The first node is then the pool `reserved`, and the second `spot`.
    quota: int = 2  # Of each pool.
    event: str = ""  # The reason of the Event that its owner is owed.
    is_disruptive: bool = False  # Whether it needs the nodes to itself.


FAULTS = {}


def fault(reason, *words, is_told=True, **more):
    def add(plant):
        name = plant.__name__.replace("_", "-")
        FAULTS[name] = Fault(plant, reason, words, **{"event": reason * is_told} | more)

    return add


def mount(**source):
    return {
        "volumes": [{"name": "v", **source}],
        "main": {"volumeMounts": [{"name": "v", "mountPath": "/v"}]},
    }


# Pods that find no node.


@fault("Unschedulable", "reserved", "cordoned", "pool=spot", devices=(2, 2), is_disruptive=True)
def cordoned(plot):
    plot.change_node(0, {"spec": {"unschedulable": True}})
    plot.job()
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "reserved", "taint example.com/repair", devices=(2, 2), is_disruptive=True)
def tainted(plot):
    """The webhook would steer it away from a taint that was there already."""
    plot.job(pods=GATED)
    (gated,) = plot.wait_for("SchedulingGated")
    plot.change_node(0, {"spec": {"taints": [{"key": "example.com/repair", "effect": "NoSchedule"}]}})
    plot.cluster.patch(gated, {"spec": {"schedulingGates": None}})
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "not ready", devices=(0, 0, 2), has_pools=False)
def unready(plot):
    plot.wait_for_lost_node()
    plot.job()
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "has no nodes", devices=(2, 2), has_pools=False)
def relabelled(plot):
    for number in (0, 1):
        plot.label_node(number, dict.fromkeys(plot.labels))
    plot.jobset(labels=ANYWAY)
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "reserved", "device plugin", "pool=spot", devices=(2, 2))
def no_device_plugin(plot):
    plot.job(labels=ours(pool="reserved"), pods=GATED)
    (gated,) = plot.wait_for("SchedulingGated")
    plot.offer(0, 0)
    plot.cluster.patch(gated, {"spec": {"schedulingGates": None}})
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "reserved", "in no queue", "pool=spot", devices=(2, 2))
def held_outside(plot):
    plot.squat(2)
    plot.job()
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "reserved", "outlived their Workload", devices=(2, 2))
def held_by_orphans(plot):
    plot.orphan(plot.job("earlier", devices=2))
    plot.job(devices=2)
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "still stopping", devices=(2, 0), has_pools=False)
def held_while_stopping(plot):
    plot.pod("earlier", devices=2, pods={"terminationGracePeriodSeconds": 3600})
    plot.wait_for("Running")
    plot.job(devices=2, labels=ours(priority="high"))
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "admitted runs", "quota is larger", devices=(2, 0), has_pools=False, quota=4)
def too_much_quota(plot):
    plot.job("earlier", devices=2)
    plot.wait_for("Running")
    plot.group()
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "scattered", devices=(2, 2), has_pools=False, quota=4)
def scattered(plot):
    for name, labels in (("left", RESERVED), ("right", SPOT)):
        plot.pod(name, pods={"nodeSelector": labels})
    plot.wait_for("Running", 2)
    plot.job(devices=2)
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "node selector", "example.com/disk=ssd")
def selector(plot):
    plot.job(labels=ANYWAY, pods={"nodeSelector": {"example.com/disk": "ssd"}})
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "node affinity", "example.com/zone")
def affinity(plot):
    plot.lws(labels=ANYWAY, pods={"affinity": require({"example.com/zone": "far"})})
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "reserved", "node selector example.com/spot=true", "belongs to pool H100 spot")
def both_pools(plot):
    """As a JobSet has them if it is admitted again in another pool, and nothing prevents that."""
    plot.jobset(pods=GATED)
    for each in plot.wait_for("SchedulingGated", 2):
        plot.cluster.patch(each, {"spec": {"nodeSelector": SPOT, "schedulingGates": None}})
    plot.wait_for("Unschedulable")


@fault("Unschedulable", 'persistentvolumeclaim "data" not found')
def missing_claim(plot):
    plot.job(**mount(persistentVolumeClaim={"claimName": "data"}))
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "reserved", "anti-affinity")
def anti_affinity(plot):
    apart = [{"labelSelector": {}, "topologyKey": keys.HOSTNAME_LABEL}]
    rules = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    plot.group(pods={"affinity": rules})
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "reserved", "free ports")
def port_taken(plot):
    plot.job(count=2, labels=ANYWAY, main={"ports": [{"containerPort": 80, "hostPort": 18080}]})
    plot.wait_for("Unschedulable")


@fault("Unschedulable", "reserved", "too little memory")
def node_too_small(plot):
    plot.pod(labels=ANYWAY, main={"resources": {"requests": {"memory": "9Ti"}}})
    plot.wait_for("Unschedulable")


@fault("PodsStarting", "example.com/approval", is_told=False)
def foreign_gate(plot):
    plot.job(pods=GATED)
    plot.wait_for("SchedulingGated")


@fault("PodsStarting", '"absent"', "scheduler", is_told=False)
def no_such_scheduler(plot):
    plot.job(pods={"schedulerName": "absent"})
    plot.wait_for("Pending")


# Containers that fail.


@fault("Failed", "out of memory", is_told=False)
def pod_out_of_memory(plot):
    plot.pod(script=HOG, main=SMALL)
    plot.wait_for("Finished", kind="Workload")


@fault("PodsFailing", "run-1", "out of memory")
def worker_out_of_memory(plot):
    plot.group(script=f'[ "$HOSTNAME" = run-1 ] && {HOG}; sleep inf', main=SMALL)
    plot.wait_for("OOMKilled")
    plot.wait_for("Running")


@fault("Failed", "exited with code 7", is_told=False)
def group_exit_code(plot):
    plot.group(script='[ "$HOSTNAME" = run-0 ] || exit 7', annotations={keys.RETRIABLE_ANNOTATION: "false"})
    plot.wait_for("Finished", kind="Workload")


@fault("PodsFailing", "run-1", "was deleted")
def worker_deleted(plot):
    _, worker = plot.group()
    plot.wait_for("Running", 2)
    plot.cluster.delete(worker)
    plot.wait_for("Failed")


@fault("Failed", "exited with code 3", is_told=False)
def job_exit_code(plot):
    plot.job(script="exit 3")
    plot.wait_for("Finished", kind="Workload")


@fault("Failed", "exited with code 42", is_told=False)
def jobset_exit_code(plot):
    plot.jobset(script="case $HOSTNAME in *-1-0*) exit 42;; esac; sleep inf")
    plot.wait_for("Finished", kind="Workload")


@fault("Failed", "backoff limit", "exited with code 6", event="PodsFailing")
def retries_used_up(plot):
    """The Job then deletes its pod."""
    plot.job(script="exit 6", pods={"restartPolicy": "OnFailure"}, spec={"backoffLimit": 3})
    plot.wait_for("Finished", kind="Workload")


@fault("PodsFailing", "exited with code 5")
def crash_loop(plot):
    plot.lws(size=1, script="exit 5")
    plot.wait_for("CrashLoopBackOff")


@fault("Failed", "init container", "exited with code 9", is_told=False)
def init_fails(plot):
    plot.job(init="exit 9")
    plot.wait_for("Finished", kind="Workload")


@fault("PodsFailing", "container setup", "exited with code 4")
def init_crash_loop(plot):
    plot.pod(init="exit 4", pods={"restartPolicy": "OnFailure"})
    plot.wait_for("CrashLoopBackOff")


@fault("PodsFailing", 'secret "token" not found')
def missing_secret(plot):
    plot.job(**mount(secret={"secretName": "token"}))
    plot.wait_for("FailedMount", kind="Event")


@fault("PodsFailing", 'configmap "settings" not found')
def missing_config_map(plot):
    plot.jobset(**mount(configMap={"name": "settings"}))
    plot.wait_for("FailedMount", kind="Event")


@fault("PodsFailing", 'secret "keys" not found')
def missing_variable(plot):
    plot.group(main={"envFrom": [{"secretRef": {"name": "keys"}}]})
    plot.wait_for("CreateContainerConfigError", 2)


@fault("PodsFailing", "absent:1", "not present")
def missing_image(plot):
    plot.job(main={"image": "absent:1", "imagePullPolicy": "Never"})
    plot.wait_for("ErrImageNeverPull")


@fault("PodsFailing", "InvalidImageName")
def misspelt_image(plot):
    plot.lws(size=1, main={"image": "Train:1:2"})
    plot.wait_for("InvalidImageName")


@fault("Failed", "executable file not found", is_told=False)
def missing_command(plot):
    plot.pod(main={"command": ["absent"]})
    plot.wait_for("Finished", kind="Workload")


@fault("PodsFailing", "runAsNonRoot")
def runs_as_root(plot):
    plot.job(main={"securityContext": {"runAsNonRoot": True}})
    plot.wait_for("CreateContainerConfigError")


@fault("Failed", "exited with code 137", "Liveness probe failed", is_told=False)
def liveness(plot):
    plot.job(main={"livenessProbe": {"exec": {"command": ["false"]}, "failureThreshold": 1}})
    plot.wait_for("Finished", kind="Workload")


@fault("Failed", "deadline", is_told=False)
def job_deadline(plot):
    plot.job(spec={"activeDeadlineSeconds": 20})
    plot.wait_for("Finished", kind="Workload")


@fault("Failed", "deadline", is_told=False)
def pod_deadline(plot):
    plot.pod(pods={"activeDeadlineSeconds": 20})
    plot.wait_for("Finished", kind="Workload")


@fault("Failed", "EmptyDir", "exceeds the limit", is_told=False)
def volume_full(plot):
    plot.pod(script="head -c 3000000 /dev/zero > /v/f; sleep inf", **mount(emptyDir={"sizeLimit": "1Mi"}))
    plot.wait_for("Finished", kind="Workload")


@fault("NodeLost", "node", "stopped answering", devices=(0, 0, 2), has_pools=False)
def lost_node(plot):
    plot.job()
    (bound,) = plot.wait_for("PodScheduled")
    started = [{"type": each, "status": "True"} for each in ("PodScheduled", "ContainersReady", "Ready")]
    plot.cluster.set_status(bound, {"phase": "Running", "conditions": started})
    plot.lose_node()
    plot.wait_for("NodeNotReady", kind="Event")


# Pods that cannot be created.


@fault("PodsMissing", "exceeded quota")
def resource_quota(plot):
    plot.limit_pods(1)
    plot.job(count=2, labels=ANYWAY)
    plot.wait_for("FailedCreate", kind="Event")
    plot.wait_for("Running")


@fault("PodsMissing", 'serviceaccount "absent" not found')
def missing_account(plot):
    plot.jobset(pods={"serviceAccountName": "absent"})
    plot.wait_for("FailedCreate", kind="Event")


@fault("PodsMissing", "violates PodSecurity")
def pod_security(plot):
    strict = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    plot.cluster.patch("Namespace", {"metadata": strict}, plot.namespace)
    plot.lws()
    plot.wait_for("FailedCreate", kind="Event")


@fault("PodsMissing", "exceeded quota")
def workers_refused(plot):
    plot.limit_pods(1)
    plot.lws(labels=ANYWAY)
    plot.wait_for("FailedCreate", kind="Event")
    plot.wait_for("Running")


# Runs that Kueue stopped.


@fault("TimeLimitExceeded", "time limit")
def pod_time_limit(plot):
    plot.pod(labels=ours(max_run_time="60s"))
    plot.wait_until_gone()


@fault("Failed", "time limit", event="TimeLimitExceeded")
def job_time_limit(plot):
    plot.job(labels=ours(max_run_time="60s"))
    plot.wait_for("Finished", kind="Workload")


@fault("Preempted", "preempted for a more urgent run")
def launch_preempted(plot):
    for service in sky_services("run-1a2b3c4d", 2):
        plot.cluster.create(service, plot.namespace)
    for place in (0, 1):
        marks = {"parent": "skypilot", keys.SKYPILOT_CLUSTER_LABEL: "run-1a2b3c4d"}
        marks |= {"ray-node-type": "worker" if place else "head", "skypilot-head-node": str(1 - place)}
        plot.pod(
            sky_name("run-1a2b3c4d", place), labels=marks, annotations={keys.SKYPILOT_CLUSTER_LABEL: "run"}
        )
    plot.wait_for("Running", 2)
    plot.job("urgent", devices=2, labels=ours(priority="high", pool="reserved"))
    plot.wait_until_gone()


@fault("Preempted", "preempted for a more urgent run")
def pod_preempted(plot):
    plot.pod()
    plot.wait_for("Running")
    plot.job("urgent", devices=2, labels=ours(priority="high", pool="reserved"))
    plot.wait_until_gone()


@fault("Edited", "no longer matched its Workload")
def new_image(plot):
    made = plot.pod()
    plot.wait_for("Running")
    plot.cluster.patch(made, [{"op": "replace", "path": "/spec/containers/0/image", "value": "Other:2"}])
    plot.wait_until_gone()


# Runs that are not what their Workload says.


@fault("PodsStarting", "init container", "is running", is_told=False)
def long_init(plot):
    plot.job(init="sleep inf")
    plot.wait_for("running")


@fault("Cancelled", "no pods", is_told=False)
def cancelled(plot):
    plot.job("earlier", devices=2, labels=ours(pool="reserved"))
    plot.wait_for("Running")
    plot.cluster.patch(plot.job(labels=ours(pool="reserved")), {"spec": {"parallelism": 0}})
    plot.wait_for("Admitted", 2, kind="Workload")


@fault("OverQuota", "100m cpu", "resize")
def resized(plot):
    plot.job()
    (running,) = plot.wait_for("Running")
    more = [{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": "100m"}]
    plot.cluster.patch(running, more, subresource="resize")


@fault("NoWorkload", "maxSurge")
def surge(plot):
    strategy = {"type": "RollingUpdate", "rollingUpdateConfiguration": {"maxSurge": 1, "maxUnavailable": 0}}
    made = plot.lws(size=1, spec={"rolloutStrategy": strategy})
    plot.wait_for("Running")
    path = "/spec/leaderWorkerTemplate/workerTemplate/spec/containers/0/image"
    plot.cluster.patch(made, [{"op": "replace", "path": path, "value": "Other:2"}])
    plot.wait_for("SchedulingGated")


@fault("Orphaned", "outlived", "outside any quota", event="NotQueued")
def orphaned(plot):
    plot.orphan(plot.job())


@fault("PriorityMissing", '"absent"')
def no_workload(plot):
    plot.job(labels=ANYWAY | {keys.PRIORITY_LABEL: "absent"})
