"""The manual's tables name exactly what the code has."""

import json
import re
import subprocess
import sys
from typing import get_args
from unittest.mock import MagicMock

import pytest
import typer
from msgspec.structs import fields

from kueue_usher.cli.main import app
from kueue_usher.decision.edit import Edit
from kueue_usher.decision.report import ProblemReason
from kueue_usher.policy import model
from kueue_usher.policy.settings import SETTINGS
from kueue_usher.scheduler.demand import Reason
from kueue_usher.server.controller import ControllerProcess
from kueue_usher.server.metrics import Metrics
from kueue_usher.server.replica import Replica
from tests.docs.pages import PAGES, list_blocks, read_column, read_page
from tests.harness.manifests import job
from tests.harness.offline import Offline

REFERENCE = "docs/reference.md"


def name_fields(*structs):
    return {field.encode_name for struct in structs for field in fields(struct)}


def list_flags():
    return {flag for each in typer.main.get_command(app).commands["serve"].params for flag in each.opts}


def list_metrics():
    families = [
        *Metrics().registry.collect(),
        *Replica.collect(MagicMock()),
        *ControllerProcess.collect(MagicMock()),
    ]
    names = {each.name + ("_total" if each.type == "counter" else "") for each in families}
    return {name for name in names if name.startswith("usher_")}


TABLES = {
    "fields": (REFERENCE, "Field", lambda: name_fields(model.Settings, model.Policy)),
    "keys": (REFERENCE, "Key", lambda: {setting.name for setting in SETTINGS}),
    "match": (REFERENCE, "Match field", lambda: name_fields(model.Match)),
    "record": (REFERENCE, "Record field", lambda: name_fields(Edit)),
    "flags": (REFERENCE, "Flag", list_flags),
    "metrics": ("docs/monitoring.md", "Metric", list_metrics),
    "reasons": (
        "docs/troubleshooting.md",
        "Reason",
        lambda: {*get_args(ProblemReason), *Reason, "QueueBusy"},
    ),
}


@pytest.mark.parametrize(("page", "heading", "list_names"), TABLES.values(), ids=TABLES)
def test_a_table_is_in_step_with_the_code(page, heading, list_names):
    assert read_column(page, heading) == list_names()


def test_the_reference_names_every_nested_field_kind_and_submitter():
    nested = name_fields(model.Accelerator, model.Pool, model.LocalQueueEntry, model.Rule)
    names = {*nested, *get_args(model.KindName), *get_args(model.SubmitterName)}
    assert names <= set(re.findall(r"`(\w+)`", read_page(REFERENCE)))


def test_the_example_record_is_a_real_one():
    (shown,) = (text for place, text in list_blocks("json").items() if place.startswith(REFERENCE))
    assert Offline().create(job()).record == json.loads(shown)


def test_the_readme_shows_the_demos_real_output(tmp_path):
    demo = subprocess.run(
        [sys.executable, "-m", "kueue_usher", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert demo.stdout == next(iter(list_blocks("text").values()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
