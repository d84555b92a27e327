"""`kueue-usher discover`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kueue_usher.cli.options import Context, Format, Kubeconfig

if TYPE_CHECKING:
    from kueue_usher.documents import Document
    from kueue_usher.objects.nodes import Node


def discover(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            readable=False,
            help="Saved `kubectl get nodes -o yaml`, or -, to read instead of the cluster.",
        ),
    ] = None,
    values: Annotated[
        Path | None,
        typer.Option(
            "--values",
            metavar="FILE",
            readable=False,
            help="Keep these values, add new pools to them, and say what else the nodes have changed.",
        ),
    ] = None,
    selector: Annotated[
        str, typer.Option("--selector", "-l", metavar="LABELS", help="Only the cluster's nodes that match.")
    ] = "",
    output: Annotated[
        Literal["yaml", "json"], typer.Option("--output", "-o", help="JSON has no comments.")
    ] = "yaml",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Read the nodes and print values for the chart: accelerators, pools, quotas and topology."""
    from kueue_usher.cli.terminal import fail, print_data, read_files, report_errors, warn
    from kueue_usher.discover.proposal import find_refusal, propose_values
    from kueue_usher.documents import read_document
    from kueue_usher.objects.nodes import Node
    from kueue_usher.offline.manifests import list_manifests

    if [*(files or ()), values].count(Path("-")) > 1:
        fail("standard input can be read only once; save one of the two to a file")
    with report_errors():
        documents = read_files([values] if values else [])
    if values and not documents:
        fail(f"{values}: no values; if the output goes to the same file, the shell has emptied it first")
    installed = None
    if not files:
        from kueue_usher.cli.session import ask_cluster
        from kueue_usher.discover.gather import read_cluster

        nodes, installed = ask_cluster(lambda api: read_cluster(api, selector), kubeconfig, context)
        if selector and not nodes:
            fail(f"no node matches {selector}; see `kubectl get nodes --show-labels`")
    elif selector:
        fail("--selector works only on a cluster; give it to `kubectl get nodes` instead")
    else:
        with report_errors():
            nodes = [each.convert(Node) for each in list_manifests(read_files(files)) if each.kind == "Node"]
        if not nodes:
            fail("the files hold no Node; save them with `kubectl get nodes -o yaml`")
    if values:
        _print_update(documents, nodes, Format(output))
        return
    if installed:
        warn(
            "kueue-usher is installed, and this keeps only its pools' names; to keep your edits, use --values"
        )
    text = propose_values(nodes, installed)
    if refusal := find_refusal(text):
        warn(refusal)
    if output == "json":
        print_data(read_document(text, "values"), Format.JSON)
    else:
        typer.echo(text, nl=False)


def _print_update(documents: "list[Document]", nodes: "list[Node]", output: Format) -> None:
    """The values go to standard output, and what has changed to standard error."""
    import json

    from kueue_usher.cli.terminal import print_data, report_errors, warn
    from kueue_usher.discover.proposal import find_refusal
    from kueue_usher.discover.update import update_values
    from kueue_usher.text import make_printable

    with report_errors():
        update = update_values(documents, nodes)
    if output is Format.YAML and update.text:
        typer.echo(update.text.removesuffix("\n"))
    else:
        print_data(update.data, output)
    for change in update.changes or ["the nodes are as these values say"]:
        typer.echo(make_printable(change), err=True)
    if output is Format.YAML and not update.text and "#" in documents[0].text:
        warn("the additions did not fit the file's layout, so it is written anew, without its comments")
    if refusal := find_refusal(json.dumps(update.data)):
        warn(refusal)
