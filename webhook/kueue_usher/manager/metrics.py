"""The controller's metrics. Pools are the admin's, so no label's value comes from a user here either."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kueue_usher.manager.caches import Caches
from kueue_usher.manager.loop import Loop
from kueue_usher.waiting.stalls import Hang

_POOL_FIGURES = {
    "nodes": ("usher_pool_nodes", "The pool's nodes that are up."),
    "allocatable": ("usher_pool_allocatable_devices", "Devices on those nodes."),
    "quota": ("usher_pool_quota_devices", "Nominal quota, of all queues and Cohorts."),
    "admitted": ("usher_pool_admitted_devices", "Devices whose quota a Workload holds."),
    "unqueued": ("usher_pool_unqueued_devices", "Devices held by pods that Kueue did not admit."),
    "waiting": ("usher_pool_waiting_devices", "Devices that Workloads wait for."),
}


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
