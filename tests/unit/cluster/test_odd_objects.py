"""An object that the API server stores, and that we cannot read, hides nothing else."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.answers.rehearsal import build_request
from kueue_usher.cli.main import app
from kueue_usher.cluster.live import LiveCluster, ObjectName
from kueue_usher.controllers.caches import Caches
from kueue_usher.decision.case import User
from kueue_usher.diagnosis.pools import list_shares, measure_pools
from kueue_usher.jobs.kinds import JOB
from tests.harness import queues
from tests.harness.manifests import GKE, GPU, job, template
from tests.unit.cluster.stored import HUGE, MISSPELT, OBJECTS, POLICY, build, serve, stored_job, workload
from tests.unit.kube.fake import FakeApi, refuse, running, until

_GROUPS = queues.cluster_queue(flavors={"h100": HUGE})["spec"]["resourceGroups"]
_ALL, _NODES = "why explain plan top doctor", "why explain plan"
# Each with the commands that read it.
ODD = [
    (build("DaemonSet", "odd", "other", spec={"template": template(requests=HUGE)}), _NODES),
    (build("ResourceQuota", "odd", "team", spec={"hard": HUGE}), _NODES),
    (build("LimitRange", "odd", "team", spec={"limits": [{"max": HUGE}]}), _NODES),
    (build("Node", "odd", labels={GKE: "h100"}, status={"allocatable": HUGE | {GPU: 8}}), f"{_ALL} discover"),
    (queues.cluster_queue("odd", {"h100": {GPU: "1e999"}}, cohortName="all"), _ALL),
    (queues.kueue_object("Cohort", "odd", spec={"parentName": "all", "resourceGroups": _GROUPS}), _ALL),
    (workload("odd", "other", affinity=MISSPELT), _ALL),
    (workload("odd-too", "other", requests=HUGE), _ALL),
    (
        build("Pod", "huge", "other", spec=template(gpus=1, requests=HUGE, nodeName="gpu-1")["spec"]),
        "top doctor",
    ),
]
WITH_ODD = [*OBJECTS, *(each for each, _ in ODD)]
COMMANDS = {
    "why": (["train", "-n", "team"], None),
    "explain": (["-", "-n", "team"], json.dumps(job(gpus=8))),
    "plan": (["-f", "-", "-n", "team"], f"policy: {POLICY.replace('main', 'absent')}"),
    "top": ([], None),
    "doctor": (["--skip", "dry-run"], None),
    "discover": ([], None),
}
NAMES = ObjectName("usher-system", "policy"), ObjectName("kueue-system", "config")


@pytest.fixture
async def fake(tmp_path):
    async with FakeApi(tmp_path).connect() as connected, asyncio.timeout(120):
        yield connected


async def run(fake, command, answer, flags=None):
    usual, text = COMMANDS[command]
    fake.answer, arguments = (
        answer,
        [command, *(flags or usual), "-o", "json", "--kubeconfig", str(fake.kubeconfig)],
    )
    return await asyncio.to_thread(CliRunner().invoke, app, arguments, text, catch_exceptions=False)


def name(obj):
    meta = obj["metadata"]
    return "/".join(filter(None, [meta.get("namespace"), meta["name"]]))


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_command_answers_as_if_they_were_not_there_and_names_them(fake, command):
    clean, odd = [await run(fake, command, serve(each)) for each in (OBJECTS, WITH_ODD)]
    assert clean.exit_code < 2, clean.stderr
    assert "left out" not in clean.stderr
    reports = [json.loads(each.stdout) for each in (clean, odd)]
    if command == "why":  # Those of the run's own namespace are in the answer too.
        assert [each.split()[0] for each in reports[1]["unchecked"]] == ["LimitRange", "ResourceQuota"]
        reports[1]["unchecked"] = []
    if command == "plan":
        (doubt,) = [each for each in reports[1]["problems"] if each not in reports[0]["problems"]]
        assert (doubt["reason"], "Workload other/job-odd," in doubt["message"]) == ("Unchecked", True)
        reports[1]["problems"].remove(doubt)
    assert (odd.exit_code, reports[1]) == (clean.exit_code, reports[0])
    named = {line.split(": ")[1] for line in odd.stderr.splitlines() if "left out" in line}
    assert named == {f"left out {it['kind']} {name(it)}" for it, readers in ODD if command in readers}


async def test_a_tenant_is_told_only_of_their_own(fake):
    objects = [*WITH_ODD, workload("huge", cpu="1e999")]
    done = await run(fake, "why", serve(objects, lambda plural, where: where == "team"))
    assert (
        "Workload team/job-huge: it asks for an amount that cannot be read"
        in json.loads(done.stdout)["unchecked"]
    )
    assert "other/" not in done.output


async def test_plan_names_the_work_that_no_review_could_read(fake):
    done = await run(fake, "plan", serve([*OBJECTS, stored_job("huge", requests=HUGE)]))
    found = json.loads(done.stdout)
    assert "these cannot be read: Job team/huge" in [each["message"] for each in found["problems"]]


@pytest.mark.parametrize(
    ("command", "ending", "status", "is_fatal"),
    [
        ("plan", "/services", 403, True),
        ("doctor", "/kueue.x-k8s.io/v1beta2", 503, False),
        ("discover", "/configmaps", 429, False),
        ("discover", "/nodes", 503, True),
    ],
)
async def test_a_failed_read_ends_only_a_command_that_needs_it(fake, command, ending, status, is_fatal):
    usual = serve(OBJECTS)
    done = await run(fake, command, lambda it: refuse(status) if it.path.endswith(ending) else usual(it))
    assert (done.exit_code == 2, bool(done.stdout)) == (is_fatal, not is_fatal), done.stderr
    assert "Kueue is not installed" not in done.output


async def test_the_webhook_reviews_on(fake, caplog):
    fake.answer, cluster = serve(WITH_ODD), LiveCluster(fake.api, *NAMES, "usher")
    async with running(cluster.run()):
        await until(lambda: cluster.is_ready)
        requests = [build_request(JOB, "team", User(), job(gpus=8, count=each)) for each in (1, 2)]
        answers = [await Reviewer(cluster).review(each) for each in requests]
    assert [[it.reason for it in each.decision.problems][:1] for each in answers] == [[], ["ExceedsQuota"]]
    assert caplog.text.count("ignoring ") == sum(it["kind"] not in ("Workload", "Pod") for it, _ in ODD)


async def test_the_controller_counts_on_and_watches_nothing_twice(fake, caplog):
    fake.answer, caches = serve(WITH_ODD), Caches(fake.api, *NAMES)
    async with running(caches.run()):
        await until(lambda: caches.is_current)
        seen = caches.take_snapshot()
    catalog = seen.policy.catalog
    shares = list_shares(seen.view, catalog, seen.workloads)
    (pool,) = measure_pools(seen.view, catalog, shares, seen.nodes, seen.list_unqueued(catalog))
    assert (pool.allocatable, pool.quota, pool.admitted, pool.waiting) == (8, 8, 8, 8)
    assert [it["kind"] for it, _ in ODD if f"ignoring {name(it)} in " not in caplog.text] == []
    listed = [each.path.rpartition("/")[2] for each in fake.requests if "limit" in each.query]
    assert [listed.count(each) for each in ("nodes", "services", "mutatingwebhookconfigurations")] == [
        1,
        0,
        0,
    ]
