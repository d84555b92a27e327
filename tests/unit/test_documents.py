import codecs
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kueue_usher.documents import MAX_DEPTH, MAX_SIZE, InputError, read_document, read_documents

TEXT = "kind: Job\nnote: |\n  café\n  au lait\n"


def read(data):
    return [document.value for document in read_documents(data, "f.yaml")]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(TEXT.encode("utf-8-sig"), id="utf-8 with a BOM"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
        pytest.param(codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), id="utf-16 big-endian"),
        pytest.param(TEXT.encode("utf-16-le"), id="utf-16 without a BOM"),
        pytest.param(TEXT.replace("\n", "\r"), id="CR"),
        pytest.param(f"---\n# Source: a\n---\n\ufeff{TEXT}---\n...\n", id="empty documents and an inner BOM"),
        pytest.param('\ufeff{\r\n\t"kind": "Job",\r\n\t"note": "caf\\u00e9\\nau lait\\n"}', id="JSON"),
        pytest.param('{kind: Job, note: "café\\nau lait\\n",}', id="YAML that starts like JSON"),
    ],
)
def test_every_way_to_save_a_file_reads_the_same(data):
    assert read(data) == [{"kind": "Job", "note": "café\nau lait\n"}]


@pytest.mark.parametrize("separator", ["", "\n", "\n---\n"])
def test_a_json_stream_has_several_documents(separator):
    assert read(separator.join(['{"a": 1}', '{"b": 2}'])) == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2024-01-31", "2024-01-31"),
        ("12:30", "12:30"),
        ("=", "="),
        ("y", True),
        ("Off", False),
        ("oFF", "oFF"),
        ("'on'", "on"),
        ("!!str 5", "5"),
        ("~", None),
        ("010", 8),
        ("08", 8),
        ("0x1F", 31),
        ("1_000", 1000),
        (".5_", ".5_"),
        ("._1", "._1"),
        (".2_5", 0.25),
        ("1e3", 1000),
        ("2.0", 2),
        ("-.5", -0.5),
        ("1e999", "1e999"),
        ("500m", "500m"),
    ],
)
def test_scalars_are_typed_as_in_kubernetes(text, value):
    found = read_document(f"a: {text}", "f.yaml")["a"]
    assert (found, type(found)) == (value, type(value))


def test_keys_become_text():
    assert read("{1: a, on: b, 1.5: c}") == [{"1": "a", "true": "b", "1.5": "c"}]


@pytest.mark.parametrize("text", ["a: 1\na: 2", '\n{"a": 1, "a": 2}'])
def test_the_last_of_two_equal_keys_wins_with_a_warning(text):
    (document,) = read_documents(text, "f.yaml")
    assert document.value == {"a": 2}
    assert document.warnings == ['f.yaml:2: the key "a" is given twice, and only the last counts']


def test_a_merged_key_is_overridden_without_a_warning():
    (document,) = read_documents("a: &a {p: 1, q: 1}\nb: {<<: *a, q: 2}", "f.yaml")
    assert (document.value["b"], document.warnings) == ({"p": 1, "q": 2}, [])


def test_an_anchor_may_be_given_again_which_pyyamls_own_loader_refuses():
    text = "a: &x 1\nb: &x 2\nc: *x"
    assert read(text) == [{"a": 1, "b": 2, "c": 2}]
    with pytest.raises(yaml.YAMLError):
        yaml.safe_load(text)


def test_an_alias_is_a_copy():
    value = read_document("a: &a {labels: {}}\nb: *a", "f.yaml")
    value["a"]["labels"]["team"] = "vision"
    assert value["b"] == {"labels": {}}


def test_half_a_surrogate_pair_is_replaced():
    assert read('{"a": "\\ud83d\\ude00 \\ud83d"}') == [{"a": "\U0001f600 \ufffd"}]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
ALIAS_CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH + 1))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param("a:\n\tb: 1", r"f.yaml:2: not valid YAML: .*spaces, not tabs", id="tab"),
        pytest.param("a: 1\n b: 2", r"f.yaml:2: not valid YAML: .*indentation", id="indentation"),
        pytest.param("a: 1\nb: {{ .Values.b }}", r"f.yaml:2: .*render", id="template"),
        pytest.param('{"a": 1\n"b": 2}', r"f.yaml:2: not valid JSON", id="JSON without a comma"),
        pytest.param("a: 1\nb: café".encode("cp1252"), r"f.yaml:2: .*save it as UTF-8", id="cp1252"),
        pytest.param("a: 1\nb: \x1b[0m", r'f.yaml:2: has the character "\\u001b"', id="colour codes"),
        pytest.param("a: [*-prod]", r"f.yaml:1: .*quote", id="a bare star"),
        pytest.param("a: &a [*a]", r"f.yaml:1: the alias .* has no anchor", id="a cycle"),
        pytest.param("a:\n  b:\xa0c", r"f.yaml:2: .*non-breaking space", id="pasted after a key"),
        pytest.param("a:\n\xa0\xa0b: c", r"f.yaml:2: .*non-breaking space", id="pasted indentation"),
        pytest.param("```yaml\na: 1\n```", r"f.yaml:1: .*Markdown fence", id="pasted with its fence"),
        pytest.param('// Values\n{"a": 1}', r"f.yaml:1: JSON has no comments", id="JSON with a comment"),
        pytest.param("<<: 1", r"f.yaml:1: `<<` merges maps", id="a merged number"),
        pytest.param(b" " * (MAX_SIZE + 1), r"f.yaml: larger than 16 MiB", id="too large"),
        pytest.param("a: " + "[" * 10**6, r"f.yaml:1: nested more than 100", id="deep YAML"),
        pytest.param("[" * 10**6, r"f.yaml:1: nested more than 100", id="very deep JSON"),
        pytest.param("[" * 200 + "]" * 200, r"f.yaml:1: nested more than 100", id="deep JSON"),
        pytest.param(ALIAS_CHAIN, r"nested more than 100", id="deep through aliases"),
        pytest.param(LAUGHS, r"f.yaml:6: its aliases stand for more than 100,000", id="many aliases"),
        pytest.param(f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 99}]", r"aliases stand for", id="long aliases"),
        pytest.param("a: 1\n---\nb: 2", r"f.yaml:3: a second document", id="two documents"),
    ],
)
def test_a_bad_file_gets_its_line_and_a_fix(data, message):
    with pytest.raises(InputError, match=message):
        read_document(data, "f.yaml")


@pytest.mark.parametrize("text", ["z: 0\n---\na:\n- b: 1\n  c.d: 2", '{}\n{"a":\n[\n{"b": 1,\n"c.d": 2}]}'])
def test_a_field_is_blamed_on_its_own_line(text):
    error = read_documents(text, "f.yaml")[1].blame(("a", 0, "c.d", "absent"), "wrong")
    assert str(error) == 'f.yaml:5: a[0]["c.d"].absent: wrong'


PIECES = [
    *"{}[]:,-?&*!|>'\"#%@\\ \n\t0a.",
    "---\n",
    ": ",
    "- ",
    "<<",
    "&a ",
    "*a",
    "!!int ",
    "\\ud800",
    "\x85",
]


@settings(max_examples=5 * settings.default.max_examples)
@given(st.binary() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_input_is_either_json_or_an_input_error(data):
    with suppress(InputError):
        values = read(data)
        assert json.loads(json.dumps(values, allow_nan=False, ensure_ascii=False).encode()) == values
