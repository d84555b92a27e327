"""Which context and namespace kubectl would use."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from kueue_usher.documents import InputError, read_document
from kueue_usher.objects.meta import Model, convert
from kueue_usher.text import list_names, quote, suggest

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Target(NamedTuple):
    context: str | None  # None in a pod, which uses its service account.
    namespace: str


class _Details(Model, frozen=True):
    namespace: str = ""


class _Context(Model, frozen=True):
    name: str
    context: _Details = msgspec.field(default_factory=_Details)


class _Config(Model, rename="kebab", frozen=True):
    current_context: str = ""
    contexts: tuple[_Context, ...] = ()


def find_target(kubeconfig: str | None, context: str | None) -> Target:
    """Of several files, the first that has a setting wins. Our client library would let the last win."""
    given = kubeconfig or os.environ.get("KUBECONFIG")
    if not given and not context and "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists():
        return Target(None, _POD_NAMESPACE.read_text().strip())
    name = given or "~/.kube/config"
    paths = [Path(each).expanduser() for each in name.split(os.pathsep) if each]
    configs = [_read_config(path) for path in paths if path.exists()]
    if not configs:
        raise InputError(name, "no such kubeconfig; name one with --kubeconfig or KUBECONFIG")
    contexts = {each.name: each.context for config in reversed(configs) for each in config.contexts}
    context = context or next((config.current_context for config in configs if config.current_context), "")
    if context not in contexts:
        cause = (
            f"no context {quote(context)}{suggest(context, contexts)}" if context else "no current context"
        )
        raise InputError(name, f"{cause}; choose with --context from: {list_names(contexts)}")
    return Target(context, contexts[context].namespace or "default")


def _read_config(path: Path) -> _Config:
    try:
        return convert(read_document(path.read_bytes(), str(path)) or {}, _Config)
    except OSError as error:
        raise InputError(str(path), f"cannot read it: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise InputError(str(path), f"not a kubeconfig: {error}") from None
