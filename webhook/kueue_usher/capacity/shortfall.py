"""Why a ClusterQueue could not supply a workload's needs even if nothing else were running."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from kueue_usher.capacity.assignment import assign_in_order, may_be_assigned, sum_amounts
from kueue_usher.capacity.demand import Finding, Reason
from kueue_usher.capacity.needs import Need, Needs
from kueue_usher.capacity.quota import FlavorResource, Member
from kueue_usher.objects.quantity import format_quantity
from kueue_usher.text import list_names, quote

MAX_EXPLAINED = 3
_ASK_FOR_LESS = "ask for less, or ask an admin to raise the quota"


@dataclass(frozen=True, slots=True)
class Supply:
    queue: str  # The LocalQueue, which is the name that users know.
    member: Member
    open_top: bool = False

    def find_shortfall(self, needs: Needs) -> Finding | None:
        if needs.uncovered:
            names = list_names(quote(name) for name in needs.uncovered)
            return Finding(
                Reason.RESOURCE_NOT_COVERED,
                f"this run requests {names}, which queue {quote(self.queue)} does not cover; "
                f"drop the request, or ask an admin to add it to ClusterQueue {quote(self.member.name)}",
            )
        for need in needs.parts:
            if assign_in_order([need], self._fits) is None:
                return self._explain_one(need)
        for group in dict.fromkeys(need.group for need in needs.parts):
            rivals = [need for need in needs.parts if need.group == group]
            if assign_in_order(rivals, self._fits) is None and (finding := self._check_together(rivals)):
                return finding
        if any(count > 1 for count in needs.topology_flavors):
            return Finding(
                Reason.NO_MATCHING_FLAVOR,
                "pods on a topology must get all their resources from one flavor, but queue "
                f"{quote(self.queue)} splits them; ask an admin to cover them in one resource group",
            )
        if 0 in needs.topology_flavors:
            return Finding(
                Reason.NO_MATCHING_FLAVOR,
                f"pods that request nothing get no topology in queue {quote(self.queue)}; request some cpu",
                certain=False,  # A LimitRange may do that for them.
            )
        return None

    def _fits(self, pair: FlavorResource, amount: int) -> bool:
        return self.member.can_ever_take(pair, amount, open_top=self.open_top)

    def _measure(self, flavor: str, resource: str) -> int:
        return self.member.measure_room((flavor, resource), {}, open_top=self.open_top)

    def _find_scarcest(self, need: Need, flavor: str) -> tuple[Fraction, str]:
        """Return the resource of which the flavor has the smallest part of the need, after that part."""
        return min(
            (Fraction(self._measure(flavor, name), amount), name) for name, amount in need.amounts.items()
        )

    def _explain_one(self, need: Need) -> Finding:
        nearest = max(need.flavors, key=lambda flavor: self._find_scarcest(need, flavor)[0], default=None)
        stocked = [flavor for flavor in need.mismatches if self._find_scarcest(need, flavor)[0]]
        # A CPU flavor matches most GPU pods, and has no GPUs. The news is why the GPU flavors do not match.
        if nearest is None or (stocked and not self._find_scarcest(need, nearest)[0]):
            flavors = stocked or list(need.mismatches)
            causes = [f"{flavor} {need.mismatches[flavor]}" for flavor in flavors[:MAX_EXPLAINED]]
            if len(flavors) > MAX_EXPLAINED:
                causes.append(f"and {len(flavors) - MAX_EXPLAINED} more")
            return Finding(
                Reason.NO_MATCHING_FLAVOR,
                f"no flavor of queue {quote(self.queue)} suits these pods ({'; '.join(causes)}); "
                "change the pods to match one, or use another queue",
            )
        _, resource = self._find_scarcest(need, nearest)
        return self._report_excess([need], resource, [nearest])

    def _check_together(self, needs: Sequence[Need]) -> Finding | None:
        totals = sum_amounts(needs)
        for resource, total in totals.items():
            flavors = {flavor for need in needs if resource in need.amounts for flavor in need.flavors}
            room = {flavor: self._measure(flavor, resource) for flavor in flavors}
            if total > sum(room.values()):
                return self._report_excess(needs, resource, [flavor for flavor in room if room[flavor]])
        if may_be_assigned(needs, self._fits):
            return None
        amounts = ", ".join(f"{format_quantity(total, name)} {name}" for name, total in totals.items())
        return Finding(
            Reason.EXCEEDS_QUOTA,
            f"this run needs {amounts} in {len(needs)} pod sets, each on one flavor, and the flavors of "
            f"queue {quote(self.queue)} can never hold them all at once; {_ASK_FOR_LESS}",
        )

    def _report_excess(self, needs: Sequence[Need], resource: str, flavors: list[str]) -> Finding:
        terms = [
            f"{count} pod{'s' * (count != 1)} x {format_quantity(charge[resource], resource)}"
            for need in needs
            for count, charge in need.per_pod
            if resource in charge
        ]
        working = " + ".join(terms) if len(terms) <= MAX_EXPLAINED else f"in {len(terms)} pod sets"
        total = format_quantity(sum_amounts(needs)[resource], resource)
        most = format_quantity(sum(self._measure(flavor, resource) for flavor in flavors), resource)
        return Finding(
            Reason.EXCEEDS_QUOTA,
            f"this run needs {total} {resource} ({working}), but queue {quote(self.queue)} "
            f"can never give more than {most} on {list_names(flavors)}; {_ASK_FOR_LESS}",
        )
