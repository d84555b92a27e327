"""The commands for those who submit work: `why`, `runs`, `explain`, `top` and `demo`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from kueue_usher.cli.session import Cluster, on_cluster
from kueue_usher.cli.terminal import (
    EXIT_VERDICT,
    Format,
    Namespace,
    Output,
    check_stdin,
    fail,
    make_console,
    need_files,
    print_report,
    read_files,
    warn,
)

# Each screen lists everything again, so `--watch` rests for longer on a cluster where that takes long.
WATCH_SECONDS, WATCH_REST = 3, 5


@on_cluster
def why(
    cluster: Cluster,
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
) -> None:
    """Say why a run is waiting, behind whom and until when. With no name, list the runs that are not running.

    The exit status is 0, or 2 for bad input or a missing permission.
    """
    from kueue_usher.commands.why.asking import ask_about, ask_about_all
    from kueue_usher.commands.why.table import WHY_COLUMNS, print_answer, print_list

    if target is not None and not all(target.split("/")):
        fail("the name is incomplete; write KIND/NAME or NAME, or leave it out for a list")
    where = namespace or cluster.find_namespace()
    if target:
        answer = cluster.ask(lambda loader: ask_about(loader, where, target))
        print_report(answer, output, lambda to, it: print_answer(to, it, _now()))
    else:
        answers = cluster.ask(lambda loader: ask_about_all(loader, where))
        nothing = f"Nothing in namespace {where} is waiting."
        print_report(answers, output, lambda to, it: print_list(to, it, _now(), WHY_COLUMNS, nothing))


@on_cluster
def runs(
    cluster: Cluster,
    namespace: Namespace = None,
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="List those of all namespaces.")
    ] = False,
    user: Annotated[str, typer.Option("--user", metavar="NAME", help="List only this user's.")] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="List them again when they change.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """List what runs and what waits, with each run's place, start and end."""
    import asyncio
    import gc
    import time

    from kueue_usher.cluster.lists import Loader
    from kueue_usher.commands.why.asking import list_unfinished
    from kueue_usher.commands.why.table import RUNS_COLUMNS, print_list

    where = "" if everywhere else namespace or cluster.find_namespace()
    columns = ("NAMESPACE",) * everywhere + RUNS_COLUMNS
    nothing = f"Nothing{user and f' of {user}'} runs or waits{where and f' in namespace {where}'}."

    async def show(loader: Loader) -> None:
        shown = None
        while True:
            started, found = time.monotonic(), await list_unfinished(loader, where, user)
            if found != shown:
                if watch and output is Format.TABLE:
                    make_console().clear()
                print_report(found, output, lambda to, it: print_list(to, it, _now(), columns, nothing))
                shown = found
            if not watch:
                return
            loader.forget()
            gc.collect()
            await asyncio.sleep(max(WATCH_SECONDS, WATCH_REST * (time.monotonic() - started)))

    cluster.ask(show)


@on_cluster
def explain(
    cluster: Cluster,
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
) -> None:
    """Show what the webhook would do to these manifests, and why. Nothing is created.

    The exit status is 0, 1 if any is denied, or 2 for bad input.
    """
    import asyncio

    from kueue_usher.chart.checks import build_installable_values
    from kueue_usher.cluster.files import FileSource
    from kueue_usher.cluster.manifests import describe_stray, list_manifests
    from kueue_usher.commands.explain.explanation import explain_installed, explain_subjects, list_subjects
    from kueue_usher.commands.explain.subjects import list_lookalikes
    from kueue_usher.commands.explain.table import print_table
    from kueue_usher.decision.case import User
    from kueue_usher.policy.compiled import CompiledPolicy

    check_stdin(*files, *values or ())
    manifests = list_manifests(need_files(files, "no objects; check what wrote it", describe_stray))
    # Offline, the answer must not depend on whose machine it is.
    uses_context = not values or cluster.kubeconfig or cluster.context
    default = namespace or (cluster.find_namespace() if uses_context else "default")
    for warning in list_lookalikes(manifests):
        warn(warning)
    user = User(as_user, tuple(as_groups or ()))

    if values:
        policy = CompiledPolicy(build_installable_values(read_files(values)), cluster.release_namespace)
        subjects = list_subjects(manifests, default, policy)
        found = asyncio.run(explain_subjects(subjects, FileSource(policy, manifests, default), user))
    else:
        found = cluster.ask(lambda loader: explain_installed(loader, manifests, default, user))

    if namespace and (others := {each.namespace for each in found} - {namespace}):
        warn(f"-n does not move manifests that name their own namespace: {', '.join(sorted(others))}")
    named = {each.kind for each in found}
    skipped = sum(each.kind not in named for each in manifests)
    print_report(found, output, lambda to, it: print_table(to, it, skipped))
    if not all(each.allowed for each in found):
        raise typer.Exit(EXIT_VERDICT)


@on_cluster
def top(
    cluster: Cluster,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="Show only its queues and its users.")
    ] = "",
    output: Output = Format.TABLE,
) -> None:
    """Show each pool's accelerators, and who uses them and waits for them."""
    from kueue_usher.commands.top import measure_usage, print_table

    usage, warnings = cluster.ask(lambda loader: measure_usage(loader, namespace))
    for each in warnings:
        warn(each)
    print_report(usage, output, print_table)


def demo() -> None:
    """Show the webhook at work on example runs. It needs no cluster, and listens only on loopback."""
    import asyncio

    from kueue_usher.commands.demo import run_demo

    asyncio.run(run_demo(make_console()))


def _now() -> datetime:
    return datetime.now().astimezone()
