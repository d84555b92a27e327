"""The `controller` process: its parts, and its metrics, of which no label's value comes from a user."""

import asyncio
import logging
import signal
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kueue_usher.controllers.caches import Caches
from kueue_usher.controllers.loop import Loop, ManagerOptions
from kueue_usher.controllers.retirement import Retirement
from kueue_usher.diagnosis.stalls import Hang
from kueue_usher.kube.api import Api
from kueue_usher.server.probes import serve_probes
from kueue_usher.server.replica import COMPLAIN_SECONDS, report_loop_error

_POOL_FIGURES = {
    "nodes": ("usher_pool_nodes", "The pool's nodes that are up."),
    "allocatable": ("usher_pool_allocatable_devices", "Devices on those nodes."),
    "quota": ("usher_pool_quota_devices", "Nominal quota, of all queues and Cohorts."),
    "admitted": ("usher_pool_admitted_devices", "Devices whose quota a Workload holds."),
    "unqueued": ("usher_pool_unqueued_devices", "Devices held by pods that Kueue did not admit."),
    "waiting": ("usher_pool_waiting_devices", "Devices that Workloads wait for."),
}

log = logging.getLogger(__name__)

CHECKS_PER_SECOND = 10


class LoopCollector(Collector):
    """A scrape reads the last survey, and computes nothing."""

    def __init__(self, caches: Caches, loop: Loop) -> None:
        self._caches, self._loop = caches, loop

    def collect(self) -> Iterator[Metric]:
        loop, survey = self._loop, self._loop.survey
        yield GaugeMetricFamily(
            "usher_controller_ready", "Whether it has surveyed.", any(loop.surveys.values())
        )
        yield CounterMetricFamily(
            "usher_jobs_failed", "Jobs and JobSets failed at their time limit.", loop.enforcer.failed
        )
        for name, description, outcomes in (
            ("usher_surveys", "Surveys of the cluster.", loop.surveys),
            ("usher_run_events", "Writes of Events on runs.", loop.announcer.outcomes),
        ):
            counter = CounterMetricFamily(name, description, labels=["outcome"])
            for outcome, total in outcomes.items():
                counter.add_metric([outcome], total)
            yield counter

        stuck = GaugeMetricFamily(
            "usher_stuck_runs", "Runs that hang until somebody acts.", labels=["reason"]
        )
        for hang in Hang if loop.surveys["ok"] else ():
            stuck.add_metric([hang], survey.stuck[hang])
        ages = GaugeMetricFamily(
            "usher_cache_age_seconds", "Since the API server last spoke.", labels=["cache"]
        )
        for name, watch in self._caches.watches.items():
            ages.add_metric([name], time.monotonic() - watch.heard_at)
        yield from (stuck, ages)

        for figure, (name, description) in _POOL_FIGURES.items():
            gauge = GaugeMetricFamily(name, description, labels=["pool", "flavor", "resource"])
            for pool in survey.pools:
                if (value := getattr(pool, figure)) is not None:
                    gauge.add_metric([pool.name, pool.flavor, pool.resource], value)
            yield gauge


class Manager:
    def __init__(self, api: Api, options: ManagerOptions) -> None:
        self._options = options
        self._caches = Caches(api, options.policy, options.kueue_config)
        self._loop = Loop(api, self._caches, options)
        self._retirement = Retirement(api, self._caches)
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(LoopCollector(self._caches, self._loop))

    async def run(self) -> None:
        """Run until a signal. If a part crashes, so does the process, and Kubernetes restarts it."""
        options, stop = self._options, asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(report_loop_error)
        for each in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(each, stop.set)
        async with (
            serve_probes(options.host, options.metrics_port, self._registry, self._find_obstacle),
            asyncio.TaskGroup() as tasks,
        ):
            parts = [
                tasks.create_task(run()) for run in (self._caches.run, self._run_loop, self._retirement.run)
            ]
            await stop.wait()
            for part in parts:
                part.cancel()

    async def _run_loop(self) -> None:
        checks = 0
        while not self._caches.is_current:
            checks += 1
            if checks % (COMPLAIN_SECONDS * CHECKS_PER_SECOND) == 0:
                log.warning("not ready: %s", self._find_obstacle())
            await asyncio.sleep(1 / CHECKS_PER_SECOND)
        log.info("the caches are full, with %d unfinished Workloads", len(self._caches.workloads))
        await self._loop.run()

    def _find_obstacle(self) -> str:
        """Once started, stay ready: the metrics must still be scraped while the API server is away."""
        if any(self._loop.surveys.values()):
            return ""
        if not self._caches.cluster.holder.current:
            return f"no valid policy has been read from ConfigMap {'/'.join(self._options.policy)}"
        return "the caches are not full yet"
