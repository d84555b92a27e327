"""The policy changes under a running server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.submitting import PRIORITY, QUEUE, build_values, is_untouched, list_warnings
from tests.harness import ApiError, consistently, eventually, queues
from tests.harness.manifests import job
from tests.harness.process import run

VALUES = build_values(defaults={"queue": "main", "priority": "normal"})


@pytest.fixture
def submit(cluster, release, namespace):
    return lambda: cluster.create(job(), namespace, dry_run=True)


@pytest.fixture(autouse=True)
def write_policy(cluster, release):
    """Edit the ConfigMap directly, past the chart's schema. The test's end puts it back."""
    original = release.find_policy()
    yield lambda text: cluster.patch(original, {"data": {"policy.yaml": text}})
    metadata = {key: original["metadata"][key] for key in ("name", "namespace", "labels", "annotations")}
    cluster.apply(original | {"metadata": metadata}, manager="helm")
    release.wait_for_policy()


def test_an_upgrade_applies_with_no_restart(release, submit):
    pid = release.replica.pid
    assert submit().labels[PRIORITY] == "normal"
    release.upgrade(build_values(defaults={"queue": "main", "priority": "high"}))
    assert submit().labels[PRIORITY] == "high"
    release.upgrade(VALUES)
    assert (submit().labels[PRIORITY], release.replica.pid) == ("normal", pid)


def test_a_create_amid_an_upgrade_waits_for_the_class_that_helm_writes_last(cluster, release, submit):
    policy = VALUES["policy"] | {"defaults": {"queue": "main", "priority": "new"}}
    chart = {"kueue": VALUES["kueue"] | {"priorityClasses": {"new": 1}}}
    data = {"policy.yaml": json.dumps(policy), "chart.yaml": json.dumps(chart)}
    cluster.patch(release.find_policy(), {"data": data})
    release.wait_for_policy()

    with ThreadPoolExecutor() as pool:
        submitted = pool.submit(submit)
        consistently(lambda: not submitted.done(), 0.5, message="it was answered without the class")
        cluster.create(queues.priority_class("new"))

    assert submitted.result().labels[PRIORITY] == "new"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("rules: [{match: {namespace: a}, priority: high}]", "policy.rules[0].match.namespace"),
        ("defaults: {maxRunTime: soon}", "policy.defaults.maxRunTime"),
        ("defaults: {queue: [", "not valid YAML"),
        (None, "no such key"),
    ],
    ids=["unknown-field", "bad-value", "not-yaml", "no-key"],
)
def test_an_invalid_policy_is_logged_and_counted_and_the_last_good_one_stays(
    release, submit, write_policy, text, complaint
):
    errors = release.read_metric("usher_policy_errors_total")
    write_policy(text)
    eventually(lambda: release.read_metric("usher_policy_errors_total") == errors + 1)
    assert release.read_metric("usher_policy_valid") == 0
    logged = [each["message"] for each in release.read_logs() if each["level"] == "error"][-1]
    assert "the last good one stays" in logged
    assert complaint in logged
    assert release.replica.probe()
    assert submit().labels[PRIORITY] == "normal"


def test_the_policy_outlives_its_configmap(cluster, release, submit):
    cluster.delete(release.find_policy())
    eventually(lambda: release.read_metric("usher_policy_valid") == 0)
    assert submit().labels[PRIORITY] == "normal"


def find_copy(release):
    return release.cluster.find("ConfigMap", "usher-kueue-usher-policy-last-good", release.namespace)


def wait_for_copy(release):
    data = release.find_policy()["data"]
    return eventually(lambda: (copy := find_copy(release)) and copy.get("data") == data and copy)


@pytest.mark.parametrize("mishap", ["broken", "deleted"])
def test_a_new_replica_starts_with_the_last_good_policy(cluster, release, submit, write_policy, mishap):
    write_policy(json.dumps(VALUES["policy"] | {"defaults": {"queue": "main", "priority": "high"}}))
    wait_for_copy(release)
    release.replica.kill()
    if mishap == "broken":
        write_policy("defaults: [")
    else:
        cluster.delete(release.find_policy())
    release.replica.start().wait_ready()
    assert submit().labels[PRIORITY] == "high"
    assert release.read_metric("usher_policy_valid") == 0

    copy = find_copy(release)
    cluster.delete(copy)
    eventually(lambda: cluster.get(copy).get("data") == copy["data"])


def test_the_copy_is_no_second_policy_and_the_only_configmap_that_can_be_written(cluster, release, released):
    wait_for_copy(release)
    done = run(
        [*released.command, "doctor", "-o", "json"], env={"KUBECONFIG": cluster.kubeconfig}, check=False
    )
    assert json.loads(done.stdout)[0]["detail"] == "release usher in namespace usher-system"

    server = cluster.as_user(release.user, authorized=False)
    for name in ("another", release.find_policy().name):
        for send in (server.create, server.apply):
            with pytest.raises(ApiError, match="forbidden"):
                send({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}, release.namespace)


def test_with_no_queue_at_any_level_work_goes_to_default_or_is_left_with_a_warning(
    cluster, release, namespace, submit, write_policy
):
    write_policy("{}")
    release.wait_for_policy()
    made = submit()
    assert is_untouched(made)
    assert "no queue is set" in list_warnings(made)[0]
    cluster.create(queues.local_queue("default"), namespace)
    made = submit()
    assert (made.labels[QUEUE], list_warnings(made)) == ("default", [])
