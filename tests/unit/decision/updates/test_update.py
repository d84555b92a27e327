import copy
import json

import pytest

from kueue_usher import keys
from tests.harness.manifests import BUILDERS, GKE, GPU, job, lws, ours, pod, require
from tests.harness.offline import Offline, namespace

FLYTE_KEY, RACK = "k8s.amazonaws.com/accelerator", "example.com/rack"
POLICY = {
    "defaults": {"queue": "main", "priority": "normal", "maxRunTime": "1h"},
    "accelerators": {
        "H100": {
            "nodeLabels": {GKE: "nvidia-h100-80gb"},
            "tolerations": [{"key": GPU, "operator": "Exists"}],
            "quota": 64,
            "topology": "rack",
        }
    },
    "replaceLabels": [FLYTE_KEY],
}
KUEUE = {"clusterQueues": {"shared": {}}, "topologyLevels": [RACK, keys.HOSTNAME_LABEL]}
H100 = ours(accelerator="H100")
OWN, OTHER, FLAVORS = ({"key": key, "operator": "Exists"} for key in ("own", "other", "flavors"))
GATE = {"name": "kueue.x-k8s.io/topology"}
SHAPES = {
    "plain": {},
    "untyped": {"gpus": 1},
    "by-key": {"gpus": 1, "labels": H100},
    "own-placement": {"gpus": 1, "labels": H100, "tolerations": [OWN], "nodeSelector": {"disk": "ssd"}},
    "replaced-selector": {"gpus": 1, "nodeSelector": {FLYTE_KEY: "nvidia-h100"}},
    "replaced-affinity": {"gpus": 1, "affinity": require({FLYTE_KEY: "nvidia-h100", "disk": "ssd"})},
}


@pytest.fixture(scope="module")
def usher():
    return Offline(POLICY, kueue=KUEUE)


def find_template(manifest):
    spec = manifest["spec"]
    if manifest["kind"] == "Pod":
        return manifest
    return spec.get("template") or spec["leaderWorkerTemplate"]["workerTemplate"]


def admit(manifest):
    """Add what Kueue does as it starts an object."""
    started = copy.deepcopy(manifest)
    template = find_template(started)
    template["metadata"].setdefault("labels", {})[keys.PODSET_LABEL] = "main"
    template["metadata"]["annotations"]["kueue.x-k8s.io/workload"] = "run-1"
    template["spec"]["nodeSelector"]["pool"] = "reserved"
    template["spec"]["tolerations"].append(FLAVORS)
    template["spec"]["schedulingGates"] = [GATE]
    return started


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("kind", BUILDERS)
def test_the_original_gets_back_all_that_was_added_whatever_the_policy_says_now(usher, kind, shape):
    original = json.loads(json.dumps(BUILDERS[kind](**shape)))  # Its templates must share nothing.
    made = usher.create(original).object
    assert made != original
    later = Offline({"defaults": {"queue": "other", "priority": "high"}})
    result = later.update(made, original)
    assert (result.object, result.warnings) == (made, [])
    assert later.update(made, made).patch == []


def test_a_running_jobs_original_also_gets_back_what_kueue_added(usher):
    original = job(**SHAPES["own-placement"])
    running = admit(usher.create(original).object)
    assert usher.update(running, original).object == running


@pytest.mark.parametrize("suspended_before", [False, True], ids=["in-one-step", "in-two"])
def test_kueue_may_take_its_additions_away_as_it_suspends(usher, suspended_before):
    made = usher.create(job(**SHAPES["own-placement"])).object
    running = admit(made)
    made["spec"]["suspend"], running["spec"]["suspend"] = True, suspended_before
    assert usher.update(running, made).patch == []


def test_a_running_pod_gets_back_its_placement_but_never_a_gate(usher):
    original = pod(**SHAPES["own-placement"])
    running = admit(usher.create(original).object)
    spec = usher.update(running, original).object["spec"]
    assert spec | {"schedulingGates": [GATE]} == running["spec"]
    assert "schedulingGates" not in spec


def test_the_user_may_change_their_own_tolerations(usher):
    made = usher.create(lws(labels=H100, gpus=1, tolerations=[OWN])).object
    result = usher.update(made, lws(labels=H100, gpus=1, tolerations=[OTHER]))
    _, *added = find_template(made)["spec"]["tolerations"]
    assert find_template(result.object)["spec"]["tolerations"] == [*added, OTHER]


def test_the_user_may_remove_their_own_kueue_annotation_from_an_lws(usher):
    made = usher.create(lws(gpus=1, pod_annotations={keys.REQUIRED_TOPOLOGY_ANNOTATION: RACK})).object
    assert keys.REQUIRED_TOPOLOGY_ANNOTATION not in json.dumps(usher.update(made, lws(gpus=1)).object)


def test_a_new_topology_annotation_stands_alone(usher):
    made = usher.create(lws(labels=H100, gpus=1)).object
    assert keys.PREFERRED_TOPOLOGY_ANNOTATION in find_template(made)["metadata"]["annotations"]
    own = {keys.REQUIRED_TOPOLOGY_ANNOTATION: RACK}
    result = usher.update(made, lws(labels=H100, gpus=1, pod_annotations=own))
    assert find_template(result.object)["metadata"]["annotations"] == own


def test_a_value_that_the_user_changed_stays_and_is_what_comes_back(usher):
    made = usher.create(job()).object
    changed = usher.update(made, job(labels={keys.PRIORITY_LABEL: "high"}))
    assert changed.labels[keys.PRIORITY_LABEL] == "high"
    assert usher.update(changed.object, job()).labels[keys.PRIORITY_LABEL] == "high"


def test_a_template_that_is_new_gets_nothing(usher):
    made = usher.create(lws(labels=H100, gpus=1)).object
    grown = lws(labels=H100, gpus=1, leader={})
    before, after = (
        each["spec"]["leaderWorkerTemplate"] for each in (grown, usher.update(made, grown).object)
    )
    assert after["leaderTemplate"] == before["leaderTemplate"]


def test_managed_by_comes_back(usher):
    old = job(annotations={keys.DECISION_ANNOTATION: '{"v":1,"managedBy":"anything"}'})
    old["spec"]["managedBy"] = keys.MULTIKUEUE_CONTROLLER
    assert usher.update(old, job()).object == old


@pytest.mark.parametrize(
    "record", [None, "", "not json", "[]", '{"v":1,"labels":7}', "[" * 100_000], ids=range(6)
)
def test_an_object_with_no_readable_record_is_not_adopted(usher, record):
    old = job(annotations=None if record is None else {keys.DECISION_ANNOTATION: record})
    result = usher.update(old, job())
    assert (result.allowed, result.patch) == (True, [])


def test_a_forged_record_adds_nothing_that_the_old_object_lacked(usher):
    added = {"nodeSelector": {"pool": "reserved"}, "tolerations": [OWN], "annotations": {"a": "b"}}
    record = {"v": 1, "labels": {keys.PRIORITY_LABEL: "high"}, "managedBy": "x", "pods": {"main": added}}
    old = job(annotations={keys.DECISION_ANNOTATION: json.dumps(record)})
    assert usher.update(old, job()).object == old


def test_a_changed_key_gets_a_warning_and_a_new_mistake_is_refused(usher):
    made = usher.create(job()).object
    result = usher.update(made, job(labels=ours(max_run_time="2h")))
    assert (result.labels[keys.MAX_TIME_LABEL], result.reasons) == ("3600", ["KeyIgnored"])
    mistaken = job(labels=ours(max_run_time="soon"))
    assert not usher.update(made, mistaken).allowed
    assert usher.update(mistaken, mistaken).allowed


def test_an_audit_keeps_whole_what_was_queued_before_it(usher):
    audit = Offline(objects=[namespace(annotations=ours(mode="audit"))])
    queued = usher.create(job()).object
    assert audit.update(queued, job()).object == queued
    assert audit.update(job(), job(labels={"a": "b"})).patch == []
