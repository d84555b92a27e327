"""The controller's loops. Each is started once the caches are full, and runs until it is cancelled."""

from collections.abc import Coroutine, Iterator

from prometheus_client import CollectorRegistry

from kueue_usher.kube.api import Api
from kueue_usher.manager.caches import Caches
from kueue_usher.manager.options import ManagerOptions


def list_loops(
    api: Api, caches: Caches, options: ManagerOptions, registry: CollectorRegistry
) -> Iterator[Coroutine[None, None, None]]:
    yield from ()
