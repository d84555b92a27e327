"""The `serve` process: the parts of one replica, and the order in which they start and stop."""

import asyncio
import gc
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from prometheus_client.core import Metric

from kueue_usher import keys
from kueue_usher.admission.leases import GroupLeases
from kueue_usher.admission.readmission import Readmission
from kueue_usher.admission.remainders import Remainders
from kueue_usher.admission.review import AUDIT_PREFIX, MAX_PROBLEMS, WOULD_DENY, Answer, Request, Reviewed
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.api.meta import Owner
from kueue_usher.cluster.live import LiveCluster
from kueue_usher.controllers.events import EventRecorder, Notice
from kueue_usher.controllers.lastgood import LastGoodPolicyKeeper
from kueue_usher.controllers.localqueues import LocalQueueController
from kueue_usher.jobs.kinds import PARENT_KINDS
from kueue_usher.kube.api import Api
from kueue_usher.kube.watch import Watch
from kueue_usher.server.metrics import Metrics, counter, gauge
from kueue_usher.server.process import Process, ProcessOptions, log_reviews, measure_ages
from kueue_usher.server.webhook import Reachability, ReviewServer
from kueue_usher_certs.keeper import CertificateKeeper
from kueue_usher_certs.secret import CertificateSettings
from kueue_usher_certs.serving import ServingContext
from kueue_usher_certs.store import Client

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReplicaOptions(ProcessOptions):
    port: int
    certificates: CertificateSettings
    client_ca: str
    client_names: tuple[str, ...]
    fail_open: bool
    drain_seconds: float


class Replica(Process):
    def __init__(self, api: Api, options: ReplicaOptions) -> None:
        self._options = options
        certificates = options.certificates
        home, release = options.policy.namespace, certificates.service
        cluster = LiveCluster(api, options.policy, options.kueue_config, certificates.webhook_configuration)
        remainders = Remainders(api, home, release, cluster.view)
        cluster.watches["remainders"] = notes = remainders.watch
        super().__init__(options, cluster.holder, lambda: cluster.is_ready and notes.synced.is_set())
        leases = GroupLeases(api, home, release, cluster.view.namespaces)
        self._cluster = cluster
        self._events = EventRecorder(api)
        self._local_queues = LocalQueueController(api, cluster, self._events)
        last_good = LastGoodPolicyKeeper(api, cluster, release)
        self._serving = ServingContext(options.client_ca)
        client = Client(partial(Watch, api), api.request)
        self._keeper = CertificateKeeper(client, certificates, self._serving)
        self._reachability = Reachability(api, certificates, self._keeper.paths)
        self._readmission = Readmission(api, cluster)
        metrics = Metrics()
        self._registry.register(metrics.registry)
        self._webhook = ReviewServer(
            Reviewer(
                cluster,
                fail_open=options.fail_open,
                agree=leases.agree,
                read=cluster.lookups.read_job,
                count=cluster.count_pods,
                make_queue=self._local_queues.make_personal,
                is_policy_ahead=cluster.holder.is_ahead,
            ),
            metrics,
            self._keeper.paths,
            (log_reviews, self._record_problems, remainders.renew),
            options.client_names,
            self._readmission,
            remainders,
        )
        self._has_started = False
        self._parts += [it.run for it in (cluster, self._keeper, last_good, self._local_queues, self._events)]

    async def _work(self) -> None:
        options = self._options
        self._start(self._reachability.run())
        self._start(self._readmission.run())
        gc.collect()
        gc.freeze()  # Otherwise each full collection walks every module and cache, and reviews wait.
        async with self._webhook.listen(options.host, options.port, self._serving.context):
            self._has_started = True
            log.info("ready for reviews on port %d", options.port)
            await self._stop.wait()
            # It takes a moment for every API server to stop choosing this replica.
            log.info("draining for %gs", options.drain_seconds)
            self._webhook.is_draining = True
            await asyncio.sleep(options.drain_seconds)

    def _find_lack(self) -> str:
        if lack := super()._find_lack():
            return lack
        if self._keeper.trusted and not self._keeper.paths.is_published:
            return "the webhook configuration has no secret path yet"
        return "" if self._keeper.ready else "the webhook configuration does not trust our certificate yet"

    def _find_obstacle(self) -> str:
        """Once started, stay ready: what troubles one replica troubles all, and none would be left."""
        if self._webhook.is_draining:
            return "shutting down"
        return "" if self._has_started else self._find_lack() or "starting"

    def _record_problems(self, batch: Sequence[Reviewed]) -> None:
        for request, answer, _ in batch:
            if answer.decision.problems and not request.dry_run:
                self._record_events(request, answer)

    def _record_events(self, request: Request, answer: Answer) -> None:
        decision, workload = answer.decision, answer.workload
        if not (workload and self._cluster.policy.find_scope(self._cluster.view, request.namespace)):
            return
        subject = Owner(workload.kind.api_version, workload.kind.name, workload.name)
        owner, is_audit = workload.owner, decision.is_audit
        # A user looks at the job, or at the schedule that could make none. Flyte shows only a job's Events.
        if owner and (owner.group_kind in PARENT_KINDS or not (workload.is_pod or answer.response.allowed)):
            subject = owner
        run = workload.meta.labels.get(keys.SKYPILOT_CLUSTER_LABEL) or (owner.name if owner else "")
        for problem in (decision.list_objections() if is_audit else decision.problems)[:MAX_PROBLEMS]:
            text = AUDIT_PREFIX + WOULD_DENY + problem.text if is_audit else problem.message
            notice = Notice(request.namespace, subject, "Warning", problem.reason, text, is_audit)
            self._events.record(notice, run)

    def collect(self) -> Iterator[Metric]:
        """The parts are read when they are scraped, so that they need not know of Prometheus."""
        cluster, keeper, policy = self._cluster, self._keeper, self._cluster.holder
        is_reached, has_kueue = not self._reachability.failures, bool(cluster.view.kueue_version)
        in_force = {policy.resource_version: 1} if policy.current else {}
        blocked, dropped = sum(map(len, self._local_queues.blocked.values())), self._events.dropped
        yield gauge("usher_ready", "Whether this replica takes reviews.", not self._find_obstacle())
        yield gauge("usher_reachable", "Whether the API server's calls get through.", is_reached)
        yield gauge("usher_path_secret", "Whether only the API server is answered.", not keeper.paths.is_open)
        yield gauge("usher_kueue_installed", "Whether Kueue's API is served.", has_kueue)
        yield gauge("usher_policy_valid", "Whether the ConfigMap's policy is in force.", policy.is_valid)
        yield gauge("usher_policy_info", "The policy in force.", in_force, "resource_version")
        yield counter("usher_policy_errors", "Invalid policies seen.", policy.errors)
        yield gauge("usher_certificate_trusted", "Whether the caBundle trusts ours.", keeper.trusted)
        yield gauge("usher_certificate_expiry_timestamp_seconds", "When ours expires.", keeper.expires_at)
        yield counter("usher_certificate_errors", "Failed steps in keeping the certificate.", keeper.errors)
        yield gauge("usher_local_queues_blocked", "LocalQueues that cannot move yet.", blocked)
        yield counter("usher_events_dropped", "Events lost to the rate limit or to an error.", dropped)
        yield counter("usher_lookups", "Live reads made for reviews.", cluster.lookups.outcomes, "outcome")
        yield measure_ages(cluster.watches)
