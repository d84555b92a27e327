"""`doctor` on a real API server: each fault is planted, found, and undone."""

import base64
import json
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from kueue_usher import keys
from kueue_usher.policy.parse import merge_values
from kueue_usher_certs.issue import issue_ca, issue_leaf
from tests.docs.pages import find_block
from tests.harness import CHART, Release, eventually, manifests, queues
from tests.harness.kueue import LACKED_KINDS
from tests.harness.manifests import GKE, GPU, ours

PATIENCE = 120
EXAMPLES = sorted((CHART.parents[1] / "examples" / "values").glob("*.yaml"))
OURS = "app.kubernetes.io/instance=usher"
POLICY_KINDS = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
RACK = "example.com/rack"
VALUES = {
    "policy": {
        "defaults": {"queue": "main", "priority": "normal"},
        "accelerators": {"H100": {"nodeLabels": {GKE: "h100"}, "quota": 8}},
        "localQueues": [{"name": "main", "clusterQueue": "shared"}],
    },
    "kueue": {
        "priorityClasses": {"normal": 100},
        "topologyLevels": [RACK, keys.HOSTNAME_LABEL],
        "clusterQueues": {"shared": {}},
    },
}

pytestmark = pytest.mark.disruptive


class Doctor:
    def __init__(self, cluster):
        self._cluster = cluster

    def run(self, *args):
        return self._cluster.usher("doctor", *args, check=False)

    def ask(self, *args):
        """Return the results by check, once the exit status is seen to agree with them."""
        done = self.run("-o", "json", *args)
        assert not done.stderr
        results = {each["check"]: each for each in json.loads(done.stdout)}
        assert done.returncode == any(each["status"] == "fault" for each in results.values())
        return results

    def expect(self, check, words, *args, status="fault"):
        """Wait for a finding of this check that has the words in its message, and return it."""

        def find():
            result = self.ask(*args)[check]
            found = [each for each in result["findings"] if words in each["message"]]
            assert found, result
            assert found[0]["severity"] == status
            return found[0]

        return eventually(find, PATIENCE, interval=1)

    def expect_health(self, *, is_audited=False):
        def check():
            results = self.ask()
            if not self._cluster.kueue.controller:  # Only its CRDs are there, which is worth a warning.
                assert results.pop("kueue")["status"] == "warning"
            if LACKED_KINDS:  # Their CRDs are here, and this Kueue cannot queue them.
                for each in results.pop("integrations")["findings"]:
                    assert f"is off for {', '.join(LACKED_KINDS)}, which" in each["message"]
            if is_audited:
                (finding,) = results.pop("audit")["findings"]
                assert "nothing is enforced" in finding["message"]
            assert [each for each in results.values() if each["status"] != "ok"] == []
            return results

        return eventually(check, PATIENCE, interval=1)


@pytest.fixture
def doctor(cluster):
    return Doctor(cluster)


@pytest.fixture
def undo():
    with ExitStack() as stack:
        yield stack.callback


@pytest.fixture
def plant(cluster, undo):
    def plant(manifest, namespace=None):
        made = cluster.create(manifest, namespace)
        undo(cluster.delete, made, missing_ok=True)
        return made

    return plant


def build_webhooks(name):
    """Kueue's configuration by its looks. It has no rules, so it is never called."""
    entry = {
        "name": "mworkload.kb.io",
        "clientConfig": {"service": {"namespace": "kueue-system", "name": "absent"}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return kind | {"metadata": {"name": name}, "webhooks": [entry]}


class TestOneRelease:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def release(cls, cluster):
        cluster.kubelet.add_node("gpu", capacity={GPU: 8}, labels={GKE: "h100", RACK: "a"})
        yield Release(cluster, VALUES)
        cluster.reset()

    @pytest.fixture
    def edit_policy(self, cluster, release, undo):
        def edit(change):
            before = release.find_policy()
            text = change if isinstance(change, str) else yaml.safe_dump(VALUES["policy"] | change)
            cluster.patch(before, {"data": {"policy.yaml": text}})
            undo(release.wait_for_policy)
            undo(cluster.patch, before, {"data": before["data"]})

        return edit

    @pytest.fixture
    def stop_replica(self, release, undo):
        def stop():
            release.replica.kill()
            undo(lambda: release.replica.start().wait_ready())

        return stop

    def test_a_healthy_installation_fits_one_screen_and_is_left_as_it_was(self, cluster, doctor, namespace):
        results = doctor.expect_health()
        assert results["dry-run"]["detail"] == f'a Pod in namespace {namespace} got queue "main"'
        assert cluster.list("Pod", namespace) == cluster.list("Event", namespace) == []
        lines = doctor.run().stdout.splitlines()
        # A Kueue that is absent, or lacks a kind, is a warning.
        assert len(lines) <= 24 + (not cluster.kueue.controller) + bool(LACKED_KINDS)
        assert any("is off for" in each for each in lines) == bool(LACKED_KINDS)
        assert lines[-1].startswith("0 faults")

    def test_the_probe_passes_the_restricted_pod_security_standard(self, doctor, make_namespace):
        make_namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
        doctor.expect_health()

    def test_no_namespace_has_opted_in(self, doctor, make_namespace):
        make_namespace(managed=False, labels={keys.MANAGED_LABEL: "True"})
        assert keys.MANAGED_LABEL in doctor.expect("namespaces", "no namespace has opted in")["fix"]
        doctor.expect("namespaces", "managed=True", status="warning")

    def test_a_missing_queue_is_reported_once_for_all_namespaces(self, doctor, make_namespace, namespace):
        names = [make_namespace(annotations=ours(queue="mian")) for _ in range(2)]
        finding = doctor.expect("local-queues", 'is not a LocalQueue (did you mean "main"?)')
        assert finding["subjects"] == sorted(f"namespace/{name}" for name in names)
        doctor.expect("dry-run", "denies a small Pod", "-n", names[0], status="warning")
        assert doctor.run("-n", namespace).returncode == 0
        assert doctor.run("--skip", "local-queues").returncode == 0

    def test_an_audit_gives_a_verdict(self, cluster, doctor, make_namespace):
        audited = make_namespace(annotations=ours(mode="audit"))
        for name in ("first", "second"):
            cluster.create(manifests.job(name, ours(queue="mian")), audited)
        cluster.create(manifests.job("fine", ours(priorty="only-a-warning")), audited)
        finding = doctor.expect("audit", "would have denied 2 submissions", status="warning")
        assert f"namespace {audited} for QueueMissing" in finding["message"]
        assert finding["subjects"] == ["job/first", "job/second"]
        results = doctor.ask()
        assert len(results["audit"]["findings"]) == 2
        assert results["dry-run"]["detail"] == f'a Pod in namespace {audited} would get queue "main"'
        broken = make_namespace(annotations=ours(mode="audit", queue="mian"))
        doctor.expect(
            "dry-run",
            'would deny a small Pod with no accelerator: queue "mian"',
            "-n",
            broken,
            status="warning",
        )

    def test_a_pool_is_given_out_twice_and_an_unqueued_pod_is_in_the_way(
        self, cluster, doctor, plant, make_namespace
    ):
        version = cluster.kueue.version
        plant(queues.flavor("old", version, nodeLabels={GKE: "h100"}))
        plant(queues.cluster_queue("legacy", {"old": {GPU: "4"}}, version))
        outside = make_namespace(managed=False)
        plant(manifests.pod("notebook", gpus=2, nodeName="gpu"), outside)
        assert "it has 8 nvidia.com/gpu, but 12 go to" in doctor.expect("pools", "given out twice")["message"]
        finding = doctor.expect("pools", "pods outside Kueue hold 2 of the 8", status="warning")
        assert finding["subjects"] == [f"pod/notebook -n {outside}"]

    def test_an_annotation_stays_text(self, doctor, make_namespace):
        make_namespace(annotations=ours(priority="[red]\x1b[2J\n"))
        shown = doctor.run().stdout
        assert r"[red]\u001b[2J\n" in shown
        assert "\x1b" not in shown

    def test_a_default_queue_defeats_opt_outs(self, doctor, plant, namespace):
        plant(queues.local_queue("default"), namespace)
        assert doctor.expect("default-queue", "opted out")["subjects"] == [f"namespace/{namespace}"]

    def test_a_priority_class_is_missing(self, doctor, edit_policy):
        edit_policy({"rules": [{"name": "urgent", "match": {"submitters": "flyte"}, "priority": "high"}]})
        doctor.expect("priorities", '"high" (from the policy\'s rule urgent)')

    def test_a_broken_policy_hides_only_the_checks_that_need_it(self, doctor, edit_policy):
        edit_policy("defaults:\n  qeue: main\n")
        doctor.expect("policy", "policy.yaml:2")
        results = doctor.ask()
        assert results["certificate"]["status"] == "ok"
        assert results["local-queues"]["detail"] == "the policy is invalid"

    def test_the_selector_was_edited_past_helm(self, doctor, edit_policy, make_namespace):
        make_namespace(managed=False, labels={"team": "a"})
        edit_policy({"namespaceSelector": {"matchLabels": {"team": "a"}}})
        doctor.expect("namespaces", "does not call the webhook")
        doctor.expect("dry-run", "came back without a queue")

    def test_an_accelerator_matches_no_node_and_no_flavor(self, doctor, edit_policy):
        edit_policy({"accelerators": {"L4": {"nodeLabels": {GKE: "l4"}}}})
        doctor.expect("accelerator-nodes", f"L4 matches no node with {GKE}=l4")
        doctor.expect("accelerator-flavors", "L4 matches no ResourceFlavor")

    def test_a_node_lacks_a_topology_label(self, cluster, doctor, undo):
        undo(cluster.delete, cluster.kubelet.add_node("stray", capacity={GPU: 8}, labels={GKE: "h100"}))
        assert doctor.expect("topology", RACK)["subjects"] == ["node/stray"]

    def test_a_cluster_queue_is_missing_and_then_inactive(self, cluster, doctor, plant, make_namespace):
        make_namespace(annotations=ours(cluster_queue="broken"))
        doctor.expect("cluster-queues", '"broken", which does not exist')
        queue = plant(queues.cluster_queue("broken", {"absent": {}}))
        if not cluster.kueue.controller:
            condition = {"type": "Active", "status": "False", "reason": "FlavorNotFound", "message": "absent"}
            condition["lastTransitionTime"] = "2026-01-01T00:00:00Z"
            cluster.set_status(queue, {"conditions": [condition]})
        finding = doctor.expect("cluster-queues", "inactive")
        assert finding["subjects"] == ["clusterqueue/broken"]
        assert "absent" in finding["message"]

    def test_a_local_queue_waits_to_move(self, cluster, doctor, namespace):
        queue = eventually(lambda: cluster.find("LocalQueue", "main", namespace), PATIENCE)
        if cluster.kueue.controller:
            cluster.create(manifests.job(), namespace)
            eventually(lambda: cluster.get(queue)["status"]["reservingWorkloads"], PATIENCE)
        else:
            cluster.set_status(queue, {"pendingWorkloads": 1})
        cluster.patch("Namespace", {"metadata": {"annotations": ours(cluster_queue="other")}}, namespace)
        blocker = 'Job "run" names it' if cluster.kueue.controller else "it holds workloads"
        doctor.expect("local-queues", f"is waiting to move while {blocker}")

    def test_a_pod_group_stays_incomplete(self, cluster, doctor, namespace):
        eventually(lambda: cluster.find("LocalQueue", "main", namespace), PATIENCE)
        gates = [] if cluster.kueue.controller else [{"name": keys.ADMISSION_GATE}]
        for service in manifests.sky_services("train", 3):
            cluster.create(service, namespace)
        for place in range(2):
            cluster.create(manifests.sky_pod("train", place, schedulingGates=gates), namespace)
        assert doctor.ask("--incomplete-for", "1h")["pod-groups"]["status"] == "ok"
        assert "sky down" in doctor.expect("pod-groups", "2 of its 3 pods", "--incomplete-for", "1s")["fix"]

    def test_kueues_webhook_runs_first(self, doctor, plant):
        plant(build_webhooks("0-kueue"))
        finding = doctor.expect("webhook-order", "called before 00-usher-kueue-usher")
        assert finding["subjects"] == ["mutatingwebhookconfiguration/0-kueue"]

    @pytest.mark.real_kueue
    def test_the_dry_run_sees_a_pod_escape(self, cluster, doctor, namespace, undo):
        theirs = cluster.get("MutatingWebhookConfiguration", "kueue-mutating-webhook-configuration")
        undo(cluster.create, theirs | {"metadata": {"name": theirs.name}})
        undo(cluster.delete, cluster.create(theirs | {"metadata": {"name": "0-kueue"}}))
        cluster.delete(theirs)
        doctor.expect("dry-run", "Kueue did not hold it back")

    def test_an_integration_is_off_and_a_namespace_is_ignored(self, cluster, doctor, namespace, undo):
        # Only what Kueue's ConfigMap says matters here, so its controller need not restart.
        before = cluster.get("ConfigMap", "kueue-manager-config", "kueue-system")
        config = {
            "integrations": {"frameworks": ["batch/job"]},
            "managedJobsNamespaceSelector": {"matchLabels": {"kueue": "yes"}},
        }
        cluster.patch(before, {"data": {"controller_manager_config.yaml": yaml.safe_dump(config)}})
        undo(cluster.patch, before, {"data": before["data"]})
        assert "add pod, " in doctor.expect("integrations", "Pod")["fix"]
        assert doctor.expect("kueue-namespaces", "ignores")["subjects"] == [f"namespace/{namespace}"]

    def test_the_webhook_is_down(self, cluster, doctor, release, namespace, stop_replica, undo):
        stop_replica()
        doctor.expect("dry-run", 'failed calling webhook "create.kueue-usher.io"')
        doctor.expect("replicas", "new work is being refused")

        before = release.find("MutatingWebhookConfiguration")
        hidden = {"op": "add", "path": "/webhooks/0/clientConfig/service/path", "value": "/hush"}
        undo(cluster.patch, cluster.patch(before, [hidden]), {"webhooks": before["webhooks"]})
        eventually(
            lambda: "/hush" in cluster.kubectl("run", "a", "--image=a", "-n", namespace, check=False).stderr
        )
        assert "hush" not in json.dumps(doctor.ask())

    def test_the_webhook_is_down_and_ignored(self, cluster, doctor, release, namespace, stop_replica, undo):
        def set_policy(value):
            change = {"op": "replace", "path": "/webhooks/0/failurePolicy", "value": value}
            cluster.patch(release.find("MutatingWebhookConfiguration"), [change])

        stop_replica()
        set_policy("Ignore")
        undo(set_policy, "Fail")
        doctor.expect("dry-run", "came back without a queue")
        doctor.expect("replicas", "new work runs unqueued")

    def test_a_certificate_is_untrusted_and_then_expiring(self, cluster, doctor, release, stop_replica):
        stop_replica()  # It would repair both.
        issued = datetime.now(UTC) - timedelta(days=88)
        ca = issue_ca(issued, timedelta(days=365))
        leaf = issue_leaf(ca, ["usher-kueue-usher.usher-system.svc"], issued, timedelta(days=90))
        cluster.patch(release.find("Secret"), {"stringData": {"tls.crt": leaf.cert_pem.decode()}})
        doctor.expect("certificate", "no valid CA in the caBundle signed")
        bundle = base64.b64encode(ca.cert_pem).decode()
        changes = [
            {"op": "add", "path": f"/webhooks/{i}/clientConfig/caBundle", "value": bundle} for i in (0, 1)
        ]
        cluster.patch(release.find("MutatingWebhookConfiguration"), changes)
        doctor.expect("certificate", "overdue")

    @pytest.fixture
    def make_reader(self, cluster, plant, namespace):
        """Return the flags for a user with these RBAC rules."""

        def make(*rules):
            name, api = namespace, "rbac.authorization.k8s.io/v1"
            plant({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}, namespace)
            plant({"apiVersion": api, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
            binding = {
                "roleRef": {"kind": "ClusterRole", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            }
            plant({"apiVersion": api, "kind": "ClusterRoleBinding", "metadata": {"name": name}, **binding})
            user = {"token": cluster.create_token(name, namespace)}
            return "--kubeconfig", cluster.control_plane.write_kubeconfig(name, user)

        return make

    def test_a_missing_permission_hides_no_other_check(self, doctor, make_reader, make_namespace):
        make_namespace(annotations=ours(priority="absent"))
        flags = make_reader(
            {"apiGroups": [""], "resources": ["configmaps", "namespaces"], "verbs": ["get", "list"]},
            {"apiGroups": [keys.KUEUE_GROUP, "apps"], "resources": ["*"], "verbs": ["list"]},
            {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["*"], "verbs": ["list"]},
        )
        eventually(lambda: doctor.run(*flags).returncode == 1, PATIENCE, interval=1)
        doctor.expect("priorities", '"absent"', *flags)
        unmade = {name: it["detail"] for name, it in doctor.ask(*flags).items() if it["status"] == "not-made"}
        assert unmade.keys() == {
            "replicas",
            "certificate",
            "accelerator-nodes",
            "pools",
            "topology",
            "pod-groups",
            "stuck-runs",
            "dry-run",
        }
        assert 'cannot get resource "secrets"' in unmade["certificate"]
        assert 'cannot create resource "pods"' in unmade["dry-run"]

    def test_a_user_who_may_read_nothing_gets_no_verdict(self, doctor, make_reader):
        done = doctor.run(*make_reader())
        assert done.returncode == 2
        assert 'cannot list resource "configmaps"' in done.stdout
        assert "FAULT" not in done.stdout

    def test_the_documented_role_is_enough(self, doctor, make_reader):
        flags = make_reader(*yaml.safe_load(find_block("docs/commands.md", "yaml", "apiVersion:"))["rules"])
        eventually(
            lambda: doctor.run(*flags).stdout.endswith(("warning.\n", "warnings.\n")), PATIENCE, interval=1
        )
        assert "not-made" not in {each["status"] for each in doctor.ask(*flags).values()}

    def test_the_webhook_configuration_is_gone(self, cluster, doctor, release, undo):
        gone = release.find("MutatingWebhookConfiguration")
        cluster.delete(gone)
        metadata = manifests.metadata(gone.name, gone.labels, gone.annotations)
        undo(cluster.create, gone | {"metadata": metadata})
        doctor.expect("installation", "has no MutatingWebhookConfiguration")

    def test_the_policy_is_gone(self, cluster, doctor, release, undo):
        gone = release.find_policy()
        cluster.delete(gone)
        metadata = manifests.metadata(gone.name, gone.labels, gone.annotations, namespace=gone.namespace)
        undo(release.wait_for_policy)
        undo(cluster.create, gone | {"metadata": metadata})
        doctor.expect("installation", "ConfigMap of release usher in namespace usher-system is gone")

    def test_all_is_well_once_the_faults_are_undone(self, doctor, namespace):
        doctor.expect_health()


@pytest.mark.parametrize("where", ["usher-system", "other-system"], ids=["together", "apart"])
def test_two_releases_select_one_namespace(cluster, doctor, install, make_namespace, where):
    install(replicas=0)
    selector = {"matchLabels": {"second": "true"}}
    install({"policy": {"namespaceSelector": selector}}, replicas=0, name="second", namespace=where)
    make_namespace()
    make_namespace(managed=False, labels=selector["matchLabels"])
    done = doctor.run()
    assert (done.returncode, done.stdout) == (2, "")
    assert "there are several policies" in done.stderr

    shared = make_namespace(labels=selector["matchLabels"])
    words = f"release second in namespace {where} and release usher in namespace usher-system both select"
    for args in ((), ("--release-namespace", where)):
        finding = doctor.expect("installation", words, "--skip", "dry-run", *args)
        assert finding["subjects"] == [f"namespace/{shared}"]


def test_an_outage_is_traced_to_its_cause(cluster, doctor, install, make_namespace, undo):
    undo(cluster.reset)
    cluster.kubelet.add_node("only", capacity={"cpu": 1})
    release = install(replicas=0, namespace="doomed")
    make_namespace()
    with cluster.kubelet.running("doomed"):
        finding = doctor.expect("replicas", "share a node", "--skip", "dry-run", status="warning")
        assert finding["subjects"] == ["node/only"]
        doctor.expect("replicas", "a replica is ready, but the API server's calls fail")
        cluster.create(manifests.pod(priorityClassName="system-node-critical"), make_namespace(managed=False))
        doctor.expect("replicas", "no replica is ready (a pod was preempted; a pod is Pending: 0/1 nodes")
    cluster.delete(release.find("Service"))
    doctor.expect("replicas", "Service usher-kueue-usher is gone")

    cluster.delete("Namespace", "doomed")
    # A namespace's pods go first, and no kubelet is left to end one that still has a node.
    cluster.kubectl("-n", "doomed", "delete", "pods", "--all", "--force")
    doctor.expect("installation", "is gone")
    finding = doctor.expect(
        "replicas", "is being refused in the namespaces of release usher in namespace doomed"
    )
    assert finding["message"].endswith("that namespace was deleted")
    assert "last good" not in doctor.run().stdout
    cluster.kubectl(*finding["fix"].partition("kubectl ")[2].split())
    doctor.expect("installation", "is not installed")
    cluster.purge(["ClusterRole", "ClusterRoleBinding", "FlowSchema", *POLICY_KINDS], labels=OURS)


def test_nothing_is_installed(doctor):
    doctor.expect("installation", "is not installed")


@pytest.mark.parametrize(
    ("example", "more"),
    [
        *(pytest.param(path, {}, id=path.stem) for path in EXAMPLES),
        pytest.param(
            None, {"policy": {"namespaceSelector": {}}, "webhook": {"kinds": ["Job"]}}, id="everywhere"
        ),
        pytest.param(None, {"policy": {"defaults": {"mode": "audit"}}}, id="audit"),
        pytest.param(None, {"webhook": {"kinds": ["JobSet"], "failurePolicy": "Ignore"}}, id="fail-open"),
    ],
)
def test_no_chart_mode_raises_a_false_alarm(cluster, doctor, install, namespace, undo, example, more):
    values = merge_values(yaml.safe_load(example.read_text()) if example else VALUES, more)
    policy, tas, kueue = (values.get(key, {}) for key in ("policy", "tas", "kueue"))
    pools = [(dict([tas["accelerator"].split("=")]), 8)] if tas else []
    for entry in policy.get("accelerators", {}).values():
        own = entry.get("pools", [entry])
        pools += [(entry["nodeLabels"] | pool.get("nodeLabels", {}), pool.get("quota", 8)) for pool in own]
    levels = dict.fromkeys(tas.get("levels") or kueue.get("topologyLevels", ()), "a")
    for number, (labels, gpus) in enumerate(pools):
        cluster.kubelet.add_node(f"gpu-{number}", capacity={GPU: gpus}, labels=levels | labels)
    cluster.kubelet.add_node("cpu")
    for worker in kueue.get("remote", {}).get("workers", ()):
        cluster.connect_worker(cluster, worker["kubeconfigSecret"])  # Kueue only has to reach one.
    if not tas and not kueue:
        cpus = queues.cluster_queue(flavors={"plain": {GPU: "0"}})
        for each in (queues.flavor(), cpus, queues.local_queue(namespace=namespace)):
            cluster.create(each)
    undo(cluster.reset)
    install(values)
    doctor.expect_health(is_audited=policy.get("defaults", {}).get("mode") == "audit")


def test_kueue_is_absent(make_cluster):
    cluster = make_cluster(kueue=None, real=False, controllers=False)
    Release(cluster, {"policy": {"defaults": {"queue": "main"}}})
    cluster.make_namespace()
    doctor = Doctor(cluster)
    doctor.expect("kueue", "Kueue is not installed")
    assert doctor.ask()["local-queues"]["detail"] == "Kueue is not installed"
