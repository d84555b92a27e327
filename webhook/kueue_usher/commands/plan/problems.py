"""What an admin should know before installing the values, besides the runs' answers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_view
from functools import partial

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, list_flavor_names
from kueue_usher.api.view import UnknownError
from kueue_usher.chart.flavors import list_node_flavors, spell_labels
from kueue_usher.chart.transition import Hazard, check_transition
from kueue_usher.cluster.dry_runs import try_apply
from kueue_usher.cluster.lists import Loader
from kueue_usher.cluster.snapshot import InvalidPolicyError, known, need
from kueue_usher.commands.plan.outlook import Outlook
from kueue_usher.commands.sharing import list_sharing_mistakes
from kueue_usher.commands.supplies import find_overlaps
from kueue_usher.controllers.localqueues import can_move_busy
from kueue_usher.diagnosis.forecast import list_stopped
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.diagnosis.pools import UNBOUNDED, measure_pools
from kueue_usher.scheduler.usage import find_cluster_queue
from kueue_usher.text import count_noun, list_names

_warn = partial(Hazard, unsafe=False)
_WAIT = "if that work must not be stopped, wait until it has finished"


def list_problems(outlook: Outlook, unreadable: Sequence[str], writes: Sequence[Hazard]) -> list[Hazard]:
    """The unsafe ones come first. `unreadable` are the live objects that no review could read."""
    found = [
        *_check_names(outlook),
        *check_transition(outlook.present.view, outlook.values, outlook.release.name),
        *_check_overlaps(outlook),
        *_check_priorities(outlook),
        *_check_use(outlook),
        *_check_stops(outlook),
        *_check_lines(outlook),
        *_check_nodes(outlook),
        *_check_local_queues(outlook),
        *(_warn("NoFairSharing", "", *each) for each in list_sharing_mistakes(outlook.view, outlook.policy)),
        *_check_unqueued(outlook),
        *(_warn("Unchecked", "", *each) for each in _list_doubts(outlook, unreadable)),
    ]
    if outlook.assumes_all:
        text = "no namespace is opted in yet, so this plan takes all of them to be"
        label = "" if outlook.values.policy.namespace_selector else f" {keys.MANAGED_LABEL}=true"
        found.append(_warn("NoNamespace", "", text, f"name some with --opt-in, or label them{label}"))
    explained = {each.subject for each in found if each.unsafe}
    found += [each for each in writes if each.subject not in explained]
    return sorted(found, key=lambda each: not each.unsafe)


async def try_writes(loader: Loader, outlook: Outlook) -> list[Hazard]:
    """They go without the annotations that the chart's guard reads: `check_transition` has its rules."""
    problems: list[Hazard] = []
    for made in outlook.made if outlook.view.kueue_version else ():
        kind, name = made["kind"], made["metadata"]["name"]
        meta = made["metadata"] | {"labels": spell_labels(outlook.release.name)}
        reply = await loader.attempt(try_apply(loader, made | {"metadata": meta}))
        if isinstance(reply, UnknownError):
            text = "you may not change Kueue's objects, so no dry run of the new ones was made"
            return [*problems, _warn("Unchecked", "", text, "run this as whoever will run Helm")]
        if reply:
            if reply.status == 409:
                reason, fix = "WriteConflicts", "give Helm --force-conflicts, to take that field back"
            else:
                reason, fix = "WriteRejected", "correct the values, or whatever refuses them"
            text = f"the API server would not take {kind} {name}: {reply}"
            problems.append(Hazard(reason, f"{kind.lower()}/{name}", text, fix))
    return problems


def _check_names(outlook: Outlook) -> Iterator[Hazard]:
    present, release, made = outlook.present, outlook.release, outlook.made
    if not present.view.kueue_version:
        text = "Kueue is not installed" + (", so Helm could not make its objects" if made else "")
        yield Hazard("KueueMissing", "", text, "install Kueue first")
    found = [(it["kind"], present.view.table(it["kind"]).get(it["metadata"]["name"])) for it in made]
    if workers := {each.name for each in outlook.values.kueue.remote.workers}:
        found += [("MultiKueueCluster", it) for it in need(present.workers) if it.key in workers]
    for kind, obj in found:
        if obj and not release.owns(obj.metadata):
            yield Hazard(
                "NameTaken",
                f"{kind.lower()}/{obj.key}",
                f"{kind} {obj.key} exists and is not part of release {release.name} in {release.namespace}, "
                "so Helm would refuse to make it",
                "take it out of the values to go on using it as it is, or give the new one another name",
            )


def _check_overlaps(outlook: Outlook) -> Iterator[Hazard]:
    """One that these values make no worse is only a warning, so that it blocks no other change."""
    present, policy, nodes = outlook.present, outlook.policy, known(outlook.present.nodes, ())
    had = {name for name, it in present.view.cluster_queues.items() if outlook.release.owns(it.metadata)}
    ours = had | {each["metadata"]["name"] for each in outlook.made if each["kind"] == "ClusterQueue"}
    before = find_overlaps(present.view, outlook.installed or policy, had, nodes)
    for (subject, resource), supply in sorted(find_overlaps(outlook.view, policy, ours, nodes).items()):
        excess, was = supply.given - supply.allocatable, before.get((subject, resource))
        if excess <= 0:
            continue
        flavors = list_names(flavor for flavor, _ in supply.pools)
        text = f"{subject} gives out {resource} on the same nodes as {flavors}"
        if supply.allocatable:  # Else only labels say that they overlap.
            amount = "any number" if supply.given >= UNBOUNDED else supply.given
            text += f": together the queues could admit {amount}, and the nodes have {supply.allocatable}"
        is_worse = not was or excess > was.given - was.allocatable
        fix = "split the devices between the two, or take kueue.clusterQueues out and keep your own queues"
        yield Hazard("QueueOverlaps", subject, text, fix, unsafe=is_worse and bool(supply.allocatable))


def _check_priorities(outlook: Outlook) -> Iterator[Hazard]:
    present, wanted = outlook.present, outlook.values.kueue.priority_classes
    is_new = wanted.keys() - present.view.priority_classes.keys()
    for each in present.view.priority_classes.values():
        subject, is_owned = f"workloadpriorityclass/{each.key}", outlook.release.owns(each.metadata)
        if is_owned and wanted.get(each.key, each.value) != each.value:
            text = f"priority class {each.key} goes from {each.value} to {wanted[each.key]}"
            yield _warn("PriorityChanged", subject, text, "check whom it then preempts, and gives way to")
        if not is_owned and each.key not in wanted:
            outranked = [f"{name} ({wanted[name]})" for name in is_new if wanted[name] <= each.value]
            if outranked:
                text = f"priority class {each.key} ({each.value}) ranks with or above {list_names(outranked)}"
                fix = "fit kueue.priorityClasses to it, or limit who may use it with allowedPriorities"
                yield _warn("PriorityOverlaps", subject, text, fix)


def _check_use(outlook: Outlook) -> Iterator[Hazard]:
    """A queue that is retired, or that loses a flavor, is `check_transition`'s business."""
    for move in outlook.moves:
        queue = outlook.view.cluster_queues[move.queue]
        has_flavor = move.flavor in list_flavor_names(queue.resource_groups)
        if move.after is None or move.after >= move.in_use or queue.is_retired or not has_flavor:
            continue
        if move.before is None or move.before > move.after:
            quota = outlook.describe(move)
            text = (
                f"ClusterQueue {move.queue} holds {quota.in_use} {quota.name} and would have a quota of "
                f"{quota.after}, so another queue may preempt the rest to get its own share"
            )
            yield _warn("QuotaBelowUse", f"clusterqueue/{move.queue}", text, _WAIT)


def _check_stops(outlook: Outlook) -> Iterator[Hazard]:
    """Kueue acts on new quotas and priorities at once, and gives a class's new value to all that have it."""
    present, classes = outlook.present, outlook.values.kueue.priority_classes
    staying = {
        key: it
        for key, it in present.view.local_queues.items()
        if not can_move_busy(outlook.view, it, outlook.view.local_queues.get(key, it).spec.cluster_queue)
    }
    view = replace_view(outlook.view, local_queues={**outlook.view.local_queues, **staying})
    workloads = []
    for each in need(present.workloads):
        priority = classes.get(each.spec.priority_class, each.spec.priority)
        workloads.append(replace(each, spec=replace(each.spec, priority=priority)))
    anyway = {each.key for each in list_stopped(present.view, need(present.workloads), present.now)}
    stopped = defaultdict(list)
    for each in list_stopped(view, workloads, present.now):
        if each.key not in anyway:
            owner = find_topmost(each)
            name = f"{owner.kind} {each.metadata.namespace}/{owner.name}"
            stopped[find_cluster_queue(view, each)].append(name)
    for queue, names in sorted(stopped.items()):
        text = f"Kueue would stop {count_noun(len(names), 'run')} in ClusterQueue {queue} at once: "
        yield _warn("RunsStopped", f"clusterqueue/{queue}", text + ", ".join(sorted(names)), _WAIT)


def _check_lines(outlook: Outlook) -> Iterator[Hazard]:
    for name, live in sorted(outlook.present.view.cluster_queues.items()):
        if not outlook.release.owns(live.metadata) or outlook.view.cluster_queues[name].is_retired:
            continue
        queue, subject = outlook.view.cluster_queues[name], f"clusterqueue/{name}"
        waiting = f"{count_noun(live.status.pending_workloads, 'run')} in line"
        if queue.spec.is_stopped and not live.spec.is_stopped:
            text = f"ClusterQueue {name} would be on hold and start nothing, with {waiting} now"
            yield _warn("QueueHeld", subject, text, "take stopPolicy out of its spec to release it")
        was, now = _read_order(live, queue), _read_order(queue, live)
        if changed := [key for key in was if was[key] != now[key]]:
            text = f"ClusterQueue {name} would admit its runs in another order, with {waiting} now"
            fix = f"check that you mean to change {list_names(changed)}"
            fix += ", and restart Kueue afterwards, or it keeps the old order" * ("admissionScope" in changed)
            yield _warn("OrderChanged", subject, text, fix)


def _read_order(queue: ClusterQueue, other: ClusterQueue) -> dict[str, object]:
    """Return what decides who goes first, and where. A flavor that the other lacks changes no order."""
    own, common = (list_flavor_names(each.spec.resource_groups) for each in (queue, other))
    return {
        "queueingStrategy": queue.spec.queueing_strategy,
        "admissionScope": queue.spec.admission_scope,
        "preemption": queue.spec.preemption,
        "flavorFungibility": queue.spec.flavor_fungibility,
        "the order of the pools": [name for name in own if name in common],
    }


def _check_nodes(outlook: Outlook) -> Iterator[Hazard]:
    moved = {(each.flavor, each.resource) for each in outlook.moves}
    scaling = {each.name for each in list_node_flavors(outlook.values) if each.autoscales}
    nodes = known(outlook.present.nodes, None)
    for pool in measure_pools(outlook.view, outlook.policy.catalog, (), nodes, None):
        is_fixed = (pool.flavor, pool.resource) in moved and pool.flavor not in scaling
        if is_fixed and pool.allocatable is not None and (pool.quota or 0) > pool.allocatable:
            text = f"{pool.name} would have a quota of {pool.quota}, and its nodes have {pool.allocatable}"
            fix = "check its nodeLabels and its quota, or set autoscales: true if more nodes can come"
            yield _warn("QuotaAboveNodes", f"resourceflavor/{pool.flavor}", text, fix)


def _check_local_queues(outlook: Outlook) -> Iterator[Hazard]:
    present, policy = outlook.present, outlook.policy
    for key, queue in sorted(present.view.local_queues.items()):
        if not (namespace := outlook.view.namespaces.get(queue.metadata.namespace)):
            continue
        now, subject = queue.spec.cluster_queue, f"localqueue/{key}"
        wanted = policy.list_local_queues(policy.scope(namespace)).get(queue.metadata.name, now)
        is_busy = queue.status.pending_workloads or queue.status.reserving_workloads
        if wanted != now and not queue.is_ours:
            text = f"LocalQueue {key} leads to {now} and not to {wanted}, and stays so, since it is not ours"
            fix = "give the new LocalQueue another name, or delete this one once it is empty"
            yield _warn("LocalQueueTaken", subject, text, fix)
        elif wanted != now and is_busy and not can_move_busy(outlook.view, queue, wanted):
            text = f"LocalQueue {key} holds work, and goes on leading to {now} until it is empty"
            fix = f"to send new work to {wanted} at once, give it a LocalQueue of another name"
            yield _warn("LocalQueueBusy", subject, text, fix)


def _check_unqueued(outlook: Outlook) -> Iterator[Hazard]:
    """Once a namespace is enforced, this is `doctor`'s business."""
    present, installed = outlook.present, outlook.installed
    pods: dict[str, list[str]] = defaultdict(list)
    devices: dict[str, Counter[str]] = defaultdict(Counter)
    for pod, counts, standing, _ in present.list_holders(outlook.policy.catalog):
        if standing == "NotQueued":
            pods[pod.metadata.namespace].append(pod.metadata.name)
            devices[pod.metadata.namespace].update(counts)
    for namespace in sorted(pods.keys() & outlook.view.namespaces.keys()):
        is_covered = outlook.policy.enforces(outlook.view, namespace)
        if installed and (installed.enforces(present.view, namespace) or not is_covered):
            continue
        held = ", ".join(f"{count} {resource}" for resource, count in sorted(devices[namespace].items()))
        text = f"pods in {namespace} hold {held} that no quota counts: {list_names(pods[namespace])}"
        cure = "let them end" if is_covered else "enforce in this namespace too"
        fix = f"{cure}, or lower their pools' quotas by that much"
        yield _warn("Unqueued", f"namespace/{namespace}", text, fix)


def _list_doubts(outlook: Outlook, unreadable: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield what could not be checked, and the fix."""
    present = outlook.present
    if unreadable:
        yield f"these cannot be read: {list_names(unreadable)}", "see `kueue-usher explain` of each"
    if present.left_out:
        text = f"these cannot be read, and count for nothing here: {list_names(present.left_out)}"
        yield text, "correct or delete them; the warnings say what is wrong with each"
    if isinstance(present.policy, InvalidPolicyError):
        text = "the installed policy is invalid, so runs are compared with what they have"
        yield f"{text}: {present.policy.mistake}", "installing these values mends it"
    if isinstance(present.nodes, UnknownError):
        yield "you may not list nodes, so nothing was compared with them", "ask for that permission"
    if present.view.kueue_version and not present.view.kueue_config:
        text = "Kueue's configuration cannot be read, so more may be denied than is shown"
        yield text, "check kueue.namespace and kueue.configMap, and that you may read it"
    if any(rule.match.users or rule.match.groups for rule in outlook.values.policy.rules):
        text = "some rules ask who submits a run; we record no groups, and the user only if we queued it"
        yield text, "try those rules with `kueue-usher explain --as USER --as-group GROUP`"
