import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kueue_usher.api.meta import ConfigMap, Object
from kueue_usher.kube import credentials, kubeconfig
from kueue_usher.kube.api import PODS, ApiError, DeniedError, connect
from kueue_usher_certs.issue import issue_standalone
from kueue_usher_certs.serving import ServingContext
from tests.unit.kube.fake import HANG, FakeApi, listing, named, refuse


@pytest.fixture
async def fake(tmp_path):
    async with FakeApi(tmp_path).connect() as fake:
        yield fake


def accept_only(token):
    return lambda request: (
        named("a") if request.headers["Authorization"] == f"Bearer {token}" else refuse(401)
    )


def list_tokens(fake):
    return [each.headers["Authorization"].removeprefix("Bearer ") for each in fake.requests]


async def test_a_list_follows_its_pages(fake):
    fake.play(listing(named("a"), next_page="more"), listing(named("b")))
    found = await fake.api.list("/things", Object)
    assert [each.key for each in found.items] == ["a", "b"]
    assert fake.requests[1].query["continue"] == "more"


async def test_an_object_may_be_nested_as_deeply_as_the_api_server_allows(fake):
    deep = '{"f:]\\"}": [' * 4990 + "]}" * 4990
    text = json.dumps(listing(named("a"), named("deep", extra="DEEP"), named("b"))).replace('"DEEP"', deep)
    fake.answer = lambda request: web.Response(text=text)
    assert [each.key for each in (await fake.api.list("/things", Object)).items] == ["a", "deep", "b"]


async def test_a_list_names_what_it_leaves_out(fake, caplog):
    fake.play(listing(named("odd", data=5), next_page="more"), listing(named("b")))
    found = await fake.api.list("/things", ConfigMap)
    assert ([each.key for each in found.items], [*found.odd]) == (["b"], ["ConfigMap odd"])
    assert "ignoring ConfigMap odd" in caplog.text


@pytest.mark.parametrize(
    ("method", "message", "kind"),
    [
        ("GET", "no", DeniedError),
        ("POST", 'pods is forbidden: User "ann" cannot create resource "pods"', DeniedError),
        ("POST", 'pods "a" is forbidden: exceeded quota: gpus', ApiError),
    ],
)
async def test_a_missing_permission_is_told_from_another_refusal(fake, method, message, kind):
    fake.answer = lambda request: web.json_response({"message": message}, status=403)
    with pytest.raises(ApiError) as refused:
        await fake.api.request(method, "/things")
    assert (refused.type, refused.value.cause) == (kind, message.rpartition("forbidden: ")[2])


async def test_one_odd_object_need_not_hide_the_others(fake):
    fake.answer = lambda request: listing(named("a"), {"metadata": {"name": 5}}, named("b"))
    (page,) = [each async for each in fake.api.list_pages("/things", Object)]
    assert ([each.key for each in page.items], len(page.odd)) == (["a", "b"], 1)


@pytest.mark.parametrize(
    ("answer", "status", "message"),
    [
        pytest.param(lambda: refuse(403), 403, "refused with 403", id="a Status"),
        pytest.param(
            lambda: web.Response(status=502, text="<html>"), 502, "502 Bad Gateway", id="a proxy's page"
        ),
        pytest.param(lambda: web.Response(text="<html>"), 0, "unreadable", id="not JSON"),
        pytest.param(
            lambda: web.Response(body=b'{"metadata":{"name":"\xff"}}'), 0, "unreadable", id="not UTF-8"
        ),
        pytest.param(lambda: {"metadata": 1}, 0, "unreadable", id="another shape"),
        pytest.param(lambda: [HANG], 0, "did not answer", id="silence"),
    ],
)
async def test_whatever_goes_wrong_is_an_api_error(fake, answer, status, message):
    fake.play(answer())
    with pytest.raises(ApiError, match=message) as caught:
        await fake.api.get("/things/a", Object, timeout=0.2 if "answer" in message else 30)
    assert caught.value.status == status


@pytest.mark.parametrize("name", ["../secrets", "..", "a?watch=true", "a#b", "%2e%2e"])
async def test_no_name_leads_to_another_path(fake, name):
    assert await fake.api.find(PODS.path("team", name), Object) is None
    (request,) = fake.requests
    assert request.rel_url.raw_parts[1:-1] == ("api", "v1", "namespaces", "team", "pods")
    assert not request.query


async def test_a_refused_token_is_read_again_from_its_file(fake):
    fake.answer = accept_only("second")
    fake.token_file.write_text("second\n")
    for _ in range(2):
        await fake.api.get("/things/a", Object)
    assert list_tokens(fake) == ["first", "second", "second"]


async def test_a_token_is_read_again_before_it_is_refused(fake, monkeypatch):
    fake.answer = accept_only("second")
    fake.token_file.write_text("second")
    monkeypatch.setattr(credentials, "TOKEN_FILE_SECONDS", 0)
    await fake.api.get("/things/a", Object)
    assert list_tokens(fake) == ["second"]


async def test_a_pod_reads_its_refused_token_again(tmp_path, monkeypatch):
    fake, serving = FakeApi(tmp_path), ServingContext()
    ca, certificate, key = issue_standalone(["127.0.0.1"])
    serving.load(certificate, key)
    (tmp_path / "ca.crt").write_bytes(ca)
    server = RawTestServer(fake.handle)
    await server.start_server(ssl=serving.context)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    monkeypatch.setattr(kubeconfig, "POD_ACCOUNT", tmp_path)
    (tmp_path / "namespace").write_text("usher-system")
    async with server, connect() as api:
        fake.answer = accept_only("second")
        fake.token_file.write_text("second")
        await api.get("/things/a", Object)
    assert list_tokens(fake) == ["first", "second"]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda fake: None, id="the same token"),
        pytest.param(lambda fake: fake.token_file.unlink(), id="no file"),
        pytest.param(
            lambda fake: (
                fake.token_file.write_text("second"),
                fake.write_kubeconfig("http://elsewhere.invalid"),
            ),
            id="another cluster's",
        ),
    ],
)
async def test_with_no_better_token_the_refusal_stands(fake, change):
    fake.answer = accept_only("second")
    change(fake)
    with pytest.raises(ApiError, match="refused with 401"):
        await fake.api.get("/things/a", Object)
    assert list_tokens(fake) == ["first"]


async def test_credentials_are_not_read_for_every_refusal(fake, monkeypatch):
    fake.answer = accept_only("second")
    for pause in (0, 3600):
        monkeypatch.setattr(credentials, "REREAD_SECONDS", pause)
        with pytest.raises(ApiError):
            await fake.api.get("/things/a", Object)
        fake.token_file.write_text("second")
    assert list_tokens(fake) == ["first", "first"]
