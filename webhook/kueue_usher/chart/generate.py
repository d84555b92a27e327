"""The parts of the chart that follow from our code, its schema among them. `make schema` writes them."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Json
from kueue_usher.api.workloads import ENDS
from kueue_usher.chart import flavors
from kueue_usher.jobs import signs
from kueue_usher.jobs.kinds import KINDS, PARENT_KINDS, SERVING_OWNERS, Kind
from kueue_usher.jobs.submitters import MARKS
from kueue_usher.jobs.trainjob import KUEUE_MANAGER, OUR_MANAGER
from kueue_usher.policy import accelerators, model
from kueue_usher.policy.model import TAS_KINDS, Values

DRAFT = "http://json-schema.org/draft-07/schema#"  # The newest that every Helm 3 reads.
_NOTES = ("title", "description", "default")

_HEADER = "{{/* Generated from the server's code by `make schema`. Do not edit. */}}\n"
_KEYS = {
    "prefix": keys.PREFIX,
    "enabled": signs.ENABLED_KEY,
    "managed": keys.MANAGED_LABEL,
    "decision": keys.DECISION_ANNOTATION,
    "policyDigest": keys.POLICY_DIGEST_ANNOTATION,
    "retired": keys.RETIRED_ANNOTATION,
    "accelerator": keys.ACCELERATOR_TAINT,
    "podset": keys.PODSET_LABEL,
    "workload": keys.WORKLOAD_ANNOTATION,
    "unconstrained": keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION,
    "multikueue": keys.MULTIKUEUE_CONTROLLER,
    "queue": keys.QUEUE_LABEL,
    "lws": keys.LWS_NAME_LABEL,
    "copy": signs.COPY_LABEL,
    "defaultResource": model.Accelerator().resource,
    "skypilotAccelerator": accelerators.SKYPILOT_KEY,
}


def build_schema() -> Json:
    generated = msgspec.json.schema(Values)
    definitions = generated.pop("$defs")
    return {"$schema": DRAFT, "title": "kueue-usher", **_simplify(generated, definitions)}


def _simplify(schema: Json, definitions: Json) -> Json:
    """Return the schema with no reference and no alternative, so that Helm reports a mistake in one line."""
    if "$ref" in schema:
        beside = {key: value for key, value in schema.items() if key != "$ref"}
        return _simplify(definitions[schema["$ref"].rpartition("/")[2]] | beside, definitions)
    if "anyOf" in schema:
        return _merge([_simplify(option, definitions) for option in schema["anyOf"]])
    simple = {key: value for key, value in schema.items() if key not in _NOTES and value not in ([], {})}
    if "properties" in simple:
        simple["properties"] = {
            name: _simplify(field, definitions) for name, field in simple["properties"].items()
        }
    for key in ("items", "additionalProperties", "propertyNames"):
        if isinstance(simple.get(key), dict):
            simple[key] = _simplify(simple[key], definitions)
    return simple


def _merge(options: list[Json]) -> Json:
    """Join alternatives of different types. Each keyword but `enum` applies to its own type only."""
    merged: dict[str, Any] = {key: value for option in options for key, value in option.items()}
    merged["type"] = [option.get("type", "string") for option in options]
    if "enum" in merged and "array" in merged["type"]:
        merged["pattern"] = f"^({'|'.join(merged.pop('enum'))})$"
    elif "enum" in merged:
        merged["enum"] = [*merged["enum"], None]
    return merged


def build_files(chart: Path) -> dict[Path, str]:
    """Return what each generated file should hold. Of values.yaml, that is one list."""
    values = chart / "values.yaml"
    users = "".join(f"    - {user}\n" for user in model.DEFAULT_TRUSTED_USERS)
    return {
        chart / "values.schema.json": json.dumps(build_schema(), indent=2) + "\n",
        chart / "templates" / "_generated.tpl": _HEADER + "".join(_list_definitions()),
        values: re.sub(r"(?<=\n  trustedUsers:\n)(    - .*\n)*", users, values.read_text("utf-8")),
    }


def _list_definitions() -> Iterator[str]:
    yield "\n"
    for name, key in _KEYS.items():
        yield f'{{{{- define "usher.key.{name}" }}}}{key}{{{{ end }}}}\n'
    for name, fact in _collect_facts().items():
        yield f'\n{{{{- define "usher.{name}" -}}}}\n{_format(fact)}\n{{{{- end }}}}\n'


def _format(fact: object) -> str:
    """JSON, with a line for each entry of a table."""
    if isinstance(fact, dict) and all(isinstance(each, dict | list) for each in fact.values()):
        return "{\n" + ",\n".join(f'  "{key}": {json.dumps(each)}' for key, each in fact.items()) + "\n}"
    return json.dumps(fact)


def _collect_facts() -> Json:
    return {
        "knownKinds": {kind.name: _describe_kind(kind) for kind in KINDS.values()},
        "onRequestKinds": [kind.name for kind in KINDS.values() if kind.is_on_request],
        "restoredManagers": [OUR_MANAGER, KUEUE_MANAGER],
        "tasKinds": TAS_KINDS,
        "parentKinds": sorted(map("/".join, PARENT_KINDS)),
        "parentVersions": {"/".join(key): each for key, each in sorted(signs.PARENT_VERSIONS.items())},
        "servingOwners": {"/".join(owner): name for owner, name in SERVING_OWNERS.items()},
        "childPodKeys": {"labels": [*signs.CHILD_POD_LABELS], "annotations": [*signs.CHILD_POD_ANNOTATIONS]},
        "queueingKeys": signs.QUEUEING_KEYS,
        "passiveKeys": signs.PASSIVE_KEYS,
        "settingLabels": signs.SETTING_LABELS,
        "addedKeys": signs.ADDED_KEYS,
        "bindingLabels": signs.BINDING_LABELS,
        "ends": sorted(ENDS),
        "submitters": _describe_submitters(),
        "baseResources": flavors.COVERED,
        "acceleratorResources": accelerators.RESOURCES,
        "acceleratorPrefixes": [accelerators.MIG_PREFIX],
        "acceleratorKeys": accelerators.ACCELERATOR_KEYS,
        # What a spelling can mean alone, and what it means where it has to be one model.
        "models": {
            name: {"alone": accelerators.find_models(name), "exact": meant}
            for name, meant in accelerators.MODEL_BY_SPELLING.items()
        },
        "caseFolds": _list_case_folds(),
    }


def _describe_kind(kind: Kind) -> Json:
    version = kind.api_version.rpartition("/")[2]
    described: Json = {"group": kind.group, "version": version, "resource": kind.resource}
    if layout := kind.layout:
        roles = [
            {"template": role.template, "each": role.each, "key": role.key, "flat": role.is_flat}
            for role in layout.roles
        ]
        described |= {"suspend": layout.suspend, "roles": roles}
    return described


def _describe_submitters() -> dict[str, list[Json]]:
    """Each is known by any of several marks, which are written as a rule's `match`."""
    described: dict[str, list[Json]] = {}
    for submitter, field, key, value, beside in MARKS:
        wanted = {key: value or "*"} | ({beside: "*"} if beside else {})
        described.setdefault(submitter, []).append({field: wanted})
    return described


def _list_case_folds() -> dict[str, str]:
    """Helm can only make text lower case. For these letters the server's folding does more."""
    folds = ((letter, letter.casefold()) for letter in map(chr, range(0x10000)))
    return {letter: fold for letter, fold in folds if len(fold) > 1 or fold.lower() != letter.lower()}


if __name__ == "__main__":
    for path, text in build_files(Path(sys.argv[1])).items():
        path.write_text(text, "utf-8")
