"""From a namespace's objects to its runs, and from a name to the run that it means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from kueue_usher import keys
from kueue_usher.api.events import Event
from kueue_usher.api.meta import Condition, Json, Meta, Owner
from kueue_usher.api.pods import Pod
from kueue_usher.api.workloads import ENDS, Work, Workload
from kueue_usher.diagnosis.cause import Cause
from kueue_usher.diagnosis.messages import read_stop
from kueue_usher.diagnosis.owners import Submitter, find_submitter, find_topmost, read_submitter
from kueue_usher.diagnosis.pods import match_pods, read_group
from kueue_usher.jobs.groups import put_head_first
from kueue_usher.jobs.kinds import POD, Kind
from kueue_usher.text import quote, suggest

MAX_DEPTH = 10  # Of owners, as in Kueue.
_SHORT_KINDS = {
    "cj": "cronjob",
    "deploy": "deployment",
    "kwl": "workload",
    "lws": "leaderworkerset",
    "po": "pod",
    "sky": "skypilot",
    "sts": "statefulset",
    "wf": "workflow",
    "wl": "workload",
}


class Run(NamedTuple):
    """What a user thinks of as one thing: a Workload and what it stands for, or work that has none."""

    top: Owner
    namespace: str
    workload: Workload | None = None
    pods: Sequence[Pod] | None = None
    meta: Meta | None = None  # The topmost object's.
    ending: Condition | None = None  # The topmost object's own word that it has succeeded or failed.
    names: frozenset[tuple[str, str]] = frozenset()  # All that it answers to, each with its lower-case kind.
    stored: Sequence[Json] = ()  # What the webhook reviewed, whole. Of a group, one pod of each shape.
    events: Sequence[Event] = ()  # The controller's, on the topmost object.
    warnings: Sequence[Event] = ()  # Kubernetes', on any of its objects.

    @classmethod
    def of(cls, workload: Workload, stored: Sequence[Json] = (), pods: Sequence[Pod] | None = None) -> Self:
        return cls(find_topmost(workload), workload.metadata.namespace, workload, pods, stored=stored)

    @property
    def title(self) -> str:
        return f"{self.top.kind}/{self.top.name}"

    def list_reviewed(self, kinds: Iterable[Kind]) -> list[tuple[Kind, str, str]]:
        """Name the objects for `stored`, each by its kind, namespace and name."""
        if not (kind := next((each for each in kinds if each.name == self.top.kind), None)):
            return []
        metas = (each.metadata for each in reversed(self.pods or ()) if kind is POD)
        by_role = {each.annotations.get(keys.ROLE_HASH_ANNOTATION): each.name for each in metas}
        return [(kind, self.namespace, each) for each in by_role.values() or [self.top.name]]

    def find_submitter(self) -> Submitter:
        written = (each.get("metadata", {}) for each in self.stored)
        metas = [Meta(labels=it.get("labels", {}), annotations=it.get("annotations", {})) for it in written]
        metas += [self.meta] if self.meta else []
        return find_submitter(self.workload, *metas) if self.workload else read_submitter(metas)


def list_runs(
    namespace: str,
    workloads: Iterable[Workload],
    pods: Sequence[Pod] | None,
    parents: Mapping[Kind, Sequence[Work]],
    warnings: Iterable[Event] = (),
) -> list[Run]:
    """Every pod and every object belongs to a run. `pods` is None if they cannot be read."""
    family = _Family(parents, pods or (), warnings)
    ours = [each for each in workloads if each.metadata.namespace == namespace]
    members, strays = match_pods(ours, pods or (), lambda pod: family.climb(_refer(pod)))
    loose: dict[str, list[Pod]] = defaultdict(list)
    for pod in strays:
        chain = family.climb(_refer(pod))
        launch = "" if len(chain) > 1 else pod.metadata.labels.get(keys.SKYPILOT_CLUSTER_LABEL, "")
        is_held = keys.KUEUE_MANAGED_LABEL in pod.metadata.labels
        loose[read_group(pod) or launch or (chain[0] if is_held else family.find_top(chain)).uid].append(pod)

    runs = [
        family.build_run(namespace, find_topmost(each), each, None if pods is None else members[each.key])
        for each in ours
    ]
    for key, together in loose.items():
        head = min(together, key=lambda it: put_head_first(it.metadata.name))
        top = family.owners.get(key) or _refer(head)
        if keys.PREBUILT_LABEL in head.metadata.labels | head.metadata.annotations:  # A LeaderWorkerSet's.
            top = family.find_top(family.climb(top))
        runs.append(family.build_run(namespace, top, None, together))
    known = {name for run in runs for name in run.names}
    bare = (top for top in family.list_tops() if (top.kind.lower(), top.name) not in known)
    return runs + [family.build_run(namespace, top, None, None if pods is None else []) for top in bare]


def match_runs(runs: Sequence[Run], target: str) -> list[Run]:
    """Return the runs that are called so, or else those that the name is part of, or that are part of it."""
    prefix, _, name = target.partition("/")
    kind = prefix.partition(".")[0].lower()
    kinds = {kind, kind.removesuffix("s"), _SHORT_KINDS.get(kind)}

    def is_meant(its_kind: str, its_name: str) -> bool:
        return its_name == target or (its_name == name and its_kind in kinds)

    named = [run for run in runs if is_meant(run.top.kind.lower(), run.top.name)]
    return named or [run for run in runs if any(is_meant(*each) for each in run.names)]


def select_events(target: str, events: Iterable[Event]) -> list[Event]:
    """Return those about this name, the latest last. It may be a generateName, or SkyPilot's own."""
    pattern = re.escape(target.rpartition("/")[2]) + r"(-([0-9a-f]{8}-(head|worker\d+))?)?"
    found = (each for each in events if re.fullmatch(pattern, each.involved_object.name))
    return sorted(found, key=lambda each: each.time)


def find_last_stop(events: Iterable[Event]) -> tuple[Owner, Cause] | None:
    """Take one name's Events in order. Anything else after a stop means that it came again."""
    stop, stopped_at = None, 0.0
    for each in events:
        is_stop = each.reason.startswith(("Stopped", "EvictedDueTo")) or each.message.startswith("Preempted")
        if is_stop and (cause := read_stop(each.message)):
            stop, stopped_at = (each.involved_object, cause), each.time
        elif stop and not is_stop and each.reason != stop[1].reason and each.time > stopped_at + 1:
            stop = None
    return stop


def explain_absence(target: str, runs: Sequence[Run], events: Sequence[Event]) -> str:
    name, lead = target.rpartition("/")[2], f"found no run called {quote(target)}"
    if events:
        last, on = events[-1], events[-1].involved_object
        return f"{lead}; the last word on {on.kind} {on.name} was {last.reason}: {quote_event(last)}"
    near = suggest(name, {each for run in runs for _, each in run.names})
    if namesakes := match_runs(runs, name):
        near = f" (did you mean {quote(namesakes[0].title)}?)"
    return f"{lead}{near}; check -n, or leave the name out for a list"


def quote_event(event: Event) -> str:
    """Without its place, which may be old, and the advice to run this very command."""
    return re.split(r" It is \d+\w\w in line| For more, run: ", event.message)[0]


def _refer(pod: Pod) -> Owner:
    return Owner("v1", "Pod", pod.metadata.name, uid=pod.metadata.uid)


class _Family:
    """Who owns whom."""

    def __init__(
        self, parents: Mapping[Kind, Sequence[Work]], pods: Sequence[Pod], warnings: Iterable[Event]
    ) -> None:
        self._warnings: dict[str, list[Event]] = defaultdict(list)
        for event in warnings:
            self._warnings[event.involved_object.uid].append(event)
        self._parents = {each.metadata.uid: each for listed in parents.values() for each in listed}
        self._metas = {each.metadata.uid: each.metadata for each in (*self._parents.values(), *pods)}
        self.owners = {
            each.metadata.uid: Owner(kind.api_version, kind.name, each.metadata.name, uid=each.metadata.uid)
            for kind, listed in parents.items()
            for each in listed
        }
        self._children: dict[str, list[Owner]] = defaultdict(list)
        for owner in self.owners.values():
            for above in self.climb(owner)[1:]:
                self._children[above.uid].append(owner)

    def climb(self, start: Owner) -> list[Owner]:
        """Return it and its owners, as far up as they are known."""
        chain = [start]
        while len(chain) < MAX_DEPTH and (meta := self._metas.get(chain[-1].uid)) and meta.owner_references:
            chain.append(max(meta.owner_references, key=lambda each: each.controller))
        return chain

    def find_top(self, chain: Sequence[Owner]) -> Owner:
        return next((each for each in reversed(chain) if each.uid in self.owners), chain[0])

    def list_tops(self) -> list[Owner]:
        return [each for each in self.owners.values() if self.find_top(self.climb(each)) is each]

    def build_run(self, namespace: str, top: Owner, workload: Workload | None, pods: list[Pod] | None) -> Run:
        relatives = [*self.climb(top), *self._children[top.uid]]
        relatives += [each for pod in pods or () for each in self.climb(_refer(pod))]
        metas = [self._metas[each.uid] for each in relatives if each.uid in self._metas]
        if workload:
            own = workload.metadata
            relatives += Owner(kind="Workload", name=own.name), *own.owner_references
            metas += [each.template.metadata for each in workload.spec.pod_sets if each.template.metadata]
        names = {(each.kind.lower(), each.name) for each in relatives}
        names.update(each for meta in metas for each in _list_given_names(meta) if each[1])
        conditions = self._parents[top.uid].status.conditions if top.uid in self._parents else ()
        ending = next((each for each in conditions if each.type in ENDS and each.status == "True"), None)
        uids = {each.uid for each in relatives}
        warnings = [each for uid in uids & self._warnings.keys() for each in self._warnings[uid]]
        # Some controllers write a refused create into a condition, where it outlasts its Event.
        told = (it for uid in uids & self._parents.keys() for it in self._parents[uid].status.conditions)
        refusals = (each for each in told if each.type == "ReplicaFailure")
        warnings += [Event(reason=each.reason, message=each.message) for each in refusals]
        meta = self._metas.get(top.uid)
        return Run(top, namespace, workload, pods, meta, ending, frozenset(names), warnings=warnings)


def _list_given_names(meta: Meta) -> Iterator[tuple[str, str]]:
    """What the submitters call it. SkyPilot's annotation is the name as typed, and its label has a suffix."""
    labels, annotations = meta.labels, meta.annotations
    for entries in (annotations, labels):
        yield "skypilot", entries.get(keys.SKYPILOT_CLUSTER_LABEL, "")
        yield "group", entries.get(keys.GROUP_LABEL, "")
    yield "skypilot", annotations.get("skypilot-managed-job-name", "")
    # An orphan keeps these.
    yield "job", labels.get(keys.JOB_NAME_LABEL, "")
    yield "jobset", labels.get(keys.JOBSET_NAME_LABEL, "")
    yield "flyte", labels.get("execution-id", "")
    if run_id := annotations.get("metaflow/run_id"):
        yield "metaflow", run_id
        yield "metaflow", f"{annotations.get('metaflow/flow_name')}/{run_id}"
