"""Users' text stays text, wherever it is shown."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from kueue_usher.cli.main import app
from kueue_usher.server.process import configure_logging
from kueue_usher.text import make_json_printable
from tests.harness.manifests import job, ours

HOSTILE = "a\x9b\u202e\u2028\x7f\x1b\x85\U000e0001z"


def is_printable(text):
    return text.replace("\n", "").isprintable()


@given(st.dictionaries(st.text(), st.text() | st.just(HOSTILE) | st.just("\\\x7f")))
def test_escaped_json_is_printable_and_means_the_same(value):
    escaped = make_json_printable(json.dumps(value, ensure_ascii=False).encode())
    assert escaped.decode().isprintable()
    assert json.loads(escaped) == value


def test_a_name_in_any_script_stays_readable():
    assert make_json_printable('"zoë 训练"'.encode()).decode() == '"zoë 训练"'


def test_a_log_message_and_its_exception_are_escaped(monkeypatch, capfd):
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging("notset")
    logging.captureWarnings(False)
    logging.getLogger("kueue_usher").error("about %s", HOSTILE, exc_info=ValueError(HOSTILE))
    written = capfd.readouterr().err
    assert is_printable(written)
    assert json.loads(written)["message"] == f"about {HOSTILE}"


@pytest.mark.parametrize("output", ["table", "json", "yaml"])
def test_explain_prints_no_control_character(tmp_path, output):
    values = tmp_path / "values.yaml"
    values.write_text("policy: {defaults: {queue: main}}")
    manifests = [
        job(HOSTILE, {HOSTILE: HOSTILE}, ours(**{HOSTILE: "a"}), nodeSelector={HOSTILE: HOSTILE}),
        job("denied", annotations=ours(queue=HOSTILE, accelerator=HOSTILE)),
    ]
    result = CliRunner().invoke(
        app,
        ["explain", "-", "--values", str(values), "-o", output, "--as", HOSTILE],
        input="\n".join(map(json.dumps, manifests)),
    )
    assert "202e" in result.stdout.lower(), result.output
    assert is_printable(result.output)
