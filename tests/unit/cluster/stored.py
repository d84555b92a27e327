"""A small installation on a `FakeApi`, in which Job `train` waits for Job `holder`."""

import re

from kueue_usher import keys
from kueue_usher.policy.parse import merge_values
from tests.harness import queues
from tests.harness.manifests import GKE, GPU, job, template
from tests.harness.offline import namespace
from tests.unit.kube.fake import HANG, listing, refuse

POLICY = f"{{defaults: {{queue: main}}, accelerators: {{H100: {{nodeLabels: {{{GKE}: h100}}}}}}}}"
HUGE = {"memory": "1e999"}
_TERMS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}]}
MISSPELT = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _TERMS}}
_PATH = re.compile(r"/apis?/(?:([\w.-]+)/)?v1\w*(?:/namespaces/([\w-]+))??/(\w+)(?:/([\w-]+))?")


def build(kind, name, where="", api_version="v1", labels=None, **fields):
    meta = {"name": name, "namespace": where, "uid": f"uid-{name}", "labels": labels or {}}
    return {"apiVersion": api_version, "kind": kind, **fields, "metadata": meta}


def workload(name, where="team", status=None, **pods):
    spec = {"queueName": "main", "podSets": [{"template": template(**{"gpus": 8} | pods)}]}
    made = build(
        "Workload", f"job-{name}", where, f"{keys.KUEUE_GROUP}/v1beta2", spec=spec, status=status or {}
    )
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": f"uid-{name}"}
    return merge_values(made, {"metadata": {"ownerReferences": [owner]}})


def stored_job(name, **pods):
    spec = job(name, **{"gpus": 8} | pods)["spec"]
    return build("Job", name, "team", "batch/v1", {keys.QUEUE_LABEL: "main"}, spec=spec)


_HELD = {"flavors": {GPU: "h100"}, "resourceUsage": {GPU: 8}}
OBJECTS = [
    build(
        "ConfigMap",
        "policy",
        "usher-system",
        labels={keys.APP_NAME_LABEL: "kueue-usher"},
        data={"policy.yaml": POLICY},
    ),
    namespace(),
    namespace("other"),
    build("Node", "gpu-1", labels={GKE: "h100"}, status={"allocatable": {GPU: 8, "cpu": 64, "pods": 110}}),
    queues.flavor("h100", nodeLabels={GKE: "h100"}),
    queues.cluster_queue(flavors={"h100": {GPU: "8"}}, cohortName="all"),
    queues.local_queue(namespace="team"),
    queues.local_queue(namespace="other"),
    stored_job("holder"),
    stored_job("train"),
    workload("holder", status={"admission": {"clusterQueue": "shared", "podSetAssignments": [_HELD]}}),
    workload("train"),
]


def serve(objects, may=lambda plural, where: True):
    """Return a `FakeApi.answer`. Of selectors it knows only a name, and a label that must be there."""

    def answer(request):
        if request.path == f"/apis/{keys.KUEUE_GROUP}/v1beta2":
            return {"resources": [{"name": "localqueues"}]}
        if not (found := _PATH.fullmatch(request.path)):
            return refuse(404)
        _, where, plural, name = found.groups("")
        if request.method != "GET" or not may(plural, where or name * (plural == "namespaces")):
            return refuse(403)
        if "watch" in request.query:
            return [HANG]
        name = name or request.query.get("fieldSelector", "").partition("metadata.name=")[2]
        label = re.match(r"[\w./-]*", request.query.get("labelSelector", ""))[0]
        items = [
            each
            for each in objects
            if f"{each['kind'].lower()}s" == plural and (meta := each["metadata"])
            if where in ("", meta.get("namespace")) and name in ("", meta["name"])
            if not label or label in (meta.get("labels") or {})
        ]
        return (items[0] if items else refuse(404)) if found[4] else listing(*items)

    return answer
