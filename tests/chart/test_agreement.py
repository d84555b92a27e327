"""Seeded values through Helm: it accepts what `explain` does, and the server reads what was written."""

import json
import random

import pytest

from kueue_usher.chart.checks import build_installable_values
from kueue_usher.documents import InputError, read_documents
from kueue_usher.policy.accelerators import ACCELERATOR_KEYS, MODEL_BY_SPELLING
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import digest_config_map, parse_config_map
from tests.chart.rendering import RenderError

_WORDS = "y N yes On oFF true null ~ = .inf -.INF .nan 12:30 1:2:3.5 2026-01-01 --- ... !a *a | %a {a}"
_NUMBERS = f"1e3 1e999 0o7 0O7 08 0b1 -0b1 0x_f 1_000 +1 1. .5 1_ {'9' * 19} {'9' * 20} 0x{'f' * 17}"
_PHRASES = ["", "- a", "a: b", "a #b", "? a", "{{ .Release.Name }}", " a ", "a  b " * 40]
LOOKALIKES = _WORDS.split() + _NUMBERS.split() + _PHRASES
NUMBER_PARTS = list("00179_.eE+-xXoObBf:")
ASCII_PARTS = [*" :#-?'!*|%@`,[]{}~=.", "a", "no", "1", "  ", "---"]
ODD_PARTS = [
    *'\x00\x07\t\n\r\x1b\x1f\x7f\x85\x9b\xa0\u2028\u2029\u202e\u3000\ufeff\ufffd\ufffe\\"&é',
    *("<<", ".5_", "<no value>", "\n---\n", "a:", " ", "a"),
]


def draw_texts(rng, parts, count=150):
    return ["".join(rng.choices(parts, k=rng.randint(1, 5))) for _ in range(count)]


def compare(render, values):
    """Return whether both accept the values. Neither may accept them alone."""
    try:
        given = build_installable_values(read_documents(json.dumps(values), "values"))
    except InputError:
        with pytest.raises(RenderError):
            render(values)
        return False
    rendered = render(values, "-stemplates/configmap.yaml", "-stemplates/mutatingwebhookconfiguration.yaml")
    data = rendered.find("ConfigMap")["data"]
    served = CompiledPolicy(parse_config_map(data)).values
    assert (served.policy, served.kueue, served.tas) == (given.policy, given.kueue, given.tas)
    annotations = rendered.find("MutatingWebhookConfiguration")["metadata"]["annotations"]
    assert annotations["kueue-usher.io/policy-digest"] == digest_config_map(data)
    return True


def write_everywhere(texts):
    texts = list(dict.fromkeys(texts))
    rules = [
        {"name": text[:63] or None, "enabled": True, "match": {"users": text, "annotations": {text: [text]}}}
        for text in texts
    ]
    return {
        "policy": {"rules": rules, "trustedUsers": texts, "defaults": {"allowOptOut": False}},
        "kueue": {"clusterQueues": {"q": {"spec": {"notes": texts}}}},
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("parts", [NUMBER_PARTS, ASCII_PARTS, ODD_PARTS], ids=["numbers", "ascii", "odd"])
def test_any_text_reaches_the_server_as_it_was_written(render_with_each, parts, seed):
    assert compare(render_with_each, write_everywhere(LOOKALIKES + draw_texts(random.Random(seed), parts)))


@pytest.mark.slow
@pytest.mark.parametrize("odd", ODD_PARTS, ids=ascii)
def test_one_odd_character_is_enough(render, odd):
    assert compare(render, write_everywhere([odd, f"{odd}night", f"a:{odd}b"]))


def test_a_plain_policy_stays_yaml(render):
    data = render({"policy": {"defaults": {"queue": "main"}}}).find("ConfigMap")["data"]
    assert "defaults:\n  queue: main\n" in data["policy.yaml"]


def draw_spellings(rng):
    known = [each for each in MODEL_BY_SPELLING if each.startswith(("a100", "tesla-a", "h100"))][
        :: rng.choice([1, 4])
    ]
    known += ["a100", "a100", "big"]
    aliases = [*known[-3:], "Straße", "STRASSE", "a\xa0b", "a_b", "İ", "i", "ΑΣ", "ας"]
    keys = [*ACCELERATOR_KEYS[-3:], "example.com/gpu"]

    def draw_entry():
        labels = [{rng.choice(keys): rng.choice(known)} for _ in range(2)]
        pools = [{"name": "p", "nodeLabels": labels[1]}] * rng.randint(0, 1)
        return {"aliases": rng.sample(aliases, rng.randint(0, 2)), "nodeLabels": labels[0], "pools": pools}

    entries = {name: draw_entry() for name in rng.sample(["A100", "A100-80GB", "H100", "mine"], 2)}
    typed = rng.choice(["", "NVIDIA_", " "]) + rng.choice(known + aliases[3:5])
    return {"policy": {"accelerators": entries, "defaults": {"accelerator": typed}}}


def draw_queues(rng):
    def draw_some(entries):
        return dict(rng.sample(sorted(entries.items()), rng.choice([0, 1, 1, 2])))

    def draw_quota():
        return draw_some({key: rng.choice([0, 2, "4", 6, 6, 0.5]) for key in ("A", "B/p", "B/r", "cpu")})

    pools = [{"name": name, "quota": rng.choice([8, "8", None])} for name in "pr"]
    labels = rng.choice([{"gpu": "a"}] * 5 + [{}])
    entries = {"A": {"quota": 8, "nodeLabels": labels}, "B": {"pools": pools, "nodeLabels": {"gpu": "b"}}}
    entries |= rng.choice([{}] * 4 + [{name: {"nodeLabels": labels}} for name in ("cpu", "B.p", "remote")])
    kueue = {
        "clusterQueues": {name: {"quota": draw_quota()} for name in rng.sample("abc", rng.randint(0, 3))}
    }
    remote = {"workers": [{"name": "w", "kubeconfigSecret": "s"}], "quota": draw_some({"A": 1, "cpu": 1})}
    return {
        "policy": {"accelerators": entries},
        "kueue": kueue | draw_some({"remote": remote, "topologyLevels": ["rack"]}),
    }


@pytest.mark.slow
@pytest.mark.parametrize("draw", [draw_spellings, draw_queues])
def test_helm_and_explain_give_the_same_verdict(render, draw):
    verdicts = [compare(render, draw(random.Random(seed))) for seed in range(60)]
    assert 10 < sum(verdicts) < 50
