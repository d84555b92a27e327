"""Quota in its users' words: accelerators and pools, not resources and flavors."""

import re
from collections.abc import Iterable, Sequence

from kueue_usher import keys
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import View
from kueue_usher.chart.flavors import NAME, FlavorIdentity, identify_flavor
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.model import Policy
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import Need
from kueue_usher.text import count_noun

MAX_TERMS = 3
_PLAIN = {"cpu": "CPU nodes", "tas": "accelerator nodes", "remote": "worker clusters"}
_NO_CATALOG = Catalog(Policy())


class Wording:
    """With no catalog, accelerators are named after the labels of their flavors."""

    def __init__(self, view: View, catalog: Catalog | None = None) -> None:
        self._view = view
        self.catalog = catalog or _NO_CATALOG
        self._identities: dict[tuple[str, str], FlavorIdentity] = {}

    def identify(self, flavor: str, resource: str) -> FlavorIdentity:
        if (flavor, resource) not in self._identities:
            known = self._view.flavors.get(flavor)
            labels = known.spec.node_labels if known else {}
            self._identities[flavor, resource] = identify_flavor(self.catalog, flavor, labels, [resource], ())
        return self._identities[flavor, resource]

    def name_resource(
        self, resource: str, flavors: Iterable[str] = (), demands: Sequence[Demand] = ()
    ) -> str:
        """Name the accelerator that the flavors give or the pods were steered to, or else the resource."""
        if not self.catalog.is_accelerator(resource):
            return resource
        names = [name for each in flavors for name in self.identify(each, resource).accelerators]
        steered = (
            it.value for each in demands for it in each.tolerations if it.key == keys.ACCELERATOR_TAINT
        )
        return " or ".join(dict.fromkeys(names or filter(None, steered))) or resource

    def name_pool(self, flavor: str, resource: str = "") -> str:
        """Return such as "H100 spot". An admin's flavor that stands for no accelerator keeps its name."""
        resources = (resource, *(each.resource for each in self.catalog.entries.values()))
        if named := [it for each in resources if (it := self.identify(flavor, each)).accelerators]:
            # Asked of another resource than its own, a flavor goes by its label's value.
            found = max(named, key=lambda it: it.accelerators[0] in self.catalog.entries)
            return f"{' or '.join(found.accelerators)} {found.pool}".strip()
        ours = re.fullmatch(f"{NAME}-(cpu|tas|remote)(-[0-9a-f]{{8}})?", flavor)
        return _PLAIN[ours[1]] if ours else flavor

    def describe_amount(
        self, amount: int, resource: str, flavors: Iterable[str] = (), demands: Sequence[Demand] = ()
    ) -> str:
        return f"{format_quantity(amount, resource)} {self.name_resource(resource, flavors, demands)}"

    def describe_needs(
        self, needs: Sequence[Need], resource: str, flavors: Iterable[str], demands: Sequence[Demand] = ()
    ) -> str:
        """Return such as "16 H100 (2 pods x 8)"."""
        parts = [(count, each[resource]) for it in needs for count, each in it.per_pod if resource in each]
        total = self.describe_amount(sum(count * each for count, each in parts), resource, flavors, demands)
        terms = [f"{count_noun(count, 'pod')} x {format_quantity(each, resource)}" for count, each in parts]
        is_worth_it = len(terms) <= MAX_TERMS and sum(count for count, _ in parts) > 1
        return f"{total} ({' + '.join(terms)})" if is_worth_it else total

    def pick_resource(self, resources: Iterable[str]) -> str:
        """Return the one that people would name first."""
        return min(
            resources, key=lambda it: (not self.catalog.is_accelerator(it), it != "cpu", it), default=""
        )
