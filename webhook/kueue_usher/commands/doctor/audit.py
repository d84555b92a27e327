"""The verdict of audit mode: what is not enforced, and what enforcing would do."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

from kueue_usher import keys
from kueue_usher.admission.answer import AUDIT_PREFIX, WOULD_DENY
from kueue_usher.api.events import Event
from kueue_usher.cluster.snapshot import (
    need,
)
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, warning
from kueue_usher.diagnosis.cause import count_noun
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.settings import Level
from kueue_usher.text import list_names, quote


def check_audit(facts: Checkup) -> Iterator[Diagnosis]:
    scopes = facts.list_opted_in()
    if scopes and all(_list_modes(facts, scope) == {"audit"} for scope in scopes):
        yield warning(
            "nothing is enforced: in audit mode new work gets no queue, and none is denied",
            "once doctor finds nothing else, set mode to enforce in the policy, "
            f"or in a namespace's annotation {keys.MODE_KEY}",
            *(f"namespace/{scope.namespace.key}" for scope in scopes),
        )
    if audited := _list_audited(facts):
        yield from _sum_up_denials(facts, {scope.namespace.key for scope in audited})
        yield from _check_local_queues(facts, audited)


def describe_audit(facts: Checkup) -> str:
    if not (audited := _list_audited(facts)):
        return "nothing is in audit mode"
    names = list_names(scope.namespace.key for scope in audited)
    return f"no would-be denial is on record in {names}, but Events last only about an hour"


def _list_audited(facts: Checkup) -> list[Scope]:
    """Return the namespaces in which some work is audited."""
    return [scope for scope in facts.list_opted_in() if "audit" in _list_modes(facts, scope)]


def _list_modes(facts: Checkup, scope: Scope) -> set[str]:
    """Return the namespace's mode, and those of the rules and accelerators that outrank it."""
    policy = need(facts.policy)
    usual = policy.resolve_namespace(scope)["mode"]
    rules, _ = policy.rules.stack_layers(scope.rules)
    modes = list(takewhile(lambda each: each != usual, (rule["mode"] for rule in rules if "mode" in rule)))
    modes += [each for each in facts.list_choices(scope, "mode") if Level.RULE < each.level < usual.level]
    return {each.value for each in (usual, *modes)}


def _sum_up_denials(facts: Checkup, namespaces: set[str]) -> Iterator[Diagnosis]:
    groups: defaultdict[tuple[str, str], list[Event]] = defaultdict(list)
    for event in sorted(need(facts.audit_events), key=lambda each: each.metadata.creation_timestamp or ""):
        if event.metadata.namespace in namespaces:
            groups[event.metadata.namespace, event.reason].append(event)
    for (namespace, reason), events in sorted(groups.items(), key=lambda each: (-len(each[1]), each[0])):
        last = events[-1]
        yield warning(
            f"enforcing would have denied {count_noun(len(events), 'submission')} in namespace {namespace} "
            f"for {reason}. The last, at {last.metadata.creation_timestamp}: "
            + last.message.removeprefix(AUDIT_PREFIX + WOULD_DENY),
            "do as that says, or change the policy, before you enforce it",
            *(f"{each.involved_object.kind.lower()}/{each.involved_object.name}" for each in events),
        )


def _check_local_queues(facts: Checkup, audited: list[Scope]) -> Iterator[Diagnosis]:
    """An audit moves no LocalQueue, so the check of those passes over its namespaces."""
    policy = need(facts.policy)
    for scope in filter(policy.is_audited, audited):
        for name, target in policy.list_local_queues(scope).items():
            queue = facts.need_view("LocalQueue").local_queues.get(f"{scope.namespace.key}/{name}")
            if queue and queue.spec.cluster_queue != target:
                yield warning(
                    f"enforcing would send work through LocalQueue {quote(name)} to ClusterQueue "
                    f"{quote(queue.spec.cluster_queue)}, where the policy says {quote(target)}",
                    "let its workloads finish first: it moves only when it is empty"
                    if queue.is_ours
                    else "change the policy to agree with it, or delete it once it is empty",
                    f"namespace/{scope.namespace.key}",
                )
