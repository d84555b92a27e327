"""The HTTPS endpoint that answers reviews, for callers that know its path."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import NoReturn
from urllib.parse import parse_qs

from aiohttp import web

from kueue_usher.admission.leases import LEASES
from kueue_usher.admission.readmission import Readmission
from kueue_usher.admission.remainders import Remainders
from kueue_usher.admission.review import Request, Response, Reviewed, read_request, write_response
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.api.webhooks import PROBE_ENTRY
from kueue_usher.kube.api import Api, ApiError
from kueue_usher.policy.scalars import parse_duration
from kueue_usher.server.intake import BadRequestError, BodyReader, GuardedServer
from kueue_usher.server.metrics import Metrics
from kueue_usher.text import make_printable
from kueue_usher_certs.paths import Paths
from kueue_usher_certs.secret import CertificateSettings

log = logging.getLogger(__name__)

Observer = Callable[[Sequence[Reviewed]], None]

BACKLOG = 1024
SHUTDOWN_SECONDS = 10
# The API server may hear of a path that someone else has set a moment before we do.
CATCH_UP_SECONDS = 0.5
MAX_CATCHING_UP = 64
_HEADERS = {"Content-Type": "application/json"}
PROBE_KIND = "Lease"
PROBE_TIMEOUT = 40.0  # Longer than the API server waits for a webhook.


class Reachability:
    """Whether the API server's calls get through, learnt from a dry run that it must send to a replica.

    A new path is the remedy for both results of a failure: the API server has quoted the old one to users,
    and it may be stuck on an outdated webhook configuration, which any write makes it load again.
    """

    def __init__(self, api: Api, settings: CertificateSettings, paths: Paths) -> None:
        self.failures = 0  # In a row.
        self._api = api
        self._settings = settings
        self._paths = paths
        self._was_reached = False  # A replica often starts because calls were failing.

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._settings.propagation.total_seconds())
            await self.probe()

    async def probe(self) -> None:
        home = self._settings.namespace
        lease = {"metadata": {"name": f"{self._settings.service}.{home}"}}
        try:
            await self._api.request(
                "POST", LEASES.path(home), lease, query={"dryRun": "All"}, timeout=PROBE_TIMEOUT
            )
        except ApiError as error:
            if f'failed calling webhook "{PROBE_ENTRY}"' in str(error):  # Any other says nothing of us.
                self._note_failure(error)
            return
        if not self._was_reached:
            self._paths.suspect()
        self._was_reached, self.failures = True, 0

    def _note_failure(self, error: ApiError) -> None:
        self._was_reached = False
        self.failures += 1
        if self.failures.bit_count() == 1:  # Ever more seldom, since most causes are not ours to mend.
            self._paths.suspect()
            level = logging.INFO if self.failures == 1 else logging.WARNING
            log.log(level, "the API server is not getting through: %s", error)


class ReviewServer:
    def __init__(
        self,
        reviewer: Reviewer,
        metrics: Metrics,
        paths: Paths,
        observers: Collection[Observer] = (),
        client_names: Collection[str] = (),
        readmission: Readmission | None = None,
        remainders: Remainders | None = None,
    ) -> None:
        self.is_draining = False
        self._reviewer = reviewer
        self._metrics = metrics
        self._paths = paths
        self._catching_up = asyncio.Semaphore(MAX_CATCHING_UP)
        self._observers = (metrics.count_reviews, *observers)
        self._client_names = client_names
        self._readmission, self._remainders = readmission, remainders
        self._bodies = BodyReader()
        self._unobserved: list[Reviewed] = []

    @asynccontextmanager
    async def listen(self, host: str | None, port: int, context: ssl.SSLContext) -> AsyncIterator[int]:
        """Serve, on the port that this yields, until the block ends and the last review is answered."""
        runner = web.ServerRunner(GuardedServer(self._handle), shutdown_timeout=SHUTDOWN_SECONDS)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=context, backlog=BACKLOG).start()
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()

    async def _handle(self, http: web.BaseRequest) -> web.Response:
        try:
            path, _, query = http.raw_path.partition("?")
            await self._check(http, path)
            body = await self._bodies.read(http)
            started = time.perf_counter()
            request = _parse(body)
        except BadRequestError as error:
            self._metrics.count_bad_request(error.reason)
            refusal = web.Response(status=error.status, text=f"kueue-usher: {make_printable(str(error))}\n")
            refusal.force_close()
            return refusal
        if request.kind.kind == PROBE_KIND:
            return _reply(Response(request.uid, allowed=True))
        if request.sub_resource == "status" and self._readmission:
            return _reply(await self._readmission.review(request, _read_timeout(query)))
        if (request.operation, request.kind.kind) == ("DELETE", "Pod") and self._remainders:
            return _reply(await self._remainders.review(request, _read_timeout(query)))
        answer = await self._reviewer.review(request, _read_timeout(query))
        if not http.transport:  # The API server gave up, and has told its user where it was calling.
            self._paths.suspect()
        response = _reply(answer.response)
        if not self._unobserved:
            asyncio.get_running_loop().call_soon(self._observe)
        self._unobserved.append((request, answer, time.perf_counter() - started))
        if self.is_draining:
            response.force_close()  # The API server's next connection goes to another replica.
        return response

    def _observe(self) -> None:
        """Count and log once the answers are sent, and together for those that came together."""
        batch, self._unobserved = self._unobserved, []
        for observe in self._observers:
            observe(batch)

    async def _check(self, http: web.BaseRequest, path: str) -> None:
        if self._client_names and _read_client_name(http) not in self._client_names:
            raise BadRequestError(403, "client", "this client certificate's name is not in --client-names")
        if not self._paths.admits(path) and not await self._admit_later(path):
            raise BadRequestError(404, "route", "only the path in the webhook configuration is served")
        if http.method != "POST":
            raise BadRequestError(405, "route", "send the review with POST")
        if not http.headers.get("Content-Type", "").startswith("application/json"):
            raise BadRequestError(415, "content_type", "send the review as application/json")

    async def _admit_later(self, path: str) -> bool:
        if not self._catching_up.locked():
            async with self._catching_up:
                await asyncio.sleep(CATCH_UP_SECONDS)
        return self._paths.admits(path)


def _reply(response: Response) -> web.Response:
    return web.Response(body=write_response(response), headers=_HEADERS)


def _parse(body: bytes) -> Request:
    try:
        return read_request(body)
    except ValueError as error:
        raise BadRequestError(
            400, "malformed", f"this is not an AdmissionReview: {str(error)[:200]}"
        ) from None


def _read_client_name(http: web.BaseRequest) -> str:
    certificate = http.get_extra_info("peercert") or {}
    return str(dict(part for parts in certificate.get("subject", ()) for part in parts).get("commonName", ""))


@lru_cache(maxsize=64)
def _read_timeout(query: str) -> float:
    """The API server says how long it will wait. An answer from the cache is better than none."""
    try:
        timeout = parse_duration(parse_qs(query)["timeout"][0])
    except (KeyError, ValueError):
        timeout = 10
    return min(timeout, 30) * 0.7
