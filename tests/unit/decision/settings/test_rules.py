"""Which workloads a rule matches."""

import pytest

from kueue_usher import keys
from tests.harness.manifests import GKE, job, owned_by, pod, sky_pod
from tests.harness.offline import Offline, namespace

METAFLOW = {"metaflow/flow_name": "Train[1]"}
ARGO = {"workflows.argoproj.io/workflow": "w"}
H100 = {GKE: "nvidia-h100-80gb"}
ROLLOUT = owned_by("apps/v1", "ReplicaSet")

CASES = {
    "namespace glob": ({"namespaces": ["x", "t*m"]}, job(), True),
    "namespace is whole": ({"namespaces": "tea"}, job(), False),
    "namespace label": ({"namespaceLabels": {"tier": ["gold", "silver"]}}, job(), True),
    "namespace label absent": ({"namespaceLabels": {"team": "*"}}, job(), False),
    "namespace label is whole": ({"namespaceLabels": {"tier": "gol"}}, job(), False),
    "kind": ({"kinds": ["Job"]}, job(), True),
    "other kind": ({"kinds": "JobSet"}, job(), False),
    "a Deployment's pod": ({"kinds": "Deployment"}, pod(owners=ROLLOUT), True),
    "metaflow": ({"submitters": "metaflow"}, job(annotations=METAFLOW), True),
    "argo": ({"submitters": "argo"}, pod(labels=ARGO), True),
    "metaflow on argo is both": ({"submitters": "argo"}, pod(labels=ARGO, annotations=METAFLOW), True),
    "flyte 1": ({"submitters": "flyte"}, pod(labels={"execution-id": "e", "node-id": "n"}), True),
    "flyte 2.0.40": ({"submitters": "flyte"}, pod(labels={"flyte.org/run": "r8a1"}), True),
    "flyte 2": ({"submitters": "flyte"}, pod(labels={"flyte.org/managed": "true"}), True),
    "skypilot": ({"submitters": "skypilot"}, sky_pod("dev"), True),
    "other": ({"submitters": "other"}, job(), True),
    "not other": ({"submitters": "other"}, pod(labels=ARGO), False),
    "user": ({"users": "*@example.com"}, job(), True),
    "other user": ({"users": "root"}, job(), False),
    "group": ({"groups": ["ml"]}, job(), True),
    "other group": ({"groups": ["ops"]}, job(), False),
    "group is whole": ({"groups": ["mls", "m"]}, job(), False),
    "label": ({"labels": {"domain": "prod*"}}, job(labels={"domain": "production"}), True),
    "template label": ({"labels": {"domain": "prod"}}, job(pod_labels={"domain": "prod"}), True),
    "every label": ({"labels": {"a": "1", "b": "2"}}, job(labels={"a": "1"}), False),
    "label glob is whole": ({"labels": {"team": "vision-*"}}, job(labels={"team": "vision"}), False),
    "annotation is whole": ({"annotations": {"use": "test"}}, job(annotations={"use": "testing"}), False),
    "only * is special": ({"annotations": METAFLOW}, job(annotations=METAFLOW), True),
    "accelerator by alias": ({"accelerators": "hopper"}, job(gpus=1, nodeSelector=H100), True),
    "accelerator glob": ({"accelerators": "h*"}, job(gpus=1, nodeSelector=H100), True),
    "any accelerator": ({"accelerators": "*"}, job(gpus=1), True),
    "untyped is not a type": ({"accelerators": "H100"}, job(gpus=1), False),
    "other accelerator": ({"accelerators": "T4"}, job(gpus=1, nodeSelector=H100), False),
    "no accelerator": ({"accelerators": "*"}, job(), False),
    "every field": ({"kinds": "Job", "users": "root"}, job(), False),
}


@pytest.mark.parametrize(("match", "manifest", "expected"), CASES.values(), ids=CASES)
def test_a_rule_matches(match, manifest, expected):
    policy = {
        "defaults": {"queue": "main"},
        "rules": [{"name": "r", "match": match, "enabled": True, "queue": "other"}],
        "accelerators": {
            "H100": {"aliases": ["hopper"], "nodeLabels": H100},
            "T4": {"nodeLabels": {GKE: "t4"}},
        },
    }
    usher = Offline(policy, [namespace(labels={"tier": "gold"})])
    result = usher.create(manifest, user="dev@example.com", groups=["staff", "ml"])
    assert result.labels[keys.QUEUE_LABEL] == ("other" if expected else "main")
    assert result.record["from"]["queue"] == ("rule r" if expected else "defaults")


def test_each_setting_comes_from_the_first_rule_that_has_it():
    rules = [{"match": {"labels": {"flow": f"f{i}"}}, "queue": "other"} for i in range(200)]
    rules += [{"priority": "high", "queue": "main"}, {"priority": "low"}]
    result = Offline({"rules": rules}).create(job(labels={"flow": "f150"}))
    assert result.record["from"] == {"queue": "rule 151", "priority": "rule 201"}
