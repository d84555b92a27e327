"""The ways of logging in that kubectl accepts."""

import asyncio
import base64
import json
import os
import ssl
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import RawTestServer

from kueue_usher.api.meta import Object
from kueue_usher.kube import credentials, kubeconfig
from kueue_usher.kube.api import ApiError, connect
from tests.harness.pki import Pki
from tests.unit.kube.fake import FakeApi, named, refuse

EXEC_VERSION = "client.authentication.k8s.io/v1"
JWT = "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiI_Pj8-In0.c2ln-_"  # With the two signs of URL-safe base64.


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("home") / "pki", "api.example.com")


@pytest.fixture
def ask(pki, tmp_path):
    """Make one request with this user and cluster, and return what the server saw."""
    fake, config = FakeApi(tmp_path), pki.folder.parent / "config"
    fake.answer = lambda request: refuse(401) if "expired" in str(request.headers) else named("a")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki.ca)
    tls.load_cert_chain(pki.cert, pki.key)

    async def ask(user, *, needs_certificate=False, server="https://{}", **cluster):
        tls.verify_mode = ssl.CERT_REQUIRED if needs_certificate else ssl.CERT_NONE
        served = RawTestServer(fake.handle)
        await served.start_server(ssl=tls)
        cluster = {"certificate-authority": "pki/ca.crt"} | {
            k.replace("_", "-"): v for k, v in cluster.items()
        }
        cluster["server"] = server.format(f"{served.host}:{served.port}")
        parts = {"cluster": cluster, "user": user, "context": {"cluster": "a", "user": "a"}}
        lists = {f"{part}s": [{"name": "a", part: fields}] for part, fields in parts.items()}
        config.write_text(json.dumps(lists | {"current-context": "a", "preferences": None}))
        async with served, connect(str(config)) as api:
            await api.get("/things/a", Object)
        return fake.requests[-1]

    return ask


def plugin(code, **more):
    prelude = "import json, os, sys; info = json.loads(os.environ['KUBERNETES_EXEC_INFO']); "
    script = f"{prelude}{code}; print(json.dumps(info | {{'status': status}}))"
    return {"exec": {"apiVersion": EXEC_VERSION, "command": sys.executable, "args": ["-c", script], **more}}


def encode(path):
    return base64.b64encode(path.read_bytes()).decode()


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"token": "abc"}, "Bearer abc"),
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": JWT}}}, f"Bearer {JWT}"),
        (plugin("status = {'token': os.environ['WHO']}", env=[{"name": "WHO", "value": "a"}]), "Bearer a"),
        (plugin("status = {'token': str(info['spec'])}", env=None), "Bearer {'interactive': False}"),
        (plugin("exit(1)") | {"token": "abc"}, "Bearer abc"),
        (None, None),
    ],
    ids=["token", "password", "oidc", "plugin's variables", "no terminal", "token before plugin", "nobody"],
)
async def test_the_server_is_told_who_asks(ask, user, header):
    assert (await ask(user)).headers.get("Authorization") == header


async def test_a_plugins_prompt_reaches_the_user(ask, capfd):
    await ask(plugin("print('Enter the code AB-12', file=sys.stderr); status = {'token': 'a'}"))
    assert "Enter the code AB-12" in capfd.readouterr().err


async def test_a_plugin_may_ask_about_the_cluster(ask, pki):
    code = "cluster = info['spec']['cluster']; status = {'token': cluster['config'] + cluster['%s']}"
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": "mine"}]
    user = plugin(code % "certificate-authority-data", provideClusterInfo=True)
    assert (await ask(user, extensions=extensions)).headers["Authorization"] == f"Bearer mine{encode(pki.ca)}"


async def test_another_user_is_impersonated(ask):
    user = {"as": "alice", "as-uid": "1", "as-groups": ["a", "b"], "as-user-extra": {"x.io/scope": ["view"]}}
    headers = (await ask(user)).headers
    assert [(name, value) for name, value in headers.items() if name.startswith("Impersonate-")] == [
        ("Impersonate-User", "alice"),
        ("Impersonate-Uid", "1"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-x.io%2Fscope", "view"),
    ]


@pytest.mark.parametrize("source", ["files", "data", "data in lines", "plugin"])
async def test_a_client_certificate_is_shown(ask, pki, source):
    pair = {"clientCertificateData": pki.cert.read_text(), "clientKeyData": pki.key.read_text()}
    users = {
        "files": {"client-certificate": "pki/tls.crt", "client-key": str(pki.key)},
        "data": {"client-certificate-data": encode(pki.cert), "client-key-data": encode(pki.key)},
        "data in lines": {
            "client-certificate-data": base64.encodebytes(pki.cert.read_bytes()).decode(),
            "client-key-data": encode(pki.key) + "\r\n",
        },
        "plugin": plugin(f"status = {pair!r}"),
    }
    assert (await ask(users[source], needs_certificate=True)).path == "/things/a"
    with pytest.raises(ApiError):
        await ask({}, needs_certificate=True)


async def test_the_server_is_checked_unless_the_kubeconfig_says_not_to(ask, pki):
    await ask({}, certificate_authority=None, certificate_authority_data=encode(pki.ca))
    await ask({}, tls_server_name="api.example.com")
    await ask({}, certificate_authority=None, insecure_skip_tls_verify=True)
    for wrong in ({"certificate_authority": None}, {"tls_server_name": "other.example.com"}):
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await ask({}, **wrong)


@pytest.mark.parametrize(("server", "path"), [("{}", ""), ("https://{}/k8s/c-1/", "/k8s/c-1")])
async def test_a_server_may_lack_a_scheme_or_have_a_path(ask, server, path):
    assert (await ask({}, server=server)).path == f"{path}/things/a"


async def test_kubectl_renews_an_oidc_token(ask, tmp_path, monkeypatch):
    kubectl = tmp_path / "kubectl"
    kubectl.write_text('#!/bin/sh\nsed -i.old s/expired/renewed/ "${2#--kubeconfig=}"\n')
    kubectl.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    request = await ask({"auth-provider": {"name": "oidc", "config": {"id-token": "expired"}}})
    assert request.headers["Authorization"] == "Bearer renewed"


@pytest.fixture
def home_config(tmp_path, monkeypatch):
    parts = {"cluster": {"server": "https://127.0.0.1"}, "context": {"cluster": "a", "namespace": "mine"}}
    lists = {f"{part}s": [{"name": "a", part: fields}] for part, fields in parts.items()}
    (config := tmp_path / ".kube/config").parent.mkdir()
    config.write_text(json.dumps(lists | {"current-context": "a"}))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    return config


def test_in_a_pod_the_users_kubeconfig_comes_first(home_config, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr(kubeconfig, "POD_ACCOUNT", tmp_path)
    (tmp_path / "namespace").write_text("notebooks")
    assert kubeconfig.find_context(None, None).namespace == "mine"
    home_config.unlink()
    assert kubeconfig.find_context(None, None).namespace == "notebooks"


async def test_requests_that_are_refused_together_share_one_slow_login(home_config, monkeypatch):
    logins = []

    async def log_in(context):
        await asyncio.sleep(0)
        logins.append(context)
        return context.account

    monkeypatch.setattr(credentials, "_log_in", log_in)
    monkeypatch.setattr(credentials, "time", SimpleNamespace(monotonic=lambda: 30 * len(logins)))
    refused = credentials.Credentials(None, None)
    await asyncio.gather(*(refused.reread() for _ in range(5)))
    assert len(logins) == 1


@asynccontextmanager
async def serve_proxy(scheme, ports):
    async def copy(reader, writer):
        while data := await reader.read(4096):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        if scheme == "socks5":
            await reader.readexactly(3)
            writer.write(b"\5\0")
            ports.append(int.from_bytes((await reader.readexactly(10))[-2:]))
            writer.write(b"\5\0\0\1" + bytes(6))
        else:
            ports.append(int((await reader.readuntil(b"\r\n\r\n")).split()[1].partition(b":")[2]))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", ports[-1])
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    async with await asyncio.start_server(relay, "127.0.0.1") as server:
        yield f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_requests_go_through_the_kubeconfigs_proxy(ask, scheme):
    ports = []
    async with serve_proxy(scheme, ports) as proxy:
        assert ports == [(await ask({}, proxy_url=proxy)).url.port]
    with pytest.raises(ApiError, match="cannot reach"):
        await ask({}, proxy_url=proxy)


async def test_a_server_on_this_machine_is_never_reached_through_the_environments_proxy(ask, monkeypatch):
    ports = []
    async with serve_proxy("http", ports) as proxy:
        monkeypatch.setenv("https_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        await ask({})
    assert ports == []


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_proxied"),
    [
        ("https://api.example.com:6443", "", True),
        ("api.example.com", "other.com, 192.0.2.0/24", True),
        ("https://api.example.com:6443", ".example.com", False),
        ("https://api.example.com:6443", "*.example.com", False),
        ("https://api.example.com:6443", "other.com,*", False),
        ("https://192.0.2.1:443", "other.com, 192.0.2.0/24", False),
        ("https://192.0.2.1:443", "198.51.100.0/24,2001:db8::/32", True),
        ("https://[2001:db8::1]:443", "2001:db8::/32", False),
        ("https://localhost:6443", "", False),
    ],
)
def test_the_environments_proxy_is_chosen_as_kubectl_chooses_it(monkeypatch, server, no_proxy, is_proxied):
    monkeypatch.setenv("https_proxy", "proxy.example.com:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert kubeconfig.find_proxy(kubeconfig.Server(server)) == "http://proxy.example.com:3128" * is_proxied


async def test_a_proxy_gets_the_password_in_its_url_and_no_message_shows_it(ask):
    heard = []

    async def refuse_all(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse_all, "127.0.0.1") as server:
        with pytest.raises(ApiError, match="407") as raised:
            await ask({}, proxy_url=f"http://me:sesame@127.0.0.1:{server.sockets[0].getsockname()[1]}")
    assert b"Proxy-Authorization: Basic " + base64.b64encode(b"me:sesame") in heard[0]
    assert "sesame" not in str(raised.value)
