import json
import random
from functools import reduce
from operator import getitem

import pytest

from kueue_usher.documents import InputError, read_document
from kueue_usher.policy.model import Values
from kueue_usher.policy.parse import parse_config_map, parse_values
from tests.harness import CHART

VALUES = """
policy:
  namespaceSelector: {matchExpressions: [{key: team, operator: In, values: [a]}]}
  defaults: {queue: main, maxRunTime: 12h, accelerator: hopper}
  rules:
    - {name: flows, match: {namespaces: ["*-production"], kinds: Job, labels: {a: b}}, priority: high}
  accelerators:
    H100:
      aliases: [hopper]
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      pools: [{name: spot, nodeLabels: {pool: spot}, quota: 32}]
  localQueues: [{name: main, clusterQueue: shared}]
kueue:
  priorityClasses: {high: 1000}
  clusterQueues: {shared: {quota: {cpu: 500, memory: 1Ti}, spec: {anything: [1]}}}
  topologyLevels: [rack]
webhook: {timeoutSeconds: 5}
"""


def test_values_are_typed():
    policy = parse_values(VALUES, "v.yaml").policy
    assert policy.rules[0].match.namespaces == ["*-production"]
    assert policy.accelerators["H100"].pools[0].quota == 32


@pytest.mark.parametrize(
    "text", ["", "# None yet.", "policy:", "policy: {rules: ~, defaults: {queue: null}}"]
)
def test_null_means_absent(text):
    assert parse_values(text, "v.yaml") == Values()


def test_the_charts_own_values_are_accepted():
    assert parse_values((CHART / "values.yaml").read_bytes(), "values.yaml").policy == Values().policy


def test_documents_merge_as_in_helm():
    text = "policy: {defaults: {queue: a, priority: b, mode: audit}}\n"
    text += "---\npolicy: {defaults: {queue: c, mode: ~}}"
    defaults = parse_values(text, "v.yaml").policy.defaults
    assert (defaults.queue, defaults.priority, defaults.mode) == ("c", "b", None)


@pytest.mark.parametrize("spelling", ["h100", "HOPPER", "nvidia-h100-80gb", "NVIDIA-H100-80GB-HBM3"])
def test_a_setting_may_spell_its_accelerator_any_known_way(spelling):
    values = parse_values(VALUES.replace("accelerator: hopper", f"accelerator: {spelling}"), "v.yaml")
    assert values.policy.defaults.accelerator == spelling


MISTAKES = [
    ("namespaces:", "namspaces:", '6: policy.rules[0].match.namspaces: unknown field "namspaces" (did you'),
    ("kinds: Job", "kinds: job", 'policy.rules[0].match.kinds: unknown choice "job" (did you mean "Job"?)'),
    ("kinds: Job", "kinds: []", "policy.rules[0].match.kinds: has 0 entries; write at least 1"),
    ("queue: main,", "queue: Main,", '4: policy.defaults.queue: "Main" is not a name; write lower-case'),
    ("queue: main,", 'queue: "main\\n",', 'policy.defaults.queue: "main\\n" is not a name'),
    ("queue: main,", f"queue: {'a' * 64},", "policy.defaults.queue: has 64 characters; write at most 63"),
    ("queue: main,", "enabled: 'yes',", 'found the text "yes"; write true or false, without quotes'),
    ("12h", "3600", "policy.defaults.maxRunTime: 3600 is not a duration; write a number with a unit"),
    ("12h", "0s", 'policy.defaults.maxRunTime: "0s" is not a duration; write a time between'),
    ("{pool: spot}", "{pool: on}", "nodeLabels.pool: expected text, but YAML reads this as true; put it in"),
    ("{pool: spot}", "{a/b/c: d}", 'pools[0].nodeLabels["a/b/c"]: "a/b/c" is not a label key'),
    ("quota: 32", "quota: 32 GPUs", 'policy.accelerators.H100.pools[0].quota: "32 GPUs" is not a quantity'),
    ("quota: 32", "quota: -1", 'quota: "-1" is negative'),
    ("1Ti", "1e3Gi", 'kueue.clusterQueues.shared.quota.memory: "1e3Gi" is not a quantity'),
    ("name: spot, ", "", '11: policy.accelerators.H100.pools[0]: the field "name" is missing'),
    ("[hopper]", "hopper", 'aliases: expected a list, found the text "hopper"; put it in [brackets]'),
    ("[hopper]", "[~]", "aliases[0]: is empty"),
    (
        ": hopper}",
        ": H10}",
        'defaults.accelerator: "H10" is not in policy.accelerators (did you mean "H100"?)',
    ),
    (
        "  localQueues",
        "    h100: {}\n  localQueues",
        '12: policy.accelerators.h100: "h100" already means H100',
    ),
    ("  localQueues", "    B200: {aliases: [Hopper]}\n  localQueues", 'B200.aliases[0]: "Hopper" already'),
    ("  accelerators:", "    - name: flows\n  accelerators:", '7: policy.rules[1].name: "flows" is also the'),
    ("operator: Exists", "operator: Exists, value: a", "tolerations[0].value: the operator Exists takes no"),
    ("key: nvidia.com/gpu, operator: Exists", "value: a", "tolerations[0]: has no key"),
    ("operator: Exists", "tolerationSeconds: 5", "tolerationSeconds: needs the effect NoExecute"),
    ("[rack]", "[rack, rack]", 'kueue.topologyLevels[1]: "rack" is listed twice'),
    ("timeoutSeconds: 5", "timeoutSeconds: 31", "webhook.timeoutSeconds: 31 is too large; write 30 or less"),
    (
        "webhook: {timeoutSeconds: 5}",
        "tas: {accelerator: H100}",
        '"H100" is not a node label; write key=value',
    ),
    (VALUES, "- policy", "v.yaml:1: expected a map of the chart's values"),
]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES, ids=[new.strip() for _, new, _ in MISTAKES])
def test_a_mistake_is_named_by_its_line_and_path(old, new, message):
    with pytest.raises(InputError) as raised:
        parse_values(VALUES.replace(old, new, 1), "v.yaml")
    assert message in str(raised.value)


def test_a_config_map_joins_its_two_keys():
    values = parse_config_map(
        {"policy.yaml": "defaults: {queue: a}", "chart.yaml": "webhook: {kinds: [Job]}"}
    )
    assert (values.policy.defaults.queue, values.kinds) == ("a", ("Job",))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"chart.yaml": "{}"}, "policy.yaml: the ConfigMap has no such key"),
        ({"policy.yaml": "\nrulez: []", "chart.yaml": "tas: {}"}, "policy.yaml:2: policy.rulez: unknown"),
        ({"policy.yaml": "rules: []", "chart.yaml": "\ntas: 1"}, "chart.yaml:2: tas: found 1; write a map"),
    ],
)
def test_a_config_maps_mistake_is_named_by_its_key(data, message):
    with pytest.raises(InputError, match=message):
        parse_config_map(data)


def list_paths(value, path=()):
    steps = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [each for step in steps for each in [(*path, step), *list_paths(value[step], (*path, step))]]


@pytest.mark.slow
def test_no_wrong_value_gets_more_than_one_plain_line():
    junk = [
        None,
        True,
        -1,
        2**70,
        1.5,
        "",
        "\n",
        "é\x1b",
        "9" * 400,
        [],
        [None],
        [[]],
        {},
        {"": {}},
        {"a": 1},
    ]
    rng = random.Random(6)
    refusals = []
    for _ in range(1500):
        values = read_document(VALUES, "v.yaml")
        *parents, last = rng.choice(list_paths(values))
        reduce(getitem, parents, values)[last] = rng.choice(junk)
        try:
            parse_values(json.dumps(values), "v.json")
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) > 500
    assert [each for each in refusals if not each.isprintable() or len(each) > 400 or "^" in each] == []
