"""The server's own reviewer, over manifests in place of a cluster.

    usher = Offline({"defaults": {"queue": "main"}}, objects=[...])
    result = usher.create(manifests.job())
    result.allowed, .message, .warnings, .reasons, .object, .labels, .annotations, .patch, .decision

Unless `objects` replace them, there is the opted-in namespace `team`, whose LocalQueues `main` and `other`
lead to the ample ClusterQueue `shared`, and the priority classes `low`, `normal` and `high`.
"""

import itertools
import json
from dataclasses import dataclass

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.admission.review import read_request
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.api.inventory import STOCKS
from kueue_usher.api.meta import Object, convert
from kueue_usher.cluster.files import FileSource
from kueue_usher.cluster.manifests import list_manifests
from kueue_usher.documents import read_documents
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import parse_values
from tests.harness import queues

NAMESPACE = "team"
NOW = 1_800_000_000.0  # 2027-01-15T08:00:00Z
_uids = itertools.count()


def namespace(name=NAMESPACE, labels=None, annotations=None):
    meta = {"name": name, "labels": {keys.MANAGED_LABEL: "true"} | (labels or {}), "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": meta}


def configure_kueue(usher, versions=("v1beta2",), **config):
    """Return `usher`, with a Kueue that serves these API versions and has these fields of `KueueConfig`."""
    view = usher.source.view
    view.kueue_versions, view.kueue_config = versions, replace(view.kueue_config, **config)
    return usher


def build_review(manifest, old=None, namespace=NAMESPACE, user="dev", groups=(), dry_run=False):
    group, _, version = manifest["apiVersion"].rpartition("/")
    request = {
        "uid": f"review-{next(_uids)}",
        "kind": {"group": group, "version": version, "kind": manifest["kind"]},
        "operation": "UPDATE" if old else "CREATE",
        "namespace": namespace,
        "userInfo": {"username": user, "groups": list(groups)},
        "object": manifest,
        "oldObject": old,
        "dryRun": dry_run,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


@dataclass
class Result:
    answer: object
    object: dict

    allowed = property(lambda self: self.answer.response.allowed)
    message = property(lambda self: self.answer.response.status and self.answer.response.status.message)
    warnings = property(lambda self: list(self.answer.response.warnings))
    patch = property(lambda self: json.loads(self.answer.response.patch or "[]"))
    decision = property(lambda self: self.answer.decision)
    reasons = property(lambda self: [each.reason for each in self.decision.problems])
    labels = property(lambda self: (self.object.get("metadata") or {}).get("labels") or {})
    annotations = property(lambda self: (self.object.get("metadata") or {}).get("annotations") or {})
    record = property(lambda self: json.loads(self.annotations[keys.DECISION_ANNOTATION]))


def take_as_whole(view):
    """As in a cluster, what the files lack of Kueue's kinds and of Services does not exist."""
    view.unknown = {kind: why for kind, why in view.unknown.items() if kind in STOCKS}


class Offline:
    def __init__(self, policy=None, objects=(), fail_open=False, **values):
        """`values` are the chart's other values. With `kueue.clusterQueues`, the chart's queues stand."""
        usual = [namespace(), queues.local_queue("main"), queues.local_queue("other")]
        usual += [queues.priority_class(name) for name in ("low", "normal", "high")]
        if not (values.get("kueue", {}).get("clusterQueues") or "tas" in values):
            usual += [queues.flavor(), queues.cluster_queue()]
        named = {(each["kind"], each["metadata"]["name"]): each for each in (*usual, *objects)}
        manifests = list_manifests(read_documents(json.dumps([*named.values()]), "objects"))
        policy = {"defaults": {"queue": "main"}} if policy is None else policy
        compiled = CompiledPolicy(parse_values(json.dumps({"policy": policy, **values}), "values"))
        self.source = FileSource(compiled, manifests, NAMESPACE)
        self.now = NOW
        self.reviewer = Reviewer(self.source, fail_open=fail_open, clock=lambda: self.now)

    def create(self, manifest, keep=False, **request):
        """With `keep`, an admitted pod is there for later pods of its group to find."""
        result = self._review(build_review(manifest, **request))
        if keep and result.allowed:
            placed = result.object["metadata"] | {"namespace": request.get("namespace", NAMESPACE)}
            self.source.add_pod(convert({"metadata": placed}, Object).metadata)
        return result

    def update(self, old, new, **request):
        return self._review(build_review(new, old, **request))

    def _review(self, review):
        running = self.reviewer.review(read_request(json.dumps(review).encode()))
        try:
            running.send(None)  # Files never make it wait, so no event loop is needed.
        except StopIteration as done:
            answer = done.value
        assert answer.outcome != "error" or "internal" not in answer.decision.problems[0].text
        return Result(answer, apply_patch(review["request"]["object"], answer.response.patch))
