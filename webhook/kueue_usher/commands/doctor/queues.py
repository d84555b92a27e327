"""Checks of the way from a namespace, if it is served, through its LocalQueues to a ClusterQueue."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from kueue_usher import keys
from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.view import UnknownError
from kueue_usher.cluster.snapshot import need
from kueue_usher.commands.doctor.facts import (
    Checkup,
    Diagnosis,
    Findings,
    fault,
    in_each_namespace,
    spell_subject,
    warning,
)
from kueue_usher.commands.sharing import list_sharing_mistakes
from kueue_usher.controllers.localqueues import can_move_busy
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.policy.compiled import ALL, Scope
from kueue_usher.policy.settings import Choice
from kueue_usher.scheduler.usage import find_cluster_queue, holds_quota
from kueue_usher.text import list_names, offer_names, quote, suggest


def describe_namespaces(facts: Checkup) -> str:
    return f"opted in: {list_names(scope.namespace.key for scope in facts.list_opted_in())}"


def check_namespaces(facts: Checkup) -> Findings:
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
        if not scope.selected and label != "false":
            yield warning(
                f"a namespace has {keys.MANAGED_LABEL}={label}, but the policy does not select it",
                f"unless it is kube-system, Kueue's or the release's, which are never served: {fix}",
                f"namespace/{scope.namespace.key}",
            )
    yield from _check_annotations(facts)
    # The replicas follow an edit of the ConfigMap, but only Helm changes the webhook's selector.
    for entry, scope in product(facts.need_our_webhooks().webhooks, facts.list_opted_in()):
        if not entry.namespace_selector.matches(scope.namespace.metadata.labels):
            yield fault(
                "the policy selects a namespace for which the API server does not call the webhook",
                "set policy.namespaceSelector with `helm upgrade`, which changes both",
                f"namespace/{scope.namespace.key}",
            )


@in_each_namespace
def _check_annotations(facts: Checkup, scope: Scope) -> Findings:
    fix = "correct the annotation, or remove it"
    yield from (fault(each.value, fix) for each in scope.overrides.invalid.values())
    yield from (warning(text, fix) for text in scope.overrides.ignored)
    catalog, asked = need(facts.policy).catalog, scope.overrides.layer.get("accelerator")
    if asked and len(catalog.find(asked.value)) != 1:
        text = f"{asked.describe('accelerator')} does not name one entry of the policy"
        yield fault(text, f"use one of: {list_names(catalog.entries)}")


def check_priorities(facts: Checkup) -> Findings:
    classes = facts.need_view("WorkloadPriorityClass").priority_classes
    for choice, subjects in list_named(facts, "priority"):
        if choice.value not in classes:
            yield fault(
                f"{choice.describe('priority')} is not a WorkloadPriorityClass"
                + suggest(choice.value, classes),
                f"add it to kueue.priorityClasses{offer_names(classes)}",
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


def check_local_queues(facts: Checkup) -> Findings:
    yield from _check_named(facts)
    yield from _check_kept(facts)
    yield from (fault(*each) for each in list_sharing_mistakes(facts.view, need(facts.policy)))


@in_each_namespace
def _check_named(facts: Checkup, scope: Scope) -> Findings:
    policy, queues = need(facts.policy), facts.queues[scope.namespace.key]
    for name in (name for name, each in queues.items() if each.spec.is_stopped):
        yield warning(f"LocalQueue {quote(name)} is stopped, so its work waits", "clear its stopPolicy")
    if not any(choice.value for choice in facts.list_choices(scope, "enabled")):
        return
    names = queues.keys() | policy.list_local_queues(scope)
    choices = [*facts.list_choices(scope, "queue"), *facts.list_choices(scope, "remote_queue")]
    if not choices and keys.DEFAULT_QUEUE not in names:
        fix = f"set policy.defaults.queue, or annotate the namespace with {keys.PREFIX}queue"
        yield warning("no queue is set, so work that names none runs unqueued", fix)
    for choice in (each for each in choices if each.value not in names):
        # The work that a rule or an accelerator is for may never come to this namespace.
        yield (fault if choice in policy.resolve_namespace(scope).values() else warning)(
            f"{choice.describe('queue')} is not a LocalQueue{suggest(choice.value, names)}",
            "create it in the namespace, or list it in policy.localQueues",
        )


@in_each_namespace
def _check_kept(facts: Checkup, scope: Scope) -> Findings:
    """In an audited namespace no LocalQueue is made or moved, and the check `audit` says what would be."""
    policy = need(facts.policy)
    for name, target in () if policy.is_audited(scope) else policy.list_local_queues(scope).items():
        if not (queue := facts.queues[scope.namespace.key].get(name)):
            text = f"the policy calls for LocalQueue {quote(name)}, but the replicas have not made it"
            yield fault(text, f"see why: {facts.logs_command}")
        elif queue.spec.cluster_queue != target:
            stray = (
                f"LocalQueue {quote(name)} leads to ClusterQueue {quote(queue.spec.cluster_queue)}, "
                f"where the policy says {quote(target)}"
            )
            if queue.is_ours:
                yield _explain_stay(facts, queue, target, f"{stray}, and is waiting to move")
            else:
                fix = "kueue-usher did not make it and leaves it alone: delete it once it is empty"
                yield warning(stray, fix)


def _explain_stay(facts: Checkup, queue: LocalQueue, target: str, text: str) -> Diagnosis:
    fix = "it moves once it is empty: let its workloads finish, or delete them"
    blocker = None if isinstance(facts.blockers, UnknownError) else facts.blockers.get(queue.key, "")
    cause = f" while {blocker}" if blocker else ""
    if queue.spec.is_stopped:
        return fault(text + cause, f"clear its stopPolicy, which starts its work; {fix}")
    if blocker == "" or can_move_busy(facts.view, queue, target):
        fix = f"no work is in its way, so it moves within seconds; if not, see why: {facts.logs_command}"
        return warning(text, fix)
    return fault(text + cause, fix)


@in_each_namespace
def check_default_queue(facts: Checkup, scope: Scope) -> Findings:
    if keys.DEFAULT_QUEUE in facts.queues[scope.namespace.key]:
        named = {choice.value for choice in facts.list_choices(scope, "queue")}
        yield (warning if not named or keys.DEFAULT_QUEUE in named else fault)(
            f"Kueue puts all unlabelled work in the LocalQueue {quote(keys.DEFAULT_QUEUE)}, "
            "Deployments and work that has opted out included",
            "replace it with a LocalQueue of another name, and set that as the queue",
        )


def check_cluster_queues(facts: Checkup) -> Findings:
    """Judge only the ClusterQueues that opted-in namespaces lead to, and the retired ones."""
    queues = facts.need_view("ClusterQueue").cluster_queues
    yield from _check_targets(facts)
    used = {target for scope in facts.list_opted_in() for target in _list_targets(facts, scope).values()}
    for name, queue in sorted(queues.items()):
        subject = f"clusterqueue/{name}"
        if queue.is_retired:
            yield from _check_retired(facts, name)
        elif name in used and queue.spec.is_stopped:
            yield warning("a ClusterQueue is stopped, so its work waits", "clear its stopPolicy", subject)
        elif name in used and (condition := facts.view.find_inactivity(queue)):
            text = f"Kueue says that a ClusterQueue is inactive: {condition.message or condition.reason}"
            yield fault(text, "create or repair what it names, or remove that from the ClusterQueue", subject)


def _list_targets(facts: Checkup, scope: Scope) -> dict[str, str]:
    """Return where each LocalQueue leads, or will once it is made."""
    made = {name: each.spec.cluster_queue for name, each in facts.queues[scope.namespace.key].items()}
    return need(facts.policy).list_local_queues(scope) | made


@in_each_namespace
def _check_targets(facts: Checkup, scope: Scope) -> Findings:
    queues, labels = facts.view.cluster_queues, scope.namespace.metadata.labels
    for name, target in _list_targets(facts, scope).items():
        way = f"LocalQueue {quote(name)} leads to ClusterQueue {quote(target)}"
        if not (queue := queues.get(target)):
            fix = f"add it to kueue.clusterQueues{offer_names(queues)}"
            yield fault(f"{way}, which does not exist{suggest(target, queues)}", fix)
        elif queue.is_retired:
            fix = "send the namespace to another ClusterQueue, or delete the LocalQueue"
            yield fault(f"{way}, which is retired, so its waiting work never starts", fix)
        elif not ((selector := queue.spec.namespace_selector) and selector.matches(labels)):
            # A namespace may get an entry of `localQueues` for which it has no use.
            is_named = any(choice.value == name for choice in facts.list_choices(scope, "queue"))
            fix = "change the ClusterQueue's namespaceSelector: {} admits all, and an absent one none"
            yield (fault if is_named else warning)(f"{way}, which does not admit the namespace", fix)


def _check_retired(facts: Checkup, name: str) -> Findings:
    """Kueue's finalizer keeps a ClusterQueue for any admitted Workload, even one that will never end."""
    for each in filter(holds_quota, need(facts.workloads)):
        if find_cluster_queue(facts.view, each) == name and not each.pod_count:
            yield warning(
                f"retired ClusterQueue {quote(name)} cannot be deleted while it holds "
                "a run that has no pods, such as a cancelled Metaflow step",
                "delete that run",
                spell_subject(find_topmost(each), each.metadata.namespace),
            )
