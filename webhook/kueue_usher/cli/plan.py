"""`kueue-usher plan`."""

from pathlib import Path
from typing import Annotated

import typer

from kueue_usher.cli.options import Context, Format, Kubeconfig, Output, ReleaseNamespace

EXIT_UNSAFE = 1


def plan(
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
    release_namespace: ReleaseNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what these values would do to this cluster, also before the first install. Nothing is changed.

    The exit status is 0, 1 if live work would newly be denied or the change is unsafe, or 2 for bad input.
    """
    import msgspec

    from kueue_usher.cli.session import ask_cluster
    from kueue_usher.cli.terminal import fail, make_console, print_data, read_files, report_errors
    from kueue_usher.kube.api import Api
    from kueue_usher.plan.compare import make_plan
    from kueue_usher.plan.gather import read_present
    from kueue_usher.plan.present import Release
    from kueue_usher.plan.result import Plan
    from kueue_usher.plan.table import print_table
    from kueue_usher.policy.installable import build_installable_values

    with report_errors():
        if not (documents := read_files(files)):
            fail(f"{', '.join(map(str, files))}: no values; write {{}} for the chart's defaults")
        values = build_installable_values(documents)

    async def look_ahead(api: Api) -> Plan:
        present = await read_present(api, values, Release(release, release_namespace), namespace)
        return await make_plan(present, values, opt_in or ())

    found = ask_cluster(look_ahead, kubeconfig, context)
    if output is Format.TABLE:
        print_table(make_console(), found)
    else:
        print_data(msgspec.to_builtins(found), output)
    if not found.is_safe:
        raise typer.Exit(EXIT_UNSAFE)
