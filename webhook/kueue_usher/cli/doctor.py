"""`kueue-usher doctor`."""

from typing import Annotated

import typer

from kueue_usher.cli.options import Context, Format, Kubeconfig, Output, ReleaseNamespace

EXIT_FAULT = 1


def doctor(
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
    release_namespace: ReleaseNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check an installation, and name the fix for each fault. Nothing is changed.

    The exit status is 0, 1 on any fault, or 2 if the installation cannot be read.
    """
    from datetime import timedelta

    import msgspec

    from kueue_usher.cli.session import ask_cluster
    from kueue_usher.cli.terminal import EXIT_NO_VERDICT, fail, make_console, print_data
    from kueue_usher.doctor.checks import CHECKS, run_checks
    from kueue_usher.doctor.diagnosis import Verdict
    from kueue_usher.doctor.facts import AmbiguousError, UnknownError
    from kueue_usher.doctor.gather import gather_facts
    from kueue_usher.doctor.table import print_table
    from kueue_usher.policy.scalars import parse_duration
    from kueue_usher.text import quote, suggest

    for name in skip or ():
        if name not in CHECKS:
            fail(f"--skip: no check {quote(name)}{suggest(name, CHECKS)}; choose from: {', '.join(CHECKS)}")
    try:
        patience = timedelta(seconds=parse_duration(incomplete_for))
    except ValueError as error:
        fail(f"--incomplete-for: {quote(incomplete_for)} is not valid; {error}")

    facts = ask_cluster(
        lambda api: gather_facts(
            api, release_namespace, namespace, patience, probe="dry-run" not in (skip or ())
        ),
        kubeconfig,
        context,
    )
    results = run_checks(facts, skip or ())
    has_fault = any(each.status is Verdict.FAULT for each in results)
    if isinstance(facts.config_map, AmbiguousError) and not has_fault:
        fail(str(facts.config_map))
    if output is Format.TABLE:
        print_table(make_console(), results)
    else:
        print_data(msgspec.to_builtins(results), output)
    if has_fault:
        raise typer.Exit(EXIT_FAULT)
    if isinstance(facts.config_map, UnknownError):
        raise typer.Exit(EXIT_NO_VERDICT)
