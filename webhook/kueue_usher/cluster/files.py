"""The loader for manifests, which stand for a whole cluster or are laid over a real one. It is a `Source`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_view
from typing import Any

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.inventory import (
    CLAIM_TEMPLATE,
    RESOURCE_GROUP,
    STOCKS,
    DeviceFacts,
    Inventory,
    ResourceClaimTemplate,
)
from kueue_usher.api.kueue import CONFIG_KEY, Integrations, KueueConfig
from kueue_usher.api.meta import ConfigMap, LabelSelector, Meta, Object, convert
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import OWNING_POD, TABLES, Ref, UnknownError, View
from kueue_usher.api.workloads import Workload
from kueue_usher.chart.objects import list_charted
from kueue_usher.cluster.kueue import locate
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.cluster.snapshot import Snapshot
from kueue_usher.documents import read_documents
from kueue_usher.jobs.groups import GroupFacts, GroupKey, name_group, place_services
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.model import Values

NOT_GIVEN = UnknownError("it is not in the files")
# Without a configuration the server would only warn of a run that is too large. Most clusters have this one.
USUAL_CONFIG = KueueConfig(Integrations(tuple(kind.framework for kind in KINDS.values())))


class FileSource:
    """Manifests that name no namespace are in `namespace`.

    With no `cluster` beneath them, the objects that the chart makes of the values are there too, and a
    namespace that they do not hold is taken as opted in.
    """

    def __init__(
        self,
        policy: CompiledPolicy,
        manifests: Sequence[Manifest],
        namespace: str = "default",
        cluster: Snapshot | None = None,
    ) -> None:
        self.policy = policy
        self.cluster = cluster
        self._lookups = cluster.lookups if cluster else None
        self.assumed: set[str] = set()  # The namespaces that were taken as opted in.
        self._manifests, self._namespace = manifests, namespace
        self._services = [each.metadata for each in self._read("", "Service", Object)]
        self._workloads = {each.key: each for each in self._read(keys.KUEUE_GROUP, "Workload", Workload)}
        # A pod with a UID was read from a cluster. Any other is yet to be created.
        self._pods = [
            pod.metadata
            for pod in self._read("", "Pod", Pod)
            if pod.metadata.uid and not pod.metadata.deletion_timestamp and not pod.has_ended
        ]
        given = [
            (kind, each)
            for kind, table in TABLES.items()
            for each in self._read(locate(kind, None).group, kind, table.model)
        ]
        self._given = {Ref(kind, each.key) for kind, each in given}
        base = cluster.view if cluster else _foresee(policy.values, {kind for kind, _ in given})
        self.view = base.copy()
        self._take_inventory()
        for kind, each in given:
            self.view.table(kind)[each.key] = _apply(each, base.table(kind).get(each.key))
        config = self._read_config()
        self.view.kueue_config = config or base.kueue_config
        self.assumes_config = not (config or cluster)
        self.view.devices = DeviceFacts(
            {each.key: each for each in self._read(RESOURCE_GROUP, CLAIM_TEMPLATE, ResourceClaimTemplate)},
            is_kueue_recent=None if cluster else True,
            is_config_assumed=self.assumes_config,
        )
        self.view.unknown |= {} if cluster else {CLAIM_TEMPLATE: NOT_GIVEN}
        self.view.unknown["Service"] = NOT_GIVEN  # They are judged launch by launch, in `read_group`.

    def take_snapshot(self, **facts: Any) -> Snapshot:
        """With these facts too, and the rest as the cluster beneath has it."""
        return replace_view(self.cluster or Snapshot(), view=self.view, policy=self.policy, **facts)

    def add_pod(self, pod: Meta) -> None:
        """Let later pods of its group find this one."""
        self._pods.append(pod)

    async def recall_group(self, key: GroupKey, pod: str, deadline: float) -> GroupFacts | None:
        return None

    async def read_group(self, key: GroupKey, deadline: float) -> GroupFacts | None:
        def select(objects: list[Meta]) -> list[Meta]:
            near = (each for each in objects if each.namespace == key.namespace)
            return [each for each in near if key.selector in each.labels.items()]

        live = self._lookups and await self._lookups.read_group(key, self.view.kueue_version, deadline)
        known = live or GroupFacts()
        services = {} if key.name else place_services(key.launch, select(self._services)) | known.services
        # Pods that have only a generateName are all different pods.
        pods = {each.name or str(i): each for i, each in enumerate([*select(self._pods), *known.pods])}
        is_grouped = any(keys.GROUP_LABEL in each.labels for each in pods.values())
        if not (live or key.name or services or is_grouped):
            return None
        workload = known.workload or self._workloads.get(f"{key.namespace}/{name_group(key, services)}")
        return GroupFacts(services, tuple(pods.values()), workload, known.lingering)

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        pods = [pod for pod in map(Object, self._pods) if Ref(OWNING_POD, pod.key) in refs]
        view = view.overlay((OWNING_POD, pod) for pod in pods)
        refs = [ref for ref in refs if ref not in self._given]
        if self._lookups:
            return await self._lookups.confirm(view, refs, deadline, namespace)
        for ref in refs:
            if ref.kind == "Namespace":
                self.assumed.add(ref.key)
                view = _assume_namespace(view, ref.key, self.policy)
        return view, []

    def _read(self, group: str, kind: str, model: type[Any]) -> Iterator[Any]:
        is_local = kind not in (*TABLES, "Node", "RuntimeClass") or kind in ("LocalQueue", "TrainingRuntime")
        for manifest in self._manifests:
            if (manifest.group, manifest.kind) == (group, kind):
                obj = manifest.convert(model)
                namespace = (obj.metadata.namespace or self._namespace) if is_local else ""
                labels = {keys.NAMESPACE_NAME_LABEL: obj.metadata.name} if kind == "Namespace" else {}
                meta = replace(obj.metadata, namespace=namespace, labels=obj.metadata.labels | labels)
                yield replace(obj, metadata=meta)

    def _take_inventory(self) -> None:
        base, self.view.inventory = self.view.inventory, Inventory()
        for kind, stock in STOCKS.items():
            group = locate(kind, None).group
            given = [(each.key, stock.reduce(each)) for each in self._read(group, kind, stock.model)]
            for key, reduced in (*base.list_all(kind), *given):
                self.view.inventory.put(kind, key, reduced)
            if given and not self.cluster:
                del self.view.unknown[kind]

    def _read_config(self) -> KueueConfig | None:
        for manifest in self._manifests:
            if manifest.kind == "ConfigMap" and manifest.name == self.policy.values.kueue.config_map:
                text = manifest.convert(ConfigMap).data.get(CONFIG_KEY, "")
                for document in read_documents(text, f"{manifest.document.name}, in {CONFIG_KEY}"):
                    return Manifest(document.value, document).convert(KueueConfig)
        return None


def _foresee(values: Values, given: set[str]) -> View:
    """Return what the chart makes. A kind is known if the files or the values seem to hold all of it."""
    external = tuple(each.describe().framework for each in values.webhook.external_kinds)
    integrations = replace(USUAL_CONFIG.integrations, external_frameworks=external)
    view = View(kueue_config=replace(USUAL_CONFIG, integrations=integrations))
    for each in list_charted(values):
        obj = convert(each, TABLES[each["kind"]].model)
        view.table(each["kind"])[obj.key] = obj
    known = given | {"Namespace"}
    if values.policy.local_queues or values.tas.levels:
        known.add("LocalQueue")
    if values.kueue.priority_classes:
        known.add("WorkloadPriorityClass")
    if (values.kueue.cluster_queues or values.tas.levels) and "ClusterQueue" not in given:
        known |= {"ClusterQueue", "Cohort", "ResourceFlavor", "Topology", "AdmissionCheck"}
    view.unknown |= dict.fromkeys(TABLES.keys() - known, NOT_GIVEN)
    return view


def _apply(new: Any, old: Any) -> Any:
    """As `kubectl apply`: labels and annotations that others set stay, and so does the status."""
    if old is None:
        return new
    labels = old.metadata.labels | new.metadata.labels
    annotations = old.metadata.annotations | new.metadata.annotations
    new = replace(new, metadata=replace(new.metadata, labels=labels, annotations=annotations))
    return replace(new, status=old.status) if hasattr(old, "status") and old.metadata.uid else new


def list_opt_in_labels(policy: CompiledPolicy) -> dict[str, str]:
    wanted = policy.selector
    labels = {
        each.key: each.values[0] if each.values else ""
        for each in wanted.match_expressions
        if each.operator in ("In", "Exists")
    }
    return labels | wanted.match_labels


def _assume_namespace(view: View, name: str, policy: CompiledPolicy) -> View:
    """Add a namespace that opts in. Its other labels are unknown, so selectors may ask only for its name."""
    labels = list_opt_in_labels(policy) | {keys.NAMESPACE_NAME_LABEL: name}
    queues, config = {}, view.kueue_config
    for key, each in view.cluster_queues.items():
        selector = _keep_name(each.spec.namespace_selector)
        queues[key] = replace(each, spec=replace(each.spec, namespace_selector=selector))
    if config:
        selector = _keep_name(config.managed_jobs_namespace_selector)
        config = replace(config, managed_jobs_namespace_selector=selector)
    view = replace_view(view, cluster_queues=queues, kueue_config=config)
    return view.overlay([("Namespace", Object(Meta(name=name, labels=labels)))])


def _keep_name(selector: LabelSelector | None) -> LabelSelector | None:
    return selector and LabelSelector(
        {key: value for key, value in selector.match_labels.items() if key == keys.NAMESPACE_NAME_LABEL},
        tuple(each for each in selector.match_expressions if each.key == keys.NAMESPACE_NAME_LABEL),
    )
