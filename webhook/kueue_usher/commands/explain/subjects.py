"""What the API server would ask the webhook about, were these manifests applied."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Json, Meta, Object, drop_nulls
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.decision.case import User
from kueue_usher.decision.edit import Edit, read_record
from kueue_usher.decision.original import recover_original
from kueue_usher.documents import FieldPath
from kueue_usher.jobs.job import read_workload
from kueue_usher.jobs.kinds import JOB, KINDS, POD, UNQUEUEABLE, Kind
from kueue_usher.jobs.signs import asks_for_review
from kueue_usher.text import list_names, quote

_PLACEHOLDER_UID = "00000000-0000-0000-0000-000000000000"


class Maker(NamedTuple):
    """A kind that we never see, but whose controller makes objects that we do."""

    api_version: str
    template: str  # Its field in `spec`.
    makes: Kind
    owner: str  # The kind that owns what is made.


MAKERS = {
    ("batch", "CronJob"): Maker("batch/v1", "jobTemplate", JOB, "CronJob"),
    ("apps", "Deployment"): Maker("apps/v1", "template", POD, "ReplicaSet"),
    ("apps", "ReplicaSet"): Maker("apps/v1", "template", POD, "ReplicaSet"),
    ("apps", "StatefulSet"): Maker("apps/v1", "template", POD, "StatefulSet"),
}


class Subject(NamedTuple):
    manifest: Manifest
    name: str
    namespace: str
    kind: Kind  # Of `object`.
    object: Json
    user: User | None = None  # A controller. None: whoever applies the manifest.
    notes: tuple[str, ...] = ()
    template: str = ""  # The template of a workflow that makes it.
    left_out: tuple[FieldPath, ...] = ()  # Fields that are known only when that workflow runs.
    server: Kind | None = None  # The manifest's own kind, which is reviewed instead if it may not opt out.


class Unjudged(NamedTuple):
    """What has pods, but gets no review."""

    manifest: Manifest
    name: str
    namespace: str
    object: Json
    reason: str
    is_unsent: bool = False  # Whether the webhook is sure not to see it.
    template: str = ""


def build_owner(api_version: str, kind: str, name: str) -> Json:
    return {
        "apiVersion": api_version,
        "kind": kind,
        "name": name,
        "uid": _PLACEHOLDER_UID,
        "controller": True,
    }


def build_service_account(namespace: str, name: str) -> User:
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated")
    return User(f"system:serviceaccount:{namespace}:{name}", groups)


def find_subjects(
    manifests: Sequence[Manifest], namespace: str, external: Mapping[tuple[str, str], Kind] | None = None
) -> list[Subject]:
    """Raise an InputError for a workload that the API server would not take for one."""
    subjects, kinds = [], {**KINDS, **(external or {})}
    for manifest in manifests:
        key = (manifest.group, manifest.kind)
        if key not in kinds and key not in MAKERS:
            continue
        meta = manifest.convert(Object).metadata
        if not (name := meta.name or meta.generate_name):
            raise manifest.blame(
                ("metadata",), f"this {manifest.kind} has no name; give it a name or a generateName"
            )
        if key in kinds and (not kinds[key].is_on_request or asks_for_review(meta)):
            manifest.convert(kinds[key].model)
            subjects.append(Subject(manifest, name, meta.namespace or namespace, kinds[key], manifest.value))
        else:
            subjects.append(_make_child(manifest, meta, MAKERS[key], name, meta.namespace or namespace))
    return subjects


def resubmit(subject: Subject, workloads: Mapping[str, Workload]) -> Subject:
    """Take a stored object as its owner submitted it. `workloads` are by the UIDs of their owners."""
    try:
        job = read_workload(subject.kind, msgspec.json.encode(subject.object))
    except ValueError:
        return subject  # Its review will say what is wrong.
    if not job.meta.uid:
        return subject
    notes, workload = [*subject.notes], workloads.get(job.meta.uid)
    if record := read_record(job.meta):
        notes.append(describe_record(record))
        notes.append("it was saved from a cluster, so it is explained without what it got then")
    if not workload and any(keys.PODSET_LABEL in each.meta.labels for each in job.pod_sets):
        notes.append(
            "Kueue has admitted it, and what its flavor added is taken for its own; give its Workload too"
        )
    return subject._replace(object=recover_original(subject.kind, subject.object, workload), notes=(*notes,))


def describe_record(record: Edit) -> str:
    given = list_names(f"{setting} from {source}" for setting, source in record.sources.items())
    return f"when it was created it got: {given}" + (f"; {record.why}" if record.why else "")


def list_lookalikes(manifests: Sequence[Manifest]) -> Iterator[str]:
    """Describe what is skipped although it was probably meant to be a workload."""
    kinds: dict[tuple[str, str], Kind | Maker] = {**KINDS, **MAKERS}
    known = {kind.casefold(): f"{each.api_version} {kind}" for (_, kind), each in kinds.items()}
    for each in manifests:
        if (each.group, each.kind) not in kinds and (meant := known.get(each.kind.casefold())):
            found = f"{quote(each.value['apiVersion'])} {quote(each.kind)}"
            yield str(each.blame((), f"{found} is skipped, since it is not {meant}"))


def _make_child(manifest: Manifest, meta: Meta, maker: Maker, name: str, namespace: str) -> Subject:
    path: FieldPath = ("spec", maker.template)
    spec = manifest.value.get("spec")
    if not isinstance(spec, dict) or spec.get(maker.template) is None:
        raise manifest.blame(path, f"is missing; a {manifest.kind} needs it")
    manifest.convert(maker.makes.model, path)
    template = drop_nulls(spec[maker.template])
    owner = build_owner(maker.api_version, maker.owner, name)
    metadata: Json = {"generateName": f"{name}-", "ownerReferences": [owner]}
    metadata |= {
        key: value for key, value in template.get("metadata", {}).items() if key in ("labels", "annotations")
    }

    notes = [
        f"{quote(key)} on the {manifest.kind} itself has no effect; move it to spec.{maker.template}.metadata"
        for key in meta.labels | meta.annotations
        if key.startswith(keys.PREFIX)
    ]

    child = {"apiVersion": maker.makes.api_version, "kind": maker.makes.name, "metadata": metadata}
    controller = build_service_account("kube-system", f"{maker.owner.lower()}-controller")
    return Subject(
        manifest,
        name,
        namespace,
        maker.makes,
        child | {"spec": template.get("spec")},
        controller,
        tuple(notes),
        server=(KINDS | UNQUEUEABLE).get((manifest.group, manifest.kind)),
    )
