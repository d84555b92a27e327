"""Checks of the runs there are: those that will hang unless somebody acts, and what enforcing would do."""

from collections import defaultdict
from datetime import datetime
from itertools import takewhile

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.review import AUDIT_PREFIX, WOULD_DENY
from kueue_usher.answers.prospects import Prospects
from kueue_usher.api.events import Event
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import elsewhere
from kueue_usher.cluster.snapshot import need
from kueue_usher.commands.doctor.facts import (
    Checkup,
    Findings,
    fault,
    in_each_namespace,
    spell_owner,
    spell_subject,
    warning,
)
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.forecast import LIMIT_CAUTION, LIMIT_RULE, Unknown
from kueue_usher.diagnosis.pods import find_group_cause
from kueue_usher.diagnosis.stalls import Hang
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.settings import Level
from kueue_usher.text import count_noun, list_names, quote

# Kueue makes the Workload of such a group without waiting for all of its pods.
_EARLY_SIGNS = {keys.SUSPENDING_PARENT_ANNOTATION, keys.FAST_ADMISSION_ANNOTATION}


def check_pod_groups(facts: Checkup) -> Findings:
    opted_in = {scope.namespace.key for scope in facts.list_opted_in()}
    groups: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in need(facts.grouped_pods):
        meta = pod.metadata
        if meta.namespace in opted_in and not meta.deletion_timestamp and pod.status.phase != "Failed":
            groups[meta.namespace, meta.labels[keys.GROUP_LABEL]].append(pod)
    has_timeout = (config := facts.view.kueue_config) and config.has_recovery_timeout
    for (namespace, name), pods in groups.items():
        cause, subject = find_group_cause(pods), f"namespace/{namespace}"
        if cause and cause.reason == "GroupIncomplete" and all(_is_stuck(facts, pod) for pod in pods):
            if keys.SKYPILOT_CLUSTER_LABEL in pods[0].metadata.labels:
                fix = "run `sky down` and launch again: Services left by a larger launch inflate the size"
            else:
                fix = f"to delete them: kubectl -n {namespace} delete pods -l {keys.GROUP_LABEL}={name}"
            yield fault(f"a pod group cannot start. {cause.message}", fix, subject)
        if has_timeout and len(pods) > 1 and any(each.status.phase == "Running" for each in pods):
            yield warning(
                "Kueue 0.19 deletes a pod group's healthy pods some time after its first pod succeeds, "
                "unless the webhook can refuse that",
                "set waitForPodsReady.recoveryTimeout: 0s in Kueue's configuration, and restart Kueue",
                subject,
            )


def _is_stuck(facts: Checkup, pod: Pod) -> bool:
    meta = pod.metadata
    created = datetime.fromisoformat(meta.creation_timestamp) if meta.creation_timestamp else facts.now
    is_awaited = pod.is_gated and _EARLY_SIGNS.isdisjoint(meta.labels | meta.annotations)
    return is_awaited and facts.now - created >= facts.patience


_MEND = "mend what keeps its pods from running, or delete it to free the quota"
_HANGS = {
    Hang.NEVER_STARTS: fault("a run can never start. {}", "change the run or its queue, or delete it"),
    Hang.NO_WORKLOAD: fault("a run has no Workload. {}", "read the log of Kueue's controller"),
    Hang.NOT_ADMITTED: fault(
        "a run has had quota waiting for it, and Kueue does not admit it",
        "if Kueue is running, delete the run and submit it again, which makes Kueue look at all anew",
    ),
    Hang.NO_RUNNING_PODS: warning("a run holds quota and has no running pod. {}", _MEND),
    Hang.SOME_PODS_DOWN: warning("a run holds quota and some of its pods are down. {}", _MEND),
}


def check_stuck_runs(facts: Checkup) -> Findings:
    facts.need_view("Namespace", "LocalQueue", "ClusterQueue", elsewhere("Workload"))
    for each in facts.holders:
        if trouble := each.find_trouble(facts.now):
            what, fix = trouble
            yield warning(f"pods that {what} hold devices that no quota counts", fix, spell_owner(each))
    for stall in facts.list_stalls(facts.holders):
        is_reported = stall.cause.reason == "GroupIncomplete"  # By `pod-groups`.
        if stall.hang and stall.is_stuck(facts.now, facts.patience) and not is_reported:
            found, subject = _HANGS[stall.hang], spell_subject(stall.subject, stall.namespace)
            yield replace(found, message=found.message.format(stall.cause.message), subjects=(subject,))
    yield from _check_start_times(facts)


def _check_start_times(facts: Checkup) -> Findings:
    causes = Causes(facts.view, need(facts.workloads), need(facts.policy).catalog)
    prospects = Prospects(facts, causes.wording, causes.quota)
    for queue, line in facts.lines.items():
        found, subject = [prospects.find(each, causes.find(each)) for each in line], f"clusterqueue/{queue}"
        if any(each.start_unknown == Unknown.NO_TIME_LIMIT for each in found):
            fix = f"set a default for batch work, with a rule such as {LIMIT_RULE}. {LIMIT_CAUTION}"
            yield warning("runs get no start time, since others have no time limit", fix, subject)
        if any(each.overtaken_by for each in found):
            yield warning(
                "later runs that fit the free quota overtake larger ones, whatever their priority",
                "if large runs starve, give the ClusterQueue spec: {queueingStrategy: StrictFIFO}. The cost: "
                "devices stay idle while its head waits, and all work behind that waits too",
                subject,
            )


def describe_stuck_runs(facts: Checkup) -> str:
    if any(facts.list_choices(scope, "max_run_time") for scope in facts.list_opted_in()):
        return "no run hangs, or holds quota in vain"
    return "none hangs; start times need a default maxRunTime"


def check_audit(facts: Checkup) -> Findings:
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
        yield from _check_local_queues(facts)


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


def _sum_up_denials(facts: Checkup, namespaces: set[str]) -> Findings:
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


@in_each_namespace
def _check_local_queues(facts: Checkup, scope: Scope) -> Findings:
    """An audit moves no LocalQueue, so the check of those passes over its namespaces."""
    policy = need(facts.policy)
    for name, target in policy.list_local_queues(scope).items() if policy.is_audited(scope) else ():
        if (queue := facts.queues[scope.namespace.key].get(name)) and queue.spec.cluster_queue != target:
            yield warning(
                f"enforcing would send work through LocalQueue {quote(name)} to ClusterQueue "
                f"{quote(queue.spec.cluster_queue)}, where the policy says {quote(target)}",
                "let its workloads finish first: it moves only when it is empty"
                if queue.is_ours
                else "change the policy to agree with it, or delete it once it is empty",
            )
