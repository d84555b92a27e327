"""Where Spark's operator or Trainer makes other pods than Kueue expects. tests/cluster runs them for real."""

import pytest

from kueue_usher import keys
from kueue_usher.api.kueue import Integrations, KueueConfig
from kueue_usher.jobs.spark import OPERATOR_LABEL
from tests.harness.manifests import GPU, ours, owned_by, pod, require, runtime, spark, template, train_job
from tests.harness.offline import Offline
from tests.harness.specimens import change

H100 = {"example.com/gpu": "h100"}
POOL = {"nodeLabels": H100, "quota": 8, "tolerations": [{"key": GPU, "operator": "Exists"}]}
POLICY = {"defaults": {"queue": "main"}, "accelerators": {"H100": POOL}}
GPU_CONF = {"spark.executor.resource.gpu.amount": "2", "spark.executor.resource.gpu.vendor": "nvidia.com"}
WAYS_TO_A_GPU = {
    "gpu": lambda **given: spark(gpus=2, **given),
    "sparkConf": lambda **given: change(spark(**given), sparkConf=GPU_CONF),
    "template": lambda **given: change(spark(**given), "executor", template=template(gpus=2)),
}


def install(*objects, integrated=True):
    usher = Offline(POLICY, objects, kueue={"clusterQueues": {"shared": {}}})
    if not integrated:
        usher.source.view.kueue_config = KueueConfig(Integrations(("pod",)))
    return usher


@pytest.mark.parametrize("way", ["sparkConf", "template"])
def test_a_gpu_that_kueue_would_not_count_is_refused_until_it_is_declared(way):
    result = install().create(application := WAYS_TO_A_GPU[way]())
    assert (result.allowed, result.reasons) == (False, ["PodsUncounted"])
    assert "ask for it in executor.gpu" in result.message
    assert install().create(change(application, "executor", gpu={"name": GPU, "quantity": 2})).reasons == []


@pytest.mark.parametrize(
    ("conf", "reason"),
    [
        ({"spark.executor.instances": "9"}, "PodsUncounted"),
        ({"spark.dynamicAllocation.enabled": "true"}, "KueueRejects"),
    ],
)
def test_so_are_executors_that_it_would_not_count(conf, reason):
    result = install().create(change(spark(executors=None), sparkConf=conf))
    assert (result.allowed, result.reasons) == (False, [reason])


def test_the_operators_defaults_are_cluster_mode_and_one_executor():
    assert install().create(change(spark(executors=None, gpus=8), mode=None)).reasons == []
    assert not install().create(spark(executors=None, gpus=9)).allowed


def test_cores_alone_earn_a_warning():
    result = install().create(change(spark(cpu=None), "executor", cores=4))
    assert (result.allowed, result.reasons) == (True, ["PodsUncounted"])
    assert "set executor.coreRequest" in result.warnings[0]


def test_the_affinity_of_a_template_is_kept_whole():
    affinity = require({"zone": "a"}) | {
        "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}
    }
    application = change(spark(gpus=1), "driver", template=template(affinity=affinity))
    made = install().create(application).object

    written = made["spec"]["driver"]["affinity"]
    (term,) = written["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert [(each["key"], each["operator"]) for each in term["matchExpressions"]] == [
        ("zone", "In"),
        ("example.com/gpu", "NotIn"),
    ]
    assert written["podAntiAffinity"] == affinity["podAntiAffinity"]
    assert install().create(made).patch == []
    assert install().update(made, application).object["spec"] == made["spec"]


@pytest.mark.parametrize("way", WAYS_TO_A_GPU)
def test_without_the_integration_each_executor_is_queued_and_steered_through_its_application(way):
    usher = install(integrated=False)
    result = usher.create(WAYS_TO_A_GPU[way](labels=ours(accelerator="H100"), executors=100))

    assert (result.allowed, result.reasons) == (True, ["IntegrationOff"])
    executor = result.object["spec"]["executor"]
    assert (executor["labels"][keys.QUEUE_LABEL], executor["nodeSelector"]) == ("main", H100)
    assert "affinity" not in executor
    assert usher.create(result.object).patch == []
    made = pod("exec-1", executor["labels"], executor["annotations"], owned_by("v1", "Pod"))
    assert usher.create(made).patch == []


@pytest.mark.parametrize(
    ("application", "is_queued"),
    [
        (spark(), False),
        (spark(labels=ours(max_run_time="1h")), True),
        (change(spark(), "driver", gpu={"name": GPU, "quantity": 1}), True),
    ],
)
def test_and_the_driver_only_for_a_gpu_or_a_time_limit(application, is_queued):
    driver = install(integrated=False).create(application).object["spec"]["driver"]
    assert (keys.QUEUE_LABEL in driver.get("labels", {})) == is_queued


@pytest.mark.parametrize("labels", [{}, {OPERATOR_LABEL: "true"}])
def test_an_executor_that_comes_by_itself_is_not_barred_from_gpus(labels):
    made = pod(labels=labels, tolerations=[{"operator": "Exists"}], nodeSelector={"zone": "a"})
    usher = Offline(POLICY, kueue={"clusterQueues": {"shared": {"quota": {"H100": 8, "cpu": 10}}}})
    result = usher.create(made)
    assert result.labels[keys.QUEUE_LABEL] == "main"
    assert ("affinity" in result.object["spec"]) == (not labels)


@pytest.mark.parametrize(
    ("limits", "allowed", "reasons"),
    [
        ({"memory": "64Gi", "cpu": 1}, False, ["PodsUncounted"]),
        ({GPU: 8}, True, ["PodsUncounted"]),
        ({GPU: 8, "cpu": 1}, True, []),
        ({GPU: 0, "cpu": 1}, True, []),
    ],
)
def test_a_train_job_must_repeat_what_trainer_would_take_from_its_runtime(limits, allowed, reasons):
    on = runtime(gpus=8)
    result = install(on).create(change(train_job(on=on), "trainer", resourcesPerNode={"limits": limits}))
    assert (result.allowed, result.reasons) == (allowed, reasons)


@pytest.mark.parametrize(
    ("key", "gpus", "reasons"), [("dedicated", 1, ["TolerationLost"]), (GPU, 1, []), ("dedicated", 0, [])]
)
def test_a_train_job_is_told_of_a_toleration_that_its_flavors_will_replace(key, gpus, reasons):
    on = runtime(gpus=gpus, tolerations=[{"key": key, "operator": "Exists"}])
    result = install(on).create(train_job(on=on))
    assert (result.allowed, result.reasons) == (True, reasons)
    assert all('in pool "H100"' in each for each in result.warnings)
