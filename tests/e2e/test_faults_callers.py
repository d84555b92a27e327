"""What docs/security.md promises of callers that are not the API server, and of our own token."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kueue_usher_certs.store import PATH_KEY_ANNOTATION
from tests.e2e.test_faults import is_served
from tests.harness import ApiError, eventually, manifests
from tests.harness.client import Client
from tests.harness.offline import build_review

POLICY = {
    "defaults": {"queue": "main", "onProblem": "warn"},
    "localQueues": [{"name": "main", "clusterQueue": "shared"}],
}
# The short lifetime has the replica probe every two seconds.
VALUES = {"policy": POLICY, "drainSeconds": 8, "certificates": {"lifetime": "16s"}}
CALLERS, ROUNDS = 100, 5

pytestmark = pytest.mark.disruptive


@pytest.fixture(scope="module")
def token(release, cluster):
    """A client with the replica's own token."""
    headers = [("Authorization", f"Bearer {release.replica.token_file.read_text()}")]
    with closing(Client(cluster.url, cluster.pki.ca, headers)) as client:
        yield client


def is_refused(write, *args, **options):
    """Whether the chart's admission policy refuses this."""
    try:
        write(*args, **options)
    except ApiError as error:
        if "kueue-usher's webhook may" not in error.message:
            raise
        return True
    return False


def test_a_caller_without_the_path_learns_nothing_and_causes_no_request(release, cluster, namespace):
    eventually(lambda: cluster.find("LocalQueue", "main", namespace))
    review = build_review(
        manifests.pod("a", manifests.ours(group="a", group_size=2, queue="b")), namespace=namespace
    )

    def list_effects():
        about = [each for each in release.read_requests() if namespace in each.uri and each.verb != "create"]
        leases = [each for each in cluster.list("Lease", release.namespace) if namespace in each.name]
        return [*about, *cluster.list("Event", namespace), *leases]

    refusal = (404, "kueue-usher: only the path in the webhook configuration is served\n")
    assert {release.post(review, path) for path in ("/mutate", "/", f"/mutate/9{'0' * 10}-{'0' * 32}")} == {
        refusal
    }
    assert list_effects() == []
    assert release.post(review)[0] == 200
    eventually(list_effects)


def test_even_with_the_path_forged_reviews_make_only_events_notes_and_few_reads(
    release, cluster, namespace, make_namespace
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
        for _ in range(ROUNDS):
            assert release.post(build_review(manifest, namespace=where))[0] == 200

    began, earlier = time.monotonic(), len(release.read_requests())
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(forge, range(CALLERS)))
    eventually(lambda: cluster.list("Event", namespace))
    requests, seconds = release.read_requests()[earlier:], time.monotonic() - began

    upkeep = ("secrets", "mutatingwebhookconfigurations")
    reads = Counter(each.verb for each in requests if "forged" in each.uri or namespace in each.uri)
    writes = [
        each for each in requests if each.verb not in ("get", "list", "watch") and each.resource not in upkeep
    ]
    # The rate limits, for the one namespace and for those that do not exist.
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


def test_no_role_for_tenants_reads_the_path(cluster):
    for name in ("system:aggregate-to-view", "system:aggregate-to-edit", "system:aggregate-to-admin"):
        groups = {group for rule in cluster.get("ClusterRole", name)["rules"] for group in rule["apiGroups"]}
        assert groups.isdisjoint({"*", "admissionregistration.k8s.io"})


def test_failing_calls_are_noticed_and_the_path_that_they_showed_is_withdrawn(release, cluster, namespace):
    eventually(lambda: is_served(cluster, namespace))
    port = release.address[1]
    release.patch_entries("service/port", port + 1)  # Nothing listens there.
    try:
        eventually(lambda: release.read_metric("usher_reachable") == 0)
        with pytest.raises(ApiError, match=r"/mutate/\w+-\w+") as failure:
            cluster.as_user("alice").create(manifests.job(), namespace, dry_run=True)
        shown = failure.value.message.partition(f":{port + 1}")[2].partition("?")[0]
        eventually(lambda: release.path != shown)  # This write is what makes a stuck API server reload.
        doctor = cluster.usher("doctor", check=False).stdout
    finally:
        release.patch_entries("service/port", port)
    last = release.path
    eventually(lambda: release.read_metric("usher_reachable") == 1)
    eventually(lambda: {release.post({}, path)[0] for path in (shown, last)} == {404})
    assert is_served(cluster, namespace)

    for text in (doctor, json.dumps(release.read_logs())):
        assert text.count("/mutate/") == text.count("/mutate/SECRET") > 0
    assert "/mutate" not in release.replica.fetch("/metrics")[1]


def test_a_lost_key_or_path_is_replaced(release, cluster, namespace):
    def read_key():
        return release.find("MutatingWebhookConfiguration").annotations[PATH_KEY_ANNOTATION]

    name = release.find("MutatingWebhookConfiguration").name
    for lose in (
        lambda: cluster.kubectl("annotate", "mutatingwebhookconfiguration", name, f"{PATH_KEY_ANNOTATION}-"),
        lambda: release.patch_entries("service/path"),
    ):
        old = read_key()
        lose()
        eventually(lambda old=old: read_key() != old and is_served(cluster, namespace))
        assert release.post({}, "/")[0] == 404


def test_our_token_changes_only_the_bundle_and_the_path(release, token):
    configuration = release.find("MutatingWebhookConfiguration")

    def may(path, value=None):
        change = {"op": "remove"} if value is None else {"op": "add", "value": value}
        return not is_refused(token.patch, configuration, [change | {"path": path}], dry_run=True)

    eventually(lambda: not may("/webhooks/0/clientConfig/service/name", "another"))
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "1"}
    changes = {
        "/webhooks/0/clientConfig": {"url": "https://example.invalid"},
        "/webhooks/0/clientConfig/service/port": 1,
        "/webhooks/0/rules/0/resources": ["secrets"],
        "/webhooks/0/namespaceSelector": {},
        "/webhooks/0/matchConditions": None,
        "/webhooks/0/failurePolicy": "Ignore",
        "/webhooks/1": None,
        "/webhooks": None,
        "/webhooks/-": configuration["webhooks"][0] | {"name": "more.example.com"},
        "/metadata/labels": None,
        "/metadata/annotations": None,
        "/metadata/annotations/more": "a",
        "/metadata/ownerReferences": [owner],
    }
    assert [path for path, value in changes.items() if may(path, value)] == []
    assert may("/webhooks/0/clientConfig/caBundle", "YQ==")
    assert may("/webhooks/0/clientConfig/service/path", "/another")


def test_our_token_writes_only_objects_of_its_own(release, cluster, token, namespace):
    ours = eventually(lambda: cluster.find("LocalQueue", "main", namespace))
    queue = {key: ours[key] for key in ("apiVersion", "kind", "spec")}
    assert is_refused(token.create, queue | {"metadata": {"name": "theirs"}}, namespace)
    foreign = cluster.create(queue | {"metadata": {"name": "theirs"}}, namespace)
    assert is_refused(token.delete, foreign)
    assert is_refused(token.patch, foreign, {"metadata": {"labels": ours.labels}})
    assert not is_refused(token.delete, ours)

    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "theirs"}}
    assert is_refused(token.create, lease, release.namespace)
    theirs = cluster.create(lease, release.namespace)
    assert is_refused(token.patch, theirs, {"spec": {"holderIdentity": "us"}})
    cluster.delete(theirs)

    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "a"},
        "involvedObject": {"namespace": namespace},
    }
    assert is_refused(token.create, event | {"source": {"component": "kubelet"}}, namespace)
    assert not is_refused(token.create, event | {"source": {"component": "kueue-usher"}}, namespace)


def test_our_token_cannot_make_its_secret_a_service_account_token(release, cluster, token):
    secret = release.find("Secret")
    metadata = {"name": secret.name, "annotations": {"kubernetes.io/service-account.name": "default"}}
    wanted = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token"}
    release.replica.kill()  # Or it would make the Secret again first.
    cluster.delete(secret)
    try:
        assert is_refused(token.apply, wanted | {"metadata": metadata}, release.namespace)
    finally:
        release.replica.start().wait_ready()


def test_after_sigterm_a_replica_is_unready_but_answers_until_it_exits(release, namespace):
    replica = release.replica
    replica.terminate()
    eventually(lambda: replica.fetch("/readyz") == (503, "shutting down\n"))
    assert replica.fetch("/healthz")[0] == 200
    assert release.post(build_review(manifests.pod(), namespace=namespace))[0] == 200
    assert replica.process.wait() == 0
    assert [line for line in replica.read_logs() if line["level"] == "error"] == []
    replica.start().wait_ready()
