"""The manual's tables name exactly what the code has."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args
from unittest.mock import MagicMock

import pytest
import typer
from msgspec.inspect import type_info
from msgspec.structs import fields

import kueue_usher
from kueue_usher.cli.main import app
from kueue_usher.commands.doctor.checks import Result
from kueue_usher.commands.explain.explanation import Explanation
from kueue_usher.commands.plan.report import Plan
from kueue_usher.commands.top import UsageReport
from kueue_usher.decision.edit import Edit
from kueue_usher.policy import model
from kueue_usher.policy.settings import SETTINGS
from kueue_usher.scheduler.demand import Reason
from kueue_usher.server.controller import ControllerProcess
from kueue_usher.server.metrics import Metrics
from kueue_usher.server.replica import Replica
from kueue_usher.server.scrapers import Hours
from tests.docs.pages import PAGES, ROOT, find_block, list_blocks, read_column, read_page
from tests.harness.manifests import job
from tests.harness.offline import Offline

REFERENCE = "docs/reference.md"
COMMANDS = "docs/commands.md"


def name_fields(*structs):
    return {field.encode_name for struct in structs for field in fields(struct)}


def list_flags():
    return {flag for each in typer.main.get_command(app).commands["serve"].params for flag in each.opts}


def list_metrics():
    families = [
        *Metrics().registry.collect(),
        *Replica.collect(MagicMock()),
        *ControllerProcess.collect(MagicMock()),
        *Hours.collect(MagicMock()),
    ]
    names = {each.name + ("_total" if each.type == "counter" else "") for each in families}
    return {name for name in names if name.startswith("usher_")}


def list_alerts():
    return set(re.findall(r"alert: (\w+)", read_page("charts/kueue-usher/files/alerts.yaml")))


def list_nested_fields(info):
    """Return the names in the JSON of a type that msgspec has inspected."""
    own = getattr(info, "fields", ())
    inner = [*(field.type for field in own), *getattr(info, "types", ())]
    inner += [getattr(info, part) for part in ("item_type", "value_type") if hasattr(info, part)]
    return {field.encode_name for field in own}.union(*map(list_nested_fields, inner))


def read_section(command):
    (section,) = (
        each for each in read_page(COMMANDS).split("\n## ") if f"`{command}`" in each.splitlines()[0]
    )
    return section


def list_reasons():
    sources = (each.read_text() for each in Path(kueue_usher.__file__).parent.rglob("*.py"))
    spelt = re.findall(r'\b(?:report|warn|Problem)\(\s*"([A-Z]\w+)",', "".join(sources))
    return {*spelt, *Reason, "QueueBusy"}


TABLES = {
    "fields": (REFERENCE, "Field", lambda: name_fields(model.Settings, model.Policy)),
    "keys": (REFERENCE, "Key", lambda: {setting.name for setting in SETTINGS}),
    "match": (REFERENCE, "Match field", lambda: name_fields(model.Match)),
    "record": (REFERENCE, "Record field", lambda: name_fields(Edit)),
    "flags": (REFERENCE, "Flag", list_flags),
    "metrics": ("docs/monitoring.md", "Metric", list_metrics),
    "alerts": ("docs/monitoring.md", "Alert", list_alerts),
    "explain": (COMMANDS, "Entry field", lambda: name_fields(Explanation)),
    "reasons": ("docs/troubleshooting.md", "Reason", list_reasons),
}


@pytest.mark.parametrize(("page", "heading", "list_names"), TABLES.values(), ids=TABLES)
def test_a_table_is_in_step_with_the_code(page, heading, list_names):
    assert read_column(page, heading) == list_names()


def test_the_reference_names_every_nested_field_kind_and_submitter():
    nested = name_fields(model.Accelerator, model.Pool, model.LocalQueueEntry, model.Rule)
    names = {*nested, *get_args(model.KindName), *get_args(model.SubmitterName)}
    assert names <= set(re.findall(r"`(\w+)`", read_page(REFERENCE)))


@pytest.mark.parametrize(("command", "report"), [("top", UsageReport), ("plan", Plan), ("doctor", Result)])
def test_a_commands_section_names_every_field_of_its_json(command, report):
    assert list_nested_fields(type_info(report)) <= set(re.findall(r"`(\w+)`", read_section(command)))


@pytest.mark.parametrize("command", ["why", "runs", "explain", "top", "discover", "plan", "doctor"])
def test_a_commands_section_or_the_introduction_names_every_option(command):
    text = read_page(COMMANDS).partition("\n## ")[0] + read_section(command)
    named = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))
    options = [each.opts for each in typer.main.get_command(app).commands[command].params]
    assert [names for names in options if names[0].startswith("-") and named.isdisjoint(names)] == []


def test_the_example_record_is_a_real_one():
    (shown,) = (text for place, text in list_blocks("json").items() if place.startswith(REFERENCE))
    assert Offline().create(job()).record == json.loads(shown)


def test_the_readme_shows_the_demos_real_output(tmp_path):
    demo = subprocess.run(
        [sys.executable, "-m", "kueue_usher", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    for start in ("A 4-node", "$ kueue-usher why"):
        assert find_block("README.md", "text", start) in demo.stdout


def assert_exists(target, anchor):
    assert target.exists()
    if anchor:
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert_exists(page.parent / path if path else page, anchor)


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\(([^)#]+)", read_page("README.md"))}
    assert set(PAGES[1:]) <= linked


def test_every_page_that_the_code_the_chart_or_a_test_names_exists():
    folders = ("webhook", "certs", "charts", "examples", "bench", "tests")
    suffixes = {".py", ".yaml", ".tpl", ".txt", ".json"}
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    mention = re.compile(r"(docs/[a-z/-]+\.md)#?([\w-]*)")
    mentions = {found for path in files for found in mention.findall(path.read_text())}
    assert mentions
    for page, anchor in mentions:
        assert_exists(ROOT / page, anchor)


def test_every_file_that_a_page_names_exists():
    named = {path for page in PAGES for path in re.findall(r"\w[\w/]*/\w+\.py", page.read_text())}
    roots = (ROOT, ROOT / "webhook" / "kueue_usher")
    assert [path for path in named if not any((root / path).exists() for root in roots)] == []
