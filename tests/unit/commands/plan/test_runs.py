"""Which live runs a plan lists, and with what changes."""

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import convert
from kueue_usher.api.workloads import Workload
from tests.harness import queues
from tests.harness.manifests import BUILDERS, job, ours, owned_by, pod, sky_pod, sky_services, template
from tests.harness.offline import namespace
from tests.unit.chart.changes import report_held
from tests.unit.commands.plan.scenes import POOLS, VALUES, Scene, defaults, edit, list_changes

LOW = defaults(priority="low")
LOWERED = {"priority": ("normal", "low")}
SMALL = edit(policy={"accelerators": {"H100": {"pools": [POOLS[0] | {"quota": 8}, POOLS[1]]}}})


@pytest.mark.parametrize("kind", BUILDERS)
def test_our_own_labels_are_not_taken_for_the_users(kind):
    scene = Scene().submit(BUILDERS[kind](gpus=1))
    assert scene.plan().workloads == []
    assert list_changes(scene.plan(LOW)) == {f"{kind} run": LOWERED}


@pytest.mark.parametrize("labels", [ours(priority="normal"), {keys.PRIORITY_LABEL: "normal"}])
def test_what_the_user_chose_stays(labels):
    assert Scene().submit(job(labels=labels)).plan(LOW).workloads == []


@pytest.mark.parametrize(
    ("values", "changes"),
    [
        (defaults(pool="spot"), {"pool": ("H100/reserved, H100/spot", "H100/spot")}),
        (defaults(maxRunTime="1h"), {"maxRunTime": (None, "3600s")}),
        (
            edit(policy={"localQueues": [{"name": "main", "clusterQueue": "vision"}]}),
            {"clusterQueue": ("shared", "vision")},
        ),
        (
            edit(defaults(queue="new"), policy={"localQueues": [{"name": "new", "clusterQueue": "shared"}]}),
            {"queue": ("main", "new")},
        ),
        (
            edit(defaults(topology="rack", topologyMode="required"), kueue={"topologyLevels": ["rack"]}),
            {"topology": (None, "rack (required)")},
        ),
    ],
)
def test_a_change_is_shown_with_both_sides(values, changes):
    assert list_changes(Scene().submit(job(gpus=1)).plan(values)) == {"Job run": changes}


def test_a_pool_that_we_chose_is_not_taken_for_the_users():
    scene = Scene(defaults(pool="spot")).submit(job(gpus=1))
    assert list_changes(scene.plan(defaults(pool="reserved"))) == {
        "Job run": {"pool": ("H100/spot", "H100/reserved")}
    }


def test_a_run_that_would_no_longer_fit_is_denied():
    plan = Scene().submit(job("large", count=2, gpus=8), job("small", gpus=8)).plan(SMALL)
    (run,) = plan.workloads
    assert (run.name, run.allowed, plan.is_safe) == ("large", False, False)
    assert "16" in run.message


def test_a_run_that_is_denied_already_blocks_no_change_and_is_shown_once_it_is_not():
    scene = Scene().submit(job(count=2, gpus=8))
    scene.objects, scene.installed = Scene(SMALL).objects, SMALL
    assert scene.plan(edit(SMALL, policy={"defaults": {"priority": "low"}})).workloads == []
    assert [each.allowed for each in scene.plan().workloads] == [True]


def test_a_full_queue_changes_no_answer():
    scene = Scene(status={"shared": report_held("usher-h100-reserved", 16)}).submit(job(count=2, gpus=8))
    assert scene.plan().workloads == []


def test_a_skypilot_cluster_is_one_run_and_is_measured_whole_however_old():
    services = sky_services("sky", 2)
    for each in services:
        each["metadata"] |= {"namespace": "team", "uid": "abcdef12"}
    scene = Scene(objects=services).submit(sky_pod("sky", 1, gpus=8), sky_pod("sky", gpus=8))
    for each in services:
        each["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    assert list_changes(scene.plan(LOW)) == {"Pod sky-head": LOWERED}
    assert [(each.name, each.allowed) for each in scene.plan(SMALL).workloads] == [("sky-head", False)]


def test_a_group_is_denied_if_any_of_its_pods_is():
    labels = ours(group="g", group_size=2)
    scene = Scene().submit(pod("a", labels), pod("b", labels | ours(pool="spot"), gpus=1))
    plan = scene.plan(edit(LOW, policy={"accelerators": {"H100": {"pools": POOLS[:1]}}}))
    assert [(each.name, each.allowed) for each in plan.workloads] == [("a", False)]


def test_a_deployments_pods_are_one_run():
    labels, owners = (
        ours(enabled="true") | {"pod-template-hash": "5d"},
        owned_by("apps/v1", "ReplicaSet", "web-5d"),
    )
    scene = Scene().submit(*(pod(name, labels, owners=owners) for name in "ab"))
    assert list_changes(scene.plan(LOW)) == {"Deployment web": LOWERED}


@pytest.mark.parametrize(("is_suspended", "changes"), [(False, {"CronJob nightly": LOWERED}), (True, {})])
def test_a_cron_jobs_next_job_counts(is_suspended, changes):
    spec = {"suspend": is_suspended, "jobTemplate": {"spec": job()["spec"]}}
    manifest = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec}
    assert list_changes(Scene().submit(manifest).plan(LOW)) == changes


@pytest.mark.parametrize(
    ("manifest", "fields"),
    [
        (job(), {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}),
        (job(count=0), {}),
        (job(), {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
        (pod(owners=owned_by("batch/v1", "Job")), {}),
        (pod(owners=owned_by("apps/v1", "DaemonSet")), {}),
    ],
)
def test_ended_work_and_children_are_left_out(manifest, fields):
    assert Scene().submit(manifest, **fields).plan(LOW).workloads == []


def test_the_flavor_that_kueue_gave_is_not_taken_for_the_users_choice():
    scene = Scene().submit(job(gpus=1), spec={"template": {"spec": {"nodeSelector": {"pool": "reserved"}}}})
    meta = {"ownerReferences": [{"uid": scene.stored[0]["metadata"]["uid"]}]}
    workloads = [convert({"metadata": meta, "spec": {"podSets": [{"template": template()}]}}, Workload)]
    assert list_changes(scene.plan(defaults(pool="spot"), workloads=workloads)) == {
        "Job run": {"pool": ("H100/reserved, H100/spot", "H100/spot")}
    }


def test_a_rule_about_users_finds_the_recorded_one():
    scene = Scene().submit(job("a"), user="alice").submit(job("b"), user="bob")
    plan = scene.plan(edit(policy={"rules": [{"match": {"users": "bob"}, "priority": "low"}]}))
    assert list_changes(plan) == {"Job b": LOWERED}
    assert [each.reason for each in plan.problems] == ["Unchecked"]


def test_an_audit_denies_nothing_but_says_what_enforcing_would():
    scene = Scene(None).submit(job("fits"), job("large", count=4, gpus=8))
    (run,) = (plan := scene.plan(defaults(mode="audit"))).workloads
    assert (run.name, run.allowed, run.changes, plan.is_safe) == ("large", True, {}, True)
    assert "enforcing would deny" in run.message


def test_going_from_audit_to_enforce_shows_all_that_it_starts():
    plan = Scene(defaults(mode="audit")).submit(job("fits"), job("large", count=4, gpus=8)).plan()
    assert [(each.name, each.allowed) for each in plan.workloads] == [("fits", True), ("large", False)]
    assert list_changes(plan)["Job fits"]["queue"] == (None, "main")


def test_before_the_first_install_a_run_is_compared_with_what_it_has():
    own = [queues.flavor(), queues.cluster_queue("old"), queues.local_queue("old", "old")]
    scene = Scene(None, own).submit(job(labels={keys.QUEUE_LABEL: "old"}))
    assert list_changes(scene.plan()) == {"Job run": {"priority": (None, "normal")}}


@pytest.mark.parametrize(
    ("installed", "opt_in", "expected"),
    [
        (None, [], ["other", "team"]),
        (None, ["ot*"], ["other"]),
        (VALUES, [], []),
        (VALUES, ["team"], ["team"]),
    ],
)
def test_namespaces_can_be_taken_as_opted_in(installed, opt_in, expected):
    names = ("team", "other", "kube-system")
    scene = Scene(installed, [namespace(name, {keys.MANAGED_LABEL: "false"}) for name in names])
    for name in names:
        scene.submit(job(), metadata={"namespace": name})
    plan = scene.plan(VALUES, *opt_in)
    assert [each.namespace for each in plan.workloads] == expected
    assert ("NoNamespace" in [each.reason for each in plan.problems]) == (len(expected) == 2)
