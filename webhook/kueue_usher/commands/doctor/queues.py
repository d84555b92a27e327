"""Checks of the way from a namespace, if it is served, through its LocalQueues to a ClusterQueue."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kueue_usher import keys
from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.view import UnknownError
from kueue_usher.cluster.snapshot import need
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, fault, warning
from kueue_usher.commands.doctor.installation import spell_logs_command
from kueue_usher.commands.sharing import list_sharing_mistakes
from kueue_usher.controllers.localqueues import can_move_busy
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.policy.compiled import ALL, Scope
from kueue_usher.policy.personal import is_personal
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


Queues = dict[str, LocalQueue]  # A namespace's, by name.


def check_local_queues(facts: Checkup) -> Iterator[Diagnosis]:
    for scope, queues in _list_queues(facts):
        if any(choice.value for choice in facts.list_choices(scope, "enabled")):
            yield from _check_named(facts, scope, queues)
        if not need(facts.policy).is_audited(scope):  # There no LocalQueue is made or moved.
            yield from _check_kept(facts, scope, queues)
        for name, queue in queues.items():
            if queue.spec.is_stopped:
                yield warning(
                    f"LocalQueue {quote(name)} is stopped, so its work waits",
                    "clear its stopPolicy",
                    f"namespace/{scope.namespace.key}",
                )
    yield from (fault(*each) for each in list_sharing_mistakes(facts.view, need(facts.policy)))


def _check_named(facts: Checkup, scope: Scope, queues: Queues) -> Iterator[Diagnosis]:
    policy, subject = need(facts.policy), f"namespace/{scope.namespace.key}"
    names = queues.keys() | policy.list_local_queues(scope)
    choices = [*facts.list_choices(scope, "queue"), *facts.list_choices(scope, "remote_queue")]
    if not choices and keys.DEFAULT_QUEUE not in names:
        yield warning(
            "no queue is set, so work that names none runs unqueued",
            f"set policy.defaults.queue, or annotate the namespace with {keys.PREFIX}queue",
            subject,
        )
    usual = policy.resolve_namespace(scope).values()
    for choice in choices:
        if choice.value not in names:
            # The work that a rule or an accelerator is for may never come to this namespace.
            yield (fault if choice in usual else warning)(
                f"{describe_choice('queue', choice)} is not a LocalQueue{suggest(choice.value, names)}",
                "create it in the namespace, or list it in policy.localQueues",
                subject,
            )


def _check_kept(facts: Checkup, scope: Scope, queues: Queues) -> Iterator[Diagnosis]:
    subject = f"namespace/{scope.namespace.key}"
    for name, target in need(facts.policy).list_local_queues(scope).items():
        if not (queue := queues.get(name)):
            yield fault(
                f"the policy calls for LocalQueue {quote(name)}, but the replicas have not made it",
                f"see why: {spell_logs_command(facts)}",
                subject,
            )
        elif queue.spec.cluster_queue != target:
            stray = (
                f"LocalQueue {quote(name)} leads to ClusterQueue {quote(queue.spec.cluster_queue)}, "
                f"where the policy says {quote(target)}"
            )
            if queue.is_ours:
                cause, fix = _explain_stay(facts, queue, target)
                yield fault(f"{stray}, and is waiting to move{cause}", fix, subject)
            else:
                fix = "kueue-usher did not make it and leaves it alone: delete it once it is empty"
                yield warning(stray, fix, subject)


def _explain_stay(facts: Checkup, queue: LocalQueue, target: str) -> tuple[str, str]:
    fix = "it moves once it is empty: let its workloads finish, or delete them"
    blocker = None if isinstance(facts.blockers, UnknownError) else facts.blockers.get(queue.key, "")
    cause = f" while {blocker}" if blocker else ""
    if queue.spec.is_stopped:
        return cause, f"clear its stopPolicy, which starts its work; {fix}"
    if blocker == "" or can_move_busy(facts.view, queue, target):
        logs = spell_logs_command(facts)
        return "", f"no work is in its way, so it moves within seconds; if not, see why: {logs}"
    return cause, fix


def check_default_queue(facts: Checkup) -> Iterator[Diagnosis]:
    for scope, queues in _list_queues(facts):
        if keys.DEFAULT_QUEUE in queues:
            named = facts.list_choices(scope, "queue")
            is_meant = not named or any(choice.value == keys.DEFAULT_QUEUE for choice in named)
            yield (warning if is_meant else fault)(
                f"Kueue puts all unlabelled work in the LocalQueue {quote(keys.DEFAULT_QUEUE)}, "
                "Deployments and work that has opted out included",
                "replace it with a LocalQueue of another name, and set that as the queue",
                f"namespace/{scope.namespace.key}",
            )


def check_cluster_queues(facts: Checkup) -> Iterator[Diagnosis]:
    """Judge only the ClusterQueues that opted-in namespaces lead to, and the retired ones."""
    view, policy = facts.need_view("ClusterQueue"), need(facts.policy)
    used = set()
    for scope, queues in _list_queues(facts):
        namespace = scope.namespace
        targets = policy.list_local_queues(scope) | {
            name: each.spec.cluster_queue for name, each in queues.items()
        }
        for name, target in targets.items():
            way = f"LocalQueue {quote(name)} leads to ClusterQueue {quote(target)}"
            if not (queue := view.cluster_queues.get(target)):
                yield fault(
                    f"{way}, which does not exist{suggest(target, view.cluster_queues)}",
                    f"add it to kueue.clusterQueues, or use one of: {list_names(view.cluster_queues)}",
                    f"namespace/{namespace.key}",
                )
                continue
            if queue.is_retired:
                yield fault(
                    f"{way}, which is retired, so its waiting work never starts",
                    "send the namespace to another ClusterQueue, or delete the LocalQueue",
                    f"namespace/{namespace.key}",
                )
                continue
            used.add(target)
            selector = queue.spec.namespace_selector
            if selector is None or not selector.matches(namespace.metadata.labels):
                # A namespace may get an entry of `localQueues` for which it has no use.
                is_named = any(choice.value == name for choice in facts.list_choices(scope, "queue"))
                yield (fault if is_named else warning)(
                    f"{way}, which does not admit the namespace",
                    "change the ClusterQueue's namespaceSelector: {} admits all, and an absent one none",
                    f"namespace/{namespace.key}",
                )
    for name in sorted(used):
        queue, subject = view.cluster_queues[name], f"clusterqueue/{name}"
        if queue.spec.is_stopped:
            yield warning("a ClusterQueue is stopped, so its work waits", "clear its stopPolicy", subject)
        elif condition := queue.status.inactive:
            yield fault(
                f"Kueue says that a ClusterQueue is inactive: {condition.message or condition.reason}",
                "create or repair what it names, or remove that from the ClusterQueue",
                subject,
            )
    yield from _check_retired(facts)


def _check_retired(facts: Checkup) -> Iterator[Diagnosis]:
    """Kueue's finalizer keeps a ClusterQueue for any admitted Workload, even one that will never end."""
    retired = {name for name, queue in facts.view.cluster_queues.items() if queue.is_retired}
    for each in facts.list_unfinished() if retired else ():
        admission, has_pods = each.status.admission, any(it.count for it in each.spec.pod_sets)
        if admission and admission.cluster_queue in retired and not has_pods:
            owner = find_topmost(each)
            yield warning(
                f"retired ClusterQueue {quote(admission.cluster_queue)} cannot be deleted while it holds "
                "a run that has no pods, such as a cancelled Metaflow step",
                "delete that run",
                f"{owner.kind.lower()}/{owner.name} -n {each.metadata.namespace}",
            )


def _list_queues(facts: Checkup) -> list[tuple[Scope, Queues]]:
    queues: defaultdict[str, Queues] = defaultdict(dict)
    for queue in facts.need_view("Namespace", "LocalQueue").local_queues.values():
        if not is_personal(queue.metadata.name):  # Those follow the one that they stand behind.
            queues[queue.metadata.namespace][queue.metadata.name] = queue
    return [(scope, queues[scope.namespace.key]) for scope in facts.list_opted_in()]
