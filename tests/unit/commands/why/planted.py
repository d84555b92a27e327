"""What the cluster held for each fault of tests/cluster/faults.py, and an API server that serves it again."""

import json
import re

import msgspec

from kueue_usher.api.events import Event
from kueue_usher.api.meta import ConfigMap, Object, convert
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import TABLES
from kueue_usher.api.workloads import Work, Workload
from kueue_usher.cluster.lists import Loader
from kueue_usher.commands.why.asking import ask_about
from kueue_usher.kube.api import Api, ApiError, DeniedError
from tests.cluster.faults import FAULTS
from tests.harness.recording import FOLDER

PATH = FOLDER / "after-admission.json"
RELEASE = "planted"
STRANGER = "stranger"  # In the names of another tenant's namespaces and runs.
VIEWED_CRDS = ["workloads", "localqueues", "jobsets", "leaderworkersets"]
# The kinds that are recorded from a fault's namespace.
LOCAL = {
    **dict.fromkeys(("Job", "JobSet", "LeaderWorkerSet", "StatefulSet", "ReplicaSet", "Deployment"), Work),
    **{"Pod": Pod, "Workload": Workload, "Event": Event, "LocalQueue": TABLES["LocalQueue"].model},
}
_MODELS = {kind: it.model for kind, it in TABLES.items()} | LOCAL | {"Node": Node, "ConfigMap": ConfigMap}
_TELLING = re.compile(r"kueue\.x-k8s|example\.com|skypilot|app\.|pod-template|.*/(job-name|name|hostname)$")
# An answer that has one of these, where it was not planted, is wrong.
_CLAIMS = (
    *("cordoned", "not ready", "taint", "has no nodes", "device plugin", "too little", "in no queue"),
    *("outlived", "still stopping", "scattered", "quota is larger", "node selector", "node affinity"),
    *("out of memory", "exited with", "was deleted", "stopped answering", "preempted", "time limit"),
)
_PATH = re.compile(r"/apis?/(?:[^/]+/)?v\w+(?:/namespaces/([^/]+)(?=/))?(?:/(\w+))?(?:/([^/]+))?")


def name_namespace(fault):
    return f"p-{fault}"


async def ask(api, fault):
    return await ask_about(Loader(api, f"{RELEASE}-system"), name_namespace(fault), "run")


def check_answers(fault, admins, viewers):
    """A viewer may not read the nodes or others' pods, so its answer can rest on the controller's Event."""
    reason, words = FAULTS[fault].reason, FAULTS[fault].words
    for answer in (admins, viewers):
        said = answer.message
        assert answer.reason == reason, said
        assert [each for each in words if each not in said] == [], said
        assert [each for each in _CLAIMS if each in said and each not in " ".join(words)] == [], said
    assert STRANGER not in admins.message + msgspec.json.encode(viewers).decode()


def trim(obj, resource=""):
    """Keep what the product's models read. Of a node's made-up devices, keep only `resource`."""
    kept = msgspec.to_builtins(convert(obj, _MODELS.get(obj["kind"], Object)))
    meta, status = kept["metadata"], kept.get("status", {})
    if obj["kind"] == "Node":
        del status["capacity"]
        status["conditions"] = [each for each in status["conditions"] if each["type"] == "Ready"]
        made_up = {key for key in status["allocatable"] if "/" in key} - {resource}
        status["allocatable"] = {
            key: {"cpu": "2", "memory": "8Gi"}.get(key, amount)
            for key, amount in status["allocatable"].items()
            if key not in made_up and key not in ("ephemeral-storage", "hugepages-1Gi", "hugepages-2Mi")
        }
        meta["labels"] = {key: value for key, value in meta["labels"].items() if key not in made_up}
    for table in (meta.get("labels", {}), meta.get("annotations", {})):
        for key in [each for each in table if not _TELLING.match(each)]:
            del table[key]
    unread = [] if obj["kind"] in ("Pod", "Workload") else ["creationTimestamp"]
    for field in ("resourceVersion", "generateName", *unread):
        meta.pop(field, None)
    if obj["kind"] == "Event":
        kept["metadata"] = {"namespace": meta["namespace"]}
        kept["source"] = obj.get("source", {}).get("component", "")
    return {"kind": obj["kind"], **kept}


def write(kueue, shared, cases):
    """One line for each object. Events that only tell of progress are left out, and UIDs are cut short."""

    def spell(objects, resource=""):
        kept = (trim(each, resource) for each in objects)
        told = (it for it in kept if it["kind"] != "Event" or _is_news(it))
        return "[\n" + ",\n".join(json.dumps(each, separators=(",", ":")) for each in told) + "]"

    parts = [f'"{name}": {spell(*each)}' for name, each in sorted(cases.items())]
    text = f'{{"kueue": "{kueue}", "shared": {spell(shared)},\n"cases": {{\n' + ",\n".join(parts) + "}}\n"
    PATH.write_text(re.sub(r"([0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}", r"\1", text))


def _is_news(event):
    is_stop = event["reason"].startswith(("Stopped", "Evicted", "Preempted"))
    return is_stop or event["type"] == "Warning" or event["source"].startswith("kueue-usher")


class Replayed(Api):
    """With `viewed`, the caller has the role `view` in that namespace, and nothing else."""

    def __init__(self, objects, viewed=""):
        self._objects, self._viewed = objects, viewed

    async def request(self, method, path, body=None, *, query=None, **options):
        namespace, plural, name = _PATH.fullmatch(path).groups()
        if method != "GET" or (not plural and not path.endswith("kueue.x-k8s.io/v1beta2")):
            raise ApiError(404, "not served")
        if not plural:
            return b'{"resources": [{"name": "localqueues"}]}'
        if self._viewed and self._viewed != (name if plural == "namespaces" else namespace):
            raise DeniedError(403, f"{plural} is forbidden: User viewer cannot list resource {plural}")
        found = [
            each
            for each in self._objects
            if plural in (each["kind"].lower() + ending for ending in ("s", "es"))
            and namespace in (None, each["metadata"].get("namespace"))
            and name in (None, each["metadata"].get("name"))
            and _is_selected(each, (query or {}).get("fieldSelector", ""))
            and _is_selected(each["metadata"].get("labels", {}), (query or {}).get("labelSelector", ""), None)
        ]
        if name and not found:
            raise ApiError(404, "not found")
        version = "/".join(path.split("/")[2 : 4 if path.startswith("/apis") else 3])
        return json.dumps(found[0] | {"apiVersion": version} if name else {"items": found}).encode()


def _is_selected(obj, selector, separator="."):
    for absent, key, sign, wanted in re.findall(r"(!?)([^!=,]+)(!?=?)([^,]*)", selector):
        value = obj
        for step in key.split(separator):
            value = (value or {}).get(step)
        if not {"=": value == wanted, "!=": value != wanted, "": (value is None) == bool(absent)}[sign]:
            return False
    return True
