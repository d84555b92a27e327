"""Values files and the policy's ConfigMap, read into the model. Every mistake is an InputError."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from hashlib import sha256
from itertools import permutations
from typing import Any

import msgspec

from kueue_usher.api.meta import drop_nulls
from kueue_usher.documents import Document, FieldPath, InputError, read_documents
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.policy.accelerators import Catalog, normalize
from kueue_usher.policy.model import Accelerator, Policy, Settings, TolerationEntry, Values, expand_policy
from kueue_usher.policy.scalars import MAX_LEVEL
from kueue_usher.policy.settings import as_tuple
from kueue_usher.policy.shape import FieldError, check_shape
from kueue_usher.text import list_names, quote, suggest

POLICY_KEY = "policy.yaml"
CHART_KEY = "chart.yaml"


def parse_values(data: bytes | str, name: str) -> Values:
    return build_values(read_documents(data, name))


def parse_config_map(data: Mapping[str, str]) -> Values:
    if POLICY_KEY not in data:
        raise InputError(POLICY_KEY, "the ConfigMap has no such key; restore it with `helm upgrade`")
    policies = [_nest(document, "policy") for document in read_documents(data[POLICY_KEY], POLICY_KEY)]
    return build_values([*read_documents(data.get(CHART_KEY, ""), CHART_KEY), *policies])


def digest_config_map(data: Mapping[str, str]) -> str:
    """The chart notes the same on the webhook configuration that it makes from this policy."""
    return sha256((data.get(CHART_KEY, "") + data.get(POLICY_KEY, "")).encode()).hexdigest()


def build_values(documents: Sequence[Document]) -> Values:
    """Merge the documents as Helm merges values files: maps key by key, and otherwise the last wins."""
    for document in documents:
        if not isinstance(document.value, dict):
            raise document.blame((), "expected a map of the chart's values, with keys such as `policy`")
    given: Any = reduce(merge_values, (document.value for document in documents), {})
    merged = drop_nulls(given)
    try:
        check_shape(merged, describe_values())
        values = msgspec.convert(merged, Values)
        _restore_nulls(values, given)
        _check_levels(("kueue", "topologyLevels"), values.kueue.topology_levels)
        _check_levels(("tas", "levels"), values.tas.levels)
        _check_tolerations(("tas",), values.tas.tolerations)
        _check_external_kinds(values)
        _check_rules(values.policy)
        _check_topologies(values)
        _check_accelerators(values.policy)
        _check_pools(values.policy)
    except FieldError as error:
        raise blame_field(documents, error) from None
    except msgspec.ValidationError as error:
        raise InputError(documents[-1].name, str(error).replace("`$.", "`")) from None
    return values


def _restore_nulls(values: Values, given: Any) -> None:
    """Those of a toleration are part of its flavor's hashed name."""
    owners = [(values.tas.tolerations, given.get("tas"))]
    for name, entry in values.policy.accelerators.items():
        owners.append((entry.tolerations, given["policy"]["accelerators"][name]))
    for tolerations, owner in owners:
        for index, each in enumerate(tolerations):
            written = owner["tolerations"][index]
            each.operator = written.get("operator", msgspec.UNSET)
            if written.get("tolerationSeconds", 0) is None:
                each.toleration_seconds = None


def blame_field(documents: Sequence[Document], error: FieldError) -> InputError:
    """Return the error with its place in the last document that has the most of its path."""
    culprit = max(reversed(documents), key=lambda document: _follow(document.value, error.path))
    return culprit.blame(error.path, str(error))


@cache
def describe_values() -> msgspec.inspect.Type:
    return msgspec.inspect.type_info(Values)


def _nest(document: Document, key: str) -> Document:
    def read_lines() -> dict[FieldPath, int]:
        return {(key, *path): line for path, line in document.read_lines().items()}

    return Document(document.name, {key: document.value}, document.line, document.warnings, read_lines)


def merge_values(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merge_values(old.get(key), value) for key, value in new.items()}
    return new


def _follow(value: Any, path: FieldPath) -> int:
    """Return how many steps of the path a value has."""
    for depth, step in enumerate(path):
        try:
            value = value[step]
        except (LookupError, TypeError):
            return depth
    return len(path)


def _check_external_kinds(values: Values) -> None:
    taken = {kind.name for kind in KINDS.values()}
    for index, each in enumerate(values.webhook.external_kinds):
        path = ("webhook", "externalKinds", index)
        if each.kind in taken:
            raise FieldError((*path, "kind"), f"there is a kind {each.kind} already; remove this entry")
        taken.add(each.kind)
        fields = [f"{field}." for field in (each.pod_template, each.replicas, each.suspend) if field]
        if any(one.startswith(other) for one, other in permutations(fields, 2)):
            raise FieldError(path, "podTemplate, replicas and suspend overlap; give each its own field")


def _check_levels(path: FieldPath, levels: list[str]) -> None:
    for index, level in enumerate(levels):
        if level in levels[:index]:
            raise FieldError((*path, index), f"{quote(level)} is listed twice; remove one")


def _check_tolerations(owner: FieldPath, tolerations: list[TolerationEntry]) -> None:
    """The API server would refuse every pod to which we added one of these."""
    for index, each in enumerate(map(TolerationEntry.read, tolerations)):
        path = (*owner, "tolerations", index)
        if each.operator == "Exists" and each.value:
            raise FieldError((*path, "value"), "the operator Exists takes no value; remove it")
        if each.operator != "Exists" and not each.key:
            raise FieldError(path, "has no key; give one, or set the operator to Exists")
        if each.toleration_seconds is not None and each.effect != "NoExecute":
            raise FieldError(
                (*path, "tolerationSeconds"), "needs the effect NoExecute; set that, or remove it"
            )


def _check_topologies(values: Values) -> None:
    policy = expand_policy(values)
    for path, settings in _list_settings(policy):
        if (length := len(settings.topology or "")) > MAX_LEVEL:
            is_implied = settings is policy.defaults and not values.policy.defaults.topology
            place = ("tas",) if is_implied else ("policy", *path)
            raise FieldError((*place, "topology"), f"has {length} characters; write at most {MAX_LEVEL}")


def _check_rules(policy: Policy) -> None:
    firsts: dict[str, int] = {}
    for index, rule in enumerate(policy.rules):
        if rule.name and (first := firsts.setdefault(rule.name, index)) != index:
            reason = f"{quote(rule.name)} is also the name of rules[{first}]; rename one of them"
            raise FieldError(("policy", "rules", index, "name"), reason)
        if rule.queue and rule.match.queues is not None:
            reason = "a rule that matches queues cannot choose one; set it in another rule"
            raise FieldError(("policy", "rules", index, "queue"), reason)


def _check_accelerators(policy: Policy) -> None:
    owners: dict[str, str] = {}
    for name, entry in policy.accelerators.items():
        _check_tolerations(("policy", "accelerators", name), entry.tolerations)
        for index, spelling in enumerate((name, *entry.aliases)):
            if (owner := owners.setdefault(normalize(spelling), name)) != name:
                path = ("policy", "accelerators", name, *(("aliases", index - 1) if index else ()))
                raise FieldError(path, f"{quote(spelling)} already means {owner}; keep it for one of them")
    catalog = Catalog(policy)
    for path, settings in _list_settings(policy):
        if (typed := settings.accelerator) is None or len(found := catalog.find(typed)) == 1:
            continue
        if found:
            reason = f"{quote(typed)} could be {' or '.join(each.name for each in found)}; name one of them"
        else:
            hint = suggest(typed, policy.accelerators) or f", which has {list_names(policy.accelerators)}"
            reason = f"{quote(typed)} is not in policy.accelerators{hint}; name an entry, or add one"
        raise FieldError(("policy", *path, "accelerator"), reason)


def _check_pools(policy: Policy) -> None:
    for path, settings in _list_settings(policy):
        entries = [settings] if isinstance(settings, Accelerator) else policy.accelerators.values()
        known = {pool.name for entry in entries for pool in entry.pools}
        for name in as_tuple(settings.pool):
            if name not in known:
                reason = f"{quote(name)} is not among the pools ({list_names(known)}); name one, or add it"
                raise FieldError(("policy", *path, "pool"), reason)


def _list_settings(policy: Policy) -> Iterator[tuple[FieldPath, Settings]]:
    yield ("defaults",), policy.defaults
    yield from ((("rules", index), rule) for index, rule in enumerate(policy.rules))
    yield from ((("accelerators", name), entry) for name, entry in policy.accelerators.items())
