"""Dynamic Resource Allocation: the templates from which a pod's claims on devices are made."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import field

from kueue_usher.api.meta import Model, Object

RESOURCE_GROUP = "resource.k8s.io"
CLAIM_TEMPLATE = "ResourceClaimTemplate"
KUEUE_READS = f"{RESOURCE_GROUP}/v1"


class ExactRequest(Model, frozen=True):
    device_class_name: str = ""
    allocation_mode: str = ""
    count: int = 0
    admin_access: bool = False
    selectors: tuple[Model, ...] = ()


class DeviceRequest(ExactRequest, frozen=True):
    """Up to v1beta1, the fields of `exactly` are the request's own."""

    exactly: ExactRequest | None = None
    first_available: tuple[Model, ...] = ()


class DeviceClaim(Model, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()


class ClaimSpec(Model, frozen=True):
    devices: DeviceClaim = field(default_factory=DeviceClaim)


class ClaimTemplateSpec(Model, frozen=True):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class ResourceClaimTemplate(Object, frozen=True):
    spec: ClaimTemplateSpec = field(default_factory=ClaimTemplateSpec)


class DeviceFacts(NamedTuple):
    """Nothing here is watched. It is read for the one review whose workload has claims."""

    # By `Object.key`. None: it does not exist. One that is left out has not been read, or could not be.
    templates: Mapping[str, ResourceClaimTemplate | None] = {}
    api_version: str = KUEUE_READS  # The latest that the cluster serves. Empty: it serves none.
    is_kueue_recent: bool | None = None  # Whether it is 0.18 or later. None: that is not known.
    is_config_assumed: bool = False  # Offline, without Kueue's ConfigMap.
