"""The options that the commands share, spelled as kubectl spells them."""

from enum import StrEnum
from typing import Annotated

import typer

EXIT_VERDICT = 1  # A denial, an unsafe change, or a fault that was found.
EXIT_NO_VERDICT = 2


class Format(StrEnum):
    TABLE = "table"
    YAML = "yaml"
    JSON = "json"


Kubeconfig = Annotated[
    str | None,
    typer.Option("--kubeconfig", metavar="FILE", help="The kubeconfig, else $KUBECONFIG or ~/.kube/config."),
]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig's context to use.")
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace, else the context's.")
]
Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="The output's format.")]
ReleaseNamespace = Annotated[
    str, typer.Option(metavar="NAME", help="Where the chart is installed, if that cannot be found.")
]
