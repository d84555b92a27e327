"""The whole answer, and how it reads."""

import re
from pathlib import Path

import pytest
from msgspec.structs import fields, replace

import kueue_usher
from kueue_usher import keys
from kueue_usher.answers.answer import RunAnswer
from kueue_usher.api.events import Event
from kueue_usher.api.meta import convert
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import elsewhere
from kueue_usher.api.workloads import Admission
from tests.docs.pages import find_block, read_column
from tests.harness.manifests import job, ours, pod, server
from tests.harness.offline import configure_kueue, namespace
from tests.unit.commands.why.stage import GPU, NO, NOW, TYPE, Stage, refer, show, stamp, train
from tests.unit.diagnosis.runs import condition, unreserved

RESERVED = "H100/reserved"
GATED = {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
IN_MAIN = {keys.QUEUE_LABEL: "main"}
NO_ROOM = condition(
    "PodScheduled", "Unschedulable", f"0/2 nodes are available: 2 Insufficient {GPU}.", "False"
)


def declare(name, user, count, **settings):
    manifest = train(name, count, **settings)
    manifest["spec"]["template"]["metadata"] = {"annotations": {"metaflow/user": user}}
    return manifest


def crowd(limit="3h", **status):
    stage = Stage(maxRunTime=limit)
    stage.submit(train("pretrain", 3, 4), holds=RESERVED, since=100)
    stage.submit(declare("sweep-7", "alice", 2, priority="high", **{"max_run_time": "1h"} if limit else {}))
    stage.submit(train(), user="carol", **status)
    return stage


def test_a_run_that_waits_for_quota():
    answer = crowd().ask()
    assert show(answer).splitlines() == find_block("docs/waiting.md", "text").splitlines()[1:]
    assert [(each.name, each.resources[GPU], each.ends_at) for each in answer.holders] == [
        ("pretrain", "12", NOW.replace(hour=13, minute=20))
    ]
    assert [(each.name, each.user, each.self_declared) for each in answer.ahead] == [
        ("sweep-7", "alice", True)
    ]


def test_a_holder_with_no_limit_leaves_the_start_unknown():
    answer = crowd(limit=None).ask()
    assert answer.starts_at is None
    assert "Starts   unknown, because a run in its way has no time limit" in show(answer)


def test_behind_a_holder_with_no_limit_the_others_limits_still_give_an_earliest_start():
    stage = Stage()
    stage.submit(train("endless", 1), holds=RESERVED)
    stage.submit(train("timed", 1, max_run_time="3h"), holds=RESERVED)
    stage.submit(train())
    assert "a run in its way has no time limit; not before 15:00" in show(stage.ask())


def test_quota_with_no_limit_is_not_shown_as_an_amount():
    stage = crowd()
    stage.submit(job("chore"))
    assert (stage.ask("chore").needs, stage.ask("chore").free) == ("1 cpu", [])


def test_a_run_that_kueue_has_never_tried_in_an_idle_queue_is_overdue():
    (stage := Stage()).submit(train())
    assert (stage.ask().reason, stage.ask().starts_at) == ("Overdue", None)


def test_a_run_whose_checks_have_passed_is_not_told_to_pass_one():
    stage = Stage()
    admission = {"clusterQueue": "shared", "podSetAssignments": []}
    stage.submit(train(), admission=admission, admissionChecks=[{"name": "nodes", "state": "Ready"}])
    answer = stage.ask()
    assert (answer.reason, answer.starts_at) == ("WaitingForCheck", None)
    assert "have passed" in answer.message
    assert "any new nodes" in answer.start_unknown


def test_a_long_line_is_counted_and_not_listed():
    stage = crowd()
    for number in range(109):
        stage.submit(train(f"urgent-{number}", priority="high"))
    answer = stage.ask()
    assert (answer.position, len(answer.ahead)) == (111, 50)
    assert "is 111th in line" in show(answer)
    assert "priority high; 107 more" in show(answer)
    assert answer.rivals == []
    assert "priority high; 107 more" in show(stage.ask(**hide_the_cluster(stage)))


def test_a_preempted_run_names_its_preemptor():
    evicted = condition("Evicted", "Preempted", "to accommodate a workload (UID: workload-00000, JobUID: x)")
    answer = crowd(conditions=[evicted]).ask()
    assert (answer.reason, answer.preempted_by.name) == ("Preempted", "pretrain")
    assert "For      team/pretrain, 12 H100" in show(answer)


def test_a_run_that_backs_off_starts_after_that():
    stage = Stage()
    stage.submit(
        train(), conditions=[condition("Evicted", "PodsReadyTimeout")], requeueState={"requeueAt": stamp(30)}
    )
    answer = stage.ask()
    assert (answer.reason, answer.starts_at, answer.suggestions) == ("BackingOff", NOW.replace(minute=30), [])


def test_a_running_run_says_until_when():
    stage = Stage(maxRunTime="2d")
    owner = stage.submit(train(count=1), holds=RESERVED)
    stage.store(pod("train-x", owners=[refer(owner)]), phase="Running")
    assert show(stage.ask("train-x")).splitlines() == [
        "Job team/train is running.",
        "  Holds    8 H100 in pool reserved, until Thu 3 Jan 12:00 at the latest",
        "  User     dev",
    ]


def test_only_unqueued_pods_on_nodes_that_suit_it_are_in_the_way():
    stage = Stage()
    owner = stage.submit(train(count=1), holds=RESERVED)
    own = pod("train-x", owners=[refer(owner)], gpus=8, nodeSelector={TYPE: "h100"})
    stage.store(own, conditions=[NO_ROOM])
    nodes = [
        {
            "metadata": {"name": name, "labels": {TYPE: kind}},
            "spec": spec,
            "status": {"allocatable": {GPU: gpus, "cpu": 9}},
        }
        for name, kind, gpus, spec in (
            ("right", "h100", 8, {}),
            ("other", "a100", 8, {}),
            ("small", "h100", 4, {}),
            ("cordoned", "h100", 8, {"unschedulable": True}),
            ("tainted", "h100", 8, {"taints": [{"key": "a", "effect": "NoSchedule"}]}),
        )
    ]
    pods = [
        pod(f"on-{each['metadata']['name']}", gpus=2, nodeName=each["metadata"]["name"]) for each in nodes
    ]
    pods += [
        pod("cpu", nodeName="right"),
        pod("orphan", {keys.PODSET_LABEL: "main"}, gpus=1, nodeName="right"),
    ]
    answer = stage.ask(nodes=convert(nodes, list[Node]), device_pods=convert(pods, list[Pod]))
    assert (answer.state, answer.reason) == ("admitted", "Unschedulable")
    assert [(each.name, each.resources[GPU]) for each in answer.unqueued_pods] == [
        ("on-right", "2"),
        ("orphan", "1"),
    ]


def hide_the_cluster(stage):
    stage.view.unknown |= dict.fromkeys(
        ("ClusterQueue", "Cohort", "ResourceFlavor", elsewhere("Workload")), NO
    )
    stage.view.cluster_queues.clear()
    stage.view.flavors.clear()
    stage.view.derived.clear()
    return {"policy": NO}


def test_within_one_namespace_nothing_is_made_up():
    stage = crowd(conditions=[unreserved("insufficient unused quota for x")])
    stage.submit(train("on-a100", accelerator="A100"), holds="A100")
    stage.submit(train("elsewhere"), holds=RESERVED)
    elsewhere = stage.workloads[-1]
    stage.workloads[-1] = replace(elsewhere, status=replace(elsewhere.status, admission=Admission("other")))
    facts = hide_the_cluster(stage)
    answer = stage.ask(**facts)
    assert (answer.reason, answer.position, answer.starts_at, answer.suggestions) == (
        "WaitingForQuota",
        None,
        None,
        [],
    )
    assert [each.name for each in (*answer.ahead, *answer.holders)] == ["sweep-7", "pretrain"]
    assert answer.needs == "16 H100"
    (lack,) = answer.unchecked
    assert lack.startswith("its place, its start and what would start it sooner: the controller has not")


@pytest.mark.parametrize(
    ("notices", "reason"),
    [
        ([("WaitingForQuota", -20), ("QuotaBorrowed", -10)], "QuotaBorrowed"),
        ([("QuotaBorrowed", -20), ("Unschedulable", -10)], "Pending"),
        ([("QuotaBorrowed", -90)], "Pending"),
    ],
)
def test_within_one_namespace_the_controllers_latest_event_gives_the_cause(notices, reason):
    stage = crowd()
    events = [
        {"reason": name, "message": "So. For more, run: x", "lastTimestamp": stamp(at)}
        for name, at in notices
    ]
    answer = stage.ask(events=convert(events, list[Event]), **hide_the_cluster(stage))
    assert (answer.reason, answer.message == "So.") == (reason, reason != "Pending")


def in_group(size):
    labels = IN_MAIN | {keys.GROUP_LABEL: "g"}
    return pod("train", labels, {keys.GROUP_COUNT_ANNOTATION: size}, **GATED)


@pytest.mark.parametrize(
    ("stage", "manifest", "expected", "words"),
    [
        (
            Stage([namespace(labels={keys.MANAGED_LABEL: "no"})]),
            train(),
            "unqueued NotQueued",
            "has not opted in",
        ),
        (Stage(), train(enabled="false"), "unqueued NotQueued", "label kueue-usher.io/enabled"),
        (Stage(mode="audit"), train(), "unqueued NotQueued", "only audits"),
        (Stage(), pod("train"), "unqueued NotQueued", "before the policy covered it"),
        (
            Stage(),
            pod("train", nodeName="n1"),
            "unqueued NotQueued",
            "Submit it again to queue it. Its pods have nodes",
        ),
        (Stage(), pod("train", IN_MAIN), "unqueued NotQueued", "Kueue passed over its queue label"),
        (Stage(), job("train", IN_MAIN), "waiting NoWorkload", "ask an admin whether Kueue is running"),
        (Stage(), job("train", IN_MAIN | {keys.PRIORITY_LABEL: "hihg"}), "waiting PriorityMissing", '"hihg"'),
        (Stage(), server("Deployment", "train", IN_MAIN), "unqueued NotQueued", "Only its pods"),
        (Stage(), in_group("3"), "waiting GroupIncomplete", "1 of its 3 pods"),
        (Stage(), in_group("1"), "waiting NoWorkload", "no Workload"),
    ],
)
def test_a_run_with_no_workload(stage, manifest, expected, words):
    stage.store(manifest)
    answer = stage.ask()
    assert (f"{answer.state} {answer.reason}", answer.workload) == (expected, None)
    assert words in answer.message


def test_a_run_that_kueue_does_not_take_has_the_webhooks_reason():
    stage = Stage()
    configure_kueue(stage.usher, integrations=type(stage.view.kueue_config.integrations)(("batch/job",)))
    stage.store(pod("train", IN_MAIN | ours(priority="low")), phase="Running")
    assert (stage.ask().state, stage.ask().reason) == ("unqueued", "IntegrationOff")


@pytest.mark.parametrize(
    ("manifest", "status", "reason"),
    [
        (job("train", IN_MAIN), {"conditions": [condition("Complete")]}, "Succeeded"),
        (job("train"), {"conditions": [condition("Failed", message="Too slow")]}, "Failed"),
        (pod("train"), {"phase": "Failed"}, "Failed"),
    ],
)
def test_a_run_that_has_ended_needs_no_workload(manifest, status, reason):
    (stage := Stage()).store(manifest, **status)
    assert (stage.ask().state, stage.ask().reason) == ("finished", reason)


def test_the_manual_has_every_reason_and_field():
    root, listed = Path(kueue_usher.__path__[0]), read_column("docs/waiting.md", "Reason")
    code = "".join(it.read_text() for each in ("diagnosis", "answers") for it in (root / each).glob("*.py"))
    given = set(re.findall(r'(?:Cause\(\s*State\.\w+,|_report\()\s*"(\w+)"', code))
    assert listed <= given <= listed | read_column("docs/troubleshooting.md", "Reason")
    assert read_column("docs/commands.md", "Run field") == {each.encode_name for each in fields(RunAnswer)}
