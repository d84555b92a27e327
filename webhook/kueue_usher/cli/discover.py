"""`kueue-usher discover`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from kueue_usher.cli.options import Context, Format, Kubeconfig


def discover(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            readable=False,
            help="Saved `kubectl get nodes -o yaml`, or -, to read instead of the cluster.",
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

    if not files:
        from kueue_usher.cli.session import ask_cluster
        from kueue_usher.kube.api import NODES

        listing = ask_cluster(
            lambda api: api.list(NODES.path(), Node, timeout=60, labelSelector=selector),
            kubeconfig,
            context,
        )
        nodes = listing.items
        if selector and not nodes:
            fail(f"no node matches {selector}; see `kubectl get nodes --show-labels`")
    elif selector:
        fail("--selector works only on a cluster; give it to `kubectl get nodes` instead")
    else:
        with report_errors():
            nodes = [each.convert(Node) for each in list_manifests(read_files(files)) if each.kind == "Node"]
        if not nodes:
            fail("the files hold no Node; save them with `kubectl get nodes -o yaml`")
    values = propose_values(nodes)
    if refusal := find_refusal(values):
        warn(refusal)
    if output == "json":
        print_data(read_document(values, "values"), Format.JSON)
    else:
        typer.echo(values, nl=False)
