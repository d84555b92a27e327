"""What `serve` and `controller` share: logs, start and stop, and probes and metrics on a plain HTTP port."""

import asyncio
import logging
import signal
import sys
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
import uvloop
from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from kueue_usher.admission.review import Answer, Request, Reviewed
from kueue_usher.cluster.live import ObjectName
from kueue_usher.cluster.policy import PolicyHolder
from kueue_usher.kube.api import Api, ApiError, connect
from kueue_usher.kube.watch import Watch
from kueue_usher.server.metrics import gauge
from kueue_usher.text import make_json_printable
from kueue_usher_certs.trust import CertificateError

log = logging.getLogger(__name__)
review_log = logging.getLogger("kueue_usher.review")
MAX_NAME = 320

_encode = msgspec.json.Encoder().encode_lines


def configure_logging(level: str) -> None:
    logging.basicConfig(level=logging.WARNING, handlers=[_JsonHandler()], force=True)
    for package in ("kueue_usher", "kueue_usher_certs"):
        logging.getLogger(package).setLevel(level.upper())
    logging.captureWarnings(True)


def log_reviews(batch: Sequence[Reviewed]) -> None:
    """Log the decision, never the object. A LogRecord would cost as much as deciding, so there is none."""
    if review_log.isEnabledFor(logging.INFO):
        now = datetime.now(UTC)
        _write([_describe_review(now, *each) for each in batch])


def _describe_review(now: datetime, request: Request, answer: Answer, seconds: float) -> dict[str, Any]:
    decision = answer.decision
    line: dict[str, Any] = {
        "time": now,
        "level": "info",
        "message": "review",
        "uid": request.uid[:MAX_NAME],
        "operation": request.operation[:MAX_NAME],
        "kind": request.kind.kind[:MAX_NAME],
        "namespace": request.namespace[:MAX_NAME],
        "name": (answer.workload.name if answer.workload else request.name)[:MAX_NAME],
        "user": request.user_info.username[:MAX_NAME],
        "outcome": answer.outcome,
        "microseconds": int(seconds * 1e6),
    }
    if request.dry_run:
        line["dryRun"] = True
    if decision.edit:
        line["decision"] = decision.edit
    if decision.untouched:
        line["untouched"] = decision.untouched
    if decision.problems:
        line["problems"] = [{"reason": each.reason, "message": each.text} for each in decision.problems[:10]]
    return line


class _JsonHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        texts = {"level": record.levelname.lower(), "message": record.getMessage(), "logger": record.name}
        if record.exc_info:
            texts["exception"] = logging.Formatter().formatException(record.exc_info)
        encodable = {name: text.encode(errors="replace").decode() for name, text in texts.items()}
        _write([{"time": datetime.fromtimestamp(record.created, UTC), **encodable}])


def _write(lines: list[dict[str, Any]]) -> None:
    with suppress(OSError):  # A full disk is no reason to refuse a pod.
        sys.stderr.buffer.write(make_json_printable(_encode(lines)))
        sys.stderr.buffer.flush()


COMPLAIN_SECONDS = 10
CHECKS_PER_SECOND = 20


@dataclass(frozen=True, kw_only=True)
class ProcessOptions:
    host: str | None
    metrics_port: int
    policy: ObjectName
    kueue_config: ObjectName


class Process(Collector):
    """Runs its `_parts` until a signal, and `_work` once it is able. `collect` yields its state as metrics.

    If a part crashes, so does the process, and Kubernetes restarts it.
    """

    def __init__(self, options: ProcessOptions, holder: PolicyHolder, is_full: Callable[[], bool]) -> None:
        self._address = options.host, options.metrics_port
        self._holder, self._has_full_caches = holder, is_full
        self._stop = asyncio.Event()
        self._group = asyncio.TaskGroup()
        self._parts: list[Callable[[], Coroutine[None, None, None]]] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    @abstractmethod
    async def _work(self) -> None:
        """Return once `_stop` is set."""

    @abstractmethod
    def _find_obstacle(self) -> str:
        """Say why it is not ready. Once started, it stays so while the API server is away."""

    def _find_lack(self) -> str:
        """Say why it cannot start to work."""
        holder = self._holder
        if not holder.current:
            return f"no valid policy has been read from ConfigMap {holder.namespace}/{holder.name}"
        return "" if self._has_full_caches() else "the caches are not full yet"

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(report_loop_error)
        for each in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(each, self._stop.set)
        async with self._serve_probes(), self._group:
            for part in self._parts:
                self._start(part())
            await self._wait_until_able()
            if not self._stop.is_set():
                await self._work()
            for task in self._tasks:
                task.cancel()

    def _start(self, part: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._tasks.append(task := self._group.create_task(part))
        return task

    async def _wait_until_able(self) -> None:
        checks = 0
        while (lack := self._find_lack()) and not self._stop.is_set():
            checks += 1
            if checks % (COMPLAIN_SECONDS * CHECKS_PER_SECOND) == 0:
                log.warning("not ready: %s", lack)
            await asyncio.sleep(1 / CHECKS_PER_SECOND)

    async def _scrape(self, request: web.Request) -> web.StreamResponse:
        return await make_aiohttp_handler(self._registry)(request)

    @asynccontextmanager
    async def _serve_probes(self) -> AsyncIterator[None]:
        async def probe(request: web.Request) -> web.Response:
            # A restart would not bring the API server back, and would lose the caches that cover for it.
            obstacle = "" if request.path == "/healthz" else self._find_obstacle()
            return web.Response(status=503 if obstacle else 200, text=f"{obstacle or 'ok'}\n")

        app = web.Application()
        app.router.add_get("/healthz", probe)
        app.router.add_get("/readyz", probe)
        app.router.add_get("/metrics", self._scrape)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, keepalive_timeout=75)
        await runner.setup()
        try:
            await web.TCPSite(runner, *self._address).start()
            yield
        finally:
            await runner.cleanup()


def run_process(build: Callable[[Api], Process], log_level: str) -> bool:
    """Return False, having logged why, if it could not run."""

    async def run() -> None:
        async with connect() as api:
            await build(api).run()

    configure_logging(log_level)
    has_run = False
    try:
        uvloop.run(run())
        has_run = True
    except* (ApiError, CertificateError, OSError) as errors:
        log.error("cannot serve: %s", errors.exceptions[0])
    return has_run


def measure_ages(watches: Mapping[str, Watch[Any]]) -> Metric:
    ages = {name: time.monotonic() - watch.heard_at for name, watch in watches.items()}
    return gauge("usher_cache_age_seconds", "Since the API server last spoke.", ages, "cache")


def report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop calls it fatal when a look-up's time runs out just as its TLS handshake ends."""
    if "the handler is closed" in str(context.get("exception")) and "transport" in context:
        log.debug("a connection was closed while it was being opened")
    else:
        loop.default_exception_handler(context)
