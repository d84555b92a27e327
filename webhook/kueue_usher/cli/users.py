"""The commands for those who submit work: `why`, `explain`, `top` and `demo`."""

from pathlib import Path
from typing import Annotated

import typer

from kueue_usher.cli.options import Context, Format, Kubeconfig, Namespace, Output, ReleaseNamespace

EXIT_DENIED = 1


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

    from kueue_usher.cli.session import ask_cluster, find_target
    from kueue_usher.cli.terminal import fail, make_console, print_data, report_errors
    from kueue_usher.commands.why.answer import RunAnswer
    from kueue_usher.commands.why.asking import ask_about, ask_about_all
    from kueue_usher.commands.why.table import print_answer, print_list
    from kueue_usher.kube.api import Api

    if target is not None and not all(target.split("/")):
        fail("the name is incomplete; write KIND/NAME or NAME, or leave it out for a list")
    with report_errors():
        where = namespace or find_target(kubeconfig, context).namespace

    async def ask(api: Api) -> RunAnswer | list[RunAnswer]:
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


def explain(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", readable=False, help="Manifests: YAML or JSON files, folders, or -."
        ),
    ],
    values: Annotated[
        list[Path] | None,
        typer.Option(
            "--values",
            metavar="FILE",
            readable=False,
            help="Work offline with these chart values. Repeatable.",
        ),
    ] = None,
    namespace: Namespace = None,
    output: Output = Format.TABLE,
    as_user: Annotated[str, typer.Option("--as", metavar="USER", help="Who submits them, if not you.")] = "",
    as_groups: Annotated[
        list[str] | None,
        typer.Option("--as-group", metavar="GROUP", help="A group of that user. Repeatable."),
    ] = None,
    release_namespace: ReleaseNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what the webhook would do to these manifests, and why. Nothing is created.

    The exit status is 0, 1 if any is denied, or 2 for bad input.
    """
    import asyncio

    import msgspec

    from kueue_usher.chart.checks import build_installable_values
    from kueue_usher.cli.session import find_target
    from kueue_usher.cli.terminal import fail, make_console, print_data, read_files, report_errors, warn
    from kueue_usher.cluster.files import FileSource
    from kueue_usher.cluster.manifests import list_manifests
    from kueue_usher.commands.explain.explanation import explain_subjects
    from kueue_usher.commands.explain.subjects import list_lookalikes
    from kueue_usher.commands.explain.survey import survey_manifests
    from kueue_usher.decision.case import User
    from kueue_usher.policy.compiled import CompiledPolicy

    if [*files, *(values or ())].count(Path("-")) > 1:
        fail("standard input can be read only once; save one of the two to a file")
    with report_errors():
        if not (documents := read_files(files)):
            fail(f"{', '.join(map(str, files))}: no objects; check what wrote it")
        manifests = list_manifests(documents)
        # Offline, the answer must not depend on whose machine it is.
        uses_context = not values or kubeconfig or context
        default = namespace or (find_target(kubeconfig, context).namespace if uses_context else "default")
        subjects = survey_manifests(manifests, default)
        for warning in list_lookalikes(manifests):
            warn(warning)
        if namespace and (others := {subject.namespace for subject in subjects} - {namespace}):
            warn(f"-n does not move manifests that name their own namespace: {', '.join(sorted(others))}")
        user = User(as_user, tuple(as_groups or ()))

        if values:
            policy = CompiledPolicy(build_installable_values(read_files(values)), release_namespace)
            subjects = survey_manifests(manifests, default, policy.external_kinds)
            found = asyncio.run(explain_subjects(subjects, FileSource(policy, manifests, default), user))
        else:
            from kueue_usher.cli.session import ask_cluster
            from kueue_usher.commands.explain.installed import explain_installed

            found = ask_cluster(
                lambda api: explain_installed(api, release_namespace, subjects, manifests, default, user),
                kubeconfig,
                context,
            )

    if output is Format.TABLE:
        from kueue_usher.commands.explain.table import print_table

        named = {each.kind for each in found}
        print_table(make_console(), found, sum(each.kind not in named for each in manifests))
    else:
        print_data(msgspec.to_builtins(found), output)
    if not all(each.allowed for each in found):
        raise typer.Exit(EXIT_DENIED)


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
    from kueue_usher.commands.top.gather import gather_usage
    from kueue_usher.commands.top.table import print_table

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


def demo() -> None:
    """Show the webhook at work on example runs. It needs no cluster, and listens only on loopback."""
    import asyncio

    from kueue_usher.cli.terminal import make_console
    from kueue_usher.commands.demo.report import print_report
    from kueue_usher.commands.demo.stage import ask_why, build_source, submit_runs

    source = build_source()
    runs = asyncio.run(submit_runs(source))
    print_report(make_console(), runs, ask_why(source, runs))
