"""The Secrets, ConfigMaps and claims that a workload's pods use, which another cluster may lack."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kueue_usher.workloads.job import GenericJob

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
    document = msgspec.json.decode(workload.data)
    for pod_set in workload.pod_sets:
        template = document
        for step in pod_set.path:
            template = template[step]
        yield from (each for each in _walk("", template["spec"]) if each != _EVERYWHERE)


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
