"""The order in which the controller's parts start and stop."""

import asyncio
import logging
import signal

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector

from kueue_usher.kube.api import Api
from kueue_usher.manager.caches import Caches
from kueue_usher.manager.loops import list_loops
from kueue_usher.manager.options import ManagerOptions
from kueue_usher.server.probes import serve_probes
from kueue_usher.server.replica import COMPLAIN_SECONDS, report_loop_error

log = logging.getLogger(__name__)

CHECKS_PER_SECOND = 10


class Manager:
    def __init__(self, api: Api, options: ManagerOptions) -> None:
        self._api, self._options = api, options
        self._caches = Caches(api, options.policy, options.kueue_config)
        self._has_started = False
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        ready = Gauge("usher_controller_ready", "Whether the loops are running.", registry=self._registry)
        ready.set_function(lambda: self._has_started)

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
            parts = [tasks.create_task(self._caches.run()), tasks.create_task(self._run_loops())]
            await stop.wait()
            for part in parts:
                part.cancel()

    async def _run_loops(self) -> None:
        checks = 0
        while not self._caches.is_ready:
            checks += 1
            if checks % (COMPLAIN_SECONDS * CHECKS_PER_SECOND) == 0:
                log.warning("not ready: %s", self._find_obstacle())
            await asyncio.sleep(1 / CHECKS_PER_SECOND)
        async with asyncio.TaskGroup() as tasks:
            for each in list_loops(self._api, self._caches, self._options, self._registry):
                tasks.create_task(each)
            self._has_started = True
            log.info("ready, with %d Workloads", len(self._caches.workloads))

    def _find_obstacle(self) -> str:
        """Once started, stay ready: the metrics must still be scraped while the API server is away."""
        if self._has_started:
            return ""
        if not self._caches.cluster.holder.current:
            return f"no valid policy has been read from ConfigMap {'/'.join(self._options.policy)}"
        return "the caches are not full yet"
