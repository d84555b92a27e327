"""Whether a workload can ever start in a queue, and how sure we are."""

from collections.abc import Mapping

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.capacity.demand import Demand, Finding, Reason
from kueue_usher.capacity.needs import list_needs, read_config, shrink_fully
from kueue_usher.capacity.quota import map_queues
from kueue_usher.capacity.shortfall import Supply
from kueue_usher.objects.kueue import ClusterQueue, LocalQueue
from kueue_usher.objects.view import View
from kueue_usher.text import make_printable, quote

# Kueue allows 8 pod sets up to 0.17, 10 in 0.18 and 18 in 0.19. We know only the versions it serves.
POD_SETS_ANY_RELEASE = 8
POD_SETS_LATEST_RELEASE = 18
MAX_CAUSE = 200


def check_queue(
    view: View, local_queue: LocalQueue, namespace_labels: Mapping[str, str], demands: tuple[Demand, ...]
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
        ("capacity.check", name, target, demands), lambda: _check(view, name, queue, demands)
    )
    if finding and finding.certain:
        return finding
    return _check_state(local_queue, queue) or finding


def is_multikueue(view: View, cluster_queue: ClusterQueue) -> bool:
    for name in cluster_queue.spec.check_names:
        check = view.admission_checks.get(name)
        if check and check.spec.controller_name == keys.MULTIKUEUE_CONTROLLER:
            return True
    return False


def _check(view: View, name: str, queue: ClusterQueue, demands: tuple[Demand, ...]) -> Finding | None:
    count = check_pod_set_count(view, len(demands))
    if count and count.certain:
        return count
    return _check_supply(view, name, queue, demands) or _check_flavors_exist(view, name, queue) or count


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


def _check_supply(view: View, name: str, queue: ClusterQueue, demands: tuple[Demand, ...]) -> Finding | None:
    """Judge on what is likely. To be certain, a finding must also survive the benefit of every doubt."""
    config, demands = read_config(view), shrink_fully(view, demands)
    member = map_queues(view)[queue.metadata.name]
    finding = Supply(name, member).find_shortfall(list_needs(view, queue, demands))
    if finding is None or not finding.certain:
        return finding
    if view.kueue_config is None:
        return _doubt(finding, "Kueue's configuration, which cannot be read, may count it differently")
    # Releases that serve only v1beta1 include those in which topologies are off by default.
    has_topology = config.feature_gates.get("TopologyAwareScheduling", "v1beta2" in view.kueue_versions)
    least = list_needs(view, queue, [_drop_doubtful(view, each) for each in demands], topology=has_topology)
    proof = Supply(name, member, open_top="Cohort" in view.unknown).find_shortfall(least)
    return proof if proof and proof.certain else _doubt(finding, _name_doubt(view, demands))


def _drop_doubtful(view: View, demand: Demand) -> Demand:
    """Leave out the requests that Kueue may charge less for, or under another name."""
    config = read_config(view).resources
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
    if "ResourceFlavor" not in view.unknown:
        for group in queue.resource_groups:
            for flavor in group.flavors:
                if flavor.name not in view.flavors:
                    return _report_inactive(
                        name, queue, f"ResourceFlavor {quote(flavor.name)} does not exist"
                    )
    return None


def _check_state(local_queue: LocalQueue, queue: ClusterQueue) -> Finding | None:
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
    if condition := queue.status.inactive:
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
