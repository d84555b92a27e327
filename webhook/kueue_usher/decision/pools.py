"""The `pool` setting: which of their accelerators' pools the pods may use."""

from collections.abc import Sequence

from msgspec.structs import replace

from kueue_usher.decision.accelerators import UNTYPED, Steering
from kueue_usher.decision.case import Case
from kueue_usher.decision.report import Problem, Severity
from kueue_usher.decision.selectors import Selection
from kueue_usher.objects.pods import PodSpec
from kueue_usher.policy.accelerators import Catalog, Entry
from kueue_usher.policy.settings import Choice
from kueue_usher.text import list_names, quote, suggest


def keep_to_pools(
    case: Case, steerings: Sequence[Steering], asked: Choice[tuple[str, ...]]
) -> list[Steering]:
    return [
        _keep(case.policy.catalog, each.spec, each.requests, it, asked) if it.names and not it.problem else it
        for each, it in zip(case.workload.pod_sets, steerings, strict=True)
    ]


def _keep(
    catalog: Catalog,
    spec: PodSpec,
    requests: dict[str, int],
    steering: Steering,
    asked: Choice[tuple[str, ...]],
) -> Steering:
    entries = [
        entry
        for entry in catalog.entries.values()
        if (entry.resource in requests or (entry.device_class and spec.resource_claims))
        and (steering.names == UNTYPED or entry.name in steering.names)
    ]
    offered = [pool for entry in entries for pool in entry.node_pools]
    named = [pool for pool in offered if pool.name in asked.value]
    unknown = [name for name in asked.value if all(pool.name != name for pool in named)]
    # A default may list the pools of several accelerators, so one that these pods have is enough.
    if unknown and (asked.is_own or not named):
        return steering._replace(problem=_describe_unknown(unknown[0], entries, asked))

    selection = Selection(catalog, spec)
    others = [pool.labels for pool in offered if pool.name and pool not in named]
    if not any(selection.admits_pool(pool.labels, others) for pool in named):
        text = (
            f"pool {quote(','.join(asked.value))} (from {asked.describe_source()}) contradicts the pods' "
            "node selector or affinity; remove one of the two"
        )
        return steering._replace(problem=Problem("PoolConflict", text)) if asked.is_own else steering
    # A default says nothing of the accelerators that have no pools.
    kept = [pool for pool in offered if pool in named or not (pool.name or asked.is_own)]
    markers = [each.marker for each in kept if each.marker not in spec.tolerations]
    edit = replace(steering.edit, tolerations=(*steering.edit.tolerations, *dict.fromkeys(markers)))
    return steering._replace(pools=tuple(kept), edit=edit)


def _describe_unknown(name: str, entries: Sequence[Entry], asked: Choice[tuple[str, ...]]) -> Problem:
    offered = {pool.name for entry in entries for pool in entry.node_pools if pool.name}
    owner = " or ".join(entry.name for entry in entries) or "these pods' accelerator"
    subject = f"pool {quote(name)} (from {asked.describe_source()})"
    text = f"{subject} is not a pool of {owner}{suggest(name, offered)}"
    if asked.is_own:
        fix = f"remove it, or use one of: {list_names(offered)}" if offered else "remove it"
        return Problem("PoolUnknown", f"{text}; {fix}")
    return Problem("KeyIgnored", f"{text}, so it is ignored", Severity.WARNING)
