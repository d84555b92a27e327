"""Edits of queued work that Kueue punishes, or does not count."""

import copy
import json
from unittest.mock import AsyncMock

import pytest

from kueue_usher import keys
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.jobs.job import read_workload
from kueue_usher.jobs.kinds import KINDS
from tests.harness.manifests import BUILDERS, job, jobset, owned_by, template
from tests.harness.offline import Offline, build_review

LENIENT, STRICT = ({"defaults": {"queue": "main", "allowOptOut": each}} for each in (True, False))
ADMITTED = {keys.PODSET_LABEL: "main"}
SINGLE = ADMITTED | {keys.QUEUE_LABEL: "main", keys.KUEUE_MANAGED_LABEL: "true"}
GROUPED = SINGLE | {keys.GROUP_LABEL: "run"}
GATED = [{"name": keys.ADMISSION_GATE}]
OF_JOB = {
    "labels": ADMITTED | {"batch.kubernetes.io/controller-uid": "1"},
    "owners": owned_by("batch/v1", "Job"),
}
OF_JOBSET = {"pod_labels": ADMITTED, "owners": owned_by("jobset.x-k8s.io/v1alpha2", "JobSet")}
SURGE = {"maxSurge": 1, "maxUnavailable": 0}


def build(kind, spec=None, image=None, **more):
    manifest = BUILDERS[kind](**more)
    manifest["spec"] |= spec or {}
    if kind != "Pod" and "owners" not in more:
        manifest["metadata"]["labels"] = {keys.QUEUE_LABEL: "main"}
    if image:
        (described,) = (each for each in KINDS.values() if each.name == kind)
        last = [
            it for it in read_workload(described, json.dumps(manifest).encode()).pod_sets if not it.default
        ]
        last[-1].find_written_spec(manifest)["containers"][0]["image"] = image
    return manifest


def edit(kind, before=None, **after):
    return build(kind, **before or {}), build(kind, **(before or {}) | after)


def rolling(kind, replicas=1, **update):
    if kind == "Deployment":
        return {"replicas": replicas, "spec": {"strategy": {"rollingUpdate": update}}}
    return {"replicas": replicas, "spec": {"rolloutStrategy": {"rollingUpdateConfiguration": update}}}


DISRUPTIVE = {
    "a pod's image": (edit("Pod", {"labels": SINGLE}, image="new"), "deletes a queued pod"),
    "a pod's size": (edit("Pod", {"labels": SINGLE}, cpu="40"), "deletes a queued pod"),
    "the image of a Deployment's pod": (
        edit("Pod", {"labels": SINGLE, "owners": owned_by("apps/v1", "ReplicaSet")}, image="new"),
        "change its Deployment instead",
    ),
    "a suspend": (edit("Job", spec={"suspend": True}), "spec.active: false on its Workload"),
    "a suspend of what names its Workload": (
        edit("JobSet", {"pod_annotations": {keys.WORKLOAD_ANNOTATION: "run-1"}}, spec={"suspend": True}),
        'on Workload "run-1"',
    ),
    "more parallelism": (edit("Job", count=2), "number of pods"),
    "less parallelism": (edit("Job", {"count": 2}, count=1), "number of pods"),
    **{f"a {it}'s workers": (edit(it, workers=3), "number of pods") for it in ("MPIJob", "RayCluster")},
    **{f"a {it}'s image": (edit(it, image="new"), "image") for it in ("PyTorchJob", "RayService")},
    "fewer replicas": (edit("StatefulSet", replicas=1), "to 0 and then to 1"),
    "replicas from none": (edit("StatefulSet", {"replicas": 0}, replicas=3), "replicas than it first had"),
    "an LWS's surge": (edit("LeaderWorkerSet", rolling("LWS", **SURGE), image="new"), "maxSurge: 0"),
    "a Deployment's default surge": (
        edit("Deployment", rolling("Deployment", 3, maxSurge="25%", maxUnavailable="25%"), image="new"),
        "maxSurge: 0",
    ),
    "a restart": (edit("Deployment", rolling("Deployment", **SURGE), pod_annotations={"at": "1"}), "stalls"),
    "a new volume": (edit("Deployment", rolling("Deployment", **SURGE), volumes=[{"name": "a"}]), "stalls"),
}
UNCOUNTED = {
    "a resize in a group": (edit("Pod", {"labels": GROUPED}, cpu="40"), "more cpu"),
    "a resize of a Job's pod": (edit("Pod", OF_JOB, cpu="40"), "more cpu"),
    "a pod that leaves its Job": (edit("Pod", OF_JOB, labels=ADMITTED), "controller-uid"),
    "a second owner": (
        edit("Pod", OF_JOB, owners=[*OF_JOB["owners"], {"kind": "ConfigMap", "name": "anchor", "uid": "2"}]),
        "ownerReferences",
    ),
    "a JobSet's Job": (edit("Job", OF_JOBSET, count=8), "more cpu"),
    "an LWS's limits": (edit("LeaderWorkerSet", {"gpus": 1}, gpus=8), "more nvidia.com/gpu"),
    "more replicas": (edit("StatefulSet", replicas=3), "past its quota"),
    "an idle StatefulSet's limits": (edit("StatefulSet", {"replicas": 0}, cpu="2"), "more cpu"),
    "a start out of turn": (edit("Job", {"spec": {"suspend": True}}, spec={}), "keep suspend: true"),
    "a lost gate": (edit("Pod", {"labels": GROUPED, "schedulingGates": GATED}, schedulingGates=[]), "gate"),
}
HARMLESS = {
    "a waiting pod's image": edit("Pod", {"labels": SINGLE, "schedulingGates": GATED}, image="new"),
    "an image in a group": edit("Pod", {"labels": GROUPED}, image="new"),
    "a shrinking pod of a group": edit("Pod", {"labels": GROUPED}, cpu="500m"),
    "an unqueued pod": edit("Pod", cpu="40"),
    "a waiting Job's parallelism": edit("Job", {"spec": {"suspend": True}}, count=2),
    "Metaflow's cancel": edit("Job", spec={"parallelism": 0}),
    "parallelism above completions": edit("Job", spec={"parallelism": 5}),
    "an elastic Job": edit("Job", {"annotations": {keys.ELASTIC_ANNOTATION: "true"}}, count=2),
    "a respelt quantity": edit("RayCluster", cpu="1000m", imagePullSecrets=[]),
    "no replicas": edit("StatefulSet", replicas=0),
    "a notebook's start": edit("StatefulSet", {"replicas": 0}, replicas=1),
    "a StatefulSet's image": edit("StatefulSet", image="new"),
    "an LWS's replicas": edit("LeaderWorkerSet", rolling("LWS", **SURGE), replicas=4),
    "an LWS with no surge": edit("LeaderWorkerSet", rolling("LWS", maxSurge=0), image="new"),
    "a Deployment that gives way": edit(
        "Deployment", rolling("Deployment", 4, maxSurge="25%", maxUnavailable="25%"), cpu="2"
    ),
}


@pytest.mark.parametrize("policy", [LENIENT, STRICT], ids=["lenient", "strict"])
@pytest.mark.parametrize(("change", "words"), DISRUPTIVE.values(), ids=DISRUPTIVE)
def test_an_edit_that_harms_only_the_run_gets_a_warning(policy, change, words):
    result = Offline(policy).update(*change)
    assert (result.allowed, result.reasons) == (True, ["RunDisrupted"])
    assert words in result.warnings[0]


@pytest.mark.parametrize(("change", "words"), UNCOUNTED.values(), ids=UNCOUNTED)
def test_an_edit_that_passes_quota_is_refused_where_opting_out_is(change, words):
    warned, refused = Offline(LENIENT).update(*change), Offline(STRICT).update(*change)
    assert (warned.reasons, refused.reasons) == (["QuotaBypassed"], ["NotAllowed"])
    assert words in warned.warnings[0]
    assert words in refused.message
    assert Offline(STRICT).update(*change, user="system:serviceaccount:kueue-system:kueue").reasons == []


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_edit_gets_no_word(change):
    assert Offline(STRICT).update(*change).reasons == []


def test_a_waiting_job_that_outgrows_its_queue_is_told():
    result = Offline().update(*edit("Job", {"spec": {"suspend": True}}, count=10**6))
    assert (result.allowed, result.reasons) == (True, ["ExceedsQuota"])


def reading(usher, stored, counted=0):
    read, count = AsyncMock(return_value=stored), AsyncMock(return_value=counted)
    usher.reviewer = Reviewer(usher.source, read=read, count=count)
    return usher


@pytest.mark.parametrize(
    ("had", "has", "reasons"),
    [
        *((had, has, []) for had, has in [(2, 4), (2, 3), (0, 4), (0, 2), (6, 4), (6, 0)]),
        *((had, 5, ["NotAllowed"]) for had in (0, 2, 4)),
        (4, 2, ["RunDisrupted"]),
    ],
)
def test_a_statefulset_may_have_the_replicas_that_its_workload_counts(had, has, reasons):
    usher = reading(Offline(STRICT), None, counted=4)
    assert usher.update(*edit("StatefulSet", {"replicas": had}, replicas=has)).reasons == reasons


@pytest.mark.parametrize(
    ("stored", "reasons"),
    [(build("StatefulSet"), ["NotAllowed"]), (BUILDERS["StatefulSet"](), []), (None, ["Unavailable"])],
)
@pytest.mark.parametrize("user", ["alice", "system:serviceaccount:kube-system:horizontal-pod-autoscaler"])
def test_a_scale_is_judged_as_an_update_of_its_statefulset(stored, reasons, user):
    old, new = ({"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {"replicas": n}} for n in (2, 3))
    review = build_review(new, old)
    review["request"] |= {"subResource": "scale", "userInfo": {"username": user}}
    result = reading(Offline(STRICT), stored)._review(review)
    assert (result.allowed, result.reasons, result.patch) == (reasons != ["NotAllowed"], reasons, [])


@pytest.mark.parametrize(
    ("policy", "spec", "reasons"),
    [
        (LENIENT, {}, ["QuotaBypassed"]),
        (STRICT, {}, ["NotAllowed"]),
        (STRICT, {"managedBy": keys.MULTIKUEUE_CONTROLLER}, []),
    ],
)
def test_a_delete_that_orphans_pods(policy, spec, reasons):
    review = build_review(build("Job", spec), build("Job", spec))
    review["request"] |= {"operation": "DELETE", "object": None}
    assert Offline(policy)._review(review).reasons == reasons


def test_a_resumed_job_loses_what_its_last_flavor_gave_it():
    now = {"gpu": "h100", "spot": "true"}
    kept = now | {"alpha.jobset.sigs.k8s.io/namespaced-job": "it"}
    own_gate = {"name": "example.com/gate"}
    resumed = job(
        labels={"jobset.sigs.k8s.io/replicatedjob-name": "worker"},
        nodeSelector=kept | {"reservation": "r1"},
        schedulingGates=[own_gate, {"name": "kueue.x-k8s.io/topology"}],
        **OF_JOBSET,
    )
    old = copy.deepcopy(resumed)
    old["spec"]["suspend"] = True
    parent = jobset(roles={"control": (1, template()), "worker": (2, template(nodeSelector=now))})
    user = "system:serviceaccount:jobset-system:jobset"
    result = reading(Offline(STRICT), parent).update(old, resumed, user=user)
    spec = result.object["spec"]["template"]["spec"]
    assert (spec["nodeSelector"], spec["schedulingGates"], result.annotations) == (kept, [own_gate], {})
    assert reading(Offline(STRICT), parent).update(old, result.object, user=user).patch == []
    assert reading(Offline(STRICT), None).update(old, resumed, user=user).patch == []
