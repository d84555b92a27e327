"""One review: decide from the caches, and go to the API server only where the decision calls for it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from msgspec import Raw, json
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.review import Answer, GroupKind, Request, answer_decision, answer_failure
from kueue_usher.api.meta import Json, Meta, decode
from kueue_usher.api.view import Ref, View
from kueue_usher.decision.case import Case
from kueue_usher.decision.create import decide_create
from kueue_usher.decision.report import Report, Severity, report
from kueue_usher.decision.result import Decision
from kueue_usher.decision.submitter import record_submitter
from kueue_usher.decision.turns import find_unmade_queue
from kueue_usher.decision.update import decide_update
from kueue_usher.decision.updates.running import decide_orphaning
from kueue_usher.jobs.groups import Founding, GroupFacts, GroupKey, find_group_key
from kueue_usher.jobs.job import GenericJob, read_object, read_workload
from kueue_usher.jobs.kinds import JOB_SET, KINDS, STATEFUL_SET, UNQUEUEABLE, Kind
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.settings import Choices
from kueue_usher.scheduler.ledger import Ledger
from kueue_usher.text import quote


class Source(Protocol):
    """A deadline is a `time.monotonic()`. No method raises because the cluster is away."""

    @property
    def policy(self) -> CompiledPolicy: ...

    @property
    def view(self) -> View: ...

    async def recall_group(self, key: GroupKey, pod: str, deadline: float) -> GroupFacts | None:
        """Return facts that were just read, or are being read, if they are good enough for this pod."""

    async def read_group(self, key: GroupKey, deadline: float) -> GroupFacts | None:
        """Return facts that are no older than this call, or None if they cannot be had."""

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        """Return the view with those of these objects that do exist, and the ones that could not be read.

        The reads count against the limit of `namespace`.
        """


log = logging.getLogger(__name__)

# Given a deadline, says whether no pod is founding this group on other terms. None: that cannot be known.
Agree = Callable[[Founding, float], Awaitable[bool | None]]
# Given a kind, a namespace, a name and a deadline, returns that object if it can be read.
Read = Callable[[Kind, str, str, float], Awaitable[Json | None]]
# Given a job and a deadline, returns how many pods its Workload counts, or 0 if that is not known.
Count = Callable[[Meta, float], Awaitable[int]]
# Given a namespace, a name and a deadline, tries to make that user's queue.
MakeQueue = Callable[[str, str, float], Awaitable[None]]
Decide = Callable[[Case], Decision]
RETRY_SECONDS = 0.25
LAST_TRY_SECONDS = 1.5  # A launch is read at most once a second.


def _decide_new(case: Case) -> Decision:
    return record_submitter(case, decide_create(case))


def _has_time_to_retry(deadline: float) -> bool:
    return time.monotonic() + LAST_TRY_SECONDS <= deadline


class Reviewer:
    def __init__(
        self,
        source: Source,
        *,
        fail_open: bool = False,
        clock: Callable[[], float] = time.time,
        agree: Agree | None = None,
        read: Read | None = None,
        count: Count | None = None,
        make_queue: MakeQueue | None = None,
        is_policy_ahead: Callable[[], bool] = lambda: False,
    ) -> None:
        self._source = source
        self._fail_open = fail_open
        self._clock = clock
        self._agree = agree
        self._read = read
        self._count = count
        self._make_queue = make_queue
        self._is_policy_ahead = is_policy_ahead
        self._ledger = Ledger()

    async def review(self, request: Request, patience: float = 8) -> Answer:
        """Never raises. Look-ups take no more than `patience` seconds in all."""
        try:
            return await self._review(request, time.monotonic() + patience)
        except Exception:
            log.exception("cannot decide review %s", quote(request.uid))
            text = f"internal error; ask an admin to search the webhook's log for {quote(request.uid)}"
            return answer_failure(request, None, text, fail_open=self._fail_open)

    async def _review(self, request: Request, deadline: float, *, is_scale: bool = False) -> Answer:
        if request.sub_resource == "scale":
            return await self._review_scale(request, deadline)
        named = (request.kind.group, request.kind.kind)
        kind = KINDS.get(named) or UNQUEUEABLE.get(named) or self._source.policy.external_kinds.get(named)
        if not kind or request.sub_resource not in ("", "resize") or request.operation == "CONNECT":
            return answer_decision(request, None, Decision(untouched="it is not a workload"))
        is_delete = request.operation == "DELETE"
        try:
            workload = read_workload(kind, request.old_object if is_delete else request.object)
            old = read_workload(kind, request.old_object) if request.operation == "UPDATE" else None
        except (ValueError, RecursionError) as error:
            return answer_decision(request, None, self._refuse_unreadable(request, error))

        key = None if old or is_delete else find_group_key(request.namespace, workload)
        group = await self._source.recall_group(key, workload.meta.name, deadline) if key else None
        policy, view, user = self._source.policy, self._source.view, request.user_info
        case = Case(workload, request.namespace, user, policy, view, self._ledger, self._clock(), key, group)
        if old:
            parent = await self._read_parent(request.namespace, old, workload, deadline)
            counted = await self._count_replicas(old, workload, deadline)
            case = self._refresh(case, parent=parent, counted=counted, is_scale=is_scale)
        decide = partial(decide_update, old=old) if old else decide_orphaning if is_delete else _decide_new
        decision = await self._decide(case, deadline, decide)
        if key and decision.founding and not request.dry_run:
            decision = await self._found_group(case, key, decision, deadline)
        if decision.report.reaches(Severity.FAILURE) and not decision.is_audit:
            failure = max(decision.problems, key=lambda each: each.severity)
            return answer_failure(request, workload, failure.text, fail_open=self._fail_open)
        answer = answer_decision(request, workload, decision)
        if answer.response.allowed and not (request.dry_run or decision.is_audit):
            if decision.claim:
                self._ledger.hold(decision.claim, self._clock())
            if policy.has_per_user and decision.edit and (queue := find_unmade_queue(case, decision.edit)):
                # Noted first, or a burst of new names would pass the bound.
                self._ledger.await_queue(f"{case.namespace}/{queue}", case.now)
                if self._make_queue:
                    await self._make_queue(case.namespace, queue, deadline)
        return answer

    async def _review_scale(self, request: Request, deadline: float) -> Answer:
        """Judge it as the update of its StatefulSet that it stands for. Kueue's webhook never sees it."""
        stored = self._read and await self._read(STATEFUL_SET, request.namespace, request.name, deadline)
        if not stored:
            text = f"cannot read StatefulSet {quote(request.name)} now, to see whether Kueue allows this"
            return answer_failure(request, None, text, fail_open=True)
        if keys.QUEUE_LABEL not in stored["metadata"].get("labels", {}):
            return answer_decision(request, None, Decision(untouched="it is not queued"))
        scales = (decode(each, Json).get("spec", {}) for each in (request.old_object, request.object))
        specs = (stored["spec"] | {"replicas": each.get("replicas", 0)} for each in scales)
        old, new = (Raw(json.encode(stored | {"spec": each})) for each in specs)
        kind = GroupKind(STATEFUL_SET.name, STATEFUL_SET.group)
        update = replace(request, kind=kind, sub_resource="", old_object=old, object=new)
        return await self._review(update, deadline, is_scale=True)

    async def _count_replicas(self, old: GenericJob, new: GenericJob, deadline: float) -> int:
        is_scaled = new.kind is STATEFUL_SET and new.pod_count not in (0, old.pod_count)
        is_queued = keys.QUEUE_LABEL in old.meta.labels
        return await self._count(old.meta, deadline) if self._count and is_scaled and is_queued else 0

    async def _read_parent(
        self, namespace: str, old: GenericJob, new: GenericJob, deadline: float
    ) -> GenericJob | None:
        owner, is_resumed = new.owner, old.spec.suspend and not new.spec.suspend
        if not (self._read and is_resumed and owner and KINDS.get(owner.group_kind) is JOB_SET):
            return None
        stored = await self._read(JOB_SET, namespace, owner.name, deadline)
        with suppress(ValueError):
            return read_object(JOB_SET, stored) if stored else None
        return None

    async def _decide(self, case: Case, deadline: float, decide: Decide = _decide_new) -> Decision:
        """The last thing that this does is decide, so no other review comes between that and the ledger."""
        source, key, namespace = self._source, case.group_key, case.namespace
        settled: set[Ref | GroupKey] = set()
        while True:
            decision = decide(case)
            if settled.issuperset(decision.report.doubts):
                if not self._is_worth_waiting(decision, deadline):
                    return decision
                # For the watches to bring it. Reading again would use up the namespace's look-ups.
                await asyncio.sleep(RETRY_SECONDS)
                case = self._refresh(case, view=case.view.defer_to(source.view))
                continue
            doubts = [each for each in dict.fromkeys(decision.report.doubts) if each not in settled]
            if key and key in doubts:
                settled.add(key)
                case = self._refresh(case, group=await source.read_group(key, deadline))
                continue
            settled.update(doubts)
            refs = [each for each in doubts if isinstance(each, Ref)]
            view, failed = await source.confirm(case.view, refs, deadline, namespace)
            case = self._refresh(case, view=view, unread=case.unread.union(failed))
            if Ref("Namespace", namespace) in failed:
                text = f"cannot read namespace {quote(namespace)} now; try again"
                return Decision(report("Unavailable", text, Severity.FAILURE))

    def _is_worth_waiting(self, decision: Decision, deadline: float) -> bool:
        """Amid an upgrade, the queue, quota or class that a run lacks may be the next thing written."""
        found = decision.report
        if not found.reaches(Severity.PROBLEM) or found.reaches(Severity.REFUSAL) or decision.is_audit:
            return False
        lacks_object = any(isinstance(each, Ref) for each in found.doubts)
        return lacks_object and self._is_policy_ahead() and _has_time_to_retry(deadline)

    def _refresh(self, case: Case, **facts: object) -> Case:
        """The policy may have changed while these facts were read."""
        return replace(case, policy=self._source.policy, now=self._clock(), **facts)

    async def _found_group(self, case: Case, key: GroupKey, decision: Decision, deadline: float) -> Decision:
        """Hold a pod back while a sibling is on its way on other terms. Once that is stored, it is copied."""
        while self._agree and decision.founding and (decision.is_audit or not decision.list_objections()):
            if is_agreed := await self._agree(decision.founding, deadline):
                break
            if is_agreed is None or not _has_time_to_retry(deadline):
                found = _report_disagreement(key, is_known=is_agreed is not None)
                return replace(decision, report=decision.report + found)
            await asyncio.sleep(RETRY_SECONDS)
            if group := await self._source.read_group(key, deadline):
                decision = await self._decide(self._refresh(case, group=group), deadline)
        return decision

    def _refuse_unreadable(self, request: Request, error: Exception) -> Decision:
        policy, namespace = self._source.policy, self._source.view.namespaces.get(request.namespace)
        scope = namespace and policy.scope(namespace)
        if scope and not scope.selected:
            return Decision(untouched="its namespace has not opted in")
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
        found = report("InvalidObject", f"cannot read this {request.kind.kind}: {cause}", Severity.REFUSAL)
        return Decision(found, Choices(**(policy.resolve_namespace(scope) if scope else policy.defaults)))


def _report_disagreement(key: GroupKey, *, is_known: bool) -> Report:
    if not is_known:
        text = f"cannot make sure now that all pods of {key.title} get one queue; try again"
        return report("Unavailable", text, Severity.FAILURE)
    text = (
        f"another pod of {key.title} was just given another queue, priority, time limit or size, "
        "and Kueue would never start the two together; try again in a minute"
    )
    return report("GroupMismatch", text, Severity.REFUSAL)
