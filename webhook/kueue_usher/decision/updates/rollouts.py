"""A queued Deployment's or StatefulSet's new template, whose pods Kueue queues with no call to us."""

from msgspec.structs import replace

from kueue_usher.api.pods import Affinity, NodeAffinity, NodeSelector
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import FORMAT_VERSION, NO_POD_EDIT, Edit, Restored, narrow_terms
from kueue_usher.decision.placement.claims import check_claims
from kueue_usher.decision.placement.pods import describe_pods
from kueue_usher.decision.placement.queues import plan_queue
from kueue_usher.decision.report import CLEAN, Report, soften, warn
from kueue_usher.decision.settings.resolve import Resolved, resolve
from kueue_usher.decision.validation.checks import check_placed_claims, check_steering
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.podsets import JobPodSet


def check_rollout(case: Case, old: GenericJob, edit: Edit | None, restored: Restored) -> Report:
    """Warn of what a create would report or steer. A refusal could keep its owner from rolling back."""
    new, edit = case.workload, edit or Edit(FORMAT_VERSION)
    pod_sets = [_restore(each, edit, restored) for each in new.pod_sets]
    if [*map(_describe, pod_sets)] == [*map(_describe, old.pod_sets)]:
        return CLEAN
    meta = replace(new.meta, labels=new.meta.labels | edit.labels)
    case = replace(case, workload=replace(new, meta=meta, pod_sets=pod_sets))
    resolved = resolve(case)
    if not isinstance(resolved, Resolved) or not (queue := resolved.choices.queue):
        return CLEAN
    plan = plan_queue(case, resolved, queue, describe_pods(case, resolved.steerings, 1))
    found = check_claims(case, resolved.choices) + check_placed_claims(case, plan)
    found += check_steering(resolved, plan)
    if not found.problems and any(replace(it.edit, zero_request=False) != NO_POD_EDIT for it in plan.pods):
        text = "pods are steered only at creation, so these new ones may never start"
        found += warn("AcceleratorConflict", f"{text}; create this {new.kind.name} again")
    return soften(found)


def _describe(pods: JobPodSet) -> object:
    requests = {name: amount for name, amount in pods.requests.items() if amount}
    return requests, pods.spec.node_selector, pods.spec.terms, pods.spec.resource_claims


def _restore(pods: JobPodSet, edit: Edit, restored: Restored) -> JobPodSet:
    """Return the template as it will be stored, with what this update gets back."""
    spec, lost = pods.spec, edit.pods.get(pods.name, NO_POD_EDIT)
    kept = {key: value for key, value in spec.node_selector.items() if key not in lost.replaced_selector}
    terms = narrow_terms(lost.terms if lost.replaced_terms else spec.terms, lost.excluded)
    spec = replace(
        spec,
        node_selector=kept | lost.node_selector,
        affinity=spec.affinity if terms == spec.terms else Affinity(NodeAffinity(NodeSelector(terms))),
        tolerations=tuple(restored.get(pods.name, {}).get("tolerations", spec.tolerations)),
    )
    meta = replace(pods.meta, annotations=pods.meta.annotations | lost.annotations)
    return replace(pods, meta=meta, spec=spec)
