"""Filling a view's inventory from a cluster, as far as we may read it."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from kueue_usher.api.inventory import STOCKS, Inventory
from kueue_usher.api.view import View
from kueue_usher.kube.api import Api, ApiError, Resource
from kueue_usher.kube.watch import OptionalWatch

log = logging.getLogger(__name__)


class InventoryWatches:
    def __init__(self, api: Api, view: View) -> None:
        self._view = view
        self._has_logged = False
        self.watches = {
            stock.plural: OptionalWatch(
                api,
                _locate(kind).path(),
                stock.model,
                reduce=stock.reduce,
                on_put=partial(self._put, kind),
                on_access=partial(self._note_access, kind),
            )
            for kind, stock in STOCKS.items()
        }

    @property
    def is_settled(self) -> bool:
        """Whether each kind has been read, or has failed to be."""
        return all(watch.synced.is_set() or watch.error for watch in self.watches.values())

    def _put(self, kind: str, key: str, reduced: Any) -> None:
        if self._view.inventory.put(kind, key, reduced):
            self._view.derived.clear()

    def _note_access(self, kind: str, is_allowed: bool) -> None:
        known = self._view.inventory.known
        (known.add if is_allowed else known.discard)(kind)
        if not is_allowed and not self._has_logged:
            self._has_logged = True
            log.info(
                "may not read %s, so runs are checked without them; the same goes for any other of %s",
                STOCKS[kind].plural,
                ", ".join(self.watches),
            )


async def read_inventory(api: Api, namespaces: Sequence[str]) -> Inventory:
    """Read it once. A kind that the user may not list is left unknown."""
    inventory = Inventory()
    for kind, stock in STOCKS.items():
        is_local = stock.is_namespaced and kind != "DaemonSet"
        try:
            for namespace in namespaces if is_local else ("",):
                async for page in api.list_pages(_locate(kind).path(namespace), stock.model):
                    for each in page.items:
                        inventory.put(kind, each.key, stock.reduce(each))
            inventory.known.add(kind)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
    return inventory


def _locate(kind: str) -> Resource:
    return Resource(STOCKS[kind].api_version, STOCKS[kind].plural)
