"""What is not known is not judged, and the report stays short and plain."""

import io
import re
from dataclasses import replace

import pytest
from rich.console import Console
from typer.testing import CliRunner

from kueue_usher.api.view import UnknownError
from kueue_usher.cli.main import app
from kueue_usher.cluster.snapshot import InvalidPolicyError
from kueue_usher.commands.doctor.checks import CHECKS, print_table, run_check, run_checks
from tests.docs.pages import read_column
from tests.unit.commands.doctor.builders import build_facts, dry_run, namespace, our_webhooks

NO = UnknownError("you may not")


def show(facts, width=100):
    console = Console(file=io.StringIO(), width=width)
    print_table(console, run_checks(facts))
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("changes", "unmade"),
    [
        pytest.param({"nodes": NO}, {"accelerator-nodes", "pools", "topology"}, id="nodes"),
        pytest.param({"certificate": NO}, {"certificate"}, id="Secret"),
        pytest.param({"grouped_pods": NO, "dry_run": NO}, {"pod-groups", "dry-run"}, id="pods"),
        pytest.param({"config": False}, {"integrations", "kueue-namespaces"}, id="Kueue's configuration"),
        pytest.param({"unknown": ["WorkloadPriorityClass"]}, {"priorities"}, id="priority classes"),
        pytest.param(
            {"unknown": ["LocalQueue"]},
            {"local-queues", "default-queue", "cluster-queues", "stuck-runs"},
            id="LocalQueues",
        ),
        pytest.param(
            {
                "webhooks": [our_webhooks(failure_policy="Ignore")],
                "dry_run": dry_run(labelled=False, must_be_queued=False),
            },
            {"dry-run"},
            id="a dry run that proves nothing",
        ),
    ],
)
def test_an_unknown_fact_stops_only_the_checks_that_need_it(changes, unmade):
    results = run_checks(build_facts(**changes))
    assert {each.check for each in results if each.status == "not-made"} == unmade
    assert all(each.detail for each in results if each.check in unmade)
    assert all(each.status != "fault" for each in results)


def test_what_was_found_before_an_unknown_fact_still_counts():
    facts = build_facts(webhooks=NO, objects=[namespace(managed="")])
    result = run_check("namespaces", facts)
    assert (result.status, result.detail) == ("fault", "you may not")
    assert "the rest of namespaces" in show(facts)


def test_an_invalid_policy_is_one_fault_and_one_line_of_checks_not_made():
    facts = replace(build_facts(), policy=InvalidPolicyError("usher", "policy.yaml:2: no such field"))
    shown = show(facts, width=1000)
    assert re.search(r"^FAULT +policy: .*policy.yaml:2: no such field$", shown, re.MULTILINE)
    assert re.search(r"^not made +integrations, namespaces, .*: the policy is invalid$", shown, re.MULTILINE)
    assert shown.endswith("1 fault, 0 warnings, 14 checks not made.\n")


def test_health_fits_a_small_screen():
    lines = show(build_facts(), width=80).splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80


def test_one_cause_in_many_namespaces_is_one_finding():
    facts = build_facts(objects=[namespace(f"n{i}") for i in range(300)])
    (finding,) = run_check("local-queues", facts).findings
    assert len(finding.subjects) == 300
    assert "and 292 more" in show(facts)


def test_many_causes_are_cut_short_with_faults_first():
    objects = [namespace("a", qeue="x"), *(namespace(f"n{i}", max_run_time=f"x{i}") for i in range(9))]
    shown = show(build_facts(objects=objects))
    assert shown.count("FAULT     namespaces:") == 5
    assert "and 5 more from namespaces" in shown


def test_a_command_is_never_wrapped():
    shown = show(build_facts(dry_run=dry_run(labelled=False)), width=50)
    assert "  kubectl -n usher-system logs -l app.kubernetes.io/instance=usher\n" in shown


def test_text_from_the_cluster_stays_text():
    shown = show(build_facts(dry_run=dry_run(refusal="[red]\x1b[2J\nok :smile:", is_outage=True)))
    assert r"[red]\x1b[2J\nok :smile:" in shown


def test_a_skipped_check_is_not_made():
    results = run_checks(build_facts(nodes=[]), ["accelerator-nodes"])
    assert {each.check: each.status for each in results if each.status != "ok"} == {
        "accelerator-nodes": "not-made"
    }


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--skip", "topolgy"], 'did you mean "topology"?'),
        (["--incomplete-for", "5"], "a number with a unit"),
        (["--kubeconfig", "/absent"], "no such kubeconfig"),
    ],
    ids=["skip", "time", "kubeconfig"],
)
def test_a_bad_option_gets_one_line(args, words):
    done = CliRunner().invoke(app, ["doctor", "--kubeconfig", "/absent", *args])
    (line,) = done.output.splitlines()
    assert done.exit_code == 2
    assert words in line


def test_the_manual_lists_every_check():
    assert read_column("docs/commands.md", "Check") == set(CHECKS)
