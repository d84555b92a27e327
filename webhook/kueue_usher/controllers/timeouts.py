"""Fails the jobs that have passed their time limit. Kueue only suspends them, so nobody hears."""

import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from kueue_usher import keys
from kueue_usher.api.meta import Json, Model, Object
from kueue_usher.api.workloads import ENDS, WorkSpec
from kueue_usher.cluster.live import ObjectName
from kueue_usher.controllers.announcer import ROUND_SECONDS
from kueue_usher.controllers.events import format_time
from kueue_usher.diagnosis.stalls import Stall
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.kube.api import CONFIG_MAPS, MERGE_PATCH, Api, ApiError, Resource

log = logging.getLogger(__name__)

FAILABLE = {
    key: Resource(it.api_version, it.resource)
    for key, it in KINDS.items()
    if it.name.endswith(("Job", "JobSet", "Application"))
}
# Of an empty ConfigMap beside the policy's. The chart makes it when failing is turned on, and it dates that.
SINCE_SUFFIX = "-failing-since"
PER_ROUND = 10
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 2, 300
_DECIDED = ENDS | {"SuccessCriteriaMet", "FailureTarget"}  # A Job has these while its pods stop.


class _Progress(Model, frozen=True):
    conditions: list[Json] = []
    start_time: str = ""
    active: int = 0
    terminating: int = 0
    failed: int = 0
    uncounted_terminated_pods: dict[str, list[str]] = {}
    jobs_status: list[Json] = []
    job_deployment_status: str = ""
    application_state: Json = {}


class Job(Object, frozen=True):
    spec: WorkSpec = WorkSpec()
    status: _Progress = _Progress()


def build_failure(job: Job, stall: Stall, stamp: str) -> Json | None:
    """Return the patch of its status, or None unless we queued it, it is suspended and its pods are gone."""
    meta = job.metadata
    is_ours = keys.QUEUE_LABEL in meta.labels and keys.DECISION_ANNOTATION in meta.annotations
    if not (meta.uid == stall.subject.uid and is_ours and job.spec.is_suspended):
        return None
    status = _describe_failure(stall.subject.kind, job.status, stall.cause.message, stamp)
    return status and {"metadata": {"resourceVersion": meta.resource_version}, "status": status}


def _describe_failure(kind: str, status: _Progress, message: str, stamp: str) -> Json | None:
    """Say it as the kind's own controller would. That must stop the pods first, as it may not later."""
    # Submitters know this reason from `activeDeadlineSeconds`. Trainer would erase any other.
    failure = {"reason": "DeadlineExceeded", "message": message}
    true = {each["type"] for each in status.conditions if each["status"] == "True"}
    added, fields = ["Failed"], dict[str, object]()
    match kind:
        case "RayJob":
            fields = {"jobDeploymentStatus": "Failed", "endTime": stamp, **failure}
            return fields if status.job_deployment_status == "Suspended" else None
        case "SparkApplication":
            state = {"state": "FAILED", "errorMessage": message}
            fields = {"applicationState": state, "terminationTime": stamp}
            return fields if status.application_state.get("state") == "SUSPENDED" else None
        case "Job":
            uncounted = status.uncounted_terminated_pods.values()
            is_stopped = not (status.active or status.terminating or any(uncounted))
            # Kueue clears the start, and a finished Job must have one. Metaflow reads the count alone.
            added = ["FailureTarget", "Failed"]
            fields = {"startTime": status.start_time or stamp, "failed": status.failed or 1}
        case "JobSet":  # Its controller deletes its Jobs once it has failed.
            is_stopped, fields = True, {"terminalState": "Failed"}
        case "TrainJob":
            is_stopped = "Suspended" in true and not any(each.get("active") for each in status.jobs_status)
        case _:
            is_stopped, fields = "Suspended" in true, {"completionTime": stamp}
    if not is_stopped or true & _DECIDED:
        return None
    conditions = [{"type": it, "status": "True", "lastTransitionTime": stamp, **failure} for it in added]
    return {"conditions": status.conditions + conditions, **fields}


class TimeoutEnforcer:
    def __init__(self, api: Api, policy: ObjectName, *, is_enabled: bool) -> None:
        self.failed = 0
        self._api, self._policy, self._is_enabled = api, policy, is_enabled
        self._since: datetime | None = None
        self._stalls: dict[str, Stall] = {}
        self._retries: dict[str, tuple[float, float]] = {}  # By UID: when to look again, and the last pause.

    def post(self, stalls: Iterable[Stall]) -> None:
        """A Job stays here until Kueue has seen it fail, and has finished its Workload."""
        self._stalls = {
            it.subject.uid: it
            for it in stalls
            if self._is_enabled
            and it.cause.reason == "TimeLimitExceeded"
            and it.subject.group_kind in FAILABLE
            and not self._is_spared(it)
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

    def _is_spared(self, stall: Stall) -> bool:
        """Its owner may still mean to resume one that was stopped before failing was turned on."""
        return bool(self._since and stall.evicted_at and stall.evicted_at < self._since)

    async def _read_since(self) -> datetime:
        path = CONFIG_MAPS.path(self._policy.namespace, self._policy.name + SINCE_SUFFIX)
        marker = await self._api.find(path, Object)
        created = marker and marker.metadata.creation_timestamp
        return datetime.fromisoformat(created) if created else datetime.fromtimestamp(0, UTC)

    async def _fail(self, stall: Stall, now: float) -> None:
        subject = stall.subject
        title = f"{subject.kind} {stall.namespace}/{subject.name}"
        path = f"{FAILABLE[subject.group_kind].path(stall.namespace, subject.name)}/status"
        try:
            self._since = self._since or await self._read_since()
            job = None if self._is_spared(stall) else await self._api.find(path, Job)
            if job and (patch := build_failure(job, stall, format_time(now))):
                await self._api.request("PATCH", path, patch, content_type=MERGE_PATCH)
                self.failed += 1
                log.info("failed %s, which had passed its time limit", title)
        except ApiError as error:
            level = logging.DEBUG if error.status == 409 else logging.WARNING
            log.log(level, "cannot fail %s, and will try again: %s", title, error)
