"""The cluster's live runs, each submitted again under the installed values and under the new ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.answers.rehearsal import TIMEOUT, Rehearsal, build_request
from kueue_usher.api.kueue import ClusterQueueStatus
from kueue_usher.api.meta import Json, convert
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Work, Workload
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.cluster.snapshot import Snapshot, need
from kueue_usher.commands.explain.subjects import build_service_account, make_child
from kueue_usher.commands.plan.outlook import Outlook, name_pools
from kueue_usher.decision.case import User
from kueue_usher.decision.edit import read_record
from kueue_usher.decision.original import remove_additions, undo_admission
from kueue_usher.diagnosis.owners import find_pod_owner
from kueue_usher.documents import Document
from kueue_usher.jobs.groups import GroupKey, find_group_key, put_head_first
from kueue_usher.jobs.job import GenericJob, read_object
from kueue_usher.jobs.kinds import JOB, Kind
from kueue_usher.jobs.signs import asks_for_review, find_skip_reason
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.personal import find_shared
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import list_flavors

_BUILT_IN_GROUPS = ("apps", "batch")


class Change(Struct, frozen=True):
    before: str | None
    after: str | None


class Affected(Struct, frozen=True):
    """A live run that would get another answer, were it submitted again."""

    kind: str
    name: str
    namespace: str
    allowed: bool
    message: str  # Why it would be denied, or what it would newly be warned of.
    changes: dict[str, Change]  # By setting.


class Submission(NamedTuple):
    """A run is several of these if it is a pod group, or the pods of a server."""

    title: tuple[str, str, str]  # The namespace, kind and name of its topmost object.
    kind: Kind
    user: User
    original: Json
    answered: Json  # With what we added.
    group: GroupKey | None = None


class Handling(NamedTuple):
    settings: dict[str, str]
    denial: str = ""
    warnings: dict[str, str] = {}  # By reason, since the wording may change with a quota.


async def compare_runs(outlook: Outlook) -> tuple[list[Affected], list[str]]:
    """Also name the objects that the webhook could not read, whatever the values."""
    present, affected = outlook.present, []
    old = Stage(present, outlook.installed or outlook.policy, present.view)
    new = Stage(present, outlook.policy, outlook.view)
    namespaces = old.policy.list_selected(old.view) | new.policy.list_selected(new.view)
    runs, unreadable = _list_runs(present, present.kinds | new.policy.external_kinds, namespaces)
    for run in runs:
        found = []
        for each in run:
            before = await old.submit(each) if outlook.installed else old.read(each, each.answered)
            found.append(_compare(run[0], before, await new.submit(each)))
        affected += sorted(filter(None, found), key=lambda each: each.allowed)[:1]
    return affected, unreadable


def _compare(head: Submission, before: Handling, after: Handling) -> Affected | None:
    (namespace, kind, name), was, now = head.title, before.settings, after.settings
    if after.denial:
        return None if before.denial else Affected(kind, name, namespace, False, after.denial, {})
    changes = {key: Change(was.get(key), now.get(key)) for key in now | was if was.get(key) != now.get(key)}
    warning = next((text for reason, text in after.warnings.items() if reason not in before.warnings), "")
    is_affected = changes or warning or before.denial
    return Affected(kind, name, namespace, True, warning, changes) if is_affected else None


class Stage(Rehearsal):
    """One in which the queues are idle."""

    def __init__(self, present: Snapshot, policy: CompiledPolicy, view: View) -> None:
        super().__init__(present, policy, view.copy())
        for name, queue in view.cluster_queues.items():
            idle = ClusterQueueStatus(queue.status.conditions, effective_quotas=queue.status.effective_quotas)
            self.view.cluster_queues[name] = replace(queue, status=idle)
        self._names = name_pools(view, policy)

    async def submit(self, submission: Submission) -> Handling:
        request = build_request(submission.kind, submission.title[0], submission.user, submission.original)
        answer = await self.review(request, TIMEOUT)
        if status := answer.response.status:
            return Handling({}, status.message)
        warnings = {each.reason: each.message for each in answer.decision.problems}
        if objections := answer.decision.list_objections():
            warnings = {"Audit": f"kueue-usher: enforcing would deny it: {objections[0].text}"}
        patched = apply_patch(submission.original, answer.response.patch)
        return self.read(submission, patched)._replace(warnings=warnings)

    def read(self, submission: Submission, obj: Json) -> Handling:
        """Return what Kueue would make of its object."""
        job = read_object(submission.kind, obj)
        labels, annotations = job.merge_metadata()
        name = find_shared(labels.get(keys.QUEUE_LABEL, keys.DEFAULT_QUEUE))
        queue = self.view.local_queues.get(f"{submission.title[0]}/{name}")
        target = queue.spec.cluster_queue if queue else ""
        seconds, level = labels.get(keys.MAX_TIME_LABEL), annotations.get(keys.REQUIRED_TOPOLOGY_ANNOTATION)
        topology = f"{level} (required)" if level else annotations.get(keys.PREFERRED_TOPOLOGY_ANNOTATION)
        settings = {
            "queue": name if queue else labels.get(keys.QUEUE_LABEL),
            "clusterQueue": target,
            "priority": labels.get(keys.PRIORITY_LABEL),
            "pool": ", ".join(dict.fromkeys(self._list_pools(job, target))),
            "maxRunTime": seconds and f"{seconds}s",
            "topology": topology,
            "groupSize": annotations.get(keys.GROUP_COUNT_ANNOTATION),
        }
        return Handling({name: value for name, value in settings.items() if value})

    def _list_pools(self, job: GenericJob, target: str) -> Iterator[str]:
        """Yield those that it could be admitted to, in the order in which Kueue tries them."""
        if not (queue := self.view.cluster_queues.get(target)):
            return
        for pod_set in job.pod_sets:
            for resource in filter(self.policy.catalog.is_accelerator, pod_set.requests):
                demand = Demand.of(pod_set.spec, [(resource, pod_set.requests[resource])])
                for flavor in list_flavors(self.view, queue, demand):
                    yield self._names.get((flavor.key, resource), flavor.key)


def _list_runs(
    present: Snapshot, kinds: Mapping[tuple[str, str], Kind], namespaces: set[str]
) -> tuple[list[list[Submission]], list[str]]:
    """A pod group is known by its head pod, or else by its first, which comes first here."""
    found, unreadable = defaultdict(list), []
    workloads = {owner.uid: it for it in need(present.workloads) for owner in it.metadata.owner_references}
    for stored in (each for each in need(present.objects) if each["metadata"].get("namespace") in namespaces):
        meta = stored["metadata"]
        try:
            if each := _resubmit(present, kinds, stored, workloads.get(meta.get("uid"))):
                found[each.group or each.title].append(each)
        except (ValueError, RecursionError):
            unreadable.append(f"{stored['kind']} {meta['namespace']}/{meta['name']}")
    runs = (sorted(run, key=lambda each: put_head_first(each.title[2])) for run in found.values())
    return sorted(runs, key=lambda run: run[0].title), unreadable


def _resubmit(
    present: Snapshot, kinds: Mapping[tuple[str, str], Kind], stored: Json, workload: Workload | None
) -> Submission | None:
    work, manifest = convert(stored, Work), Manifest(stored, Document("the cluster", stored, 1))
    meta = work.metadata
    if meta.deletion_timestamp or work.has_ended or work.spec.has_no_pods:
        return None
    title = meta.namespace, manifest.kind, meta.name
    if manifest.kind == "CronJob":  # Its next Job is as good as submitted, and nobody would read a refusal.
        made = make_child(manifest, meta)
        return None if work.spec.is_suspended else Submission(title, JOB, made.user, made.object, made.object)
    kind = kinds[manifest.group, manifest.kind]
    # We give some pods the marks of a child ourselves.
    if _is_never_sent(present, job := read_object(kind, stored)) and not read_record(meta):
        return None
    answered = undo_admission(kind, stored, workload)
    original = remove_additions(kind, answered)
    if _is_never_sent(present, submitted := read_object(kind, original)):
        return None
    if job.serving_owner:
        title = meta.namespace, (server := find_pod_owner(meta)).kind, server.name
    group = find_group_key(meta.namespace, submitted)
    return Submission(title, kind, _find_user(job), original, answered, group)


def _is_never_sent(present: Snapshot, job: GenericJob) -> bool:
    if job.kind.is_on_request and not asks_for_review(job.meta):
        return True
    is_mirror = job.owner and job.owner.kind == "Node"
    return bool(is_mirror or find_skip_reason(job, present.view.kueue_config, is_update=True))


def _find_user(job: GenericJob) -> User:
    """Return a user with no name if nothing says who it was."""
    record, owner = read_record(job.meta), job.owner
    if record and record.user and not record.self_declared:
        match record.user.split(":"):
            case ["system", "serviceaccount", namespace, name]:
                return build_service_account(namespace, name)
        return User(record.user, ("system:authenticated",))
    if owner and owner.group_kind[0] in _BUILT_IN_GROUPS:
        return build_service_account("kube-system", f"{owner.kind.lower()}-controller")
    return User()
