"""What Kueue overlooks in a claim when it chooses a flavor and nodes, so that admitted pods stay Pending."""

from kueue_usher import keys
from kueue_usher.capacity.claims import list_requests
from kueue_usher.decision.accelerators import UNTYPED
from kueue_usher.decision.case import Case
from kueue_usher.decision.queues import Plan
from kueue_usher.decision.report import CLEAN, Report, warn
from kueue_usher.text import quote


def check_placed_claims(case: Case, plan: Plan) -> Report:
    for pod_set, pods in zip(case.workload.pod_sets, plan.pods, strict=True):
        if not (pods.demand.has_claims and pods.uses_accelerator):
            continue
        if pods.demand.topology is not None:
            text = (
                "Kueue places these pods on a topology without counting their claims, so it may pick nodes "
                "with no free device; request the pod's share of a node's cpu, or use no topology"
            )
            return warn("ClaimMiscounted", text)
        is_open = pods.accelerators == UNTYPED or len(pods.accelerators) > 1
        for name, request in list_requests(case.view, case.namespace, pod_set.spec) if is_open else ():
            asked = request.exactly or request
            if asked.selectors and asked.device_class_name in case.policy.catalog.device_classes:
                text = (
                    f"Kueue chooses an accelerator without regard to the selectors of ResourceClaimTemplate "
                    f"{quote(name)}; name the one that they mean with {keys.PREFIX}accelerator"
                )
                return warn("AcceleratorAmbiguous", text)
    return CLEAN
