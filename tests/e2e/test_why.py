"""`why` against a real API server. Without the real Kueue, the test writes the Workloads that it would."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from kueue_usher import keys
from kueue_usher.chart.flavors import name_flavor
from tests.e2e.scheduling import wait_for_queues, wait_until_idle
from tests.harness import eventually
from tests.harness.manifests import GPU, job, ours, pod, server, sky_pod, sky_services, template
from tests.harness.queues import kueue_object
from tests.harness.tenants import sign_in
from tests.unit.cluster.stored import HUGE, MISSPELT

JOB_UID = keys.KUEUE_PREFIX + "job-uid"
TYPE = "example.com/gpu"
VALUES = {
    "policy": {
        "defaults": {"queue": "main", "priority": "normal", "accelerator": "H100", "maxRunTime": "2h"},
        "accelerators": {
            name: {"nodeLabels": {TYPE: name.lower()}, "quota": 16} for name in ("H100", "A100")
        },
        "localQueues": [{"name": "main", "clusterQueue": "shared"}],
    },
    "kueue": {"priorityClasses": {"normal": 100, "high": 1000}, "clusterQueues": {"shared": {}}},
}
FIELDS = (
    "kind name namespace workload state reason message position ahead holders startsAt suggestions unchecked"
)


@pytest.fixture
def team(cluster, release, make_namespace):
    """Make a namespace that has its queue, in which anyone may create Jobs."""

    def make():
        name = make_namespace()
        cluster.kubectl("create", "role", "submit", "-n", name, "--verb=create", "--resource=jobs")
        cluster.kubectl("create", "rolebinding", "submit", "-n", name, "--role=submit", "--group=staff")
        eventually(lambda: cluster.find("LocalQueue", "main", name))
        return name

    wait_for_queues(cluster)
    wait_until_idle(cluster)
    return make


def submit(cluster, manifest, namespace, user, *, fits=False):
    """Return the Job once its Workload holds H100s, or has been passed over."""
    created = eventually(lambda: cluster.as_user(user, ["staff"]).create(manifest, namespace))
    if not cluster.kueue.controller:
        play_kueue(cluster, created, fits)

    def list_conditions():
        own = cluster.list("Workload", namespace, labels=f"{JOB_UID}={created['metadata']['uid']}")
        return [
            (it["type"], it["status"]) for each in own for it in each.get("status", {}).get("conditions", ())
        ]

    eventually(
        lambda: (("Admitted", "True") if fits else ("QuotaReserved", "False")) in list_conditions(), 60
    )
    return created


def play_kueue(cluster, created, fits):
    uid, count, priority = (
        created["metadata"]["uid"],
        created["spec"]["parallelism"],
        created.labels[keys.PRIORITY_LABEL],
    )
    spec = {
        "queueName": "main",
        "podSets": [{"name": "main", "count": count, "template": created["spec"]["template"]}],
        "priority": VALUES["kueue"]["priorityClasses"][priority],
        "priorityClassRef": {"group": keys.KUEUE_GROUP, "kind": "WorkloadPriorityClass", "name": priority},
        "maximumExecutionTimeSeconds": int(created.labels[keys.MAX_TIME_LABEL]),
    }
    workload = kueue_object("Workload", f"job-{created.name}", spec=spec)
    workload["metadata"]["labels"] = {JOB_UID: uid}
    workload["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "name": created.name, "uid": uid}
    ]
    used = {"cpu": str(count), GPU: str(count * 8)}
    assignment = {
        "name": "main",
        "count": count,
        "flavors": dict.fromkeys(used, name_flavor("H100")),
        "resourceUsage": used,
    }
    condition = {
        "reason": "Pending",
        "message": "insufficient unused quota",
        "lastTransitionTime": f"{datetime.now(UTC):%FT%TZ}",
    }
    status = {
        "conditions": [condition | {"type": "Admitted" if fits else "QuotaReserved", "status": str(fits)}]
    }
    status |= {"admission": {"clusterQueue": "shared", "podSetAssignments": [assignment]}} if fits else {}
    cluster.set_status(cluster.create(workload, created.namespace), status)


def ask(cluster, *args, env=None):
    return json.loads(cluster.usher("why", *args, "-o", "json", env=env).stdout)


def ask_until(cluster, reason, *args):
    return eventually(lambda: (answer := ask(cluster, *args))["reason"] == reason and answer, 90)


def test_a_waiting_job_learns_why_behind_whom_and_until_when(cluster, team):
    vision, research = team(), team()
    submit(cluster, job("pretrain", count=2, gpus=8), vision, "bob", fits=True)
    submit(cluster, job("sweep", ours(priority="high", max_run_time="1h"), count=2, gpus=8), vision, "alice")
    flow = {"metaflow/run_id": "1798", "metaflow/flow_name": "Train"}
    submit(cluster, job("train", count=2, gpus=8, pod_annotations=flow), research, "carol")

    answer = ask(cluster, "job/train", "-n", research)
    assert answer.keys() >= set(FIELDS.split())
    assert [answer[each] for each in ("state", "reason", "position", "user", "unchecked")] == [
        "waiting", "WaitingForQuota", 2, "carol", []
    ]  # fmt: skip
    (ahead,), (holder,) = answer["ahead"], answer["holders"]
    assert (ahead["name"], ahead["user"], ahead["endsAt"]) == ("sweep", "alice", None)
    assert (holder["namespace"], holder["user"], holder["resources"][GPU]) == (vision, "bob", "16")
    starts = datetime.fromisoformat(answer["startsAt"])
    assert abs(starts - datetime.fromisoformat(holder["endsAt"]) - timedelta(hours=1)) < timedelta(seconds=10)
    assert answer["suggestions"] == ["with kueue-usher.io/accelerator=A100 it would start now"]

    shown = cluster.usher("why", "1798", "-n", research).stdout
    assert shown.startswith(f"Job {research}/train is waiting for quota, and is 2nd in line in queue main.\n")
    assert f"  Held by  {vision}/pretrain (bob), 16 H100, until " in shown
    listed = cluster.usher("why", "-n", research).stdout.splitlines()
    assert listed[1].split()[:8] == [
        "job/train",
        "carol",
        "waiting",
        "WaitingForQuota",
        "16",
        "H100",
        "main",
        "2",
    ]

    manifests = [
        job("a", ours(accelerator="A100"), count=2, gpus=8),
        job("b", ours(accelerator="A100"), gpus=1),
    ]
    first, second = json.loads(
        cluster.usher("explain", "-", "-n", research, "-o", "json", input=json.dumps(manifests)).stdout
    )
    assert (first["starts"].split()[0], second["starts"].split()[0]) == ("now,", "about")

    env = sign_in(cluster, research)
    own = eventually(
        lambda: cluster.usher("why", "train", "-n", research, "-o", "json", env=env, check=False).stdout
    )
    assert vision not in own
    assert [json.loads(own)[each] for each in ("state", "user", "startsAt")] == ["waiting", "carol", None]
    assert any("it is off or down" in each for each in json.loads(own)["unchecked"])
    refused = cluster.usher("why", "pretrain", "-n", vision, env=env, check=False)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert 'cannot list resource "workloads"' in refused.stderr

    if cluster.can_check("kueue"):
        submit(
            cluster,
            job("again", answer["changes"][0]["labels"], count=2, gpus=8),
            research,
            "carol",
            fits=True,
        )


def test_an_admitted_job_learns_which_unqueued_pod_is_in_its_way(cluster, team, make_namespace):
    research, elsewhere = team(), make_namespace(managed=False)
    cluster.kubelet.add_node("h100", capacity={GPU: 8}, labels={TYPE: "h100"})
    cluster.create(pod("notebook", gpus=2, nodeName="h100"), elsewhere)
    submit(cluster, job("train", gpus=8), research, "carol", fits=True)

    answer = ask_until(cluster, "Unschedulable", "train", "-n", research)
    assert (answer["state"], "pods that are in no queue" in answer["message"]) == ("admitted", True)
    assert [(each["namespace"], each["name"]) for each in answer["unqueuedPods"]] == [(elsewhere, "notebook")]
    squatter = ask(cluster, "notebook", "-n", elsewhere)
    assert (squatter["state"], "has not opted in" in squatter["message"]) == ("unqueued", True)


def test_a_launch_is_found_as_its_user_typed_it(cluster, team):
    research, typed = team(), {keys.SKYPILOT_CLUSTER_LABEL: "dev"}
    for service in sky_services("dev-1a2b", 2):
        cluster.create(service, research)
    gates = {} if cluster.kueue.controller else {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
    cluster.create(sky_pod("dev-1a2b", 0, annotations=typed, gpus=8, **gates), research)
    answer = ask(cluster, "dev", "-n", research)
    assert (answer["name"], answer["reason"], answer["workload"]) == (
        "dev-1a2b-head",
        "GroupIncomplete",
        None,
    )

    if cluster.can_check("kueue"):
        submit(cluster, job("pretrain", gpus=8), research, "bob", fits=True)
        cluster.create(sky_pod("dev-1a2b", 1, annotations=typed, gpus=8), research)
        answer = ask_until(cluster, "WaitingForQuota", "dev", "-n", research)
        assert (answer["needs"], answer["holders"][0]["name"]) == ("16 H100 (2 pods x 8)", "pretrain")
        assert [each.partition(" it would")[0] for each in answer["suggestions"]] == [
            "with kueue-usher.io/accelerator=A100",
            "with 1 pod instead of 2",
            "with 4 H100 for each pod instead of 8",
        ]


@pytest.mark.real_kueue
def test_a_job_that_was_stopped_at_its_time_limit(cluster, team):
    research = team()
    cluster.create(job("train", ours(max_run_time="1s"), gpus=8), research)
    eventually(
        lambda: [each for each in cluster.list("Workload", research) if not each["spec"]["active"]], 60
    )
    answer = ask(cluster, "train", "-n", research)
    assert (answer["state"], answer["reason"]) == ("stopped", "TimeLimitExceeded")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["nothing", "-n", "default"], 'found no run called "nothing"'),
        (["job/"], "the name is incomplete"),
        (["-n", "absent"], "namespace absent: it does not exist"),
    ],
)
def test_bad_input_is_one_line(cluster, release, args, words):
    result = cluster.usher("why", *args, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr


def test_what_a_tenant_stores_hides_nothing_from_any_command(cluster, team, make_namespace):
    research, elsewhere = team(), make_namespace(managed=False)
    daemons = server("Deployment", "odd", requests=HUGE, nodeSelector={"no": "node"}) | {"kind": "DaemonSet"}
    del daemons["spec"]["replicas"]
    cluster.create(daemons, elsewhere)
    pods = [{"name": "main", "count": 1, "template": template(affinity=MISSPELT)}]
    cluster.create(kueue_object("Workload", "odd", spec={"podSets": pods}), elsewhere)
    submit(cluster, job("huge", count=2, gpus=8), research, "carol", fits=True)
    submit(cluster, job("train", gpus=8), research, "carol")

    for command, text in (
        (["why", "train", "-n", research], ""),
        (["explain", "-", "-n", research], json.dumps(job(gpus=8))),
        (["plan", "-f", "-"], json.dumps(VALUES)),
    ):
        done = cluster.usher(*command, input=text)
        named = [each.split(": ")[1] for each in done.stderr.splitlines()]
        assert named == [f"left out {kind} {elsewhere}/odd" for kind in ("DaemonSet", "Workload")]
