"""Reading requests from clients that may be slow, broken or hostile, in bounded time and memory."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

# An update carries an object of up to 3 MiB twice.
MAX_BODY = 8 * 2**20
ORDINARY_BODY = 256 * 2**10
# Bodies held at once. Large ones get only a part of that, so ordinary ones always find room.
MAX_HELD = 48 * 2**20
MAX_HELD_FOR_LARGE = 32 * 2**20
# Decoding `{},` costs thirty times its size. An object that etcd can store has fewer values than this.
MAX_VALUES = 250_000
BODY_SECONDS = 5.0
# An API server opens one for each create that it has under way.
MAX_CONNECTIONS = 1024
# Silent connections cannot push out the API servers' last few.
FEW_IDLE = 16
MAX_HEADERS = 24
MAX_HEADER_SIZE = 4096
# The API server keeps idle connections for 90 s, also those that it opened in a burst and never used. If we
# closed first, that could race with a request.
KEEP_ALIVE_SECONDS = 120


class BadRequestError(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class BodyReader:
    """Reads bodies within one budget. A large one counts until its request's task ends."""

    def __init__(self) -> None:
        self._held = 0
        self._arriving: dict[asyncio.Timeout, int] = {}  # Bytes so far, by the body's timer, oldest first.

    async def read(self, request: web.BaseRequest) -> bytes:
        if (request.content_length or 0) > MAX_BODY:
            raise _refuse_size()
        stream = request.content
        try:
            body = stream.read_nowait()
            if len(body) > ORDINARY_BODY or not stream.at_eof():
                body = await self._read_rest(stream, body)
        except TimeoutError:
            raise BadRequestError(408, "slow", "the body arrived too slowly") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise BadRequestError(400, "truncated", "the body was cut short") from None
        if (size := len(body)) <= ORDINARY_BODY:
            return body
        if max(body.count(b","), body.count(b"[") + body.count(b"{")) > MAX_VALUES:
            raise BadRequestError(413, "too_large", f"a review may hold at most {MAX_VALUES} values")
        if task := asyncio.current_task():
            self._held += size  # Its review may have to wait for a look-up.
            task.add_done_callback(lambda _: self._release(size))
        return body

    def _release(self, size: int) -> None:
        self._held -= size

    async def _read_rest(self, stream: StreamReader, chunk: bytes) -> bytes:
        body = bytearray()  # A list of one-byte chunks would take many times their size.
        async with asyncio.timeout(BODY_SECONDS) as timer:
            self._arriving[timer] = 0
            try:
                while timer in self._arriving:
                    body += chunk
                    self._arriving[timer] += len(chunk)
                    self._held += len(chunk)
                    if len(body) > MAX_BODY:
                        raise _refuse_size()
                    self._make_room(timer, MAX_HELD_FOR_LARGE if len(body) > ORDINARY_BODY else MAX_HELD)
                    if stream.at_eof():
                        return bytes(body)
                    chunk = await stream.readany()
            finally:
                self._held -= self._arriving.pop(timer, 0)
        raise TimeoutError  # It lost its room just as more of it came.

    def _make_room(self, own: asyncio.Timeout, limit: int) -> None:
        """The slowest give way. Were the newest refused, a few stalled clients could shut everyone out."""
        while self._held > limit:
            oldest = next(iter(self._arriving))
            if oldest is own:
                raise BadRequestError(503, "busy", "too many large requests are under way; try again")
            self._held -= self._arriving.pop(oldest)
            if not oldest.expired():
                oldest.reschedule(0)


def _refuse_size() -> BadRequestError:
    return BadRequestError(413, "too_large", f"a review may be at most {MAX_BODY // 2**20} MiB")


class GuardedServer(web.Server):
    """aiohttp's bare server, with two limits that it lacks: on connections, and on their first silence."""

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(
            self._attend,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            lingering_time=BODY_SECONDS,
            max_headers=MAX_HEADERS,
            max_field_size=MAX_HEADER_SIZE,
        )
        self._handle = handle
        # Each has the longest quiet first. A connection with a request under way is in neither.
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        self._idle: dict[web.RequestHandler, None] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._silent[handler] = self._loop.call_later(KEEP_ALIVE_SECONDS, self._hang_up, handler)
        if len(self.connections) > MAX_CONNECTIONS:
            # Idle ones go first, since in a burst each silent one is about to send a review.
            has_spare = len(self._idle) >= min(len(self._silent), FEW_IDLE)
            self._hang_up(next(iter(self._idle if has_spare else self._silent)))

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self._forget(handler)
        super().connection_lost(handler, exc)

    async def _attend(self, request: web.BaseRequest) -> web.StreamResponse:
        self._forget(request.protocol)
        response = await self._handle(request)
        if request.transport:
            self._idle[request.protocol] = None
        return response

    def _forget(self, handler: web.RequestHandler) -> None:
        self._idle.pop(handler, None)
        if timer := self._silent.pop(handler, None):
            timer.cancel()

    def _hang_up(self, handler: web.RequestHandler) -> None:
        self._forget(handler)
        if handler.transport:
            handler.transport.abort()
