"""A refusal speaks of accelerators and pools, never of the chart's flavors."""

import pytest

from tests.harness.manifests import job, ours
from tests.harness.offline import Offline

POOLS = [{"name": name, "nodeLabels": {"bought": name}, "quota": 16} for name in ("reserved", "spot")]
ACCELERATORS = {
    "H100": {"nodeLabels": {"gpu": "h100"}, "pools": POOLS},
    "A100": {"nodeLabels": {"gpu": "a100"}, "quota": 0},
}


@pytest.mark.parametrize("levels", [[], ["kubernetes.io/hostname"]], ids=["plain", "hashed"])
@pytest.mark.parametrize(
    ("accelerator", "count", "words"),
    [
        (
            "A100",
            1,
            'needs 8 A100 (1 pod x 8), but queue "main" can never give more than 0 A100; ask for some',
        ),
        ("H100", 3, "more than 16 on H100 reserved; a run cannot span pools"),
        ("H100", 5, "more than 16 on H100 reserved; ask for less, or ask an admin to raise the quota"),
    ],
)
def test_a_run_that_exceeds_the_quota(levels, accelerator, count, words):
    usher = Offline(
        {"defaults": {"queue": "main"}, "accelerators": ACCELERATORS},
        kueue={"clusterQueues": {"shared": {}}, "topologyLevels": levels},
    )
    result = usher.create(job("run", ours(accelerator=accelerator), count=count, gpus=8))
    assert (result.reasons, "usher-" in result.message) == (["ExceedsQuota"], False)
    assert words in result.message


def test_a_warning_of_a_pool_that_kueue_may_choose():
    pools = [{"name": "standard", "quota": 8}, {"name": "spot", "nodeLabels": {"bought": "spot"}, "quota": 8}]
    accelerators = {"H100": {"nodeLabels": {"gpu": "h100"}, "pools": pools}}
    usher = Offline(
        {"defaults": {"queue": "main", "accelerator": "H100"}, "accelerators": accelerators},
        kueue={"clusterQueues": {"shared": {}}, "topologyLevels": ["kubernetes.io/hostname"]},
    )
    result = usher.create(job("run", ours(pool="spot"), gpus=1))
    assert result.reasons == ["FlavorNotRuledOut"]
    assert 'may give these pods pool "H100 standard"' in result.warnings[0]
