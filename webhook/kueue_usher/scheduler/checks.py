"""Whether a workload can ever start in a queue, how sure we are, and what falls short if not."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, LocalQueue, list_flavor_names
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import View
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.scheduler.demand import Demand, Finding, Reason
from kueue_usher.scheduler.needs import (
    Need,
    Needs,
    assign_in_order,
    list_needs,
    may_be_assigned,
    shrink_fully,
    sum_amounts,
)
from kueue_usher.scheduler.quota import FlavorResource, Member, map_queues
from kueue_usher.scheduler.wording import Wording
from kueue_usher.text import count_noun, list_names, make_printable, quote

# Kueue allows 8 pod sets up to 0.17, 10 in 0.18 and 18 in 0.19. We know only the versions it serves.
POD_SETS_ANY_RELEASE = 8
POD_SETS_LATEST_RELEASE = 18
MAX_CAUSE = 200
MAX_EXPLAINED = 3
_ASK_FOR_LESS = "ask for less, or ask an admin to raise the quota"


def check_queue(
    view: View,
    local_queue: LocalQueue,
    namespace_labels: Mapping[str, str],
    demands: tuple[Demand, ...],
    catalog: Catalog | None = None,
) -> Finding | None:
    """Say why these pod sets would wait in this queue for ever. A certain finding comes before any other."""
    if "ClusterQueue" in view.unknown:
        return None
    name, target = local_queue.metadata.name, local_queue.spec.cluster_queue
    queue = view.cluster_queues.get(target)
    if queue is None:
        return Finding(
            Reason.CLUSTER_QUEUE_MISSING,
            f"queue {quote(name)} points to ClusterQueue {quote(target)}, which does not exist; "
            "use another queue, or ask an admin to create it",
        )
    selector = queue.spec.namespace_selector
    if selector is None or not selector.matches(namespace_labels):
        fix = "change its namespaceSelector" if selector else "give it a namespaceSelector ({} admits all)"
        return Finding(
            Reason.NAMESPACE_NOT_ADMITTED,
            f"queue {quote(name)} points to ClusterQueue {quote(target)}, which does not admit namespace "
            f"{quote(local_queue.metadata.namespace)}; use another queue, or ask an admin to {fix}",
        )
    finding = view.derive(
        ("scheduler.check", name, target, demands, catalog and catalog.digest),
        lambda: _check(view, Supply(name, map_queues(view)[target], Wording(view, catalog), demands), queue),
    )
    if finding and finding.certain:
        return finding
    return _check_state(view, local_queue, queue) or finding


def is_multikueue(view: View, cluster_queue: ClusterQueue) -> bool:
    for name in cluster_queue.spec.check_names:
        check = view.admission_checks.get(name)
        if check and check.spec.controller_name == keys.MULTIKUEUE_CONTROLLER:
            return True
    return False


def _check(view: View, supply: "Supply", queue: ClusterQueue) -> Finding | None:
    count = check_pod_set_count(view, len(supply.demands))
    if count and count.certain:
        return count
    return _check_supply(view, supply, queue) or _check_flavors_exist(view, supply.queue, queue) or count


def check_pod_set_count(view: View, count: int) -> Finding | None:
    most = POD_SETS_LATEST_RELEASE if "v1beta2" in view.kueue_versions else POD_SETS_ANY_RELEASE
    if count <= POD_SETS_ANY_RELEASE:
        return None
    limit = f"at most {most}" if count > most else "8 up to release 0.17, 10 in 0.18 and 18 from 0.19"
    return Finding(
        Reason.TOO_MANY_POD_SETS,
        f"this run has {count} pod sets, and Kueue allows {limit}; merge some, or split the run",
        certain=count > most,
    )


def _check_supply(view: View, supply: "Supply", queue: ClusterQueue) -> Finding | None:
    """Judge on what is likely. To be certain, a finding must also survive the benefit of every doubt."""
    demands = shrink_fully(view, supply.demands)
    finding = supply.find_shortfall(list_needs(view, queue, demands))
    if finding is None or not finding.certain:
        return finding
    if view.kueue_config is None:
        return _doubt(finding, "Kueue's configuration, which cannot be read, may count it differently")
    has_topology = view.is_gate_on("TopologyAwareScheduling")
    least = list_needs(view, queue, [_drop_doubtful(view, each) for each in demands], topology=has_topology)
    proof = supply._replace(open_top="Cohort" in view.unknown).find_shortfall(least)
    return proof if proof and proof.certain else _doubt(finding, _name_doubt(view, demands))


def _drop_doubtful(view: View, demand: Demand) -> Demand:
    """Leave out the requests that Kueue may charge less for, or under another name."""
    config = view.config.resources
    # An extended resource that a DeviceClass backs is charged to the name that its class is mapped to.
    mapped = {each.name for each in config.device_class_mappings}
    sure = {
        name: amount
        for name, amount in demand.requests
        if name not in demand.limit_only and not ("/" in name and mapped - {name})
    }
    doubtful = dict(demand.requests).keys() - sure.keys()
    # With allowances and multipliers, less of an input need not mean less of an output.
    is_entangled = any(
        rule.input in doubtful or (rule.input in sure and rule.multiply_by not in ("", *sure))
        for rule in config.transformations
    )
    if is_entangled or not demand.exact:
        return replace(demand, count=0)
    return replace(demand, requests=tuple(sure.items()))


def _name_doubt(view: View, demands: tuple[Demand, ...]) -> str:
    if any(each.limit_only for each in demands):
        return "where a container has only a limit, a LimitRange may lower what Kueue counts"
    if "Cohort" in view.unknown:
        return "no Cohorts are known, and one may lend more"
    return "Kueue may count it differently"


def _doubt(finding: Finding, why: str) -> Finding:
    return Finding(finding.reason, f"{finding.message} (not certain: {why})", certain=False)


def _check_flavors_exist(view: View, name: str, queue: ClusterQueue) -> Finding | None:
    names = list_flavor_names(queue.resource_groups)
    if "ResourceFlavor" not in view.unknown and (missing := [it for it in names if it not in view.flavors]):
        return _report_inactive(name, queue, f"ResourceFlavor {quote(missing[0])} does not exist")
    return None


def _check_state(view: View, local_queue: LocalQueue, queue: ClusterQueue) -> Finding | None:
    name = local_queue.metadata.name
    if queue.is_retired:
        return Finding(
            Reason.QUEUE_STOPPED,
            f"queue {quote(name)} points to ClusterQueue {quote(queue.key)}, which is retired, so this run "
            "waits until that queue points elsewhere; use another queue, or ask an admin to move it",
            certain=False,
        )
    for kind, each in (("LocalQueue", local_queue), ("ClusterQueue", queue)):
        if each.spec.is_stopped:
            return Finding(
                Reason.QUEUE_STOPPED,
                f"queue {quote(name)} is stopped, so this run waits until an admin clears stopPolicy "
                f"on {kind} {quote(each.metadata.name)}",
                certain=False,
            )
    if condition := view.find_inactivity(queue):
        return _report_inactive(
            name, queue, make_printable(condition.message or condition.reason)[:MAX_CAUSE]
        )
    return None


def _report_inactive(name: str, queue: ClusterQueue, cause: str) -> Finding:
    return Finding(
        Reason.QUEUE_INACTIVE,
        f"queue {quote(name)} is inactive, so this run waits until an admin repairs "
        f"ClusterQueue {quote(queue.metadata.name)}: {cause}",
        certain=False,
    )


class Supply(NamedTuple):
    queue: str  # The LocalQueue, which is the name that users know.
    member: Member
    wording: Wording
    demands: tuple[Demand, ...] = ()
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
            is_crowded = len(rivals) > 1 and assign_in_order(rivals, self._fits) is None
            if is_crowded and (finding := self._check_together(rivals)):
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
        wording, device = self.wording, self.wording.pick_resource(need.amounts)
        if not (nearest and self._find_scarcest(need, nearest)[0]):
            # The pods are steered as they should be, and the queue has none of their accelerator.
            empty = [each for each in need.flavors if wording.identify(each, device).accelerators]
            asked = wording.name_resource(device, demands=self.demands)
            is_absent = asked != device and all(
                wording.name_resource(device, [it]) not in (asked, device) for it in stocked
            )
            if (empty or is_absent) and not any(self._measure(each, device) for each in need.flavors):
                return self._report_excess([need], device, empty)
        # A CPU flavor matches most GPU pods, and has no GPUs. The news is why the GPU flavors do not match.
        if nearest is None or (stocked and not self._find_scarcest(need, nearest)[0]):
            flavors = stocked or list(need.mismatches)
            causes = [
                f"{wording.name_pool(flavor, device)} {need.mismatches[flavor]}"
                for flavor in flavors[:MAX_EXPLAINED]
            ]
            if len(flavors) > MAX_EXPLAINED:
                causes.append(f"and {len(flavors) - MAX_EXPLAINED} more")
            return Finding(
                Reason.NO_MATCHING_FLAVOR,
                f"no flavor of queue {quote(self.queue)} suits these pods ({'; '.join(causes)}); "
                "change the pods to match one, or use another queue",
            )
        _, resource = self._find_scarcest(need, nearest)
        is_spread = sum(self._measure(each, resource) for each in need.flavors) >= need.amounts[resource]
        fix = "a run cannot span pools, so ask for less, or split it into several runs"
        return self._report_excess([need], resource, [nearest], fix if is_spread else _ASK_FOR_LESS)

    def _check_together(self, needs: Sequence[Need]) -> Finding | None:
        totals = sum_amounts(needs)
        for resource, total in totals.items():
            flavors = {flavor for need in needs if resource in need.amounts for flavor in need.flavors}
            room = {flavor: self._measure(flavor, resource) for flavor in flavors}
            if total > sum(room.values()):
                return self._report_excess(needs, resource, [flavor for flavor in room if room[flavor]])
        if may_be_assigned(needs, self._fits):
            return None
        amounts = ", ".join(
            self.wording.describe_amount(n, name, demands=self.demands) for name, n in totals.items()
        )
        return Finding(
            Reason.EXCEEDS_QUOTA,
            f"this run needs {amounts} in {len(needs)} pod sets, each in one pool, and the pools of "
            f"queue {quote(self.queue)} can never hold them all at once; {_ASK_FOR_LESS}",
        )

    def _report_excess(
        self, needs: Sequence[Need], resource: str, flavors: list[str], fix: str = _ASK_FOR_LESS
    ) -> Finding:
        terms = [
            f"{count_noun(count, 'pod')} x {format_quantity(charge[resource], resource)}"
            for need in needs
            for count, charge in need.per_pod
            if resource in charge
        ]
        working = " + ".join(terms) if len(terms) <= MAX_EXPLAINED else f"in {len(terms)} pod sets"
        total = format_quantity(sum_amounts(needs)[resource], resource)
        most = format_quantity(sum(self._measure(flavor, resource) for flavor in flavors), resource)
        name = self.wording.name_resource(resource, flavors, self.demands)
        pools = {self.wording.name_pool(each, resource) for each in flavors}
        limit = f"{most} {name}" if pools <= {name} else f"{most} on {list_names(pools)}"
        if most == "0":
            fix = "ask for something else, use another queue, or ask an admin for that quota"
        return Finding(
            Reason.EXCEEDS_QUOTA,
            f"this run needs {total} {name} ({working}), but queue {quote(self.queue)} "
            f"can never give more than {limit}; {fix}",
        )
