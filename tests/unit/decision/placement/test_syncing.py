"""Objects that Argo CD keeps in sync: their lists stay as written, and they still get the right flavor."""

import copy
import json

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import convert
from kueue_usher.api.pods import PodSpec, unfold_note
from tests.e2e.scheduling import list_templates
from tests.harness import queues
from tests.harness.manifests import jobset, lws, ours, require, server
from tests.unit.decision.placement.test_readmission import ADDED, offer
from tests.unit.decision.pools import KUEUE, NODES, TAINT, TYPE, make_usher

TRACKED = {keys.ARGO_CD_ANNOTATION: "app:apps/Deployment:team/run"}
DEDICATED = {"key": "dedicated", "operator": "Exists"}
LISTS = {"tolerations": [DEDICATED, TAINT], "affinity": require({TYPE: ["a3-highgpu-8g", "n2-standard-8"]})}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
OWN_PREFERENCE = {"weight": 5, "preference": {"matchExpressions": [{"key": "ssd", "operator": "Exists"}]}}


def deployment(annotations=TRACKED, **pods):
    return server("Deployment", labels=ours(pool="spot"), annotations=annotations, gpus=1, **LISTS | pods)


MANIFESTS = {
    "Deployment": lambda annotations: deployment(annotations),
    "no lists": lambda annotations: deployment(annotations, tolerations=[], affinity=None),
    "no accelerator": lambda annotations: server("StatefulSet", annotations=annotations, **LISTS),
    "JobSet": lambda annotations: jobset("run", ours(pool="spot"), annotations, gpus=1, **LISTS),
    "any accelerator": lambda annotations: lws(annotations=annotations, gpus=1, **LISTS),
}


def has_drifted(written, stored):
    """Argo CD overlooks a field that the manifest lacks, but not an item."""
    if isinstance(written, dict):
        return any(has_drifted(value, stored.get(key)) for key, value in written.items() if value)
    if isinstance(written, list):
        return len(written) != len(stored) or any(map(has_drifted, written, stored))
    return written != stored


def read_specs(manifest):
    return [unfold_note(convert(each["spec"], PodSpec)) for each in list_templates(manifest)]


@pytest.mark.parametrize("build", MANIFESTS.values(), ids=MANIFESTS)
def test_nothing_drifts_and_the_note_says_what_the_lists_would_have(build):
    usher = make_usher()
    # Through JSON, so that no two templates share a list.
    synced, plain = (usher.create(json.loads(json.dumps(build(each)))) for each in (TRACKED, {}))

    assert (has_drifted(build(TRACKED), synced.object), synced.warnings) == (False, [])
    for noted, listed in zip(read_specs(synced.object), read_specs(plain.object), strict=True):
        assert noted.terms == listed.terms
        assert {*noted.tolerations} ^ {*listed.tolerations} <= {
            convert({"tolerations": [TAINT]}, PodSpec).tolerations[0]
        }
    again = usher.create(synced.object)
    assert (list_templates(again.object), again.warnings) == (list_templates(synced.object), [])


@pytest.mark.parametrize(("flavor", "is_right"), [("spot", True), ("reserved", False), ("winter", False)])
def test_an_admission_is_held_to_the_note(flavor, is_right):
    assert (not offer(deployment(), ADDED, f"h100-{flavor}")) == is_right


def test_a_toleration_that_kueue_gives_the_pods_is_left_to_it():
    others = queues.flavor("of-another-queue") | {"spec": {"nodeLabels": {"other": "l4"}}}
    made = make_usher([*NODES, others]).create(manifest := deployment(tolerations=[DEDICATED]))
    assert (has_drifted(manifest, made.object), made.warnings) == (False, [])


@pytest.mark.parametrize(
    ("manifest", "kueue", "item"),
    [
        (jobset(annotations=TRACKED, gpus=1, tolerations=[DEDICATED]), KUEUE, '"key":"nvidia.com/gpu"'),
        (deployment(), KUEUE | {"flavorTaints": True}, f'"key":"{keys.ACCELERATOR_TAINT}"'),
        (
            deployment(
                affinity={"nodeAffinity": LISTS["affinity"]["nodeAffinity"] | {PREFERRED: [OWN_PREFERENCE]}}
            ),
            KUEUE,
            '"operator":"NotIn"',
        ),
    ],
    ids=["Kueue adds it", "a flavor has our taint", "no room for a note"],
)
def test_what_must_go_into_a_list_is_spelt_out(manifest, kueue, item):
    made = make_usher(kueue=kueue).create(manifest)
    assert set(made.reasons) == {"SyncDrift"}
    assert any(item in each for each in made.warnings)


def test_a_sync_takes_what_was_in_the_lists_before_to_the_note():
    usher = make_usher()
    old = usher.create(deployment({})).object
    old["metadata"]["annotations"] |= TRACKED
    healed = copy.deepcopy(old)
    healed["spec"]["template"]["spec"] |= LISTS

    stored = usher.update(old, healed).object

    assert not has_drifted(deployment(), stored)
    (now,), (before,) = read_specs(stored), read_specs(old)
    assert (now.terms, {*now.tolerations}) == (before.terms, {*before.tolerations})


def test_a_replaced_manifest_gets_its_note_back():
    usher = make_usher()
    old = usher.create(deployment()).object
    assert usher.update(old, deployment()).object["spec"] == old["spec"]


def test_a_new_size_is_not_taken_for_unsteered():
    usher = make_usher()
    old = usher.create(deployment()).object
    new = copy.deepcopy(old)
    new["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2"
    assert usher.update(old, new).warnings == []
