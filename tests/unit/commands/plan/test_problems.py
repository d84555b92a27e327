"""The quotas that a plan moves, and what it warns of."""

import io
import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.console import Console

from kueue_usher import keys
from kueue_usher.chart import transition
from kueue_usher.cluster.snapshot import ForbiddenError
from kueue_usher.commands.plan import problems
from kueue_usher.commands.plan.report import print_table
from tests.docs.pages import find_block, read_column
from tests.harness import queues
from tests.harness.manifests import GPU, job, pod
from tests.unit.chart.changes import report_held
from tests.unit.commands.discover.nodes import build_nodes
from tests.unit.commands.plan.scenes import POOLS, VALUES, Scene, defaults, edit, list_problems
from tests.unit.diagnosis.runs import holder, run

RESERVED = "usher-h100-reserved"


def share(amount):
    return edit(kueue={"clusterQueues": {"vision": {"quota": {"H100/reserved": amount}}}})


def resize(amount):
    return edit(policy={"accelerators": {"H100": {"pools": [POOLS[0] | {"quota": amount}, POOLS[1]]}}})


def list_quotas(plan):
    return {
        (queue.name, queue.change): {each.name: (each.before, each.after) for each in queue.quotas}
        for queue in plan.queues
    }


def own_queue(quota, labels, **fields):
    queue = queues.cluster_queue("old", {"old": {GPU: quota}}, **fields.pop("spec", {}))
    return [queues.flavor("old", nodeLabels=labels), queue | fields]


def show(plan):
    print_table(console := Console(file=io.StringIO(), width=110), plan)
    return console.file.getvalue()


@pytest.mark.parametrize("values", [VALUES, edit(kueue={"topologyLevels": ["kubernetes.io/hostname"]})])
def test_the_installed_values_change_nothing(values):
    plan = Scene(values, status={"shared": report_held("usher-cpu", 1)}).submit(job(gpus=8)).plan(values)
    assert show(plan) == "These values change no live run's answer and no quota.\n"


def test_a_share_moves_from_the_queue_that_has_the_rest():
    plan = Scene(status={"shared": report_held(RESERVED, 12)}).plan(share(10))
    assert list_quotas(plan) == {
        ("shared", "changed"): {"H100/reserved": ("12", "6")},
        ("vision", "changed"): {"H100/reserved": ("4", "10")},
    }
    assert list_problems(plan) == [("QuotaBelowUse", "clusterqueue/shared", False)]


def test_a_limit_on_memory_is_shown_as_a_quantity():
    plan = Scene().plan(edit(kueue={"clusterQueues": {"vision": {"quota": {"memory": "64Gi"}}}}))
    assert "memory: no limit -> 64Gi" in show(plan)


def test_a_renamed_team_is_retired_and_added():
    values = VALUES | {
        "kueue": VALUES["kueue"] | {"clusterQueues": {"shared": {}, "eyes": {"quota": {"H100/reserved": 4}}}}
    }
    plan = Scene(status={"vision": report_held(RESERVED, 4)}).plan(values)
    assert list_quotas(plan) == {
        ("eyes", "added"): {"H100/reserved": ("0", "4")},
        ("vision", "retired"): {"H100/reserved": ("4", "0")},
    }
    assert list_problems(plan) == [("QueueDropped", "clusterqueue/vision", False)]


def test_a_new_flavor_for_a_busy_pool_is_unsafe():
    plan = Scene(status={"shared": report_held(RESERVED, 8)}).plan(
        edit(kueue={"topologyLevels": ["kubernetes.io/hostname"]})
    )
    assert list_problems(plan) == [("FlavorDropped", f"resourceflavor/{RESERVED}", True)]
    assert not plan.is_safe


@pytest.mark.parametrize(
    ("obj", "subject"),
    [
        (queues.priority_class("low"), "workloadpriorityclass/low"),
        (queues.cluster_queue("vision", {"absent": {}}), "clusterqueue/vision"),
        (queues.flavor("usher-cpu"), "resourceflavor/usher-cpu"),
    ],
)
def test_a_name_that_is_taken_would_make_helm_fail(obj, subject):
    assert list_problems(Scene(None, [obj]).plan()) == [("NameTaken", subject, True)]


@pytest.mark.parametrize(("release", "is_safe"), [("usher", True), ("other", False)])
def test_what_an_uninstalled_release_left_is_its_own_again(release, is_safe):
    obj = queues.priority_class("low", 10)
    obj["metadata"]["annotations"] = {
        "meta.helm.sh/release-name": release,
        "meta.helm.sh/release-namespace": "usher-system",
    }
    assert Scene(None, [obj]).plan().is_safe == is_safe


@pytest.mark.parametrize(
    ("objects", "values", "text"),
    [
        (own_queue(16, {"pool": "reserved"}), VALUES, "admit 32, and the nodes have 16"),
        (own_queue(8, {}), VALUES, "admit 32, and the nodes have 24"),
        (own_queue(8, {"kubernetes.io/hostname": "spot-0"}), VALUES, "admit 16, and the nodes have 8"),
        (
            own_queue(0, {"pool": "spot"}, status=report_held("old", 2)),
            VALUES,
            "admit 10, and the nodes have 8",
        ),
        (own_queue(8, {"pool": "reserved"}), resize(8), None),
        (own_queue(8, {"gpu": "a100"}), VALUES, None),
        (own_queue(8, {"pool": "spot"}, spec={"stopPolicy": "Hold"}), VALUES, None),
        (own_queue(8, {"pool": "spot"}, spec={"stopPolicy": "Hold", "cohortName": "a"}), VALUES, "admit 16"),
    ],
)
def test_a_queue_overlaps_if_together_they_give_out_more_than_the_nodes_have(objects, values, text):
    plan = Scene(None, objects).plan(values)
    assert list_problems(plan) == ([("QueueOverlaps", "clusterqueue/old", True)] if text else [])
    assert (text or "") in show(plan)


@pytest.mark.parametrize(("quota", "is_safe"), [(8, True), (16, False)])
def test_a_broad_flavor_overlaps_once_it_outgrows_the_nodes_that_are_its_alone(quota, is_safe):
    assert Scene(None, [*own_queue(quota, {}), *build_nodes("own", {"gpu": "l4"})]).plan().is_safe == is_safe


def test_an_overlap_blocks_only_a_change_that_makes_it_worse():
    scene = Scene(resize(12), own_queue(8, {"pool": "reserved"}))
    assert list_problems(scene.plan(resize(12))) == [("QueueOverlaps", "clusterqueue/old", False)]
    assert not scene.plan(resize(16)).is_safe


def test_without_nodes_an_overlap_is_only_a_warning():
    plan = Scene(None, own_queue(8, {"pool": "spot"})).plan(nodes=ForbiddenError("no"))
    assert list_problems(plan) == [("QueueOverlaps", "clusterqueue/old", False), ("Unchecked", "", False)]


def test_priority_classes_that_rank_among_the_new_ones_are_named():
    plan = Scene(None, [queues.priority_class("urgent", 50), queues.priority_class("idle", 1)]).plan()
    assert [each.message for each in plan.problems] == [
        "priority class urgent (50) ranks with or above low (10)"
    ]
    assert "from 10 to 20" in show(Scene().plan(edit(kueue={"priorityClasses": {"low": 20}})))


def test_quota_that_no_nodes_back_is_named_unless_they_may_come():
    assert list_problems(Scene().plan(resize(24))) == [
        ("QuotaAboveNodes", f"resourceflavor/{RESERVED}", False)
    ]
    assert (
        Scene().plan(edit(resize(24), policy={"accelerators": {"H100": {"autoscales": True}}})).problems == []
    )


def test_a_local_queue_that_cannot_move_is_named():
    values = edit(policy={"localQueues": [{"name": "main", "clusterQueue": "vision"}]})
    busy = queues.local_queue() | {"status": {"pendingWorkloads": 1}}
    assert list_problems(Scene(None, [busy]).plan(values)) == [
        ("LocalQueueTaken", "localqueue/team/main", False)
    ]
    busy["metadata"]["labels"] = {keys.OWNER_LABEL: "1"}
    assert list_problems(Scene(VALUES, [busy]).plan(values)) == []  # Its work follows it.
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}}
    values = edit(values, kueue={"clusterQueues": {"vision": {"spec": checks}}})
    assert list_problems(Scene(VALUES, [busy]).plan(values)) == [
        ("LocalQueueBusy", "localqueue/team/main", False)
    ]
    values["kueue"] = values["kueue"] | {"clusterQueues": {"vision": {}, "shared": {"retired": True}}}
    assert "LocalQueueBusy" not in str(list_problems(Scene(VALUES, [busy]).plan(values)))


@pytest.mark.parametrize(
    ("installed", "is_told"), [(None, True), (defaults(mode="audit"), True), (VALUES, False)]
)
def test_unqueued_pods_are_told_of_until_their_namespace_is_enforced(installed, is_told):
    scene = Scene(installed).submit(pod("a", gpus=2, nodeName="spot-0"), pod("b", gpus=1, nodeName="spot-0"))
    assert ("pods in team hold 3 nvidia.com/gpu" in show(scene.plan())) == is_told


def with_spec(**spec):
    return edit(kueue={"clusterQueues": {"shared": {"spec": spec}}})


def compete(held, wanted, queue="shared"):
    """Return a Workload that holds 12 of the reserved pool, and one that waits for 8."""
    pod = {"nodeSelector": {"pool": "reserved"}}
    running = holder("running", 4, 3, held=RESERVED, namespace="team", spec=held, pod=pod)
    admission = replace(running.status.admission, cluster_queue=queue)
    running = replace(running, status=replace(running.status, admission=admission))
    return [running, run("waiting", 4, 2, namespace="team", spec=wanted, pod=pod)]


LOW, NORMAL = (
    {"priority": n, "priorityClassRef": {"name": name}} for name, n in (("low", 10), ("normal", 100))
)
PREEMPTING = edit(kueue={"clusterQueues": {"shared": {"preemptLowerPriority": True}}})
OVERTURNED = edit(PREEMPTING, kueue={"priorityClasses": {"low": 200}})


@pytest.mark.parametrize(
    ("installed", "values", "workloads", "is_stopped"),
    [
        (VALUES, PREEMPTING, compete(LOW, NORMAL), True),
        (VALUES, PREEMPTING, compete(NORMAL, LOW), False),
        (PREEMPTING, PREEMPTING, compete(LOW, NORMAL), False),
        (PREEMPTING, OVERTURNED, compete(NORMAL, LOW), True),
        (share(12), share(0), compete(LOW, LOW, "vision"), True),
        (share(16), share(12), compete(LOW, LOW, "vision"), False),
        (VALUES, with_spec(stopPolicy="HoldAndDrain"), compete(LOW, LOW), True),
        (VALUES, with_spec(stopPolicy="Hold"), compete(LOW, NORMAL), False),
    ],
    ids=["preempted", "outranks", "anyway", "new priority", "reclaimed", "within share", "drained", "held"],
)
def test_the_runs_that_would_be_stopped_are_named(installed, values, workloads, is_stopped):
    found = Scene(installed).plan(values, workloads=workloads).problems
    stopped = [each.message.rpartition(": ")[2] for each in found if each.reason == "RunsStopped"]
    assert stopped == ["Job team/running"] * is_stopped


@pytest.mark.parametrize(
    ("values", "reason", "words"),
    [
        (with_spec(stopPolicy="Hold"), "QueueHeld", "with 3 runs in line"),
        (with_spec(queueingStrategy="StrictFIFO"), "OrderChanged", "change queueingStrategy"),
        (PREEMPTING, "OrderChanged", "change preemption"),
        (
            edit(policy={"accelerators": {"H100": {"pools": POOLS[::-1]}}}),
            "OrderChanged",
            "order of the pools",
        ),
    ],
)
def test_a_hold_or_another_order_is_told_of_once(values, reason, words):
    status = {"shared": {"pendingWorkloads": 3}}
    first = Scene(status=status).plan(values).problems[0]
    assert (first.reason, first.subject, first.unsafe) == (reason, "clusterqueue/shared", False)
    assert words in f"{first.message} {first.fix}"
    assert Scene(values, status=status).plan(values).problems == []


def test_a_team_that_is_retired_has_no_order_to_change():
    turns = edit(policy={"localQueues": [{"name": "main", "clusterQueue": "shared", "perUser": True}]})
    retired = edit(
        policy={"localQueues": [{"name": "main", "clusterQueue": "vision"}]},
        kueue={"clusterQueues": {"shared": {"retired": True}}},
    )
    assert Scene(turns).plan(retired).problems == []


def test_what_was_set_by_hand_is_taken_to_stay():
    scene = Scene()
    next(it for it in scene.objects if it["kind"] == "ClusterQueue")["spec"]["queueingStrategy"] = (
        "StrictFIFO"
    )
    assert scene.plan().problems == []


def test_a_users_text_cannot_drive_the_terminal():
    scene = Scene(None).submit(
        job(labels={keys.PRIORITY_LABEL: "low"}, annotations={"kueue-usher.io/x": "\x1b[2J"})
    )
    scene.stored[0]["metadata"]["name"] = "[red]\x1b[2J"
    assert "team/[red]\\x1b[2J" in show(scene.plan())


def test_the_manuals_plan_is_real():
    scene = Scene(status={"shared": report_held(RESERVED, 12)})
    scene.submit(job("pretrain", count=2, gpus=5), job("sweep", gpus=1), job("tune", gpus=1))
    shown = show(scene.plan(edit(resize(8), policy={"defaults": {"priority": "low"}})))
    assert shown == find_block("docs/commands.md", "text", "ClusterQueue"), shown


def test_the_manual_names_every_problem():
    source = "".join(Path(each.__file__).read_text() for each in (problems, transition))
    reasons = {*re.findall(r'(?:(?:Hazard|_warn)\(\s*|reason, fix = )"(\w+)"', source)}
    assert read_column("docs/commands.md", "Problem") == reasons
