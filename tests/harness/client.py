"""A small synchronous Kubernetes client. It shares no code with the product, so it can judge it."""

import asyncio
import http.client
import json
import re
import select
import ssl
import threading
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import aiohttp
import yaml

# Bound to cluster-admin, so that an impersonated user gets as far as admission.
TESTERS_GROUP = "testers"

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(Exception):
    """The API server refused. `message` is what kubectl would print."""

    def __init__(self, status, body, warnings):
        self.status = status
        self.reason = body.get("reason", "")
        self.message = body.get("message", "")
        self.warnings = warnings
        super().__init__(f"{status} {self.reason}: {self.message}")


class NotFoundError(ApiError, LookupError):
    """A LookupError too, so that `eventually` waits for an object to appear."""


def read_refusal(request, *args, **options):
    """Return the API server's message if it refuses the request, or an empty one."""
    try:
        request(*args, **options)
    except ApiError as error:
        return error.message
    return ""


class Object(dict):
    """An object as the API server returned it, with the `warnings` of that response."""

    warnings = ()

    name = property(lambda self: self["metadata"]["name"])
    namespace = property(lambda self: self["metadata"].get("namespace"))
    labels = property(lambda self: self["metadata"].get("labels", {}))
    annotations = property(lambda self: self["metadata"].get("annotations", {}))

    def has_condition(self, name, status="True"):
        conditions = self.get("status", {}).get("conditions", [])
        return any((each["type"], each["status"]) == (name, status) for each in conditions)


yaml.SafeDumper.add_representer(Object, yaml.SafeDumper.represent_dict)


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool

    def build_path(self, namespace=None, name=None, subresource=None):
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"namespaces/{namespace}" if self.namespaced and namespace else None
        return "/".join(filter(None, [root, self.api_version, scope, self.plural, name, subresource]))


class Client:
    """Keeps one connection per thread. A `target` is an object, or a kind followed by name and namespace."""

    def __init__(self, url, ca, headers):
        self.url, self._ca, self._headers = url, ca, headers
        self._tls = ssl.create_default_context(cafile=ca)
        self._connections = {}
        self._resources = {}

    def as_user(self, user, groups=(), *, authorized=True):
        """Return a client that impersonates `user`, with all rights unless `authorized` is false."""
        if user.startswith("system:serviceaccount:"):
            groups = [*groups, "system:serviceaccounts", f"system:serviceaccounts:{user.split(':')[2]}"]
        groups = [*groups, TESTERS_GROUP] if authorized else groups
        headers = [("Impersonate-User", user), *(("Impersonate-Group", group) for group in groups)]
        client = Client(self.url, self._ca, [*self._headers, *headers])
        client._connections, client._resources = self._connections, self._resources
        return client

    def open_session(self):
        """For more requests at once than threads could make without starving the API server."""
        connector = aiohttp.TCPConnector(ssl=self._tls, limit=0, keepalive_timeout=300)
        # Of a thousand handshakes at once, a busy machine lets the last time out.
        handshakes, trace = asyncio.Semaphore(32), aiohttp.TraceConfig()

        async def end_handshake(*_):
            handshakes.release()

        trace.on_connection_create_start.append(lambda *_: handshakes.acquire())
        trace.on_connection_create_end.append(end_handshake)
        return aiohttp.ClientSession(
            self.url, connector=connector, headers=self._headers, trace_configs=[trace]
        )

    def create(self, manifest, namespace=None, *, dry_run=False):
        """`namespace` overrides the manifest's own, here and in `apply` and `replace`."""
        manifest = self._place(manifest, namespace)
        path = self.find_resource(manifest).build_path(manifest["metadata"].get("namespace"))
        return self.request("POST", path, manifest, dryRun=dry_run and "All")

    def apply(self, manifest, namespace=None, *, dry_run=False, manager="tests", force=True):
        """Server-side apply."""
        manifest = self._place(manifest, namespace)
        query = {"dryRun": dry_run and "All", "fieldManager": manager, "force": force and "true"}
        return self.request(
            "PATCH", self._locate(manifest), manifest, "application/apply-patch+yaml", **query
        )

    def replace(self, manifest, namespace=None, *, dry_run=False, subresource=None):
        manifest = self._place(manifest, namespace)
        path = self._locate(manifest, subresource=subresource)
        return self.request("PUT", path, manifest, dryRun=dry_run and "All")

    def patch(self, target, patch, name=None, namespace=None, *, dry_run=False, subresource=None):
        """A dict is a merge patch, and a list a JSON patch."""
        style = "json" if isinstance(patch, list) else "merge"
        path = self._locate(target, name, namespace, subresource)
        return self.request("PATCH", path, patch, f"application/{style}-patch+json", dryRun=dry_run and "All")

    def set_status(self, target, status, name=None, namespace=None):
        return self.patch(target, {"status": status}, name, namespace, subresource="status")

    def get(self, target, name=None, namespace=None):
        return self.request("GET", self._locate(target, name, namespace))

    def find(self, target, name=None, namespace=None):
        """Like `get`, but None for what does not exist."""
        try:
            return self.get(target, name, namespace)
        except NotFoundError:
            return None

    def list(self, kind, namespace=None, *, labels=None, fields=None):
        """With no namespace, list them all. Selectors are strings, as for kubectl."""
        resource = self.find_resource(kind)
        found = self.request(
            "GET", resource.build_path(namespace), labelSelector=labels, fieldSelector=fields
        )
        items = found.get("items", ())  # Kubernetes 1.30 leaves it out of some empty lists.
        return [Object(item, apiVersion=resource.api_version, kind=resource.kind) for item in items]

    def delete(self, target, name=None, namespace=None, *, grace=None, missing_ok=False):
        """Dependents go in the background, as with kubectl."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        try:
            self.request("DELETE", self._locate(target, name, namespace), options)
        except NotFoundError:
            if not missing_ok:
                raise

    def watch(self, kind, namespace=None):
        """Yield each (type of change, object), those that exist first. It takes this thread's connection."""
        connection, path = self._connect(), self.find_resource(kind).build_path(namespace)
        connection.request("GET", f"{path}?watch=true", headers=dict(self._headers))
        connection.sock.settimeout(None)
        for line in connection.getresponse():
            event = json.loads(line)
            yield event["type"], Object(event["object"])

    def request(self, method, path, body=None, content_type="application/json", *, accept=None, **query):
        """Send any request. Parameters that are None or False are left out."""
        if query := {key: value for key, value in query.items() if value}:
            path += "?" + urlencode(query)
        payload = b"" if body is None else json.dumps(body).encode()
        headers = {"Accept": accept or "*/*", "Content-Type": content_type, "Content-Length": len(payload)}
        connection = self._connect()
        try:
            connection.putrequest(method, path)
            for header in (*self._headers, *headers.items()):
                connection.putheader(*header)
            connection.endheaders(payload)
            response = connection.getresponse()
            text = response.read().decode()
        except BaseException:
            connection.close()
            raise
        is_json = "json" in response.headers.get("Content-Type", "")
        result = Object(json.loads(text) if is_json else {"message": text})
        result.warnings = [_parse_warning(header) for header in response.headers.get_all("Warning", [])]
        if response.status >= 400:
            error = NotFoundError if response.status == 404 else ApiError
            raise error(response.status, result, result.warnings)
        return result

    def discover(self):
        """Read afresh which kinds are served, and return their names."""
        resources = {}
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, accept=_DISCOVERY)["items"]:
                for resource in _read_resources(group):
                    resources[resource.api_version, resource.kind] = resource
                    resources.setdefault((None, resource.kind), resource)  # The preferred comes first.
        self._resources = resources
        return {kind for _, kind in resources}

    def find_resource(self, target):
        key = (None, target) if isinstance(target, str) else (target["apiVersion"], target["kind"])
        if key not in self._resources:
            self.discover()
        if key not in self._resources:
            raise LookupError(f"the API server does not serve {' '.join(filter(None, key))}")
        return self._resources[key]

    def close(self):
        while self._connections:
            self._connections.popitem()[1].close()

    def _connect(self):
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = http.client.HTTPSConnection(
                urlsplit(self.url).netloc, timeout=90, context=self._tls
            )
        connection = self._connections[thread]
        if connection.sock and _is_readable(connection.sock):
            connection.close()  # The server hung up while we were idle; the next request reconnects.
        return connection

    def _place(self, manifest, namespace):
        if not self.find_resource(manifest).namespaced:
            return manifest
        namespace = namespace or manifest["metadata"].get("namespace") or "default"
        return {**manifest, "metadata": {**manifest["metadata"], "namespace": namespace}}

    def _locate(self, target, name=None, namespace=None, subresource=None):
        metadata = {} if isinstance(target, str) else target["metadata"]
        namespace = namespace or metadata.get("namespace") or "default"
        return self.find_resource(target).build_path(namespace, name or metadata["name"], subresource)


def _is_readable(sock):
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))


def _parse_warning(header):
    """`299 - "text"`, which http.client has read as Latin-1."""
    quoted = header.encode("latin-1").decode().split(" ", 2)[2]
    return re.sub(r"\\(.)", r"\1", quoted[1:-1])


def _read_resources(group):
    name = group["metadata"].get("name")
    for version in group["versions"]:
        api_version = f"{name}/{version['version']}" if name else version["version"]
        for each in version.get("resources", []):
            if kind := each.get("responseKind", {}).get("kind"):
                yield Resource(api_version, kind, each["resource"], each["scope"] == "Namespaced")
