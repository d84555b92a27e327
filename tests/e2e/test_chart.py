"""Every mode of the chart installs, upgrades and uninstalls, with either Helm and either Kueue API."""

import copy
import json
import re

import pytest

from kueue_usher import keys
from tests.chart.rendering import EXAMPLES, MONITORING
from tests.harness import CHART, ApiError, ProcessError, Release, build_crd, crds, eventually
from tests.harness.admin import USHER
from tests.harness.manifests import job, lws, ours

OURS = "app.kubernetes.io/name=kueue-usher,app.kubernetes.io/instance=usher"
OPERATORS = [
    *(build_crd("monitoring.coreos.com/v1", kind) for kind in ("ServiceMonitor", "PrometheusRule")),
    *(build_crd("cert-manager.io/v1", kind) for kind in ("Certificate", "Issuer")),
]


def list_kept(cluster):
    found = [each for kind in crds.KUEUE_CLUSTER_KINDS for each in cluster.list(kind, labels=OURS)]
    return {(each["kind"], each.name) for each in found}


def read_bundles(release):
    return [
        each["clientConfig"]["caBundle"] for each in release.find("MutatingWebhookConfiguration")["webhooks"]
    ]


def change(values):
    """Return values that differ in the policy, and in what Kueue holds immutable."""
    values = copy.deepcopy(values)
    values.setdefault("policy", {}).setdefault("defaults", {})["priority"] = "new"
    values.setdefault("kueue", {}).setdefault("priorityClasses", {})["new"] = 1000000
    for levels in (values["kueue"].get("topologyLevels"), values.get("tas", {}).get("levels")):
        if levels:
            levels.insert(0, "example.com/zone")
    for entry in values["policy"].get("accelerators", {}).values():
        entry["tolerations"].append({"key": "dedicated", "operator": "Exists"})
    return values


def submit(cluster, namespace):
    """Return the labels that a GPU workload would get. The API server may lag behind a change of webhooks."""
    try:
        return cluster.create(lws(gpus=8), namespace, dry_run=True).labels
    except ApiError as error:
        raise AssertionError(error.message) from error


@pytest.fixture(scope="module")
def old_cluster(make_cluster):
    return make_cluster(kueue="v1beta1", controllers=False)


@pytest.fixture
def either_cluster(request):
    cluster = request.getfixturevalue("cluster" if request.param == "v1beta2" else "old_cluster")
    yield cluster
    cluster.reset()


@pytest.fixture(scope="module")
def _operators(cluster):
    cluster.install_crds(OPERATORS)
    yield
    cluster.remove_crds(OPERATORS)


@pytest.mark.parametrize("mode", EXAMPLES)
@pytest.mark.parametrize(
    ("either_cluster", "helm"),
    [pytest.param("v1beta2", 4, id="v1beta2-helm4"), pytest.param("v1beta1", 3, id="v1beta1-helm3")],
    indirect=["either_cluster"],
)
def test_a_mode_installs_upgrades_and_uninstalls(either_cluster, mode, helm):
    cluster, queue = either_cluster, "tas" if mode == "tas" else "main"
    namespace = cluster.make_namespace()
    if mode == "minimal":
        add_queues_of_the_admins(cluster, namespace)

    release = Release(cluster, EXAMPLES[mode], helm=helm, validate=True)
    assert eventually(lambda: submit(cluster, namespace))[keys.QUEUE_LABEL] == queue
    assert "kueue-usher.io/managed=true" in release.notes
    made, bundles, pid = list_kept(cluster), read_bundles(release), release.replica.pid

    release.upgrade(change(EXAMPLES[mode]))
    assert eventually(lambda: submit(cluster, namespace))[keys.PRIORITY_LABEL] == "new"
    assert (read_bundles(release), release.replica.pid) == (bundles, pid)
    assert [line for line in release.read_logs() if line["level"] != "info"] == []
    kept = list_kept(cluster)
    assert kept > made

    release.uninstall(purge=False)
    eventually(lambda: submit(cluster, namespace) == {})
    assert list_kept(cluster) == kept

    Release(cluster, EXAMPLES[mode], helm=helm, replicas=0)  # It adopts what was kept.
    assert list_kept(cluster) == kept


def add_queues_of_the_admins(cluster, namespace):
    resources = [{"name": name, "nominalQuota": "100"} for name in ("cpu", "nvidia.com/gpu")]
    group = {
        "coveredResources": ["cpu", "nvidia.com/gpu"],
        "flavors": [{"name": "main", "resources": resources}],
    }
    for kind, spec in {
        "ResourceFlavor": {},
        "ClusterQueue": {"namespaceSelector": {}, "resourceGroups": [group]},
        "LocalQueue": {"clusterQueue": "main"},
    }.items():
        manifest = {"apiVersion": cluster.kueue.api_version, "kind": kind, "metadata": {"name": "main"}}
        cluster.create(manifest | {"spec": spec}, namespace)


@pytest.mark.usefixtures("_operators")
def test_the_certificate_source_can_be_changed(install, cluster, namespace):
    release = install(EXAMPLES["teams"])
    issued = release.find("Secret")
    data = {key: issued["data"][key] for key in ("tls.crt", "tls.key", "ca.crt")}
    for name, certificates in {
        "mine": {"source": "secret", "secretName": "mine"},
        "usher-kueue-usher-issued": {"source": "cert-manager"},  # The test stands in for cert-manager.
    }.items():
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
        cluster.apply(secret, release.namespace)
        release.upgrade(EXAMPLES["teams"] | {"certificates": certificates})
        assert eventually(lambda: submit(cluster, namespace))[keys.QUEUE_LABEL] == "main"
        assert cluster.find(issued) is None
    release.upgrade(EXAMPLES["teams"])
    assert eventually(lambda: submit(cluster, namespace))[keys.QUEUE_LABEL] == "main"


@pytest.mark.usefixtures("_operators")
def test_every_query_names_a_metric_and_labels_that_the_server_has(cluster, install, namespace):
    release = install(EXAMPLES["teams"] | MONITORING, validate=True)
    # A counter with labels has no sample until it has counted something.
    eventually(lambda: submit(cluster, namespace))
    with pytest.raises(ApiError, match="nowhere"):
        cluster.create(job(labels=ours(queue="nowhere")), namespace)
    assert release.post("garbage")[0] == 400
    served, controller = {}, release.start_controller(command=[USHER])
    for sample in (*release.replica.read_metrics(), *controller.read_metrics()):
        served.setdefault(sample.name, {"job", "instance"}).update(sample.labels)

    dashboard = cluster.get("ConfigMap", "usher-kueue-usher-dashboard", release.namespace)
    panels = json.loads(dashboard["data"]["kueue-usher.json"])["panels"]
    (group,) = release.find("PrometheusRule")["spec"]["groups"]
    queries = [
        each["expr"] for each in (*group["rules"], *(each for panel in panels for each in panel["targets"]))
    ]
    for query in queries:
        (metric,) = set(re.findall(r"(\w+)\{", query))
        if metric == "usher_device_seconds_total":  # It needs work that runs, as in test_hours.py.
            continue
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert {*grouped, *re.findall(r'(\w+)="', query)} <= served[metric], query


def test_the_pods_meet_the_restricted_profile(cluster, install, make_namespace):
    template = install(replicas=0).find("Deployment")["spec"]["template"]
    restricted = make_namespace(managed=False, labels={"pod-security.kubernetes.io/enforce": "restricted"})
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "usher"}, "spec": template["spec"]}
    assert cluster.create(pod, restricted, dry_run=True).warnings == []


@pytest.mark.parametrize("helm", [3, 4], ids=["helm3", "helm4"])
def test_a_mistake_fails_the_install_before_anything_is_made(cluster, helm):
    values = copy.deepcopy(EXAMPLES["teams"])
    values["kueue"]["clusterQueues"]["vision"]["quota"]["H100/reserved"] = 65
    with pytest.raises(ProcessError, match="the shares of H100/reserved add up to 65"):
        cluster.helm("install", "usher", CHART, "--values=-", input=values, version=helm)
    assert cluster.list("ClusterRole", labels=OURS) == []
