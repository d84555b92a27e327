"""Whether the nodes could hold a run once Kueue admits it."""

from collections.abc import Sequence

from kueue_usher.capacity import Reason
from kueue_usher.capacity.placement import Run, check_placement
from kueue_usher.decision.case import Case
from kueue_usher.decision.pods import Placed
from kueue_usher.decision.report import Report, report_finding
from kueue_usher.objects.kueue import ClusterQueue
from kueue_usher.workloads.gangs import may_take_turns

# These concern the pods after admission, and say nothing of a run's chances in a queue.
POD_REASONS = frozenset(
    (
        Reason.POD_TOO_LARGE,
        Reason.NO_MATCHING_NODE,
        Reason.GANG_TOO_LARGE,
        Reason.TOPOLOGY_TOO_SMALL,
        Reason.FLAVORS_CONTRADICT,
        Reason.EXCEEDS_RESOURCE_QUOTA,
        Reason.VIOLATES_LIMIT_RANGE,
        Reason.RUNTIME_CLASS_UNUSABLE,
    )
)


def check_nodes(case: Case, queue: ClusterQueue, pods: Sequence[Placed], *, has_fixed_nodes: bool) -> Report:
    """`queue` runs its work on this cluster."""
    view, catalog = case.view, case.policy.catalog
    run = Run(
        [each.demand for each in pods], has_fixed_nodes, has_fixed_nodes and may_take_turns(case.workload)
    )
    finding = view.derive(
        ("nodes", catalog.digest, queue.metadata.name, run),
        lambda: check_placement(view, catalog, queue, run),
    )
    return report_finding(finding)
