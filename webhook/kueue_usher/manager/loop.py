"""The controller's one loop: survey the caches if they have changed, and then write what is due."""

import asyncio
import logging
import time
from datetime import UTC, datetime
from typing import NoReturn

from kueue_usher.kube.api import Api
from kueue_usher.manager.announcer import Announcer
from kueue_usher.manager.bulletin import Bulletin, word_news
from kueue_usher.manager.caches import Caches
from kueue_usher.manager.options import ManagerOptions
from kueue_usher.manager.survey import Survey
from kueue_usher.manager.timeouts import TimeoutEnforcer
from kueue_usher.manager.unqueued import UnqueuedOwners

log = logging.getLogger(__name__)

# After a survey it rests for a multiple of the time that took, so a large, busy cluster costs no whole core.
MIN_REST_SECONDS, MAX_REST_SECONDS, REST_FACTOR = 1, 6, 9


class Loop:
    def __init__(self, api: Api, caches: Caches, options: ManagerOptions) -> None:
        self._caches, self._options = caches, options
        self._bulletin = Bulletin()
        self._owners = UnqueuedOwners(api)
        self._revision: object = None  # Of the caches, at the last survey.
        self.survey = Survey(options.stuck_after)
        self.announcer = Announcer(api, self._bulletin)
        self.enforcer = TimeoutEnforcer(api, options.policy)
        self.surveys = {"ok": 0, "error": 0}

    async def run(self) -> NoReturn:
        await self.announcer.recall()
        while True:
            spent = 0.0
            # Old caches would have us tell what is no longer so.
            if self._caches.is_current:
                now, started = datetime.now(UTC), time.monotonic()
                expires_at = self.survey.expires_at
                is_stale = self._caches.revision != self._revision or (expires_at and expires_at <= now)
                if is_stale or not self._owners.is_complete:
                    await self._take_survey(now)
                spent = time.monotonic() - started
                await self.announcer.announce(now.timestamp())
                await self.enforcer.enforce(now.timestamp())
            await asyncio.sleep(min(max(spent * REST_FACTOR, MIN_REST_SECONDS), MAX_REST_SECONDS))

    async def _take_survey(self, now: datetime) -> None:
        caches, survey, cluster = self._caches, self.survey, self._caches.cluster
        self._revision, survey.expires_at = caches.revision, None
        try:
            survey.take(cluster.view, cluster.policy, caches.workloads, caches.pods, caches.nodes, now)
        except Exception:  # A restart would meet the same objects.
            log.exception("cannot survey the cluster, and will try again when it changes")
            self.surveys["error"] += 1
            self.enforcer.post(())
            return
        self.surveys["ok"] += 1
        news = (word_news(each, now, self._options.stuck_after) for each in survey.stalls)
        unqueued = await self._owners.list_news(survey.unqueued)
        self._bulletin.post([*filter(None, news), *unqueued], now.timestamp())
        if self._options.fail_timed_out_jobs:
            self.enforcer.post(survey.stalls)
