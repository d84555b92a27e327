"""What docs/security.md promises of callers that are not the API server, and of our own token."""

import base64
import json
import re
import socket
import ssl
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import yaml

from tests.harness import CHART, ApiError, eventually, manifests
from tests.harness.offline import build_review
from tests.unit.server.serving import build_post, read_reply

POLICY = {"defaults": {"queue": "main"}, "localQueues": [{"name": "main", "clusterQueue": "shared"}]}
VALUES = {"policy": POLICY, "drainSeconds": 8}
CALLERS, ROUNDS = 200, 5


@pytest.fixture(scope="module")
def post(release):
    bundle = release.find("MutatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["caBundle"]
    trust = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())

    def post(*reviews):
        with (
            socket.create_connection(release.address, timeout=90) as plain,
            trust.wrap_socket(plain, server_hostname="usher-kueue-usher.usher-system.svc") as connection,
        ):
            for review in reviews:
                connection.sendall(build_post(json.dumps(review).encode()))
                assert read_reply(connection)[0] == 200

    return post


def test_forged_reviews_make_only_events_notes_and_few_reads(
    release, cluster, post, namespace, make_namespace
):
    outside = make_namespace(managed=False)
    eventually(lambda: cluster.find("LocalQueue", "main", namespace))

    def forge(caller):
        name, asks = f"forged{caller}", manifests.ours(queue=f"forged{caller}", cluster_queue="theirs")
        manifest, where = [
            (manifests.pod(name, annotations=asks), namespace),
            (manifests.pod(name, annotations=asks), outside),
            (manifests.pod(name), name),
            (manifests.sky_pod(name), namespace),
            (manifests.pod(name, manifests.ours(group=name, group_size=2)), namespace),
        ][caller % 5]
        post(*[build_review(manifest, namespace=where)] * ROUNDS)

    began, earlier = time.monotonic(), len(release.read_requests())
    with ThreadPoolExecutor(CALLERS) as callers:
        list(callers.map(forge, range(CALLERS)))
    eventually(lambda: cluster.list("Event", namespace))
    requests, seconds = release.read_requests()[earlier:], time.monotonic() - began

    reads = Counter(each.verb for each in requests if "forged" in each.uri or namespace in each.uri)
    writes = [each for each in requests if each.verb not in ("get", "list", "watch")]
    # The limits in docs/security.md, for the one namespace and for those that do not exist.
    assert 0 < reads["get"] <= 2 * (50 + 20 * seconds) + 2 * 2 * (1 + 20 * seconds)
    assert 0 < reads["list"] <= 2 * 4 * (1 + 20 * seconds)
    notes = [each for each in writes if each.resource == "leases"]
    assert {each.name for each in notes} <= {f"usher-kueue-usher.{namespace}"}
    assert len(notes) <= 3 + 20 * seconds
    writes = [each for each in writes if each not in notes]
    assert {(each.verb, each.resource, each.namespace) for each in writes} <= {
        ("create", "events", namespace),
        ("create", "localqueues", namespace),  # The audit log may have been late with `main`.
    }
    assert len(writes) <= 26 + seconds / 2
    assert [each.name for each in cluster.list("LocalQueue", namespace)] == ["main"]
    assert cluster.list("LocalQueue", outside) == []
    print(
        f"{CALLERS * ROUNDS} reviews in {seconds:.1f} s made {reads.total()} reads and {len(writes)} writes"
    )


def test_the_documented_admission_policy_leaves_our_token_only_the_bundle(release, cluster, request):
    page = (CHART.parents[1] / "docs" / "security.md").read_text()
    (block,) = re.findall(r"```yaml\n(apiVersion: admissionregistration.*?)```", page, re.DOTALL)
    for manifest in yaml.safe_load_all(block):
        request.addfinalizer(partial(cluster.delete, cluster.create(manifest)))
    ours, configuration = (
        cluster.as_user(release.user, authorized=False),
        release.find("MutatingWebhookConfiguration"),
    )
    request.addfinalizer(ours.close)

    def may_set(path, value):
        try:
            ours.patch(
                configuration, [{"op": "add", "path": f"/webhooks/0/{path}", "value": value}], dry_run=True
            )
        except ApiError as error:
            if "may not change" not in error.message:
                raise
            return False
        return True

    eventually(lambda: not may_set("clientConfig/service/name", "another"))
    assert not may_set("clientConfig", {"url": "https://example.invalid"})
    assert not may_set("rules/0/resources", ["secrets"])
    assert not may_set("namespaceSelector", {})
    assert not may_set("matchConditions", [])
    assert may_set("clientConfig/caBundle", "YQ==")


def test_after_sigterm_a_replica_is_unready_but_answers_until_it_exits(release, post, namespace):
    replica = release.replica
    replica.terminate()
    eventually(lambda: replica.fetch("/readyz") == (503, "shutting down\n"))
    assert replica.fetch("/healthz")[0] == 200
    post(build_review(manifests.pod(), namespace=namespace))
    assert replica.process.wait() == 0
    assert [line for line in replica.read_logs() if line["level"] == "error"] == []
    replica.start().wait_ready()
