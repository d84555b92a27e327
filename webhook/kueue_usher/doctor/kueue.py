"""Checks that Kueue is there, and acts on what we label."""

from collections.abc import Iterator

from kueue_usher.doctor.diagnosis import Diagnosis, fault, warning
from kueue_usher.doctor.facts import Facts, UnknownError, need
from kueue_usher.objects.kueue_config import KueueConfig
from kueue_usher.text import list_names
from kueue_usher.workloads.kinds import KINDS


def check_kueue(facts: Facts) -> Iterator[Diagnosis]:
    if not facts.need_view().kueue_version:
        yield fault("Kueue is not installed, so no queue exists", "install it: see https://kueue.sigs.k8s.io")
    elif not facts.list_kueue_webhooks():
        yield warning(
            "Kueue's mutating webhook was not found, and without it labelled pods run unqueued",
            "see that Kueue's controller is installed, and not just its CRDs",
        )


def check_integrations(facts: Facts) -> Iterator[Diagnosis]:
    config, labelled = need_config(facts), need(facts.policy).kinds & need(facts.served_kinds)
    off = [kind for kind in KINDS.values() if kind.name in labelled and not config.integrates(kind.framework)]
    for report, is_optional in ((fault, False), (warning, True)):
        if kinds := [kind for kind in off if kind.integration_is_optional is is_optional]:
            names, frameworks = list_names(each.name for each in kinds), (each.framework for each in kinds)
            yield report(
                f"Kueue's integration is off for {names}, which it never queues",
                f"add {', '.join(frameworks)} to integrations.frameworks in Kueue's "
                "configuration and restart Kueue, or list only the other kinds in webhook.kinds",
            )
    for kind in need(facts.policy).external_kinds.values():
        if kind.name in labelled and not config.integrates(kind.framework):
            yield warning(
                f"Kueue does not know the external kind {kind.name}, so it never queues one",
                f"add {kind.framework} to integrations.externalFrameworks in Kueue's configuration and "
                "restart Kueue, or remove it from webhook.externalKinds",
            )


def check_reach(facts: Facts) -> Iterator[Diagnosis]:
    selector = need_config(facts).managed_jobs_namespace_selector
    for scope in facts.list_opted_in():
        if selector and not selector.matches(scope.namespace.metadata.labels):
            yield fault(
                "Kueue ignores an opted-in namespace, so it admits nothing there",
                "widen managedJobsNamespaceSelector in Kueue's configuration and restart Kueue, or opt out",
                f"namespace/{scope.namespace.key}",
            )


def need_config(facts: Facts) -> KueueConfig:
    kueue, view = need(facts.policy).values.kueue, facts.need_view()
    if not view.kueue_version:
        raise UnknownError("Kueue is not installed")
    if not view.kueue_config:
        raise UnknownError(
            f"cannot read Kueue's ConfigMap {kueue.namespace}/{kueue.config_map}; "
            "check your permissions, and the values kueue.namespace and kueue.configMap"
        )
    return view.kueue_config
