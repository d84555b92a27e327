"""values.yaml, values.schema.json and the templates say what the Python model says."""

import json

import jsonschema
import msgspec
import pytest
import yaml

from kueue_usher.chart.checks import build_installable_values
from kueue_usher.chart.generate import build_files, build_schema
from kueue_usher.documents import read_documents
from kueue_usher.policy.model import Values, expand_policy
from kueue_usher.policy.parse import parse_config_map, parse_values
from tests.chart.rendering import EXAMPLES
from tests.harness import CHART

DEFAULTS = (CHART / "values.yaml").read_text()


def test_no_generated_file_is_stale():
    stale = [path.name for path, text in build_files(CHART).items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make schema`"


def test_the_schema_is_valid():
    jsonschema.Draft7Validator.check_schema(build_schema())


def test_the_defaults_are_the_models():
    passed_on = {"resources": {}, "pod_security_context": {}, "security_context": {}}
    values = parse_values(DEFAULTS, "values.yaml")
    controller = msgspec.structs.replace(values.controller, resources={})
    assert msgspec.structs.replace(values, controller=controller, **passed_on) == Values()


def test_values_yaml_shows_every_value():
    def list_missing(model, given, path=""):
        for field in msgspec.structs.fields(model):
            if field.encode_name not in given:
                yield path + field.encode_name
            elif isinstance(field.type, msgspec.StructMeta) and field.name != "defaults":
                yield from list_missing(field.type, given[field.encode_name], f"{path}{field.encode_name}.")

    commented = {"policy.namespaceSelector", "certificates.issuerRef"}
    assert set(list_missing(Values, yaml.safe_load(DEFAULTS))) == {*commented, "global"}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_server_reads_from_the_configmap_what_the_values_say(render_with_each, example):
    served = parse_config_map(render_with_each(EXAMPLES[example]).find("ConfigMap")["data"])
    given = parse_values(json.dumps(EXAMPLES[example]), example)
    assert (expand_policy(served), served.kueue, served.kinds) == (
        expand_policy(given),
        given.kueue,
        given.kinds,
    )


@pytest.mark.parametrize(
    "values",
    [
        pytest.param({"global": {"anything": 1}}, id="as-a-subchart"),
        pytest.param(
            {"policy": {"namespaceSelector": None, "defaults": {"queue": None}}}, id="null-settings"
        ),
        pytest.param(
            {"policy": {"rules": [{"match": {"kinds": "Job", "submitters": ["argo"]}}]}}, id="one-or-many"
        ),
        pytest.param(
            {"policy": {"localQueues": [{"name": "a", "clusterQueue": "theirs"}]}}, id="queue-of-others"
        ),
        pytest.param({"policy": {"rules": None, "accelerators": None, "defaults": None}}, id="emptied-parts"),
        pytest.param({"policy": {"defaults": {"maxRunTime": "0d 1.5H"}}}, id="duration-with-a-zero-part"),
        pytest.param(
            {
                "policy": {
                    "defaults": {"accelerator": "Hopper"},
                    "accelerators": {"H100": {"aliases": ["h100", "hopper"]}},
                }
            },
            id="alias",
        ),
        pytest.param(
            {"policy": {"defaults": {"accelerator": "nvidia-h100-80gb"}, "accelerators": {"H100": {}}}},
            id="a-clouds-spelling",
        ),
        pytest.param(
            {"policy": {"accelerators": {"A": {"tolerations": [{"operator": "Exists", "value": ""}]}}}},
            id="an-empty-value",
        ),
    ],
)
def test_helm_explain_and_the_server_all_accept(render_with_each, values):
    served = parse_config_map(render_with_each(values).find("ConfigMap")["data"])
    assert served.policy == build_installable_values(read_documents(json.dumps(values), "values")).policy
