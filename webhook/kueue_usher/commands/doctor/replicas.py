"""Whether the API server has a replica to call, and if not, why."""

from collections.abc import Iterator

from kueue_usher.api.meta import Object
from kueue_usher.api.pods import Pod
from kueue_usher.cluster.release import Release, Service, list_releases
from kueue_usher.cluster.snapshot import Backend, UnknownError, known, need
from kueue_usher.commands.doctor.dry_run import has_answered
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, fault, warning

_RESTORE = "restore it with `helm upgrade --install`, or with a sync of your GitOps tool"


def check_replicas(facts: Checkup) -> Iterator[Diagnosis]:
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
        return f"Service {name} is gone", _RESTORE
    if not (ready := _list_ready(backend)):
        return f"no replica is ready ({_explain_shortage(name, backend)})", _spell_revival(release, backend)
    if isinstance(service, Service):
        selector = service.spec.get("selector")
        if not selector or not any(selector.items() <= pod.metadata.labels.items() for pod in ready):
            return f"Service {name} has no endpoint, since it selects no ready replica", _RESTORE
    if has_failed:
        return (
            "a replica is ready, but the API server's calls fail",
            "see the error under dry-run. If calls time out, let the API server reach webhook.port through "
            "firewalls and NetworkPolicies, or set hostNetwork if it has no route to pods",
        )
    need(service)
    return None


def _find_risks(release: Release, name: str, backend: Backend) -> Iterator[Diagnosis]:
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
    if pod.metadata.deletion_timestamp or pod.has_ended:
        return "a pod was stopped"
    if any((each.type, each.status) == ("Ready", "True") for each in pod.status.conditions):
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
        return _RESTORE
    command = f"kubectl -n {release.namespace} describe deployments,pods -l {release.selector}"
    return f"remove that cause, of which this says more: {command}"
