"""One review: decide from the caches, and go to the API server only where the decision calls for it."""

import logging
import time
from collections.abc import Callable

from kueue_usher.admission.answer import Answer, answer_decision, answer_failure
from kueue_usher.admission.review import Request
from kueue_usher.capacity import Ledger
from kueue_usher.cluster.source import Source
from kueue_usher.decision.create import decide_create
from kueue_usher.decision.model import Case, Decision, Problem, Severity
from kueue_usher.decision.update import decide_update
from kueue_usher.objects.view import Ref
from kueue_usher.text import quote
from kueue_usher.workloads.groups import find_group_key
from kueue_usher.workloads.job import read_workload
from kueue_usher.workloads.kinds import KINDS

log = logging.getLogger(__name__)

# Conclusions about a group that are too grave to draw from an answer that was shared.
_DOUBTFUL = ("GroupEnded", "GroupFull", "GroupMismatch", "GroupSizeUnknown", "QueuedAlone", "Unavailable")


class Reviewer:
    def __init__(
        self, source: Source, *, fail_open: bool = False, clock: Callable[[], float] = time.time
    ) -> None:
        self._source = source
        self._fail_open = fail_open
        self._clock = clock
        self._ledger = Ledger()

    async def review(self, request: Request, patience: float = 8) -> Answer:
        """Never raises. Look-ups take no more than `patience` seconds in all."""
        try:
            return await self._review(request, time.monotonic() + patience)
        except Exception:
            log.exception("cannot decide review %s", quote(request.uid))
            text = f"internal error; ask an admin to search the webhook's log for {quote(request.uid)}"
            return answer_failure(request, None, text, fail_open=self._fail_open)

    async def _review(self, request: Request, deadline: float) -> Answer:
        kind = KINDS.get((request.kind.group, request.kind.kind))
        if not kind or request.sub_resource or request.operation not in ("CREATE", "UPDATE"):
            return answer_decision(request, None, Decision(untouched="it is not a workload"))
        try:
            workload = read_workload(kind, request.object)
            old = read_workload(kind, request.old_object) if request.operation == "UPDATE" else None
        except (ValueError, RecursionError) as error:
            return answer_decision(request, None, self._refuse_unreadable(request, error))

        source = self._source
        case = Case(
            workload, request.namespace, request.user_info, source.policy, source.view, self._ledger, 0, old
        )
        case.group_key = None if old else find_group_key(request.namespace, workload)
        decision = await self._decide(case, deadline)
        if not decision.is_audit:
            for problem in decision.problems:
                if problem.reason == "Unavailable":
                    return answer_failure(request, workload, problem.text, fail_open=self._fail_open)
        answer = answer_decision(request, workload, decision)
        if decision.claim and answer.response.allowed and not (request.dry_run or decision.is_audit):
            self._ledger.hold(decision.claim, case.now)
        return answer

    async def _decide(self, case: Case, deadline: float) -> Decision:
        """The last thing that this does is decide, so no other review comes between that and the ledger."""
        source, key = self._source, case.group_key
        if key:
            case.group = await source.recall_group(key, case.workload.meta.name, deadline)
        has_read_group = False
        confirmed: set[Ref] = set()
        while True:
            case.now = self._clock()
            decision = decide_update(case, case.old) if case.old else decide_create(case)
            is_unsure = case.group is None or any(each.reason in _DOUBTFUL for each in decision.problems)
            if key and decision.asked_group and is_unsure and not has_read_group:
                case.group, has_read_group = await source.read_group(key, deadline), True
            elif missing := [each for each in decision.missing if each not in confirmed]:
                confirmed.update(missing)
                case.view, failed = await source.confirm(case.view, missing, deadline)
                if Ref("Namespace", case.namespace) in failed:
                    text = f"cannot read namespace {quote(case.namespace)} now; try again"
                    return Decision(problems=[Problem("Unavailable", text, Severity.REFUSAL)])
            else:
                return decision

    def _refuse_unreadable(self, request: Request, error: Exception) -> Decision:
        policy, namespace = self._source.policy, self._source.view.namespaces.get(request.namespace)
        scope = namespace and policy.scope(namespace)
        if scope and not scope.selected:
            return Decision(untouched="its namespace has not opted in")
        decision = Decision(settings=policy.resolve_namespace(scope) if scope else policy.defaults)
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
        decision.report("InvalidObject", f"cannot read this {request.kind.kind}: {cause}", Severity.REFUSAL)
        return decision
