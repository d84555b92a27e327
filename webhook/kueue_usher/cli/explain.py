"""`kueue-usher explain`."""

from pathlib import Path
from typing import Annotated

import typer

from kueue_usher.cli.options import Context, Format, Kubeconfig, Namespace, Output, ReleaseNamespace

EXIT_DENIED = 1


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

    from kueue_usher.cli.kubeconfig import find_target
    from kueue_usher.cli.terminal import fail, make_console, print_data, read_files, report_errors, warn
    from kueue_usher.decision.case import User
    from kueue_usher.explain.explanation import explain_subjects
    from kueue_usher.explain.subjects import list_lookalikes
    from kueue_usher.explain.survey import survey_manifests
    from kueue_usher.offline.files import FileSource
    from kueue_usher.offline.manifests import list_manifests
    from kueue_usher.policy.compiled import CompiledPolicy
    from kueue_usher.policy.installable import build_installable_values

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
            from kueue_usher.explain.installed import explain_installed

            found = ask_cluster(
                lambda api: explain_installed(api, release_namespace, subjects, manifests, default, user),
                kubeconfig,
                context,
            )

    if output is Format.TABLE:
        from kueue_usher.explain.table import print_table

        named = {each.kind for each in found}
        print_table(make_console(), found, sum(each.kind not in named for each in manifests))
    else:
        print_data(msgspec.to_builtins(found), output)
    if not all(each.allowed for each in found):
        raise typer.Exit(EXIT_DENIED)
