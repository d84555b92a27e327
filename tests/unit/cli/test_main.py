import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from kueue_usher.cli.terminal import Format, print_data
from kueue_usher.documents import read_document


def run(program, *args, env=None):
    command = [Path(sys.executable).with_name(program), *args]
    return subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout


def test_the_version_is_the_packages():
    assert run("python", "-m", "kueue_usher", "--version") == f"kueue-usher {version('kueue-usher')}\n"


@pytest.mark.parametrize(
    ("program", "name"), [("kueue-usher", "kueue-usher"), ("kubectl-usher", "kubectl usher")]
)
def test_help_uses_the_name_that_the_user_typed(program, name):
    assert run(program, "discover", "-h").startswith(f"Usage: {name} discover ")


def test_the_shell_completes_commands():
    env = {"_KUEUE_USHER_COMPLETE": "complete_bash", "COMP_WORDS": "kueue-usher dis", "COMP_CWORD": "1"}
    assert run("kueue-usher", env=env).split() == ["discover"]


@pytest.mark.parametrize(
    ("words", "found"), [(["dis"], ["discover"]), (["discover", "-o", ""], ["yaml", "json"])]
)
def test_kubectl_completes_the_plugins_words(words, found):
    code = "from kueue_usher.cli.main import complete_for_kubectl; complete_for_kubectl()"
    assert run("python", "-c", code, *words).split() == found


def test_no_commands_libraries_are_loaded_before_it_runs():
    loaded = run("python", "-c", "import sys, kueue_usher.cli.main; print(*sys.modules)").split()
    assert {"aiohttp", "cryptography", "rich.console"}.isdisjoint(loaded)


def test_text_that_the_locale_lacks_is_escaped(tmp_path):
    (tmp_path / "pod.yaml").write_text("{apiVersion: v1, kind: Pod, metadata: {name: café}}", "utf-8")
    (tmp_path / "values.yaml").touch()
    args = ["explain", tmp_path / "pod.yaml", "--values", tmp_path / "values.yaml"]
    assert "caf\\xe9" in run("kueue-usher", *args, env={"PYTHONIOENCODING": "ascii"})


def test_printed_yaml_means_the_same_to_kubectl(capsys):
    data = {"y": ["n", "1e3", "0o17", "08", "", "plain", "\x1b[31m", "two\nlines", 1, None]}
    print_data(data, Format.YAML)
    assert read_document(capsys.readouterr().out, "output") == data


@pytest.mark.parametrize(
    "text", ["plain", "caf\u00e9 \U0001f600 \x1b", "lone \ud800"], ids=["plain", "odd", "surrogate"]
)
def test_json_is_the_same_whatever_the_text(capsys, text):
    data = [{"name": text, "none": [], "empty": {}, "some": (1, None)}]
    print_data(data, Format.JSON)
    assert capsys.readouterr().out == json.dumps(data, indent=2) + "\n"
