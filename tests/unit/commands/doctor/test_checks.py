"""Each fault is found by its own check and by no other, and what only looks like one is not."""

from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.cluster.release import Release
from kueue_usher.cluster.snapshot import NotInstalledError
from kueue_usher.commands.doctor.checks import CHECKS, run_check, run_checks
from kueue_usher.commands.doctor.dry_run import choose_namespace
from kueue_usher.policy.parse import digest_config_map
from kueue_usher_certs.issue import issue_ca
from tests.harness import queues
from tests.harness.manifests import GKE, GPU
from tests.unit.commands.doctor.builders import (
    CA,
    NOW,
    RACK,
    build_facts,
    certificate,
    cluster_queue,
    dry_run,
    flavor,
    grouped_pod,
    local_queue,
    namespace,
    node,
    other_webhooks,
    our_webhooks,
)
from tests.unit.controllers.scenes import condition, workload
from tests.unit.diagnosis.runs import holder, run

LOST = {"queueName": "gone"}
OTHER_CA = issue_ca(NOW - timedelta(days=100), timedelta(days=3650))
MAIN = {"localQueues": [{"name": "main", "clusterQueue": "shared"}]}
SPARE = {"localQueues": [{"name": "spare", "clusterQueue": "shared"}]}
SPARE_QUEUE = cluster_queue("0", name="spare")
UNLIKE_QUEUE = cluster_queue("0", name="spare", admissionChecks=["budget"])  # Work cannot leave it.
RETIRED = {keys.RETIRED_ANNOTATION: "true"}
OLD_QUEUE = SPARE_QUEUE | {"metadata": {"name": "other", "annotations": RETIRED}}
NOTEBOOK = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "resource": "notebooks"}
INACTIVE = {"status": {"conditions": [{"type": "Active", "status": "False", "message": "no flavor x"}]}}
POOLS = [{"name": "own"}, {"name": "spot", "nodeLabels": {"pool": "spot"}}]
TAS = {"tas": {"levels": [RACK], "accelerator": "gpu=yes"}}
DENIAL = 'admission webhook "create.kueue-usher.io" denied the request: kueue-usher: no cpu here'


def lacking(kind):
    report = {"type": "Active", "status": "False", "reason": f"{kind}NotFound", "message": f"no {kind}"}
    return {"status": {"conditions": [report]}}


def made_from(data):
    ours = our_webhooks()
    annotations = {keys.POLICY_DIGEST_ANNOTATION: digest_config_map(data)}
    return replace(ours, metadata=replace(ours.metadata, annotations=annotations))


# By id: the check, words of its message, and the facts that differ from health.
FAULTS = {
    "not installed": ("installation", "not installed", {"config_map": NotInstalledError("the cluster")}),
    "policy deleted": (
        "installation",
        "ConfigMap of release usher in namespace usher-system is gone",
        {"config_map": NotInstalledError("the cluster"), "bare_releases": [Release("usher", "usher-system")]},
    ),
    "no webhook": ("installation", "no MutatingWebhookConfiguration", {"webhooks": [other_webhooks()]}),
    "another CA": ("certificate", "no valid CA", {"certificate": certificate(ca=OTHER_CA)}),
    "no caBundle": ("certificate", "holds no", {"webhooks": [our_webhooks(None), other_webhooks()]}),
    "another name": ("certificate", "is not for", {"certificate": certificate(name="other")}),
    "empty Secret": ("certificate", "no PEM", {"certificate": certificate()._replace(pem=b"")}),
    "expired": ("certificate", "expired", {"certificate": certificate(age=91)}),
    "overdue": ("certificate", "2027-01-20 at 00:00", {"certificate": certificate(age=85)}),
    "short-lived and overdue": ("certificate", "overdue", {"certificate": certificate(age=0.95, life=1)}),
    "no Kueue": ("kueue", "not installed", {"has_kueue": False}),
    "pods off": ("integrations", "off for Pod,", {"config": {"integrations": {}}}),
    "JobSets off": ("integrations", "off for JobSet,", {"served_kinds": {"Pod", "JobSet"}}),
    "Kueue first": ("webhook-order", "before", {"webhooks": [our_webhooks(), other_webhooks("0-first")]}),
    "nobody opted in": ("namespaces", "no namespace has", {"objects": [namespace(managed="")]}),
    "no such namespace": ("namespaces", 'no namespace "teem"', {"namespace": "teem"}),
    "bad annotation": ("namespaces", '"soon"', {"objects": [namespace(max_run_time="soon")]}),
    "unknown accelerator": ("namespaces", '"B200"', {"objects": [namespace(accelerator="B200")]}),
    "selectors differ": (
        "namespaces",
        "does not call",
        {"policy": {"namespaceSelector": {}}, "objects": [namespace(managed="")]},
    ),
    "ignored by Kueue": (
        "kueue-namespaces",
        "ignores",
        {"config": {"managedJobsNamespaceSelector": {"matchLabels": {"a": "b"}}}},
    ),
    "no such queue": ("local-queues", 'did you mean "main"', {"objects": [namespace(queue="mian")]}),
    "no remote queue": ("local-queues", '"far"', {"policy": {"defaults": {"remoteQueue": "far"}}}),
    "queue not made": ("local-queues", "have not made it", {"policy": SPARE}),
    "queue blocked": (
        "local-queues",
        'waiting to move while Job "train" names it',
        {
            "policy": MAIN,
            "objects": [local_queue("main", "spare", {keys.OWNER_LABEL: "x"}), UNLIKE_QUEUE],
            "blockers": {"team/main": 'Job "train" names it'},
        },
    ),
    "retired ClusterQueue": (
        "cluster-queues",
        "is retired",
        {"objects": [cluster_queue() | {"metadata": {"name": "shared", "annotations": RETIRED}}]},
    ),
    "default queue": ("default-queue", "opted out", {"objects": [local_queue("default")]}),
    "no ClusterQueue": ("cluster-queues", "does not exist", {"objects": [local_queue(target="shard")]}),
    "no selector": ("cluster-queues", "not admit", {"objects": [cluster_queue(namespaceSelector=None)]}),
    "inactive": ("cluster-queues", "no flavor x", {"objects": [cluster_queue() | INACTIVE]}),
    "flavor missing": (
        "cluster-queues",
        "no Flavor",
        {"objects": [queues.cluster_queue(flavors={"h100": {GPU: 8}, "gone": {GPU: 0}}) | lacking("Flavor")]},
    ),
    "rule's priority": ("priorities", "rule 1", {"policy": {"rules": [{"priority": "high"}]}}),
    "namespace's priority": ("priorities", "annotation", {"objects": [namespace(priority="low")]}),
    "no node": ("accelerator-nodes", f"{GKE}=h100", {"nodes": [node({GKE: "l4"})]}),
    "no device plugin": ("accelerator-nodes", "offer no", {"nodes": [node(gpus="0")]}),
    "no tas node": (
        "accelerator-nodes",
        "gpu=yes",
        {"values": TAS, "objects": [local_queue("tas", "tas"), cluster_queue(name="tas")]},
    ),
    "other flavor": ("accelerator-flavors", "H100", {"objects": [flavor(value="l4")]}),
    "no quota": ("accelerator-flavors", "H100", {"objects": [cluster_queue(gpus="0")]}),
    "tainted flavor": (
        "accelerator-flavors",
        "H100",
        {"objects": [flavor(nodeTaints=[{"key": "spot", "effect": "NoSchedule"}])]},
    ),
    "unlabelled node": ("topology", RACK, {"nodes": [node({GKE: "h100"})]}),
    "no such level": ("topology", '"row"', {"objects": [namespace(topology="row")]}),
    "lost run": ("stuck-runs", "can never start", {"workloads": [run("a", namespace="team", spec=LOST)]}),
    "incomplete group": ("pod-groups", "2 of its 3", {"grouped_pods": [grouped_pod()] * 2}),
    "group with a deleted pod": (
        "pod-groups",
        "1 of its 2",
        {"grouped_pods": [grouped_pod(size=2), grouped_pod(size=2, deletion_timestamp="now")]},
    ),
    "outage": ("dry-run", "no route", {"dry_run": dry_run(refusal="no route", is_outage=True)}),
    "not labelled": ("dry-run", "without a queue", {"dry_run": dry_run(labelled=False)}),
    "not gated": ("dry-run", "did not hold it back", {"dry_run": dry_run(gated=False)}),
}
UNLIMITED = [
    workload("holder", namespace="team", on="h100", held_in="shared"),
    workload("next", namespace="team"),
]
LATER = [condition(each, seconds=60) for each in ("QuotaReserved", "Admitted")]
OVERTAKEN = [
    workload(
        "small",
        1,
        namespace="team",
        on="h100",
        held_in="shared",
        conditions=LATER,
        maximumExecutionTimeSeconds=9,
    ),
    workload("large", namespace="team", priority=9),
]
WARNINGS = {
    "no time limit": ("stuck-runs", "no time limit", {"workloads": UNLIMITED}),
    "overtaking": ("stuck-runs", "overtake", {"workloads": OVERTAKEN}),
    "group that Kueue may cut short": (
        "pod-groups",
        "first pod succeeds",
        {"grouped_pods": [grouped_pod(gated=False, phase="Running")] * 3},
    ),
    "JAXJobs off": ("integrations", "off for JAXJob,", {"served_kinds": {"Pod", "JAXJob"}}),
    "policy edited": (
        "policy",
        "by hand",
        {"webhooks": [made_from({"policy.yaml": "{}"}), other_webhooks()]},
    ),
    "own certificate": ("certificate", "expires", {"certificate": certificate(20, 30, "secret")}),
    "only CRDs": ("kueue", "not found", {"webhooks": [our_webhooks()], "dry_run": dry_run(gated=False)}),
    "label True": ("namespaces", "managed=True", {"objects": [namespace("other", "True")]}),
    "never served": ("namespaces", "does not select", {"objects": [namespace("kube-system")]}),
    "unknown key": ("namespaces", "no such key", {"objects": [namespace(qeue="main")]}),
    "no queue set": ("local-queues", "no queue is set", {"policy": {"defaults": {"queue": None}}}),
    "rule's queue": (
        "local-queues",
        '"flows"',
        {"policy": {"rules": [{"match": {"submitters": "flyte"}, "queue": "flows"}]}},
    ),
    "queue of another's": (
        "local-queues",
        'the policy says "shared"',
        {"policy": MAIN, "objects": [local_queue(target="spare"), SPARE_QUEUE]},
    ),
    "external kind": (
        "integrations",
        "external kind Notebook",
        {"values": {"webhook": {"externalKinds": [NOTEBOOK]}}, "served_kinds": frozenset({"Notebook"})},
    ),
    "queue moving": (
        "local-queues",
        "waiting to move",
        {"policy": MAIN, "objects": [local_queue("main", "spare", {keys.OWNER_LABEL: "x"}), SPARE_QUEUE]},
    ),
    "queue stopped": ("local-queues", "stopped", {"objects": [local_queue(stopPolicy="Hold")]}),
    "default queue meant": (
        "default-queue",
        "opted out",
        {"objects": [local_queue("default"), namespace(queue="default")]},
    ),
    "ClusterQueue stopped": (
        "cluster-queues",
        "stopped",
        {"objects": [cluster_queue(stopPolicy="Hold") | INACTIVE]},
    ),
    "cancelled step in a retired queue": (
        "cluster-queues",
        "has no pods",
        {"objects": [OLD_QUEUE], "workloads": [holder("step", pods=0, namespace="old")]},
    ),
    "empty pool": (
        "accelerator-nodes",
        "pool=spot",
        {"policy": {"accelerators": {"H100": {"pools": POOLS}}}},
    ),
    "only remote nodes": (
        "accelerator-nodes",
        "H100",
        {"nodes": [], "policy": {"defaults": {"remoteQueue": "main"}}},
    ),
    "quota with no nodes": ("pools", "quota for 16", {"objects": [cluster_queue("16")]}),
    "all is audited": ("audit", "nothing is enforced", {"objects": [namespace(mode="audit")]}),
    "would be denied": ("dry-run", "would deny a small Pod", {"dry_run": dry_run(audit="would deny: no")}),
    "denied": ("dry-run", "accelerator: no cpu here", {"dry_run": dry_run(refusal=DENIAL)}),
}
HEALTHY = {
    "policy as Helm left it": {"webhooks": [made_from({}), other_webhooks()]},
    "as built": {},
    "due for renewal": {"certificate": certificate(age=61)},
    "short-lived": {"certificate": certificate(age=0.5, life=1, source="cert-manager")},
    "LWS's webhook first": {
        "webhooks": [our_webhooks(), other_webhooks(), other_webhooks("0-lws", "mpod.kb.io")]
    },
    "kind not labelled": {"config": {"integrations": {}}, "values": {"webhook": {"kinds": ["Job"]}}},
    "opted out": {"objects": [namespace("other", "false", queue="absent")]},
    "namespace going": {
        "objects": [
            {"kind": "Namespace", "metadata": namespace("old")["metadata"] | {"deletionTimestamp": "now"}}
        ]
    },
    "system namespace": {"policy": {"namespaceSelector": {}}, "objects": [namespace("kube-public", "")]},
    "switched off": {"objects": [namespace("other", enabled="false")]},
    "rule for another namespace": {"policy": {"rules": [{"match": {"namespaces": "x"}, "queue": "absent"}]}},
    "audit makes no queue": {"policy": MAIN, "objects": [namespace("other", mode="audit")]},
    "flavor came after its queue": {"objects": [cluster_queue() | lacking("Flavor")]},
    "unused ClusterQueue": {"objects": [SPARE_QUEUE | INACTIVE]},
    "retired queue drains": {"objects": [OLD_QUEUE], "workloads": [holder("a", namespace="old")]},
    "remote accelerator": {"nodes": [], "policy": {"accelerators": {"H100": {"placement": "remote"}}}},
    "scaled to zero": {"nodes": [], "policy": {"accelerators": {"H100": {"autoscales": True}}}},
    "CPU node has no rack": {"nodes": [node(), node({})]},
    "unused flavor": {"objects": [flavor("old", "l4")], "nodes": [node(), node({GKE: "l4"})]},
    "group still arriving": {"grouped_pods": [grouped_pod(), grouped_pod(minutes=1)]},
    "group waits for quota": {"grouped_pods": [grouped_pod()] * 3},
    "group is running": {"grouped_pods": [grouped_pod(gated=False, phase="Running")]},
    "group of an LWS": {"grouped_pods": [grouped_pod(annotations={keys.SUSPENDING_PARENT_ANNOTATION: "x"})]},
    "group elsewhere": {"grouped_pods": [grouped_pod(namespace="other")]},
    "group with no count": {"grouped_pods": [grouped_pod(size="many")]},
}


@pytest.mark.parametrize(
    ("severity", "check", "words", "changes"),
    [
        pytest.param(severity, *case, id=name)
        for severity, cases in (("fault", FAULTS), ("warning", WARNINGS))
        for name, case in cases.items()
    ],
)
def test_one_cause_gives_one_finding_with_a_fix(severity, check, words, changes):
    # Nodes and flavors that do not meet are also at odds with the quota.
    skipped = ["pools"] if check.startswith("accelerator-") else []
    (result,) = (each for each in run_checks(build_facts(**changes), skipped) if each.findings)
    (finding,) = result.findings
    assert (result.check, result.status, finding.severity) == (check, severity, severity)
    assert words in finding.message
    assert finding.fix


@pytest.mark.parametrize("changes", HEALTHY.values(), ids=HEALTHY)
def test_there_is_no_false_alarm(changes):
    assert [each for each in run_checks(build_facts(**changes)) if each.status != "ok"] == []


def test_a_queue_whose_topology_is_missing_is_a_fault():
    facts = build_facts(objects=[cluster_queue() | lacking("Topology")])
    assert run_check("cluster-queues", facts).status == "ok"
    facts.view.topologies.clear()
    assert run_check("cluster-queues", facts).status == "fault"


def test_every_check_has_a_planted_fault():
    # The replicas' are in test_replicas.py.
    assert {check for check, _, _ in (*FAULTS.values(), *WARNINGS.values())} | {"replicas"} == CHECKS.keys()


def test_a_ca_that_expires_before_the_certificate_is_a_fault():
    # The same name and key, as when a CA is issued anew.
    old = CA.certificate
    builder = x509.CertificateBuilder(
        old.issuer,
        old.subject,
        old.public_key(),
        1,
        NOW - timedelta(9),
        NOW + timedelta(2),
        [*old.extensions],
    )
    ending = CA._replace(certificate=builder.sign(CA.key, hashes.SHA256()))
    (finding,) = run_check("certificate", build_facts(webhooks=[our_webhooks(ending)])).findings
    assert "CA that signed the certificate is about to expire" in finding.message


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        pytest.param({"objects": [namespace("a", mode="audit")]}, ("team", True), id="not the audited one"),
        pytest.param({"policy": {"defaults": {"queue": None}}}, ("team", False), id="no queue"),
        pytest.param(
            {"policy": {"rules": [{"match": {"users": "*"}, "mode": "audit"}]}}, ("team", False), id="by rule"
        ),
    ],
)
def test_the_probe_goes_where_it_proves_the_most(changes, expected):
    assert choose_namespace(build_facts(**changes)) == expected


@pytest.mark.parametrize(
    ("webhook", "words"),
    [("create.kueue-usher.io", "-n usher-system logs"), ("mpod.kb.io", "not kueue-usher's")],
)
def test_an_outage_is_laid_at_the_right_door(webhook, words):
    run = dry_run(refusal=f'failed calling webhook "{webhook}": no endpoints', is_outage=True)
    assert words in run_check("dry-run", build_facts(dry_run=run)).findings[0].fix
