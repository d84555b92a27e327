"""Checks of the runs there are: those that will hang unless somebody acts, and what enforcing would do."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile

from kueue_usher import keys
from kueue_usher.admission.review import AUDIT_PREFIX, WOULD_DENY
from kueue_usher.answers.prospects import Prospects
from kueue_usher.api.events import Event
from kueue_usher.api.pods import Pod
from kueue_usher.cluster.snapshot import need
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, fault, spell_owner, warning
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.forecast import LIMIT_CAUTION, LIMIT_RULE, Unknown
from kueue_usher.diagnosis.stalls import Hang
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.settings import Level
from kueue_usher.text import count_noun, list_names, quote

# Kueue makes the Workload of such a group without waiting for all of its pods.
_EARLY_SIGNS = {
    keys.PREBUILT_LABEL,
    keys.SUSPENDING_PARENT_ANNOTATION,
    keys.FAST_ADMISSION_ANNOTATION,
}


def check_pod_groups(facts: Checkup) -> Iterator[Diagnosis]:
    opted_in = {scope.namespace.key for scope in facts.list_opted_in()}
    groups: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in need(facts.grouped_pods):
        meta = pod.metadata
        if meta.namespace in opted_in and not meta.deletion_timestamp and pod.status.phase != "Failed":
            groups[meta.namespace, meta.labels[keys.GROUP_LABEL]].append(pod)
    for (namespace, name), pods in groups.items():
        meta = pods[0].metadata
        size = meta.annotations.get(keys.GROUP_COUNT_ANNOTATION, "")
        if not size.isdecimal() or len(size) > 10 or len(pods) >= int(size):
            continue
        if all(_is_stuck(facts, pod) for pod in pods):
            fix = (
                "run `sky down` and launch again: Services left by a larger launch make the size too large"
                if keys.SKYPILOT_CLUSTER_LABEL in meta.labels
                else f"create the rest, or: kubectl -n {namespace} delete pods -l {keys.GROUP_LABEL}={name}"
            )
            yield fault(
                f"pod group {quote(name)} has only {len(pods)} of its {size} pods, so it cannot start",
                fix,
                f"namespace/{namespace}",
            )
    config = facts.view.kueue_config
    for (namespace, _), pods in groups.items() if config and config.has_recovery_timeout else ():
        if len(pods) > 1 and any(each.status.phase == "Running" for each in pods):
            yield warning(
                "Kueue 0.19 deletes a pod group's healthy pods some time after its first pod succeeds, "
                "unless the webhook can refuse that",
                "set waitForPodsReady.recoveryTimeout: 0s in Kueue's configuration, and restart Kueue",
                f"namespace/{namespace}",
            )


def _is_stuck(facts: Checkup, pod: Pod) -> bool:
    meta = pod.metadata
    created = datetime.fromisoformat(meta.creation_timestamp) if meta.creation_timestamp else facts.now
    return (
        pod.is_gated
        and _EARLY_SIGNS.isdisjoint(meta.labels | meta.annotations)
        and facts.now - created >= facts.patience
    )


def check_stuck_runs(facts: Checkup) -> Iterator[Diagnosis]:
    facts.need_view("Namespace", "LocalQueue", "ClusterQueue")
    for each in facts.holders:
        if trouble := each.find_trouble(facts.now):
            yield warning(
                f"pods that {trouble[0]} hold devices that no quota counts", trouble[1], spell_owner(each)
            )
    for stall in facts.list_stalls(facts.holders):
        # `pod-groups` reports an incomplete group.
        if not stall.is_stuck(facts.now, facts.patience) or stall.cause.reason == "GroupIncomplete":
            continue
        subject = f"{stall.subject.kind.lower()}/{stall.subject.name} -n {stall.namespace}"
        message = stall.cause.message
        if stall.hang is Hang.NEVER_STARTS:
            yield fault(
                f"a run can never start. {message}", "change the run or its queue, or delete it", subject
            )
        elif stall.hang is Hang.NOT_ADMITTED:
            fix = (
                "if Kueue is running, delete the run and submit it again, which makes Kueue look at all anew"
            )
            yield fault("a run has had quota waiting for it, and Kueue does not admit it", fix, subject)
        elif stall.hang is Hang.NO_WORKLOAD:
            yield fault(f"a run has no Workload. {message}", "read the log of Kueue's controller", subject)
        else:
            fix = "mend what keeps its pods from running, or delete it to free the quota"
            state = (
                "has no running pod" if stall.hang is Hang.NO_RUNNING_PODS else "some of its pods are down"
            )
            yield warning(f"a run holds quota and {state}. {message}", fix, subject)
    yield from _check_start_times(facts)


def _check_start_times(facts: Checkup) -> Iterator[Diagnosis]:
    causes = Causes(facts.view, need(facts.workloads), need(facts.policy).catalog)
    prospects = Prospects(facts, causes.wording, causes.quota)
    for queue, line in facts.lines.items():
        found = [prospects.find(each, causes.find(each)) for each in line]
        if any(each.start_unknown == Unknown.NO_TIME_LIMIT for each in found):
            fix = f"set a default for batch work, with a rule such as {LIMIT_RULE}. {LIMIT_CAUTION}"
            yield warning(
                "runs get no start time, since others have no time limit", fix, f"clusterqueue/{queue}"
            )
        if any(each.overtaken_by for each in found):
            yield warning(
                "later runs that fit the free quota overtake larger ones, whatever their priority",
                "if large runs starve, give the ClusterQueue spec: {queueingStrategy: StrictFIFO}. The cost: "
                "devices stay idle while its head waits, and all work behind that waits too",
                f"clusterqueue/{queue}",
            )


def describe_stuck_runs(facts: Checkup) -> str:
    if any(facts.list_choices(scope, "max_run_time") for scope in facts.list_opted_in()):
        return "no run hangs, or holds quota in vain"
    return "none hangs; start times need a default maxRunTime"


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
