"""Reads as much of a cluster as the caller may, and notes what is hidden."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import field

from kueue_usher import keys
from kueue_usher.api.meta import ConfigMap, Json, Meta, Model, Object, Owner
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import TABLES, View
from kueue_usher.api.workloads import PriorityClass
from kueue_usher.cluster.installed import find_caller, read_policy
from kueue_usher.cluster.inventory import read_inventory
from kueue_usher.cluster.kueue import KUEUE_KINDS, discover_kueue, locate, read_kueue_config
from kueue_usher.cluster.workloads import list_all_workloads, list_workloads
from kueue_usher.commands.why.answer import Party
from kueue_usher.commands.why.facts import Event, Facts, Run
from kueue_usher.commands.why.runs import Parent, list_runs
from kueue_usher.commands.why.submission import list_kinds
from kueue_usher.diagnosis.owners import read_submitter
from kueue_usher.diagnosis.pools import LIVE_PODS
from kueue_usher.documents import InputError
from kueue_usher.jobs.kinds import POD, Kind
from kueue_usher.kube.api import (
    CONFIG_MAPS,
    EVENTS,
    NAMESPACES,
    NODES,
    PODS,
    Api,
    ApiError,
    Resource,
    list_resources,
)
from kueue_usher.kube.throttle import call_each
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.values import Values
from kueue_usher.scheduler.usage import is_countable

T = TypeVar("T")

MAX_ATTRIBUTED = 100
READS_AT_ONCE = 8  # Each takes a connection, and a handshake costs more than a read.
MAX_POSITIONS = "100000"  # The most that Kueue allows.
WEBHOOK, CONTROLLER = "kueue-usher", "kueue-usher-controller"  # As sources of Events.
_POD_PRIORITIES = Resource("scheduling.k8s.io/v1", "priorityclasses")
# Read only to lead from a pod to its Deployment.
_REPLICA_SET = Kind("ReplicaSet", "apps/v1", "replicasets", "", None)


class _Place(Object, frozen=True):
    position_in_cluster_queue: int = 0


class _Places(Model, frozen=True):
    items: list[_Place] = field(default_factory=list)


class Reader:
    """Each `read_` method adds to `facts`, or returns what it read."""

    def __init__(self, api: Api, namespaces: Sequence[str], view: View | None = None) -> None:
        self._api, self._namespaces = api, namespaces
        self.facts = Facts(view or View(), (), datetime.now(UTC))

    async def read_all(self, release_namespace: str) -> list[Run]:
        """Return the runs of the first namespace. Raise ApiError if not even its Workloads may be read."""
        facts, namespace = self.facts, self._namespaces[0]
        (
            (facts.view.kueue_version, facts.view.kueue_versions),
            facts.policy,
            facts.caller,
        ) = await asyncio.gather(
            discover_kueue(self._api), self._read_policy(release_namespace), find_caller(self._api)
        )
        kinds = [each for each in list_kinds(facts.policy).values() if each is not POD] + [_REPLICA_SET]
        await self._read_view()
        _, pods, parents = await asyncio.gather(
            self.read_workloads(),
            self._list(PODS.path(namespace), Pod),
            call_each(lambda each: self._list_parents(each, namespace), kinds, READS_AT_ONCE),
        )
        if pods is None:
            self._note(f"whether its pods run: you may not list pods in {namespace}")
        if hidden := [kind.resource for kind, found in zip(kinds, parents, strict=True) if found is None]:
            self._note(f"runs that have no Workload and no pods: you may not list {', '.join(hidden)}")
        by_kind = {kind: found or () for kind, found in zip(kinds, parents, strict=True)}
        return list_runs(namespace, facts.workloads, pods, by_kind)

    async def read_workloads(self) -> None:
        facts = self.facts
        if not (version := facts.view.kueue_version):
            return
        queues = facts.view.local_queues.values()
        workloads = await _unless_forbidden(list_all_workloads(self._api, version, queues))
        if workloads is None:
            facts.sees_all = False
            workloads = [
                each for where in self._namespaces for each in await list_workloads(self._api, version, where)
            ]
            self._note(
                "other namespaces' runs, and so when it starts and what would start it sooner: "
                "you may not list Workloads in all namespaces"
            )
        countable = []
        for each in workloads:
            if is_countable(each):
                countable.append(each)
            elif each.metadata.namespace in self._namespaces:
                self._note(f"Workload {each.key}: it asks for an amount that cannot be read")
        facts.workloads, facts.now = countable, datetime.now(UTC)

    async def read_details(self, run: Run) -> Run:
        """Add what was submitted and, where the arithmetic cannot be done, what the controller says."""
        by_role = {
            it.metadata.annotations.get(keys.ROLE_HASH_ANNOTATION): it for it in reversed(run.pods or ())
        }
        names = [each.metadata.name for each in by_role.values()] if run.top.kind == POD.name else []
        found = [await self._find(run.top, run.namespace, each, Json) for each in names or [run.top.name]]
        run = run._replace(stored=[each for each in found if each])
        if run.workload and not self.facts.can_replay:
            run = run._replace(events=await self.read_events(CONTROLLER, f"involvedObject.uid={run.top.uid}"))
        return run

    async def read_events(self, source: str, *selectors: str) -> list[Event]:
        selector = ",".join([f"source={source}", *selectors])
        return await self._list(EVENTS.path(self._namespaces[0]), Event, fieldSelector=selector) or []

    async def read_positions(self, queues: Iterable[str]) -> None:
        """Kueue tells whoever may use a LocalQueue where its Workloads stand in the ClusterQueue."""
        namespace = self._namespaces[0]
        positions: dict[str, int] = {}
        resource = Resource(f"visibility.{keys.KUEUE_GROUP}/{self.facts.view.kueue_version}", "localqueues")
        for queue in queues:
            try:
                path = f"{resource.path(namespace, queue)}/pendingworkloads"
                places = await self._api.get(path, _Places, limit=MAX_POSITIONS)
            except ApiError:
                self._note(
                    f"its place in line: Kueue's visibility API did not give you that of queue {queue}"
                )
            else:
                positions |= {each.key: each.position_in_cluster_queue + 1 for each in places.items}
        self.facts.positions = positions

    async def read_inventory(self) -> None:
        self.facts.view.inventory = await read_inventory(self._api, self._namespaces)
        self.facts.view.derived.clear()

    async def read_pod_priorities(self) -> None:
        self.facts.pod_priorities = await self._list(_POD_PRIORITIES.path(), PriorityClass)

    async def read_occupants(self) -> None:
        facts = self.facts
        facts.nodes, facts.live_pods = await asyncio.gather(
            self._list(NODES.path(), Node), self._list(PODS.path(), Pod, fieldSelector=LIVE_PODS)
        )
        if facts.nodes is None or facts.live_pods is None:
            self._note(
                "which unqueued pods are in the way: you may not list nodes, and pods in all namespaces"
            )

    async def attribute(self, parties: Sequence[Party]) -> None:
        """Fill in their users. Kueue does not copy the record from an object to its Workload."""

        async def fill_in(party: Party) -> None:
            found = await self._find(Owner(kind=party.kind), party.namespace, party.name, Object)
            if (submitter := read_submitter([found.metadata if found else Meta()])).name:
                party.user, party.self_declared = submitter

        await call_each(fill_in, parties[:MAX_ATTRIBUTED], READS_AT_ONCE)

    async def _read_policy(self, release_namespace: str) -> CompiledPolicy | None:
        lost = "what the policy says of it, and what would start it sooner"
        try:
            policy = await _unless_forbidden(read_policy(self._api, release_namespace))
        except InputError as error:
            if release_namespace:
                raise
            self._note(f"{lost}: {error.reason}")
            return None
        if not policy:
            self._note(f"{lost}: you may not list the ConfigMaps of kueue-usher")
        return policy

    async def _read_view(self) -> None:
        view, namespace = self.facts.view, self._namespaces[0]
        kueue = (self.facts.policy.values if self.facts.policy else Values()).kueue
        own, config, _ = await asyncio.gather(
            _unless_forbidden(self._api.find(NAMESPACES.path(name=namespace), Object)),
            _unless_forbidden(self._api.find(CONFIG_MAPS.path(kueue.namespace, kueue.config_map), ConfigMap)),
            self.read_tables(("Namespace", *(KUEUE_KINDS if view.kueue_version else ()))),
        )
        view.kueue_config = read_kueue_config(config)
        view.namespaces.update({namespace: own} if own else {})
        if not own and "Namespace" not in view.unknown:
            raise InputError(f"namespace {namespace}", "it does not exist; name another with -n")
        if hidden := [
            f"{kind}s" for kind in ("ClusterQueue", "Cohort", "ResourceFlavor") if kind in view.unknown
        ]:
            self._note(f"the quota, and how much of it is free: you may not list {', '.join(hidden)}")

    async def read_tables(self, kinds: Iterable[str]) -> None:
        await asyncio.gather(*map(self._read_table, kinds))

    async def _read_table(self, kind: str) -> None:
        view = self.facts.view
        resource, model = locate(kind, view.kueue_version), TABLES[kind].model
        found = await self._list(resource.path(), model)
        if found is None and kind == "LocalQueue":
            self.facts.sees_all = False
            self._note("other namespaces' queues: you may not list LocalQueues in all namespaces")
            found = await self._list(resource.path(self._namespaces[0]), model)
        view.unknown |= {kind} if found is None else set()
        view.table(kind).update({each.key: each for each in found or ()})

    async def _list_parents(self, kind: Kind, namespace: str) -> list[Parent] | None:
        found = await self._list(Resource(kind.api_version, kind.resource).path(namespace), Parent)
        if found is None:  # The API server refuses before it looks whether there is such a kind.
            served = await list_resources(self._api, kind.api_version)
            return None if any(each.name == kind.resource for each in served) else []
        return found

    async def _list(self, path: str, model: type[T], **query: Any) -> list[T] | None:
        """Return None if it is forbidden, and nothing if the cluster lacks that kind."""
        try:
            listing = await _unless_forbidden(self._api.list_readable(path, model, **query))
        except ApiError as error:
            if error.status != 404:
                raise
            return []
        return listing.items if listing else None

    async def _find(self, of: Owner, namespace: str, name: str, model: type[T]) -> T | None:
        if not (
            kind := next((it for it in list_kinds(self.facts.policy).values() if it.name == of.kind), None)
        ):
            return None
        path = Resource(kind.api_version, kind.resource).path(namespace, name)
        return await _unless_forbidden(self._api.find(path, model))

    def _note(self, hidden: str) -> None:
        self.facts.unchecked = sorted({*self.facts.unchecked, hidden})


async def _unless_forbidden(request: Awaitable[T]) -> T | None:
    try:
        return await request
    except ApiError as error:
        if error.status != 403:
            raise
        return None
