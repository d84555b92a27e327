"""One shape for an object of any kind, as Kueue has in its GenericJob, so that the rules are written once."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kueue_usher.api.meta import Json, Meta, Model, Owner, decode
from kueue_usher.api.pods import PodSpec, sum_requests
from kueue_usher.api.trainer import JobStep
from kueue_usher.jobs.kinds import APP_WRAPPER, JOB, JOB_SET, POD, SERVING_OWNERS, TRAIN_JOB, Kind
from kueue_usher.jobs.layout import M, Spec, decode_spec
from kueue_usher.jobs.podsets import NO_META, JobPodSet, check_size
from kueue_usher.jobs.submitters import detect_submitters
from kueue_usher.jobs.trainjob import read_train_job
from kueue_usher.memo import Memo

_NO_SPEC = Spec()

_measured = Memo()  # A cluster sees the same few shapes of pod again and again.


class GenericJob(msgspec.Struct, gc=False):
    kind: Kind
    meta: Meta
    spec: Spec
    pod_sets: list[JobPodSet]
    is_pod: bool
    owner: Owner | None  # Its controller.
    serving_owner: str  # Deployment or StatefulSet, for one of their pods.
    submitters: tuple[str, ...]
    data: bytes | msgspec.Raw

    @property
    def name(self) -> str:
        return self.meta.name or self.meta.generate_name

    @property
    def pod_count(self) -> int:
        """Of one of its Workloads."""
        return sum(each.count for each in self.pod_sets)

    @property
    def is_serving(self) -> bool:
        """Whether it is meant to run for ever."""
        return self.kind.is_serving or bool(self.serving_owner)

    @property
    def is_suspended(self) -> bool:
        """A pod is, by Kueue's scheduling gate."""
        return any(each.spec.is_gated for each in self.pod_sets) if self.is_pod else self.spec.suspend

    @property
    def priority_class_name(self) -> str:
        """Kueue takes the object's own, or else the first that a pod set has."""
        names = [self.spec.priority_class, *[each.spec.priority_class_name for each in self.pod_sets]]
        return next(filter(None, names), "")

    def merge_metadata(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the object's labels and annotations, over those of its pod templates."""
        if self.is_pod:
            return self.meta.labels, self.meta.annotations
        labels: dict[str, str] = {}
        annotations: dict[str, str] = {}
        for meta in (*[each.meta for each in reversed(self.pod_sets)], self.meta):
            labels |= meta.labels
            annotations |= meta.annotations
        return labels, annotations


def read_workload(kind: Kind, data: bytes | msgspec.Raw) -> GenericJob:
    """Raise `ValueError`, which names the field or the quantity, for an object that we cannot read."""
    decoded = decode(data, kind.model)
    meta, layout = decoded.metadata or NO_META, kind.layout
    if decoded.spec is None:
        pod_sets, spec = [], _NO_SPEC
    elif layout is None:
        pod_sets, spec = [JobPodSet("pod", (), meta, decoded.spec, 1)], _NO_SPEC
    else:
        spec = layout.read_spec(decoded.spec)
        pod_sets = [
            JobPodSet(name, path, each.metadata or NO_META, each.spec, max(count, 0))
            for name, path, each, count in layout.list_templates(decoded.spec)
            if each and each.spec
        ]
        if kind.adapt:
            pod_sets = kind.adapt(data, pod_sets)
    measure(pod_sets)
    owners = meta.owner_references
    owner = next((each for each in owners if each.controller), None) if owners else None
    serving_owner = SERVING_OWNERS.get(owner.group_kind, "") if owner and kind is POD else ""
    return GenericJob(
        kind, meta, spec, pod_sets, kind is POD, owner, serving_owner, detect_submitters(meta), data
    )


def read_object(kind: Kind, obj: Json) -> GenericJob:
    return read_workload(kind, msgspec.json.encode(obj))


def measure(pod_sets: list[JobPodSet]) -> list[JobPodSet]:
    """Fill in their requests."""
    specs = [each.spec for each in pod_sets]
    for pod_set, requests in zip(pod_sets, _measured.recall(specs, _measure, specs), strict=True):
        pod_set.requests = requests
    return pod_sets


def _measure(specs: list[PodSpec]) -> list[dict[str, int]]:
    check_size(specs)
    return [sum_requests(each) for each in specs]


_REFERENCE_KINDS = {
    "configMap": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "configMapRef": "ConfigMap",
    "imagePullSecrets": "Secret",
    "nodePublishSecretRef": "Secret",
    "persistentVolumeClaim": "PersistentVolumeClaim",
    "secret": "Secret",
    "secretKeyRef": "Secret",
    "secretRef": "Secret",
}
_NAME_FIELDS = {"resourceClaimName": "ResourceClaim", "resourceClaimTemplateName": "ResourceClaimTemplate"}
_EVERYWHERE = ("ConfigMap", "kube-root-ca.crt")


class JobOptions(Model, frozen=True):
    parallelism: int = 1
    completions: int = 1
    completion_mode: str = ""


class _JobSetOptions(Model, frozen=True):
    replicated_jobs: tuple[JobStep, ...] = ()


class _DynamicAllocation(Model, frozen=True):
    enabled: bool = False


class SparkOptions(Model, frozen=True):
    mode: str = "cluster"  # The operator's default.
    spark_conf: dict[str, str] = {}
    dynamic_allocation: _DynamicAllocation = _DynamicAllocation()


def read_options(workload: GenericJob, model: type[M]) -> M | None:
    """Decode fields that few reviews ask about. None: one has a wrong type, which the API server refuses."""
    try:
        return decode_spec(workload.data, model)
    except ValueError:
        return None


def may_take_turns(workload: GenericJob) -> bool:
    """Whether it can finish on nodes that hold only some of its pods at a time."""
    if workload.kind is JOB:
        job = read_options(workload, JobOptions)
        # Pods that each have a rank, and that all start together, are taken to work together.
        return not job or job.completion_mode != "Indexed" or job.completions > job.parallelism
    if workload.kind is JOB_SET:
        jobs = read_options(workload, _JobSetOptions)
        return not jobs or any(each.follows_another for each in jobs.replicated_jobs)
    # An AppWrapper may hold anything, and its components need not work together.
    return workload.kind is APP_WRAPPER or any(each.follows_another for each in workload.pod_sets)


def list_references(workload: GenericJob) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each object that the pods use, and that another cluster may lack."""
    spec = msgspec.json.decode(workload.data)["spec"]
    yield from (each for each in _walk("", spec) if each != _EVERYWHERE)
    if workload.kind is TRAIN_JOB:
        runtime = read_train_job(workload.data).runtime_ref
        yield runtime.kind, runtime.name


def _walk(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _walk(key, item)
    elif key in _NAME_FIELDS and value:
        yield _NAME_FIELDS[key], str(value)
    elif isinstance(value, dict):
        name = value.get("name") or value.get("secretName") or value.get("claimName")
        if name and key in _REFERENCE_KINDS:
            yield _REFERENCE_KINDS[key], str(name)
        for child, item in value.items():
            yield from _walk(child, item)
