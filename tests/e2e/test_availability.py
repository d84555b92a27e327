"""Where the real scheduler puts our pods, what can displace them, and platforms that restrict them."""

import json

import pytest

from tests.harness import ApiError, ProcessError, Release, eventually, manifests

ZONE = "topology.kubernetes.io/zone"
SYSTEM = "usher-system"
REPLICAS = "app.kubernetes.io/name=kueue-usher"
ADMISSION = "admissionregistration.k8s.io/v1"


@pytest.fixture
def add_nodes(cluster):
    def add(*zones, cpus=(256, 1, 1)):
        """The first is so much the emptiest that the scheduler would put every pod there."""
        for number, zone in enumerate(zones):
            labels = {ZONE: zone} if zone else {}
            cluster.kubelet.add_node(f"node-{number}", capacity={"cpu": cpus[number]}, labels=labels)

    yield add
    cluster.reset()


def settle(cluster):
    """Play the kubelets until both Deployments have rolled out, and return the replicas' nodes."""

    def is_done():
        cluster.kubelet.sync(SYSTEM)
        deployments = cluster.list("Deployment", SYSTEM)
        for each in deployments:
            status, wanted = each["status"], each["spec"]["replicas"]
            assert status.get("observedGeneration") == each["metadata"]["generation"]
            assert status.get("updatedReplicas") == status.get("readyReplicas") == wanted, status
        return len(cluster.list("Pod", SYSTEM)) == sum(each["spec"]["replicas"] for each in deployments)

    eventually(is_done, 60)
    return sorted(pod["spec"]["nodeName"] for pod in cluster.list("Pod", SYSTEM, labels=REPLICAS))


def restart(cluster, revision):
    change = {"spec": {"template": {"metadata": {"annotations": {"revision": str(revision)}}}}}
    cluster.patch("Deployment", change, "usher-kueue-usher", SYSTEM)


@pytest.mark.parametrize(
    ("zones", "values", "expected"),
    [
        pytest.param([""], {}, [0, 0], id="one-node"),
        pytest.param(["", ""], {}, [0, 1], id="no-zones"),
        pytest.param(["a", ""], {}, [0, 1], id="the-large-node-has-a-zone"),
        pytest.param(["", "a"], {}, [0, 1], id="the-small-node-has-a-zone"),
        pytest.param(["a", "a", "b"], {}, [0, 2], id="two-zones"),
        pytest.param(["", ""], {"hostNetwork": True}, [0, 1], id="host-network-and-no-spare-node"),
    ],
)
def test_the_replicas_stay_apart_through_rollouts(cluster, add_nodes, install, zones, values, expected):
    add_nodes(*zones)
    install(values, replicas=0)
    placements = [settle(cluster)]
    for revision in range(2):
        restart(cluster, revision)
        placements.append(settle(cluster))
    assert placements == [[f"node-{number}" for number in expected]] * 3


def test_spreading_preempts_nobody(cluster, add_nodes, install, make_namespace):
    add_nodes("", "")
    theirs = cluster.create(manifests.pod(nodeName="node-1"), make_namespace(managed=False))
    install(replicas=0)
    assert settle(cluster) == ["node-0", "node-0"]
    assert "deletionTimestamp" not in cluster.get(theirs)["metadata"]


def test_a_users_pod_cannot_preempt_ours(cluster, add_nodes, install, make_namespace, request):
    add_nodes("", "", cpus=(1, 1))
    before = cluster.list("PriorityClass")
    install({"priorityClassName": ""}, replicas=0)  # As --reuse-values brings it.
    assert cluster.list("PriorityClass") == before  # There is no new one for a tenant to name.
    settle(cluster)
    highest = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10**9}
    highest = cluster.create(highest | {"metadata": {"name": "highest"}})
    request.addfinalizer(lambda: cluster.delete(highest))
    tenant = make_namespace(managed=False)
    for name in ("highest", "system-cluster-critical"):
        pod = cluster.create(manifests.pod(name, priorityClassName=name), tenant)
        (verdict,) = eventually(lambda pod=pod: cluster.get(pod)["status"].get("conditions"))
        assert verdict["reason"] == "Unschedulable"
        assert "preemption: 0/2 nodes are available" in verdict["message"]
    assert not any("deletionTimestamp" in each["metadata"] for each in cluster.list("Pod", SYSTEM))


@pytest.fixture(scope="module")
def strict_cluster(make_cluster, tmp_path_factory):
    """GKE's limit on system priorities, and OpenShift's on users, owners and privileges."""
    classes = ["system-cluster-critical", "system-node-critical"]
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": classes}
    api = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limited = [{"resource": "pods", "matchScopes": [scope]}]
    quota = api | {"kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    path = tmp_path_factory.mktemp("admission") / "admission.json"
    path.write_text(json.dumps(api | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    flags = (
        f"--admission-control-config-file={path}",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    )
    cluster = make_cluster(real=False, apiserver_flags=flags)

    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    no_user = (
        "([object.spec.?securityContext] + object.spec.containers.map(each, each.?securityContext))"
        ".all(each, !each.?runAsUser.hasValue() && !each.?runAsGroup.hasValue() && !each.?fsGroup.hasValue())"
    )
    for kind, spec in {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [pods]},
            "validations": [{"expression": no_user}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "scc", "validationActions": ["Deny"]},
    }.items():
        cluster.create({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": "scc"}, "spec": spec})
    cluster.ensure_namespace(SYSTEM)
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.patch("Namespace", {"metadata": {"labels": restricted}}, SYSTEM)

    def is_refused(words, **spec):
        try:
            cluster.create(manifests.pod(**spec), "default", dry_run=True)
        except ApiError as error:
            return words in error.message

    assert is_refused("insufficient quota", priorityClassName="system-cluster-critical")
    eventually(lambda: is_refused("scc", securityContext={"runAsUser": 65532}))
    return cluster


def enforce_as_aks(cluster, release):
    """AKS adds to every webhook's selector, as a field manager of its own, unless the annotation says no."""
    configuration = release.find("MutatingWebhookConfiguration")
    if configuration.annotations.get("admissions.enforcer/disabled") != "true":
        for each in configuration["webhooks"]:
            rules = each["namespaceSelector"].setdefault("matchExpressions", [])
            rules.append({"key": "control-plane", "operator": "DoesNotExist"})
        cluster.replace(configuration)


@pytest.mark.parametrize("helm", [3, 4], ids=["helm3", "helm4"])
def test_it_installs_and_upgrades_under_the_rules_of_gke_openshift_and_aks(strict_cluster, helm, request):
    cluster = strict_cluster
    request.addfinalizer(cluster.reset)
    cluster.kubelet.add_node("only")
    release = Release(cluster, helm=helm)
    settle(cluster)
    enforce_as_aks(cluster, release)
    release.upgrade({"priorityClassName": "system-node-critical"}, roll=False)
    settle(cluster)
    assert {pod["spec"]["priorityClassName"] for pod in cluster.list("Pod", SYSTEM)} == {
        "system-node-critical"
    }
    eventually(
        lambda: cluster.find("ConfigMap", "usher-kueue-usher-policy-last-good", SYSTEM)
    )  # It has an owner.

    if helm == 4:  # The imitation bites once the annotation is gone.
        bare = {"metadata": {"annotations": {"admissions.enforcer/disabled": None}}}
        cluster.patch(release.find("MutatingWebhookConfiguration"), bare)
        enforce_as_aks(cluster, release)
        with pytest.raises(ProcessError, match="conflict"):
            release.upgrade({})
