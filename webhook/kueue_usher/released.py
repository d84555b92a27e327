"""Import paths of earlier releases whose modules have moved. Our own code uses none of them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# The old path gives the very module that is now at the new one.
MOVED = {
    "kueue_usher.certs.issue": "kueue_usher_certs.issue",
    "kueue_usher.certs.keeper": "kueue_usher_certs.keeper",
    "kueue_usher.certs.rotation": "kueue_usher_certs.rotation",
    "kueue_usher.certs.secret": "kueue_usher_certs.secret",
    "kueue_usher.certs.serving": "kueue_usher_certs.serving",
    "kueue_usher.certs.settings": "kueue_usher_certs.settings",
    "kueue_usher.certs.store": "kueue_usher_certs.store",
    "kueue_usher.certs.trust": "kueue_usher_certs.trust",
    "kueue_usher.cluster.charted": "kueue_usher.offline.charted",
    "kueue_usher.cluster.events": "kueue_usher.controllers.events",
    "kueue_usher.cluster.files": "kueue_usher.offline.files",
    "kueue_usher.cluster.manifests": "kueue_usher.offline.manifests",
    "kueue_usher.cluster.throttle": "kueue_usher.kube.throttle",
}
# For a module that was split up, where each name that it offered is now.
SPLIT: dict[str, dict[str, str]] = {
    "kueue_usher.decision.model": {"Reason": "kueue_usher.decision.report:ProblemReason"},
    "kueue_usher.doctor.models": {
        "ClientConfig": "kueue_usher.objects.webhooks:WebhookClientConfig",
        "Node": "kueue_usher.released:build_doctors_node",
        "NodeStatus": "kueue_usher.objects.nodes:NodeStatus",
        "Pod": "kueue_usher.doctor.objects:Pod",
        "PodSpec": "kueue_usher.released:build_doctors_pod_spec",
        "PodStatus": "kueue_usher.doctor.objects:PodStatus",
        "ServiceRef": "kueue_usher.objects.webhooks:ServiceRef",
        "Webhook": "kueue_usher.objects.webhooks:MutatingWebhook",
        "WebhookConfiguration": "kueue_usher.objects.webhooks:MutatingWebhookConfiguration",
    },
}


# `doctor` had models of its own, with fewer fields than the shared ones, and so in another order.
def build_doctors_node(metadata: Any = None, status: Any = None) -> Any:
    given = {name: each for name, each in (("metadata", metadata), ("status", status)) if each}
    return resolve_name("kueue_usher.objects.nodes:Node")(**given)


def build_doctors_pod_spec(containers: Any = (), scheduling_gates: Any = ()) -> Any:
    return resolve_name("kueue_usher.objects.pods:PodSpec")(containers, scheduling_gates=scheduling_gates)


class _Importer:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED or name in SPLIT else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (name := module.__name__) in MOVED:
            sys.modules[name] = import_module(MOVED[name])
        else:
            vars(module).update({old: resolve_name(new) for old, new in SPLIT[name].items()})


def install() -> None:
    sys.meta_path.insert(0, _Importer())
