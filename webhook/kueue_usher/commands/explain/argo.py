"""The pods that Argo would make of a workflow, and the objects that its resource templates would create."""

import json
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from msgspec import field

from kueue_usher.api.meta import Json, Meta, Model, convert
from kueue_usher.cluster.manifests import Manifest, list_manifests
from kueue_usher.commands.explain.placeholders import (
    fill_in,
    is_key,
    is_open,
    leave_out,
    list_open,
    read_text,
)
from kueue_usher.commands.explain.subjects import (
    Kinds,
    Subject,
    build_owner,
    build_service_account,
    find_subject,
    read_meta,
)
from kueue_usher.decision.case import User
from kueue_usher.documents import Document, InputError
from kueue_usher.text import quote

_GROUP = "argoproj.io"
WORKFLOW_KINDS = frozenset(
    (_GROUP, kind) for kind in ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow")
)
CONTROLLER = build_service_account("argo", "argo")  # As Argo's own manifests install it.

_POD_FIELDS = ("container", "script", "containerSet", "resource", "data")
_MERGED_BY_NAME = ("containers", "initContainers", "sidecars", "templates", "parameters")
_EXECUTOR = "argoexec"
_INPUT = "inputs.parameters."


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

    def __init__(self, manifest: Manifest, namespace: str, library: Sequence[Manifest], kinds: Kinds) -> None:
        meta = read_meta(manifest, namespace)
        self._document, self._library, self._kinds = manifest.document, library, kinds
        self._whole = Subject(manifest.kind, meta.name or meta.generate_name, meta.namespace, manifest.value)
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

    def list_subjects(self) -> list[Subject]:
        """Return what each template makes, once for each way in which it is called."""
        if self._lacking:
            return [self._whole._replace(obstacle=_describe_lack(self._lacking))]
        spec = self._spec
        calls = [(_Call(template=spec.entrypoint, arguments=spec.arguments), _ArgoTemplate())]
        calls += [(hook, _ArgoTemplate()) for hook in spec.hooks.values()]
        calls += [(call, caller) for caller in spec.templates for call in caller.list_calls()]
        called = {call.template for call, _ in calls}
        # An exit handler, or a template that is there for other workflows to use.
        calls += [(_Call(template=x.name), _ArgoTemplate()) for x in spec.templates if x.name not in called]
        made: list[Subject] = []
        for call, caller in calls:
            made += (each for each in self._follow(call, caller) if each not in made)
        return made

    def _find(self, reference: _Reference) -> Json | None:
        kind = "ClusterWorkflowTemplate" if reference.cluster_scope else "WorkflowTemplate"
        wanted = (_GROUP, kind, reference.name)
        return next((_read_spec(x) for x in self._library if (x.group, x.kind, x.name) == wanted), None)

    def _follow(self, call: _Call, caller: _ArgoTemplate) -> Iterator[Subject]:
        name, source = call.template or call.name, self._raw
        if reference := call.template_ref:
            name, source = reference.template, self._find(reference) or {}
        raw = call.inline or next((it for it in source.get("templates", ()) if it.get("name") == name), {})
        step = self._whole._replace(template=name)
        if sort := next((each for each in _POD_FIELDS if each in raw), None):
            defaults = self._raw.get("templateDefaults", {})
            kept = {key: defaults[key] for key in defaults if key == sort or key not in _POD_FIELDS}
            yield from self._make(step, _merge(kept, raw), call, caller)
        elif reference and not raw:
            yield step._replace(obstacle=_describe_lack(reference))
        elif (reference or call.inline) and ("steps" in raw or "dag" in raw):
            yield step._replace(obstacle="the steps of an inline or borrowed template are not followed")

    def _make(self, step: Subject, raw: Json, call: _Call, caller: _ArgoTemplate) -> Iterator[Subject]:
        where = f"{self._document.name}, in template {quote(step.template)}"
        inputs = Manifest(raw, Document(where, raw, self._document.line)).convert(_ArgoTemplate).inputs
        # The caller's own inputs are not followed, and so stay placeholders.
        given = fill_in(inputs.read(_INPUT) | call.arguments.read(_INPUT), self._known)
        known = self._known | {key: text for key, text in given.items() if not is_open(text)}
        template = convert(fill_in(raw, known), _ArgoTemplate)
        texts = fill_in(self._spec.pod_spec_patch, known), template.pod_spec_patch
        patches = [_read_map(text, f"{where}, in a podSpecPatch") for text in texts]
        if None in patches:
            yield step._replace(obstacle="its podSpecPatch is known only when it runs")
        else:
            pod = fill_in(self._make_pod(template, caller, patches), known)
            yield from self._place(step, pod, CONTROLLER, where)
        if (resource := template.resource) and resource.action in ("create", "apply"):
            if not (made := _read_map(resource.manifest, f"{where}, in its manifest")):
                yield step._replace(obstacle="its manifest is known only when it runs")
                return
            if resource.set_owner_reference:
                made = _merge(made, {"metadata": {"ownerReferences": [self._owner]}})
            account = template.service_account_name or self._spec.service_account_name or "default"
            yield from self._place(step, made, build_service_account(step.namespace, account), where)

    def _place(self, step: Subject, made: Json, user: User, where: str) -> Iterator[Subject]:
        """Yield what has pods in an object that a step makes, without the fields that are still open."""
        left_out = tuple(list_open(made))
        document = Document(where, leave_out(made, frozenset(left_out)), self._document.line)

        def adopt(found: Subject) -> Subject:
            named = found._replace(title=step.title, name=step.name, template=step.template)
            creator, server = found.user if found.user.username else user, found.server
            return named._replace(user=creator, left_out=left_out, server=server and adopt(server))

        try:
            for manifest in list_manifests([document]):
                if (manifest.group, manifest.kind) in WORKFLOW_KINDS:
                    reason = "a workflow within a workflow is not followed; give it as a file"
                    yield step._replace(object=manifest.value, obstacle=reason)
                elif found := find_subject(manifest, step.namespace, self._kinds):
                    yield adopt(found)
        except InputError:
            if all(map(is_key, left_out)):
                raise
            yield step._replace(obstacle="too much of it is known only when it runs")

    def _make_pod(self, template: _ArgoTemplate, caller: _ArgoTemplate, patches: list[Json | None]) -> Json:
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
        patched = reduce(_merge, patches, {key: value for key, value in pod.items() if value})
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": patched}


def _read_spec(manifest: Manifest) -> Json:
    path = ("spec", "workflowSpec") if manifest.kind == "CronWorkflow" else ("spec",)
    return manifest.read_part(path, _WorkflowSpec)


def _read_map(text: str, where: str) -> Json | None:
    """Return None if placeholders stand for so much of the text that it cannot be read."""
    try:
        if isinstance(value := read_text(text, where) or {}, dict):
            return value
        raise InputError(where, f"expected a map, found {quote(value)}")
    except InputError:
        if is_open(text):
            return None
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
