import pytest

from kueue_usher.api.kueue import CONFIG_KEY, ManagerPod
from kueue_usher.api.meta import ConfigMap, convert
from kueue_usher.cluster.kueue import Served, discover_kueue, read_kueue_config
from kueue_usher.kube.api import ApiError
from tests.unit.kube.fake import FakeApi, refuse

BOTH = ("v1beta2", "v1beta1")
STORES_V1BETA1 = "QS3xrHsn1fU="


@pytest.fixture
async def fake(tmp_path):
    async with FakeApi(tmp_path).connect() as fake:
        yield fake


@pytest.mark.parametrize(
    ("versions", "digest", "expected"),
    [
        pytest.param((), "", None, id="not installed"),
        pytest.param(("v1beta1",), STORES_V1BETA1, "v1beta1", id="only the old"),
        pytest.param(BOTH, STORES_V1BETA1, "v1beta1", id="both, the old one stored"),
        pytest.param(BOTH, "", "v1beta2", id="both, and no word of which is stored"),
    ],
)
async def test_the_stored_version_is_the_one_to_read(fake, versions, digest, expected):
    served = {"resources": [{"name": "localqueues", "storageVersionHash": digest}]}
    fake.answer = lambda request: served if request.path.endswith(versions) else refuse(404)
    assert await discover_kueue(fake.api) == Served(expected, versions)


@pytest.mark.parametrize("status", [403, 429, 503])
async def test_a_failure_is_not_taken_for_absence(fake, status):
    fake.answer = lambda request: refuse(status)
    with pytest.raises(ApiError):
        await discover_kueue(fake.api)


def test_kueues_configuration_is_read():
    config = read_kueue_config(ConfigMap(data={CONFIG_KEY: "integrations: {frameworks: [batch/job]}"}))
    assert (config.integrates("batch/job"), config.integrates("pod")) == (True, False)


@pytest.mark.parametrize(
    "args",
    [
        ["--feature-gates=A=true,B=false", "--zap-log-level=2"],
        ["-feature-gates", "A=True, B=0,"],
        ["--feature-gates=C=true", "--feature-gates=A=true,B=false"],
    ],
)
def test_feature_gates_are_read_from_the_flags_of_kueues_newest_pod(args):
    managers = [
        convert({"metadata": {"creationTimestamp": time}, "spec": {"containers": [{"args": it}]}}, ManagerPod)
        for time, it in (("2026", args), ("2025", ["--feature-gates=B=true"]))
    ]
    config = read_kueue_config(ConfigMap(data={CONFIG_KEY: "{}"}), managers)
    assert config.feature_gates == {"A": True, "B": False}


@pytest.mark.parametrize("data", [{}, {CONFIG_KEY: "a: ["}, {CONFIG_KEY: "integrations: 1"}], ids=str)
def test_a_configuration_that_cannot_be_read_is_unknown(data):
    assert read_kueue_config(ConfigMap(data=data)) is None
