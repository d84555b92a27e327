"""Which requests the API server sends to the webhook. No replica runs, so one that is sent fails."""

import copy
import json
import secrets
from functools import reduce
from operator import getitem

import pytest

from kueue_usher import keys
from kueue_usher.jobs.job import read_workload
from kueue_usher.jobs.kinds import KINDS, PARENT_KINDS
from kueue_usher.jobs.signs import PARENT_VERSIONS
from tests.harness import ApiError, Release, eventually
from tests.harness.manifests import BUILDERS, KUBEFLOW, require

BY_NAME = {kind.name: kind for kind in KINDS.values()}
# The rest have no plain pod template, or are reviewed only on request. test_chart_kinds.py has those.
API_VERSIONS = {
    kind.name: kind.api_version
    for kind in KINDS.values()
    if kind.name not in ("TrainJob", "AppWrapper", "SparkApplication") and not kind.is_on_request
}
MARKER = {"key": keys.ACCELERATOR_TAINT, "operator": "Exists"}
WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"
DECIDED = {keys.DECISION_ANNOTATION: "{}"}
SUSPENDABLE = sorted(API_VERSIONS.keys() - {"Pod", "LeaderWorkerSet"})


def make_template(labels=None, annotations=None, **spec):
    return {
        "metadata": {"labels": labels or {}, "annotations": annotations or {}},
        "spec": {"containers": [{"name": "main", "image": "app"}], "restartPolicy": "Never", **spec},
    }


def make(kind, template=None, *, suspend=False, **metadata):
    """Where a kind has several templates, the given one is the last."""
    template = template or make_template()
    manifest = BUILDERS[kind](**({"leader": {}} if kind == "LeaderWorkerSet" else {}))
    pod_sets = read_workload(BY_NAME[kind], json.dumps(manifest).encode()).pod_sets
    *_, last = (each for each in pod_sets if not each.default)
    reduce(getitem, last.path, manifest).update(template)
    spec = manifest["spec"]
    if kind in KUBEFLOW:
        spec["runPolicy"] = {"suspend": suspend}
    elif kind == "RayService":
        spec["rayClusterConfig"]["suspend"] = suspend
    elif kind in SUSPENDABLE:
        spec["suspend"] = suspend
    if kind == "Job":  # Or the API server would add labels to the stored template.
        spec["manualSelector"] = True
        spec["selector"] = {"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]}
    if kind == "Pod":
        own = template["metadata"]
        metadata |= {field: own[field] | metadata.get(field, {}) for field in own}
    return {
        "apiVersion": API_VERSIONS[kind],
        "kind": kind,
        "metadata": {"name": "it", **metadata},
        "spec": spec,
    }


def owned_by(group, kind, *, controller=True):
    version = PARENT_VERSIONS.get((group, kind), f"{group}/v1")
    return [{"apiVersion": version, "kind": kind, "name": "it", "uid": "1", "controller": controller}]


def is_sent(request):
    """An error in a condition is raised. An invalid object counts as not sent: admission comes first."""
    try:
        request()
    except ApiError as error:
        if "failed calling webhook" in error.message:
            return True
        if error.status != 422:
            raise
    return False


class Probe:
    """Installs the chart, and lets objects into one namespace unreviewed, to be updated there."""

    def __init__(self, cluster, policy):
        self.cluster = cluster
        name = "probe-" + secrets.token_hex(3)
        values = {"policy": policy | {"namespaceSelector": {"matchLabels": {"probe": name}}}}
        release = Release(cluster, values, replicas=0, name=name)
        self.creates = cluster.make_namespace(labels={"probe": name})
        self.updates = cluster.make_namespace(labels={"probe": name})
        excluded = "/webhooks/0/namespaceSelector/matchExpressions/0/values/-"
        cluster.patch(
            release.find("MutatingWebhookConfiguration"),
            [{"op": "add", "path": excluded, "value": self.updates}],
        )
        eventually(
            lambda: (
                self.sends_create(make("Pod"))
                and not is_sent(lambda: cluster.create(make("Pod"), self.updates, dry_run=True))
            )
        )

    def sends_create(self, manifest, client=None):
        return is_sent(lambda: (client or self.cluster).create(manifest, self.creates, dry_run=True))

    def sends_update(self, old, new, client=None, *, deleting=False):
        old, new = copy.deepcopy(old), copy.deepcopy(new)
        old["metadata"]["name"] = new["metadata"]["name"] = "it-" + secrets.token_hex(4)
        stored = self.cluster.create(old, self.updates)
        if deleting:
            self.cluster.delete(stored)
            stored = self.cluster.get(stored)
        new["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
        return is_sent(lambda: (client or self.cluster).replace(new, self.updates, dry_run=True))


@pytest.fixture(scope="module")
def cluster(make_cluster):
    return make_cluster(controllers=False)


@pytest.fixture(scope="module")
def probe(cluster):
    return Probe(cluster, {"replaceLabels": ["example.com/theirs"]})


@pytest.fixture(scope="module")
def strict(cluster):
    trusted = ["system:serviceaccount:kube-system:*", "o'dd.(name)\\"]
    return Probe(cluster, {"rules": [{"allowOptOut": False}], "trustedUsers": trusted})


CHILDREN = {
    **{
        f"of-a-{kind}": make("Pod", ownerReferences=owned_by(group, kind))
        for group, kind in sorted(PARENT_KINDS)
    },
    "job-of-a-jobset": make("Job", ownerReferences=owned_by("jobset.x-k8s.io", "JobSet")),
    "of-an-lws": make("Pod", labels={keys.LWS_NAME_LABEL: "it"}),
    "suspended-by-its-parent": make("Pod", annotations={keys.SUSPENDING_PARENT_ANNOTATION: "deployment"}),
    "a-workers-copy": make("JobSet", labels={keys.MULTIKUEUE_ORIGIN_LABEL: "multikueue"}),
}
UNTOUCHED = CHILDREN | {"bound": make("Pod", make_template(nodeName="node"))}
TOPMOST = {
    **{kind: make(kind) for kind in API_VERSIONS},
    "job-of-a-cronjob": make("Job", ownerReferences=owned_by("batch", "CronJob")),
    "job-of-a-cronjob-with-the-origin-label": make(
        "Job",
        labels={keys.MULTIKUEUE_ORIGIN_LABEL: "multikueue"},
        ownerReferences=owned_by("batch", "CronJob"),
    ),
    "of-a-job-with-no-group": make("Pod", ownerReferences=[owned_by("", "Job")[0] | {"apiVersion": "batch"}]),
    "of-another-groups-job": make("Pod", ownerReferences=owned_by("batch.volcano.sh", "Job")),
    "owned-but-not-controlled": make("Pod", ownerReferences=owned_by("batch", "Job", controller=False)),
}


@pytest.mark.parametrize("case", TOPMOST)
def test_new_work_is_sent(probe, case):
    assert probe.sends_create(TOPMOST[case])


@pytest.mark.parametrize("case", UNTOUCHED)
def test_what_we_never_touch_is_not_sent(probe, case):
    assert not probe.sends_create(UNTOUCHED[case])


@pytest.mark.parametrize(
    ("user", "believed"),
    [
        ("system:serviceaccount:kube-system:job-controller", True),
        ("o'dd.(name)\\", True),
        ("o'ddx(name)\\", False),
        ("not-system:serviceaccount:kube-system:job-controller", False),
        ("alice", False),
    ],
)
def test_with_no_opting_out_only_trusted_users_are_believed(cluster, strict, user, believed):
    client = cluster.as_user(user)
    assert {strict.sends_create(each, client) for each in UNTOUCHED.values()} == {not believed}
    child = CHILDREN["of-an-lws"]
    queued = make("Pod", labels={keys.LWS_NAME_LABEL: "it", keys.QUEUE_LABEL: "main"})
    assert strict.sends_update(child, queued, client) != believed
    assert strict.sends_update(make("Pod"), CHILDREN["of-a-Job"], client) != believed
    assert not strict.sends_update(child, child, client)


@pytest.mark.parametrize("kind", API_VERSIONS)
@pytest.mark.parametrize(
    "key", [keys.QUEUE_LABEL, keys.PRIORITY_LABEL, keys.MAX_TIME_LABEL, keys.PREFIX + "enabled"]
)
def test_a_changed_setting_is_sent_even_on_an_object_that_we_left_alone(probe, kind, key):
    for build in (lambda labels: make(kind, labels=labels), lambda labels: make(kind, make_template(labels))):
        for old, new in [({}, {key: "1"}), ({key: "1"}, {key: "2"}), ({key: "1"}, {})]:
            assert probe.sends_update(build(old), build(new))
        assert not probe.sends_update(build({key: "1"}), build({key: "1", "team": "a"}))


@pytest.mark.parametrize("kind", API_VERSIONS)
def test_a_lost_decision_is_sent(probe, kind):
    assert probe.sends_update(make(kind, annotations=DECIDED), make(kind))


@pytest.mark.parametrize("kind", API_VERSIONS)
@pytest.mark.parametrize(
    "template",
    [
        pytest.param(make_template({keys.GROUP_LABEL: "run"}), id="group"),
        pytest.param(make_template(None, {keys.GROUP_COUNT_ANNOTATION: "2"}), id="count"),
        pytest.param(make_template(None, {keys.RETRIABLE_ANNOTATION: "false"}), id="retriable"),
        pytest.param(make_template(None, {keys.REQUIRED_TOPOLOGY_ANNOTATION: "rack"}), id="required"),
        pytest.param(make_template(None, {keys.PREFERRED_TOPOLOGY_ANNOTATION: "rack"}), id="preferred"),
        pytest.param(
            make_template(None, {keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION: "true"}), id="unconstrained"
        ),
        pytest.param(make_template(None, {keys.PODSET_GROUP_ANNOTATION: "replica"}), id="podset-group"),
        pytest.param(make_template(tolerations=[MARKER]), id="placement"),
    ],
)
def test_the_loss_of_what_we_add_is_sent_if_we_decided_on_the_object(probe, kind, template):
    def sends(old, new, annotations):
        return probe.sends_update(
            *(make(kind, each, suspend=True, annotations=annotations) for each in (old, new))
        )

    assert sends(template, None, DECIDED)
    assert not sends(template, None, {})


@pytest.mark.parametrize("kind", API_VERSIONS)
@pytest.mark.parametrize(
    "steering",
    [{"nodeSelector": {"gpu": "h100"}}, {"affinity": require({"gpu": "h100"})}],
    ids=["selector", "affinity"],
)
def test_lost_steering_is_sent_although_our_toleration_stays(probe, kind, steering):
    def make_waiting(**spec):
        return make(kind, make_template(tolerations=[MARKER], **spec), suspend=True, annotations=DECIDED)

    assert probe.sends_update(make_waiting(**steering), make_waiting())
    assert not probe.sends_update(make_waiting(**steering), make_waiting(**steering, hostname="other"))


@pytest.mark.parametrize("kind", SUSPENDABLE)
@pytest.mark.parametrize("suspend", [True, False], ids=["suspending", "resuming"])
def test_a_lost_exclusion_is_sent_but_kueues_own_update_is_not(probe, kind, suspend):
    def make_with(*rules, suspend, **term):
        terms = {"nodeSelectorTerms": [{"matchExpressions": [*rules], **term}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        return make(kind, make_template(affinity=affinity), suspend=suspend, annotations=DECIDED)

    own, ours = {"key": "zone", "operator": "Exists"}, {"key": "gpu", "operator": "NotIn", "values": ["l4"]}
    old = make_with(own, ours, suspend=not suspend, matchFields=[])
    assert probe.sends_update(old, make_with(own, suspend=suspend))
    assert not probe.sends_update(old, make_with(own, ours, suspend=suspend))


@pytest.mark.parametrize(("key", "sent"), [("example.com/theirs", True), ("example.com/pool", False)])
def test_a_replaced_key_that_returns_to_a_pod_is_sent(probe, key, sent):
    steered = make("Pod", make_template(nodeSelector={"gpu": "h100"}), annotations=DECIDED)
    applied = make("Pod", make_template(nodeSelector={"gpu": "h100", key: "a"}), annotations=DECIDED)
    assert probe.sends_update(steered, applied) == sent


def make_queued(kind, *, admitted, suspend):
    """An object that we decided on, with or without what Kueue adds on admission."""
    template = make_template(tolerations=[MARKER])
    if admitted:
        template = make_template(
            {"kueue.x-k8s.io/podset": "main", "kueue.x-k8s.io/local-queue-name": "main"},
            {WORKLOAD_ANNOTATION: "it", keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION: "true"},
            tolerations=[MARKER, {"key": "gpu", "operator": "Exists"}],
            nodeSelector={"pool": "spot"},
            schedulingGates=[{"name": "kueue.x-k8s.io/topology"}],
        )
    return make(kind, template, suspend=suspend, labels={keys.QUEUE_LABEL: "main"}, annotations=DECIDED)


@pytest.mark.parametrize("kind", SUSPENDABLE)
def test_kueues_starting_and_evicting_is_not_sent(probe, kind):
    waiting = make_queued(kind, admitted=False, suspend=True)
    running = make_queued(kind, admitted=True, suspend=False)
    stopped = make_queued(kind, admitted=True, suspend=True)
    for old, new in [(waiting, running), (running, stopped), (stopped, waiting), (running, waiting)]:
        assert not probe.sends_update(old, new)


def test_kueues_ungating_and_finalizing_is_not_sent(probe):
    gated = make_queued("Pod", admitted=False, suspend=False)
    gated["spec"]["schedulingGates"] = [{"name": keys.ADMISSION_GATE}]
    gated["metadata"]["finalizers"] = ["kueue.x-k8s.io/managed"]
    assert not probe.sends_update(gated, make_queued("Pod", admitted=True, suspend=False))


@pytest.mark.parametrize("kind", SUSPENDABLE)
def test_applying_a_running_object_again_is_sent_if_it_drops_what_kueue_added(probe, kind):
    running = make_queued(kind, admitted=True, suspend=False)
    assert probe.sends_update(running, make_queued(kind, admitted=False, suspend=False))
    assert not probe.sends_update(
        running, running | {"spec": running["spec"] | {"ttlSecondsAfterFinished": 5}}
    )


def test_a_bound_pod_that_loses_its_queue_is_sent(probe):
    bound = make_template(nodeName="node")
    assert probe.sends_update(make("Pod", bound, labels={keys.QUEUE_LABEL: "main"}), make("Pod", bound))


@pytest.mark.parametrize("case", CHILDREN)
def test_labelling_a_child_is_not_sent_but_posing_as_one_is(probe, case):
    child = CHILDREN[case]
    labelled = copy.deepcopy(child)
    labelled["metadata"].setdefault("labels", {})[keys.QUEUE_LABEL] = "main"
    assert not probe.sends_update(child, labelled)
    assert probe.sends_update(make(child["kind"]), labelled)


def test_an_object_that_is_being_deleted_is_not_sent(probe):
    old = make("Job", labels={keys.QUEUE_LABEL: "main"}, finalizers=["example.com/hold"])
    assert not probe.sends_update(old, make("Job"), deleting=True)


def list_damaged(value):
    """Yield copies with one part, at any depth, emptied or replaced by a scalar."""
    yield from (None, "text", 1, {})
    if isinstance(value, dict):
        for key, item in value.items():
            if key != "containers":
                yield from (value | {key: each} for each in list_damaged(item))
    elif isinstance(value, list):
        yield from ([*value[:-1], each] for each in list_damaged(value[-1]))


@pytest.mark.parametrize("kind", ["PyTorchJob", "RayCluster"])
def test_no_malformed_object_makes_a_condition_fail(probe, kind):
    """These CRDs accept anything. `is_sent` raises on an error in a condition."""
    template = make_template({keys.QUEUE_LABEL: "main"}, tolerations=[MARKER])
    whole = make(kind, template, annotations=DECIDED)
    answers = set()
    for spec in list_damaged(whole["spec"]):
        damaged = whole | {"spec": spec}
        assert probe.sends_create(damaged)
        answers |= {probe.sends_update(whole, damaged), probe.sends_update(damaged, whole)}
    assert answers == {True, False}
