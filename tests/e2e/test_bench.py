"""The benchmark runs, and does the work that it says. Its times are not judged here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import crds

pytestmark = pytest.mark.bench

OBJECTS = ["SkyPilot pod", "Metaflow JobSet", "Metaflow Job", "Flyte pod"]


def run_quickly(section):
    """Return the section's last table."""
    return list_tables(section)[-1]


def list_tables(section):
    command = [sys.executable, "-m", "bench", "--quick", "--only", section]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return [read_table(each) for each in result.stdout.split("## ")[1:]]


def read_table(text):
    """Return it as {first cell: {column: cell}}."""
    header, _, *rows = (line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("|"))
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def read_column(table, name):
    return {title: row[name] for title, row in table.items()}


def test_cpu_is_measured_on_reviews_of_real_size():
    table = run_quickly("cpu")
    assert read_column(table, "Reviews") == dict.fromkeys(OBJECTS, "80") | {
        "SkyPilot pod, with look-ups": "24"
    }
    # With managedFields, which go into a JobSet's lists only under its real CRD.
    jobset = 23 if crds.find_upstream("jobset") else 14
    for title, kilobytes in zip(OBJECTS, (66, jobset, 11, 5.4), strict=True):
        assert 0.9 < float(table[title]["Review"].removesuffix(" kB")) / kilobytes < 1.25


def test_pods_are_created_with_each_kind_of_admission():
    *_, first_pods, all_pods = list_tables("create")
    assert read_column(all_pods, "Pods") == {"SkyPilot pod": "8", "Flyte pod": "8"}
    assert list(read_column(first_pods, "First pod")) == ["0", "10"]


@pytest.mark.skipif(not os.environ.get("USHER_TEST_KYVERNO"), reason="needs USHER_TEST_KYVERNO")
def test_kyverno_is_measured_on_each_object():
    assert {f"CPU: {title}" for title in OBJECTS} < run_quickly("kyverno").keys()


def test_a_launch_over_two_replicas_is_one_group():
    results = read_column(run_quickly("launch"), "Result")
    assert results["Groups"] == "1 (1: met)"
    assert results["Pods with the right group size"] == "24 (all: met)"
    assert sum(map(int, results["Reviews by each replica"].split(" + "))) == 24


def test_a_sweep_counts_its_own_pods_and_its_neighbours():
    created = run_quickly("sweep")["Pods created"]
    assert (created["A service account"], created["`system:masters`"]) == ("30", "30")


def test_the_large_cluster_has_its_namespaces_queues_and_rules():
    large = read_column(run_quickly("scale"), "Large")
    assert [large[name] for name in ("Namespaces", "LocalQueues", "Nodes")] == ["30", "60", "80"]
    assert large["Rules"] == "200"
    assert {f"CPU: {title}" for title in OBJECTS} <= large.keys()


def test_the_server_counts_every_review_of_the_soak():
    assert list(run_quickly("soak")) == ["0", "160", "320", "480", "Highest", "Growth after 160"]


def test_each_waiting_run_gets_one_event_and_then_the_controller_rests():
    results = read_column(run_quickly("waiting"), "Result")
    assert (results["Workloads"], results["Events written"]) == ("200", "180")
    assert results["Surveys and writes meanwhile"] == "0 and 0"
