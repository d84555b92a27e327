"""Runs that can never start are refused by the real API server, with the cause and the fix."""

import pytest

from tests.harness import ApiError, eventually
from tests.harness.kueue import IS_OLDEST
from tests.harness.manifests import GPU, job, jobset, lws, ours, pod, sky_pod, sky_services, template

VALUES = {"policy": {"defaults": {"queue": "main"}}}
TAINT = {"key": "reserved", "value": "true", "effect": "NoSchedule"}
POD_SETS = 8 if IS_OLDEST else 18

pytestmark = pytest.mark.usefixtures("release")


@pytest.fixture
def make_queue(cluster, namespace):
    """Make the namespace's queue `main`, with 16 GPUs on a flavor of its own. Each is named as it is."""

    def create(kind, name, spec):
        manifest = {"apiVersion": cluster.kueue.api_version, "kind": kind, "metadata": {"name": name}}
        return cluster.create(manifest | {"spec": spec}, namespace)

    def add(name, gpus, spec):
        quotas = [{"name": "cpu", "nominalQuota": 100}, {"name": GPU, "nominalQuota": 16} | dict(gpus)]
        group = {"coveredResources": ["cpu", GPU], "flavors": [{"name": namespace, "resources": quotas}]}
        queue = create("ClusterQueue", name, {"namespaceSelector": {}, "resourceGroups": [group]} | spec)
        if cluster.kueue.controller and "stopPolicy" not in spec and "admissionChecksStrategy" not in spec:
            eventually(lambda: cluster.get(queue).has_condition("Active"))

    def make(gpus=(), *, flavor=(), lender=None, target=namespace, **spec):
        create("ResourceFlavor", namespace, {"nodeLabels": {"model": "h100"}} | dict(flavor))
        if lender is not None:
            spec["cohort" if IS_OLDEST else "cohortName"] = namespace
            add(f"{namespace}-lender", lender, spec)
        add(namespace, gpus, spec)
        create("LocalQueue", "main", {"clusterQueue": target})

    return make


@pytest.fixture
def submit(cluster, namespace):
    """Return "refused: " and the message, or "admitted" and any warnings."""

    def submit(manifest):
        try:
            return " ".join(["admitted", *cluster.create(manifest, namespace, dry_run=True).warnings])
        except ApiError as error:
            return "refused: " + error.message.partition("denied the request: ")[2]

    return submit


def expect(answer, start, text=""):
    """Wait for the answer: the replica learns of new objects a moment after they are made."""

    def check():
        said = answer()
        assert said.startswith(start) and text in said if text else said == start, said
        return True

    eventually(check, 10)


def test_a_run_beyond_the_quota_is_refused_with_the_numbers(make_queue, submit, namespace):
    make_queue()
    expect(lambda: submit(job(count=2, gpus=8)), "admitted")
    assert submit(job(count=4, gpus=8)) == (
        'refused: kueue-usher: this run needs 32 nvidia.com/gpu (4 pods x 8), but queue "main" can never '
        f"give more than 16 on {namespace}; ask for less, or ask an admin to raise the quota"
    )


@pytest.mark.parametrize(
    ("own", "lender", "most"),
    [({}, {}, 32), ({"borrowingLimit": 4}, {}, 20), ({}, {"lendingLimit": 2}, 18)],
    ids=["no limit", "borrowing limit", "lending limit"],
)
def test_what_the_queue_could_borrow_counts(make_queue, submit, own, lender, most):
    make_queue(own, lender=lender)
    expect(lambda: submit(job(count=most, gpus=1)), "admitted")
    expect(lambda: submit(job(count=most + 1, gpus=1)), "refused", f"never give more than {most} ")


def build_roles(count):
    return jobset(roles={f"role{index}": (1, template()) for index in range(count)})


CHECK = {"admissionChecks": [{"name": "absent"}]}
CASES = {
    "pod sets add up": ({}, jobset(gpus=5), "refused", "needs 20 nvidia.com/gpu (1 pod x 5 + 3 pods x 5)"),
    "an LWS's replica": ({}, lws(size=3, gpus=8), "refused", "needs 24 nvidia.com/gpu"),
    "not all of its replicas": ({}, lws(size=2, replicas=9, gpus=8), "admitted", ""),
    "one pod of a user's group": ({}, pod(labels=ours(group="g", group_size=9), gpus=8), "admitted", ""),
    "partial admission": (
        {},
        job(annotations={"kueue.x-k8s.io/job-min-parallelism": "2"}, count=4, gpus=8),
        "admitted",
        "",
    ),
    "uncovered": (
        {},
        job(requests={"rdma/ib": "1"}),
        "refused",
        '"rdma/ib", which queue "main" does not cover',
    ),
    "selector": (
        {},
        job(nodeSelector={"model": "l4"}),
        "refused",
        "has model=h100, against the node selector",
    ),
    "taint": (
        {"flavor": {"nodeTaints": [TAINT]}},
        job(),
        "refused",
        "toleration for reserved=true:NoSchedule",
    ),
    "tolerated taint": ({"flavor": {"nodeTaints": [TAINT]}}, job(tolerations=[TAINT]), "admitted", ""),
    "topology": (
        {},
        job(pod_annotations={"kueue.x-k8s.io/podset-required-topology": "rack"}),
        "admitted" if IS_OLDEST else "refused",  # A Kueue that serves only v1beta1 may have topologies off.
        "has no topology",
    ),
    "missing ClusterQueue": (
        {"target": "gone"},
        job(),
        "refused",
        'ClusterQueue "gone", which does not exist',
    ),
    "namespace": (
        {"namespaceSelector": {"matchLabels": {"a": "b"}}},
        job(),
        "refused",
        "not admit namespace",
    ),
    "too many pod sets": (
        {},
        build_roles(19),
        "refused",
        f"19 pod sets, and Kueue allows at most {POD_SETS}",
    ),
    "stopped": ({"stopPolicy": "Hold"}, job(), "admitted", 'kueue-usher: queue "main" is stopped'),
    "warn instead": (
        {},
        job(annotations=ours(on_problem="warn"), gpus=17),
        "admitted",
        "never give more than",
    ),
}


@pytest.mark.parametrize(("queue", "manifest", "outcome", "text"), CASES.values(), ids=CASES)
def test_only_what_could_never_start_is_refused(make_queue, submit, queue, manifest, outcome, text):
    make_queue(**queue)
    expect(lambda: submit(manifest), outcome, text)


def test_a_skypilot_pod_stands_for_its_group(cluster, namespace, make_queue, submit):
    make_queue()
    for service in sky_services("train", 3):
        cluster.create(service, namespace)
    expect(lambda: submit(sky_pod("train", gpus=8)), "refused", "needs 24 nvidia.com/gpu (3 pods x 8)")


def test_a_limit_that_a_limit_range_may_stand_in_for_is_a_warning(make_queue, submit):
    make_queue()
    manifest = job()
    manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "101"}}
    expect(lambda: submit(manifest), "admitted", "a LimitRange may lower")


def test_an_inactive_queue_is_a_warning(cluster, namespace, make_queue, submit):
    make_queue(admissionChecksStrategy=CHECK)
    if not cluster.kueue.controller:
        active = {
            "type": "Active",
            "status": "False",
            "reason": "CheckNotFound",
            "message": "no check absent",
        }
        conditions = [active | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
        cluster.set_status("ClusterQueue", {"conditions": conditions}, namespace)
    expect(lambda: submit(job()), "admitted", 'kueue-usher: queue "main" is inactive')


def test_kueues_configuration_is_followed_as_it_changes(cluster, make_queue, submit):
    make_queue()
    cluster.kueue.configure(
        {
            "integrations": {"frameworks": ["batch/job"]},
            "resources": {
                "excludeResourcePrefixes": ["rdma/"],
                "transformations": [{"input": "a.io/pair", "strategy": "Replace", "outputs": {GPU: 2}}],
            },
        }
    )
    expect(lambda: submit(job(requests={"rdma/ib": "1", "a.io/pair": "8"})), "admitted")
    expect(lambda: submit(job(requests={"a.io/pair": "9"})), "refused", "needs 18 nvidia.com/gpu")
    expect(lambda: submit(pod()), "refused", "integration is off, so this Pod would run unqueued")

    cluster.delete("ConfigMap", "kueue-manager-config", "kueue-system")
    expect(lambda: submit(job(gpus=17)), "admitted", "configuration, which cannot be read")
    cluster.kueue.configure()
