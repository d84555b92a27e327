"""What is none of our business, and whose word we take for that."""

from collections import Counter

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.report import CLEAN, Report, Severity, report
from kueue_usher.decision.result import Decision
from kueue_usher.decision.settings.limits import refuse_unqueueing
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.signs import asks_for_review, find_skip_reason
from kueue_usher.policy.settings import Choices, Level
from kueue_usher.text import quote


def skip(case: Case, resolved: Resolved) -> Decision | None:
    """Return the decision on a new object that we have nothing to add to, whatever its settings."""
    kind = case.workload.kind
    if not kind.framework:
        if not must_be_queued(case, resolved):
            return resolved.leave("Kueue cannot queue its kind")
        text = f"Kueue cannot queue a {kind.name}, so its pods would take accelerators outside quota"
        return resolved.leave(found=refuse_unqueueing(resolved.choices, text, "use a Deployment"))
    if kind.is_on_request and not (asks_for_review(case.workload.meta) or must_be_queued(case, resolved)):
        return resolved.leave("it has neither the queue label nor a key of ours")
    if skip_reason := find_skip_reason(case.workload, case.view.kueue_config, is_update=False):
        refusal = check_trust(case, resolved.choices, skip_reason)
        return resolved.leave("" if refusal.problems else skip_reason, refusal)
    if not case.workload.pod_sets and not kind.has_hidden_pods:
        return resolved.leave("it has no pods of its own")
    if earlier := _find_earlier_release(case, resolved):
        return resolved.leave(f"another release of kueue-usher, {earlier}, has labelled it")
    return None


def must_be_queued(case: Case, resolved: Resolved) -> bool:
    """For a server: whether it has accelerators, and may not opt out with them."""
    is_limited = resolved.given["enabled"].value and not case.is_trusted(resolved.choices.allow_opt_out)
    return bool(is_limited and count_devices(case, case.workload))


def count_devices(case: Case, workload: GenericJob) -> Counter[str]:
    """Of one pod of each template. Any claim counts, since what it names can be replaced."""
    is_accelerator = case.policy.catalog.is_accelerator
    devices: Counter[str] = Counter()
    for each in workload.pod_sets:
        devices.update({name: n for name, n in each.requests.items() if is_accelerator(name)})
        devices.update(map(repr, each.spec.resource_claims))
    return +devices


def check_trust(case: Case, choices: Choices, skip_reason: str) -> Report:
    """Refuse a sign that would be a way around the queue."""
    if case.is_trusted(choices.allow_opt_out):
        return CLEAN
    text = (
        f"this {case.workload.kind.name} may escape its queue because {skip_reason}; "
        "with allowOptOut: false only trustedUsers may submit that, so remove it, "
        f"or ask an admin to trust {quote(case.user.username)}"
    )
    return report("UntrustedSign", text, Severity.FORBIDDEN)


def is_enabled(case: Case, choices: Choices) -> bool:
    """Some pods are left out by default, where that is safe."""
    if choices.enabled.value or choices.enabled.level is not Level.KIND:
        return bool(choices.enabled.value)
    return not case.is_server(choices.allow_opt_out) if case.workload.serving_owner else needs_queue(case)


def needs_queue(case: Case) -> bool:
    """Whether Kueue would hold this workload back even with no queue, and so for ever."""
    takes_all = case.view.config.manage_jobs_without_queue_name
    return takes_all and case.integrates(case.workload.kind) and is_namespace_managed(case)


def is_namespace_managed(case: Case) -> bool:
    if not (selector := case.view.config.managed_jobs_namespace_selector):
        return True
    labels = case.view.namespaces[case.namespace].metadata.labels
    return selector.matches({keys.NAMESPACE_NAME_LABEL: case.namespace} | labels)


def _find_earlier_release(case: Case, resolved: Resolved) -> str:
    """Name the webhook configuration whose record this is. Anyone can write one, so it must be able to be."""
    meta, kind = case.workload.meta, case.workload.kind
    if keys.DECISION_ANNOTATION not in meta.annotations or not meta.labels.get(keys.QUEUE_LABEL):
        return ""
    labels = resolved.scope.namespace.metadata.labels
    for name, configuration in case.view.earlier_releases.items():
        for entry in configuration.webhooks:
            is_sent = any(kind.resource in rule.resources for rule in entry.rules)
            if is_sent and entry.namespace_selector.matches(labels):
                return name
    return ""
