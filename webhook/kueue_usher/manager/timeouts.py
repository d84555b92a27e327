"""Fails the Jobs that have passed their time limit. Kueue only suspends them, so no submitter would hear."""

import logging
import time
from collections.abc import Iterable

from msgspec import field

from kueue_usher import keys
from kueue_usher.kube.api import Api, ApiError, Resource
from kueue_usher.manager.announcer import MERGE_PATCH, ROUND_SECONDS, format_time
from kueue_usher.objects.meta import Json, Model, Object
from kueue_usher.waiting.stalls import Stall

log = logging.getLogger(__name__)

JOBS = Resource("batch/v1", "jobs")
PER_ROUND = 10
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 2, 300


class JobSpec(Model, frozen=True):
    suspend: bool = False


class JobStatus(Model, frozen=True):
    conditions: list[Json] = []
    start_time: str = ""
    active: int = 0
    terminating: int = 0
    failed: int = 0
    uncounted_terminated_pods: dict[str, list[str]] = {}


class Job(Object, frozen=True):
    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = field(default_factory=JobStatus)


def build_failure(job: Job, stall: Stall, stamp: str) -> Json | None:
    """Return the patch of its status, or None unless it is Kueue's, is suspended and has no pods left."""
    meta, status = job.metadata, job.status
    is_kueues = meta.uid == stall.subject.uid and keys.QUEUE_LABEL in meta.labels
    has_pods = status.active or status.terminating or any(status.uncounted_terminated_pods.values())
    is_decided = any(it["type"] != "Suspended" and it["status"] == "True" for it in status.conditions)
    if not (is_kueues and job.spec.suspend) or has_pods or is_decided:
        return None
    # Submitters know this reason from `activeDeadlineSeconds`.
    failure = {"status": "True", "reason": "DeadlineExceeded", "message": stall.cause.message}
    failure |= {"lastProbeTime": stamp, "lastTransitionTime": stamp}
    return {
        "metadata": {"resourceVersion": meta.resource_version},
        "status": {
            "conditions": [
                *status.conditions,
                *({"type": it, **failure} for it in ("FailureTarget", "Failed")),
            ],
            "startTime": status.start_time or stamp,  # Kueue clears it, and a finished Job must have one.
            "failed": status.failed or 1,  # Metaflow reads this, and not the conditions.
        },
    }


class TimeoutEnforcer:
    def __init__(self, api: Api) -> None:
        self.failed = 0
        self._api = api
        self._stalls: dict[str, Stall] = {}
        self._retries: dict[str, tuple[float, float]] = {}  # By UID: when to look again, and the last pause.

    def post(self, stalls: Iterable[Stall]) -> None:
        """A Job stays here until Kueue has seen it fail, and has finished its Workload."""
        self._stalls = {
            it.subject.uid: it
            for it in stalls
            if it.cause.reason == "TimeLimitExceeded" and it.subject.group_kind == ("batch", "Job")
        }
        self._retries = {uid: self._retries.get(uid, (0, 0)) for uid in self._stalls}

    async def enforce(self, now: float) -> None:
        due = sorted((at, uid) for uid, (at, _) in self._retries.items() if at <= now)
        deadline = time.monotonic() + ROUND_SECONDS
        for _, uid in due[:PER_ROUND]:
            if time.monotonic() > deadline:
                return
            pause = min(max(self._retries[uid][1] * 1.5, MIN_RETRY_SECONDS), MAX_RETRY_SECONDS)
            self._retries[uid] = now + pause, pause
            await self._fail(self._stalls[uid], now)

    async def _fail(self, stall: Stall, now: float) -> None:
        namespace, name = stall.namespace, stall.subject.name
        path = f"{JOBS.path(namespace, name)}/status"
        try:
            job = await self._api.find(path, Job)
            if job and (patch := build_failure(job, stall, format_time(now))):
                await self._api.request("PATCH", path, patch, content_type=MERGE_PATCH)
                self.failed += 1
                log.info("failed Job %s/%s, which had passed its time limit", namespace, name)
        except ApiError as error:
            level = logging.DEBUG if error.status == 409 else logging.WARNING
            log.log(level, "cannot fail Job %s/%s, and will try again: %s", namespace, name, error)
