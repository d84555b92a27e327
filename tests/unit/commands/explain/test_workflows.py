"""Argo's workflows, and the objects with pods that `explain` can only name."""

import json
import random
from functools import reduce
from operator import getitem

import pytest

from tests.unit.commands.explain.commands import (
    QUEUE,
    VALUES,
    build,
    build_job,
    build_pod_spec,
    explain,
    read_labels,
    run,
)
from tests.unit.policy.test_parse import list_paths

ARGO = "argoproj.io/v1alpha1"
ACCELERATOR, PRIORITY = "kueue-usher.io/accelerator", "kueue-usher.io/priority"
TEMPLATE = {"spec": build_pod_spec(1)}
JOBSET = """
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: '{{inputs.parameters.name}}'
  labels: {size: '{{inputs.parameters.size}}', kueue-usher.io/accelerator: H100}
spec:
  replicatedJobs:
    - name: worker
      replicas: {{=asInt(inputs.parameters.size)}}
      template:
        spec:
          template:
            spec:
              containers:
                - {name: main, command: ["run {{retries}}"], resources: {limits: {nvidia.com/gpu: 8}}}
"""


def container(gpus=1, **more):
    return {"image": "trainer", "resources": {"limits": {"nvidia.com/gpu": gpus}}, **more}


def step(name="train", gpus=1, labels=None, **more):
    return {"name": name, "container": container(gpus), "metadata": {"labels": labels}, **more}


def resource(manifest):
    return {"name": "train", "resource": {"action": "create", "manifest": manifest}}


def workflow(*templates, kind="Workflow", name="flow", **spec):
    spec["templates"] = templates
    return build(kind, name, {"workflowSpec": spec} if kind == "CronWorkflow" else spec, ARGO)


def parameters(**values):
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def list_verdicts(entries):
    return [(each["allowed"] if each["judged"] else None) for each in entries]


@pytest.mark.parametrize("kind", ["Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow"])
def test_each_template_with_a_pod_is_judged(tmp_path, kind):
    halves = [container(20, name="a"), container(20, name="b")]
    templates = [
        step(),
        {"name": "script", "script": container(64)},
        {"name": "set", "containerSet": {"containers": halves}},
        {"name": "pause", "suspend": {}},
    ]
    entries = explain(tmp_path, [workflow(*templates, kind=kind)])
    assert [(each["kind"], each["template"], each["allowed"]) for each in entries] == [
        (kind, "train", True),
        (kind, "script", False),
        (kind, "set", False),
    ]
    assert read_labels(entries[0])[QUEUE] == "main"


def test_the_pod_is_put_together_as_argo_does(tmp_path):
    caller = {"name": "all", "nodeSelector": {"zone": "b"}, "steps": [[{"name": "a", "template": "train"}]]}
    own = step(labels={PRIORITY: "high"}, podSpecPatch='{"containers": [{"name": "main", "image": "own"}]}')
    given = workflow(
        caller,
        own,
        arguments=parameters(cpu=3),
        podMetadata={"labels": {PRIORITY: "low", "team": "vision"}},
        templateDefaults={
            "container": {"resources": {"limits": {"memory": "1Gi"}}},
            "script": {"image": "x"},
        },
        nodeSelector={"disk": "ssd"},
        tolerations=[{"key": "spot", "operator": "Exists"}],
        podSpecPatch="containers: [{name: main, resources: {limits: {cpu: {{workflow.parameters.cpu}} }}}]",
    )
    (entry,) = explain(tmp_path, [given])
    spec, limits = entry["object"]["spec"], {"cpu": 3, "memory": "1Gi", "nvidia.com/gpu": 1}
    assert spec["containers"][1:] == [{"name": "main", "image": "own", "resources": {"limits": limits}}]
    assert (spec["nodeSelector"], spec["tolerations"][0]["key"]) == ({"zone": "b"}, "spot")
    assert (entry["settings"]["priority"]["value"], read_labels(entry)["team"]) == ("high", "vision")


def test_a_template_is_judged_for_each_set_of_arguments(tmp_path):
    sizes = ["1", "1", "64", "{{item}}"]
    tasks = [{"template": "train", "arguments": parameters(gpus=each)} for each in sizes]
    train = step(gpus="{{inputs.parameters.gpus}}", inputs=parameters(gpus="99"))
    entries = explain(tmp_path, [workflow({"name": "all", "dag": {"tasks": tasks}}, train)])
    assert list_verdicts(entries) == [True, False, True]
    assert "nvidia.com/gpu" in entries[2]["unchecked"][-1]


@pytest.mark.parametrize(("accelerator", "allowed"), [("H100", True), ("H10O", False)])
def test_a_resource_template_is_its_pod_and_its_object(tmp_path, accelerator, allowed):
    pod, jobset = explain(tmp_path, [workflow(resource(JOBSET.replace("H100", accelerator)))])
    assert [each["object"]["kind"] for each in (pod, jobset)] == ["Pod", "JobSet"]
    assert list_verdicts([pod, jobset]) == [True, allowed]
    assert "a pod that Argo runs for itself" in pod["untouched"]
    assert jobset["unchecked"][-1] == "what is known only when it runs: spec.replicatedJobs[0].replicas"


@pytest.mark.parametrize(
    "template",
    [
        step(labels={QUEUE: "{{inputs.parameters.queue}}"}),
        step(labels={ACCELERATOR: "{{=lower(item)}}"}),
        step(labels={"{{item}}": "x"}),
        step(labels={"team": "{{item}}"}),
        step(podSpecPatch="{{inputs.parameters.patch}}"),
        step(gpus=64, nodeSelector={"pool": "{{item}}"}),
        resource("{{inputs.parameters.manifest}}"),
        resource(JOBSET.replace("kind: JobSet", "kind: {{item}}")),
        resource(JOBSET.replace("metadata:", "metadata:\n  namespace: {{item}}")),
        resource(json.dumps(workflow(step()))),
        {"name": "all", "steps": [[{"templateRef": {"name": "library", "template": "train"}}]]},
    ],
)
def test_what_cannot_be_known_is_neither_denied_nor_patched(tmp_path, template):
    values = VALUES.replace(
        "  rules:", "  rules:\n    - {match: {labels: {team: a}}, name: a, priority: low}"
    )
    entry = explain(tmp_path, [workflow(template)], values=values)[-1]
    assert (entry["judged"], entry["allowed"], entry["message"], entry["patch"]) == (False, True, "", [])
    assert entry["unchecked"]


def test_a_workflow_template_in_the_files_is_used(tmp_path):
    library = workflow(step(gpus="{{workflow.parameters.gpus}}"), kind="WorkflowTemplate", name="library")
    whole = workflow(workflowTemplateRef={"name": "library"}, arguments=parameters(gpus=64))
    call = {"templateRef": {"name": "library", "template": "train"}}
    part = workflow({"name": "all", "steps": [[call, {"inline": step()}]]}, arguments=parameters(gpus=64))
    assert list_verdicts(explain(tmp_path, [library, whole, part])) == [True, False, False, True]
    assert list_verdicts(explain(tmp_path, [whole])) == [None]


@pytest.mark.parametrize(
    ("api_version", "kind", "spec", "reason"),
    [
        ("kubeflow.org/v1", "MPIJob", {"mpiReplicaSpecs": {"Worker": {"template": TEMPLATE}}}, "v2beta1"),
        ("apps/v1", "DaemonSet", {"template": TEMPLATE}, "never queued"),
        ("batch.volcano.sh/v1alpha1", "Job", {"tasks": [{"template": TEMPLATE}]}, "is not sent"),
        ("tekton.dev/v1", "PipelineRun", {"pipelineRef": {"name": "build"}}, "is not sent"),
    ],
)
def test_what_has_pods_and_is_not_judged_is_named(tmp_path, api_version, kind, spec, reason):
    manifests = [build(kind, "other", spec, api_version), build_job(), build("Secret")]
    entry, job = explain(tmp_path, manifests)
    assert (entry["judged"], entry["patch"], entry["object"], job["judged"]) == (
        False,
        [],
        manifests[0],
        True,
    )
    assert reason in entry["unchecked"][0]
    first, *_, last = run(tmp_path, manifests).stdout.splitlines()
    assert first == f"{kind} default/other: not judged"
    assert last == "1 workload, 0 denied; 1 not judged; 1 object of other kinds."


def test_a_version_that_the_api_server_converts_is_judged(tmp_path):
    cluster = build(
        "RayCluster", spec={"headGroupSpec": {"template": TEMPLATE}}, api_version="ray.io/v1alpha1"
    )
    (entry,) = explain(tmp_path, [cluster])
    assert read_labels(entry)[QUEUE] == "main"


def test_a_mistake_names_its_template(tmp_path):
    result = run(tmp_path, [workflow(step(gpus="many"))])
    assert result.exit_code == 2
    assert 'in template "train"' in result.stderr


@pytest.mark.slow
def test_no_wrong_field_in_a_workflow_crashes_it(tmp_path):
    calls = [{"template": "a", "arguments": parameters(n=1)}, {"name": "b", "inline": step()}]
    templates = [{"name": "all", "steps": [calls]}, step("a", podSpecPatch="{}"), resource(JOBSET)]
    original = json.dumps([workflow(*templates, kind="CronWorkflow", templateDefaults=step())])
    rng, statuses = random.Random(7), set()
    for _ in range(200):
        manifests = json.loads(original)
        *parents, last = rng.choice(list_paths(manifests))
        reduce(getitem, parents, manifests)[last] = rng.choice([None, True, -1, "", "{{x}}", [], [None], {}])
        result = run(tmp_path, manifests)
        assert "internal error" not in result.stdout
        statuses.add(result.exit_code)
    assert statuses >= {0, 2}


def test_a_server_that_a_step_makes_is_judged_as_if_it_were_applied(tmp_path):
    values = VALUES.replace("maxRunTime: 12h", "allowOptOut: false")
    server = build("Deployment", spec={"template": {"spec": build_pod_spec(64)}}, api_version="apps/v1")
    (applied,) = explain(tmp_path, [server], values=values)
    _, made = explain(tmp_path, [workflow(resource(json.dumps(server)))], values=values)
    assert (made["object"]["kind"], made["allowed"]) == ("Deployment", False)
    assert made["message"] == applied["message"]
