"""Prometheus metrics. Every label's values come from a fixed set, never from a user."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from kueue_usher.admission.review import Reviewed

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1, 2.5, 10)

_Samples = float | Mapping[Any, float | None]  # By the value of a label, or of several. None is left out.


class Metrics:
    """Those of the reviews."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def count(name: str, description: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(name, description, labels, registry=registry).labels)

        self._reviews = count(
            "usher_reviews", "Reviews answered.", "kind", "submitter", "operation", "outcome"
        )
        self._problems = count("usher_problems", "Problems found, whether denied or not.", "reason")
        self._placements = count("usher_placements", "Admitted work that had a remote queue.", "placement")
        self._bad_requests = count("usher_bad_requests", "Requests refused before any review.", "reason")
        self._duration = Histogram(
            "usher_review_duration_seconds", "Time to answer a review.", buckets=BUCKETS, registry=registry
        )
        for placement in ("local", "remote", "overflow"):
            self._placements(placement)

    def count_reviews(self, batch: Sequence[Reviewed]) -> None:
        for request, answer, seconds in batch:
            workload, decision = answer.workload, answer.decision
            kind, submitter = (workload.kind.name, workload.submitters[0]) if workload else ("other", "other")
            operation = request.operation if request.operation in ("CREATE", "UPDATE") else "other"
            self._reviews(kind, submitter, operation, answer.outcome).inc()
            self._duration.observe(seconds)
            for problem in decision.problems:
                self._problems(str(problem.reason)).inc()
            if decision.placement and answer.response.patch and not request.dry_run:
                self._placements(decision.placement).inc()

    def count_bad_request(self, reason: str) -> None:
        self._bad_requests(reason).inc()


def gauge(name: str, description: str, samples: _Samples, *labels: str) -> Metric:
    return _fill(GaugeMetricFamily(name, description, labels=labels), samples)


def counter(name: str, description: str, samples: _Samples, *labels: str) -> Metric:
    return _fill(CounterMetricFamily(name, description, labels=labels), samples)


def _fill(family: GaugeMetricFamily | CounterMetricFamily, samples: _Samples) -> Metric:
    for key, value in samples.items() if isinstance(samples, Mapping) else [((), samples)]:
        if value is not None:
            family.add_metric((key,) if isinstance(key, str) else key, value)
    return family
