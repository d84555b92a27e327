"""What the last release offered to Python is still at its path, and takes the same arguments."""

import ast
import inspect
import json
from pkgutil import resolve_name

import pytest

from tests.harness.process import run

# Of the dotted names on standard input, describes those that exist, and each class's methods that are used.
DESCRIBE = """
import inspect, json, pkgutil

def list_parameters(value):
    if not callable(value) or not str(getattr(value, "__module__", "")).startswith("kueue_usher"):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return None
    return [(each.name, each.kind.name, each.default is each.empty) for each in parameters]

found = {}
for name, attributes in json.load(sys.stdin).items():
    try:
        value = pkgutil.resolve_name(name)
    except AttributeError:
        continue  # Of a local variable that has a module's name.
    found[name] = list_parameters(value)
    for each in attributes if inspect.isclass(value) else ():
        if not each.startswith("_") and inspect.isfunction(method := getattr(value, each, None)):
            found[f"{name}.{each}"] = list_parameters(method)
json.dump(found, sys.stdout)
"""


def list_used(tree):
    """Yield the dotted names of ours that a file imports, and those that it reaches through them."""
    imported = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("kueue_usher"):
            imported |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
        elif isinstance(node, ast.Import):
            imported |= {each.asname or each.name: each.name for each in node.names if "kueue_" in each.name}
    yield from imported.values()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(name), attribute) | ast.Call(
                ast.Attribute(attr="setattr"), [ast.Name(name), ast.Constant(attribute), _]
            ) if name in imported:
                yield f"{imported[name]}.{attribute}"


def list_exported(tree):
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name("__all__")], names):
                yield from ast.literal_eval(names)


@pytest.fixture(scope="module")
def offered(released):
    """Each released name, with its parameters as (name, kind, is required), or None if it takes none."""
    names = {}
    for path in (*released.folder.glob("tests/**/*.py"), *released.folder.glob("bench/*.py")):
        tree = ast.parse(path.read_bytes())
        attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        for name in list_used(tree):
            names.setdefault(name, []).extend(attributes)
    for path in released.source.glob("**/__init__.py"):
        package = ".".join(path.parent.relative_to(released.source).parts)
        for name in list_exported(ast.parse(path.read_bytes())):
            names.setdefault(f"{package}.{name}", [])
    return json.loads(run(released.build_command(DESCRIBE), input=json.dumps(names)).stdout)


def check_calls(function, parameters):
    """Raise TypeError unless the shortest and the longest calls still bind, by position and by keyword."""
    signature = inspect.signature(function)
    for only_required in (True, False):
        given = [(name, kind) for name, kind, is_required in parameters if is_required or not only_required]
        for by_position in (("POSITIONAL_ONLY",), ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")):
            args = [name for name, kind in given if kind in by_position]
            keywords = {name: name for name, kind in given if name not in args and "VAR_" not in kind}
            for name, value in signature.bind(*args, **keywords).arguments.items():
                if isinstance(value, str) and value != name:
                    raise TypeError(f"{name} has taken the place of {value}")


def test_the_list_has_every_sort_of_name(offered):
    assert {
        "kueue_usher.cluster.events.EventRecorder",  # Imported, and since moved.
        "kueue_usher.cluster.events.EventRecorder.record",
        "kueue_usher.doctor.models.Pod",  # Reached through its module.
        "kueue_usher.cluster.policy.parse_config_map",  # Replaced by a test.
        "kueue_usher.certs.check_trust",  # Exported.
    } <= offered.keys()


def test_every_released_name_imports_and_takes_its_arguments(offered):
    broken = {}
    for name, parameters in offered.items():
        try:
            value = resolve_name(name)
            if parameters is not None:
                check_calls(value, parameters)
        except (ImportError, AttributeError, TypeError) as error:
            broken[name] = str(error)
    assert broken == {}


@pytest.mark.parametrize(
    "changed",
    [lambda a, c=0: 0, lambda b, a=0: 0, lambda a, b: 0, lambda a, *, b=0: 0, lambda a, new=0, b=0: 0],
    ids=["renamed", "swapped", "now-required", "now-keyword-only", "inserted"],
)
def test_a_changed_signature_is_noticed(changed):
    parameters = [("a", "POSITIONAL_OR_KEYWORD", True), ("b", "POSITIONAL_OR_KEYWORD", False)]
    check_calls(lambda a, b=0, new=0: 0, parameters)
    with pytest.raises(TypeError):
        check_calls(changed, parameters)
