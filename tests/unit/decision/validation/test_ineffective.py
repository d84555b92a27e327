import pytest

from kueue_usher import keys
from tests.harness.manifests import job, ours
from tests.unit.decision.pools import KUEUE, make_usher

USHER = make_usher([], KUEUE | {"topologyLevels": [keys.HOSTNAME_LABEL]})
ANYWHERE = {keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION: "true"}


@pytest.mark.parametrize(
    ("manifest", "key", "cause"),
    [
        (job(labels=ours(accelerator="H100")), "accelerator", "the pods request no accelerator"),
        (job(labels=ours(pool="spot")), "pool", "the pods request no accelerator"),
        (job(labels=ours(topology_mode="required"), gpus=1), "topology-mode", "no topology is set"),
        (
            job(labels=ours(topology="hostname"), gpus=1, pod_annotations=ANYWHERE),
            "topology",
            "the pods have",
        ),
        (job(labels=ours(remote_queue="other", placement="local")), "remote-queue", "placement is local"),
        (job(labels=ours(remote_queue="other", queue="main")), "remote-queue", "the queue in the label"),
        (job(labels=ours(group_size=2)), "group-size", "it is for plain pods"),
        (job(labels=ours(priority="low") | {keys.PRIORITY_LABEL: "high"}), "priority", "the label kueue.x"),
    ],
)
def test_a_key_that_can_have_no_effect_gets_a_warning(manifest, key, cause):
    result = USHER.create(manifest)
    (warning,) = result.warnings
    assert result.allowed
    assert warning.startswith(f"kueue-usher: the label {keys.PREFIX}{key} is ignored: {cause}")


def test_keys_that_took_effect_get_none_even_on_a_second_pass():
    labels = ours(
        accelerator="H100", pool="spot", topology="hostname", topology_mode="required", priority="low"
    )
    first = USHER.create(job(labels=labels, gpus=1))
    assert first.warnings + USHER.create(first.object).warnings == []
