"""Whether the API server, the webhook and Kueue work together: a create with `dryRun`, and why it failed."""

import re

from kueue_usher import keys
from kueue_usher.admission.review import AUDIT_PREFIX, WOULD_ADD, WOULD_DENY
from kueue_usher.api.meta import Json, Object, convert
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import UnknownError
from kueue_usher.cluster.dry_runs import try_create
from kueue_usher.cluster.lists import Loader
from kueue_usher.cluster.release import WEBHOOK_DOMAIN, Release, Service, list_releases
from kueue_usher.cluster.snapshot import Backend, known, need
from kueue_usher.commands.doctor.facts import RESTORE, Checkup, DryRun, Findings, fault, warning
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.text import quote

_DENIAL = "denied the request: kueue-usher: "
_AUDITED_QUEUE = re.compile(WOULD_ADD + r'this \w+ to queue "(.+?)"')

# It has to pass the restricted Pod Security Standard, and a ResourceQuota that wants limits.
_AMOUNTS = {"cpu": "100m", "memory": "128Mi"}
_CONTAINER = {
    "name": "main",
    "image": "registry.k8s.io/pause:3.10",
    "resources": {"requests": _AMOUNTS, "limits": _AMOUNTS},
    "securityContext": {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}
_POD = {"containers": [_CONTAINER]}
_JOB = {"template": {"spec": _POD | {"restartPolicy": "Never"}}}
# The first that the webhook reviews is sent. A pod proves the most, since only it can escape Kueue.
_SPECS: dict[str, Json] = {
    "Pod": _POD,
    "Job": _JOB,
    "LeaderWorkerSet": {"leaderWorkerTemplate": {"workerTemplate": {"spec": _POD}}},
    "JobSet": {"replicatedJobs": [{"name": "main", "template": {"spec": _JOB}}]},
}


async def submit_probe(loader: Loader, facts: Checkup) -> DryRun:
    namespace, must_be_queued = choose_namespace(facts)
    reviewed = need(facts.policy).kinds & need(facts.served_kinds)
    kinds = {kind.name: kind for kind in KINDS.values()}
    if not (kind := next((kinds[name] for name in _SPECS if name in reviewed), None)):
        raise UnknownError(f"none of {', '.join(_SPECS)} is both installed and in webhook.kinds")
    meta: Json = {"generateName": "usher-doctor-", "annotations": {keys.PREFIX + "enabled": "true"}}
    probe = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": meta, "spec": _SPECS[kind.name]}
    created, warnings, error = await try_create(loader, kind, namespace, probe)
    verdict = next((it.removeprefix(AUDIT_PREFIX) for it in warnings if it.startswith(AUDIT_PREFIX)), "")
    if queue := _AUDITED_QUEUE.match(verdict):  # Do as enforcing would, to see what Kueue does.
        meta["labels"] = {keys.QUEUE_LABEL: queue[1]}
        created, _, error = await try_create(loader, kind, namespace, probe)
    if not error:
        return DryRun(kind.name, namespace, must_be_queued, convert(created, Pod), audit=verdict)
    if _DENIAL in str(error) or "failed calling webhook" in str(error):
        return DryRun(kind.name, namespace, must_be_queued, Pod(), str(error), error.status >= 500)
    # RBAC, a quota or another admission policy stopped it, which says nothing about us.
    raise UnknownError(error.cause)


def choose_namespace(facts: Checkup) -> tuple[str, bool]:
    """Prefer one in which the probe must come back with a queue, and say whether this is one."""
    for scope in (scopes := facts.list_opted_in()):
        modes = {choice.value for choice in facts.list_choices(scope, "mode")}
        if "queue" in need(facts.policy).resolve_namespace(scope) and "audit" not in modes:
            return scope.namespace.key, True
    if not scopes:
        raise UnknownError("it needs an opted-in namespace")
    return scopes[0].namespace.key, False


def has_answered(facts: Checkup) -> bool | None:
    """Whether our webhook answered the probe, or None if the probe does not show it."""
    run = facts.dry_run
    if isinstance(run, UnknownError):
        return None
    if run.refusal:
        return _DENIAL in run.refusal if f'{WEBHOOK_DOMAIN}"' in run.refusal else None
    if run.was_decided:
        return True
    fails_closed = all(entry.failure_policy == "Fail" for entry in facts.need_our_webhooks().webhooks)
    return True if fails_closed and not run.must_be_queued else None


def check_dry_run(facts: Checkup) -> Findings:
    run = need(facts.dry_run)
    subject = f"namespace/{run.namespace}"
    revive = f"see that the replicas are ready and the API server can reach them: {facts.logs_command}"
    if run.is_outage:
        is_ours = has_answered(facts) is not None
        fix = revive if is_ours else "repair the webhook that it names, which is not kueue-usher's"
        yield fault(f"new work is being refused: creating a {run.kind} fails: {run.refusal}", fix, subject)
    elif run.refusal or run.audit.startswith(WOULD_DENY):
        verb = "denies" if run.refusal else "would deny"
        yield warning(
            f"the webhook answers, but {verb} a small {run.kind} with no accelerator: "
            + (run.refusal.partition(_DENIAL)[2] or run.audit.removeprefix(WOULD_DENY)),
            "do as that says, unless the namespace is not meant for such work",
            subject,
        )
    elif run.was_decided:
        if run.kind == "Pod" and not run.created.is_gated and facts.list_kueue_webhooks():
            yield fault(
                "a Pod was given its queue, but Kueue did not hold it back, so it would run past quota",
                "see that Kueue's pod webhook selects this namespace and runs after ours, and that Kueue was "
                "restarted with its pod integration on",
                subject,
            )
    elif run.must_be_queued:
        text = f"a {run.kind} came back without a queue, so the webhook was not called or did not answer"
        yield fault(text, revive, subject)
    elif not has_answered(facts):
        raise UnknownError("the probe came back unchanged, which with failurePolicy Ignore may be an outage")


def describe_dry_run(facts: Checkup) -> str:
    run = need(facts.dry_run)
    if not (queue := run.created.metadata.labels.get(keys.QUEUE_LABEL)):
        return f"a {run.kind} in namespace {run.namespace} was admitted with no queue"
    verb = "would get" if run.audit else "got"
    return f"a {run.kind} in namespace {run.namespace} {verb} queue {quote(queue)}"


def check_replicas(facts: Checkup) -> Findings:
    entries = list_releases(need(facts.webhooks))
    for release, backend in need(facts.backends).items():
        entry = entries[release]
        name = entry.client_config.service.name
        # What became of a real request outweighs what the objects say.
        answered = has_answered(facts) if release not in need(facts.bare_releases) else None
        if not answered and (outage := _find_outage(release, name, backend, has_failed=answered is False)):
            effect = "is being refused" if entry.failure_policy == "Fail" else "runs unqueued"
            yield fault(f"new work {effect} in the namespaces of {release}: {outage[0]}", outage[1])
        else:
            yield from _find_risks(release, name, backend)


def describe_replicas(facts: Checkup) -> str:
    facts.need_our_webhooks()
    return "the webhook answers" if has_answered(facts) else "the Service has a ready replica"


def _find_outage(
    release: Release, name: str, backend: Backend, *, has_failed: bool
) -> tuple[str, str] | None:
    """Return the first broken link between the API server and a replica, and the fix."""
    namespace, service = backend.namespace, backend.service
    if namespace is None or (isinstance(namespace, Object) and namespace.metadata.deletion_timestamp):
        return (
            "that namespace was deleted",
            "install the chart again, or stop the API server from calling it: "
            f"kubectl delete mutatingwebhookconfiguration -l {release.selector}",
        )
    if service is None:
        return f"Service {name} is gone", RESTORE
    if not (ready := _list_ready(backend)):
        return f"no replica is ready ({_explain_shortage(name, backend)})", _spell_revival(release, backend)
    if isinstance(service, Service):
        selector = service.spec.get("selector")
        if not selector or not any(selector.items() <= pod.metadata.labels.items() for pod in ready):
            return f"Service {name} has no endpoint, since it selects no ready replica", RESTORE
    if has_failed:
        return (
            "a replica is ready, but the API server's calls fail",
            "see the error under dry-run. If calls time out, let the API server reach webhook.port through "
            "firewalls and NetworkPolicies, or set hostNetwork if it has no route to pods",
        )
    need(service)
    return None


def _find_risks(release: Release, name: str, backend: Backend) -> Findings:
    ready = _list_ready(backend)
    nodes = {pod.spec.node_name for pod in ready}
    if len(ready) > len(nodes) == 1:
        yield warning(
            "the ready replicas share a node, so losing it would leave none to answer",
            "once another node can take one, spread them: "
            f"kubectl -n {release.namespace} rollout restart deployment/{name}",
            f"node/{nodes.pop()}",
        )
    wanted = sum(each.spec["replicas"] for each in need(backend.deployments))
    if 0 < len(ready) < wanted:
        yield warning(
            f"only {len(ready)} of {wanted} replicas can answer ({_explain_shortage(name, backend)})",
            _spell_revival(release, backend),
        )


def _list_ready(backend: Backend) -> list[Pod]:
    return [pod for pod in need(backend.pods) if not _explain_unready(pod)]


def _explain_unready(pod: Pod) -> str:
    if pod.is_stopping or pod.has_ended:
        return "a pod was stopped"
    if pod.find_condition("Ready"):
        return ""
    if pod.unschedulable:
        return f"a pod is Pending: {pod.unschedulable.message}"
    if pod.waiting_reasons:
        return f"a pod is in {pod.waiting_reasons[0]}"
    if pod.status.phase == "Pending":
        return "a pod is Pending"
    return f"a pod fails its readiness probe, or its node {pod.spec.node_name} is lost"


def _explain_shortage(name: str, backend: Backend) -> str:
    causes = [_explain_unready(pod) for pod in need(backend.pods)]
    if not isinstance(backend.preemptions, UnknownError):  # A victim is soon gone, and only its Event tells.
        victims = (each.involved_object.name for each in backend.preemptions)
        # Kubernetes may have cut "controller" short in a pod's name.
        if any(it.startswith(f"{name}-") and not it.startswith(f"{name}-control") for it in victims):
            causes.insert(0, "a pod was preempted")
    if backend.deployments == []:
        causes.append(f"Deployment {name} is gone")
    for each in known(backend.deployments, ()):
        causes += [it.message for it in each.status.conditions if it.type == "ReplicaFailure"]
        if not each.spec["replicas"]:
            causes.append(f"Deployment {name} is scaled to 0")
    return "; ".join(dict.fromkeys(filter(None, causes))) or "a pod is missing"


def _spell_revival(release: Release, backend: Backend) -> str:
    if backend.deployments == []:
        return RESTORE
    command = f"kubectl -n {release.namespace} describe deployments,pods -l {release.selector}"
    return f"remove that cause, of which this says more: {command}"
