"""A server's new template gets the warnings that a create would give."""

import copy

import pytest

from kueue_usher import keys
from tests.harness.manifests import ours, server
from tests.harness.offline import Offline
from tests.unit.decision.pools import H100, KUEUE, POLICY, SPOT

pytestmark = pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
FOREIGN = "k8s.amazonaws.com/accelerator"


def install(**more):
    return Offline(POLICY | {"replaceLabels": [FOREIGN]} | more, kueue=KUEUE)


@pytest.mark.parametrize(
    ("change", "reasons"),
    [
        ({"gpus": 2}, []),
        ({"gpus": 64}, ["ExceedsQuota"]),
        ({"nodeSelector": H100 | SPOT}, ["AcceleratorConflict"]),
        ({"nodeSelector": {FOREIGN: "nvidia-tesla-h100"}}, ["AcceleratorConflict"]),
        ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]}, ["ClaimInadmissible"]),
    ],
)
def test_new_pods_that_may_never_start_get_a_warning(kind, change, reasons):
    usher, pods = install(), {"gpus": 1, "nodeSelector": H100}
    result = usher.update(usher.create(server(kind, **pods)).object, server(kind, **pods | change))
    uncounted = ["QuotaBypassed"] * (kind == "StatefulSet" and "gpus" in change)
    assert (result.allowed, result.reasons) == (True, reasons + uncounted)


def test_a_new_image_is_not_checked_again(kind):
    original = server(kind, gpus=1, nodeSelector={FOREIGN: "nvidia-tesla-h100"} | SPOT)
    stored = install().create(original).object
    with_no_quota = install(accelerators={"H100": {"nodeLabels": H100, "quota": 0}})
    for new in (original, copy.deepcopy(stored)):
        new["spec"]["template"]["spec"]["containers"][0]["image"] = "example.com/train:2"
        assert with_no_quota.update(stored, new).reasons == []


def test_the_namespaces_label_does_not_queue_a_server(kind):
    manifest = server(kind) | {"metadata": {"name": "web", "labels": {keys.MANAGED_LABEL: "true"}}}
    assert Offline().create(manifest).patch == []
    manifest["metadata"]["labels"] |= ours(priority="high")
    assert Offline().create(manifest).labels[keys.QUEUE_LABEL] == "main"
