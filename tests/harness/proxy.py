"""A proxy before the test cluster's API server, which can play a bad network or a busy API server.

with FaultProxy(cluster) as proxy:
    release = Release(cluster, values, server=proxy.url)
    with proxy.throttling():
        ...
"""

import asyncio
import json
import ssl
import threading
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web
from yarl import URL

from tests.harness import loopback

_FORWARDED = ("Accept", "Authorization", "Content-Type", "User-Agent")
_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


class FaultProxy:
    def __init__(self, cluster):
        self._port = loopback.pick_port()
        self.url = f"https://{loopback.LOCALHOST}:{self._port}"
        self._cluster = cluster
        self._fault = None  # Answers in the API server's place.
        self._revoked = set()
        self._watches = {}  # Of those that still get events: the response, by request.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._run(self._upstream.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def refusing(self):
        """Nothing listens."""
        self._run(self._site.stop())
        self._run(self._cut())
        try:
            yield
        finally:
            self._run(self._listen())

    def swallowing(self):
        """A black hole: nothing is answered, and what is under way then stays unanswered for good."""
        self.stall_watches()
        return self._answering(lambda: asyncio.Event().wait())

    @contextmanager
    def throttling(self):
        async def throttle():
            return web.Response(status=429, headers={"Retry-After": "1"}, text="Too many requests")

        with self._answering(throttle):
            self._run(self._cut())
            yield

    def revoke(self, tokens):
        """Refuse these from now on. Open watches are cut, or they would not need a token for a while."""
        self._revoked |= {f"Bearer {token}" for token in tokens}
        self._run(self._cut())

    def stall_watches(self):
        """The open watches stay open, and never hear another byte."""
        stalled, self._watches = self._watches, {}
        return stalled

    def expire_watches(self):
        for response in list(self.stall_watches().values()):
            with suppress(ConnectionError):
                self._run(response.write(json.dumps(_EXPIRED).encode() + b"\n"))

    @contextmanager
    def _answering(self, fault):
        self._fault = fault
        try:
            yield
        finally:
            self._fault = None

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _start(self):
        trust = ssl.create_default_context(cafile=self._cluster.pki.ca)
        self._upstream = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust, limit=0))
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await self._listen()

    async def _listen(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._cluster.pki.cert, self._cluster.pki.key)
        self._site = web.TCPSite(self._runner, loopback.LOCALHOST, self._port, ssl_context=context)
        await self._site.start()

    async def _cut(self):
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()

    async def _handle(self, request):
        if self._fault:
            return await self._fault()
        if request.headers.get("Authorization") in self._revoked:
            return web.json_response({"kind": "Status", "message": "Unauthorized"}, status=401)
        try:
            return await self._forward(request)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.abort()
            return web.Response()

    async def _forward(self, request):
        url = URL(self._cluster.url + request.raw_path, encoded=True)
        headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}
        body = await request.read() or None
        async with self._upstream.request(request.method, url, headers=headers, data=body) as answer:
            kept = {name: answer.headers[name] for name in ("Retry-After",) if name in answer.headers}
            if "watch" not in request.query or answer.status != 200:
                return web.Response(status=answer.status, headers=kept, body=await answer.read())
            response = web.StreamResponse()
            await response.prepare(request)
            self._watches[id(request)] = response
            try:
                async for chunk in answer.content.iter_any():
                    if id(request) in self._watches:
                        await response.write(chunk)
                if id(request) not in self._watches:
                    await asyncio.Event().wait()  # Until the client hangs up.
            finally:
                self._watches.pop(id(request), None)
            return response
