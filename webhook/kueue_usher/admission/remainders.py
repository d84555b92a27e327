"""Keeps the remainders of stopped runs, in the annotations of a Lease for each namespace.

One is written while the API server holds the pod's deletion, so before its submitter can replace it.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from kueue_usher import keys
from kueue_usher.admission.leases import LEASES, WRITES_PER_SECOND, annotate_lease
from kueue_usher.admission.review import Request, Response, Reviewed
from kueue_usher.api.meta import Object, decode
from kueue_usher.api.view import Remainder, View
from kueue_usher.decision.settings.remainders import StoppedPod, measure_remainder, name_returning_run
from kueue_usher.kube.api import TIMEOUT, Api, ApiError
from kueue_usher.kube.throttle import Batches, call_until
from kueue_usher.kube.watch import Watch
from kueue_usher.policy.scalars import read_count

log = logging.getLogger(__name__)

# Far longer than a submitter waits between tries. Not for good: a new SkyPilot controller reuses jobs' names.
KEEP_SECONDS = 3600
MAX_RUNS = 2000  # For one namespace. They take up to three quarters of what an object's annotations may.


class Remainders:
    def __init__(self, api: Api, home: str, release: str, view: View) -> None:
        self._api, self._home, self._release, self._view = api, home, release, view
        self._batches = Batches(self._write, 1 / WRITES_PER_SECOND)
        self._renewals: set[asyncio.Task[Any]] = set()
        self.watch = Watch(
            api,
            LEASES.path(home),
            Object,
            on_change=self._load,
            on_access=lambda is_allowed: None,  # As during a rollback, which must not stop the replicas.
            labels=f"{keys.OWNER_LABEL}={release}",
        )

    async def review(self, request: Request, timeout: float) -> Response:
        """Answer for the deletion of a stopped pod, which is always allowed."""
        try:
            pod = decode(request.old_object, StoppedPod)
            run, seconds = name_returning_run(pod.metadata), measure_remainder(pod)
            if run and seconds is not None and not request.dry_run:
                await self._batches.ask(request.namespace, (run, seconds), time.monotonic() + timeout)
        except Exception as error:
            log.warning("cannot note the time that pod %s/%s ran: %r", request.namespace, request.name, error)
        return Response(request.uid, allowed=True)

    def renew(self, batch: Sequence[Reviewed]) -> None:
        """A run that has no time left is remembered for as long as it keeps trying."""
        for request, answer, _ in batch:
            is_spent = any(each.reason == "TimeLimitExceeded" for each in answer.decision.problems)
            if is_spent and answer.workload and not request.dry_run:
                note = (name_returning_run(answer.workload.meta), 0)
                task = asyncio.create_task(
                    self._batches.ask(request.namespace, note, time.monotonic() + TIMEOUT)
                )
                self._renewals.add(task)
                task.add_done_callback(self._renewals.discard)

    async def _write(self, namespace: str, notes: list[tuple[str, int]], deadline: float) -> dict[Any, None]:
        now, known = int(time.time()), self._view.remainders.get(namespace, {})
        live = {run: each for run, each in known.items() if each.expires > now}
        for run, seconds in notes:  # A group's pods start apart, and an earlier pod may be deleted late.
            least = min(seconds, live.pop(run).seconds) if run in live else seconds
            live[run] = Remainder(least, now + KEEP_SECONDS)
        kept = dict(sorted(live.items(), key=lambda it: it[1].expires)[-MAX_RUNS:])
        annotations: dict[str, str | None] = {keys.PREFIX + run: None for run in known.keys() - kept}
        for run in kept.keys() & dict(notes):
            annotations[keys.PREFIX + run] = f"{kept[run].seconds} {kept[run].expires}"
        name, labels = f"{self._release}.{namespace}.remainders", {keys.OWNER_LABEL: self._release}
        try:
            await call_until(
                deadline, lambda: annotate_lease(self._api, self._home, name, namespace, annotations, labels)
            )
        except (ApiError, TimeoutError) as error:
            log.warning("a stopped run in namespace %s may get a new time limit: %r", namespace, error)
        return {}

    def _load(self, old: Any, lease: Object | None) -> None:
        namespace = (lease or old).key.removesuffix(".remainders").rpartition(".")[2]
        self._view.remainders.pop(namespace, None)
        if lease:
            self._view.remainders[namespace] = {
                name.removeprefix(keys.PREFIX): Remainder(*map(read_count, text.partition(" ")[::2]))
                for name, text in lease.metadata.annotations.items()
                if name.startswith(keys.PREFIX)
            }
