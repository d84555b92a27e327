"""The demo: the webhook on loopback, an example cluster, and what each of a few runs is given there."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import NamedTuple

import aiohttp
import msgspec
from rich.console import Console
from rich.text import Text

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.admission.review import Response, Review
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.answers.answers import Answers
from kueue_usher.answers.rehearsal import build_request
from kueue_usher.answers.runs import Run
from kueue_usher.api.meta import Json, Owner, convert
from kueue_usher.api.workloads import Workload
from kueue_usher.chart.flavors import name_flavor
from kueue_usher.cluster.files import FileSource
from kueue_usher.cluster.manifests import list_manifests
from kueue_usher.commands.printing import print_row
from kueue_usher.commands.why.table import print_answer
from kueue_usher.decision.case import User
from kueue_usher.documents import Document
from kueue_usher.jobs.job import GenericJob, read_object
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import parse_values
from kueue_usher.server.metrics import Metrics
from kueue_usher.server.webhook import ReviewServer
from kueue_usher_certs.issue import issue_standalone
from kueue_usher_certs.paths import Paths
from kueue_usher_certs.serving import ServingContext

NAMESPACE = "research"
_LAUNCH = "pretrain-5f3a"
_NODES = [f"{_LAUNCH}-{role}" for role in ("head", "worker1", "worker2", "worker3")]


class Example(NamedTuple):
    title: str
    manifests: list[Json]
    user: str = "alice"


def _build(api_version: str, kind: str, name: str, spec: Json, **metadata: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def _build_pod_spec(gpus: int) -> Json:
    resources = {"requests": {"cpu": "4"}, "limits": {"nvidia.com/gpu": str(gpus)} if gpus else {}}
    return {"containers": [{"name": "main", "image": "example.com/train", "resources": resources}]}


def _build_job(name: str, pods: int = 1, gpus: int = 0, **metadata: object) -> Json:
    spec = {"parallelism": pods, "template": {"spec": _build_pod_spec(gpus)}}
    return _build("batch/v1", "Job", name, spec, **metadata)


def _build_jobset(name: str, workers: int, gpus: int, **metadata: object) -> Json:
    jobs = [{"name": "worker", "replicas": workers, "template": {"spec": _build_job("", gpus=gpus)["spec"]}}]
    return _build("jobset.x-k8s.io/v1alpha2", "JobSet", name, {"replicatedJobs": jobs}, **metadata)


_SKYPILOT = {keys.SKYPILOT_CLUSTER_LABEL: _LAUNCH}
_H100 = {keys.PREFIX + "accelerator": "h100"}

CLUSTER = [
    _build("v1", "Namespace", NAMESPACE, {}, labels={keys.MANAGED_LABEL: "true"}),
    _build(f"{keys.KUEUE_GROUP}/v1beta2", "LocalQueue", "main", {"clusterQueue": "shared"}),
    *(
        _build("v1", "Service", name, {}, labels=_SKYPILOT, uid=f"7c41e0b{i}")
        for i, name in enumerate(_NODES)
    ),
]
RUNS = [
    Example(
        "A 4-node SkyPilot launch becomes one group",
        [_build("v1", "Pod", name, _build_pod_spec(8), labels=_SKYPILOT) for name in _NODES],
        "bob",
    ),
    Example(
        "A Metaflow step meets an admin's rule",
        [_build_job("etl", annotations={"metaflow/flow_name": "NightlyEtl"})],
    ),
    Example("A JobSet is steered to its GPUs", [_build_jobset("finetune", 2, 8, annotations=_H100)]),
    Example("A user overrides the priority", [_build_job("eval", labels={keys.PREFIX + "priority": "high"})]),
    Example(
        "A mistyped queue is refused, not left waiting",
        [_build_job("typo", labels={keys.QUEUE_LABEL: "mian"})],
    ),
    Example("So is a run that could never fit", [_build_jobset("giant", 8, 8, annotations=_H100)]),
    Example(
        "A run that has to wait is told why, and until when (it is 12:00, and Kueue is simulated)",
        [_build_job("train", 2, 8, labels=_H100)],
        "carol",
    ),
]


HOST, PATH = "127.0.0.1", "/mutate"
WIDTH = 100
NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)  # Fixed, so that the demo always prints the same.
_STARTED = NOW - timedelta(hours=5, minutes=40)


async def run_demo(console: Console) -> None:
    """Of the runs that use GPUs, the first has them all, and the last is asked about."""
    values = parse_values(files(__package__).joinpath("demo.yaml").read_bytes(), "the demo's values")
    cluster = list_manifests([Document("the demo's cluster", CLUSTER, 1)])
    source, on_gpus = FileSource(CompiledPolicy(values), cluster, NAMESPACE), []
    console.width = min(console.width, WIDTH)
    console.print(f"Reviews sent to the real webhook, over HTTPS. Added keys start with {keys.KUEUE_PREFIX}")
    async with _serve(source) as session:
        for run in RUNS:
            responses = [await _submit(session, each, run.user) for each in run.manifests]
            stored = [apply_patch(each, it.patch) for each, it in zip(run.manifests, responses, strict=True)]
            _print_run(console, run, responses[0], stored)
            if responses[0].allowed and "nvidia.com/gpu" in _read_job(stored[0]).pod_sets[0].requests:
                on_gpus.append(stored)
    workloads = [_build_workload(source, objects, place) for place, objects in enumerate(on_gpus)]
    answers = Answers(source.take_snapshot(workloads=workloads, now=NOW))
    why = await answers.find(Run.of(workloads[-1], on_gpus[-1]))
    console.print(Text(f"\n$ kueue-usher why {why.name}", "bold"))
    print_answer(console, why, NOW)


@asynccontextmanager
async def _serve(source: FileSource) -> AsyncIterator[aiohttp.ClientSession]:
    paths, serving = Paths(timedelta()), ServingContext()
    paths.observe("", [PATH], datetime.now(UTC))
    ca, certificate, key = issue_standalone([HOST])
    serving.load(certificate, key)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=ca.decode()))
    async with (
        ReviewServer(Reviewer(source), Metrics(), paths).listen(HOST, 0, serving.context) as port,
        aiohttp.ClientSession(f"https://{HOST}:{port}", connector=connector, raise_for_status=True) as client,
    ):
        yield client


async def _submit(session: aiohttp.ClientSession, manifest: Json, user: str) -> Response:
    request = build_request(_read_job(manifest).kind, NAMESPACE, User(user), manifest, dry_run=False)
    body, headers = msgspec.json.encode(Review(request)), {"Content-Type": "application/json"}
    async with session.post(PATH, data=body, headers=headers) as reply:
        return convert((await reply.json())["response"], Response)


def _read_job(manifest: Json) -> GenericJob:
    return read_object(KINDS[convert(manifest, Owner).group_kind], manifest)


def _build_workload(source: FileSource, objects: list[Json], place: int) -> Workload:
    job = _read_job(objects[0])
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


def _print_run(console: Console, run: Example, response: Response, stored: list[Json]) -> None:
    before, many = list(_list_facts(run.manifests[0])), f"{len(stored)} x " if len(stored) > 1 else ""
    console.print(Text(f"\n{run.title}", "bold"))
    print_row(console, "  before  ", "  ".join([many + stored[0]["kind"], *before]), "dim")
    if response.status:
        print_row(console, "  denied  ", response.status.message, "red")
        return
    # Pods that got the same answer share a row, so a launch that was split would show.
    for facts in dict.fromkeys(tuple(_list_facts(each)) for each in stored):
        added = (each.removeprefix(keys.KUEUE_PREFIX) for each in facts if each not in before)
        print_row(console, "  added   ", "  ".join(added), "green")


def _list_facts(manifest: Json) -> Iterator[str]:
    workload = _read_job(manifest)
    for key, value in (workload.meta.labels | workload.meta.annotations).items():
        if key != keys.DECISION_ANNOTATION:
            yield f"{key}={value}"
    for pod_set in workload.pod_sets:
        yield from (f"nodeSelector:{key}={value}" for key, value in pod_set.spec.node_selector.items())
        yield from (f"toleration:{each.value or 'any-accelerator'}" for each in pod_set.spec.tolerations)
        rules = (rule for term in pod_set.spec.terms for rule in term.match_expressions)
        yield from (f"not:{each.key}={','.join(each.values)}" for each in rules if each.operator == "NotIn")
