"""A pod: the parts that decide where it may run and what it costs, and those that tell whether it runs."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Condition, Meta, Model, Object, Requirement
from kueue_usher.api.quantity import Quantity, parse_quantity

# From a pod's spec to its node affinity, in JSON.
REQUIRED_PATH = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
PREFERRED_PATH = ("affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution")
TERMS_PATH = (*REQUIRED_PATH, "nodeSelectorTerms")


class Taint(Model, frozen=True):
    key: str
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}{self.value and '='}{self.value}:{self.effect}"

    @property
    def repels(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")


class Toleration(Model, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class Term(Model, frozen=True):
    """A node matches a term if it meets all of its requirements."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Model, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class PreferredTerm(Model, frozen=True):
    weight: int = 0
    preference: Term = Term()


class NodeAffinity(Model, rename=lambda name: f"{name}DuringSchedulingIgnoredDuringExecution", frozen=True):
    required: NodeSelector | None = None
    preferred: tuple[PreferredTerm, ...] = ()


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity | None = None


class Resources(Model, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Container(Model, frozen=True):
    resources: Resources | None = None
    restart_policy: str = ""


class PodResourceClaim(Model, frozen=True):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    runtime_class_name: str = ""
    resource_claims: tuple[PodResourceClaim, ...] = ()
    node_name: str = ""
    scheduler_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[dict[str, str], ...] = ()
    priority_class_name: str = ""
    host_network: bool = False

    @property
    def names_no_resource(self) -> bool:
        resources = (container.resources for container in self.containers)
        return not any(each and (each.requests or each.limits) for each in resources)

    @property
    def placement(self) -> "PodSpec":
        """Only what says where it may run, which the runs of a sweep share whatever they request."""
        return PodSpec(node_selector=self.node_selector, affinity=self.affinity, tolerations=self.tolerations)

    @property
    def claim_templates(self) -> list[str]:
        """The ResourceClaimTemplates that it names, once for each claim."""
        return [name for each in self.resource_claims if (name := each.resource_claim_template_name)]

    @property
    def is_gated(self) -> bool:
        """Whether Kueue holds it back."""
        return {"name": keys.ADMISSION_GATE} in self.scheduling_gates

    @property
    def terms(self) -> tuple[Term, ...]:
        """The required node affinity: a node must match one of these, if there are any."""
        affinity = self.affinity and self.affinity.node_affinity
        return affinity.required.node_selector_terms if affinity and affinity.required else ()

    @property
    def note(self) -> tuple[Requirement, ...]:
        """What we kept out of its lists, as `write_note` put it."""
        affinity = self.affinity and self.affinity.node_affinity
        rules = affinity.preferred[0].preference.match_expressions if affinity and affinity.preferred else ()
        return rules if rules[:1] == (_NOTE_HEAD,) else ()

    @property
    def has_room_for_note(self) -> bool:
        affinity = self.affinity and self.affinity.node_affinity
        return not affinity or len(affinity.preferred) == bool(self.note)


_NOTE_HEAD = Requirement(keys.NO_NODE_LABEL, "DoesNotExist")


def write_note(markers: Iterable[Toleration], excluded: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """No node has a marker's key, so every node that the pods may get meets the whole note."""
    spelt = (
        Requirement(it.key, "NotIn", (it.value,)) if it.value else Requirement(it.key, "DoesNotExist")
        for it in markers
    )
    return (_NOTE_HEAD, *spelt, *excluded)


def unfold_note(spec: PodSpec) -> PodSpec:
    """Return the spec as it would be with its note's items in their lists."""
    if not (note := spec.note[1:]):
        return spec
    markers = [it for it in note if it.key.startswith(keys.PREFIX)]
    excluded = tuple(it for it in note if it not in markers)
    tolerations = (
        Toleration(it.key, "Equal" if it.values else "Exists", "".join(it.values), "NoSchedule")
        for it in markers
    )
    terms = narrow_terms(spec.terms, excluded)
    return replace(spec, tolerations=(*spec.tolerations, *tolerations), affinity=require_terms(terms))


def list_lacking(term: Term, excluded: Sequence[Requirement]) -> tuple[Requirement, ...]:
    """Return what to add to one of the user's terms."""
    lacking = tuple(each for each in excluded if each not in term.match_expressions)
    # An empty term matches no node, and must not come to. Left as it is, it would let Kueue give any flavor.
    return (Requirement(keys.NO_NODE_LABEL, "Exists"), *lacking) if lacking and term == Term() else lacking


def narrow_terms(terms: Sequence[Term], excluded: Sequence[Requirement]) -> tuple[Term, ...]:
    if not terms:
        return (Term(tuple(excluded)),) if excluded else ()
    return tuple(Term(it.match_expressions + list_lacking(it, excluded), it.match_fields) for it in terms)


def require_terms(terms: tuple[Term, ...]) -> Affinity | None:
    return Affinity(NodeAffinity(NodeSelector(terms))) if terms else None


def drop_selectors(spec: PodSpec, unwanted: Collection[str]) -> PodSpec:
    selector = {key: value for key, value in spec.node_selector.items() if key not in unwanted}
    terms = tuple(
        replace(each, match_expressions=tuple(it for it in each.match_expressions if it.key not in unwanted))
        for each in spec.terms
    )
    if terms == spec.terms:
        return replace(spec, node_selector=selector)
    # A term that asked only for the type now accepts every node, and so does the whole affinity.
    is_narrow = all(each.match_expressions or each.match_fields for each in terms)
    return replace(spec, node_selector=selector, affinity=require_terms(terms if is_narrow else ()))


class PodTemplate(Model, frozen=True):
    metadata: Meta | None = None
    spec: PodSpec | None = None


def sum_requests(spec: PodSpec) -> dict[str, int]:
    """Return what one pod is charged, in thousandths. Resources of which it asks nothing are left out."""
    total: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.init_containers:
        for name, amount in _read_requests(container.resources).items():
            # An init container runs beside the sidecars that started before it.
            in_use = total.get(name, 0) + amount
            if container.restart_policy == "Always":
                total[name] = in_use
            else:
                peak[name] = max(peak.get(name, 0), in_use)
    for container in spec.containers:
        for name, amount in _read_requests(container.resources).items():
            total[name] = total.get(name, 0) + amount
    for name, amount in peak.items():
        total[name] = max(total.get(name, 0), amount)
    if spec.resources:
        total |= {name: parse_quantity(amount) for name, amount in spec.resources.requests.items()}
    for name, quantity in spec.overhead.items():
        total[name] = total.get(name, 0) + parse_quantity(quantity)
    return total if all(total.values()) else {name: amount for name, amount in total.items() if amount}


def _read_requests(resources: Resources | None) -> dict[str, int]:
    if resources is None:
        return {}
    return {name: parse_quantity(amount) for name, amount in (resources.limits | resources.requests).items()}


class Waiting(Model, frozen=True):
    reason: str = ""
    message: str = ""


class Terminated(Waiting, frozen=True):
    exit_code: int = 0
    finished_at: str | None = None


class ContainerState(Model, frozen=True):
    waiting: Waiting | None = None
    running: Model | None = None
    terminated: Terminated | None = None


class ContainerStatus(Model, frozen=True):
    name: str = ""
    ready: bool = False
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Model, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_gated(self) -> bool:
        return self.spec.is_gated

    @property
    def is_stopping(self) -> bool:
        return bool(self.metadata.deletion_timestamp)

    @property
    def was_admitted(self) -> bool:
        """Whether Kueue let it start, if it has a node. Kueue then gives it the name of its pod set."""
        return keys.PODSET_LABEL in self.metadata.labels or keys.KUEUE_MANAGED_LABEL in self.metadata.labels

    def find_condition(self, name: str, status: str = "True") -> Condition | None:
        return next((it for it in self.status.conditions if (it.type, it.status) == (name, status)), None)

    @property
    def is_lost(self) -> bool:
        """Whether its node has gone silent. When it is the kubelet that says "not ready", it says why."""
        unready = self.find_condition("Ready", "False")
        return bool(unready and not unready.reason and not self.has_ended)

    @property
    def unschedulable(self) -> Condition | None:
        """The scheduler's report that no node can take it."""
        found = (each for each in self.status.conditions if each.type == "PodScheduled")
        return next((each for each in found if each.reason == "Unschedulable"), None)

    @property
    def waiting_reasons(self) -> list[str]:
        statuses = self.status.init_container_statuses + self.status.container_statuses
        return [each.state.waiting.reason for each in statuses if each.state.waiting]


class _Program(Model, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Programs(Model, frozen=True):
    containers: tuple[_Program, ...] = ()


class ProgramPod(Object, frozen=True):
    """A pod, for what its containers run. That can be long, so `Pod` skips it."""

    spec: _Programs = _Programs()
