"""Changing our queue or priority key on work that is queued."""

import copy

import pytest

from kueue_usher import keys
from kueue_usher.keys import PRIORITY_LABEL, QUEUE_LABEL
from kueue_usher.policy.parse import merge_values
from tests.harness import queues
from tests.harness.manifests import BUILDERS, GKE, GPU, job, lws, ours, pod, server, sky_pod, sky_services
from tests.harness.offline import Offline, namespace

DEFAULTS = {"queue": "main", "priority": "normal"}
POLICY = {"defaults": DEFAULTS}
SMALL = [queues.cluster_queue("small", {"plain": {"cpu": "3"}}), queues.local_queue("small", "small")]


def hold(manifest):
    """Do what Kueue's webhook does to new work."""
    held = copy.deepcopy(manifest)
    spec, kind = held["spec"], held["kind"]
    if kind == "Pod":
        spec["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
    elif held["apiVersion"].startswith("kubeflow.org/"):
        spec["runPolicy"] = {"suspend": True}
    else:
        spec.get("rayClusterConfig", spec)["suspend"] = True
    return held


def change(usher, stored, **settings):
    return usher.update(stored, merge_values(stored, {"metadata": {"annotations": ours(**settings)}}))


def submit(usher, manifest):
    return hold(usher.create(manifest).object)


@pytest.mark.parametrize("kind", [each for each in BUILDERS if each != "StatefulSet"])
def test_both_take_effect_on_waiting_work_and_outlast_the_original_manifest(kind):
    usher, original = Offline(POLICY), BUILDERS[kind]()
    stored = submit(usher, original)
    moved = change(usher, stored, queue="other", priority="high")
    wanted = {QUEUE_LABEL: "other", PRIORITY_LABEL: "high"}
    assert (moved.labels, moved.warnings) == (wanted, [])
    assert (moved.record["labels"], moved.record["user"]) == (wanted, "dev")
    assert moved.record["from"]["queue"] == "annotation kueue-usher.io/queue"
    assert moved.object["spec"] == stored["spec"]
    assert usher.update(stored, moved.object).object == moved.object  # The API server may call us twice.
    assert usher.update(moved.object, hold(original)).labels == wanted
    assert change(usher, moved.object, priority="low").labels[PRIORITY_LABEL] == "low"


def test_a_manifest_that_lacks_all_we_added_may_change_a_key():
    usher = Offline(
        POLICY | {"accelerators": {"T4": {"nodeLabels": {GKE: "t4"}, "quota": 8}}},
        kueue={"clusterQueues": {"shared": {}}},
    )
    stored = submit(usher, job(gpus=1, labels=ours(accelerator="T4")))
    moved = usher.update(stored, hold(job(gpus=1, labels=ours(accelerator="T4", queue="other"))))
    assert (moved.labels[QUEUE_LABEL], moved.warnings, moved.object["spec"]) == ("other", [], stored["spec"])


PLACES = ["annotations", "labels", "pod_annotations", "pod_labels"]


@pytest.mark.parametrize("changed", PLACES)
@pytest.mark.parametrize("first", PLACES)
def test_the_key_that_an_update_changes_wins_wherever_the_other_is(first, changed):
    usher = Offline(POLICY)

    def send(old, **settings):
        return usher.update(old, merge_values(old, job(**{changed: ours(**settings)})))

    moved = send(submit(usher, job(**{first: ours(**DEFAULTS)})), queue="other", priority="high")
    assert (moved.warnings, moved.labels[QUEUE_LABEL], moved.labels[PRIORITY_LABEL]) == ([], "other", "high")
    assert send(moved.object, queue="other").patch == []
    assert send(moved.object, priority="normal").labels[PRIORITY_LABEL] == "normal"
    assert send(moved.object, priority="not valid").reasons == ["InvalidValue"]


@pytest.mark.parametrize("place", ["annotations", "pod_labels"])
def test_kueues_key_can_be_changed_where_we_copied_it_from(place):
    usher = Offline(POLICY)
    stored = submit(usher, job(**{place: {PRIORITY_LABEL: "low"}}))
    moved = usher.update(stored, merge_values(stored, job(**{place: {PRIORITY_LABEL: "high"}})))
    assert moved.labels[PRIORITY_LABEL] == "high"


def test_running_work_may_change_a_priority_that_it_has():
    usher = Offline(POLICY)
    assert change(usher, usher.create(job()).object, priority="low").labels[PRIORITY_LABEL] == "low"


def test_waiting_work_may_be_given_its_first_priority_and_hears_what_could_outrank_it():
    usher = Offline()
    bumped = change(usher, submit(usher, job()), priority="low")
    assert (bumped.labels[PRIORITY_LABEL], bumped.reasons) == ("low", ["KeyIgnored"])
    assert "default PriorityClass" in bumped.warnings[0]
    assert change(usher, submit(usher, pod()), priority="low").reasons == []  # It would name that class.


def as_it_is(manifest):
    return manifest


def serve(manifest):
    return manifest | {"status": {"readyReplicas": 1}}


def relabel(manifest):
    return hold(merge_values(manifest, {"metadata": {"labels": {QUEUE_LABEL: "third"}}}))


@pytest.mark.parametrize(
    ("manifest", "then", "key", "words"),
    [
        (job(), as_it_is, {"queue": "other"}, "only while it waits"),
        (pod(), as_it_is, {"queue": "other"}, "only while it waits"),
        (job(), as_it_is, {"priority": "high"}, "only while it waits"),
        (lws(labels=ours(priority="low")), serve, {"priority": "high"}, "only while it waits"),
        (server("Deployment"), serve, {"queue": "other"}, "only while it waits"),
        (server("StatefulSet"), as_it_is, {"priority": "high"}, "only once"),
        (job(priorityClassName="batch"), hold, {"priority": "high"}, "priorityClassName"),
        (job(labels={QUEUE_LABEL: "main"}), hold, {"queue": "other"}, "outranks it"),
        (job(), relabel, {"queue": "other"}, "outranks it"),
        (job(labels=ours(enabled="false")), hold, {"queue": "other"}, "did not queue it"),
    ],
)
def test_where_it_can_have_no_effect_the_user_is_told(manifest, then, key, words):
    usher = Offline()
    result = change(usher, then(usher.create(manifest).object), **key)
    assert (result.allowed, result.patch, result.reasons) == (True, [], ["KeyIgnored"])
    assert words in result.warnings[0]


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ({"queue": "other"}, "NotAllowed"),
        ({"priority": "high"}, "NotAllowed"),
        ({"priority": "high", "enabled": "false"}, "NotAllowed"),
        ({"queue": "smal"}, "QueueMissing"),
        ({"priority": "lwo"}, "PriorityMissing"),
        ({"queue": "small"}, "ExceedsQuota"),
    ],
)
def test_it_is_checked_as_at_creation(key, reason):
    usher = Offline({"defaults": DEFAULTS | {"allowedQueues": ["s*"], "allowedPriorities": ["l*"]}}, SMALL)
    result = change(usher, submit(usher, job(count=4)), **key)
    assert (result.allowed, result.reasons[0]) == (False, reason)
    assert result.reasons.count(reason) == 1


def test_an_audit_moves_nothing():
    audit = Offline(objects=[namespace(annotations=ours(mode="audit"))])
    result = change(audit, submit(Offline(), job()), queue="other")
    assert (result.patch, result.reasons) == ([], ["KeyIgnored"])


def test_a_launch_is_judged_whole_and_its_user_is_told_to_change_every_pod():
    services = [merge_values(each, {"metadata": {"uid": "1234abcd-0"}}) for each in sky_services("sky", 4)]
    usher = Offline(objects=[*SMALL, *services])
    head = submit(usher, sky_pod("sky"))
    assert change(usher, head, queue="small").reasons[0] == "ExceedsQuota"
    moved = change(usher, head, queue="other")
    assert moved.labels[QUEUE_LABEL] == "other"
    assert moved.warnings[0].endswith(f"-l {keys.GROUP_LABEL}={moved.labels[keys.GROUP_LABEL]}")


def test_a_queue_that_needs_the_pods_steered_otherwise_is_not_taken():
    mixed = [
        queues.flavor("t4", nodeLabels={GKE: "t4"}),
        queues.cluster_queue("mixed", {"t4": {GPU: "8"}, "plain": {GPU: "0"}}),
        queues.local_queue("other", "mixed"),
    ]
    usher = Offline(POLICY | {"accelerators": {"T4": {"nodeLabels": {GKE: "t4"}}}}, mixed)
    result = change(usher, submit(usher, job()), queue="other")
    assert (result.allowed, result.patch) == (True, [])
    assert "has other flavors" in result.warnings[0]


def test_work_that_is_left_to_multikueue_cannot_come_back():
    usher = Offline(POLICY, kueue={"clusterQueues": {"shared": {}}})
    stored = submit(usher, job())
    stored["spec"]["managedBy"] = keys.MULTIKUEUE_CONTROLLER
    result = change(usher, stored, queue="other")
    assert (result.allowed, result.patch) == (True, [])
    assert "runs work on this cluster" in result.warnings[0]
