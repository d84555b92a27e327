"""The controller's main loop: survey the caches if they have changed, and then write what is due."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, NoReturn

from msgspec import structs

from kueue_usher.answers.answer import Prospect
from kueue_usher.answers.board import SLACK_SECONDS
from kueue_usher.answers.prospects import Prospects
from kueue_usher.api.events import Event
from kueue_usher.api.meta import Object, Owner
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import Snapshot, known, need
from kueue_usher.controllers.announcer import ROUND_SECONDS, Announcer, EventQueue
from kueue_usher.controllers.caches import Caches
from kueue_usher.controllers.events import Notice
from kueue_usher.controllers.hours import Account, Meter, count_held
from kueue_usher.controllers.notices import find_warning_time, word_stall, word_tenure, word_unqueued
from kueue_usher.controllers.publisher import Publisher
from kueue_usher.controllers.suggester import Suggester
from kueue_usher.controllers.timeouts import TimeoutEnforcer
from kueue_usher.diagnosis.cause import OVERDUE
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.owners import find_pod_owner, find_topmost
from kueue_usher.diagnosis.pools import PoolUsage, list_shares, measure_pools
from kueue_usher.diagnosis.quota import QuotaState
from kueue_usher.diagnosis.stalls import Hang, Stall
from kueue_usher.kube.api import Api, ApiError, Resource
from kueue_usher.scheduler.usage import holds_quota, is_waiting
from kueue_usher.scheduler.wording import Wording

log = logging.getLogger(__name__)

# A container that keeps crashing runs for a while at each restart. Only this long a while is a recovery.
RECOVERY = timedelta(minutes=5)
# After a survey it rests for a multiple of the time that took, so a large, busy cluster costs no whole core.
MIN_REST_SECONDS, MAX_REST_SECONDS, REST_FACTOR = 1, 6, 9
# People know these by their own owner: a Deployment, a LeaderWorkerSet, a JobSet or a CronJob.
_GO_BETWEENS = {
    ("apps", "ReplicaSet"): Resource("apps/v1", "replicasets"),
    ("apps", "StatefulSet"): Resource("apps/v1", "statefulsets"),
    ("batch", "Job"): Resource("batch/v1", "jobs"),
}


class _Clock(NamedTuple):
    stall: Stall
    up_since: datetime | None = None  # Of a run whose containers were failing, and now run.


class Survey:
    def __init__(self, stuck_after: timedelta) -> None:
        self.stalls: list[Stall] = []
        self.found: list[tuple[Workload, Prospect]] = []  # Those that wait or hold quota where we serve.
        self.pools: list[PoolUsage] = []
        self.unqueued: list[Holder] = []  # Those whose owners are to be told.
        self.leftover = 0  # Devices of pods that Kueue started, and that will stay outside quota.
        self.held: Counter[Account] = Counter()
        self.stuck: Counter[Hang] = Counter()
        self.expires_at: datetime | None = None  # When time alone brings news.
        self._stuck_after = stuck_after
        self._clocks: dict[tuple[str, Hang | None], _Clock] = {}
        self._is_first = True

    def take(self, snapshot: Snapshot) -> Prospects:
        view, policy, workloads = snapshot.view, need(snapshot.policy), need(snapshot.workloads)
        catalog, now = policy.catalog, snapshot.now
        holders = snapshot.list_holders(catalog)
        outside = [each for each in holders if each.is_unqueued]
        self.stalls = self._time(snapshot.list_stalls(holders), workloads, now)
        stuck = (each for each in self.stalls if each.is_stuck(now, self._stuck_after))
        self.stuck = Counter({each.subject.uid: each.hang for each in stuck if each.hang}.values())
        served = policy.list_selected(view)
        prospects = Prospects(snapshot, Wording(view, catalog), QuotaState(view, workloads))
        causes = {each.workload: each.cause for each in self.stalls}
        self.found = [
            (each, prospects.find(each, causes.get(each.key)))
            for each in snapshot.timed.values()
            if each.metadata.namespace in served and (is_waiting(each) or holds_quota(each))
        ]
        deadlines = [time for it in self.stalls if (time := it.find_deadline(self._stuck_after))]
        deadlines += [time for each, _ in self.found if (time := find_warning_time(each))]
        # A reader takes a start that is long past for the sign of a controller that is down.
        lag = timedelta(seconds=SLACK_SECONDS / 2)
        deadlines += [it.starts_at + lag for _, it in self.found if it.starts_at]
        deadlines += [it.up_since + RECOVERY for it in self._clocks.values() if it.up_since]
        deadlines += [each.stuck_at for each in outside if each.stuck_at]
        self.expires_at = min((each for each in deadlines if each > now), default=None)

        shares = [*list_shares(view, catalog, workloads)]
        self.pools = measure_pools(view, catalog, shares, known(snapshot.nodes, None), outside)
        self.held = count_held(snapshot, self.pools, holders, shares)
        self.leftover = sum(sum(each.devices.values()) for each in outside if each.find_trouble(now))
        has_quota = not policy.values.tas.levels
        wrong = (it for it in outside if it.find_trouble(now) or (it.standing == "NotQueued" and has_quota))
        self.unqueued = [each for each in wrong if each.pod.metadata.namespace in served]
        return prospects

    def list_notices(self, now: datetime) -> Iterator[Notice]:
        by_key = {each.key: prospect for each, prospect in self.found}
        told = (word_stall(each, now, self._stuck_after, by_key.get(each.workload)) for each in self.stalls)
        yield from filter(None, told)
        yield from (notice for each in self.found for notice in word_tenure(*each, now))

    def _time(self, stalls: Iterable[Stall], workloads: Iterable[Workload], now: datetime) -> list[Stall]:
        """No object says when its last pod ended. So only the first survey goes by the objects' times."""
        earlier = {key: it for key, it in self._clocks.items() if now - (it.up_since or now) < RECOVERY}
        clocks, timed = {}, []
        for stall in stalls:
            if stall.since:
                key, is_due = (stall.subject.uid, stall.hang), stall.hang is Hang.NOT_ADMITTED
                if not self._is_first:
                    since = (earlier[key].stall.since if key in earlier else None) or now
                    # While its queue admits others, Kueue is only busy.
                    stall = stall._replace(since=max(since, stall.since) if is_due else since)
                clocks[key] = _Clock(stall)
                if is_due and stall.is_stuck(now, self._stuck_after):
                    stall = stall._replace(cause=OVERDUE)
            timed.append(stall)
        admitted = {find_topmost(each).uid for each in workloads if each.find_condition("Admitted")}
        for key, (stall, up_since) in earlier.items():
            if key not in clocks and stall.cause.reason == "PodsFailing" and stall.subject.uid in admitted:
                clocks[key] = _Clock(stall, up_since or now)
                # What was stuck stays so, or its alert would never last. Nothing becomes so while it runs.
                if stall.is_stuck(up_since or now, self._stuck_after):
                    timed.append(stall)
        self._clocks, self._is_first = clocks, False
        return timed


class _Owners:
    """The objects that people know others by."""

    def __init__(self, api: Api) -> None:
        self.is_complete = True  # Whether the last search found every owner.
        self._api = api
        self._topmost: dict[tuple[str, Owner], Owner] = {}

    async def find(self, named: Iterable[tuple[str, Owner]]) -> dict[tuple[str, Owner], Owner]:
        """Each is given with its namespace. One that cannot be read in time is left out."""
        wanted = set(named)
        found = self._topmost = {key: self._topmost[key] for key in wanted & self._topmost.keys()}
        deadline = time.monotonic() + ROUND_SECONDS
        for key in wanted - found.keys():
            if time.monotonic() < deadline and (topmost := await self._read_topmost(*key)):
                found[key] = topmost
        self.is_complete = len(found) == len(wanted)
        return found

    async def _read_topmost(self, namespace: str, owner: Owner) -> Owner | None:
        if not (resource := _GO_BETWEENS.get(owner.group_kind)):
            return owner
        try:
            found = await self._api.get(resource.path(namespace, owner.name), Object)
        except ApiError as error:
            log.debug("cannot read an owner in %s: %s", namespace, error)
            return None if error.is_passing else owner
        return next((each for each in found.metadata.owner_references if each.controller), owner)


class Surveyor:
    def __init__(
        self,
        api: Api,
        caches: Caches,
        stuck_after: timedelta,
        enforcer: TimeoutEnforcer,
        meter: Meter,
        publisher: Publisher,
    ) -> None:
        self.meter = meter
        self._caches, self._enforcer = caches, enforcer
        self._events, self._suggester, self._publisher = EventQueue(), Suggester(api), publisher
        self._owners, self._subjects = _Owners(api), _Owners(api)  # Of pods, and of others' Events.
        self._revision: object = None  # Of the caches, at the last survey.
        self.survey = Survey(stuck_after)
        self.announcer = Announcer(api, self._events)
        self.outcomes = {"ok": 0, "error": 0}

    async def run(self) -> NoReturn:
        await self.announcer.recall()
        while True:
            spent = 0.0
            # Old caches would have us tell what is no longer so.
            if self._caches.is_current:
                now, started = datetime.now(UTC), time.monotonic()
                expires_at = self.survey.expires_at
                is_stale = self._caches.revision != self._revision or (expires_at and expires_at <= now)
                if is_stale := is_stale or not (self._owners.is_complete and self._subjects.is_complete):
                    await self._take_survey(now)
                if await self._suggester.try_some(now.timestamp()) or is_stale:
                    self._publisher.post(self._suggester.complete(self.survey.found), now.timestamp())
                spent = time.monotonic() - started
                await self._publisher.publish(time.time())
                await self.announcer.announce(now.timestamp())
                await self._enforcer.enforce(now.timestamp())
            await asyncio.sleep(min(max(spent * REST_FACTOR, MIN_REST_SECONDS), MAX_REST_SECONDS))

    async def _take_survey(self, now: datetime) -> None:
        caches, survey = self._caches, self.survey
        self._revision, survey.expires_at = caches.revision, None
        try:
            events = await self._lift(caches.events)
            snapshot = replace(caches.take_snapshot(), now=now, events=events)
            self._suggester.post(snapshot, survey.take(snapshot), survey.found)
        except Exception:  # A restart would meet the same objects.
            log.exception("cannot survey the cluster, and will try again when it changes")
            self.outcomes["error"] += 1
            self._enforcer.post(())
            survey.found = []  # Nothing is better than what may no longer be so.
            return
        self.outcomes["ok"] += 1
        self.meter.hold(survey.held, time.monotonic())
        pods = {(it.pod.metadata.namespace, find_pod_owner(it.pod.metadata)): it for it in survey.unqueued}
        found = (await self._owners.find(pods)).items()
        unqueued = (word_unqueued(key[0], owner, pods[key].find_trouble(now)) for key, owner in found)
        self._events.post([*survey.list_notices(now), *unqueued], now.timestamp())
        self._enforcer.post(survey.stalls)

    async def _lift(self, events: Iterable[Event]) -> list[Event]:
        """A refused create is reported on a JobSet's Job, say, of which the Workload knows nothing."""
        queued = {owner.uid for each in self._caches.workloads for owner in each.metadata.owner_references}
        spaces = {each.metadata.namespace for each in self._caches.workloads}
        named = [((each.metadata.namespace, each.involved_object), each) for each in events]
        found = await self._subjects.find(
            key for key, _ in named if key[0] in spaces and key[1].uid not in queued
        )
        return [structs.replace(each, involved_object=found.get(key, key[1])) for key, each in named]
