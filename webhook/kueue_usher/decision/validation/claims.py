"""What Kueue would never admit, or would miscount, of a workload's claims on devices."""

from collections.abc import Iterator, Sequence

from kueue_usher import keys
from kueue_usher.api.inventory import CLAIM_TEMPLATE, KUEUE_READS
from kueue_usher.api.pods import PodSpec
from kueue_usher.api.view import Ref
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.placement.accelerators import UNTYPED
from kueue_usher.decision.report import CLEAN, Report, Severity, leave_unchecked, report, warn
from kueue_usher.scheduler.claims import (
    GATE,
    Treatment,
    find_mapping,
    find_treatment,
    find_unsupported,
    list_requests,
)
from kueue_usher.text import quote

_MAPPINGS = "resources.deviceClassMappings in Kueue's configuration"


def doubt_claims(case: Case) -> Report:
    """Ask for the templates. A claim that has none still asks which Kueue this is."""
    specs = _list_claiming(case)
    if not specs:
        return CLEAN
    names = dict.fromkeys(name for spec in specs for name in spec.claim_templates) or [""]
    return Report(doubts=tuple(Ref(CLAIM_TEMPLATE, f"{case.namespace}/{name}") for name in names))


def check_unqueued_claims(draft: Draft) -> Report:
    """What the templates ask for may be just what would have had this workload queued."""
    case = draft.case
    if not case.policy.catalog.device_classes or draft.given.enabled.is_own:
        return CLEAN
    effect = f"so it is not known to ask for an accelerator, and this {case.workload.kind.name} is not queued"
    return doubt_claims(case) + _check_templates(case, _list_claiming(case), effect)


def check_claims(draft: Draft) -> Report:
    case = draft.case
    if not (specs := _list_claiming(case)) or case.view.kueue_version is None:
        return CLEAN
    found, treatment = doubt_claims(case), find_treatment(case.view)
    if treatment is Treatment.IGNORED:
        return found + _check_uncounted(case, specs)
    opt_out = case.offer_opt_out(draft.given.allow_opt_out)
    # One cause is enough, and each message is long.
    if cause := next(_list_causes(case, specs, treatment is Treatment.REJECTED), ""):
        text = f"Kueue would never admit this {case.workload.kind.name}: {cause}{opt_out}"
        if treatment is Treatment.UNKNOWN:
            text += " (not certain: cannot tell whether this Kueue ignores claims, as those before 0.18 do)"
        severity = Severity.WARNING if treatment is Treatment.UNKNOWN else Severity.PROBLEM
        return found + report("ClaimInadmissible", text, severity)
    if case.view.devices.api_version != KUEUE_READS:
        text = f"Kueue reads templates as {KUEUE_READS}, which is not served here; that takes Kubernetes 1.34"
        return found + warn("ClaimInadmissible", text + opt_out)
    found += _check_templates(case, specs, "so its devices are neither checked nor steered")
    return found + _check_classes(case, specs)


def check_placed_claims(draft: Draft) -> Report:
    case = draft.case
    for pod_set, pods in zip(case.workload.pod_sets, draft.plan.pods, strict=True):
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


def _list_claiming(case: Case) -> list[PodSpec]:
    return [each.spec for each in case.workload.pod_sets if each.spec.resource_claims]


def _list_classes(case: Case, specs: Sequence[PodSpec]) -> list[str]:
    return [*dict.fromkeys(name for spec in specs for name in case.count_claims(spec).classes)]


def _list_causes(case: Case, specs: Sequence[PodSpec], is_rejected: bool) -> Iterator[str]:
    """Yield why Kueue would leave the Workload inadmissible, each with the fix."""
    view = case.view
    for spec in specs:
        for claim in spec.resource_claims:
            if is_rejected and (claim.resource_claim_name or claim.resource_claim_template_name):
                yield f"it has resourceClaims, and the feature gate {GATE} is off; ask an admin to turn it on"
            if name := claim.resource_claim_name:
                yield (
                    f"it names ResourceClaim {quote(name)}; "
                    "use a ResourceClaimTemplate, with resourceClaimTemplateName"
                )
        for name, request in list_requests(view, case.namespace, spec):
            if field := find_unsupported(request):
                yield f"ResourceClaimTemplate {quote(name)} uses {field}; ask for a plain count of one class"
    if view.kueue_config and not view.devices.is_config_assumed:
        for name in _list_classes(case, specs):
            if not find_mapping(view, name):
                yield f"DeviceClass {quote(name)} is not mapped; ask an admin to add it to {_MAPPINGS}"


def _check_templates(case: Case, specs: Sequence[PodSpec], effect: str) -> Report:
    """A template may be applied a moment after its workload, and Kueue then admits that."""
    templates = case.view.devices.templates
    for name in (name for spec in specs for name in spec.claim_templates):
        key, subject = f"{case.namespace}/{name}", f"ResourceClaimTemplate {quote(name)}"
        if key in templates and not templates[key]:
            text = f"{subject} does not exist yet, {effect}; create it first, since the pods wait for it"
            return warn("ClaimTemplateUnknown", text)
        if key not in templates and CLAIM_TEMPLATE in case.view.unknown:
            return leave_unchecked(f"the devices of {subject}: it was not given")
        if key not in templates:
            return warn("ClaimTemplateUnknown", f"{subject} cannot be read, {effect}")
    return CLEAN


def _check_classes(case: Case, specs: Sequence[PodSpec]) -> Report:
    found, intended = CLEAN, case.policy.catalog.device_classes
    for name in _list_classes(case, specs):
        mapping = find_mapping(case.view, name)
        if mapping and intended.get(name, mapping.name) != mapping.name:
            text = (
                f"Kueue counts DeviceClass {quote(name)} as {mapping.name}, but its accelerator's quota is "
                f"of {intended[name]}; ask an admin to correct {_MAPPINGS}"
            )
            found += warn("ClaimMiscounted", text)
    return found


def _check_uncounted(case: Case, specs: Sequence[PodSpec]) -> Report:
    for name in _list_classes(case, specs):
        if name in case.policy.catalog.device_classes:
            text = (
                f"this Kueue ignores claims, so the devices of class {quote(name)} are outside the quota; "
                f"ask an admin for Kueue 0.18 or later, with the feature gate {GATE} on"
            )
            return warn("ClaimMiscounted", text)
    return CLEAN
