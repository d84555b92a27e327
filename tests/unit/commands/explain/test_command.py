"""The files that `explain` takes, and what it prints."""

import json
import random
from functools import reduce
from operator import getitem

import pytest
import yaml

from kueue_usher.documents import read_document
from tests.unit.commands.explain.commands import (
    QUEUE,
    VALUES,
    build,
    build_job,
    build_launch,
    explain,
    read_labels,
    run,
)
from tests.unit.policy.test_parse import list_paths

JOB = yaml.safe_dump(build_job(), sort_keys=False)
SECRET = yaml.safe_dump(build("Secret"))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"---\n# Source: chart/empty.yaml\n---\n{SECRET}---\n{JOB}", id="helm template"),
        pytest.param(JOB.replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
        pytest.param(json.dumps(build("Secret")) + json.dumps(build_job()), id="jq"),
        pytest.param(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": [build_job()]}), id="kubectl get"
        ),
        pytest.param(
            json.dumps(
                {
                    "apiVersion": "batch/v1",
                    "kind": "JobList",
                    "items": [yaml.safe_load(JOB.split("Job\n")[1])],
                }
            ),
            id="the API's own list",
        ),
    ],
)
def test_files_are_read_as_people_have_them(tmp_path, text):
    assert explain(tmp_path, text) == explain(tmp_path, JOB)


def test_a_folder_is_its_yaml_and_json_files(tmp_path):
    (folder := tmp_path / "manifests").mkdir()
    (folder / "b.json").write_text(json.dumps(build_job("b")))
    (folder / "README.md").write_text("Not: [yaml")
    assert [each["name"] for each in explain(tmp_path, JOB, folder)] == ["train", "b"]


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("kustomization.yaml", "resources: [job.yaml]", "pipe `kubectl kustomize`"),
        ("kustomization.yml", "kind: Kustomization\nnamespace: a", "pipe `kubectl kustomize`"),
        ("Chart.yaml", "apiVersion: v2\nname: train", "not a Kubernetes object"),
        ("patch.json", '[{"op": "remove", "path": "/spec"}]', "not a Kubernetes object"),
    ],
)
def test_a_folders_other_files_are_named_and_left_out(tmp_path, name, text, reason):
    (folder := tmp_path / "manifests").mkdir()
    (folder / name).write_text(text)
    result = run(tmp_path, JOB, folder)
    assert (result.exit_code, name in result.stderr, reason in result.stderr) == (0, True, True)
    assert run(tmp_path, JOB, folder / name).exit_code == 2


def test_a_manifest_with_a_mistake_is_not_left_out_of_a_folder(tmp_path):
    (folder := tmp_path / "manifests").mkdir()
    (folder / "job.yaml").write_text(JOB.replace("kind:", "Kind:"))
    assert "has no kind" in run(tmp_path, JOB, folder).stderr


@pytest.mark.parametrize(
    ("api_version", "spec", "is_named"),
    [
        ("example.com/v1", {"resources": {"limits": {"nvidia.com/gpu": 1}}}, True),
        ("example.com/v1", {"workers": [{"numGPUs": 8}]}, True),
        ("example.com/v1", {"google.com/tpu": "4"}, True),
        ("example.com/v1", {"gpus": 0, "output": "s3"}, False),
        ("resource.k8s.io/v1", {"gpu": 1}, False),
    ],
)
def test_a_custom_resource_that_asks_for_devices_is_named(tmp_path, api_version, spec, is_named):
    entries = explain(tmp_path, [build("Model", "llm", spec, api_version)])
    assert [(each["name"], each["judged"]) for each in entries] == [("llm", False)] * is_named


def test_later_values_win(tmp_path):
    (tmp_path / "more.yaml").write_text("policy: {defaults: {priority: low}}")
    (entry,) = explain(tmp_path, JOB, "--values", tmp_path / "more.yaml")
    assert (read_labels(entry)[QUEUE], entry["settings"]["priority"]["value"]) == ("main", "low")


def test_yaml_and_json_say_the_same(tmp_path):
    assert read_document(run(tmp_path, JOB, "-o", "yaml").stdout, "output") == explain(tmp_path, JOB)


def test_the_table_shows_settings_the_patch_and_denials(tmp_path):
    jobs = [build_job(namespace="a-production"), build_job("big", 64), build("Secret")]
    result = run(tmp_path, jobs)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 1
    assert lines[:5] == [
        "Job a-production/train: patched",
        "SETTING VALUE SOURCE OVERRODE",
        "queue main defaults",
        "priority high rule production normal (defaults)",
        "maxRunTime 12h defaults",
    ]
    assert f"Patch: add /metadata/labels {QUEUE}: main" in lines
    assert "Job default/big: denied" in lines
    assert sum(line.startswith("Denied: kueue-usher: ") for line in lines) == 1
    assert sum(line.startswith("Not checked: ") for line in lines) == 1
    assert lines[-1] == "2 workloads, 1 denied; 1 object of other kinds."


def test_a_users_text_reaches_the_terminal_as_text(tmp_path):
    job = build_job("[red]\x1b[2J:smile:", annotations={"kueue-usher.io/accelerator": "\x1b]0;x\x07"})
    printed = run(tmp_path, [job]).stdout
    assert "[red]\\x1b[2J:smile:" in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize(("no_color", "is_green"), [(None, True), ("1", False)])
def test_no_color_is_honoured(tmp_path, no_color, is_green):
    env = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": no_color}
    assert ("32m" in run(tmp_path, JOB, env=env).stdout) == is_green


@pytest.mark.parametrize(
    ("text", "args", "warning"),
    [
        (
            JOB.replace("kind: Job", "kind: job"),
            [],
            '<stdin>:1: "batch/v1" "job" is skipped, since it is not',
        ),
        (JOB.replace("batch/v1", "v1"), [], "is skipped, since it is not batch/v1 Job"),
        (JOB + "kind: Job\n", [], 'the key "kind" is given twice'),
        (
            [build_job(namespace="a")],
            ["-n", "b"],
            "-n does not move manifests that name their own namespace: a",
        ),
    ],
    ids=["kind", "apiVersion", "repeated key", "namespace"],
)
def test_a_likely_slip_gets_a_warning(tmp_path, text, args, warning):
    result = run(tmp_path, text, *args)
    assert result.exit_code == 0
    assert warning in result.stderr


BAD = {
    "empty": ("", [], "-: no objects"),
    "absent": (JOB, ["absent.yaml"], "absent.yaml: cannot read it: No such file"),
    "stdin twice": (JOB, ["-"], "standard input can be read only once"),
    "prose": (
        "Error: chart not found.\n",
        [],
        "<stdin>:1: not a Kubernetes object, since it has no apiVersion",
    ),
    "no such kind": (JOB.replace("kind: Job", "kind: Job."), [], '<stdin>:2: kind: "Job." is not a kind'),
    "no name": (JOB.replace("name: train", "labels: {}"), [], "<stdin>:3: metadata: this Job has no name"),
    "number": (
        JOB.replace("name: train", "name: a\n  labels: {size: 2}"),
        [],
        "5: metadata.labels.size: expected",
    ),
    "quantity": (
        JOB.replace("cpu: 1", "cpu: 1 core"),
        [],
        'containers[0].resources.limits.cpu: "1 core" is not',
    ),
    "no template": ([build("CronJob", api_version="batch/v1")], [], "[0].spec.jobTemplate: is missing"),
    "bad queue": ([build("LocalQueue", spec=[], api_version="kueue.x-k8s.io/v1beta2")], [], "expected a map"),
}


@pytest.mark.parametrize(("text", "args", "message"), BAD.values(), ids=BAD)
def test_bad_input_gets_one_line_and_status_2(tmp_path, text, args, message):
    result = run(tmp_path, text, *args)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_bad_values_get_their_file_and_line(tmp_path):
    result = run(tmp_path, JOB, values=VALUES.replace("namespaces", "namspaces"))
    assert result.exit_code == 2
    assert "values.yaml:5: policy.rules[0].match.namspaces" in result.stderr


@pytest.mark.slow
def test_no_wrong_field_in_a_manifest_crashes_it(tmp_path):
    cron_job = build(
        "CronJob", spec={"jobTemplate": {"metadata": {}, "spec": build_job()["spec"]}}, api_version="batch/v1"
    )
    original = json.dumps(
        [build_job(gpus=1), cron_job, *build_launch(["head"], ["head"]), build("Namespace")]
    )
    rng = random.Random(6)
    statuses = set()
    for _ in range(250):
        manifests = json.loads(original)
        *parents, last = rng.choice(list_paths(manifests))
        reduce(getitem, parents, manifests)[last] = rng.choice(
            [None, True, -1, 2**70, "", "\n", [], [None], {}]
        )
        result = run(tmp_path, manifests, "-o", rng.choice(["table", "yaml"]))
        assert "internal error" not in result.stdout
        statuses.add(result.exit_code)
    assert statuses >= {0, 2}
