"""The `controller` process: its parts, and its metrics."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import Metric

from kueue_usher.controllers.caches import Caches
from kueue_usher.controllers.hours import Meter
from kueue_usher.controllers.publisher import Publisher
from kueue_usher.controllers.retirement import Retirement
from kueue_usher.controllers.survey import Surveyor
from kueue_usher.controllers.timeouts import TimeoutEnforcer
from kueue_usher.diagnosis.stalls import Hang
from kueue_usher.kube.api import Api
from kueue_usher.server.metrics import counter, gauge
from kueue_usher.server.process import Process, ProcessOptions, measure_ages
from kueue_usher.server.scrapers import Hours, Scrapers

log = logging.getLogger(__name__)

_POOL_FIGURES = {
    "nodes": ("usher_pool_nodes", "The pool's nodes that are up."),
    "allocatable": ("usher_pool_allocatable_devices", "Devices on those nodes."),
    "quota": ("usher_pool_quota_devices", "Nominal quota, of all queues and Cohorts."),
    "admitted": ("usher_pool_admitted_devices", "Devices whose quota a Workload holds."),
    "unqueued": ("usher_pool_unqueued_devices", "Devices held by pods that are within no quota."),
    "waiting": ("usher_pool_waiting_devices", "Devices that Workloads wait for."),
}


@dataclass(frozen=True, kw_only=True)
class ControllerOptions(ProcessOptions):
    name: str
    stuck_after: timedelta
    fail_timed_out_jobs: bool
    metrics_per_user: bool
    trust_scrapers: bool


class ControllerProcess(Process):
    def __init__(self, api: Api, options: ControllerOptions) -> None:
        self._caches = Caches(api, options.policy, options.kueue_config)
        super().__init__(options, self._caches.cluster.holder, lambda: self._caches.is_current)
        self._enforcer = TimeoutEnforcer(api, options.policy, is_enabled=options.fail_timed_out_jobs)
        self._meter = Meter(per_user=options.metrics_per_user)
        self._scrapers = None if options.trust_scrapers else Scrapers(api, self._caches.cluster)
        self._with_hours = CollectorRegistry()
        self._with_hours.register(self._registry)
        self._with_hours.register(Hours(self._meter))
        self._publisher = Publisher(api, options.name)
        self._surveyor = Surveyor(
            api, self._caches, options.stuck_after, self._enforcer, self._meter, self._publisher
        )
        self._parts += self._caches.run, self._publisher.watch.run, Retirement(api, self._caches).run

    async def _work(self) -> None:
        log.info("the caches are full, with %d unfinished Workloads", len(self._caches.workloads))
        surveying = self._start(self._surveyor.run())
        await self._stop.wait()
        surveying.cancel()
        await self._publisher.withdraw()

    def _find_obstacle(self) -> str:
        return "" if any(self._surveyor.outcomes.values()) else self._find_lack() or "starting"

    async def _scrape(self, request: web.Request) -> web.StreamResponse:
        if self._scrapers and not await self._scrapers.is_trusted(request.remote or ""):
            return await super()._scrape(request)
        return await make_aiohttp_handler(self._with_hours)(request)

    def collect(self) -> Iterator[Metric]:
        """A scrape reads the last survey, and computes nothing."""
        surveys, survey = self._surveyor.outcomes, self._surveyor.survey
        stuck = {hang: survey.stuck[hang] for hang in Hang} if surveys["ok"] else {}
        events, failed = self._surveyor.announcer.outcomes, self._enforcer.failed
        yield gauge("usher_controller_ready", "Whether it has surveyed.", any(surveys.values()))
        yield gauge("usher_stuck_runs", "Runs that hang until somebody acts.", stuck, "reason")
        yield gauge("usher_leftover_devices", "Devices that pods keep past their quota.", survey.leftover)
        yield counter("usher_surveys", "Surveys of the cluster.", surveys, "outcome")
        yield counter("usher_run_events", "Writes of Events on runs.", events, "outcome")
        yield counter(
            "usher_board_writes", "Writes of places and starts.", self._publisher.outcomes, "outcome"
        )
        yield counter("usher_jobs_failed", "Jobs and JobSets failed at their time limit.", failed)
        yield measure_ages(self._caches.watches)
        for figure, (name, description) in _POOL_FIGURES.items():
            samples = {(it.name, it.flavor, it.resource): getattr(it, figure) for it in survey.pools}
            yield gauge(name, description, samples, "pool", "flavor", "resource")
