"""What the user of Kubeflow, Ray or Spark sees, under the real operator. Each may run in one process only."""

from contextlib import ExitStack
from functools import partial

import pytest

from kueue_usher import keys
from tests.cluster.handed import SLOW
from tests.cluster.runs import RUNNERS, holds_gpus
from tests.harness import ApiError, consistently, crds, eventually
from tests.harness.manifests import GKE, GPU, ours

FOR_EVER = 99_999
DEDICATED = {"key": "dedicated", "operator": "Exists"}

pytestmark = pytest.mark.timeout(6 * SLOW)  # The first test builds an image.


@pytest.fixture(scope="module", params=RUNNERS)
def operator(request, release):
    with RUNNERS[request.param](release.cluster) as operator:
        operator.install()
        operator.launch()
        yield operator


@pytest.fixture(autouse=True)
def _needs_integration(request, operator):
    """Spark's is off by default, and the tests that say so are for that."""
    config = operator.cluster.get("ConfigMap", "kueue-manager-config", "kueue-system")
    is_off = operator.project == "spark-operator" and "sparkapplication" not in str(config["data"])
    if is_off != ("without_the_integration" in request.node.name):
        pytest.skip(f"opt-in: {'unset' if is_off else 'set'} USHER_TEST_INTEGRATION_OFF=SparkApplication")


def only(project):
    return pytest.mark.parametrize("operator", [project], indirect=True)


def submit(operator, team, seconds=1, **settings):
    return team.cluster.create(operator.build(team.namespace, ours(**settings), seconds), team.namespace)


def wait_for_state(operator, run, state):
    ends = (state, operator.failed)
    eventually(lambda: operator.read_state(operator.cluster.get(run)) in ends, 2 * SLOW, interval=1)
    stored = operator.cluster.get(run)
    assert operator.read_state(stored) == state, stored["status"]
    return stored


def count_running_gpus(team):
    running = (each for each in team.list_pods() if each["status"]["phase"] == "Running" and holds_gpus(each))
    return sum(int(each["spec"]["containers"][0]["resources"]["limits"][GPU]) for each in running)


def wait_for_gpus(team, count):
    eventually(lambda: count_running_gpus(team) == count, 2 * SLOW, interval=1)


def list_workloads(team):
    return [each for each in team.cluster.list("Workload", team.namespace) if "rival" not in each.name]


def test_a_run_waits_with_a_reason_and_then_finishes(operator, team):
    with team.rival():
        run = submit(operator, team)
        assert "8 H100" in team.wait_for_event("WaitingForQuota")
        wait_for_state(operator, run, operator.waiting)
        assert (run.warnings, team.list_pods()) == ([], [])

    wait_for_state(operator, run, operator.done)
    eventually(lambda: [each.has_condition("Finished") for each in list_workloads(team)] == [True], SLOW)
    wait_for_gpus(team, 0)


def test_a_mistake_is_refused_with_its_fix(operator, team):
    with pytest.raises(ApiError, match=r'kueue-usher: priority "hihg" .*did you mean "high"'):
        submit(operator, team, priority="hihg")


def test_a_preempted_run_is_suspended_and_starts_again(operator, team):
    run = submit(operator, team, FOR_EVER, accelerator="H100")
    wait_for_gpus(team, 8)
    assert all(GKE in each["spec"]["nodeSelector"] for each in team.list_pods() if holds_gpus(each))

    with team.rival("high"):
        wait_for_state(operator, run, operator.waiting)
        assert team.wait_for_event("Preempted")
        wait_for_gpus(team, 0)
        if operator.project == "spark-operator":
            # Kueue frees the quota as the driver is told to stop, and only the driver stops its executors.
            team.most_gpus = 0

    wait_for_gpus(team, 8)
    assert len(list_workloads(team)) == 1


def test_a_run_fails_at_its_time_limit(operator, team):
    run = submit(operator, team, FOR_EVER, max_run_time="1h")
    wait_for_gpus(team, 8)
    team.spend_time_limit()

    failed = wait_for_state(operator, run, operator.failed)

    assert "stopped at its time limit of 1h" in str(failed["status"])
    eventually(lambda: [each.has_condition("Finished") for each in list_workloads(team)] == [True], SLOW)
    wait_for_gpus(team, 0)
    consistently(lambda: operator.read_state(team.cluster.get(run)) == operator.failed, 10, interval=1)
    assert not count_running_gpus(team)


def test_in_an_outage_a_submission_fails_at_once_and_a_queued_run_goes_on(operator, spare_team):
    team = spare_team
    with ExitStack() as rival:
        rival.enter_context(team.rival())
        run = submit(operator, team)
        second = operator.build(team.namespace, {}, 1) | {"metadata": {"name": "second"}}
        with team.outage():
            with pytest.raises(ApiError, match=r"failed calling webhook .*kueue-usher"):
                team.cluster.create(second, team.namespace)
            rival.close()
            eventually(team.list_pods, SLOW, interval=1)
    wait_for_state(operator, run, operator.done)


@only("trainer")
def test_a_train_job_must_repeat_its_runtimes_gpus_and_keeps_its_tolerations(operator, team):
    job = operator.build(team.namespace, ours(accelerator="H100"), FOR_EVER, tolerations=[DEDICATED])
    job["spec"]["trainer"]["resourcesPerNode"] = resources = {"limits": {"memory": "64Mi", "cpu": "1"}}
    with pytest.raises(ApiError, match=f"Kueue does not count the {GPU}"):
        team.cluster.create(job, team.namespace)

    resources["limits"][GPU] = "4"

    assert team.cluster.create(job, team.namespace).warnings == []
    assert DEDICATED in team.wait_for_pods("Running", 2)[0]["spec"]["tolerations"]


@only("trainer")
def test_a_train_job_is_told_when_its_flavor_replaces_its_tolerations(operator, team, request):
    cluster, name = team.cluster, team.namespace
    flavor = {"name": name, "resources": [{"name": "cpu", "nominalQuota": 1}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    for kind, spec in {
        "ResourceFlavor": {"tolerations": [{"key": "spot", "operator": "Exists"}]},
        "ClusterQueue": {"namespaceSelector": {}, "resourceGroups": groups},
        "LocalQueue": {"clusterQueue": name},
    }.items():
        head = {"apiVersion": f"{crds.KUEUE_GROUP}/{crds.KUEUE_VERSION}", "kind": kind}
        made = cluster.create(head | {"metadata": {"name": name}, "spec": spec}, name)
        request.addfinalizer(partial(cluster.delete, made, missing_ok=True))
    job = operator.build(name, ours(queue=name), FOR_EVER, gpus=0, tolerations=[DEDICATED])

    (warning,) = cluster.create(job, name).warnings

    assert 'may take the toleration "dedicated"' in warning
    team.wait_for_pods("Running", 2)
    # Only Jobs that were made before the admission keep it. Once Kueue keeps it here, the warning can go.
    assert "dedicated" not in str(cluster.get("JobSet", "run", name)["spec"])


@only("kuberay")
def test_a_ray_cron_job_is_set_through_its_pod_templates_and_hears_of_a_refusal(operator, team):
    cluster = team.cluster
    for name, limit in {"nightly": "1h", "mistaken": "soon"}.items():
        job = operator.build(team.namespace, {}, 1)["spec"]
        job["rayClusterSpec"]["headGroupSpec"]["template"]["metadata"] = {"labels": ours(max_run_time=limit)}
        cron = {"apiVersion": "ray.io/v1", "kind": "RayCronJob"}
        cron["metadata"] = {"name": name, "labels": ours(priority="high")}
        cluster.create(cron | {"spec": {"schedule": "* * * * *", "jobTemplate": job}}, team.namespace)

    made = eventually(lambda: cluster.list("RayJob", team.namespace), SLOW, interval=1)[0]

    assert (made.labels[keys.PRIORITY_LABEL], made.labels[keys.MAX_TIME_LABEL]) == ("normal", "3600")
    wait_for_state(operator, made, operator.done)
    described = cluster.kubectl("describe", "raycronjob/mistaken", "--namespace", team.namespace).stdout
    assert "InvalidValue" in described


@only("spark-operator")
def test_without_the_integration_an_executor_waits_and_outlasts_a_preemption(operator, team):
    with team.rival():
        run = submit(operator, team, 40, accelerator="H100")
        assert "is queued pod by pod" in run.warnings[0]
        team.wait_for_pods("Gated")
        assert "8 H100" in team.wait_for_event("WaitingForQuota")
    wait_for_gpus(team, 8)

    with team.rival("high"):
        team.wait_for_pods("Gated")
        assert operator.read_state(team.cluster.get(run)) == "RUNNING"

    wait_for_state(operator, run, operator.done)
    eventually(lambda: all(each.has_condition("Finished") for each in list_workloads(team)), SLOW)


@only("spark-operator")
def test_without_the_integration_the_time_limit_ends_the_driver(operator, team):
    run = submit(operator, team, FOR_EVER, max_run_time="1h")
    wait_for_gpus(team, 8)
    (driver,) = (each for each in list_workloads(team) if "driver" in each.name)
    team.cluster.set_status(driver, {"accumulatedPastExecutionTimeSeconds": 3600})

    wait_for_state(operator, run, operator.failed)

    eventually(lambda: not team.list_pods(), SLOW, interval=1)
