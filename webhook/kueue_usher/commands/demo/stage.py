"""Starts the webhook on loopback, and plays the parts of the API server and of Kueue."""

import base64
import json
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import NamedTuple
from uuid import uuid4

import aiohttp
import msgspec

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.api.meta import Json, convert
from kueue_usher.api.workloads import Workload
from kueue_usher.chart.flavors import name_flavor
from kueue_usher.cluster.files import FileSource
from kueue_usher.cluster.manifests import list_manifests
from kueue_usher.commands.demo.examples import CLUSTER, NAMESPACE, RUNS, Example
from kueue_usher.commands.why.answer import RunAnswer
from kueue_usher.commands.why.answers import Answers
from kueue_usher.commands.why.runs import Run
from kueue_usher.documents import read_documents
from kueue_usher.jobs.job import GenericJob, read_workload
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import parse_values
from kueue_usher.server.metrics import Metrics
from kueue_usher.server.webhook import ReviewServer
from kueue_usher_certs import Paths, ServingContext, issue_standalone

HOST, PATH = "127.0.0.1", "/mutate"

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)  # Fixed, so that the demo always prints the same.
_STARTED = NOW - timedelta(hours=5, minutes=40)


class Submitted(NamedTuple):
    before: Json
    after: Json
    refusal: str


def build_source() -> FileSource:
    values = parse_values(files(__package__).joinpath("values.yaml").read_bytes(), "the demo's values")
    cluster = list_manifests(read_documents(json.dumps(CLUSTER), "the demo's cluster"))
    return FileSource(CompiledPolicy(values), cluster, NAMESPACE)


async def submit_runs(source: FileSource) -> list[tuple[Example, list[Submitted]]]:
    paths = Paths(timedelta())
    paths.observe("", [PATH], datetime.now(UTC))
    webhook = ReviewServer(Reviewer(source), Metrics(), paths)
    ca, certificate, key = issue_standalone([HOST])
    serving = ServingContext()
    serving.load(certificate, key)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=ca.decode()))
    async with (
        webhook.listen(HOST, 0, serving.context) as port,
        aiohttp.ClientSession(
            f"https://{HOST}:{port}", connector=connector, raise_for_status=True
        ) as session,
    ):
        return [(run, [await _submit(session, each, run.user) for each in run.manifests]) for run in RUNS]


async def _submit(session: aiohttp.ClientSession, manifest: Json, user: str) -> Submitted:
    kind = {"group": manifest["apiVersion"].rpartition("/")[0], "kind": manifest["kind"]}
    request = {
        "uid": str(uuid4()),
        "kind": kind,
        "operation": "CREATE",
        "namespace": NAMESPACE,
        "userInfo": {"username": user},
        "object": manifest,
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    async with session.post(PATH, json=review) as reply:
        response = (await reply.json())["response"]
    after = apply_patch(manifest, base64.b64decode(response.get("patch", "")))
    return Submitted(manifest, after, "" if response["allowed"] else response["status"]["message"])


def read_job(manifest: Json) -> GenericJob:
    kind = KINDS[manifest["apiVersion"].rpartition("/")[0], manifest["kind"]]
    return read_workload(kind, msgspec.json.encode(manifest))


async def ask_why(source: FileSource, runs: Sequence[tuple[Example, list[Submitted]]]) -> RunAnswer:
    """Of the runs that use GPUs, the first has them all, and the last is asked about."""
    admitted = [[each.after for each in results] for _, results in runs if not results[0].refusal]
    on_gpus = [
        each for each in admitted if any("nvidia.com/gpu" in it.requests for it in read_job(each[0]).pod_sets)
    ]
    workloads = [_build_workload(source, objects, place) for place, objects in enumerate(on_gpus)]
    answers = Answers(source.take_snapshot(workloads=workloads, now=NOW))
    return await answers.find(Run.of(workloads[-1], on_gpus[-1]))


def _build_workload(source: FileSource, objects: list[Json], place: int) -> Workload:
    job = read_job(objects[0])
    (pods,), labels = job.pod_sets, job.meta.labels
    count, priority = pods.count * len(objects), labels[keys.PRIORITY_LABEL]
    used = {resource: f"{amount * count}m" for resource, amount in pods.requests.items()}
    assignment = {"flavors": dict.fromkeys(used, name_flavor("H100")), "resourceUsage": used}
    held = {
        "admission": {"clusterQueue": "shared", "podSetAssignments": [assignment]},
        "conditions": [{"type": "Admitted", "status": "True", "lastTransitionTime": _STARTED.isoformat()}],
    }
    metadata = {
        "name": job.name,
        "namespace": NAMESPACE,
        "creationTimestamp": (_STARTED + timedelta(hours=place)).isoformat(),
        "annotations": job.meta.annotations,
        "ownerReferences": [{"kind": job.kind.name, "name": job.name}],
    }
    spec = {
        "queueName": labels[keys.QUEUE_LABEL],
        "podSets": [{"count": count, "template": {"spec": pods.find_written_spec(objects[0])}}],
        "priority": source.view.priority_classes[priority].value,
        "priorityClassRef": {"name": priority},
        "maximumExecutionTimeSeconds": int(labels.get(keys.MAX_TIME_LABEL, 0)) or None,
    }
    return convert({"metadata": metadata, "spec": spec, "status": None if place else held}, Workload)
