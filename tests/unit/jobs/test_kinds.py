"""What is read of each kind follows from its entry."""

import json

import pytest

from kueue_usher import keys
from kueue_usher.jobs import signs
from kueue_usher.jobs.job import read_workload
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.policy.settings import WORKLOAD_KEYS
from tests.harness.manifests import BUILDERS, job, jobset, lws, ray
from tests.harness.specimens import change


def read(manifest):
    kind = KINDS[manifest["apiVersion"].rpartition("/")[0], manifest["kind"]]
    return read_workload(kind, json.dumps(manifest).encode())


@pytest.mark.parametrize("kind", [each for each in BUILDERS if each != "SparkApplication"])
def test_every_template_of_every_kind_is_found_where_it_is(kind):
    manifest = BUILDERS[kind]()
    pod_sets = [each for each in read(manifest).pod_sets if not each.default]
    assert len(pod_sets) == json.dumps(manifest).count('"containers"')
    for pod_set in pod_sets:
        template = manifest
        for step in pod_set.path:
            template = template[step]
        assert "containers" in template["spec"]


@pytest.mark.parametrize(
    ("manifest", "counts"),
    [
        (change(job(count=8), completions=3), {"main": 3}),
        (change(job(count=8), completions=None), {"main": 8}),
        (change(job(), parallelism=-1), {"main": 0}),
        (
            change(jobset(), "replicatedJobs", 1, "template", "spec", parallelism=4, completions=2),
            {"control": 1, "worker": 6},
        ),
        (lws(size=4), {"worker": 4}),
        (lws(size=4, leader={}), {"leader": 1, "worker": 3}),
        (change(ray("RayCluster"), "workerGroupSpecs", 0, numOfHosts=4), {"head": 1, "gpu": 8}),
        (
            change(ray("RayJob"), "rayClusterSpec", "workerGroupSpecs", 0, numOfHosts=0),
            {"head": 1, "gpu": 2, "submitter": 1},
        ),
        (change(ray("RayJob"), rayClusterSpec=None), {}),
    ],
)
def test_pods_are_counted_as_kueue_counts_them(manifest, counts):
    assert {each.name: each.count for each in read(manifest).pod_sets} == counts


def test_a_passive_key_is_one_of_our_settings():
    assert {signs.ENABLED_KEY, *signs.PASSIVE_KEYS} < {*WORKLOAD_KEYS, keys.USER_KEY}
