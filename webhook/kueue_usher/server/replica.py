"""One replica: its parts, and the order in which they start and stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kueue_usher import keys
from kueue_usher.admission.answer import AUDIT_PREFIX, MAX_PROBLEMS, WOULD_DENY, Answer, Reviewed
from kueue_usher.admission.leases import Foundings
from kueue_usher.admission.readmission import Readmission
from kueue_usher.admission.review import Request
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.cluster.live import LiveCluster, ObjectName
from kueue_usher.controllers.events import EventRecorder, Notice
from kueue_usher.controllers.lastgood import LastGoodPolicyKeeper
from kueue_usher.controllers.localqueues import LocalQueueController
from kueue_usher.kube.api import Api
from kueue_usher.kube.watch import WatchingClient
from kueue_usher.server.logs import log_reviews
from kueue_usher.server.metrics import Metrics, StateCollector
from kueue_usher.server.probes import serve_probes
from kueue_usher.server.reachability import Reachability
from kueue_usher.server.webhook import ReviewServer
from kueue_usher_certs import CertificateKeeper, CertificateSettings, ServingContext

log = logging.getLogger(__name__)

COMPLAIN_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str | None
    port: int
    metrics_port: int
    policy: ObjectName
    kueue_config: ObjectName
    certificates: CertificateSettings
    client_ca: str
    client_names: tuple[str, ...]
    fail_open: bool
    drain_seconds: float


class Replica:
    def __init__(self, api: Api, options: Options) -> None:
        self._options = options
        self._cluster = LiveCluster(
            api, options.policy, options.kueue_config, options.certificates.webhook_configuration
        )
        foundings = Foundings(
            api, options.policy.namespace, options.certificates.service, self._cluster.view.namespaces
        )
        self._events = EventRecorder(api)
        self._local_queues = LocalQueueController(api, self._cluster, self._events)
        self._last_good = LastGoodPolicyKeeper(api, self._cluster, options.certificates.service)
        self._serving = ServingContext(options.client_ca)
        self._keeper = CertificateKeeper(WatchingClient(api), options.certificates, self._serving)
        self._reachability = Reachability(api, options.certificates, self._keeper.paths)
        self._metrics = Metrics()
        self._webhook = ReviewServer(
            Reviewer(self._cluster, fail_open=options.fail_open, agree=foundings.agree),
            self._metrics,
            self._keeper.paths,
            (log_reviews, self._record_problems),
            options.client_names,
            Readmission(api, self._cluster),
        )
        self._has_started = False
        self._metrics.registry.register(
            StateCollector(
                self._cluster,
                self._keeper,
                self._reachability,
                self._local_queues,
                self._events,
                lambda: not self._find_obstacle(),
            )
        )

    async def run(self) -> None:
        """Serve until a signal. If a part crashes, so does the process, and Kubernetes restarts it."""
        options, stop = self._options, asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(report_loop_error)
        for each in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(each, stop.set)
        async with (
            serve_probes(options.host, options.metrics_port, self._metrics.registry, self._find_obstacle),
            asyncio.TaskGroup() as tasks,
        ):
            parts = [
                tasks.create_task(each.run())
                for each in (self._cluster, self._keeper, self._last_good, self._local_queues, self._events)
            ]
            await self._wait_until_able(stop)
            if not stop.is_set():
                parts.append(tasks.create_task(self._reachability.run()))
                await self._serve(stop)
            for part in parts:
                part.cancel()

    async def _wait_until_able(self, stop: asyncio.Event) -> None:
        ticks = 0
        while (lack := self._find_lack()) and not stop.is_set():
            ticks += 1
            if ticks % (COMPLAIN_SECONDS * 20) == 0:
                log.warning("not ready: %s", lack)
            await asyncio.sleep(1 / 20)

    async def _serve(self, stop: asyncio.Event) -> None:
        options = self._options
        gc.collect()
        gc.freeze()  # Otherwise each full collection walks every module and cache, and reviews wait.
        async with self._webhook.listen(options.host, options.port, self._serving.context):
            self._has_started = True
            log.info("ready for reviews on port %d", options.port)
            await stop.wait()
            # It takes a moment for every API server to stop choosing this replica.
            log.info("draining for %gs", options.drain_seconds)
            self._webhook.is_draining = True
            await asyncio.sleep(options.drain_seconds)

    def _find_lack(self) -> str:
        if not self._cluster.holder.current:
            return f"no valid policy has been read from ConfigMap {'/'.join(self._options.policy)}"
        if not self._cluster.is_ready:
            return "the caches are not full yet"
        if self._keeper.trusted and not self._keeper.paths.is_published:
            return "the webhook configuration has no secret path yet"
        return "" if self._keeper.ready else "the webhook configuration does not trust our certificate yet"

    def _find_obstacle(self) -> str:
        """Once started, stay ready: what troubles one replica troubles all, and none would be left."""
        if self._webhook.is_draining:
            return "shutting down"
        return "" if self._has_started else self._find_lack() or "starting"

    def _record_problems(self, batch: Sequence[Reviewed]) -> None:
        for request, answer, _ in batch:
            if answer.decision.problems and not request.dry_run:
                self._record_events(request, answer)

    def _record_events(self, request: Request, answer: Answer) -> None:
        decision, workload = answer.decision, answer.workload
        if not workload:
            return
        namespace = self._cluster.view.namespaces.get(request.namespace)
        if namespace and self._cluster.policy.scope(namespace).selected:
            meta, kind = workload.meta, workload.kind
            run = meta.labels.get(keys.SKYPILOT_CLUSTER_LABEL) or (
                workload.owner.name if workload.owner else ""
            )
            is_audit = decision.is_audit
            for problem in (decision.list_objections() if is_audit else decision.problems)[:MAX_PROBLEMS]:
                notice = Notice(
                    request.namespace,
                    kind.api_version,
                    kind.name,
                    workload.name,
                    problem.reason,
                    AUDIT_PREFIX + WOULD_DENY + problem.text if is_audit else problem.message,
                    is_audit,
                )
                self._events.record(notice, run)


def report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop calls it fatal when a look-up's time runs out just as its TLS handshake ends."""
    if "the handler is closed" in str(context.get("exception")) and "transport" in context:
        log.debug("a connection was closed while it was being opened")
    else:
        loop.default_exception_handler(context)
