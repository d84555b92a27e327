"""Checks of which namespaces are served, and of what they and the policy ask for."""

from collections.abc import Iterator
from typing import Any

from kueue_usher import keys
from kueue_usher.cluster.snapshot import need
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, fault, warning
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.rules import ALL
from kueue_usher.policy.settings import Choice
from kueue_usher.text import list_names, quote, suggest


def describe_namespaces(facts: Checkup) -> str:
    return f"opted in: {list_names(scope.namespace.key for scope in facts.list_opted_in())}"


def check_namespaces(facts: Checkup) -> Iterator[Diagnosis]:
    has_selector = need(facts.policy).source.namespace_selector is not None
    fix = (
        "change the namespace's labels, or policy.namespaceSelector, so that they match"
        if has_selector
        else f"kubectl label --overwrite namespace NAME {keys.MANAGED_LABEL}=true"
    )
    if facts.namespace and facts.namespace not in facts.need_view("Namespace").namespaces:
        yield fault(f"there is no namespace {quote(facts.namespace)}", "check --namespace")
    elif not facts.list_opted_in():
        who = f"namespace {facts.namespace} has not" if facts.namespace else "no namespace has"
        yield fault(f"{who} opted in, so nothing is labelled", fix)
    for scope in facts.list_scopes():
        label = scope.namespace.metadata.labels.get(keys.MANAGED_LABEL, "false")
        if scope.selected:
            yield from _check_annotations(facts, scope)
        elif label != "false":
            yield warning(
                f"a namespace has {keys.MANAGED_LABEL}={label}, but the policy does not select it",
                f"unless it is kube-system, Kueue's or the release's, which are never served: {fix}",
                f"namespace/{scope.namespace.key}",
            )
    # The replicas follow an edit of the ConfigMap, but only Helm changes the webhook's selector.
    for entry in facts.need_our_webhooks().webhooks:
        for scope in facts.list_opted_in():
            if not entry.namespace_selector.matches(scope.namespace.metadata.labels):
                yield fault(
                    "the policy selects a namespace for which the API server does not call the webhook",
                    "set policy.namespaceSelector with `helm upgrade`, which changes both",
                    f"namespace/{scope.namespace.key}",
                )


def _check_annotations(facts: Checkup, scope: Scope) -> Iterator[Diagnosis]:
    subject, fix = f"namespace/{scope.namespace.key}", "correct the annotation, or remove it"
    yield from (fault(each.value, fix, subject) for each in scope.overrides.invalid.values())
    yield from (warning(text, fix, subject) for text in scope.overrides.ignored)
    catalog, asked = need(facts.policy).catalog, scope.overrides.layer.get("accelerator")
    if asked and len(catalog.find(asked.value)) != 1:
        yield fault(
            f"{describe_choice('accelerator', asked)} does not name one entry of the policy",
            f"use one of: {list_names(catalog.entries)}",
            subject,
        )


def check_priorities(facts: Checkup) -> Iterator[Diagnosis]:
    classes = facts.need_view("WorkloadPriorityClass").priority_classes
    for choice, subjects in list_named(facts, "priority"):
        if choice.value not in classes:
            yield fault(
                f"{describe_choice('priority', choice)} is not a WorkloadPriorityClass"
                + suggest(choice.value, classes),
                f"add it to kueue.priorityClasses, or use one that exists: {list_names(classes)}",
                *subjects,
            )


def list_named(facts: Checkup, field: str) -> Iterator[tuple[Choice[Any], tuple[str, ...]]]:
    """Yield each value that the policy or a namespace gives a setting, with the namespace that does."""
    policy = need(facts.policy)
    rules, _ = policy.rules.stack_layers(ALL)
    layers = (policy.defaults, *rules, *(entry.layer for entry in policy.catalog.entries.values()))
    yield from ((layer[field], ()) for layer in layers if field in layer)
    for scope in facts.list_opted_in():
        if choice := scope.overrides.layer.get(field):
            yield choice, (f"namespace/{scope.namespace.key}",)


def describe_choice(setting: str, choice: Choice[Any]) -> str:
    return f"{setting} {quote(choice.value)} (from {choice.describe_source()})"
