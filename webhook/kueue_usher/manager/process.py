"""The order in which the controller's parts start and stop."""

import asyncio
import logging
import signal

from prometheus_client import CollectorRegistry, ProcessCollector

from kueue_usher.kube.api import Api
from kueue_usher.manager.caches import Caches
from kueue_usher.manager.loop import Loop
from kueue_usher.manager.metrics import LoopCollector
from kueue_usher.manager.options import ManagerOptions
from kueue_usher.manager.retirement import Retirement
from kueue_usher.server.probes import serve_probes
from kueue_usher.server.replica import COMPLAIN_SECONDS, report_loop_error

log = logging.getLogger(__name__)

CHECKS_PER_SECOND = 10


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
