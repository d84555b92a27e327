"""Requests to the API server, each with a timeout, and one exception for all that can go wrong."""

import json
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from email.utils import unquote
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

from kueue_usher.api.meta import Json, Model, Object, decode
from kueue_usher.kube.credentials import Credentials, LoginError
from kueue_usher.kube.kubeconfig import find_proxy

T = TypeVar("T")
log = logging.getLogger(__name__)

TIMEOUT = 10.0
LIST_TIMEOUT = 60.0  # For a command's list of the whole cluster, or a page of it.
PAGE_SIZE = 500
MAX_EVENT_SIZE = 8 * 2**20
MAX_DEPTH = 100
MAX_REASON = 200  # It may quote the object.
MERGE_PATCH, JSON_PATCH = "application/merge-patch+json", "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
_JSON = "application/json"
_METADATA_AS = "application/json;g=meta.k8s.io;v=v1;as="
_UNREACHABLE = (aiohttp.ClientError, HttpProcessingError, OSError, ProxyConnectionError, ProxyError)
_NOT_AUTHORIZED = re.compile(r"is forbidden: User .* cannot \w+ resource")


class ApiError(Exception):
    """The API server refused a request, or, with status 0, did not answer it."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_passing(self) -> bool:
        """Whether the same request may well succeed soon."""
        return self.status in (0, 401, 429) or self.status >= 500

    @property
    def cause(self) -> str:
        """The message, less the name of the object that a refusal begins with."""
        return str(self).rpartition("is forbidden: ")[2].rstrip(".")


class DeniedError(ApiError):
    """We lack the permission. A quota or an admission policy that refuses a write is a plain ApiError."""


@contextmanager
def ignore_status(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Resource(NamedTuple):
    api_version: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str = "", name: str = "") -> str:
        parts = ["namespaces", namespace] if namespace else []
        parts += [self.plural, name] if name else [self.plural]
        # Names come from reviews, so none may lead to another path.
        escaped = (quote(part, safe="") if part.strip(".") else "-" for part in parts)
        return f"{_locate_version(self.api_version)}/{'/'.join(escaped)}"


NAMESPACES = Resource("v1", "namespaces")
CONFIG_MAPS = Resource("v1", "configmaps")
SERVICES = Resource("v1", "services")
PODS = Resource("v1", "pods")
NODES = Resource("v1", "nodes")
SECRETS = Resource("v1", "secrets")
EVENTS = Resource("v1", "events")
DEPLOYMENTS = Resource("apps/v1", "deployments")
WEBHOOK_CONFIGURATIONS = Resource("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")


class ListMeta(Model, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Listing(Model, Generic[T], frozen=True):
    metadata: ListMeta = ListMeta()
    items: list[T] = []
    kind: str = ""
    odd: dict[str, str] = {}  # Why each object that is not among the items was left out, by `Kind key`.


class FailureStatus(Model, frozen=True):
    code: int = 500
    message: str = ""


class ApiResource(Model, frozen=True):
    name: str
    kind: str = ""
    storage_version_hash: str = ""


class ApiResourceList(Model, frozen=True):
    resources: tuple[ApiResource, ...] = ()


class Api:
    """Keyword arguments that a method does not name are query parameters, such as `labelSelector`."""

    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials) -> None:
        self._host = credentials.server.url
        self._session = session
        self._credentials = credentials

    async def get(self, path: str, model: type[T], *, timeout: float = TIMEOUT, **query: str) -> T:
        return read_answer(await self.request("GET", path, timeout=timeout, query=query), model)

    async def find(self, path: str, model: type[T], *, timeout: float = TIMEOUT) -> T | None:
        """Like `get`, but None for an object that does not exist."""
        with ignore_status(404):
            return await self.get(path, model, timeout=timeout)
        return None

    async def find_listed(self, path: str, name: str, model: type[T], **options: Any) -> T | None:
        """Like `find`, in the collection at `path`, for a caller that may only list."""
        listed = await self.list(path, model, fieldSelector=f"metadata.name={name}", **options)
        return next(iter(listed.items), None)

    async def list(self, path: str, model: type[T], **options: Any) -> Listing[T]:
        """Return the items of all `list_pages` as one listing, and log those that were left out."""
        pages = [page async for page in self.list_pages(path, model, **options)]
        odd = {name: reason for page in pages for name, reason in page.odd.items()}
        for name, reason in odd.items():
            log.warning("ignoring %s: %s", name, reason)
        return Listing(pages[-1].metadata, [item for page in pages for item in page.items], odd=odd)

    async def list_pages(
        self,
        path: str,
        model: type[T],
        *,
        metadata_only: bool = False,
        timeout: float = TIMEOUT,
        **query: str,
    ) -> AsyncIterator[Listing[T]]:
        accept = _METADATA_AS + "PartialObjectMetadataList" if metadata_only else _JSON
        query.setdefault("limit", str(PAGE_SIZE))
        while True:
            body = await self.request("GET", path, query=query, accept=accept, timeout=timeout)
            yield (page := _read_page(body, model))
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    async def create(self, path: str, body: Json) -> Json:
        return read_answer(await self.request("POST", path, body), Json)

    async def try_create(self, path: str, body: Json, *, timeout: float) -> tuple[Json, set[str]]:
        """Make a dry run. Return the object as it would be stored, and the warnings."""
        async with self._open("POST", path, body, query={"dryRun": "All"}, timeout=timeout) as response:
            warnings = {unquote(it.removeprefix("299 - ")) for it in response.headers.getall("Warning", ())}
            return read_answer(await response.read(), Json), warnings

    async def request(self, method: str, path: str, body: Any = None, **options: Any) -> bytes:
        """The options are those of `_open`."""
        async with self._open(method, path, body, **options) as response:
            return await response.read()

    async def stream(
        self, path: str, *, metadata_only: bool = False, timeout: float, **query: str
    ) -> AsyncGenerator[bytes]:
        """Yield the lines of a watch."""
        accept = _METADATA_AS + "PartialObjectMetadata" if metadata_only else _JSON
        query["watch"] = "true"
        async with self._open("GET", path, query=query, accept=accept, timeout=timeout) as response:
            while line := await response.content.readline(max_line_length=MAX_EVENT_SIZE):
                yield line

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: dict[str, str] | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        timeout: float = TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A refusal is an ApiError, and so is a failure to connect or to read the response."""
        headers = {"User-Agent": "kueue-usher", "Accept": accept, "Content-Type": content_type}
        send = partial(
            self._session.request,
            method,
            self._host + path,
            params=query,
            data=None if body is None else json.dumps(body),
            timeout=aiohttp.ClientTimeout(timeout),
            server_hostname=self._credentials.server.tls_server_name or None,
        )
        try:
            shown = await self._credentials.read_headers()
            response = await send(headers=[*headers.items(), *shown])
            # The token may have been replaced a moment ago.
            if response.status == 401 and (fresh := await self._credentials.reread()) != shown:
                response.release()
                response = await send(headers=[*headers.items(), *fresh])
            async with response:
                if response.status >= 400:
                    raise await _read_refusal(response)
                yield response
        except (TimeoutError, ProxyTimeoutError) as error:
            raise ApiError(0, f"the API server at {self._host} did not answer in {timeout:.0f}s") from error
        except _UNREACHABLE as error:
            cause = re.sub(r"://[^/@]*@", "://", str(error))  # It may quote a proxy's password.
            raise ApiError(0, f"cannot reach the API server at {self._host}: {cause}") from error


@asynccontextmanager
async def connect(kubeconfig: str | None = None, context: str | None = None) -> AsyncIterator[Api]:
    """Connect with the given kubeconfig or `KUBECONFIG`, else with `~/.kube/config`, else as the pod."""
    try:
        credentials = Credentials(kubeconfig, context)
        tls, proxy = await credentials.load(), find_proxy(credentials.server)
    except (OSError, ValueError, LoginError) as error:
        raise ApiError(0, f"cannot load the cluster's credentials: {error}") from error
    if proxy.startswith("socks5:"):
        session = aiohttp.ClientSession(connector=ProxyConnector.from_url(proxy, rdns=True, ssl=tls))
    else:
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls), proxy=proxy or None)
    async with session:
        yield Api(session, credentials)


async def list_resources(api: Api, api_version: str) -> tuple[ApiResource, ...]:
    """Return what the cluster serves in an API version, which is nothing if it lacks that version."""
    listed = await api.find(_locate_version(api_version), ApiResourceList)
    return listed.resources if listed else ()


def read_answer(data: bytes | msgspec.Raw, model: type[T]) -> T:
    """Decode what the API server sent, or what a proxy sent in its place."""
    try:
        with suppress(RecursionError):
            return decode(data, model)
        return decode(_prune(bytes(data)), model)
    except (ValueError, RecursionError) as error:
        raise ApiError(0, f"the API server's answer is unreadable: {error}") from error


def read_key(data: msgspec.Raw) -> str:
    """Of an object that does not fit its model."""
    with suppress(ApiError):
        return read_answer(data, Object).key
    return "(unnamed)"


def _read_page(body: bytes, model: type[T]) -> Listing[T]:
    """An object that does not fit `model` is left out. One tenant's must not hide everyone's."""
    with suppress(ValueError, RecursionError):  # Only a page that has one pays for a second pass.
        return msgspec.json.decode(body, type=Listing[model])  # type: ignore[valid-type]
    raw = read_answer(body, Listing[msgspec.Raw])
    kind, page = raw.kind.removesuffix("List") or model.__name__, Listing[T](raw.metadata)
    for data in raw.items:
        try:
            page.items.append(decode(data, model))
        except (ValueError, RecursionError) as error:
            page.odd[f"{kind} {read_key(data)}"] = str(error)[:MAX_REASON]
    return page


def _prune(data: bytes) -> bytes:
    """The API server stores 10,000 levels, which a decoder cannot even skip. We read nothing so deep."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])', data):
        depth += bool(token[1])
        if depth == MAX_DEPTH and token[1]:
            parts += [data[start : token.start()], b"null"]
        elif depth == MAX_DEPTH and token[2]:
            start = token.end()
        depth -= bool(token[2])
    return b"".join([*parts, data[start:]])


def _locate_version(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


async def _read_refusal(response: aiohttp.ClientResponse) -> ApiError:
    message = f"{response.status} {response.reason}"
    with suppress(ApiError):
        message = read_answer(await response.read(), FailureStatus).message or message
    # A failed call to the webhook quotes its path.
    message = re.sub(r'(Post "https://[^/"]+(?:/mutate)?)/[^"?]*', r"\1/SECRET", message)
    retry_after = response.headers.get("Retry-After", "")
    # The authorizer's status is also that of admission, which only a write goes through.
    is_denied = response.status == 403 and (response.method == "GET" or _NOT_AUTHORIZED.search(message))
    kind = DeniedError if is_denied else ApiError
    return kind(response.status, message, int(retry_after) if retry_after.isdecimal() else 0)
