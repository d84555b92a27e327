"""A later webhook that is slow: it keeps a pod that we have answered from being stored."""

import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.client import ApiError
from tests.harness.controllers import encode_file
from tests.harness.loopback import LOCALHOST
from tests.harness.manifests import pod
from tests.harness.waiting import eventually

LABEL = "example.com/held"


class Holdup:
    """`with holdup.creating(manifest, namespace) as stored:` holds that create until the block ends."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._arrived, self._released = threading.Event(), threading.Event()
        holdup = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = review.pop("request")
                holdup._arrived.set()
                if not request["dryRun"]:
                    holdup._released.wait(30)
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                answer = review | {"response": {"uid": request["uid"], "allowed": True}}
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cluster.pki.cert, cluster.pki.key)
        self._server = ThreadingHTTPServer((LOCALHOST, 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._configuration = self._cluster.create(self._build_configuration())
        eventually(self._is_called)
        return self

    def __exit__(self, *_):
        self._cluster.delete(self._configuration)
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def creating(self, manifest, namespace):
        """Yield the future of the stored pod, once every mutating webhook has answered."""
        labels = manifest["metadata"].get("labels", {}) | {LABEL: "true"}
        held = manifest | {"metadata": manifest["metadata"] | {"labels": labels}}
        self._arrived.clear()
        self._released.clear()
        with ThreadPoolExecutor(1) as thread:
            stored = thread.submit(self._cluster.create, held, namespace)
            try:
                eventually(lambda: self._arrived.is_set() or (stored.done() and stored.result()))
                yield stored
            finally:
                self._released.set()

    def _is_called(self):
        with suppress(ApiError):
            self._cluster.create(pod(labels={LABEL: "true"}), "default", dry_run=True)
        return self._arrived.is_set()

    def _build_configuration(self):
        url = f"https://{LOCALHOST}:{self._server.server_port}/"
        webhook = {
            "name": "holdup.example.com",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url, "caBundle": encode_file(self._cluster.pki.ca)},
            "objectSelector": {"matchLabels": {LABEL: "true"}},
            "rules": [
                {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
            ],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        return {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "holdup"},
            "webhooks": [webhook],
        }
