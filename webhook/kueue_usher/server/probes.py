"""`/healthz`, `/readyz` and `/metrics`, in plain HTTP on a port of their own."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler


@asynccontextmanager
async def serve_probes(
    host: str | None, port: int, registry: CollectorRegistry, find_obstacle: Callable[[], str]
) -> AsyncIterator[None]:
    async def report_health(request: web.Request) -> web.Response:
        # A restart would not bring the API server back, and would lose the caches that cover for it.
        return web.Response(text="ok\n")

    async def report_readiness(request: web.Request) -> web.Response:
        obstacle = find_obstacle()
        return web.Response(status=503 if obstacle else 200, text=f"{obstacle or 'ok'}\n")

    app = web.Application()
    app.router.add_get("/healthz", report_health)
    app.router.add_get("/readyz", report_readiness)
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, keepalive_timeout=75)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield
    finally:
        await runner.cleanup()
