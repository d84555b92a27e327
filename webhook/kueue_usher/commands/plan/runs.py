"""The cluster's live runs, each as its owner would submit it again."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from kueue_usher.api.meta import Json, convert
from kueue_usher.api.workloads import Work, Workload
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.cluster.snapshot import Snapshot, need
from kueue_usher.commands.explain.subjects import build_service_account, find_subjects
from kueue_usher.decision.case import User
from kueue_usher.decision.edit import read_record
from kueue_usher.decision.original import remove_additions, undo_admission
from kueue_usher.documents import Document
from kueue_usher.jobs.groups import GroupKey, find_group_key, put_head_first
from kueue_usher.jobs.job import GenericJob, read_workload
from kueue_usher.jobs.kinds import Kind
from kueue_usher.jobs.signs import asks_for_review, find_skip_reason

_BUILT_IN_GROUPS = ("apps", "batch")


class Title(NamedTuple):
    """The topmost object. A pod group is known by its head pod, or else by its first."""

    namespace: str
    kind: str
    name: str


class Submission(NamedTuple):
    kind: Kind
    user: User
    original: Json
    answered: Json  # With what we added.


class _Piece(NamedTuple):
    run: GroupKey | Title
    title: Title
    submission: Submission


def list_runs(
    present: Snapshot, kinds: Mapping[tuple[str, str], Kind], namespaces: set[str]
) -> tuple[dict[Title, list[Submission]], list[str]]:
    """A run is several submissions if it is a pod group, or the pods of a server.

    Also name the objects that the webhook could not read, whatever the values.
    """
    found: dict[GroupKey | Title, list[_Piece]] = defaultdict(list)
    workloads = {owner.uid: it for it in need(present.workloads) for owner in it.metadata.owner_references}
    unreadable = []
    for stored in need(present.objects):
        if (meta := stored["metadata"]).get("namespace") not in namespaces:
            continue
        try:
            if member := _read_member(present, kinds, stored, workloads.get(meta.get("uid"))):
                found[member.run].append(member)
        except (ValueError, RecursionError):
            unreadable.append(f"{stored['kind']} {meta['namespace']}/{meta['name']}")
    runs = {}
    for members in found.values():
        members.sort(key=lambda each: put_head_first(each.title.name))
        runs[members[0].title] = [each.submission for each in members]
    return dict(sorted(runs.items())), unreadable


def _read_member(
    present: Snapshot, kinds: Mapping[tuple[str, str], Kind], stored: Json, workload: Workload | None
) -> _Piece | None:
    work = convert(stored, Work)
    meta = work.metadata
    if meta.deletion_timestamp or work.has_ended or work.spec.has_no_pods:
        return None
    title = Title(meta.namespace, stored["kind"], meta.name)
    if stored["kind"] == "CronJob":
        return None if stored["spec"].get("suspend") else _Piece(title, title, _schedule(stored))
    kind = kinds[stored["apiVersion"].rpartition("/")[0], stored["kind"]]
    # We give some pods the marks of a child ourselves.
    if _is_never_sent(present, job := _read(kind, stored)) and not read_record(meta):
        return None
    answered = undo_admission(kind, stored, workload)
    original = remove_additions(kind, answered)
    if _is_never_sent(present, submitted := _read(kind, original)):
        return None
    title = _find_server(job) or title
    run = find_group_key(meta.namespace, submitted) or title
    return _Piece(run, title, Submission(kind, _find_user(job), original, answered))


def _read(kind: Kind, obj: Json) -> GenericJob:
    return read_workload(kind, msgspec.json.encode(obj))


def _is_never_sent(present: Snapshot, job: GenericJob) -> bool:
    if job.kind.is_on_request and not asks_for_review(job.meta):
        return True
    is_mirror = job.owner and job.owner.kind == "Node"
    return bool(is_mirror or find_skip_reason(job, present.view.kueue_config, is_update=True))


def _schedule(cron_job: Json) -> Submission:
    """Its next Job is as good as submitted, and nobody would be there to read a refusal."""
    (subject,) = find_subjects([Manifest(cron_job, Document("the cluster", cron_job, 1))], "")
    return Submission(subject.kind, subject.user or User(), subject.object, subject.object)


def _find_server(job: GenericJob) -> Title | None:
    if not (job.serving_owner and job.owner):
        return None
    kind, name = job.owner.kind, job.owner.name
    if digest := job.meta.labels.get("pod-template-hash"):
        kind, name = job.serving_owner, name.removesuffix(f"-{digest}")
    return Title(job.meta.namespace, kind, name)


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
