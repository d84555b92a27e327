"""Requests that no API server would send. Each is refused, and the next review is answered as usual."""

import gzip
import json
import socket
import ssl
import tracemalloc
from contextlib import suppress

import pytest

from kueue_usher.server import intake
from tests.harness import eventually, manifests
from tests.harness.loopback import LOCALHOST
from tests.harness.offline import build_review
from tests.unit.server.serving import Served, build_head, build_post, is_hung_up, read_reply

MIB = 2**20
REVIEW = json.dumps(build_review(manifests.pod())).encode()
CHUNKED = build_head("Transfer-Encoding: chunked")


def build_chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def pad(value):
    """A review with this JSON in a field that nothing reads."""
    return b'{"padding":' + value + b"," + REVIEW[1:]


REFUSALS = {
    "empty": (build_post(b""), 400, "not an AdmissionReview"),
    "not JSON": (build_post(b"<html>"), 400, "not an AdmissionReview"),
    "not UTF-8": (build_post(REVIEW.replace(b"team", b"\xff")), 400, "not an AdmissionReview"),
    "half a surrogate pair": (build_post(REVIEW.replace(b"team", rb"\ud800")), 400, "not an AdmissionReview"),
    "truncated JSON": (build_post(REVIEW[:-9]), 400, "truncated"),
    "no request": (build_post(b"{}"), 400, "`request`"),
    "a wrong type": (build_post(b'{"request": {"uid": 1}}'), 400, "request.uid"),
    "deeply nested": (build_post(pad(b"[" * 100_000 + b"]" * 100_000)), 400, "nested too deeply"),
    "too many values": (build_post(pad(b"[" + b"0," * 300_000 + b"0]")), 413, "values"),
    "too many brackets": (
        build_post(pad(b"[" + (b"[" * 99 + b"]" * 99 + b",") * 3000 + b"0]")),
        413,
        "values",
    ),
    "announced as too large": (build_head(f"Content-Length: {8 * MIB + 1}"), 413, "at most 8 MiB"),
    "compressed": (
        build_post(gzip.compress(REVIEW), "Content-Encoding: gzip"),
        400,
        "not an AdmissionReview",
    ),
    "another path": (build_post(REVIEW, line="POST /other"), 404, "only the path in"),
    "another method": (build_head(line="GET /mutate"), 405, "with POST"),
    "another content type": (build_post(REVIEW, content_type="text/yaml"), 415, "application/json"),
    "not HTTP": (b"hello\r\n\r\n", 400, "method"),
    "a broken chunk": (CHUNKED + b"zz\r\n", 400, "chunk"),
    "a long header": (build_head("Long: " + "a" * 5000), 400, "4096"),
    "too many headers": (build_head(*(f"X{n}: a" for n in range(30))), 400, "headers"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_request_is_told_what_is_wrong(served, case):
    request, expected, cause = REFUSALS[case]
    status, text = read_reply(served.connect(request))
    assert status == expected
    assert cause in text
    assert served.labels()


def test_a_review_may_come_in_chunks(served):
    chunks = b"".join(build_chunk(REVIEW[n : n + 7]) for n in range(0, len(REVIEW), 7))
    assert read_reply(served.connect(CHUNKED + chunks + build_chunk(b"")))[0] == 200


def test_chunks_past_the_limit_are_refused_before_they_end(served):
    connection = served.connect(CHUNKED + build_chunk(b" " * MIB) * 9)
    assert read_reply(connection) == (413, "kueue-usher: a review may be at most 8 MiB\n")


def test_the_largest_object_that_etcd_stores_is_labelled_and_may_be_updated(served):
    job = manifests.job()
    env = [{"name": f"V{n}", "value": "1"} for n in range(42_000)]
    job["spec"]["template"]["spec"]["containers"][0]["env"] = env
    assert len(json.dumps(job)) > 1_400_000
    assert served.labels(job)
    assert served.review(build_review(job, old=job))["allowed"]


def test_a_client_that_leaves_midway_is_only_counted(served, caplog):
    served.connect(build_post(REVIEW)[:-9]).close()
    count = served.metrics.registry.get_sample_value
    eventually(lambda: count("usher_bad_requests_total", {"reason": "truncated"}) == 1)
    assert served.labels()
    assert not caplog.records


@pytest.mark.parametrize(
    "start", [build_post(REVIEW)[:-9], CHUNKED + build_chunk(b"{")], ids=["whole", "chunked"]
)
def test_a_slow_body_is_refused(served, monkeypatch, start):
    monkeypatch.setattr(intake, "BODY_SECONDS", 0.2)
    assert read_reply(served.connect(start)) == (408, "kueue-usher: the body arrived too slowly\n")


@pytest.mark.parametrize("start", [b"", b"POST /mutate HTTP/1.1\r\nHo"], ids=["silence", "slow headers"])
def test_a_connection_that_makes_no_request_is_closed(served, monkeypatch, start):
    assert served.labels()
    assert intake.KEEP_ALIVE_SECONDS > 90  # Until then, the API server may yet use it.
    monkeypatch.setattr(intake, "KEEP_ALIVE_SECONDS", 1)
    assert is_hung_up(served.connect(start))


def test_slow_headers_after_a_first_request_end_with_the_keep_alive(monkeypatch):
    monkeypatch.setattr(intake, "KEEP_ALIVE_SECONDS", 1)
    with Served() as served:
        connection = served.connect(build_post(REVIEW) + b"POST /mutate HTTP/1.1\r\nHo")
        assert read_reply(connection)[0] == 200
        assert is_hung_up(connection)


def test_silent_connections_push_out_each_other_and_not_the_api_servers(served, monkeypatch):
    monkeypatch.setattr(intake, "MAX_CONNECTIONS", 8)
    kept = served.connect(build_post(REVIEW))
    assert read_reply(kept)[0] == 200
    crowd = [served.connect() for _ in range(20)]
    assert all(map(is_hung_up, crowd[:12]))
    kept.sendall(build_post(REVIEW))
    assert read_reply(kept)[0] == 200
    assert served.labels()


def test_connections_that_asked_once_are_limited_too(served, monkeypatch):
    monkeypatch.setattr(intake, "MAX_CONNECTIONS", 8)
    crowd = []
    for _ in range(12):
        crowd.append(served.connect(build_post(REVIEW)))
        assert read_reply(crowd[-1])[0] == 200
    assert all(map(is_hung_up, crowd[:4]))


def test_a_burst_of_new_connections_takes_the_room_of_idle_ones(served, monkeypatch):
    monkeypatch.setattr(intake, "MAX_CONNECTIONS", 12)
    monkeypatch.setattr(intake, "FEW_IDLE", 2)
    for _ in range(5):
        assert read_reply(served.connect(build_post(REVIEW)))[0] == 200
    burst = [served.connect() for _ in range(10)]
    for connection in burst:
        connection.sendall(build_post(REVIEW))
        assert read_reply(connection)[0] == 200


@pytest.mark.parametrize("under_way", [7, 8], ids=["some room", "no room"])
def test_a_review_under_way_is_never_hung_up_on_to_make_room(served, monkeypatch, under_way):
    monkeypatch.setattr(intake, "MAX_CONNECTIONS", 8)
    waiting = served.hold_lookups()
    missing = manifests.pod(labels=manifests.ours(queue="absent"))
    request = build_post(json.dumps(build_review(missing)).encode(), line="POST /mutate?timeout=30s")
    busy = [served.connect(request) for _ in range(under_way)]
    eventually(lambda: len(waiting) == under_way)
    crowd = [served.connect() for _ in range(3)]
    assert all(map(is_hung_up, crowd[:2]))

    served.release_lookups()
    assert [read_reply(each)[0] for each in busy] == [200] * under_way


def test_stalled_uploads_take_bounded_memory_and_give_way(served, monkeypatch):
    monkeypatch.setattr(intake, "BODY_SECONDS", 600)
    unfinished = build_post(b" " * 6 * MIB)[:-1]
    large = manifests.pod(annotations={"padding": "a" * 3 * MIB})
    tracemalloc.start()
    try:
        crowd = [served.connect(unfinished) for _ in range(25)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 64 * MIB
    assert read_reply(crowd[0])[0] in (408, 503)
    assert served.labels()
    assert served.labels(large)


def test_large_reviews_count_for_as_long_as_they_wait(served, monkeypatch):
    monkeypatch.setattr(intake, "MAX_HELD_FOR_LARGE", MIB)
    waiting = served.hold_lookups()
    missing = manifests.pod(labels=manifests.ours(queue="absent"), annotations={"padding": "a" * 600_000})
    request = build_post(json.dumps(build_review(missing)).encode())
    first = served.connect(request)
    eventually(lambda: waiting)
    assert read_reply(served.connect(request))[0] == 503
    assert served.labels()

    served.release_lookups()
    assert read_reply(first)[0] == 200
    assert read_reply(served.connect(request))[0] == 200


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion:DeprecationWarning")
@pytest.mark.parametrize(
    ("offered", "agreed"), [("TLSv1_1", None), ("TLSv1_2", "TLSv1.2"), ("TLSv1_3", "TLSv1.3")]
)
def test_tls_is_1_2_or_later(served, offered, agreed):
    served.trust.set_ciphers("ALL:@SECLEVEL=0")  # Or the client itself would refuse an old version.
    served.trust.minimum_version = served.trust.maximum_version = ssl.TLSVersion[offered]
    version = None
    with suppress(ssl.SSLEOFError, ConnectionError):
        try:
            version = served.connect().version()
        except ssl.SSLError as error:
            if "ALERT_PROTOCOL_VERSION" not in str(error):
                raise
    assert version == agreed


def test_plain_http_gets_no_answer(served):
    with socket.create_connection((LOCALHOST, served.port), timeout=60) as plain, suppress(ConnectionError):
        plain.sendall(build_post(REVIEW))
        assert not plain.recv(100).startswith(b"HTTP")
    assert served.labels()
