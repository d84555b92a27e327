"""Reading requests from clients that may be slow, broken or hostile, in bounded time and memory."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

# An update carries an object of up to 3 MiB twice.
MAX_BODY = 8 * 2**20
ORDINARY_BODY = 256 * 2**10
# Bodies held at once. Large ones get only a part of that, so ordinary ones always find room.
MAX_HELD = 48 * 2**20
MAX_HELD_FOR_LARGE = 32 * 2**20
# Decoding `{},` costs thirty times its size. A 3 MiB object of real fields has fewer commas than this.
MAX_VALUES = 250_000
BODY_SECONDS = 5.0
FIRST_REQUEST_SECONDS = 10.0
MAX_SILENT_CONNECTIONS = 256
# The API server keeps idle connections for 90 s. If we closed first, that could race with a request.
KEEP_ALIVE_SECONDS = 120


class BadRequestError(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class BodyReader:
    def __init__(self) -> None:
        self._held = 0

    async def read(self, request: web.BaseRequest) -> bytes:
        if (request.content_length or 0) > MAX_BODY:
            raise _refuse_size()
        stream = request.content
        try:
            body = stream.read_nowait()
            if not stream.at_eof():
                async with asyncio.timeout(BODY_SECONDS):
                    body = await self._read_rest(request, body)
        except TimeoutError:
            raise BadRequestError(408, "slow", f"the body did not arrive in {BODY_SECONDS:.0f}s") from None
        except (web.RequestPayloadError, ConnectionError):
            raise BadRequestError(400, "truncated", "the body was cut short") from None
        if len(body) > ORDINARY_BODY and body.count(b",") > MAX_VALUES:
            raise BadRequestError(413, "too_large", f"a review may hold at most {MAX_VALUES} values")
        return body

    async def _read_rest(self, request: web.BaseRequest, chunk: bytes) -> bytes:
        chunks, size = [], 0
        try:
            while True:
                chunks.append(chunk)
                size += len(chunk)
                self._held += len(chunk)
                if size > MAX_BODY:
                    raise _refuse_size()
                if self._held > (MAX_HELD_FOR_LARGE if size > ORDINARY_BODY else MAX_HELD):
                    raise BadRequestError(503, "busy", "too many large requests are under way; try again")
                if request.content.at_eof():
                    return b"".join(chunks)
                chunk = await request.content.readany()
        finally:
            self._held -= size


def _refuse_size() -> BadRequestError:
    return BadRequestError(413, "too_large", f"a review may be at most {MAX_BODY // 2**20} MiB")


class GuardedServer(web.Server):
    """aiohttp's bare server, which also hangs up on connections that never make a request."""

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        def handle_heard(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            if self._silent:
                self._forget(request.protocol)
            return handle(request)

        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        super().__init__(
            handle_heard,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            lingering_time=BODY_SECONDS,
        )

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._silent) >= MAX_SILENT_CONNECTIONS:
            self._hang_up(next(iter(self._silent)))
        self._silent[handler] = asyncio.get_running_loop().call_later(
            FIRST_REQUEST_SECONDS, self._hang_up, handler
        )

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self._forget(handler)
        super().connection_lost(handler, exc)

    def _forget(self, handler: web.RequestHandler) -> None:
        if timer := self._silent.pop(handler, None):
            timer.cancel()

    def _hang_up(self, handler: web.RequestHandler) -> None:
        self._forget(handler)
        if handler.transport:
            handler.transport.abort()
