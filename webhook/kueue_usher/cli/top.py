"""`kueue-usher top`."""

from typing import Annotated

import typer

from kueue_usher.cli.options import Context, Format, Kubeconfig, Output, ReleaseNamespace


def top(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="Show only its queues and its users.")
    ] = "",
    output: Output = Format.TABLE,
    release_namespace: ReleaseNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each pool's accelerators, and who uses them and waits for them."""
    import msgspec

    from kueue_usher.cli.session import ask_cluster
    from kueue_usher.cli.terminal import make_console, print_data, warn
    from kueue_usher.top.gather import gather_usage
    from kueue_usher.top.table import print_table

    # They wait for the answer, so that a failure is one line.
    warnings: list[str] = []
    usage = ask_cluster(
        lambda api: gather_usage(api, release_namespace, namespace, warnings.append), kubeconfig, context
    )
    for each in dict.fromkeys(warnings):
        warn(each)
    if output is Format.TABLE:
        print_table(make_console(), usage)
    else:
        print_data(msgspec.to_builtins(usage), output)
