"""The facts of a healthy installation, so that a case shows only its fault."""

import json
from datetime import UTC, datetime, timedelta

from kueue_usher import keys
from kueue_usher.api.events import Event
from kueue_usher.api.kueue import KueueConfig
from kueue_usher.api.meta import ConfigMap, LabelSelector, Meta, Owner, convert
from kueue_usher.api.nodes import Node, NodeStatus
from kueue_usher.api.pods import Pod, PodSpec, PodStatus
from kueue_usher.api.view import TABLES, View
from kueue_usher.api.webhooks import (
    MutatingWebhook,
    MutatingWebhookConfiguration,
    ServiceRef,
    WebhookClientConfig,
)
from kueue_usher.cluster.release import ServingCertificate
from kueue_usher.cluster.snapshot import ForbiddenError
from kueue_usher.commands.doctor.facts import Checkup, DryRun
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import merge_values, parse_values
from kueue_usher_certs.issue import issue_ca, issue_leaf
from tests.harness import manifests, queues
from tests.harness.manifests import GKE, GPU

NOW = datetime(2027, 1, 15, tzinfo=UTC)
RACK = "example.com/rack"
RELEASE = {keys.RELEASE_LABEL: "usher"}
POLICY = {
    "defaults": {"queue": "main", "priority": "normal"},
    "accelerators": {"H100": {"nodeLabels": {GKE: "h100"}, "topology": "rack"}},
}
CA = issue_ca(NOW - timedelta(days=400), timedelta(days=3650))


def namespace(name="team", managed="true", **settings):
    labels = {keys.NAMESPACE_NAME_LABEL: name} | ({keys.MANAGED_LABEL: managed} if managed else {})
    return {"kind": "Namespace", "metadata": manifests.metadata(name, labels, manifests.ours(**settings))}


def local_queue(name="main", target="shared", labels=None, **spec):
    queue = queues.local_queue(name, target, "team")
    return merge_values(queue, {"metadata": {"labels": labels}, "spec": spec})


def cluster_queue(gpus="8", **spec):
    return queues.cluster_queue(flavors={"h100": {GPU: gpus}}, **spec)


def flavor(name="h100", value="h100", **spec):
    return queues.flavor(name, nodeLabels={GKE: value}, topologyName="racks", **spec)


def node(labels=None, gpus="8"):
    meta = Meta("gpu-1", labels={GKE: "h100", RACK: "a"} if labels is None else labels)
    return Node(meta, status=NodeStatus(allocatable={GPU: gpus}))


def our_webhooks(ca=CA, failure_policy="Fail"):
    config = WebhookClientConfig(ServiceRef("usher-system", "usher"), ca.cert_pem if ca else b"")
    selector = LabelSelector({keys.MANAGED_LABEL: "true"})
    entry = MutatingWebhook("create.kueue-usher.io", config, failure_policy, selector)
    return MutatingWebhookConfiguration(Meta("00-usher", labels=RELEASE), (entry,))


def other_webhooks(name="kueue-mutating-webhook-configuration", entry="mworkload.kb.io"):
    return MutatingWebhookConfiguration(Meta(name), (MutatingWebhook(entry),))


def certificate(age=1, life=90, source="self", ca=CA, name="usher.usher-system.svc"):
    """`age` and `life` are in days."""
    leaf = issue_leaf(ca, [name], NOW - timedelta(days=age), timedelta(days=life))
    return ServingCertificate("usher-tls", source, leaf.cert_pem)


def grouped_pod(minutes=10, size=3, gated=True, phase="Pending", annotations=None, namespace="team", **meta):
    metadata = Meta(
        namespace=namespace,
        creation_timestamp=f"{NOW - timedelta(minutes=minutes):%FT%TZ}",
        labels={keys.GROUP_LABEL: "run"},
        annotations={keys.GROUP_COUNT_ANNOTATION: str(size)} | (annotations or {}),
        **meta,
    )
    gates = ({"name": keys.ADMISSION_GATE},) if gated else ()
    return Pod(metadata, PodSpec(scheduling_gates=gates), PodStatus(phase))


def dry_run(labelled=True, gated=True, must_be_queued=True, audit="", **refusal):
    added = ({keys.QUEUE_LABEL: "main"}, {keys.DECISION_ANNOTATION: "{}"}) if labelled else ()
    pod = manifests.pod("probe", *added, schedulingGates=[{"name": keys.ADMISSION_GATE}] if gated else [])
    return DryRun("Pod", "team", must_be_queued, convert({} if refusal else pod, Pod), audit=audit, **refusal)


def denial(name="train", reason="QueueMissing", namespace="team", minutes=1):
    meta = Meta(namespace=namespace, creation_timestamp=f"{NOW - timedelta(minutes=minutes):%FT%TZ}")
    return Event(
        meta, Owner(kind="Job", name=name), "Warning", reason, f"kueue-usher: audit: would deny: mend {name}"
    )


def build_facts(policy=None, values=None, objects=(), config=None, has_kueue=True, unknown=(), **fields):
    """`objects` join the healthy ones or replace them, `policy` is merged in, and `fields` are set."""
    view = View(kueue_version="v1beta2" if has_kueue else None)
    view.unknown |= {kind: ForbiddenError(f"you may not list {kind}s") for kind in unknown}
    if config is not False:
        frameworks = {"integrations": {"frameworks": ["pod", "batch/job"]}}
        view.kueue_config = convert(frameworks | (config or {}), KueueConfig)
    topology = queues.kueue_object("Topology", "racks", spec={"levels": [{"nodeLabel": RACK}]})
    healthy = (
        namespace(),
        local_queue(),
        cluster_queue(),
        flavor(),
        topology,
        queues.priority_class("normal"),
    )
    for manifest in (*healthy, *objects):
        typed = convert(manifest, TABLES[manifest["kind"]].model)
        view.table(manifest["kind"])[typed.key] = typed
    text = json.dumps({"policy": merge_values(POLICY, policy or {})} | (values or {}))
    usual = {
        "now": NOW,
        "patience": timedelta(minutes=5),
        "namespace": "",
        "config_map": ConfigMap(Meta("usher-policy", namespace="usher-system", labels=RELEASE)),
        "policy": CompiledPolicy(parse_values(text, "values"), "usher-system"),
        "view": view,
        "served_kinds": frozenset({"Pod", "Job"}),
        "webhooks": [our_webhooks(), other_webhooks()],
        "certificate": certificate(),
        "nodes": [node()],
        "blockers": {},
        "backends": {},
        "dry_run": dry_run(),
    }
    empty = ("grouped_pods", "queued_pods", "device_pods", "workloads", "audit_events", "bare_releases")
    return Checkup(**usual | dict.fromkeys(empty, ()) | fields)
