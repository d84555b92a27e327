"""What would start each waiting run sooner, for its namespace's board."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher.answers.answer import Prospect
from kueue_usher.answers.prospects import Prospects
from kueue_usher.answers.runs import Run
from kueue_usher.answers.suggestions import Sooner, suggest
from kueue_usher.api.meta import Json
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import Snapshot, need
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.diagnosis.pods import match_pods
from kueue_usher.kube.api import Api, ApiError, Resource
from kueue_usher.scheduler.usage import list_demands

log = logging.getLogger(__name__)

# A namespace gets them for so many kinds of run. Each is tried this seldom, and all for this long a round.
MAX_TRIED, RETRY_SECONDS, TRYING_SECONDS = 20, 10, 1


class _Tried(NamedTuple):
    at: float = -math.inf
    survey: float = 0
    found: Sooner = Sooner()


class Suggester:
    """Trying changes takes a read and several replays, so like runs share the result, and take turns."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._tried: dict[Hashable, _Tried] = {}
        self._alike: dict[Hashable, list[Workload]] = {}

    def post(self, facts: Snapshot, prospects: Prospects, found: Sequence[tuple[Workload, Prospect]]) -> None:
        self._facts, self._replay = facts, prospects.replay
        matches = (each.match for each in need(facts.policy).source.rules)
        is_personal = any(it.users or it.groups or it.labels or it.annotations for it in matches)
        spaces: dict[str, dict[Hashable, list[Workload]]] = defaultdict(dict)
        for workload, prospect in sorted(found, key=lambda it: it[1].position or 0):
            if prospects.is_mendable(prospect):
                meta, spec, kinds = workload.metadata, workload.spec, spaces[workload.metadata.namespace]
                top = find_topmost(workload)  # A LeaderWorkerSet's Workload does not show how many it has.
                owner = meta.uid if is_personal or top.kind in ("Workload", "LeaderWorkerSet") else top.kind
                key = meta.namespace, owner, spec.queue_name, spec.priority, list_demands(workload)
                if key in kinds or len(kinds) < MAX_TRIED:
                    kinds.setdefault(key, []).append(workload)
        self._alike = {key: alike for kinds in spaces.values() for key, alike in kinds.items()}
        self._tried = {key: self._tried.get(key, _Tried()) for key in self._alike}

    def complete(self, found: Iterable[tuple[Workload, Prospect]]) -> Iterator[tuple[Workload, Prospect]]:
        """Add the suggestions."""
        tried = {it.key: self._tried[key].found for key, alike in self._alike.items() for it in alike}
        for workload, prospect in found:
            yield (
                workload,
                replace(prospect, **more._asdict()) if (more := tried.get(workload.key)) else prospect,
            )

    async def try_some(self, now: float) -> bool:
        """Return whether any suggestion has changed."""
        deadline, has_changed = time.monotonic() + TRYING_SECONDS, False
        for key, old in sorted(self._tried.items(), key=lambda it: it[1].at):
            if time.monotonic() > deadline or old.at > now - RETRY_SECONDS:
                break
            if old.survey != (survey := self._facts.now.timestamp()):
                try:
                    found = await suggest(self._facts, self._replay, await self._read(self._alike[key][0]))
                except Exception as error:  # Whatever one run is like, the others get theirs.
                    level, found = logging.DEBUG if isinstance(error, ApiError) else logging.ERROR, Sooner()
                    log.log(level, "no suggestion: %r", error)
                self._tried[key], has_changed = _Tried(now, survey, found), has_changed or found != old.found
        return has_changed

    async def _read(self, workload: Workload) -> Run:
        """The controller may list what was submitted, and may not get all of it."""
        meta, pods = workload.metadata, need(self._facts.queued_pods)
        members, _ = match_pods([workload], (it for it in pods if it.metadata.namespace == meta.namespace))
        run, stored = Run.of(workload, pods=members[workload.key]), []
        for kind, namespace, name in run.list_reviewed(self._facts.kinds.values()):
            path = Resource(kind.api_version, kind.resource).path(namespace)
            if found := await self._api.find_listed(path, name, Json):
                stored.append(found | {"apiVersion": kind.api_version, "kind": kind.name})
        return run._replace(stored=stored)
