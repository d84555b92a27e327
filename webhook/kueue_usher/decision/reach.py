"""What is out of reach: a kind that Kueue does not queue here, and pod fields that we cannot write."""

from kueue_usher.decision.case import Case
from kueue_usher.decision.escapes import is_queued_by_pods
from kueue_usher.decision.pods import Placed
from kueue_usher.decision.queues import Plan
from kueue_usher.decision.report import CLEAN, Report, report, warn
from kueue_usher.policy.settings import Choices
from kueue_usher.text import quote
from kueue_usher.workloads.podsets import Form, PodSet


def is_let_through(case: Case, choices: Choices) -> bool:
    """Whether to leave it as it is. Its operator may copy our labels to children, which Kueue would hold."""
    kind, config = case.workload.kind, case.view.kueue_config
    is_off = kind.integration_is_optional and config and not config.integrates(kind.framework)
    return bool(is_off and choices.allow_opt_out.value and not is_queued_by_pods(case))


def check_writable(case: Case, plan: Plan) -> Report:
    """Report what the plan counts on, and the object has no field for."""
    found = CLEAN
    for pod_set, placed in zip(case.workload.pod_sets, plan.pods, strict=True):
        if pod_set.form is not Form.TEMPLATE:
            found += _check_edit(case.workload.kind.name, pod_set, placed)
    return found


def _check_edit(kind: str, pod_set: PodSet, placed: Placed) -> Report:
    pods, added, found = f"the {quote(pod_set.name)} pods of this {kind}", placed.edit, CLEAN
    if placed.demand.topology is not None and pod_set.spec.names_no_resource:
        text = f"{pods} request nothing, and Kueue never fits such pods into a topology; give them a request"
        found += report("TopologyUnavailable", text)
    stuck = [*added.replaced_selector] if pod_set.form is not Form.FLAT else []
    if pod_set.form is Form.ELSEWHERE and added.replaced_terms and not added.terms:
        stuck += [each.key for term in added.replaced_terms for each in term.match_expressions]
    if stuck:
        text = f"{pods} select on {quote(stuck[0])}, which no node has and we cannot replace there; remove it"
        found += report("AcceleratorConflict", text)
    elif added.node_selector and pod_set.form is Form.FLAT_WITHOUT_SELECTOR:
        text = f"spec.nodeSelector leaves {pods} no selector of their own, so only their flavor steers them"
        found += warn("AcceleratorConflict", f"{text}; move it to the driver and the executor")
    return found
