"""Faults under steady creates, with two replicas. With `-s` this prints the figures for docs/testing.md.

Times are recorded, never asserted.
"""

import base64
import socket
import ssl
import time
from contextlib import contextmanager

import pytest

from kueue_usher import keys
from tests.harness import ApiError, Release, crds, eventually, inventory, manifests, queues
from tests.harness.flood import flooding
from tests.harness.load import Load
from tests.harness.proxy import FaultProxy

POLICY = {"defaults": {"queue": "main"}, "localQueues": [{"name": "main", "clusterQueue": "shared"}]}
VALUES = {"policy": POLICY}
# The priority comes from the namespace, so it shows that the right cached object was used.
LABELS = {keys.QUEUE_LABEL: "main", keys.PRIORITY_LABEL: "low"}
NODES = 200
FROM_CACHE = ("pod", "job")  # A launch needs a live read.

pytestmark = pytest.mark.disruptive


@pytest.fixture(scope="module")
def cluster(make_cluster):
    cluster = make_cluster(controllers=False)
    create_queues(cluster)
    return cluster


def create_queues(cluster):
    for each in (queues.flavor(), queues.cluster_queue(), queues.priority_class("low")):
        cluster.create(each)


@pytest.fixture(scope="module")
def table():
    rows = [("Fault", "Stored", "Failed", "Mislabelled", "Recovery"), ("---",) * 5]
    yield rows
    print("\n", *(f"| {' | '.join(map(str, row))} |" for row in rows), sep="\n")


class Trial(Load):
    recovery = None

    @contextmanager
    def recovering(self):
        """The block ends when all is mended. A create that fails later still counts as part of the outage."""
        began = time.monotonic()
        yield began
        mended = time.monotonic()
        self.wait_for_success()
        self.recovery = max([mended, *(each.at for each in self.failures)]) - began


@pytest.fixture
def under_load(cluster, table):
    """Runs the load before, during and after the block, and fails if anything was mislabelled."""

    @contextmanager
    def run(fault):
        namespace = cluster.make_namespace(annotations=manifests.ours(priority="low"))
        eventually(lambda: cluster.find("LocalQueue", "main", namespace) and is_served(cluster, namespace))
        with Trial(cluster, namespace, LABELS) as trial:
            trial.wait_for_success()
            yield trial
            trial.wait_for_success()
        stored, wrong = trial.audit()
        recovery = "" if trial.recovery is None else f"{trial.recovery:.1f} s"
        table.append((fault, len(stored), len(trial.failures), len(wrong), recovery))
        assert wrong == []

    return run


def is_served(cluster, namespace):
    """A new webhook configuration takes a moment to come into force."""
    try:
        return keys.QUEUE_LABEL in cluster.create(manifests.pod(), namespace, dry_run=True).labels
    except ApiError:
        return False


def wait_for_caches(release, since):
    """Wait until every cache of every replica has heard from the API server, and a new edit has come."""

    def are_fresh(replica):
        elapsed = time.monotonic() - since
        ages = [each.value for each in replica.read_metrics("usher_cache_age_seconds")]
        return max(ages) < elapsed

    release.cluster.patch(release.find_policy(), {"metadata": {"annotations": {"edited": str(since)}}})
    eventually(lambda: all(map(are_fresh, release.replicas)), 120, interval=0.25)
    release.wait_for_policy()


def read_secret(release, key):
    return base64.b64decode(
        release.cluster.get("Secret", "usher-kueue-usher-tls", release.namespace)["data"][key]
    )


def read_bundle(release):
    entry = release.find("MutatingWebhookConfiguration")["webhooks"][0]
    return base64.b64decode(entry["clientConfig"].get("caBundle", ""))


def is_secret_served(release):
    """The API server reuses connections, so shake hands anew. A refused handshake fails the test."""
    context, shown = ssl.create_default_context(cadata=read_bundle(release).decode()), set()
    for replica in release.replicas:
        with (
            socket.create_connection((replica.host, replica.port), timeout=30) as plain,
            context.wrap_socket(plain, server_hostname="usher-kueue-usher.usher-system.svc") as connection,
        ):
            shown.add(ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode())
    return shown == {read_secret(release, "tls.crt")}


def wait_for_new(release, key, old):
    eventually(lambda: read_secret(release, key) != old and is_secret_served(release), 90, interval=0.25)


class TestOneInstallation:
    @pytest.fixture(scope="class")
    @staticmethod
    def proxy(cluster):
        with FaultProxy(cluster) as proxy:
            yield proxy

    @pytest.fixture(scope="class")
    @staticmethod
    def release(cluster, proxy):
        release = Release(cluster, VALUES, replicas=2, server=proxy.url)
        yield release
        release.discard()

    def test_a_rolling_restart_fails_no_create(self, release, under_load):
        with under_load("Rolling restart") as trial:
            release.roll()
        assert trial.failures == []

    def test_a_broken_policy_fails_no_create(self, release, cluster, under_load):
        good = release.find_policy()
        with under_load("Broken policy") as trial:
            cluster.patch(good, {"data": {"policy.yaml": "defaults: {queue: ["}})
            eventually(lambda: release.read_metric("usher_policy_valid") == 0)
            trial.wait_for_success()
            cluster.patch(good, {"data": good["data"]})
            release.wait_for_policy()
        assert trial.failures == []

    def test_a_restart_under_a_broken_policy_fails_no_create(self, release, cluster, under_load):
        good = release.find_policy()
        eventually(lambda: cluster.find("ConfigMap", f"{good.name}-last-good", release.namespace))
        with under_load("Restart under a broken policy") as trial:
            cluster.patch(good, {"data": {"policy.yaml": "defaults: {queue: ["}})
            release.roll()
            assert release.read_metric("usher_policy_valid") == 0
        cluster.patch(good, {"data": good["data"]})
        release.wait_for_policy()
        assert trial.failures == []

    def test_nodes_that_come_and_go_fail_no_create(self, release, cluster, under_load):
        nodes = [inventory.node(f"node-{n}", {"pool": f"pool-{n % 20}"}, cpu=n % 20) for n in range(NODES)]
        with under_load(f"{NODES} nodes come and go, twice") as trial:
            for _ in range(2):
                for node in nodes:
                    cluster.create(node)
                trial.wait_for_success()
                cluster.purge(["Node"])
        assert trial.failures == []

    def test_a_flood_from_another_namespace_fails_no_create(self, release, cluster, under_load):
        before, noisy = release.read_metric("usher_reviews_total"), cluster.make_namespace()
        with under_load("A flood from another namespace") as trial, flooding(cluster, noisy):
            eventually(lambda: release.read_metric("usher_reviews_total") > before + 1000, 120)
            trial.wait_for_success()
        assert trial.failures == []

    def test_a_killed_replica_fails_at_most_what_it_had_in_hand(self, release, under_load):
        busiest = max(release.replicas, key=lambda each: each.read_metric("usher_reviews_total"))
        with under_load("SIGKILL of a replica") as trial, trial.recovering():
            busiest.kill()
            trial.wait_for_success(FROM_CACHE)
        busiest.start().wait_ready()
        assert len(trial.failures) <= 2 * len(FROM_CACHE) + 2

    def test_no_create_needs_the_controller(self, release, cluster, under_load):
        with FaultProxy(cluster) as own_proxy:
            release.start_controller(server=own_proxy.url)
            with under_load("The controller is cut off") as cut_off, own_proxy.swallowing():
                cut_off.wait_for_success()
            with under_load("SIGKILL of the controller") as killed:
                release.controller.kill()
        assert cut_off.failures + killed.failures == []

    def test_a_wiped_bundle_is_written_back(self, release, under_load):
        with under_load("Wiped `caBundle`") as trial, trial.recovering():
            release.patch_entries("caBundle")
            eventually(lambda: read_bundle(release))

    @pytest.mark.parametrize("harm", ["Deleted", "Corrupt"])
    def test_a_lost_secret_fails_no_create(self, harm, release, cluster, under_load):
        secret, old = release.find("Secret"), read_secret(release, "tls.crt")
        with under_load(f"{harm} Secret") as trial, trial.recovering():
            if harm == "Deleted":
                cluster.delete(secret)
            else:
                cluster.patch(secret, {"stringData": dict.fromkeys(secret["data"], "junk")})
            wait_for_new(release, "tls.crt", old)
        assert trial.failures == []

    def test_expired_watches_fail_no_create(self, release, proxy, under_load):
        with under_load("Watches expire (410)") as trial, trial.recovering() as began:
            proxy.expire_watches()
            wait_for_caches(release, began)
        assert trial.failures == []

    def test_stalled_watches_are_noticed_and_fail_no_create(self, release, cluster, proxy, under_load):
        with under_load("Watches stall in silence") as trial, trial.recovering():
            proxy.stall_watches()
            began = time.monotonic()
            unheard_of = cluster.make_namespace(annotations=manifests.ours(priority="low"))
            assert LABELS.items() <= cluster.create(manifests.pod(), unheard_of).labels.items()
            wait_for_caches(release, began)
        assert trial.failures == []

    def test_a_token_that_is_refused_at_once_is_read_again(self, release, cluster, proxy, under_load):
        old = [replica.token_file.read_text() for replica in release.replicas]
        token = cluster.create_token(release.find("ServiceAccount").name, release.namespace)
        with under_load("Token rotated, the old one refused at once") as trial, trial.recovering():
            for replica in release.replicas:
                replica.token_file.write_text(token)
            proxy.revoke(old)
            wait_for_caches(release, time.monotonic())
        assert list_failed(trial) <= {"launch"}  # The proxy cuts a read that is under way.

    @pytest.mark.parametrize(
        ("fault", "title"),
        [
            pytest.param(FaultProxy.throttling, "Every request of ours gets 429", id="429"),
            pytest.param(FaultProxy.refusing, "The API refuses our connections", id="refusing"),
            pytest.param(FaultProxy.swallowing, "The API is a black hole", id="black hole"),
        ],
    )
    def test_without_the_api_we_answer_from_the_cache(
        self, fault, title, release, cluster, proxy, under_load
    ):
        with under_load(title) as trial:
            with fault(proxy):
                # It is not in the cache, so we try to ask. The refusal is ours, not the API server's timeout.
                with pytest.raises(ApiError, match=r"kueue-usher: cannot look up LocalQueue"):
                    cluster.create(manifests.pod(labels=manifests.ours(queue="absent")), trial.namespace)
                eventually(lambda: trial.failures, 60)
                trial.wait_for_success(FROM_CACHE)
            with trial.recovering() as began:
                wait_for_caches(release, began)
        assert list_failed(trial) == {"launch"}
        assert all("kueue-usher: " in each.message for each in trial.failures)

    def test_we_outlive_a_restart_of_the_api_server(self, release, cluster, under_load):
        with under_load("API server restart") as trial:
            cluster.control_plane.stop_apiserver()
            stopped = time.monotonic()
            cluster.control_plane.start_apiserver()
            with trial.recovering():
                wait_for_caches(release, stopped)

    def test_kueue_can_be_removed_and_installed_again(self, release, cluster, under_load):
        with under_load("Kueue's CRDs removed and installed again") as trial:
            for crd in (definitions := crds.build_kueue_crds(crds.KUEUE_VERSION)):
                cluster.delete(crd)
            eventually(lambda: not any(map(cluster.find, definitions)), 60)
            eventually(lambda: release.read_metric("usher_kueue_installed") == 0, 60)
            cluster.kueue.install()
            create_queues(cluster)
            with trial.recovering():
                eventually(lambda: release.read_metric("usher_kueue_installed") == 2, 60)
                eventually(lambda: cluster.find("LocalQueue", "main", trial.namespace), 60)
        assert all("kueue-usher: " in each.message for each in trial.failures)


def list_failed(trial):
    return {each.kind for each in trial.failures}


def test_renewals_and_a_ca_rotation_fail_no_create(install, under_load):
    release = install(VALUES | {"certificates": {"lifetime": "18s", "caLifetime": "39s"}}, replicas=2)
    ca = read_secret(release, "ca.crt")
    with under_load("Certificate renewal") as renewal:
        wait_for_new(release, "tls.crt", read_secret(release, "tls.crt"))
    with under_load("CA rotation") as rotation:
        wait_for_new(release, "ca.crt", ca)
        eventually(lambda: ca not in read_bundle(release), 60, interval=0.25)
    assert renewal.failures + rotation.failures == []


def test_an_upgrade_fails_no_create_and_an_uninstall_frees_them_all(install, cluster, under_load):
    release = install(VALUES | {"drainSeconds": 2}, replicas=2)
    before = {replica.pid for replica in release.replicas}
    rules = [{"match": {"namespaces": ["elsewhere"]}, "maxRunTime": "1h"}]
    with under_load("`helm upgrade`") as trial:
        release.upgrade(
            {"policy": POLICY | {"rules": rules}, "webhook": {"timeoutSeconds": 9}, "drainSeconds": 3}
        )
    assert trial.failures == []
    assert before.isdisjoint(replica.pid for replica in release.replicas)

    release.uninstall()
    with Load(cluster, cluster.make_namespace(), {}) as load:
        load.wait_for_success()
    assert not any(keys.QUEUE_LABEL in each.labels for each in cluster.list("Pod", load.namespace))
