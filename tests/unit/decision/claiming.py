"""Workloads with claims on devices, for our decision and for the real Kueue's."""

import json
import random

from tests.harness import manifests, queues
from tests.harness.kueue import FRAMEWORKS
from tests.harness.manifests import GPU, job, jobset, pod
from tests.harness.offline import Offline
from tests.harness.recording import Recording

H100, MIG, NIC, UNMAPPED = (f"{name}.example.com" for name in ("h100", "mig", "nic", "unmapped"))
NICS, CREDITS = "example.com/nic", "example.com/credits"
# The exclusion and the transformation would change every count below, if they applied to claims.
CONFIG = {
    "resources": {
        "deviceClassMappings": [
            {"name": GPU, "deviceClassNames": [H100, MIG]},
            {"name": NICS, "deviceClassNames": [NIC]},
        ],
        "excludeResourcePrefixes": [NICS],
        "transformations": [{"input": GPU, "strategy": "Retain", "outputs": {CREDITS: "2"}}],
    }
}
QUEUES = [
    queues.flavor(),
    queues.cluster_queue(flavors={"plain": {GPU: "5000", NICS: "5000", CREDITS: "5000"}}),
]


def ask(device_class=H100, **fields):
    return {"exactly": {"deviceClassName": device_class, **fields}}


def claim_template(name, *requests, version="v1"):
    devices = {"requests": [{"name": f"r{index}", **each} for index, each in enumerate(requests)]}
    return {
        "apiVersion": f"resource.k8s.io/{version}",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name},
        "spec": {"spec": {"devices": devices}},
    }


def claiming(*templates):
    """Keywords for a builder of `manifests`."""
    claims = [
        {"name": f"c{index}", "resourceClaimTemplateName": each} for index, each in enumerate(templates)
    ]
    return {"resourceClaims": claims}


def kueue_config(config):
    text = json.dumps({"integrations": {"frameworks": FRAMEWORKS}} | config)
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kueue-manager-config"},
        "data": {"controller_manager_config.yaml": text},
    }


DIRECT = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "my-gpu"}]}
COUNTABLE = {
    "one": [ask()],
    "four": [ask(count=4)],
    "two-classes": [ask(count=2), ask(MIG, count=3)],
    "with-nic": [ask(allocationMode="ExactCount", count=2), ask(NIC)],
    "nics": [ask(NIC, count=2)],
    "empty": [],
}
INADMISSIBLE = {
    "all": [ask(allocationMode="All")],
    "first": [ask(), {"firstAvailable": [{"name": "large", "deviceClassName": H100}]}],
    "admin": [ask(adminAccess=True)],
    "unmapped": [ask(), ask(UNMAPPED)],
}
TEMPLATES = [claim_template(name, *each) for name, each in (COUNTABLE | INADMISSIBLE).items()]


def list_workloads():
    draw = random.Random(13)

    def draw_pods():
        return claiming(*draw.choices([*COUNTABLE], k=draw.randint(1, 3))) | {"gpus": draw.choice([0, 0, 2])}

    for index in range(8):
        yield job(f"job-{index}", count=draw.randint(1, 4), **draw_pods())
        yield pod(f"pod-{index}", **draw_pods())
    for index in range(4):
        roles = {role: (draw.randint(1, 3), manifests.template(**draw_pods())) for role in ("a", "b")}
        yield jobset(f"set-{index}", roles=roles)
    yield from (job(name, **claiming("one", name)) for name in INADMISSIBLE)
    yield pod("direct-claim", **DIRECT)
    yield jobset(
        "idle-direct", roles={"a": (1, manifests.template()), "b": (0, manifests.template(**DIRECT))}
    )


WORKLOADS = {each["metadata"]["name"]: each for each in list_workloads()}
# A verdict is "inadmissible", or else what each pod set was charged.
RECORDING = Recording("claims", {name: [each, TEMPLATES, CONFIG] for name, each in WORKLOADS.items()})


def build_usher(policy=None, config=CONFIG, objects=QUEUES, **values):
    given = [kueue_config(config)] if config is not None else []
    return Offline(policy, [*TEMPLATES, *given, *objects], **values)
