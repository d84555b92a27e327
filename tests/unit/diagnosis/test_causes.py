"""Every cause, from a cluster in which it was planted."""

from datetime import datetime

import pytest
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Owner, convert
from kueue_usher.api.nodes import Node, reduce_node
from kueue_usher.api.workloads import Workload, WorkloadStatus
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.forecast import Replay, Unknown
from kueue_usher.diagnosis.messages import find_preemptor
from kueue_usher.diagnosis.owners import find_submitter, find_topmost
from kueue_usher.diagnosis.pods import find_group_cause
from kueue_usher.scheduler.usage import list_demands
from tests.unit.diagnosis.runs import CATALOG, NOON, cluster, condition, holder, pod, run, team, unreserved
from tests.unit.scheduler.builders import GPU, reserve, set_status, thing

PREEMPTED = (
    condition("Evicted", "Preempted", "Preempted to accommodate a workload (UID: uid-7, JobUID: 8) due to x"),
    condition("Preempted", "InCohortReclamation"),
)
NO_GPUS = (
    "0/5 nodes are available: 2 node(s) had untolerated taint {a: b}, 3 Insufficient nvidia.com/gpu. "
    "preemption: 0/5 nodes are available: 5 No preemption victims found for incoming pod."
)
CHECKS = [
    thing("AdmissionCheck", "workers", controllerName=keys.MULTIKUEUE_CONTROLLER),
    thing("AdmissionCheck", "budget", controllerName="example.com/budget"),
]
RACKS = thing("Topology", "racks", levels=[{"nodeLabel": "rack"}])
CHARGED = {"resourceRequests": [{"resources": {GPU: 24, "cpu": 3}}]}
IN_A_RACK = {"topologyRequest": {"required": "rack"}}


def find(view, workload, *others, pods=None):
    return Causes(view, [workload, *others], CATALOG).find(workload, pods)


def stopped(reason, message="", **spec):
    return run("a", 8, 1, condition("Evicted", reason, message), spec={"active": False, **spec})


def checked(name, message="", state="Pending"):
    check = {"name": name, "state": state, "message": message}
    return run("a", held="f-reserved", status={"admissionChecks": [check]})


def add_nodes(view, *racks):
    for number, rack in enumerate(racks):
        metadata = {"name": f"n{number}", "labels": {"gpu": "h100", "bought": "reserved", "rack": rack}}
        status = {"allocatable": {GPU: 8, "cpu": 64, "pods": 110}}
        view.inventory.put(
            "Node", f"n{number}", reduce_node(convert({"metadata": metadata, "status": status}, Node))
        )
    return view


@pytest.mark.parametrize(
    ("view", "workloads", "expected", "words"),
    [
        (cluster(team()), [run("a", 8, 2), holder("b")], "WaitingForQuota", "needs 16 H100 (2 pods x 8) in"),
        (cluster(team()), [run("a", 1, cpu=8), holder("b", cpu=60)], "WaitingForQuota", "needs 8 cpu in"),
        (cluster(team(8, 8)), [run("a"), holder("b")], "Pending", "due to start"),
        (cluster(team(8)), [run("a"), holder("b", 8, 1, condition("Finished"))], "Pending", "due to start"),
        (
            cluster(team(8, cohortName="all"), team(0, name="other", cohortName="all")),
            [run("a"), holder("b", namespace="rival")],
            "QuotaBorrowed",
            "another queue has borrowed",
        ),
        (
            cluster(team(0, cohortName="all"), team(8, name="other", cohortName="all")),
            [run("a"), holder("b", namespace="rival")],
            "WaitingForQuota",
            "other runs hold",
        ),
        (cluster(team(16, 8)), [run("a", 8, 3)], "ExceedsQuota!", "24 H100 (3 pods x 8), but queue"),
        (cluster(team(16), config=None), [run("a", 8, 3)], "ExceedsQuota", "more than 16 on"),
        (
            cluster(team(16), config=None),
            [run("a", 8, 3, status=CHARGED)],
            "ExceedsQuota!",
            "more than 16 on",
        ),
        (cluster(team(16), unknown={"Cohort"}), [run("a", 8, 3)], "ExceedsQuota!", "more than 16 on"),
        (
            cluster(team(16, cohortName="all"), unknown={"Cohort"}),
            [run("a", 8, 3)],
            "ExceedsQuota",
            "than 16 on",
        ),
        (
            cluster(team()),
            [run("a", pod={"nodeSelector": {"gpu": "a100"}})],
            "NoMatchingFlavor!",
            "H100 reserved has gpu=h100",
        ),
        (cluster(team()), [run("a", pod={"overhead": {"memory": "1Gi"}})], "ResourceNotCovered!", "memory"),
        (cluster(team(namespaceSelector=None)), [run("a")], "NamespaceNotAdmitted!", "does not admit"),
        (cluster(), [run("a")], "ClusterQueueMissing!", "does not exist"),
        (cluster(team()), [run("a", spec={"queueName": "mian"})], "QueueMissing!", '"mian"'),
        (cluster(team()), [run("a", spec={"queueName": ""})], "QueueMissing!", "names no queue"),
        (cluster(team(stopPolicy="Hold")), [run("a", 8, 1, *PREEMPTED)], "QueueStopped", "ClusterQueue"),
        (cluster(team(), local={"stopPolicy": "Hold"}), [run("a")], "QueueStopped", "LocalQueue"),
        (
            cluster(team(queueingStrategy="StrictFIFO")),
            [run("a", 1), run("big", 8, 2, spec={"priority": 1}), holder("b")],
            "BehindBlockedHead",
            "strictly in order",
        ),
        (
            cluster(team()),
            [run("a", 1), run("big", 8, 2, spec={"priority": 1}), holder("b")],
            "Pending",
            "due",
        ),
        (cluster(team(queueingStrategy="StrictFIFO")), [run("a", 1), run("z", 8, 3)], "Pending", "due"),
        (
            add_nodes(cluster(team(), RACKS, topology="racks"), "r1", "r1"),
            [run("a", 8, 2, unreserved("flavor x doesn't match node affinity"), pod_set=IN_A_RACK)],
            "TopologyFull",
            'no single "rack" has room',
        ),
        (
            add_nodes(cluster(team(), RACKS, topology="racks"), "r1", "r2"),
            [run("a", 8, 2, unreserved("topology allows to fit only 1"), pod_set=IN_A_RACK)],
            "TopologyTooSmall!",
            "at most 1 of the 2 pods",
        ),
        (cluster(team(), RACKS, topology="racks"), [run("a", pod_set=IN_A_RACK)], "Pending", "due"),
        (
            cluster(team(8)),
            [run("a", 8, 1, unreserved("x. Pending the preemption of 1 workload(s)")), holder("b")],
            "Preempting",
            "make room",
        ),
        (cluster(team()), [run("a", 8, 1, unreserved("", "Waiting"))], "WaitingForPodsReady", "are ready"),
        (
            cluster(team()),
            [run("a", 8, 1, unreserved("resources validation failed: x"))],
            "Inadmissible",
            ": x",
        ),
        (
            cluster(team(8)),
            [run("a", 8, 1, *PREEMPTED), holder("b")],
            "Preempted",
            "needed that back, and waits",
        ),
        (cluster(team()), [holder("a", 8, 1, *PREEMPTED, kind="Pod")], "Preempted", "deletes its pods"),
        (
            cluster(team()),
            [
                run(
                    "a",
                    8,
                    1,
                    condition("Evicted", "PodsReadyTimeout"),
                    status={"requeueState": {"requeueAt": NOON}},
                )
            ],
            "BackingOff",
            "did not become ready",
        ),
        (
            cluster(team(8)),
            [run("a", 8, 1, condition("Evicted", "PodsReadyTimeout")), holder("b")],
            "WaitingForQuota",
            "8 H100",
        ),
        (
            cluster(team()),
            [holder("a", 8, 1, condition("Evicted", "NodeFailures"))],
            "Evicted",
            "nodes failed",
        ),
        (cluster(team(), *CHECKS), [checked("workers")], "WaitingForWorker", "MultiKueue"),
        (cluster(team(), *CHECKS), [checked("budget", "no\x1b funds")], "WaitingForCheck", "no\\x1b funds"),
        (cluster(team(), *CHECKS), [run("a", held="f-reserved")], "WaitingForCheck", "to start its"),
        (cluster(team(), *CHECKS), [checked("budget", state="Ready")], "WaitingForCheck", "have passed"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_waiting_workload(view, workloads, expected, words):
    """A reason that ends in "!" is hopeless."""
    cause = find(view, *workloads)
    assert (cause.state, cause.reason + "!" * cause.is_hopeless) == ("waiting", expected)
    assert words in cause.message
    assert not any(each in cause.message for each in ("rival", "f-reserved", "uid-"))


@pytest.mark.parametrize(
    ("workload", "state", "reason", "words"),
    [
        (
            stopped("DeactivatedDueToMaximumExecutionTimeExceeded", maximumExecutionTimeSeconds=7200),
            "stopped",
            "TimeLimitExceeded",
            "limit of 2h",
        ),
        (
            stopped("DeactivatedDueToAdmissionCheck", "x due to no funds"),
            "stopped",
            "CheckRejected",
            "no funds",
        ),
        (stopped("DeactivatedDueToRequeuingLimitExceeded"), "stopped", "RetriesExhausted", "gave up"),
        (stopped("Deactivated"), "stopped", "Deactivated", "spec.active"),
        (run("a", 8, 1, unreserved("", "OnHold")), "stopped", "OnHold", "on hold"),
        (holder("a", 8, 1, condition("Finished", "Succeeded")), "finished", "Succeeded", "finished"),
        (holder("a", 8, 1, condition("Finished", "Failed", "Too many")), "finished", "Failed", "Too many"),
        (holder("a"), "admitted", "Admitted", "admitted"),
        (holder("a", 8, 1, condition("PodsReady")), "running", "Running", "running"),
        (holder("a", status={"clusterName": "west"}), "running", "Running", '"west"'),
    ],
)
def test_a_workload_that_does_not_wait(workload, state, reason, words):
    cause = find(cluster(team()), workload)
    assert (cause.state, cause.reason, cause.is_hopeless) == (state, reason, False)
    assert words in cause.message


@pytest.mark.parametrize(
    ("pods", "reason", "words"),
    [
        ([pod(phase="Running"), pod(phase="Running"), pod(phase="Failed")], "Running", "running"),
        ([pod(phase="Running"), pod(phase="Succeeded")], "Running", "running"),
        (
            [pod(phase="Running"), pod(unschedulable=NO_GPUS)],
            "Unschedulable",
            "some of its pods in pool H100 reserved. Of the nodes of all pools, the scheduler says: "
            "Insufficient nvidia.com/gpu; had untolerated taint {a: b}.",
        ),
        (
            [pod(waiting="ErrImagePull"), pod(waiting="ImagePullBackOff")],
            "PodsFailing",
            "cannot start (ImagePullBackOff).",
        ),
        ([pod(waiting="ContainerCreating"), pod()], "PodsStarting", "which has said nothing"),
        ([pod(spec={"schedulingGates": [{"name": "a/b"}]})], "PodsStarting", "gate a/b"),
        ([pod(phase="Running")], "PodsMissing", "Some"),
        ([], "PodsMissing", "All"),
    ],
)
def test_the_pods_of_an_admitted_workload(pods, reason, words):
    cause = find(cluster(team()), holder("a", 8, 2), pods=pods)
    assert (cause.state, cause.reason) == ("running" if reason == "Running" else "admitted", reason)
    assert words in cause.message


@pytest.mark.parametrize(
    ("count", "placed", "reason"),
    [
        (1, {"levels": ["host"], "domains": []}, "NoNodesAssigned"),
        (1, {"levels": ["host"], "slices": None}, "NoNodesAssigned"),
        (1, {"domains": [{"values": ["a"], "count": 1}]}, "Admitted"),
        (1, {"slices": [{"domainCount": 1}]}, "Admitted"),
        (1, None, "Admitted"),
        (0, {"domains": []}, "Admitted"),
    ],
)
def test_an_admission_to_no_node_is_hopeless(count, placed, reason):
    admission = {"podSetAssignments": [{"count": count, "topologyAssignment": placed}]}
    status = convert(
        {"admission": admission, "conditions": [{"type": "Admitted", "status": "True"}]}, WorkloadStatus
    )
    cause = find(cluster(team()), Workload(status=status))
    assert (cause.reason, cause.is_hopeless) == (reason, reason == "NoNodesAssigned")
    # `topology=none` leaves a pairing that the user wrote.
    assert ("without kueue.x-k8s.io/podset-group-name" in cause.message) == cause.is_hopeless


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("x in flavor cpu > maximum capacity (0), insufficient unused quota for y", "WaitingForQuota"),
        ("x > maximum capacity (0), x > maximum capacity (16)", "ExceedsQuota"),
        ("x > maximum capacity (0)", "Pending"),
        ('topology "t" allows to fit only 1 out of 2 pod(s)', "TopologyFull"),
        ("ClusterQueue team is inactive", "QueueInactive"),
        ("ClusterQueue team doesn't exist", "ClusterQueueMissing"),
        ("workload namespace doesn't match ClusterQueue selector", "NamespaceNotAdmitted"),
        ("resource x unavailable in ClusterQueue", "ResourceNotCovered"),
    ],
)
def test_without_the_cluster_queues_kueues_message_is_all_there_is(message, reason):
    steered = {"tolerations": [{"key": keys.ACCELERATOR_TAINT, "value": "H100"}]}
    workload = run("a", 8, 1, unreserved(message), pod=steered)
    cause = Causes(cluster(unknown={"ClusterQueue"}), None).find(workload)
    assert (cause.reason, cause.is_hopeless) == (reason, False)
    assert GPU not in cause.message


def test_without_the_other_workloads_the_queues_status_counts():
    view = cluster(team(8))
    reserve(view, "team", 4, "f-reserved")
    assert Causes(view, None).find(run("a")).reason == "WaitingForQuota"
    set_status(view, "team", conditions=[condition("Active", "AdmissionCheckNotFound", status="False")])
    assert Causes(view, None).find(run("a")).reason == "QueueInactive"


def test_a_cause_stays_the_same_while_the_line_moves():
    view, mine = cluster(team()), run("z", 8, 2)
    assert find(view, mine, holder("b", 16), run("c"), run("d")) == find(view, mine, holder("d", 1))


@pytest.mark.parametrize(
    ("sizes", "phase", "reason"),
    [
        ("33", "Pending", "GroupIncomplete"),
        ("22", "Pending", None),
        ("22", "Failed", "GroupIncomplete"),
        ("23", "Pending", "GroupMismatch"),
        ("xx", "Pending", None),
    ],
)
def test_a_group_without_a_workload(sizes, phase, reason):
    pods = [
        pod(phase=each, labels={keys.GROUP_LABEL: "g"}, annotations={keys.GROUP_COUNT_ANNOTATION: size})
        for size, each in zip(sizes, ("Pending", phase), strict=True)
    ]
    cause = find_group_cause(pods)
    assert (cause and cause.reason) == reason


def test_the_preemptor_is_read_from_kueues_message():
    assert [find_preemptor(each) for each in (run("a", 8, 1, *PREEMPTED), run("a"))] == ["uid-7", ""]


@pytest.mark.parametrize(
    ("owners", "expected"),
    [
        ([], ("Workload", "w")),
        ([("Pod", "c-worker1"), ("Pod", "c-head"), ("Pod", "c-a")], ("Pod", "c-head")),
        ([("Pod", "a-0"), ("LeaderWorkerSet", "b")], ("LeaderWorkerSet", "b")),
    ],
)
def test_the_topmost_object(owners, expected):
    meta = Meta("w", owner_references=tuple(Owner("v1", *each) for each in owners))
    assert find_topmost(replace(run("a"), metadata=meta)).group_kind[1] == expected[0]
    assert find_topmost(replace(run("a"), metadata=meta)).name == expected[1]


@pytest.mark.parametrize(
    ("meta", "expected"),
    [
        (Meta(annotations={keys.DECISION_ANNOTATION: '{"v":1,"user":"ann"}'}), ("ann", False)),
        (
            Meta(annotations={keys.DECISION_ANNOTATION: '{"v":1,"user":"ann","selfDeclared":true}'}),
            ("ann", True),
        ),
        (Meta(annotations={keys.DECISION_ANNOTATION: "{", "metaflow/user": "bo"}), ("bo", True)),
        (Meta(labels={"skypilot-user": "cy"}), ("cy", True)),
        (Meta(labels={"metaflow/user": "di"}), ("di", True)),
        (Meta(annotations={"metaflow/user": "argo-workflows", "metaflow/owner": "ed"}), ("ed", True)),
        (Meta(), ("", False)),
    ],
)
def test_the_submitter(meta, expected):
    assert find_submitter(run("a"), meta) == expected


SLICED = {"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 2}
LAYERED = {"podsetSliceRequiredTopologyConstraints": [{"topology": "rack", "size": 2}]}


@pytest.mark.parametrize(
    ("asked", "reason", "unknown"),
    [
        (SLICED, "Pending", Unknown.TOPOLOGY),
        (LAYERED, "Pending", Unknown.TOPOLOGY),
        ({"unconstrained": False}, "Pending", None),
        ({"podIndexLabel": "rank"}, "NoMatchingFlavor", Unknown.NEVER_FITS),
    ],
)
def test_what_counts_as_asking_for_a_topology(asked, reason, unknown):
    view = cluster(team(), RACKS, thing("ResourceFlavor", "plain"), topology="racks")
    workload = run("a", 8, 2, pod_set={"topologyRequest": asked})
    forecast = Replay(view, [workload], datetime.fromisoformat(NOON)).foresee(workload)
    assert (find(view, workload).reason, forecast.unknown) == (reason, unknown)


def test_slices_that_no_rack_holds_can_never_start():
    view = add_nodes(cluster(team(), RACKS, topology="racks"), "r1", "r2")
    cause = find(view, run("a", 8, 2, unreserved("no"), pod_set={"topologyRequest": SLICED}))
    assert (cause.reason, cause.is_hopeless) == ("TopologyTooSmall", True)


def test_a_pod_set_keeps_its_group():
    (demand,) = list_demands(
        run("a", pod_set={"topologyRequest": {"required": "rack", "podSetGroupName": "g"}})
    )
    assert (demand.group, demand.within) == ("g", "rack")


def test_an_odd_amount_that_kueue_does_not_count_is_passed_over():
    odd = {"containers": [{"resources": {"requests": {GPU: 8, "example.com/x": "1e999"}}}]}
    charged = {"resourceRequests": [{"resources": {GPU: 8}}]}
    workload = run("a", 8, 1, unreserved("no"), pod=odd, pod_set=IN_A_RACK, status=charged)
    assert find(cluster(team(), RACKS, topology="racks"), workload).reason == "TopologyFull"


NO_DOMAINS = "couldn't assign flavors to pod set main: no topology domains at level: rack"


@pytest.mark.parametrize(
    ("racks", "are_nodes_read", "reason", "is_hopeless"),
    [
        pytest.param((), True, "NoMatchingNode", True, id="no pool has nodes"),
        pytest.param((), False, "TopologyFull", False, id="the nodes cannot be read"),
        pytest.param(("r1", "r1"), True, "TopologyFull", False, id="one pool has"),
        pytest.param(("r1", "r2"), True, "TopologyTooSmall", True, id="one has, and is too small"),
    ],
)
def test_a_topology_with_no_nodes_is_not_worth_waiting_for(racks, are_nodes_read, reason, is_hopeless):
    view = add_nodes(cluster(team(16, 16), RACKS, topology="racks"), *racks)
    if are_nodes_read:
        del view.unknown["Node"]
    cause = find(view, run("a", 8, 2, unreserved(NO_DOMAINS), pod_set=IN_A_RACK))
    assert (cause.reason, cause.is_hopeless) == (reason, is_hopeless)
    assert ("autoscales: true" in cause.message) == (reason == "NoMatchingNode")


@pytest.mark.parametrize(("more", "is_advised"), [("", True), (", insufficient unused quota for y", False)])
def test_kueues_message_alone_can_show_a_topology_with_no_nodes(more, is_advised):
    workload = run("a", 8, 1, unreserved(NO_DOMAINS + more))
    cause = Causes(cluster(unknown={"ClusterQueue"}), None).find(workload)
    assert ("autoscales: true" in cause.message) == is_advised


@pytest.mark.parametrize(
    ("term", "is_blamed"),
    [
        ({}, True),
        ({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]}, True),
        ({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}, False),
    ],
    ids=["empty", "another node", "this node"],
)
def test_an_affinity_is_read_as_the_scheduler_reads_it(term, is_blamed):
    node = convert({"metadata": {"name": "n1", "labels": {"gpu": "h100", "bought": "reserved"}}}, Node)
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pending, mine = pod(unschedulable=NO_GPUS, spec={"affinity": {"nodeAffinity": required}}), holder("mine")
    cause = Causes(cluster(team()), [mine], CATALOG, [node]).find(mine, [pending])
    assert ("its node affinity" in cause.message) == is_blamed
