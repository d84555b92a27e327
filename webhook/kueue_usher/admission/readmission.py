"""Keeps a waiting Workload off flavors that its run did not ask for, by ruling them out in its affinity.

Kueue preempts for a run before it admits it, so a new flavor is ruled out as soon as it is seen. Kueue may be
quicker, so each admission is checked too. If that fails it goes through: work must not wait for us.
"""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from msgspec import to_builtins

from kueue_usher import keys
from kueue_usher.admission.evictions import is_eviction_mistaken
from kueue_usher.admission.patch import set_affinity
from kueue_usher.admission.review import Request, Response, Status
from kueue_usher.admission.reviewer import Source
from kueue_usher.api.kueue import list_flavor_names
from kueue_usher.api.meta import Json, decode
from kueue_usher.api.pods import TERMS_PATH, PodSpec, Term
from kueue_usher.api.view import Ref, View
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.decision.placement.readmission import correct_flavors
from kueue_usher.kube.api import JSON_PATCH, Api, ApiError
from kueue_usher.scheduler.usage import find_cluster_queue, is_countable, is_waiting, read_requests

log = logging.getLogger(__name__)

POLL_SECONDS = 1
PAGE_SIZE = 50  # Each of SkyPilot's Workloads is 60 kB.
REFUSAL = Status(403, "Forbidden", "kueue-usher: this run did not ask for that flavor, now ruled out")
REPRIEVE = Status(403, "Forbidden", "kueue-usher: all of this run that is not ready has succeeded")

Offers = set[tuple[str, str]]  # Each a ClusterQueue and one of its flavors.


class Readmission:
    def __init__(self, api: Api, source: Source) -> None:
        self._api = api
        self._source = source

    async def review(self, request: Request, timeout: float) -> Response:
        """Answer for an admission or an eviction. Never raises."""
        allowed = Response(request.uid, allowed=True)
        try:
            workload, view = decode(request.object, Workload), self._source.view
            if not (admission := workload.status.admission) or not self._is_ours(view, workload):
                return allowed
            if decode(request.old_object, Workload).status.admission:
                is_blocking = view.config.wait_for_pods_ready.is_blocking
                if is_blocking or not await is_eviction_mistaken(self._api, workload):
                    return allowed
                log.info("refused the eviction of Workload %s, which is partly done", workload.key)
                return Response(request.uid, False, REPRIEVE)
            queue = admission.cluster_queue
            assigned = {each.name: each.flavors for each in admission.pod_set_assignments}
            offers = {(queue, name) for each in assigned.values() for name in each.values()}
            if unseen := offers - _list_offers(view):  # Kueue may hear of a flavor a moment before we do.
                refs = [Ref("ClusterQueue", queue), *(Ref("ResourceFlavor", name) for _, name in unseen)]
                view, _ = await self._source.confirm(
                    view, refs, time.monotonic() + timeout, request.namespace
                )
            given = [assigned.get(each.name, {}) for each in workload.spec.pod_sets]
            if not (terms := self._judge(view, queue, workload, given)):
                return allowed
            if not request.dry_run:
                await self._narrow(workload, terms)
        except Exception as error:
            log.warning("cannot check Workload %s/%s: %r", request.namespace, request.name, error)
            return allowed
        return Response(request.uid, False, REFUSAL)

    async def run(self) -> NoReturn:
        """Call once the view is full."""
        seen = _list_offers(self._source.view)
        while True:
            await asyncio.sleep(POLL_SECONDS)
            seen, before = _list_offers(self._source.view), seen
            if new := seen - before:
                try:
                    await self._sweep(new)
                except Exception as error:
                    log.warning("cannot rule new flavors out for waiting runs: %r", error)

    async def _sweep(self, new: Offers) -> None:
        view, catalog = self._source.view, self._source.policy.catalog
        path = locate_workloads(view.kueue_version or "").path()
        async for page in self._api.list_pages(path, Workload, limit=str(PAGE_SIZE)):
            for workload in (each for each in page.items if is_waiting(each) and is_countable(each)):
                await asyncio.sleep(0)  # Reviews go first.
                queue, pod_sets = find_cluster_queue(view, workload), workload.spec.pod_sets
                devices = [
                    [*filter(catalog.is_accelerator, dict(read_requests(it.template.spec)))]
                    for it in pod_sets
                ]
                tries = ([dict.fromkeys(it, name) for it in devices] for each, name in new if each == queue)
                found = (self._judge(view, queue, workload, given) for given in tries)
                had = [(each.template.spec or PodSpec()).terms for each in pod_sets]
                if terms := next((each for each in found if each and each != had), None):
                    with suppress(ApiError):  # It may have been admitted or deleted since.
                        await self._narrow(workload, terms)

    def _judge(
        self, view: View, queue: str, workload: Workload, given: Sequence[Mapping[str, str]]
    ) -> list[tuple[Term, ...]]:
        is_copy = keys.MULTIKUEUE_ORIGIN_LABEL in workload.metadata.labels
        if is_copy or not self._is_ours(view, workload) or queue not in view.cluster_queues:
            return []
        return correct_flavors(view, self._source.policy.catalog, view.cluster_queues[queue], workload, given)

    def _is_ours(self, view: View, workload: Workload) -> bool:
        return self._source.policy.enforces(view, workload.metadata.namespace)

    async def _narrow(self, workload: Workload, terms: Sequence[tuple[Term, ...]]) -> None:
        """Kueue reads the affinity from the Workload, and does not compare it with the job's."""
        meta = workload.metadata
        patch: list[Json] = [{"op": "test", "path": "/metadata/uid", "value": meta.uid}]
        for index, (pod_set, required) in enumerate(zip(workload.spec.pod_sets, terms, strict=True)):
            if required:
                at, spec = ("spec", "podSets", index, "template", "spec"), pod_set.template.spec or PodSpec()
                patch.append(set_affinity(at, spec, TERMS_PATH, required))
        path = locate_workloads(self._source.view.kueue_version or "").path(meta.namespace, meta.name)
        await self._api.request("PATCH", path, to_builtins(patch), content_type=JSON_PATCH)
        log.info("ruled out a flavor that Workload %s did not ask for", workload.key)


def _list_offers(view: View) -> Offers:
    queues = view.cluster_queues.values()
    offers = ((each.key, name) for each in queues for name in list_flavor_names(each.resource_groups))
    return view.derive("offers", lambda: {each for each in offers if each[1] in view.flavors})
