"""A stored object is taken back to what its owner submitted."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kueue_usher import keys
from kueue_usher.api.meta import convert
from kueue_usher.api.workloads import Workload
from kueue_usher.decision.original import recover_original
from kueue_usher.jobs.kinds import KINDS
from tests.harness.manifests import GKE, job, lws, ours, pod, runtime, server, template, train_job
from tests.harness.offline import Offline
from tests.unit.decision.test_properties import ADDING, POLICY, REPLACING, TAINT, workloads

FLAVOR = {"nodeSelector": {"pool": "reserved"}, "tolerations": [TAINT]}


def recover(stored, *pod_sets):
    kind = KINDS[stored["apiVersion"].rpartition("/")[0], stored["kind"]]
    workload = convert({"spec": {"podSets": pod_sets}}, Workload) if pod_sets else None
    return recover_original(kind, stored, workload)


@settings(max_examples=3 * settings.default.max_examples)
@given(workloads(), st.sampled_from([ADDING, REPLACING]))
def test_what_is_recovered_gets_the_same_answer_again(manifest, usher):
    first = usher.create(manifest)
    assert usher.create(recover(first.object)).record == first.record


@pytest.mark.parametrize("build", [pod, job, lws])
@pytest.mark.parametrize("terms", [[], [{}], [{"matchFields": [{"key": "a", "operator": "Exists"}]}]])
def test_our_additions_go_and_nothing_else_does(build, terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    affinity = {"affinity": {"nodeAffinity": required}} if terms else {}
    manifest = build(labels=ours(accelerator="l4"), gpus=1, **affinity)
    stored = ADDING.create(manifest)
    assert "excluded" in json.dumps(stored.record)
    assert recover(stored.object) == manifest


@pytest.mark.parametrize("terms", [[], [{"matchExpressions": [{"key": "ssd", "operator": "Exists"}]}]])
def test_a_synced_object_loses_the_note_that_stood_for_our_additions(terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    affinity = {"affinity": {"nodeAffinity": required}} if terms else {}
    tracked = {keys.ARGO_CD_ANNOTATION: "app:batch/Job:team/run"}
    manifest = job(labels=ours(accelerator="l4"), annotations=tracked, gpus=1, **affinity)
    stored = ADDING.create(manifest)
    assert "note" in stored.record["pods"]["main"]
    assert recover(stored.object) == manifest


def test_a_train_job_loses_our_runtime_patch_and_kueues():
    manifest = train_job(labels=ours(accelerator="h100"), gpus=1)
    stored = Offline(POLICY, [runtime()]).create(manifest).object
    stored["spec"]["runtimePatches"].append({"manager": "kueue.x-k8s.io/manager"})
    assert recover(stored) == manifest


def test_the_first_releases_record_is_read_and_a_label_that_was_changed_since_stays():
    record = (
        '{"v":1,"labels":{"kueue.x-k8s.io/queue-name":"main","kueue.x-k8s.io/priority-class":"low"},'
        '"pods":{"main":{"nodeSelector":{"gpu":"h100"},"tolerations":[{"key":"kueue-usher.io/accelerator",'
        '"operator":"Equal","value":"H100","effect":"NoSchedule"}]}},"from":{"queue":"defaults"}}'
    )
    added = json.loads(record)["pods"]["main"]
    labels = {keys.QUEUE_LABEL: "main", keys.PRIORITY_LABEL: "high"}
    stored = job(labels=labels, annotations={keys.DECISION_ANNOTATION: record}, **added)
    assert recover(stored) == job(labels={keys.PRIORITY_LABEL: "high"})


def test_what_kueue_adds_on_admission_goes():
    own = {"nodeSelector": {GKE: "nvidia-h100-80gb"}}
    stored = job(
        labels={keys.QUEUE_LABEL: "main"},
        pod_labels={keys.PODSET_LABEL: "main"},
        pod_annotations={keys.WORKLOAD_ANNOTATION: "job-run", keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION: "true"},
        schedulingGates=[{"name": "kueue.x-k8s.io/topology"}],
        nodeSelector=own["nodeSelector"] | FLAVOR["nodeSelector"],
        tolerations=FLAVOR["tolerations"],
    )
    stored["spec"]["suspend"] = False
    before = copy.deepcopy(stored)
    assert recover(stored, {"template": template(**own)}) == job(labels={keys.QUEUE_LABEL: "main"}, **own)
    assert stored == before


def test_a_pod_of_a_group_is_compared_with_its_own_pod_set():
    stored = pod(annotations={keys.ROLE_HASH_ANNOTATION: "b"}, nodeName="n1", **FLAVOR)
    pod_sets = {"name": "a", "template": template(**FLAVOR)}, {"name": "b", "template": template()}
    assert recover(stored, *pod_sets) == pod()


def test_the_labels_that_kueue_copies_to_a_servers_template_go():
    manifest = server("Deployment")
    stored = Offline().create(manifest).object
    meta = stored["spec"]["template"]["metadata"]
    meta["labels"] |= {keys.QUEUE_LABEL: "main", keys.KUEUE_MANAGED_LABEL: "true"}
    meta["annotations"] = {keys.SUSPENDING_PARENT_ANNOTATION: "deployment"}
    assert recover(stored) == manifest


@pytest.mark.parametrize(("written", "stays"), [({f"f:{keys.QUEUE_LABEL}": {}}, True), ({}, False)])
def test_kueues_default_queue_is_told_from_one_that_the_owner_named(written, stays):
    stored = job(labels={keys.QUEUE_LABEL: "default"})
    stored["metadata"]["managedFields"] = [{"fieldsV1": {"f:metadata": {"f:labels": written}}}]
    assert ("labels" in recover(stored)["metadata"]) == stays


def test_a_servers_own_template_label_is_not_taken_for_kueues_copy():
    manifest = server("Deployment", labels=ours(priority="low"))
    manifest["spec"]["template"]["metadata"]["labels"][keys.QUEUE_LABEL] = "other"
    stored = ADDING.create(manifest)
    assert stored.labels[keys.QUEUE_LABEL] == "other"
    assert recover(stored.object) == manifest
