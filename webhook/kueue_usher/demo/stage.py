"""Starts the webhook on loopback, and plays the API server's part."""

import base64
import json
import ssl
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import NamedTuple
from uuid import uuid4

import aiohttp

from kueue_usher.admission.patch import apply_patch
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.demo.examples import CLUSTER, NAMESPACE, RUNS, Run
from kueue_usher.documents import read_documents
from kueue_usher.objects.meta import Json
from kueue_usher.offline.files import FileSource
from kueue_usher.offline.manifests import list_manifests
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import parse_values
from kueue_usher.server.metrics import Metrics
from kueue_usher.server.webhook import Webhook
from kueue_usher_certs import Paths, ServingContext, issue_standalone

HOST, PATH = "127.0.0.1", "/mutate"


class Submitted(NamedTuple):
    before: Json
    after: Json
    refusal: str


def build_source() -> FileSource:
    values = parse_values(files(__package__).joinpath("values.yaml").read_bytes(), "the demo's values")
    cluster = list_manifests(read_documents(json.dumps(CLUSTER), "the demo's cluster"))
    return FileSource(CompiledPolicy(values), cluster, NAMESPACE)


async def submit_runs(source: FileSource) -> list[tuple[Run, list[Submitted]]]:
    paths = Paths(timedelta())
    paths.observe("", [PATH], datetime.now(UTC))
    webhook = Webhook(Reviewer(source), Metrics(), paths)
    ca, certificate, key = issue_standalone([HOST])
    serving = ServingContext()
    serving.load(certificate, key)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=ca.decode()))
    async with (
        webhook.listen(HOST, 0, serving.context) as port,
        aiohttp.ClientSession(
            f"https://{HOST}:{port}", connector=connector, raise_for_status=True
        ) as session,
    ):
        return [(run, [await _submit(session, each, run.user) for each in run.manifests]) for run in RUNS]


async def _submit(session: aiohttp.ClientSession, manifest: Json, user: str) -> Submitted:
    kind = {"group": manifest["apiVersion"].rpartition("/")[0], "kind": manifest["kind"]}
    request = {
        "uid": str(uuid4()),
        "kind": kind,
        "operation": "CREATE",
        "namespace": NAMESPACE,
        "userInfo": {"username": user},
        "object": manifest,
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    async with session.post(PATH, json=review) as reply:
        response = (await reply.json())["response"]
    after = apply_patch(manifest, base64.b64decode(response.get("patch", "")))
    return Submitted(manifest, after, "" if response["allowed"] else response["status"]["message"])
