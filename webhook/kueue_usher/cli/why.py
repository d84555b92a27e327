"""`kueue-usher why`."""

from typing import Annotated

import typer

from kueue_usher.cli.options import Context, Format, Kubeconfig, Namespace, Output, ReleaseNamespace


def why(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[TARGET]",
            show_default=False,
            help="KIND/NAME, or the name of a pod, job, Workload or SkyPilot cluster, or a Metaflow run id.",
        ),
    ] = None,
    namespace: Namespace = None,
    output: Output = Format.TABLE,
    release_namespace: ReleaseNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a run is waiting, behind whom and until when. With no name, list the runs that are not running.

    The exit status is 0, or 2 for bad input or a missing permission.
    """
    import json
    from datetime import datetime

    import msgspec

    from kueue_usher.cli.kubeconfig import find_target
    from kueue_usher.cli.session import ask_cluster
    from kueue_usher.cli.terminal import fail, make_console, print_data, report_errors
    from kueue_usher.kube.api import Api
    from kueue_usher.why.answer import Answer
    from kueue_usher.why.asking import ask_about, ask_about_all
    from kueue_usher.why.screen import print_answer, print_list

    if target is not None and not all(target.split("/")):
        fail("the name is incomplete; write KIND/NAME or NAME, or leave it out for a list")
    with report_errors():
        where = namespace or find_target(kubeconfig, context).namespace

    async def ask(api: Api) -> Answer | list[Answer]:
        if target:
            return await ask_about(api, release_namespace, where, target)
        return await ask_about_all(api, release_namespace, where)

    found = ask_cluster(ask, kubeconfig, context)
    if output is not Format.TABLE:
        data = msgspec.json.decode(msgspec.json.encode(found))
        if output is Format.JSON:  # It may name thousands of rivals, which `json` indents slowly.
            typer.echo(msgspec.json.format(json.dumps(data)))
        else:
            print_data(data, output)
    elif isinstance(found, list):
        print_list(make_console(), found, where, datetime.now().astimezone())
    else:
        print_answer(make_console(), found, datetime.now().astimezone())
