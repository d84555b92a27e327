"""Requests to the API server, each with a timeout, and one exception for all that can go wrong."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from kubernetes_asyncio import client, config

from kueue_usher.objects.meta import Json, Model, decode

T = TypeVar("T")

TIMEOUT = 10.0
PAGE_SIZE = 500
MAX_EVENT_SIZE = 8 * 2**20


class ApiError(Exception):
    """The API server refused a request, or, with status 0, did not answer it."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class Resource(NamedTuple):
    api_version: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        parts = ["namespaces", namespace] if namespace else []
        parts += [self.plural, name] if name else [self.plural]
        root = "apis" if "/" in self.api_version else "api"
        # Names come from reviews, so none may lead to another path.
        escaped = (quote(part, safe="") if part.strip(".") else "-" for part in parts)
        return f"/{root}/{self.api_version}/{'/'.join(escaped)}"


NAMESPACES = Resource("v1", "namespaces")
CONFIG_MAPS = Resource("v1", "configmaps")
SERVICES = Resource("v1", "services")
PODS = Resource("v1", "pods")


class ListMeta(Model, rename={"next_page": "continue", "resource_version": "resourceVersion"}, frozen=True):
    resource_version: str = ""
    next_page: str = ""


class Listing(Model, Generic[T], frozen=True):
    metadata: ListMeta = msgspec.field(default_factory=ListMeta)
    items: list[T] = []


class Api:
    """Keyword arguments that a method does not name are query parameters, such as `labelSelector`."""

    def __init__(self, api_client: client.ApiClient) -> None:
        self._client = api_client

    async def get(self, path: str, model: type[T], *, timeout: float = TIMEOUT, **query: str) -> T:
        return decode(await self.request("GET", path, timeout=timeout, query=query), model)

    async def find(self, path: str, model: type[T], *, timeout: float = TIMEOUT) -> T | None:
        """Like `get`, but None for an object that does not exist."""
        try:
            return await self.get(path, model, timeout=timeout)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(
        self,
        path: str,
        model: type[T],
        *,
        metadata_only: bool = False,
        timeout: float = TIMEOUT,
        **query: str,
    ) -> Listing[T]:
        """Return every page as one listing."""
        accept = _accept("PartialObjectMetadataList" if metadata_only else "")
        query["limit"] = str(PAGE_SIZE)
        items: list[T] = []
        while True:
            body = await self.request("GET", path, query=query, accept=accept, timeout=timeout)
            page = decode(body, Listing[model])  # type: ignore[valid-type]
            items += page.items
            if not page.metadata.next_page:
                return Listing(page.metadata, items)
            query["continue"] = page.metadata.next_page

    async def create(self, path: str, body: Json, **query: str) -> Json:
        return decode(await self.request("POST", path, body, query=query), Json)

    async def replace(self, path: str, body: Json) -> Json:
        return decode(await self.request("PUT", path, body), Json)

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        timeout: float = TIMEOUT,
    ) -> bytes:
        headers = {"Accept": accept, "Content-Type": content_type}
        async with self._open(method, path, query or {}, headers, body, timeout) as response:
            return await response.read()

    async def stream(
        self, path: str, *, metadata_only: bool = False, timeout: float, **query: str
    ) -> AsyncIterator[bytes]:
        """Yield the lines of a watch."""
        headers = {"Accept": _accept("PartialObjectMetadata" if metadata_only else "")}
        async with self._open("GET", path, query | {"watch": "true"}, headers, None, timeout) as response:
            while line := await response.content.readline(max_line_length=MAX_EVENT_SIZE):
                yield line

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        headers: dict[str, str],
        body: Any,
        timeout: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        with _explain_silence(str(self._client.configuration.host), timeout):
            response = await self._client.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params=headers,
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,  # The generated models cost ten times our own.
                _request_timeout=timeout,
            )
            async with response:
                if response.status >= 400:
                    raise await _read_refusal(response)
                yield response


@asynccontextmanager
async def connect(kubeconfig: str | None = None, context: str | None = None) -> AsyncIterator[Api]:
    """Connect with the given kubeconfig or `KUBECONFIG`, else as the pod, else with `~/.kube/config`."""
    configuration = client.Configuration()
    # Python 3.13 would refuse the CAs of some clusters that kubectl accepts.
    configuration.disable_strict_ssl_verification = True
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(kubeconfig, context, configuration, persist_config=False)
        api_client = client.ApiClient(configuration)
    except Exception as error:  # The loaders raise whatever a malformed file trips over.
        raise ApiError(0, f"cannot load the cluster's credentials: {error}") from error
    async with api_client:
        api_client.user_agent = "kueue-usher"
        yield Api(api_client)


def _accept(partial_kind: str) -> str:
    return f"application/json;as={partial_kind};g=meta.k8s.io;v=v1" if partial_kind else "application/json"


@contextmanager
def _explain_silence(host: str, timeout: float) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise ApiError(0, f"the API server at {host} did not answer in {timeout:.0f}s") from error
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError(0, f"cannot reach the API server at {host}: {error}") from error


async def _read_refusal(response: aiohttp.ClientResponse) -> ApiError:
    message = f"{response.status} {response.reason}"
    with suppress(msgspec.DecodeError, KeyError):
        message = decode(await response.read(), Json)["message"]
    retry_after = response.headers.get("Retry-After", "")
    return ApiError(response.status, message, int(retry_after) if retry_after.isdecimal() else 0)
