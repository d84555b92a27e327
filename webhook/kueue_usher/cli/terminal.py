"""What the commands share: options, files, output, and a failure in one line."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import msgspec
import typer
import yaml

from kueue_usher.documents import MAX_SIZE, Document, InputError, read_documents, type_scalar
from kueue_usher.text import make_printable

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

STDIN = "-"
EXIT_VERDICT = 1  # A denial, an unsafe change, or a fault that was found.
EXIT_NO_VERDICT = 2

_Sift = Callable[[Document], str]  # Says why a document of a folder is left out, if it is.


class Format(StrEnum):
    TABLE = "table"
    YAML = "yaml"
    JSON = "json"


Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace, else the context's.")
]
Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="The output's format.")]


def warn(message: str) -> None:
    typer.echo(make_printable(f"warning: {message}"), err=True)


def fail(message: str) -> NoReturn:
    typer.echo(make_printable(f"error: {' '.join(message.splitlines())}"), err=True)
    raise typer.Exit(EXIT_NO_VERDICT)


@contextmanager
def report_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        fail(str(error))


def check_stdin(*paths: Path | None) -> None:
    if paths.count(Path(STDIN)) > 1:
        fail("standard input can be read only once; save one of the two to a file")


def need_files(paths: Sequence[Path], complaint: str, sift: _Sift | None = None) -> list[Document]:
    """Like `read_files`, for those that must hold something."""
    return read_files(paths, sift) or fail(f"{', '.join(map(str, paths))}: {complaint}")


def read_files(paths: Iterable[Path], sift: _Sift | None = None) -> list[Document]:
    """As for kubectl, `-` is standard input, and a folder is the YAML and JSON files directly in it."""
    documents: list[Document] = []
    for path in paths:
        try:
            if str(path) == STDIN:
                found = read_documents(sys.stdin.buffer.read(MAX_SIZE + 1), "<stdin>")
            elif path.is_dir():
                inside = (each for each in path.iterdir() if each.suffix in (".yaml", ".yml", ".json"))
                for document in read_files(sorted(filter(Path.is_file, inside))):
                    if reason := sift and sift(document):
                        warn(f"left out {document.name}: {reason}")
                    else:
                        documents.append(document)
                continue
            else:
                with path.open("rb") as file:
                    found = read_documents(file.read(MAX_SIZE + 1), str(path))
        except OSError as error:
            raise InputError(str(path), f"cannot read it: {error.strerror}; check the path") from None
        for document in found:
            for warning in document.warnings:
                warn(warning)
        documents += found
    return documents


def make_console() -> "Console":
    """Return a console that takes no text for markup. It honours NO_COLOR, and wraps only on a terminal."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000
    return console


def print_report(report: T, output: Format, print_table: Callable[["Console", T], None]) -> None:
    if output is Format.TABLE:
        print_table(make_console(), report)
    else:
        print_data(msgspec.to_builtins(report), output)


def print_data(data: Any, output: Format) -> None:
    """Print as JSON or YAML."""
    if output is Format.YAML:
        typer.echo(yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**30), nl=False)
    else:
        typer.echo(json.dumps(data, indent=2))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML leaves `y` and `1e3` bare, and kubectl reads those as true and 1000.
        style = None if type_scalar(data) == data else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
