"""Objects that are valid JSON but absurd, whether in their size or in their shape."""

import copy
import gc
import json
import random
import tracemalloc

import pytest

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.admission.review import read_request, write_response
from kueue_usher.policy import settings
from tests.harness import manifests
from tests.harness.offline import Offline, build_review

MANY = range(20_000)
H100 = {manifests.GKE: "nvidia-h100-80gb"}
POLICY = {
    "defaults": {"queue": "main", "priority": "low", "maxRunTime": "1h"},
    "rules": [{"match": {"labels": {"team": "a*"}, "users": ["d*"]}, "priority": "high"}],
    "replaceLabels": ["skypilot.co/accelerator"],
    "accelerators": {"H100": {"nodeLabels": H100, "tolerations": [{"key": "gpu", "operator": "Exists"}]}},
}


@pytest.fixture(scope="module")
def usher():
    return Offline(POLICY, manifests.sky_services("sky", 2))


TOO_LARGE = {
    "tolerations": lambda: manifests.pod(tolerations=[{"key": f"k{n}"} for n in MANY]),
    "gates": lambda: manifests.job(schedulingGates=[{"name": f"g{n}"} for n in MANY]),
    "selectors": lambda: manifests.job(nodeSelector={f"k{n}": "v" for n in MANY}),
    "terms": lambda: manifests.job(affinity=manifests.require(*({"k": f"v{n}"} for n in MANY))),
    "terms times selectors": lambda: manifests.job(
        affinity=manifests.require(*[H100] * 400), nodeSelector={f"k{n}": "v" for n in range(400)}
    ),
    "values": lambda: manifests.job(affinity=manifests.require({"k": [f"v{n}" for n in MANY]})),
    "containers": lambda: manifests.job(initContainers=[{"name": f"c{n}"} for n in MANY]),
    "resources": lambda: manifests.job(requests={f"r{n}": "1" for n in MANY}),
    "pod sets": lambda: manifests.jobset(roles={f"r{n}": (1, manifests.template()) for n in range(5000)}),
}


@pytest.mark.slow
@pytest.mark.parametrize("what", TOO_LARGE)
def test_far_too_many_are_refused_with_the_limit(usher, what):
    manifest = TOO_LARGE[what]()
    for result in (usher.create(manifest), usher.update(manifest, manifest)):
        assert not result.allowed
        assert "use at most" in result.message


def test_a_large_but_real_object_is_labelled(usher):
    hosts = manifests.require({"kubernetes.io/hostname": [f"node-{n}" for n in range(250)]})
    template = manifests.template(gpus=8, affinity=hosts, tolerations=[{"key": f"k{n}"} for n in range(50)])
    result = usher.create(manifests.jobset(roles={f"r{n}": (1, template) for n in range(18)}))
    assert result.labels[keys.QUEUE_LABEL] == "main"


def test_of_many_unknown_keys_only_a_few_are_explained(usher, monkeypatch):
    asked = []
    monkeypatch.setattr(settings, "suggest", lambda key, *_, **__: asked.append(key) or "")
    labels = {f"{keys.PREFIX}k{n}": "v" for n in MANY}
    result = usher.create(manifests.job(labels=labels, pod_labels=labels))
    assert result.labels[keys.QUEUE_LABEL] == "main"
    assert 0 < len(asked) <= 20


def test_a_forged_record_of_many_tolerations_restores_only_what_was_there(usher):
    tolerations = [{"key": f"k{n}"} for n in MANY]
    record = json.dumps({"v": 1, "pods": {"pod": {"tolerations": tolerations}}})
    old = manifests.pod(annotations={keys.DECISION_ANNOTATION: record}, tolerations=tolerations[-1900:])
    assert usher.update(old, manifests.pod()).object["spec"]["tolerations"] == tolerations[-1900:]


def rename_role(text):
    job = manifests.kubeflow_job("TFJob", gpus=1)
    roles = job["spec"]["tfReplicaSpecs"]
    roles[text] = roles.pop("Worker")
    return job


LONG_TEXTS = {
    "a quantity": lambda text: manifests.pod(cpu="1" + " " * len(text)),
    "a role": rename_role,
    "a resource": lambda text: manifests.job(requests={text: "1"}),
    "a selector": lambda text: manifests.job(gpus=1, nodeSelector={manifests.GKE: text}),
    "a toleration": lambda text: manifests.job(gpus=1, tolerations=[{"key": text}]),
    "a label": lambda text: manifests.job(labels={"team": text}),
    "settings": lambda text: manifests.job(annotations=manifests.ours(accelerator=text, topology=text)),
}


@pytest.mark.slow
@pytest.mark.parametrize("what", LONG_TEXTS)
def test_no_cache_keeps_a_users_long_text(usher, what):
    usher.create(LONG_TEXTS[what]("warm"))
    tracemalloc.start()
    try:
        for n in range(20):
            usher.create(LONG_TEXTS[what]("a" * (100_000 + n)))
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < 500_000


ODD = [
    None,
    "",
    " ",
    "x",
    "-1",
    "1e99",
    "~/",
    "\n\x00é",
    "true",
    "H100",
    "sky",
    True,
    0,
    -1,
    1.5,
    2**70,
    [],
    {},
]
ODD += [[None], [{}], {"a": None}, {"a": "b"}]
SETTINGS = (
    "queue",
    "priority",
    "max-run-time",
    "accelerator",
    "topology",
    "group",
    "group-size",
    "placement",
)
KEYS = [keys.PREFIX + name for name in (*SETTINGS, "enabled", "on-problem", "remote-queue")]
KEYS += [keys.QUEUE_LABEL, keys.GROUP_LABEL, keys.GROUP_COUNT_ANNOTATION, keys.DECISION_ANNOTATION]
KEYS += ["metadata", "labels", "annotations", "nodeSelector", "tolerations", "affinity", "spec", "suspend"]


def list_seeds(usher):
    notes = {"labels": {"team": "a"}, "annotations": manifests.ours(on_problem="warn")}
    placements = (
        {"tolerations": [{"key": "own", "operator": "Exists"}], "pod_annotations": {"a": "b"}},
        {"nodeSelector": {"skypilot.co/accelerator": "h100"}},
        {"affinity": manifests.require({"skypilot.co/accelerator": ["h100"], "zone": "a"})},
    )
    builders = [*manifests.BUILDERS.values(), lambda **given: manifests.sky_pod("sky", 1, **given)]
    originals = [build(gpus=1, **notes, **each) for build in builders for each in placements]
    originals = json.loads(json.dumps(originals))  # Templates must not share their parts.
    updates = [build_review(each, usher.create(each).object) for each in originals]
    return [json.dumps(each) for each in (*map(build_review, originals), *updates)]


def list_places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from list_places(value[key])


def mutate(review, chance):
    places = list(list_places(review["request"]))
    for parent, key in chance.sample(places, chance.randint(1, 3)):
        donor, field = chance.choice(places)
        value = copy.deepcopy(chance.choice([*ODD, None, None, donor[field]]))
        if isinstance(parent, dict) and chance.random() < 0.4:
            key = chance.choice(KEYS)
        parent[key] = value


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
async def test_no_mutated_review_finds_a_bug_or_a_patch_that_does_not_apply(usher, seed):
    chance, seeds, patched = random.Random(seed), list_seeds(usher), 0
    for _ in range(1000):
        review = json.loads(chance.choice(seeds))
        mutate(review, chance)
        try:
            request = read_request(json.dumps(review).encode())
        except ValueError:
            continue
        answer = await usher.reviewer.review(request)
        assert b"internal error" not in write_response(answer.response), json.dumps(review)
        if answer.response.patch:
            apply_patch(review["request"]["object"], answer.response.patch)
            patched += 1
    assert patched > 200
