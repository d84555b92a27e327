"""The real HTTPS server on loopback, on its own loop, over manifests in place of a cluster."""

import asyncio
import base64
import http.client
import json
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

import uvloop

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.server.metrics import Metrics
from kueue_usher.server.process import log_reviews
from kueue_usher.server.webhook import ReviewServer
from kueue_usher_certs.issue import issue_standalone
from kueue_usher_certs.paths import Paths
from kueue_usher_certs.serving import ServingContext
from tests.harness import manifests
from tests.harness.loopback import LOCALHOST
from tests.harness.offline import Offline, build_review

CA, CERTIFICATE, KEY = issue_standalone([LOCALHOST])


class Served:
    def __init__(self, usher=None):
        self.usher = usher or Offline()
        self.metrics = Metrics()
        self.paths = Paths(timedelta())
        self.paths.observe("", ["/mutate"], datetime.now(UTC))
        self.webhook = ReviewServer(self.usher.reviewer, self.metrics, self.paths, [log_reviews])
        self.trust = ssl.create_default_context(cadata=CA.decode())
        self._sockets = ExitStack()
        self._listening = threading.Event()
        self._thread = threading.Thread(target=lambda: uvloop.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        assert self._listening.wait(60)
        return self

    def __exit__(self, *_):
        self._sockets.close()
        with suppress(RuntimeError):  # A test has stopped it.
            self.stop_listening()
        self._thread.join()

    def connect(self, sending=b""):
        plain = socket.create_connection((LOCALHOST, self.port), timeout=60)
        connection = self._sockets.enter_context(self.trust.wrap_socket(plain, server_hostname=LOCALHOST))
        connection.sendall(sending)
        return connection

    def review(self, review):
        """Return the response of a review that must be answered."""
        with self.connect(build_post(json.dumps(review).encode())) as connection:
            status, text = read_reply(connection)
        assert status == 200, text
        reply = json.loads(text)
        assert (reply["apiVersion"], reply["kind"]) == ("admission.k8s.io/v1", "AdmissionReview")
        assert reply["response"]["uid"] == review["request"]["uid"]
        return reply["response"]

    def labels(self, manifest=None):
        """Whether the server, now, gives this its queue."""
        manifest = manifest or manifests.pod()
        patch = base64.b64decode(self.review(build_review(manifest))["patch"])
        return apply_patch(manifest, patch)["metadata"]["labels"][keys.QUEUE_LABEL] == "main"

    def hold_lookups(self):
        """Make reviews wait, as for a slow API server. Return a list that grows with each one that does."""
        source, waiting, self._released = self.usher.source, [], asyncio.Event()
        confirm = source.confirm

        async def confirm_later(*args):
            waiting.append(args)
            await self._released.wait()
            return await confirm(*args)

        source.confirm = confirm_later
        return waiting

    def release_lookups(self):
        self._loop.call_soon_threadsafe(self._released.set)

    def stop_listening(self):
        self._loop.call_soon_threadsafe(self._stopped.set)

    async def _serve(self):
        serving = ServingContext()
        serving.load(CERTIFICATE, KEY)
        self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
        async with self.webhook.listen(LOCALHOST, 0, serving.context) as self.port:
            self._listening.set()
            await self._stopped.wait()


def build_head(*headers, line="POST /mutate", content_type="application/json"):
    lines = [f"{line} HTTP/1.1", "Host: usher", f"Content-Type: {content_type}", *headers, "", ""]
    return "\r\n".join(lines).encode()


def build_post(body, *headers, **options):
    return build_head(f"Content-Length: {len(body)}", *headers, **options) + body


def read_reply(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read().decode()


def is_hung_up(connection):
    """Waits for the server's next move."""
    try:
        return connection.recv(1) == b""
    except (ConnectionError, ssl.SSLError):
        return True
