"""Every example in the manual and under examples/ is valid, and the output that the manual shows is real.

The `sh` blocks are run by tests/e2e/test_manual.py.
"""

import ast
import io
import re

import pytest
import yaml
from msgspec.structs import fields, replace
from rich.console import Console

from kueue_usher import keys
from kueue_usher.api.meta import Meta
from kueue_usher.commands.doctor.checks import print_table, run_checks
from kueue_usher.documents import read_document
from kueue_usher.policy.model import Values
from kueue_usher.policy.parse import parse_values
from kueue_usher.policy.settings import NAMESPACE_KEYS, WORKLOAD_KEYS
from kueue_usher_certs.store import PATH_KEY_ANNOTATION
from tests.chart.rendering import Rendered
from tests.docs.pages import PAGES, ROOT, find_block, list_blocks
from tests.harness import manifests
from tests.harness.offline import Offline
from tests.unit.commands.doctor import builders
from tests.unit.commands.explain import commands

FILES = {str(path.relative_to(ROOT)): path.read_text() for path in sorted(ROOT.glob("examples/**/*.*"))}
EDITS = "docs/day-two.md"  # Its blocks build on each other. tests/e2e/test_day_two.py installs them.
YAML = {place: text for place, text in list_blocks("yaml").items() if not place.startswith(EDITS)} | FILES
VALUE_NAMES = {field.encode_name for field in fields(Values)}
OUR_KEY = re.escape(keys.PREFIX) + r"[\w-]+"

# All that the example manifests ask for.
AMPLE = """
policy:
  defaults: {queue: main}
  accelerators: {H100: {nodeLabels: {gpu: h100}, quota: 64}}
  localQueues: [{name: main, clusterQueue: shared}]
kueue:
  priorityClasses: {low: 1, high: 2}
  topologyLevels: [example.com/block, example.com/rack, kubernetes.io/hostname]
  clusterQueues: {shared: {}}
"""


def classify(text):
    document, *others = yaml.safe_load_all(text)
    if all(".k8s.io/" in each.get("apiVersion", "") for each in (document, *others)):
        return "built in"  # Only an API server can judge it, and one does in tests/e2e/test_manual.py.
    if document.get("kind") in manifests.BUILDERS:
        return "workload"
    if document.get("kind") == "Workflow" or "run" in document or "kubernetes" in document:
        return "submitter"  # Argo's; SkyPilot's task and its configuration.
    return "values" if document.keys() <= VALUE_NAMES else None


def for_each(sort):
    found = {place: text for place, text in YAML.items() if classify(text) == sort}
    return pytest.mark.parametrize("text", found.values(), ids=found)


def walk(value):
    """Yield every key and value of the maps within."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from walk(each)


def assert_valid(pairs, known=WORKLOAD_KEYS):
    for key, value in pairs:
        if key.startswith(keys.PREFIX):
            assert isinstance(value, str), f"{key} needs quotes"
            known[key].parse(value)


def test_every_example_is_of_a_sort_that_is_checked():
    assert [place for place, text in YAML.items() if not classify(text)] == []
    fences = [line for page in PAGES for line in re.findall(r"(?m)^ *```(.*)", page.read_text())]
    assert set(fences[::2]) <= {"yaml", "json", "python", "sh", "console", "text", "mermaid"}


@for_each("values")
def test_values_suit_the_server_and_the_chart(tools, text):
    parse_values(text, "example")
    assert Rendered(tools.helm, read_document(text, "example")).webhooks


@for_each("workload")
def test_a_workload_is_queued_with_no_complaint(tmp_path, text):
    assert_valid(walk(read_document(text, "example")))
    (entry,) = commands.explain(tmp_path, text, values=AMPLE)
    assert (entry["message"], entry["warnings"]) == ("", [])
    assert commands.read_labels(entry)[keys.QUEUE_LABEL] == "main"


@for_each("submitter")
def test_a_submitters_file_has_valid_keys(text):
    assert_valid(walk(read_document(text, "example")))


@pytest.mark.parametrize("text", list_blocks("python").values(), ids=list_blocks("python"))
def test_a_python_snippet_has_valid_keys(text):
    maps = [ast.literal_eval(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Dict)]
    assert maps
    assert_valid(walk(maps))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_key_that_a_page_names_is_real(page):
    text = page.read_text()
    settings = WORKLOAD_KEYS | NAMESPACE_KEYS
    others = {value for value in vars(keys).values() if isinstance(value, str)}
    assert {key.rstrip("-") for key in re.findall(OUR_KEY, text)} <= {*settings, *others, PATH_KEY_ANNOTATION}
    pairs = re.findall(rf'({OUR_KEY})(?:=|: )"?(\w+)', text)
    assert_valid((pair for pair in pairs if pair[0] in settings), settings)


def test_the_multikueue_guide_shows_the_managers_file_as_it_is():
    assert find_block("docs/multikueue.md", "yaml") == FILES["examples/multikueue/manager.yaml"]


def test_explains_output_is_real(tmp_path):
    values, train = (
        find_block("docs/commands.md", "yaml"),
        find_block("docs/submitters/other-kinds.md", "yaml"),
    )
    printed = commands.run(tmp_path, train, "-n", "vision-production", values=values).stdout
    shown = find_block("docs/commands.md", "text", "Job")
    assert [line.rstrip() for line in printed.splitlines()[: shown.count("\n")]] == shown.splitlines()


def test_the_refusal_of_a_run_that_is_too_large_is_real():
    values = read_document(AMPLE.replace("64", "16"), "values")
    refused = Offline(values["policy"], kueue=values["kueue"]).create(manifests.job(count=4, gpus=8))
    assert refused.message == find_block("docs/queues.md", "text").strip()


def test_doctors_output_is_real():
    unlabelled = replace(builders.node(), metadata=Meta("gpu-7", labels={manifests.GKE: "h100"}))
    console = Console(file=io.StringIO(), width=100)
    print_table(console, run_checks(builders.build_facts(nodes=[builders.node(), unlabelled])))
    assert find_block("docs/commands.md", "text", "FAULT") in console.file.getvalue()
