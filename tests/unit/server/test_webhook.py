"""What the server does around a decision: bugs, logs, metrics and the drain."""

import asyncio
import json
import logging

import pytest

from kueue_usher.admission import reviewer
from kueue_usher.server.process import configure_logging, report_loop_error
from tests.harness import eventually, manifests
from tests.harness.offline import Offline, build_review
from tests.unit.server.serving import Served, build_head, build_post, is_hung_up, read_reply

MARK = "zebra"
NASTY = f'{MARK}\n{{"level": "error"}}\r\x1b[2J%s'


def post(manifest):
    return build_post(json.dumps(build_review(manifest)).encode())


def send_nasty_requests(served):
    served.review(build_review(manifests.pod(NASTY), user=NASTY))
    served.review(build_review(manifests.pod(labels=manifests.ours(queue=NASTY, **{NASTY: "a"}))))
    served.review(build_review(manifests.pod(labels=manifests.ours(queue=MARK, priority=MARK))))
    served.review(build_review(manifests.pod(cpu=NASTY)))
    for field in ("uid", "operation", "namespace", "subResource"):
        review = build_review(manifests.job())
        review["request"][field] = NASTY
        served.review(review)
    served.review(build_review(manifests.pod() | {"kind": NASTY}))
    for request in (build_head(line=f"GET /{MARK}"), build_post(NASTY.encode()), build_head(NASTY)):
        assert read_reply(served.connect(request))[0] >= 400


@pytest.mark.parametrize("fail_open", [False, True], ids=["Fail", "Ignore"])
def test_a_bug_in_one_decision_follows_the_failure_policy(monkeypatch, caplog, fail_open):
    decide = reviewer.decide_create
    monkeypatch.setattr(
        reviewer, "decide_create", lambda case: decide(case if case.workload.is_pod else None)
    )
    with Served(Offline(fail_open=fail_open)) as served:
        response = served.review(build_review(manifests.job()))
        assert served.labels()
    assert response["allowed"] is fail_open
    assert "patch" not in response
    (message,) = response["warnings"] if fail_open else [response["status"]["message"]]
    assert "internal error" in message
    assert response["uid"] in message
    assert response["uid"] in caplog.text


@pytest.fixture
def _json_logs(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging("debug")
    yield
    logging.getLogger("kueue_usher").setLevel(logging.NOTSET)
    logging.captureWarnings(False)


@pytest.mark.usefixtures("_json_logs")
def test_each_log_line_is_one_json_object(served, capfd):
    send_nasty_requests(served)
    lines = [json.loads(line) for line in capfd.readouterr().err.split("\n")[:-1]]
    reviews = [line for line in lines if line["message"] == "review"]
    assert len(reviews) == 9
    assert reviews[0]["name"] == reviews[0]["user"] == NASTY
    assert all("time" in line for line in lines)


async def test_a_connection_that_we_gave_up_on_is_no_error(caplog):
    for text in ("unable to perform operation on <TCPTransport>; the handler is closed", "another fault"):
        context = {"message": text, "exception": RuntimeError(text), "transport": None}
        report_loop_error(asyncio.get_running_loop(), context)
    assert [each.message.split("\n")[0] for each in caplog.records] == ["another fault"]


def test_no_metric_label_takes_a_users_value(served):
    send_nasty_requests(served)
    samples = [sample for family in served.metrics.registry.collect() for sample in family.samples]
    assert sum(each.value for each in samples if each.name == "usher_reviews_total") == 9
    assert not [each for each in samples if MARK in str(each.labels)]


def test_a_draining_server_answers_and_then_sends_the_client_elsewhere(served):
    connection = served.connect(post(manifests.pod()))
    assert read_reply(connection)[0] == 200
    served.webhook.is_draining = True
    connection.sendall(post(manifests.pod()))
    assert read_reply(connection)[0] == 200
    assert is_hung_up(connection)
    assert served.labels()


def test_a_review_under_way_is_answered_before_the_server_stops(served):
    waiting = served.hold_lookups()
    idle = served.connect(post(manifests.pod()))
    read_reply(idle)
    busy = served.connect(post(manifests.pod(labels=manifests.ours(queue="absent"))))
    eventually(lambda: waiting)

    served.stop_listening()
    assert is_hung_up(idle)
    served.release_lookups()
    status, text = read_reply(busy)
    assert status == 200
    assert "is not a LocalQueue" in text
