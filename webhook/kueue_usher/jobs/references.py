"""The Secrets, ConfigMaps, claims and runtime that a workload's pods use, which another cluster may lack."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import TRAIN_JOB
from kueue_usher.jobs.trainjob import read_train_job

_KINDS = {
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


def list_references(workload: GenericJob) -> Iterator[tuple[str, str]]:
    """Yield (kind, name) pairs. This decodes the whole object, so ask only when about to send it away."""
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
        if key in _KINDS and (name := value.get("name") or value.get("secretName") or value.get("claimName")):
            yield _KINDS[key], str(name)
        for child, item in value.items():
            yield from _walk(child, item)
