"""Asks the API server whether it would take the Kueue objects that the chart makes of the values."""

import re

from msgspec import field

from kueue_usher import keys
from kueue_usher.api.meta import Json, Model
from kueue_usher.api.view import TABLES, View
from kueue_usher.chart.transition import list_made
from kueue_usher.commands.plan.result import PlanProblem
from kueue_usher.kube.api import Api, ApiError, Resource
from kueue_usher.policy.values import Values

_NOT_ALLOWED = re.compile(r"is forbidden: User .* cannot \w+ resource")


class _Manager(Model, frozen=True):
    manager: str = ""
    operation: str = ""


class _Managers(Model, frozen=True):
    managed_fields: tuple[_Manager, ...] = ()


class _Stored(Model, frozen=True):
    metadata: _Managers = field(default_factory=_Managers)
    spec: Json = {}


async def try_writes(api: Api, view: View, values: Values, release: str) -> list[PlanProblem]:
    """They go without the annotations that the chart's guard reads: `check_transition` has its rules."""
    problems: list[PlanProblem] = []
    for made in list_made(view, values, release):
        kind, name = made["kind"], made["metadata"]["name"]
        made["metadata"]["labels"] = {keys.APP_NAME_LABEL: "kueue-usher", keys.RELEASE_LABEL: release}
        try:
            await _try_write(api, made)
        except ApiError as error:
            if _NOT_ALLOWED.search(str(error)):
                text = "you may not change Kueue's objects, so no dry run of the new ones was made"
                return [*problems, PlanProblem("Unchecked", "", text, "run this as whoever will run Helm")]
            if error.status in (0, 401, 429):
                raise
            if error.status == 409:
                reason, fix = "WriteConflicts", "give Helm --force-conflicts, to take that field back"
            else:
                reason, fix = "WriteRejected", "correct the values, or whatever refuses them"
            text = f"the API server would not take {kind} {name}: {error}"
            problems.append(PlanProblem(reason, f"{kind.lower()}/{name}", text, fix, unsafe=True))
    return problems


async def _try_write(api: Api, made: Json) -> None:
    path = Resource(made["apiVersion"], TABLES[made["kind"]].plural).path(name=made["metadata"]["name"])
    stored = await api.find(path, _Stored) or _Stored()
    if stored.spec.get("topologyName") and (taints := stored.spec.get("nodeTaints")):
        made["spec"]["nodeTaints"] = taints  # Helm keeps them where Kueue lets nothing change.
    # Helm 4 gives way to whoever has changed a field since. Helm 3 and Argo CD overwrite it.
    gives_way = _Manager("helm", "Apply") in stored.metadata.managed_fields
    query = {"dryRun": "All", "fieldManager": "helm", "force": str(not gives_way).lower()}
    await api.request("PATCH", path, made, query=query, content_type="application/apply-patch+yaml")
