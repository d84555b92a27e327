"""The pods that Argo would make of a workflow, and the objects that its resource templates would create."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from msgspec import field

from kueue_usher.api.meta import Json, Meta, Model, convert, drop_nulls
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.commands.explain.subjects import build_owner, build_service_account
from kueue_usher.decision.case import User
from kueue_usher.documents import Document, FieldPath, InputError, read_document
from kueue_usher.text import quote

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_STAND_IN = re.compile(r"usher-placeholder-(\d+)-x")
_UNREAD_FIELDS = frozenset(
    {"args", "command", "entrypoint", "env", "envFrom", "image", "imagePullPolicy", "imagePullSecrets"}
    | {"generateName", "serviceAccountName", "source", "subdomain", "volumeMounts", "volumes", "workingDir"}
)
_LEFT_OUT_WHOLE = ("affinity", "tolerations")  # A part of these means something else than the whole.


def is_open(value: Any) -> bool:
    """Whether this is text that has a placeholder in it."""
    return isinstance(value, str) and bool(_PLACEHOLDER.search(value))


def fill_in(value: Any, known: Mapping[str, str]) -> Any:
    return _substitute(value, _PLACEHOLDER, lambda found: known.get(found[1].strip(), found[0]))


def read_text(text: str, name: str) -> Any:
    """Read YAML that has placeholders, which YAML would take for maps. They stay, as text."""
    found: list[str] = []

    def hide(placeholder: re.Match[str]) -> str:
        found.append(placeholder[0])
        return f"usher-placeholder-{len(found) - 1}-x"

    value = read_document(_PLACEHOLDER.sub(hide, text), name)
    texts = {str(number): each for number, each in enumerate(found)}
    return _substitute(value, _STAND_IN, lambda stand_in: texts.get(stand_in[1], stand_in[0]))


def list_open(value: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the fields with a placeholder, in their key or value, that a decision may depend on."""
    if is_open(value):
        yield path
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            is_own_name = step == "name" and path[-1:] == ("metadata",)
            if is_open(step) or (step in _LEFT_OUT_WHOLE and any(list_open(item, (step,)))):
                yield (*path, step)
            elif step not in _UNREAD_FIELDS and not is_own_name:
                yield from list_open(item, (*path, step))


def leave_out(value: Any, paths: frozenset[FieldPath], path: FieldPath = ()) -> Any:
    """Return it without these fields. An amount becomes 1, so that the pod still asks for the resource."""
    if isinstance(value, list):
        return [leave_out(item, paths, (*path, i)) for i, item in enumerate(value) if (*path, i) not in paths]
    if not isinstance(value, dict):
        return "1" if path in paths else value
    has_amounts = path[-1:] in (("limits",), ("requests",))
    return {
        key: leave_out(item, paths, (*path, key))
        for key, item in value.items()
        if (*path, key) not in paths or (has_amounts and not is_open(key))
    }


def _substitute(value: Any, pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(value, dict):
        return {pattern.sub(replace, key): _substitute(item, pattern, replace) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, pattern, replace) for item in value]
    return pattern.sub(replace, value) if isinstance(value, str) else value


_GROUP = "argoproj.io"
WORKFLOW_KINDS = frozenset(
    (_GROUP, kind) for kind in ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow")
)
CONTROLLER = build_service_account("argo", "argo")  # As Argo's own manifests install it.

_POD_FIELDS = ("container", "script", "containerSet", "resource", "data")
_MERGED_BY_NAME = ("containers", "initContainers", "sidecars", "templates", "parameters")
_EXECUTOR = "argoexec"


class Made(NamedTuple):
    """An object that a template makes, with the placeholders that the files do not fill in."""

    template: str
    object: Json | None = None
    user: User | None = None
    obstacle: str = ""  # Why there is no object.


class _Parameter(Model, frozen=True):
    name: str = ""
    value: Any = None
    default: Any = None
    value_from: Any = None


class _Parameters(Model, frozen=True):
    parameters: tuple[_Parameter, ...] = ()

    def read(self, prefix: str) -> dict[str, str]:
        texts = {}
        for each in self.parameters:
            value = each.default if each.value is None else each.value
            if each.value_from is not None:
                texts[prefix + each.name] = "{{" + prefix + each.name + "}}"
            elif value is not None:
                texts[prefix + each.name] = value if isinstance(value, str) else json.dumps(value)
        return texts


class _Reference(Model, frozen=True):
    name: str = ""
    template: str = ""
    cluster_scope: bool = False


class _Call(Model, frozen=True):
    """A step, a task or a hook."""

    name: str = ""
    template: str = ""
    template_ref: _Reference | None = None
    inline: Json | None = None
    arguments: _Parameters = field(default_factory=_Parameters)
    hooks: dict[str, "_Call"] = {}


class _Dag(Model, frozen=True):
    tasks: tuple[_Call, ...] = ()


class _Action(Model, frozen=True):
    action: str = ""
    manifest: str = ""
    set_owner_reference: bool = False


class _ContainerSet(Model, frozen=True):
    containers: tuple[Json, ...] = ()


class _PodFields(Model, frozen=True):
    """What both a workflow and a template can say of a pod."""

    node_selector: Json = {}
    affinity: Json = {}
    tolerations: tuple[Json, ...] = ()
    service_account_name: str = ""
    pod_spec_patch: str = ""


class _ArgoTemplate(_PodFields, frozen=True):
    name: str = ""
    metadata: Meta = field(default_factory=Meta)
    inputs: _Parameters = field(default_factory=_Parameters)
    priority_class_name: str = ""
    container: Json | None = None
    script: Json | None = None
    container_set: _ContainerSet | None = None
    resource: _Action | None = None
    init_containers: tuple[Json, ...] = ()
    sidecars: tuple[Json, ...] = ()
    steps: tuple[tuple[_Call, ...], ...] = ()
    dag: _Dag = field(default_factory=_Dag)

    def list_calls(self) -> list[_Call]:
        calls = [*(step for group in self.steps for step in group), *self.dag.tasks]
        return [each for call in calls for each in (call, *call.hooks.values())]


class _WorkflowSpec(_PodFields, frozen=True):
    entrypoint: str = ""
    arguments: _Parameters = field(default_factory=_Parameters)
    templates: tuple[_ArgoTemplate, ...] = ()
    template_defaults: _ArgoTemplate | None = None
    pod_metadata: Meta = field(default_factory=Meta)
    pod_priority_class_name: str = ""
    workflow_template_ref: _Reference | None = None
    hooks: dict[str, _Call] = {}


class Workflow:
    """One run of a manifest. `library` may hold the WorkflowTemplates that it refers to."""

    def __init__(self, manifest: Manifest, meta: Meta, library: Sequence[Manifest]) -> None:
        self._manifest, self._namespace, self._library = manifest, meta.namespace, library
        self._raw = _read_spec(manifest)
        self._lacking = reference = convert(self._raw, _WorkflowSpec).workflow_template_ref
        if reference and (base := self._find(reference)) is not None:
            self._raw, self._lacking = _merge(base, self._raw), None
        self._spec = convert(self._raw, _WorkflowSpec)
        is_named = manifest.kind == "Workflow" and meta.name
        self._name = meta.name if is_named else f"{meta.name + '-' if meta.name else meta.generate_name}xxxxx"
        self._owner = build_owner(f"{_GROUP}/v1alpha1", "Workflow", self._name)
        self._known = {"workflow.name": self._name, "workflow.namespace": meta.namespace}
        self._known |= fill_in(self._spec.arguments.read("workflow.parameters."), self._known)

    def list_made(self) -> list[Made]:
        """Return what each template makes, once for each way in which it is called."""
        if self._lacking:
            return [Made("", obstacle=_describe_lack(self._lacking))]
        spec, templates = self._spec, self._raw.get("templates", [])
        calls = [(_Call(template=spec.entrypoint, arguments=spec.arguments), _ArgoTemplate())]
        calls += [(hook, _ArgoTemplate()) for hook in spec.hooks.values()]
        calls += [(call, caller) for caller in spec.templates for call in caller.list_calls()]
        called = {call.template for call, _ in calls}
        # An exit handler, or a template that is there for other workflows to use.
        calls += [(_Call(template=x.name), _ArgoTemplate()) for x in spec.templates if x.name not in called]
        made: list[Made] = []
        for call, caller in calls:
            made += (each for each in self._follow(call, caller, templates) if each not in made)
        return made

    def _find(self, reference: _Reference) -> Json | None:
        kind = "ClusterWorkflowTemplate" if reference.cluster_scope else "WorkflowTemplate"
        wanted = (_GROUP, kind, reference.name)
        return next((_read_spec(x) for x in self._library if (x.group, x.kind, x.name) == wanted), None)

    def _follow(self, call: _Call, caller: _ArgoTemplate, templates: list[Json]) -> Iterator[Made]:
        name = call.template or call.name
        if reference := call.template_ref:
            name, templates = reference.template, (self._find(reference) or {}).get("templates", [])
        raw = call.inline or next((each for each in templates if each.get("name") == name), None)
        if raw is None:
            if reference:
                yield Made(name, obstacle=_describe_lack(reference))
        elif sort := next((each for each in _POD_FIELDS if each in raw), None):
            yield from self._make(name, sort, raw, call, caller)
        elif (reference or call.inline) and ("steps" in raw or "dag" in raw):
            yield Made(name, obstacle="the steps of an inline or borrowed template are not followed")

    def _make(self, name: str, sort: str, raw: Json, call: _Call, caller: _ArgoTemplate) -> Iterator[Made]:
        defaults = self._raw.get("templateDefaults", {})
        raw = _merge({key: defaults[key] for key in defaults if key == sort or key not in _POD_FIELDS}, raw)
        where = f"{self._manifest.document.name}, in template {quote(name)}"
        inputs = _check(raw, self._manifest, where).inputs.read("inputs.parameters.")
        # The caller's own inputs are not followed, and so stay placeholders.
        given = fill_in(inputs | call.arguments.read("inputs.parameters."), self._known)
        known = self._known | {key: text for key, text in given.items() if not is_open(text)}
        template = convert(fill_in(raw, known), _ArgoTemplate)

        try:
            yield Made(name, self._make_pod(template, caller, known, where), CONTROLLER)
        except _OpenTextError:
            yield Made(name, obstacle="its podSpecPatch is known only when it runs")
        if (resource := template.resource) and resource.action in ("create", "apply"):
            account = template.service_account_name or self._spec.service_account_name or "default"
            try:
                made = _read_map(resource.manifest, f"{where}, in its manifest")
            except _OpenTextError:
                made = {}
            if not made:
                yield Made(name, obstacle="its manifest is known only when it runs")
                return
            if resource.set_owner_reference:
                made = _merge(made, {"metadata": {"ownerReferences": [self._owner]}})
            yield Made(name, made, build_service_account(self._namespace, account))

    def _make_pod(
        self, template: _ArgoTemplate, caller: _ArgoTemplate, known: dict[str, str], where: str
    ) -> Json:
        spec = self._spec
        metadata = {
            "generateName": f"{self._name}-",
            "ownerReferences": [self._owner],
            "labels": {"workflows.argoproj.io/workflow": self._name}
            | spec.pod_metadata.labels
            | template.metadata.labels,
            "annotations": spec.pod_metadata.annotations | template.metadata.annotations,
        }
        main = template.container or template.script or {"image": _EXECUTOR}
        main = main | {"command": [_EXECUTOR, "resource"]} if template.resource else main
        mains = template.container_set.containers if template.container_set else [main | {"name": "main"}]
        wait = [] if template.resource else [{"name": "wait", "image": _EXECUTOR}]
        pod = {
            "restartPolicy": "Never",
            "initContainers": [{"name": "init", "image": _EXECUTOR}, *template.init_containers],
            "containers": [*wait, *mains, *template.sidecars],
            # The nearest that has any wins whole.
            "nodeSelector": template.node_selector or caller.node_selector or spec.node_selector,
            "affinity": template.affinity or caller.affinity or spec.affinity,
            "tolerations": list(template.tolerations or caller.tolerations or spec.tolerations),
            "priorityClassName": template.priority_class_name or spec.pod_priority_class_name,
            "serviceAccountName": template.service_account_name or spec.service_account_name,
        }
        patches = (
            _read_map(text, f"{where}, in a podSpecPatch")
            for text in (fill_in(spec.pod_spec_patch, known), template.pod_spec_patch)
        )
        patched = reduce(_merge, patches, {key: value for key, value in pod.items() if value})
        made: Json = fill_in(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": patched}, known
        )
        return made


class _OpenTextError(Exception):
    """Placeholders stand for so much of a text that it cannot be read."""


def _read_spec(manifest: Manifest) -> Json:
    path = ("spec", "workflowSpec") if manifest.kind == "CronWorkflow" else ("spec",)
    spec: Any = drop_nulls(manifest.value)
    for step in path:
        if not isinstance(spec := spec.get(step), dict):
            raise manifest.blame(path, f"is missing; a {manifest.kind} needs it")
    manifest.convert(_WorkflowSpec, path)
    return dict(spec)


def _check(template: Json, manifest: Manifest, where: str) -> _ArgoTemplate:
    return Manifest(template, Document(where, template, manifest.document.line)).convert(_ArgoTemplate)


def _read_map(text: str, where: str) -> Json:
    try:
        if isinstance(value := read_text(text, where) or {}, dict):
            return value
        raise InputError(where, f"expected a map, found {quote(value)}")
    except InputError:
        if is_open(text):
            raise _OpenTextError from None
        raise


def _describe_lack(reference: _Reference) -> str:
    return f"it uses the WorkflowTemplate {quote(reference.name)}; add that to the files"


def _merge(base: Any, patch: Any, key: str = "") -> Any:
    """A strategic merge, for the fields that a decision reads."""
    if isinstance(base, dict) and isinstance(patch, dict):
        merged = base | {name: _merge(base.get(name), item, name) for name, item in patch.items()}
        return {name: item for name, item in merged.items() if item is not None}
    if key in _MERGED_BY_NAME and isinstance(base, list) and isinstance(patch, list):
        named: dict[str, Any] = {}
        for item in (*base, *patch):
            name = str(item.get("name") if isinstance(item, dict) else item)
            named[name] = _merge(named.get(name), item)
        return list(named.values())
    return patch
