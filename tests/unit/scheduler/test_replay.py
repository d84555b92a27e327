"""Our refusals against the real Kueue's recorded admissions. Run with -s for the counts."""

import json

import pytest

from tests.harness import queues
from tests.harness.kueue import FRAMEWORKS
from tests.harness.offline import Offline, namespace
from tests.unit.scheduler.seeded import NAMESPACE_LABELS, SEEDS, TOPOLOGY, Comparison


def as_stored(manifest):
    """The API server drops a field that is null."""
    return json.loads(
        json.dumps(manifest), object_hook=lambda fields: {k: v for k, v in fields.items() if v is not None}
    )


def build_usher(comparison):
    config = comparison.config | {"integrations": {"frameworks": FRAMEWORKS}}
    configmap = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kueue-manager-config"},
        "data": {"controller_manager_config.yaml": json.dumps(config)},
    }
    specs = [TOPOLOGY, *(each for case in comparison.cases for each in (*case.objects, case.local_queue))]
    objects = [as_stored(queues.kueue_object(kind, name, spec=spec)) for kind, name, spec in specs]
    return Offline({}, [namespace(labels=NAMESPACE_LABELS), configmap, *objects])


def ask_usher(usher, case):
    result = usher.create(as_stored(case.build_workload()), dry_run=True)
    if not result.allowed:
        return "refused", result.message
    return ("warned", result.warnings[0]) if result.warnings else ("passed", "")


@pytest.mark.slow
@pytest.mark.parametrize("strategy", SEEDS)
def test_nothing_that_kueue_admitted_is_refused_and_nearly_all_else_is(strategy):
    comparison = Comparison(strategy)
    theirs = {name: (verdict, "(not recorded)") for name, verdict in comparison.recording.replay().items()}
    usher = build_usher(comparison)
    comparison.judge({case.name: ask_usher(usher, case) for case in comparison.cases}, theirs)
