"""Whether Kueue is installed, in which API version to read it, and how it is configured."""

import base64
import hashlib
import logging
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.api.inventory import STOCKS
from kueue_usher.api.kueue import CONFIG_KEY, KueueConfig, ManagerPod
from kueue_usher.api.meta import ConfigMap, convert
from kueue_usher.api.trainer import TRAINER_API_VERSION
from kueue_usher.api.view import RUNTIME_KINDS, TABLES
from kueue_usher.documents import InputError, read_document
from kueue_usher.kube.api import NAMESPACES, Api, Resource, list_resources

log = logging.getLogger(__name__)

VERSIONS = ("v1beta2", "v1beta1")
MANAGER_SELECTOR = "control-plane=controller-manager,app.kubernetes.io/name=kueue"
KUEUE_KINDS = tuple(kind for kind in TABLES if kind not in ("Namespace", *RUNTIME_KINDS))


class Served(NamedTuple):
    version: str | None  # The one to read. None: Kueue is not installed.
    versions: tuple[str, ...] = ()


async def discover_kueue(api: Api) -> Served:
    """Prefer the stored version: the other goes through Kueue's conversion webhook, which may be down."""
    hashes = {}
    for version in VERSIONS:
        for resource in await list_resources(api, f"{keys.KUEUE_GROUP}/{version}"):
            if resource.name == TABLES["LocalQueue"].plural:
                hashes[version] = resource.storage_version_hash
    stored = [version for version, digest in hashes.items() if digest == _hash_storage(version)]
    return Served(next(iter(stored or hashes), None), tuple(hashes))


def _hash_storage(version: str) -> str:
    """Discovery names the stored version only by this digest."""
    digest = hashlib.sha256(f"{keys.KUEUE_GROUP}/{version}/LocalQueue".encode()).digest()
    return base64.b64encode(digest[:8]).decode()


def locate_workloads(version: str) -> Resource:
    return Resource(f"{keys.KUEUE_GROUP}/{version}", "workloads")


def locate(kind: str, version: str | None) -> Resource:
    """Return where the API serves one of the view's kinds."""
    if kind in STOCKS:
        return Resource(STOCKS[kind].api_version, STOCKS[kind].plural)
    if kind in RUNTIME_KINDS:
        return Resource(TRAINER_API_VERSION, TABLES[kind].plural)
    return (
        NAMESPACES if kind == "Namespace" else Resource(f"{keys.KUEUE_GROUP}/{version}", TABLES[kind].plural)
    )


def read_kueue_config(
    config_map: ConfigMap | None, managers: Iterable[ManagerPod] = ()
) -> KueueConfig | None:
    if config_map is None or CONFIG_KEY not in config_map.data:
        return None
    try:
        config = convert(read_document(config_map.data[CONFIG_KEY], CONFIG_KEY), KueueConfig)
    except (InputError, msgspec.ValidationError) as error:
        log.warning("cannot read Kueue's configuration, so fewer runs are refused: %s", error)
        return None
    newest = max(managers, key=lambda each: each.metadata.creation_timestamp or "", default=ManagerPod())
    return msgspec.structs.replace(config, feature_gates=config.feature_gates | newest.feature_gates)
