"""The commands for those who install the chart: `discover`, `plan` and `doctor`."""

import json
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kueue_usher.cli.session import Cluster, on_cluster
from kueue_usher.cli.terminal import (
    EXIT_NO_VERDICT,
    EXIT_VERDICT,
    Format,
    Output,
    check_stdin,
    fail,
    need_files,
    print_data,
    print_report,
    read_files,
    warn,
)
from kueue_usher.documents import read_document
from kueue_usher.policy.scalars import parse_duration
from kueue_usher.text import make_printable, quote, suggest

if TYPE_CHECKING:
    from kueue_usher.api.nodes import Node
    from kueue_usher.cluster.lists import Loader
    from kueue_usher.policy.accelerators import Catalog


@on_cluster
def discover(
    cluster: Cluster,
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
) -> None:
    """Read the nodes and print values for the chart: accelerators, pools, quotas and topology."""
    from kueue_usher.api.nodes import Node
    from kueue_usher.cluster.manifests import list_manifests
    from kueue_usher.commands.discover.proposal import find_refusal, propose_values
    from kueue_usher.commands.discover.update import update_values

    check_stdin(*files or (), values)
    emptied = "no values; if the output goes to the same file, the shell has emptied it first"
    documents = need_files([values], emptied) if values else []
    installed, has_autoscaler = None, False
    if not files:
        found = cluster.ask(lambda loader: _read_nodes(loader, selector), outlives_faults=True)
        nodes, installed, has_autoscaler = found
        if selector and not nodes:
            fail(f"no node matches {selector}; see `kubectl get nodes --show-labels`")
    elif selector:
        fail("--selector works only on a cluster; give it to `kubectl get nodes` instead")
    else:
        nodes = [each.convert(Node) for each in list_manifests(read_files(files)) if each.kind == "Node"]
        if not nodes:
            fail("the files hold no Node; save them with `kubectl get nodes -o yaml`")
    if values:
        data, text, changes = update_values(documents, nodes)
        for change in changes or ["the nodes are as these values say"]:
            typer.echo(make_printable(change), err=True)
        if output == "yaml" and not text and "#" in documents[0].text:
            warn("the additions did not fit the file's layout, so it is written anew, without its comments")
    else:
        if installed:
            warn("kueue-usher is installed; this keeps only its pools' names, and --values your edits too")
        text = propose_values(nodes, installed, has_autoscaler=has_autoscaler)
        data = read_document(text, "values")
    if refusal := find_refusal(json.dumps(data)):
        warn(refusal)
    if output == "yaml" and text:
        typer.echo(text.removesuffix("\n"))
    else:
        print_data(data, Format(output))


async def _read_nodes(loader: "Loader", selector: str) -> "tuple[list[Node], Catalog | None, bool]":
    """Also return the installed accelerators and whether an autoscaler runs, as far as we may read them."""
    from kueue_usher.cluster import needs
    from kueue_usher.cluster.lists import Query
    from kueue_usher.cluster.snapshot import known, need
    from kueue_usher.kube.api import ApiError

    found = await loader.read(needs.nodes, query=Query(node_selector=selector))
    with suppress(ApiError):
        found = await loader.read(needs.policy, needs.has_autoscaler)
    policy = known(found.policy, None)
    installed = policy.catalog if policy and policy.source.accelerators else None
    return [*need(found.nodes)], installed, known(found.has_autoscaler, False)


@on_cluster
def plan(
    cluster: Cluster,
    files: Annotated[
        list[Path],
        typer.Option(
            "--values",
            "-f",
            metavar="FILE",
            readable=False,
            help="The chart's values, or -. Repeatable, as for Helm.",
        ),
    ],
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="Look only at this namespace's work.")
    ] = "",
    opt_in: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Take a namespace as opted in. Repeatable, and * is any text."),
    ] = None,
    output: Output = Format.TABLE,
    release: Annotated[
        str, typer.Option(metavar="NAME", help="Before the first install: the name that you will give Helm.")
    ] = "usher",
) -> None:
    """Show what these values would do to this cluster, also before the first install. Nothing is changed.

    The exit status is 0, 1 if live work would newly be denied or the change is unsafe, or 2 for bad input.
    """
    from kueue_usher.chart.checks import build_installable_values
    from kueue_usher.commands.plan.report import look_ahead, print_table

    values = build_installable_values(need_files(files, "no values; write {} for the chart's defaults"))
    found = cluster.ask(lambda loader: look_ahead(loader, values, release, namespace, opt_in or ()))
    print_report(found, output, print_table)
    if not found.is_safe:
        raise typer.Exit(EXIT_VERDICT)


@on_cluster
def doctor(
    cluster: Cluster,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="Look only at this namespace.")
    ] = "",
    output: Output = Format.TABLE,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="A check to leave out. Repeatable.")
    ] = None,
    incomplete_for: Annotated[
        str, typer.Option(metavar="TIME", help="How long a group may lack pods, or a run be stuck.")
    ] = "5m",
) -> None:
    """Check an installation, and name the fix for each fault. Nothing is changed.

    The exit status is 0, 1 on any fault, or 2 if the installation cannot be read.
    """
    from kueue_usher.api.view import UnknownError
    from kueue_usher.cluster.snapshot import SeveralReleasesError
    from kueue_usher.commands.doctor.checks import CHECKS, print_table, run_checks, take_checkup
    from kueue_usher.commands.doctor.facts import Verdict

    for name in skip or ():
        if name not in CHECKS:
            fail(f"--skip: no check {quote(name)}{suggest(name, CHECKS)}; choose from: {', '.join(CHECKS)}")
    try:
        patience = timedelta(seconds=parse_duration(incomplete_for))
    except ValueError as error:
        fail(f"--incomplete-for: {quote(incomplete_for)} is not valid; {error}")

    probe = "dry-run" not in (skip or ())
    facts = cluster.ask(lambda it: take_checkup(it, namespace, patience, probe=probe), outlives_faults=True)
    results = run_checks(facts, skip or ())
    has_fault = any(each.status is Verdict.FAULT for each in results)
    if isinstance(facts.config_map, SeveralReleasesError) and not has_fault:
        fail(str(facts.config_map))
    print_report(results, output, print_table)
    if has_fault:
        raise typer.Exit(EXIT_VERDICT)
    if isinstance(facts.config_map, UnknownError):
        raise typer.Exit(EXIT_NO_VERDICT)
