"""Checks of the release itself: its objects, its policy, its turn among webhooks, and its certificate."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import combinations

from kueue_usher.doctor.diagnosis import Diagnosis, fault, warning
from kueue_usher.doctor.facts import (
    INSTANCE_LABEL,
    AbsentError,
    Facts,
    InvalidPolicyError,
    UnknownError,
    need,
)
from kueue_usher.keys import POLICY_DIGEST_ANNOTATION
from kueue_usher.policy.parse import digest_config_map
from kueue_usher_certs import check_trust
from kueue_usher_certs.issue import BACKDATE
from kueue_usher_certs.trust import read_certificates

NOTICE = timedelta(days=14)
_RENEWALS = {
    "self": "the replicas repair this themselves, so see why they do not: {logs}",
    "cert-manager": "see that cert-manager and cainjector run: kubectl -n {namespace} describe certificate",
    "secret": "store a valid tls.crt, tls.key and ca.crt for {name} in the Secret",
}


def spell_logs_command(facts: Facts) -> str:
    release = need(facts.config_map).metadata
    return f"kubectl -n {release.namespace} logs -l {INSTANCE_LABEL}={release.labels.get(INSTANCE_LABEL)}"


def describe_release(facts: Facts) -> str:
    need(facts.config_map)
    return str(facts.release)


def check_installed(facts: Facts) -> Iterator[Diagnosis]:
    for release in facts.bare_releases:
        yield fault(
            f"the policy ConfigMap of {release} is gone",
            "restore it with `helm upgrade --install`, or with a sync of your GitOps tool",
        )
    if isinstance(facts.config_map, AbsentError) and not facts.bare_releases:
        yield fault(
            f"kueue-usher is not installed: {facts.config_map.place} has no policy ConfigMap",
            "install or restore it with `helm upgrade --install`, or say where with --release-namespace",
        )
    elif not isinstance(facts.config_map, UnknownError) and not facts.find_our_webhooks():
        yield fault(
            f"{describe_release(facts)} has no MutatingWebhookConfiguration, so nothing is labelled",
            "restore it with `helm upgrade`",
        )
    for (first, one), (second, other) in combinations(facts.list_releases().items(), 2):
        for name, namespace in facts.need_view("Namespace").namespaces.items():
            if all(each.namespace_selector.matches(namespace.metadata.labels) for each in (one, other)):
                yield fault(
                    f"{first} and {second} both select a namespace, and the first one's policy prevails",
                    "set each one's policy.namespaceSelector so that they do not overlap, or uninstall one",
                    f"namespace/{name}",
                )


def check_policy(facts: Facts) -> Iterator[Diagnosis]:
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


def _is_edited(facts: Facts) -> bool:
    ours = None if isinstance(facts.webhooks, UnknownError) else facts.find_our_webhooks()
    digest = ours.metadata.annotations.get(POLICY_DIGEST_ANNOTATION) if ours else None
    return digest is not None and digest != digest_config_map(need(facts.config_map).data)


def check_webhook_order(facts: Facts) -> Iterator[Diagnosis]:
    ours = facts.need_our_webhooks().metadata.name
    for each in facts.list_kueue_webhooks():
        if each.metadata.name < ours:
            yield fault(
                f"Kueue's webhook is called before {ours}, so pods are labelled too late and run past quota",
                "webhooks run in the order of their configurations' names: give Kueue's a later one",
                f"mutatingwebhookconfiguration/{each.metadata.name}",
            )


def check_certificate(facts: Facts) -> Iterator[Diagnosis]:
    webhooks, (secret, source, pem) = facts.need_our_webhooks().webhooks, need(facts.certificate)
    margin = _measure_margin(pem)
    for entry in webhooks:
        service, bundle = entry.client_config.service, entry.client_config.ca_bundle
        name, subject = f"{service.name}.{service.namespace}.svc", f"secret/{secret}"
        fix = _RENEWALS.get(source, _RENEWALS["self"]).format(
            logs=spell_logs_command(facts), namespace=service.namespace, name=name
        )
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
