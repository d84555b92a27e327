"""What a Workload needs and holds, for how long, and its place in line. Amounts are in thousandths.

Under admission fair sharing, LocalQueues take turns: the least recent use for its weight is first.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from kueue_usher.api.kueue import BY_USAGE, ClusterQueue, LocalQueue
from kueue_usher.api.meta import Condition
from kueue_usher.api.pods import PodSpec, sum_requests, unfold_note
from kueue_usher.api.quantity import QuantityError, parse_exact, parse_quantity
from kueue_usher.api.view import View
from kueue_usher.api.workloads import PodSet, TopologyRequest, Workload
from kueue_usher.policy.personal import is_for_priority
from kueue_usher.policy.scalars import parse_duration
from kueue_usher.scheduler.demand import Demand, charge_pod
from kueue_usher.scheduler.needs import Taken
from kueue_usher.scheduler.quota import FlavorResource

_INVALID = re.compile("resources validation failed|satisfy LimitRange|DRA |ResourceClaim|DeviceClass")

# A Workload that is evicted for one of these goes to the back. A preempted one keeps its place.
_TO_THE_BACK = ("PodsReadyTimeout", "AdmissionCheck")


def holds_quota(workload: Workload) -> bool:
    """An evicted Workload holds its quota until its pods have gone. A finished one only keeps the record."""
    return workload.status.admission is not None and not workload.find_condition("Finished")


def is_waiting(workload: Workload) -> bool:
    """Whether it wants quota and has none. It may still be backing off, or in a queue that is stopped."""
    if workload.status.admission or not workload.spec.active or workload.find_condition("Finished"):
        return False
    return read_refusal(workload).reason != "OnHold"


def read_refusal(workload: Workload) -> Condition:
    """Return why Kueue gives it no quota. The reason and the message are empty if Kueue has not said."""
    return workload.find_condition("QuotaReserved", "False") or Condition("QuotaReserved", "Unknown")


def read_since(workload: Workload, condition: str) -> float:
    """Return when this became true of it, in seconds since the epoch, or 0."""
    found = workload.find_condition(condition)
    return found.last_transition_time.timestamp() if found and found.last_transition_time else 0


def is_inadmissible(workload: Workload) -> bool:
    """Whether Kueue has set it aside for a reason other than quota."""
    told = read_refusal(workload)
    return told.reason == "AdmissionGated" or bool(_INVALID.search(told.message))


def find_local_queue(view: View, workload: Workload) -> LocalQueue | None:
    return view.local_queues.get(workload.queue_key)


def find_cluster_queue(view: View, workload: Workload) -> str:
    """Name the ClusterQueue that it holds quota in or waits in, or "" if its LocalQueue is not known."""
    if workload.status.admission:
        return workload.status.admission.cluster_queue
    queue = find_local_queue(view, workload)
    return queue.spec.cluster_queue if queue else ""


def read_held(workload: Workload) -> Taken:
    """Return the quota that it holds, less what its finished pods have given back."""
    held: Taken = {}
    if workload.status.admission and holds_quota(workload):
        remaining = {pod_set.name: count for pod_set, count in _count_pods(workload)}
        for assignment in workload.status.admission.pod_set_assignments:
            left = remaining.get(assignment.name, 0)
            for resource, flavor in assignment.flavors.items():
                amount = parse_quantity(assignment.resource_usage.get(resource, 0))
                if assignment.count and left < assignment.count:
                    amount = amount // assignment.count * left
                if amount:
                    held[flavor, resource] = held.get((flavor, resource), 0) + amount
    return held


def sum_usage(workloads: Iterable[Workload]) -> dict[str, Counter[FlavorResource]]:
    """Return the quota that is held in each ClusterQueue. Kueue frees a deactivated Workload's at once."""
    usage: dict[str, Counter[FlavorResource]] = defaultdict(Counter)
    for workload in workloads:
        if workload.status.admission and workload.spec.active:
            usage[workload.status.admission.cluster_queue].update(read_held(workload))
    return dict(usage)


def list_demands(workload: Workload) -> tuple[Demand, ...]:
    """Return its pod sets as demands, with Kueue's own charges where it has reported them."""
    reported = {each.name: each.resources for each in workload.status.resource_requests}
    demands = []
    for pod_set, count in _count_pods(workload):
        spec = unfold_note(pod_set.template.spec or PodSpec())
        if count and pod_set.name in reported:
            # These are final, as a claim's devices are: no exclusion or transformation may apply again.
            devices = tuple(
                (name, parse_quantity(total) // count) for name, total in reported[pod_set.name].items()
            )
            requests = tuple((name, 0) for name, _ in devices)
        else:
            requests, devices = read_requests(spec), ()
        topology = pod_set.topology_request or TopologyRequest()
        demands.append(
            Demand(
                count,
                requests,
                tuple(spec.node_selector.items()),
                spec.terms,
                spec.tolerations,
                pod_set.min_count,
                topology=topology.level,
                group=topology.pod_set_group_name,
                within=topology.required,
                slices=topology.slices,
                devices=devices,
            )
        )
    return tuple(demands)


def read_requests(spec: PodSpec | None) -> tuple[tuple[str, int], ...]:
    """Return nothing for an amount such as `1e999`, which the API server takes and no sum can."""
    try:
        return tuple(sum_requests(spec or PodSpec()).items())
    except QuantityError:
        return ()


def is_countable(workload: Workload) -> bool:
    """Whether its amounts can be read. Where Kueue has given its own, those of the templates need not be."""
    try:
        read_held(workload)
        list_demands(workload)
        if not (workload.status.admission or workload.status.resource_requests):
            for each in workload.spec.pod_sets:
                sum_requests(each.template.spec or PodSpec())
    except QuantityError:
        return False
    return True


def sum_resources(view: View, workload: Workload) -> Counter[str]:
    """Return what it holds or else what it needs, by resource, whatever the flavor."""
    total: Counter[str] = Counter()
    if holds_quota(workload):
        for (_, resource), amount in read_held(workload).items():
            total[resource] += amount
        return total
    for demand in list_demands(workload):
        charges = charge_pod(demand.requests, view.config.resources, demand.devices)
        total.update({resource: amount * demand.count for resource, amount in charges.items()})
    return +total


def read_time_allowed(workload: Workload) -> int | None:
    """Return the seconds that it may run from its latest or next admission, or None if it has no limit."""
    limit = workload.spec.maximum_execution_time_seconds
    return None if limit is None else max(0, limit - workload.status.seconds_used)


def find_end(workload: Workload) -> datetime | None:
    """Return when Kueue stops it at the latest, or None if it has no limit or its time is not running."""
    admitted, seconds = workload.find_condition("Admitted"), read_time_allowed(workload)
    if seconds is None or not (admitted and admitted.last_transition_time):
        return None
    return admitted.last_transition_time + timedelta(seconds=seconds)


def _count_pods(workload: Workload) -> Iterator[tuple[PodSet, int]]:
    finished = {each.name: each.count for each in workload.status.reclaimable_pods}
    return ((each, max(0, each.count - finished.get(each.name, 0))) for each in workload.spec.pod_sets)


class Rank(NamedTuple):
    """The least is first in line."""

    negated_priority: int
    queued_at: float
    uid: str  # Times are in whole seconds, so ties are common.


def rank(workload: Workload) -> Rank:
    """A Workload that has not been created yet comes last among those of its priority."""
    evicted, created = workload.find_condition("Evicted"), workload.metadata.creation_timestamp
    if evicted and evicted.reason in _TO_THE_BACK and evicted.last_transition_time:
        queued_at = evicted.last_transition_time.timestamp()
    else:
        queued_at = datetime.fromisoformat(created).timestamp() if created else math.inf
    return Rank(-workload.spec.priority, queued_at, workload.metadata.uid)


def find_line(view: View, workload: Workload) -> str:
    """Name the ClusterQueue in whose line it stands, or "". A stopped LocalQueue keeps it out of line."""
    queue = find_local_queue(view, workload)
    return queue.spec.cluster_queue if queue and not queue.spec.is_stopped and is_waiting(workload) else ""


def list_lines(view: View, workloads: Iterable[Workload]) -> dict[str, list[Workload]]:
    """Return the line of each ClusterQueue that has one, from its head."""
    lines: dict[str, list[Workload]] = defaultdict(list)
    for workload in (everyone := [*workloads]):
        if name := find_line(view, workload):
            lines[name].append(workload)
    turns = number_turns(view, everyone)
    return {
        name: sorted(line, key=lambda it: (turns.get(it.key, 0), rank(it))) for name, line in lines.items()
    }


def number_turns(view: View, workloads: Iterable[Workload]) -> dict[str, float]:
    """Where LocalQueues take turns: by each Workload's key, its queue's use now, or once it is the head."""
    fair = {name for name, queue in view.cluster_queues.items() if takes_turns(view, queue)}
    members: dict[str, list[Workload]] = defaultdict(list)
    for workload in workloads if fair else ():
        if (local := find_local_queue(view, workload)) and local.spec.cluster_queue in fair:
            members[local.key].append(workload)
    turns = {}
    for key, own in members.items():
        local = view.local_queues[key]
        use, weight = measure_use(view, local), float(parse_exact(local.spec.fair_sharing.weight))
        written = local.status.fair_sharing.admission_fair_sharing_status.last_update
        for each in own:  # The status is up to a sampling interval old.
            since = (admitted := each.find_condition("Admitted")) and admitted.last_transition_time
            if since and (not written or since >= written):
                use += price_start(view, sum_resources(view, each))
        for each in sorted(own, key=lambda it: (is_waiting(it), rank(it))):
            turns[each.key] = use / weight if weight > 0 else math.inf
            use += price_start(view, sum_resources(view, each)) if is_waiting(each) else 0
    return turns


def takes_turns(view: View, queue: ClusterQueue) -> bool:
    """Where Kueue's configuration cannot be read, the queue's word is taken."""
    config = view.kueue_config
    return queue.spec.admission_scope.admission_mode == BY_USAGE and (not config or config.records_use)


def measure_use(view: View, queue: LocalQueue) -> float:
    """Return its recent use, as Kueue last wrote it down. A resource with no weight counts in full."""
    used = queue.status.fair_sharing.admission_fair_sharing_status.consumed_resources
    return _weigh(view, {name: float(parse_exact(amount)) for name, amount in used.items()})


def price_start(view: View, amounts: Mapping[str, int]) -> float:
    """Return what Kueue adds to the use as it admits these thousandths: that of one sampling interval."""
    config = view.config.admission_fair_sharing
    try:
        interval = parse_duration(config.usage_sampling_interval)
        halvings = interval / parse_duration(config.usage_half_life_time)
    except ValueError:
        return 0
    return float(1 - 0.5**halvings) * _weigh(view, amounts) / 1000


def _weigh(view: View, amounts: Mapping[str, float]) -> float:
    weights = view.config.admission_fair_sharing.resource_weights
    return sum(weights.get(name, 1) * amount for name, amount in amounts.items())


def choose_weight(view: View, name: str, usual_priority: str | None) -> str:
    """Kueue puts use before priority, so each step up in priority makes a queue's use count a millionth.

    The usual priority has the weight of the shared queue, whose work then takes its turn with the rest.
    """
    values = {key: each.value for key, each in view.priority_classes.items()}
    steps = sorted({0, *values.values()})
    own = next((value for key, value in values.items() if is_for_priority(name, key)), 0)
    rank = steps.index(own) - steps.index(values.get(usual_priority or "", 0))
    return f"1e{min(max(6 * rank, -9), 96)}" if rank else "1"  # Kueue reads no less than 1e-9.
