"""What an admin should know before installing the values, besides the runs' answers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_view
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, list_flavor_names
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import UnknownError, View
from kueue_usher.chart.flavors import spell_labels
from kueue_usher.chart.transition import Move, check_transition, list_made
from kueue_usher.cluster.dry_runs import try_apply
from kueue_usher.cluster.lists import Loader
from kueue_usher.cluster.release import Release
from kueue_usher.cluster.snapshot import InvalidPolicyError, Snapshot, known, need
from kueue_usher.commands.plan.answers import name_pools
from kueue_usher.commands.plan.report import PlanProblem
from kueue_usher.commands.sharing import list_sharing_mistakes
from kueue_usher.commands.supplies import find_overlaps
from kueue_usher.controllers.localqueues import can_move_busy
from kueue_usher.diagnosis.forecast import list_stopped
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.diagnosis.pools import UNBOUNDED, measure_pools
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.values import Values
from kueue_usher.scheduler.usage import find_cluster_queue
from kueue_usher.text import count_noun, list_names


class Outlook(NamedTuple):
    present: Snapshot
    release: Release
    policy: CompiledPolicy
    view: View  # With the values installed.
    moves: list[Move]
    assumes_all: bool  # Whether every namespace was taken as opted in.
    failed_writes: Sequence[PlanProblem]
    unreadable: Sequence[str]  # Live objects that no review could read.


def list_problems(outlook: Outlook) -> list[PlanProblem]:
    """The unsafe ones come first."""
    checks = (
        _check_names,
        _check_transition,
        _check_overlaps,
        _check_priorities,
        _check_use,
        _check_stops,
        _check_lines,
        _check_nodes,
        _check_local_queues,
        _check_sharing,
        _check_unqueued,
        _list_doubts,
    )
    found = [each for check in checks for each in check(outlook)]
    explained = {each.subject for each in found if each.unsafe}
    found += [each for each in outlook.failed_writes if each.subject not in explained]
    return sorted(found, key=lambda each: not each.unsafe)


async def try_writes(loader: Loader, view: View, values: Values, release: str) -> list[PlanProblem]:
    """They go without the annotations that the chart's guard reads: `check_transition` has its rules."""
    problems: list[PlanProblem] = []
    for made in list_made(view, values, release):
        kind, name = made["kind"], made["metadata"]["name"]
        made["metadata"]["labels"] = spell_labels(release)
        reply = await loader.attempt(try_apply(loader, made))
        if isinstance(reply, UnknownError):
            text = "you may not change Kueue's objects, so no dry run of the new ones was made"
            return [*problems, PlanProblem("Unchecked", "", text, "run this as whoever will run Helm")]
        if reply:
            if reply.status == 409:
                reason, fix = "WriteConflicts", "give Helm --force-conflicts, to take that field back"
            else:
                reason, fix = "WriteRejected", "correct the values, or whatever refuses them"
            text = f"the API server would not take {kind} {name}: {reply}"
            problems.append(PlanProblem(reason, f"{kind.lower()}/{name}", text, fix, unsafe=True))
    return problems


def _check_names(outlook: Outlook) -> Iterator[PlanProblem]:
    present, values = outlook.present, outlook.policy.values
    release, made = outlook.release, list(list_made(present.view, values, outlook.release.name))
    if not present.view.kueue_version:
        text = "Kueue is not installed" + (", so Helm could not make its objects" if made else "")
        yield PlanProblem("KueueMissing", "", text, "install Kueue first", unsafe=True)
    workers = {each.name for each in values.kueue.remote.workers}
    found = [(it["kind"], present.view.table(it["kind"]).get(it["metadata"]["name"])) for it in made]
    found += [
        ("MultiKueueCluster", it) for it in (need(present.workers) if workers else ()) if it.key in workers
    ]
    for kind, obj in found:
        if obj and not release.owns(obj.metadata):
            yield PlanProblem(
                "NameTaken",
                f"{kind.lower()}/{obj.key}",
                f"{kind} {obj.key} exists and is not part of release {release.name} in {release.namespace}, "
                "so Helm would refuse to make it",
                "take it out of the values to go on using it as it is, or give the new one another name",
                unsafe=True,
            )


def _check_transition(outlook: Outlook) -> Iterator[PlanProblem]:
    present = outlook.present
    for hazard in check_transition(present.view, outlook.policy.values, outlook.release.name):
        yield PlanProblem(hazard.reason, hazard.subject, hazard.message, hazard.fix, hazard.is_unsafe)


def _check_overlaps(outlook: Outlook) -> Iterator[PlanProblem]:
    """One that these values make no worse is only a warning, so that it blocks no other change."""
    present, policy, nodes = outlook.present, outlook.policy, known(outlook.present.nodes, ())
    had = {name for name, it in present.view.cluster_queues.items() if outlook.release.owns(it.metadata)}
    made = list_made(present.view, outlook.policy.values, outlook.release.name)
    ours = had | {each["metadata"]["name"] for each in made if each["kind"] == "ClusterQueue"}
    before = find_overlaps(present.view, known(present.policy, policy), had, nodes)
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
        yield PlanProblem("QueueOverlaps", subject, text, fix, unsafe=is_worse and bool(supply.allocatable))


def _check_priorities(outlook: Outlook) -> Iterator[PlanProblem]:
    present, wanted = outlook.present, outlook.policy.values.kueue.priority_classes
    is_new = wanted.keys() - present.view.priority_classes.keys()
    for each in present.view.priority_classes.values():
        subject, is_owned = f"workloadpriorityclass/{each.key}", outlook.release.owns(each.metadata)
        if is_owned and wanted.get(each.key, each.value) != each.value:
            text = f"priority class {each.key} goes from {each.value} to {wanted[each.key]}"
            yield PlanProblem(
                "PriorityChanged", subject, text, "check which runs it then preempts, and gives way to"
            )
        if not is_owned and each.key not in wanted:
            outranked = [f"{name} ({wanted[name]})" for name in is_new if wanted[name] <= each.value]
            if outranked:
                text = f"priority class {each.key} ({each.value}) ranks with or above {list_names(outranked)}"
                fix = "fit kueue.priorityClasses to it, or limit who may use it with allowedPriorities"
                yield PlanProblem("PriorityOverlaps", subject, text, fix)


def _check_use(outlook: Outlook) -> Iterator[PlanProblem]:
    """A queue that is retired, or that loses a flavor, is `check_transition`'s business."""
    names = name_pools(outlook.view, outlook.policy)
    for move in outlook.moves:
        queue = outlook.view.cluster_queues[move.queue]
        has_flavor = move.flavor in list_flavor_names(queue.resource_groups)
        if move.after is None or move.after >= move.in_use or queue.is_retired or not has_flavor:
            continue
        if move.before is None or move.before > move.after:
            held, left = (format_quantity(each, move.resource) for each in (move.in_use, move.after))
            name = names.get((move.flavor, move.resource), move.resource)
            yield PlanProblem(
                "QuotaBelowUse",
                f"clusterqueue/{move.queue}",
                f"ClusterQueue {move.queue} holds {held} {name} and would have a quota of {left}, "
                "so another queue may preempt the rest to get its own share",
                "if that work must not be stopped, wait until it has finished",
            )


def _check_stops(outlook: Outlook) -> Iterator[PlanProblem]:
    """Kueue acts on new quotas and priorities at once, and gives a class's new value to all that have it."""
    present, classes = outlook.present, outlook.policy.values.kueue.priority_classes
    staying = {
        key: it
        for key, it in present.view.local_queues.items()
        if not can_move_busy(outlook.view, it, outlook.view.local_queues.get(key, it).spec.cluster_queue)
    }
    view = replace_view(outlook.view, local_queues={**outlook.view.local_queues, **staying})
    workloads = [
        replace(
            each, spec=replace(each.spec, priority=classes.get(each.spec.priority_class, each.spec.priority))
        )
        for each in need(present.workloads)
    ]
    anyway = {each.key for each in list_stopped(present.view, need(present.workloads), present.now)}
    stopped = defaultdict(list)
    for each in list_stopped(view, workloads, present.now):
        if each.key not in anyway:
            owner = find_topmost(each)
            name = f"{owner.kind} {each.metadata.namespace}/{owner.name}"
            stopped[find_cluster_queue(view, each)].append(name)
    for queue, names in sorted(stopped.items()):
        text = f"Kueue would stop {count_noun(len(names), 'run')} in ClusterQueue {queue} at once: "
        fix = "if that work must not be stopped, wait until it has finished"
        yield PlanProblem("RunsStopped", f"clusterqueue/{queue}", text + ", ".join(sorted(names)), fix)


def _check_lines(outlook: Outlook) -> Iterator[PlanProblem]:
    for name, live in sorted(outlook.present.view.cluster_queues.items()):
        if not outlook.release.owns(live.metadata):
            continue
        queue, subject = outlook.view.cluster_queues[name], f"clusterqueue/{name}"
        waiting = f"{count_noun(live.status.pending_workloads, 'run')} in line"
        if queue.spec.is_stopped and not (live.spec.is_stopped or queue.is_retired):
            text = f"ClusterQueue {name} would be on hold and start nothing, with {waiting} now"
            yield PlanProblem("QueueHeld", subject, text, "take stopPolicy out of its spec to release it")
        was, now = _read_order(live, queue), _read_order(queue, live)
        if changed := [key for key in was if was[key] != now[key]]:
            text = f"ClusterQueue {name} would admit its runs in another order, with {waiting} now"
            fix = f"check that you mean to change {list_names(changed)}"
            fix += ", and restart Kueue afterwards, or it keeps the old order" * ("admissionScope" in changed)
            yield PlanProblem("OrderChanged", subject, text, fix)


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


def _check_nodes(outlook: Outlook) -> Iterator[PlanProblem]:
    policy = outlook.policy
    pools = measure_pools(outlook.view, policy.catalog, (), known(outlook.present.nodes, None), None)
    moved = {(each.flavor, each.resource) for each in outlook.moves}
    scaling = {name for name, entry in policy.source.accelerators.items() if entry.autoscales}
    for pool in pools:
        is_fixed = (pool.flavor, pool.resource) in moved and pool.name.partition("/")[0] not in scaling
        if is_fixed and pool.allocatable is not None and (pool.quota or 0) > pool.allocatable:
            yield PlanProblem(
                "QuotaAboveNodes",
                f"resourceflavor/{pool.flavor}",
                f"{pool.name} would have a quota of {pool.quota}, and its nodes have {pool.allocatable}",
                "check its nodeLabels and its quota, or set autoscales: true if more nodes can come",
            )


def _check_local_queues(outlook: Outlook) -> Iterator[PlanProblem]:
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
            yield PlanProblem("LocalQueueTaken", subject, text, fix)
        elif wanted != now and is_busy and not can_move_busy(outlook.view, queue, wanted):
            text = f"LocalQueue {key} holds work, and goes on leading to {now} until it is empty"
            fix = f"to send new work to {wanted} at once, give it a LocalQueue of another name"
            yield PlanProblem("LocalQueueBusy", subject, text, fix)


def _check_sharing(outlook: Outlook) -> Iterator[PlanProblem]:
    for text, fix in list_sharing_mistakes(outlook.view, outlook.policy):
        yield PlanProblem("NoFairSharing", "", text, fix)


def _check_unqueued(outlook: Outlook) -> Iterator[PlanProblem]:
    """Once a namespace is enforced, this is `doctor`'s business."""
    present, installed = outlook.present, known(outlook.present.policy, None)
    pods: dict[str, list[str]] = defaultdict(list)
    devices: dict[str, Counter[str]] = defaultdict(Counter)
    for pod, counts, standing, _ in present.list_holders(outlook.policy.catalog):
        if standing == "NotQueued":
            pods[pod.metadata.namespace].append(pod.metadata.name)
            devices[pod.metadata.namespace].update(counts)
    for namespace in sorted(pods.keys() & outlook.view.namespaces.keys()):
        is_covered = _is_enforced(outlook.view, outlook.policy, namespace)
        if installed and (_is_enforced(present.view, installed, namespace) or not is_covered):
            continue
        held = ", ".join(f"{count} {resource}" for resource, count in sorted(devices[namespace].items()))
        text = f"pods in {namespace} hold {held} that no quota counts: {list_names(pods[namespace])}"
        cure = "let them end" if is_covered else "enforce in this namespace too"
        fix = f"{cure}, or lower their pools' quotas by that much"
        yield PlanProblem("Unqueued", f"namespace/{namespace}", text, fix)


def _is_enforced(view: View, policy: CompiledPolicy, namespace: str) -> bool:
    scope = policy.scope(view.namespaces[namespace])
    return scope.selected and not policy.is_audited(scope)


def _list_doubts(outlook: Outlook) -> Iterator[PlanProblem]:
    present, values = outlook.present, outlook.policy.values
    if outlook.assumes_all:
        text = "no namespace is opted in yet, so this plan takes all of them to be"
        label = "" if values.policy.namespace_selector else f" {keys.MANAGED_LABEL}=true"
        yield PlanProblem("NoNamespace", "", text, f"name some with --opt-in, or label them{label}")
    doubts = []
    if outlook.unreadable:
        doubts.append(
            (f"these cannot be read: {list_names(outlook.unreadable)}", "see `kueue-usher explain` of each")
        )
    if present.left_out:
        text = f"these cannot be read, and count for nothing here: {list_names(present.left_out)}"
        doubts.append((text, "correct or delete them; the warnings say what is wrong with each"))
    if isinstance(present.policy, InvalidPolicyError):
        text = "the installed policy is invalid, so runs are compared with what they have"
        doubts.append((f"{text}: {present.policy.mistake}", "installing these values mends it"))
    if isinstance(present.nodes, UnknownError):
        doubts.append(
            ("you may not list nodes, so nothing was compared with them", "ask for that permission")
        )
    if present.view.kueue_version and not present.view.kueue_config:
        text = "Kueue's configuration cannot be read, so more may be denied than is shown"
        doubts.append((text, "check kueue.namespace and kueue.configMap, and that you may read it"))
    if any(rule.match.users or rule.match.groups for rule in values.policy.rules):
        text = (
            "some rules ask who submits a run; its groups are not recorded, nor its user unless we queued it"
        )
        doubts.append((text, "try those rules with `kueue-usher explain --as USER --as-group GROUP`"))
    yield from (PlanProblem("Unchecked", "", text, fix) for text, fix in doubts)
