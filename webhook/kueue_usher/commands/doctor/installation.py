"""Checks of the release and of Kueue: their objects, the policy, the webhooks' order, the certificate."""

from datetime import timedelta
from itertools import combinations

from kueue_usher.api.view import UnknownError
from kueue_usher.cluster.release import list_releases
from kueue_usher.cluster.snapshot import InvalidPolicyError, NotInstalledError, known, need
from kueue_usher.commands.doctor.facts import RESTORE, Checkup, Findings, fault, in_each_namespace, warning
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.keys import POLICY_DIGEST_ANNOTATION
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.parse import digest_config_map
from kueue_usher.text import list_names
from kueue_usher_certs.issue import BACKDATE
from kueue_usher_certs.trust import check_trust, read_certificates

NOTICE = timedelta(days=14)
_RENEWALS = {
    "self": "the replicas repair this themselves, so see why they do not: {logs}",
    "cert-manager": "see that cert-manager and cainjector run: kubectl -n {place} describe certificate",
    "secret": "store a valid tls.crt, tls.key and ca.crt for {name} in the Secret",
}


def check_installed(facts: Checkup) -> Findings:
    for release in (bare := known(facts.bare_releases, ())):
        yield fault(f"the policy ConfigMap of {release} is gone", RESTORE)
    if isinstance(facts.config_map, NotInstalledError) and not bare:
        yield fault(
            f"kueue-usher is not installed: {facts.config_map.place} has no policy ConfigMap",
            "install or restore it with `helm upgrade --install`, or say where with --release-namespace",
        )
    elif not isinstance(facts.config_map, UnknownError) and not facts.find_our_webhooks():
        yield fault(f"{facts.release} has no MutatingWebhookConfiguration, so nothing is labelled", RESTORE)
    for (first, one), (second, other) in combinations(list_releases(known(facts.webhooks, ())).items(), 2):
        for name, namespace in facts.need_view("Namespace").namespaces.items():
            if all(each.namespace_selector.matches(namespace.metadata.labels) for each in (one, other)):
                yield fault(
                    f"{first} and {second} both select a namespace, and the first one's policy prevails",
                    "set each one's policy.namespaceSelector so that they do not overlap, or uninstall one",
                    f"namespace/{name}",
                )


def check_policy(facts: Checkup) -> Findings:
    config_map = need(facts.config_map)
    if isinstance(facts.policy, InvalidPolicyError):
        yield fault(
            f"the policy is invalid, so the replicas have at best the last good one: {facts.policy.mistake}",
            "correct the chart's values and run `helm upgrade`",
            f"configmap/{config_map.metadata.name}",
        )
    elif _is_edited(facts):
        yield warning(
            "the policy was edited by hand, and the API server still filters requests by the one before, "
            "so work that only the new one covers may never be reviewed",
            "put the change in the chart's values and run `helm upgrade`",
            f"configmap/{config_map.metadata.name}",
        )


def _is_edited(facts: Checkup) -> bool:
    ours = None if isinstance(facts.webhooks, UnknownError) else facts.find_our_webhooks()
    digest = ours.metadata.annotations.get(POLICY_DIGEST_ANNOTATION) if ours else None
    return digest is not None and digest != digest_config_map(need(facts.config_map).data)


def check_webhook_order(facts: Checkup) -> Findings:
    ours = facts.need_our_webhooks().metadata.name
    for each in facts.list_kueue_webhooks():
        if each.metadata.name < ours:
            yield fault(
                f"Kueue's webhook is called before {ours}, so pods are labelled too late and run past quota",
                "webhooks run in the order of their configurations' names: give Kueue's a later one",
                f"mutatingwebhookconfiguration/{each.metadata.name}",
            )


def check_certificate(facts: Checkup) -> Findings:
    webhooks, (secret, source, pem) = facts.need_our_webhooks().webhooks, need(facts.certificate)
    margin = _measure_margin(pem)
    for entry in webhooks:
        service, bundle = entry.client_config.service, entry.client_config.ca_bundle
        name, subject = f"{service.name}.{service.namespace}.svc", f"secret/{secret}"
        fix = _RENEWALS[source or "self"].format(logs=facts.logs_command, place=service.namespace, name=name)
        problem, expires_at = check_trust(bundle, pem, name, facts.now)
        if problem or not expires_at:
            yield fault(f"the API server cannot trust the webhook: {problem}", fix, subject)
        elif expires_at < facts.now + margin:
            yield fault(f"the certificate expires on {expires_at:%F at %R} UTC, and is overdue", fix, subject)
        elif check_trust(bundle, pem, name, facts.now + margin).problem:
            yield fault("the CA that signed the certificate is about to expire", fix, subject)
        elif source == "secret" and expires_at < facts.now + NOTICE:
            yield warning(f"the certificate expires on {expires_at:%F at %R} UTC", fix, subject)


def _measure_margin(pem: bytes) -> timedelta:
    """Issuers renew with a third of the lifetime left, so half of that is late, however short the life."""
    for leaf in read_certificates(pem):
        lifetime = leaf.not_valid_after_utc - leaf.not_valid_before_utc - BACKDATE
        return max(timedelta(), min(NOTICE, lifetime / 6))
    return timedelta()


def check_kueue(facts: Checkup) -> Findings:
    if not facts.need_view("Namespace").kueue_version:
        yield fault("Kueue is not installed, so no queue exists", "install it: see https://kueue.sigs.k8s.io")
    elif not facts.list_kueue_webhooks():
        yield warning(
            "Kueue's mutating webhook was not found, and without it labelled pods run unqueued",
            "see that Kueue's controller is installed, and not just its CRDs",
        )


def check_integrations(facts: Checkup) -> Findings:
    config, labelled = facts.need_config(), need(facts.policy).kinds & need(facts.served_kinds)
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


@in_each_namespace
def check_reach(facts: Checkup, scope: Scope) -> Findings:
    selector = facts.need_config().managed_jobs_namespace_selector
    if selector and not selector.matches(scope.namespace.metadata.labels):
        yield fault(
            "Kueue ignores an opted-in namespace, so it admits nothing there",
            "widen managedJobsNamespaceSelector in Kueue's configuration and restart Kueue, or opt out",
        )
