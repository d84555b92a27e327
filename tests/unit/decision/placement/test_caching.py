"""A cached answer is the one that would be worked out afresh, however a sweep varies its amounts."""

import random
from collections import Counter
from unittest import mock

import pytest

from kueue_usher.memo import Memo
from tests.unit.decision.placement.comparison import Case
from tests.unit.decision.placement.seeded_runs import SeededRun


def draw_sweeps(draws, cluster):
    """Yield a few runs, each again and again with other requests and counts."""
    for _ in range(3):
        run = SeededRun(draws, cluster)
        for _ in range(4):
            yield run.build_manifests()[0]
            run.pod_sets = run.draw_pod_sets()


def ask(usher, manifest):
    result = usher.create(manifest, dry_run=True)
    return result.answer.outcome, result.message, result.warnings, result.patch


@pytest.mark.slow
def test_a_cached_answer_equals_an_uncached_one():
    outcomes = Counter()
    for seed in range(25):
        case = Case(seed)
        usher = case.build_offline()
        for manifest in draw_sweeps(random.Random(seed), case.cluster):
            cached = ask(usher, manifest)
            with mock.patch.object(Memo, "recall", lambda _, key, compute, *arguments: compute(*arguments)):
                assert ask(usher, manifest) == cached, case.name
            outcomes[cached[0]] += 1
    assert min(outcomes[each] for each in ("patched", "warned", "denied")) > 20
