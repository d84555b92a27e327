"""The webhook's own `Reviewer` at work on a snapshot, for runs that exist already."""

import time
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.review import GroupKind, Request
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.api.meta import Json, Meta, Object, convert
from kueue_usher.api.view import OWNING_POD, Ref, View
from kueue_usher.cluster.kueue import KUEUE_KINDS
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.decision.case import Case, User
from kueue_usher.decision.result import Decision
from kueue_usher.jobs.groups import GroupFacts, GroupKey, place_services
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import POD, Kind
from kueue_usher.policy.compiled import CompiledPolicy

TIMEOUT = 60  # For a review's look-ups.


def build_request(kind: Kind, namespace: str, user: User, obj: Json, *, dry_run: bool = True) -> Request:
    named, written = GroupKind(kind.name, kind.group), msgspec.Raw(msgspec.json.encode(obj))
    return Request("rehearsal", named, "CREATE", namespace, user_info=user, dry_run=dry_run, object=written)


class Rehearsal(Reviewer):
    """It is its own `Source`, in which each run is the only one: no pod has a sibling yet."""

    def __init__(self, snapshot: Snapshot, policy: CompiledPolicy, view: View) -> None:
        self.snapshot, self.policy, self.view = snapshot, policy, view
        super().__init__(self, clock=snapshot.now.timestamp)
        self._asked: set[Ref] = set()
        whole = (convert(each, Object) for each in known(snapshot.objects, ()) if each["kind"] == POD.name)
        self._pods = {each.key: each for each in (*known(snapshot.pods, ()), *whole)}
        self._launches: dict[tuple[str, str], list[Meta]] = defaultdict(list)
        for each in known(snapshot.services, ()):
            launch = each.namespace, each.labels[keys.SKYPILOT_CLUSTER_LABEL]
            self._launches[launch].append(replace(each, creation_timestamp=None))

    async def try_job(self, namespace: str, user: User, job: GenericJob) -> Decision:
        """Like `review`, for one that has no manifest. A pod's count stands for its siblings."""
        case = Case(job, namespace, user, self.policy, self.view, self._ledger, 0)
        return await self._decide(case, time.monotonic() + TIMEOUT)

    async def recall_group(self, key: GroupKey, pod: str, deadline: float) -> GroupFacts | None:
        return await self.read_group(key, deadline)

    async def read_group(self, key: GroupKey, deadline: float) -> GroupFacts | None:
        services = [] if key.name else self._launches[key.namespace, key.launch]
        return GroupFacts(place_services(key.launch, services))

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        """The view has the last word on namespaces and Kueue's objects. The rest is read once."""
        wanted = [it for it in refs if it.kind not in ("Namespace", OWNING_POD, *KUEUE_KINDS)]
        failed: list[Ref] = []
        if (wanted := [each for each in wanted if each not in self._asked]) and self.snapshot.lookups:
            self.view, failed = await self.snapshot.lookups.confirm(self.view, wanted, deadline, namespace)
            self._asked |= {*wanted} - {*failed}
        pods = [*view.owning_pods, *(each.key for each in refs if each.kind == OWNING_POD)]
        return self.view.overlay((OWNING_POD, self._pods[key]) for key in pods if key in self._pods), failed
