"""Prometheus metrics. Every label's values come from a fixed set, never from a user."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kueue_usher.admission.answer import Answer, Reviewed
from kueue_usher.admission.review import Request
from kueue_usher.cluster.live import LiveCluster
from kueue_usher.controllers.events import EventRecorder
from kueue_usher.controllers.localqueues import LocalQueueController
from kueue_usher.server.reachability import Reachability
from kueue_usher_certs import CertificateKeeper

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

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
        for each in batch:
            self._count_review(*each)

    def _count_review(self, request: Request, answer: Answer, seconds: float) -> None:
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


class StateCollector(Collector):
    """Reads the replica's parts when it is scraped, so that they need not know of Prometheus."""

    def __init__(
        self,
        cluster: LiveCluster,
        keeper: CertificateKeeper,
        reachability: Reachability,
        upkeep: LocalQueueController,
        events: EventRecorder,
        is_ready: Callable[[], bool],
    ) -> None:
        self._cluster = cluster
        self._keeper = keeper
        self._reachability = reachability
        self._local_queues = upkeep
        self._events = events
        self._is_ready = is_ready

    def collect(self) -> Iterator[Metric]:
        cluster, keeper, policy = self._cluster, self._keeper, self._cluster.holder
        blocked = sum(map(len, self._local_queues.blocked.values()))
        for name, description, value in (
            ("usher_ready", "Whether this replica takes reviews.", self._is_ready()),
            (
                "usher_reachable",
                "Whether the API server's calls get through.",
                not self._reachability.failures,
            ),
            ("usher_path_secret", "Whether only the API server is answered.", not keeper.paths.is_open),
            ("usher_policy_valid", "Whether the ConfigMap's policy is the one in force.", policy.is_valid),
            ("usher_kueue_installed", "Whether Kueue's API is served.", bool(cluster.view.kueue_version)),
            ("usher_certificate_trusted", "Whether the caBundle trusts our certificate.", keeper.trusted),
            (
                "usher_certificate_expiry_timestamp_seconds",
                "When our certificate expires.",
                keeper.expires_at,
            ),
            ("usher_local_queues_blocked", "LocalQueues that must empty before they can move.", blocked),
        ):
            yield GaugeMetricFamily(name, description, value)
        for name, description, value in (
            ("usher_policy_errors", "Invalid policies seen.", policy.errors),
            ("usher_certificate_errors", "Failed steps in keeping the certificate.", keeper.errors),
            ("usher_events_dropped", "Events lost to the rate limit or to an error.", self._events.dropped),
        ):
            yield CounterMetricFamily(name, description, value)

        info = GaugeMetricFamily("usher_policy_info", "The policy in force.", labels=["resource_version"])
        if policy.current:
            info.add_metric([policy.resource_version], 1)
        ages = GaugeMetricFamily(
            "usher_cache_age_seconds", "Since the API server last spoke.", labels=["cache"]
        )
        for name, watch in cluster.watches.items():
            ages.add_metric([name], time.monotonic() - watch.heard_at)
        lookups = CounterMetricFamily("usher_lookups", "Live reads made for reviews.", labels=["outcome"])
        for outcome, total in cluster.lookups.outcomes.items():
            lookups.add_metric([outcome], total)
        yield from (info, ages, lookups)
