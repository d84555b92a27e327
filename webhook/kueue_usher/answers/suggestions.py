"""The smallest changes that would start a waiting run now.

Each is tried as the user would try it: the changed run goes through the webhook's decision, so the policy's
limits apply, and then to the back of its line in the replay.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.answers.answer import Amendment
from kueue_usher.answers.rehearsal import Rehearsal, choose_user, imagine, read_original
from kueue_usher.answers.runs import Run
from kueue_usher.api.pods import Container as PodContainer
from kueue_usher.api.pods import PodSpec, Resources, drop_selectors
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.decision.case import User
from kueue_usher.decision.report import Severity
from kueue_usher.decision.result import Decision
from kueue_usher.diagnosis.forecast import Replay
from kueue_usher.jobs.job import GenericJob, measure
from kueue_usher.jobs.kinds import TRAIN_JOB
from kueue_usher.jobs.podsets import JobPodSet
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.personal import find_shared
from kueue_usher.scheduler.demand import ONE, Reason
from kueue_usher.scheduler.usage import list_demands
from kueue_usher.text import count_noun

MAX_TRIED = 16  # Values of one setting.
# For any other reason the replay does not see what holds the run back, and would say that anything helps.
MENDABLE = frozenset(
    {"WaitingForQuota", "QuotaBorrowed", "BehindBlockedHead", "Preempted", "QueueMissing", *Reason}
) - {Reason.POD_TOO_LARGE, Reason.NO_MATCHING_NODE, Reason.GANG_TOO_LARGE, Reason.TOPOLOGY_TOO_SMALL}

_KUEUE_LABELS = {"queue": keys.QUEUE_LABEL, "priority": keys.PRIORITY_LABEL}


Suggestions = dict[str, Amendment]  # By their words.


class Sooner(NamedTuple):
    """The fields of a `Prospect` that cost the most."""

    suggestions: tuple[str, ...] = ()
    changes: tuple[Amendment, ...] = ()
    unchecked: tuple[str, ...] = ()


async def suggest(facts: Snapshot, replay: Replay, run: Run) -> Sooner:
    """`run` needs its stored objects."""
    policy, user = known(facts.policy, None), choose_user(facts, run)
    found = await _search(facts, replay, run)
    has_groups = policy and any(each.match.groups for each in policy.source.rules)
    is_unsure = has_groups and (user != known(facts.caller, User()) or not user.username)
    doubt = f"the policy's rules on groups: those of {user.username or 'its user'} are not known"
    return Sooner((*found,), (*found.values(),), (doubt,) if is_unsure else ())


async def _search(facts: Snapshot, replay: Replay, run: Run) -> Suggestions:
    """Those that leave the work as it is come first. There is at most one for each setting."""
    policy, workload = known(facts.policy, None), run.workload
    read = (read_original(facts, run, each) for each in run.stored)
    # A TrainJob's pods are in its runtime, which the decision reads. So only its settings are changed.
    jobs = [job for job in read if job and (job.pod_sets or job.kind is TRAIN_JOB)]
    # Of several replicas, one is no measure.
    if not (policy and workload and jobs) or jobs[0].spec.workloads != 1:
        return {}
    if jobs[0].is_pod:
        counts = {each.name: each.count for each in workload.spec.pod_sets}
        if len(counts) != len(jobs):
            return {}
        for job, stored in zip(jobs, run.stored, strict=True):
            role = stored["metadata"].get("annotations", {}).get(keys.ROLE_HASH_ANNOTATION)
            job.pod_sets[0].count = counts.get(role, workload.spec.pod_sets[0].count)
    return await _Trials(Rehearsal(facts, policy, facts.view), replay, run, workload, jobs).run()


class _Trials:
    def __init__(
        self, rehearsal: Rehearsal, replay: Replay, run: Run, workload: Workload, jobs: list[GenericJob]
    ) -> None:
        self._rehearsal, self._facts, self._policy = rehearsal, rehearsal.snapshot, rehearsal.policy
        self._replay, self._run, self._workload, self._jobs = replay, run, workload, jobs

    async def run(self) -> Suggestions:
        self._unchanged = await self._decide(Amendment())
        # The policy or the room may have changed.
        return await self._try(Amendment(), "submitted again as it is,") or {
            **await self._try_keys(self._list_values("pool", self._list_pools())),
            **await self._try_keys(self._list_values("queue", self._list_queues())),
            **await self._try_keys(self._list_accelerators()),
            **await self._try_fewer_pods(),
            **await self._try_fewer_devices(),
            **await self._try_keys(self._list_values("priority", self._list_priorities())),
        }

    def _list_values(self, setting: str, values: list[str]) -> Iterator[Amendment]:
        return (set_key(self._jobs[0], setting, each) for each in values[:MAX_TRIED])

    def _list_used(self) -> list[str]:
        return [name for each in self._unchanged for placed in each.pods for name in placed.accelerators]

    def _list_pools(self) -> list[str]:
        entries, used = self._policy.catalog.entries, self._list_used()
        pools = (pool.name for name in used if name in entries for pool in entries[name].node_pools)
        return [*dict.fromkeys(filter(None, pools))]

    def _list_queues(self) -> list[str]:
        queues = (each.metadata for each in self._facts.view.local_queues.values())
        return sorted({find_shared(each.name) for each in queues if each.namespace == self._run.namespace})

    def _list_priorities(self) -> list[str]:
        classes = sorted(self._facts.view.priority_classes.values(), key=lambda each: each.value)
        return [each.key for each in classes if each.value > self._workload.spec.priority]

    def _list_accelerators(self) -> Iterator[Amendment]:
        catalog, pod_sets = self._policy.catalog, [each for job in self._jobs for each in job.pod_sets]
        is_typed = any(drop_selectors(each.spec, catalog.type_keys) != each.spec for each in pod_sets)
        entries = catalog.entries.values()
        asked = {name for each in list_demands(self._workload) for name, _ in each.requests}
        names = [each.name for each in entries if each.resource in asked]
        return (replace(each, drops_type=is_typed) for each in self._list_values("accelerator", names))

    async def _try_keys(self, changes: Iterator[Amendment]) -> Suggestions:
        for change in changes:
            ((key, value),) = (change.labels | change.annotations).items()
            instead = " in place of the type that its pods select," if change.drops_type else ""
            if found := await self._try(change, f"with {key}={value}{instead}"):
                return found
        return {}

    async def _try_fewer_pods(self) -> Suggestions:
        largest, pod_sets = find_largest(self._jobs), sum(len(job.pod_sets) for job in self._jobs)
        if not largest or not (count := await self._find_most(largest.count, lambda it: Amendment(pods=it))):
            return {}
        where = f" in {largest.name}" if pod_sets > 1 and not self._jobs[0].is_pod else ""
        how = f"with {count_noun(count, 'pod')}{where} instead of {largest.count}"
        return await self._try(Amendment(pods=count), how)

    async def _try_fewer_devices(self) -> Suggestions:
        is_device = self._policy.catalog.is_accelerator
        requests = (each.requests.items() for job in self._jobs for each in job.pod_sets)
        asked = {(name, amount // ONE) for each in requests for name, amount in each if is_device(name)}
        if len(asked) != 1:
            return {}
        (resource, had), used = asked.pop(), set(self._list_used()) & self._policy.catalog.entries.keys()
        if not (count := await self._find_most(had, lambda it: Amendment(devices=it))):
            return {}
        name = used.pop() if len(used) == 1 else resource
        return await self._try(Amendment(devices=count), f"with {count} {name} for each pod instead of {had}")

    async def _find_most(self, limit: int, build: Callable[[int], Amendment]) -> int:
        """Return the largest number below the limit with which it starts, or 0."""
        low, high = 0, limit
        while high - low > 1:
            middle = (low + high) // 2 if low else 1
            low, high = (middle, high) if await self._starts(build(middle)) else (low, middle)
        return low

    async def _try(self, change: Amendment, how: str) -> Suggestions:
        forecast = (imagined := await self._starts(change)) and self._replay.find_start(imagined)
        if not forecast or not forecast.starts_at:  # Quota may not be all that it needs.
            return {}
        cost = f", by preempting {count_noun(len(forecast.victims), 'run')}" if forecast.victims else ""
        return {f"{how} it would start now{cost}": change}

    async def _starts(self, change: Amendment) -> Workload | None:
        decisions = await self._decide(change)
        known = {each.reason for decision in self._unchanged for each in decision.problems}
        # A warning that it has anyway is harmless, unless it is about quota or nodes.
        for problem in (each for decision in decisions for each in decision.problems):
            if problem.severity > Severity.WARNING or problem.reason not in known - {*Reason}:
                return None
        imagined = imagine(self._facts.view, self._workload.metadata, decisions, self._workload.spec.priority)
        return imagined if imagined and self._replay.starts_now(imagined) else None

    async def _decide(self, change: Amendment) -> list[Decision]:
        jobs = apply_change(self._policy.catalog, self._jobs, change)
        user = choose_user(self._facts, self._run)
        return [await self._rehearsal.try_job(self._run.namespace, user, each) for each in jobs]


def set_key(job: GenericJob, setting: str, value: str) -> Amendment:
    """A key that the run already has for that setting is the one to change, since it may outrank ours."""
    key = _KUEUE_LABELS[setting] if _KUEUE_LABELS.get(setting) in job.meta.labels else keys.PREFIX + setting
    return Amendment(annotations={key: value}) if key in job.meta.annotations else Amendment({key: value})


def find_largest(jobs: list[GenericJob]) -> JobPodSet | None:
    """The first wins a tie, so a leader is never preferred to workers that are more."""
    return max((each for job in jobs for each in job.pod_sets), key=lambda each: each.count, default=None)


def apply_change(catalog: Catalog, jobs: list[GenericJob], change: Amendment) -> list[GenericJob]:
    largest, changed = find_largest(jobs), []
    for job in jobs:
        labels, annotations = job.meta.labels | change.labels, job.meta.annotations | change.annotations
        meta = replace(job.meta, labels=labels, annotations=annotations)
        pod_sets = [
            replace(
                each,
                meta=meta if job.is_pod else each.meta,
                spec=_change_spec(catalog, each.spec, change),
                count=change.pods if change.pods and each is largest else each.count,
            )
            for each in job.pod_sets
        ]
        changed.append(replace(job, meta=meta, pod_sets=measure(pod_sets)))
    return changed


def _change_spec(catalog: Catalog, spec: PodSpec, change: Amendment) -> PodSpec:
    if change.drops_type:
        spec = drop_selectors(spec, catalog.type_keys)
    if devices := change.devices:
        spec = replace(spec, containers=tuple(_resize(catalog, each, devices) for each in spec.containers))
    return spec


def _resize(catalog: Catalog, container: PodContainer, devices: int) -> PodContainer:
    if not (old := container.resources):
        return container
    requests, limits = (
        {name: devices if catalog.is_accelerator(name) else amount for name, amount in each.items()}
        for each in (old.requests, old.limits)
    )
    return replace(container, resources=Resources(requests, limits))
