"""The serving certificate, with the chart's own RBAC and a real API server as the client."""

import base64
import http.client
import json
import socket
import ssl
from contextlib import closing

import pytest

from kueue_usher_certs.store import PATH_KEY_ANNOTATION
from tests.harness import CHART, ApiError, build_crd, consistently, eventually
from tests.unit.certs.builders import build_own_data, sign

NAMESPACE = "usher-system"
NAME = f"usher-kueue-usher.{NAMESPACE}.svc"
POLICY = {"policy": {"defaults": {"queue": "main", "onProblem": "warn"}}}
# Shortens the wait for a new CA to four seconds, and the overlap to sixteen.
BRISK = POLICY | {"certificates": {"lifetime": "32s"}}
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "probe"},
    "spec": {"containers": [{"name": "main", "image": "example"}]},
}
ENTRIES = 5
CLIENT_CA = sign(ca=True)
API_SERVER = sign(CLIENT_CA)


@pytest.fixture(scope="module")
def cluster(make_cluster, tmp_path_factory):
    """A private one, with cert-manager's kinds, whose API server shows webhooks a client certificate."""
    folder = tmp_path_factory.mktemp("admission")
    pem, kubeconfig, admission = folder / "client.pem", folder / "kubeconfig", folder / "admission.json"
    pem.write_bytes(API_SERVER.cert_pem + API_SERVER.key_pem)
    users = [{"name": "*", "user": {"client-certificate": str(pem), "client-key": str(pem)}}]
    kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "users": users}))
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    plugin = version | {"kind": "WebhookAdmissionConfiguration", "kubeConfigFile": str(kubeconfig)}
    plugins = [{"name": "MutatingAdmissionWebhook", "configuration": plugin}]
    admission.write_text(json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    cluster = make_cluster(
        controllers=False, apiserver_flags=[f"--admission-control-config-file={admission}"]
    )
    cluster.install_crds([build_crd("cert-manager.io/v1", kind) for kind in ("Certificate", "Issuer")])
    return cluster


def is_labelled(cluster, namespace):
    """Whether the API server gets through to the webhook."""
    try:
        return cluster.create(POD, namespace, dry_run=True).labels["kueue.x-k8s.io/queue-name"] == "main"
    except ApiError as error:
        if "failed calling webhook" in error.message:
            return False
        raise


def list_patches(release):
    """All but those of the copy of the policy."""
    copy = f"{release.find_policy().name}-last-good"
    return [each for each in release.read_requests() if each.verb == "patch" and each.name != copy]


def read_bundles(release):
    webhooks = release.find("MutatingWebhookConfiguration")["webhooks"]
    return [base64.b64decode(each["clientConfig"].get("caBundle", "")).decode() for each in webhooks]


def write_bundles(release, pem):
    release.patch_entries("caBundle", base64.b64encode(pem.encode()).decode())


def read_data(release):
    data = release.cluster.get("Secret", "usher-kueue-usher-tls", NAMESPACE)["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def build_client(release):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=read_bundles(release)[0])
    return context


def shake_hands(release):
    """Return the certificates that the replicas show. The API server reuses connections; this does not."""
    shown = set()
    for replica in release.replicas:
        with (
            socket.create_connection((replica.host, replica.port), timeout=10) as plain,
            build_client(release).wrap_socket(plain, server_hostname=NAME) as connection,
        ):
            shown.add(ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)))
    return shown


def has_logged(release, text):
    return any(text in json.dumps(line) for line in release.read_logs())


def issue_data(name=NAME):
    return {key: pem.decode() for key, pem in build_own_data(sign(ca=True), names=[name]).items()}


@pytest.fixture
def write_secret(cluster):
    """Plays the admin, or cert-manager."""
    names = set()

    def write(name, data):
        names.add(name)
        cluster.ensure_namespace(NAMESPACE)
        secret = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "stringData": data}
        cluster.apply(secret | {"metadata": {"name": name}}, NAMESPACE)

    yield write
    for name in names:
        cluster.delete("Secret", name, NAMESPACE)


def test_replicas_share_one_certificate_and_repair_a_wiped_bundle(install, cluster, namespace):
    release = install(POLICY, replicas=2)
    data = read_data(release)
    assert shake_hands(release) == {data["tls.crt"]}
    assert read_bundles(release) == [data["ca.crt"]] * ENTRIES
    eventually(lambda: is_labelled(cluster, namespace))

    write_bundles(release, "")
    eventually(lambda: read_bundles(release) == [data["ca.crt"]] * ENTRIES)
    eventually(lambda: is_labelled(cluster, namespace))
    assert [each.status for each in list_patches(release) if each.resource == "secrets"].count(200) == 1
    assert sum("wrote the caBundle" in line["message"] for line in release.read_logs()) == 2


def test_a_deleted_or_corrupt_secret_is_replaced_with_no_failed_handshake(install, cluster, namespace):
    release = install(BRISK, replicas=2)
    eventually(lambda: is_labelled(cluster, namespace))
    new = read_data(release)
    corruption = {"stringData": dict.fromkeys(new, "junk")}

    def find_replacement():
        shown = shake_hands(release)
        if not is_labelled(cluster, namespace):
            pytest.fail("a call failed")  # `eventually` would retry a failed assertion.
        data = read_data(release)
        return data["ca.crt"] != old["ca.crt"] and shown == {data["tls.crt"]} and data

    for harm in (cluster.delete, lambda secret: cluster.patch(secret, corruption)):
        old = new
        harm(release.find("Secret"))
        new = eventually(find_replacement)
        assert all(old["ca.crt"] in bundle and new["ca.crt"] in bundle for bundle in read_bundles(release))

    eventually(lambda: shake_hands(release) and read_bundles(release) == [new["ca.crt"]] * ENTRIES, 60)
    assert is_labelled(cluster, namespace)


@pytest.mark.parametrize("helm", [3, 4], ids="Helm {}".format)
def test_upgrades_keep_the_ca_and_helm_still_owns_a_recreated_secret(helm, install, cluster, tmp_path):
    release = install(POLICY, helm=helm)
    data = read_data(release)
    release.upgrade(POLICY | {"logLevel": "debug"})
    assert read_data(release) == data
    assert read_bundles(release) == [data["ca.crt"]] * ENTRIES

    secret = release.find("Secret")
    cluster.delete(secret)
    recreated = eventually(lambda: read_data(release))
    cluster.helm("package", CHART, "--version=99.0.0", "--app-version=99", "-d", tmp_path, version=helm)
    cluster.helm("upgrade", release.name, *tmp_path.glob("*.tgz"), "-n", NAMESPACE, version=helm)
    assert read_data(release) == recreated
    assert cluster.get(secret).labels["app.kubernetes.io/version"] == "99"

    cluster.helm("uninstall", release.name, "-n", NAMESPACE, version=helm)  # The replica still runs.
    consistently(lambda: not cluster.find(secret), 1)


@pytest.mark.parametrize("helm", [3, 4], ids="Helm {}".format)
def test_no_tool_disturbs_the_secret_path(helm, install, cluster, namespace):
    def read_key():
        """It changes if the path is lost, and not when the replicas replace the path."""
        assert release.path.startswith("/mutate/")
        return release.find("MutatingWebhookConfiguration").annotations[PATH_KEY_ANNOTATION]

    release = install(POLICY, helm=helm)
    key = read_key()
    release.upgrade(POLICY | {"webhook": {"timeoutSeconds": 9}})
    release.rollback()
    only = "--show-only=templates/mutatingwebhookconfiguration.yaml"
    rendered = cluster.helm(
        "template", "usher", CHART, "-n", NAMESPACE, only, "--values=-", input=POLICY
    ).stdout
    for flags in ([], [], ["--server-side"]):
        cluster.kubectl("apply", "-f", "-", *flags, input=rendered)
    eventually(lambda: is_labelled(cluster, namespace))
    assert read_key() == key
    assert "/mutate" not in cluster.helm("get", "all", "usher", "-n", NAMESPACE, version=helm).stdout


def test_an_admins_secret_is_explained_until_right_and_then_followed(
    install, write_secret, cluster, namespace
):
    write_secret("own", issue_data("other.example"))
    release = install(POLICY | {"certificates": {"source": "secret", "secretName": "own"}}, wait=False)
    eventually(lambda: has_logged(release, f"tls.crt is not for {NAME}"), 90)
    assert not release.replica.probe()

    old, new = issue_data(), issue_data()
    write_secret("own", old)
    release.wait_ready()
    eventually(lambda: is_labelled(cluster, namespace))

    write_secret("own", new)
    eventually(lambda: shake_hands(release) == {new["tls.crt"]})
    assert all(old["ca.crt"] in bundle and new["ca.crt"] in bundle for bundle in read_bundles(release))
    assert is_labelled(cluster, namespace)


def test_with_cert_manager_a_replica_writes_only_the_path(install, write_secret, cluster, namespace):
    release = install(POLICY | {"certificates": {"source": "cert-manager"}}, wait=False)
    spec = cluster.get("Certificate", "usher-kueue-usher", NAMESPACE)["spec"]
    data = issue_data(*spec["dnsNames"])
    write_secret(spec["secretName"], data)
    eventually(lambda: has_logged(release, "cainjector should write it"), 90)
    assert not release.replica.probe()

    write_bundles(release, data["ca.crt"])
    release.wait_ready()
    eventually(lambda: is_labelled(cluster, namespace))
    assert shake_hands(release) == {data["tls.crt"]}
    assert {each.resource for each in list_patches(release)} == {"mutatingwebhookconfigurations"}
    assert read_bundles(release) == [data["ca.crt"]] * ENTRIES
    assert release.post({}, "/mutate")[0] == 404


def test_with_a_client_ca_only_the_api_server_gets_through(install, cluster, namespace, tmp_path):
    (common_name,) = API_SERVER.certificate.subject
    webhook = {"clientCA": CLIENT_CA.cert_pem.decode(), "clientNames": [common_name.value]}
    release = install(POLICY | {"webhook": webhook})
    eventually(lambda: is_labelled(cluster, namespace))

    anonymous = build_client(release)
    anonymous.maximum_version = ssl.TLSVersion.TLSv1_2  # With 1.3 a client hears of its refusal only later.
    with socket.create_connection(release.address) as plain, pytest.raises((ssl.SSLError, ConnectionError)):
        anonymous.wrap_socket(plain, server_hostname=NAME)

    stranger, named = sign(CLIENT_CA), build_client(release)
    (tmp_path / "stranger.pem").write_bytes(stranger.cert_pem + stranger.key_pem)
    named.load_cert_chain(tmp_path / "stranger.pem")
    named.check_hostname = False
    with closing(http.client.HTTPSConnection(*release.address, context=named)) as connection:
        connection.request("POST", release.path, "{}", {"Content-Type": "application/json"})
        assert connection.getresponse().status == 403
