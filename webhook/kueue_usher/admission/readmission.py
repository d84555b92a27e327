"""Turns down Kueue's admission of a Workload to a flavor that its run did not ask for, and rules it out.

Whatever goes wrong here, the admission goes through: work must not wait for us.
"""

import logging
import time

from msgspec import to_builtins
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.review import Request, Response, Status
from kueue_usher.api.meta import Json, decode
from kueue_usher.api.pods import Affinity, NodeAffinity, NodeSelector, Term
from kueue_usher.api.view import Ref
from kueue_usher.api.workloads import Workload, WorkloadStatus
from kueue_usher.cluster.source import Source
from kueue_usher.decision.placement.readmission import correct_admission
from kueue_usher.kube.api import Api, Resource
from kueue_usher.policy.parse import merge_values
from kueue_usher.scheduler.usage import list_demands

log = logging.getLogger(__name__)

REFUSAL = Status(
    403, "Forbidden", "kueue-usher: this run did not ask for that flavor, which is now ruled out"
)


class Readmission:
    def __init__(self, api: Api, source: Source) -> None:
        self._api = api
        self._source = source

    async def review(self, request: Request, timeout: float) -> Response:
        """Never raises."""
        allowed = Response(request.uid, allowed=True)
        try:
            workload = decode(request.object, Workload)
            if not (terms := await self._judge(workload, time.monotonic() + timeout)):
                return allowed
            if not request.dry_run:
                await self._narrow(decode(request.object, Json), terms, timeout)
                log.info("ruled out a flavor that Workload %s did not ask for", workload.key)
        except Exception as error:
            log.warning(
                "cannot check the flavors of Workload %s/%s: %r", request.namespace, request.name, error
            )
            return allowed
        return Response(request.uid, False, REFUSAL)

    async def _judge(self, workload: Workload, deadline: float) -> list[tuple[Term, ...]]:
        view, policy, admission = self._source.view, self._source.policy, workload.status.admission
        namespace = view.namespaces.get(workload.metadata.namespace)
        is_copy = keys.MULTIKUEUE_ORIGIN_LABEL in workload.metadata.labels
        if not admission or not namespace or is_copy or policy.is_audited(policy.scope(namespace)):
            return []
        # Kueue may hear of a new flavor a moment before we do.
        queue = view.cluster_queues.get(admission.cluster_queue)
        listed = {it.name for group in queue.resource_groups for it in group.flavors} if queue else set()
        given = {name for each in admission.pod_set_assignments for name in each.flavors.values()}
        if unseen := given - (listed & view.flavors.keys()):
            refs = [
                Ref("ClusterQueue", admission.cluster_queue),
                *(Ref("ResourceFlavor", it) for it in unseen),
            ]
            view, _ = await self._source.confirm(view, refs, deadline, namespace.key)
        demands = list_demands(replace(workload, status=WorkloadStatus()))
        return correct_admission(view, policy.catalog, workload, demands, admission)

    async def _narrow(self, workload: Json, terms: list[tuple[Term, ...]], timeout: float) -> None:
        """Kueue reads the affinity from the Workload, and does not compare it with the job's."""
        meta = workload["metadata"]
        patch = [{"op": "test", "path": "/metadata/uid", "value": meta["uid"]}]
        for index, (pod_set, required) in enumerate(zip(workload["spec"]["podSets"], terms, strict=True)):
            if required:
                ours = to_builtins(Affinity(NodeAffinity(NodeSelector(required))))
                affinity = merge_values(pod_set["template"]["spec"].get("affinity"), ours)
                patch.append(
                    {"op": "add", "path": f"/spec/podSets/{index}/template/spec/affinity", "value": affinity}
                )
        path = Resource(workload["apiVersion"], "workloads").path(meta["namespace"], meta["name"])
        await self._api.request(
            "PATCH", path, patch, content_type="application/json-patch+json", timeout=timeout
        )
