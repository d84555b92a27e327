"""Live reads for a workload that has claims: their templates, and whether this Kueue counts them."""

import time
from contextlib import suppress

from msgspec import field

from kueue_usher import keys
from kueue_usher.kube.api import Api, ApiError, Resource
from kueue_usher.objects.devices import RESOURCE_GROUP, DeviceFacts, ResourceClaimTemplate
from kueue_usher.objects.meta import Model

VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")  # Those of Kubernetes 1.34, and back to 1.31.
WORKLOAD_CRD = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions").path(
    name=f"workloads.{keys.KUEUE_GROUP}"
)
RELEASE_SECONDS = 60
POD_SETS_BEFORE_0_18 = 8


class _Schema(Model, frozen=True):
    max_items: int | None = None
    properties: "_Properties | None" = None


class _Properties(Model, frozen=True):
    spec: _Schema | None = None
    pod_sets: _Schema | None = None


class _Validation(Model, rename={"root": "openAPIV3Schema"}, frozen=True):
    root: _Schema = field(default_factory=_Schema)


class _Version(Model, frozen=True):
    schema: _Validation = field(default_factory=_Validation)

    @property
    def max_pod_sets(self) -> int | None:
        top = self.schema.root.properties
        spec = top and top.spec and top.spec.properties
        return spec.pod_sets.max_items if spec and spec.pod_sets else None


class _DefinitionSpec(Model, frozen=True):
    versions: tuple[_Version, ...] = ()


class _Definition(Model, frozen=True):
    spec: _DefinitionSpec = field(default_factory=_DefinitionSpec)


async def is_kueue_recent(api: Api) -> bool:
    """Kueue publishes no version. But 0.18, which began to count claims, also allowed more pod sets."""
    versions = (await api.get(WORKLOAD_CRD, _Definition)).spec.versions
    return any(each.max_pod_sets != POD_SETS_BEFORE_0_18 for each in versions)


class DeviceReader:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._is_recent: bool | None = None
        self._due = 0.0

    async def read(self, namespace: str, names: list[str]) -> DeviceFacts:
        """One list serves all the names. What we may not read is left unknown."""
        if time.monotonic() >= self._due:  # The definition is large, and changes only with Kueue's release.
            with suppress(ApiError):
                self._is_recent = await is_kueue_recent(self._api)
                self._due = time.monotonic() + RELEASE_SECONDS
        facts = DeviceFacts(is_kueue_recent=self._is_recent)
        if not (wanted := [name for name in names if name]):
            return facts
        # A name comes from a review, and the selector has a syntax of its own.
        is_plain = len(wanted) == 1 and not any(each in wanted[0] for each in ",=\\")
        query = {"fieldSelector": f"metadata.name={wanted[0]}"} if is_plain else {}
        for version in VERSIONS:
            resource = Resource(f"{RESOURCE_GROUP}/{version}", "resourceclaimtemplates")
            try:
                listed = await self._api.list(
                    resource.path(namespace), ResourceClaimTemplate, metadata_only=False, timeout=10, **query
                )
            except ApiError as error:
                if error.status == 403:
                    return facts
                if error.status != 404:
                    raise
            else:
                found = {each.metadata.name: each for each in listed.items}
                templates = {f"{namespace}/{name}": found.get(name) for name in wanted}
                return facts._replace(templates=templates, api_version=resource.api_version)
        return facts._replace(api_version="")
