"""Fields that few reviews ask about. They are decoded apart, so that the others do not pay."""

from collections.abc import Iterator
from typing import Any

from msgspec import json

from kueue_usher.api.meta import Model
from kueue_usher.api.trainer import JobStep
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import APP_WRAPPER, JOB, JOB_SET, TRAIN_JOB
from kueue_usher.jobs.layout import M, decode_spec
from kueue_usher.jobs.trainjob import read_train_job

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
    """Return None for a field of the wrong type, which the API server goes on to refuse."""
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
    spec = json.decode(workload.data)["spec"]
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
