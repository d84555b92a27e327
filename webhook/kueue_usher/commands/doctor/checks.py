"""The list of checks, each with a row in docs/doctor.md, and their results for a person to read."""

import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from kueue_usher.api.view import NOT_READ, UnknownError
from kueue_usher.cluster import needs
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.snapshot import known
from kueue_usher.commands.doctor import dry_run, installation, nodes, pools, queues, runs
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, Verdict
from kueue_usher.diagnosis.stalls import SUSPENDABLE
from kueue_usher.text import count_noun, list_names, make_printable


class Check(NamedTuple):
    find: Callable[[Checkup], Iterator[Diagnosis]]
    summary: str | Callable[[Checkup], str]  # What it has shown if it finds nothing.


CHECKS = {
    "installation": Check(installation.check_installed, lambda facts: str(facts.release)),
    "replicas": Check(dry_run.check_replicas, dry_run.describe_replicas),
    "policy": Check(installation.check_policy, "the policy is valid"),
    "certificate": Check(installation.check_certificate, "the caBundle trusts it, and it is not expiring"),
    "kueue": Check(installation.check_kueue, "Kueue is installed"),
    "integrations": Check(installation.check_integrations, "Kueue queues every kind that is labelled"),
    "webhook-order": Check(installation.check_webhook_order, "no webhook of Kueue's runs before ours"),
    "namespaces": Check(queues.check_namespaces, queues.describe_namespaces),
    "audit": Check(runs.check_audit, runs.describe_audit),
    "kueue-namespaces": Check(installation.check_reach, "Kueue ignores none of them"),
    "local-queues": Check(queues.check_local_queues, "none is missing, stopped or waiting to move"),
    "default-queue": Check(queues.check_default_queue, 'no LocalQueue "default" defeats opt-outs'),
    "cluster-queues": Check(queues.check_cluster_queues, "none that is used is missing or inactive"),
    "priorities": Check(queues.check_priorities, "no class that is named is missing"),
    "accelerator-nodes": Check(nodes.check_accelerator_nodes, "no accelerator lacks nodes"),
    "accelerator-flavors": Check(nodes.check_accelerator_flavors, "no accelerator lacks a flavor with quota"),
    "pools": Check(pools.check_pools, "each one's quota agrees with its nodes"),
    "topology": Check(nodes.check_topology, "no node lacks a level's label"),
    "pod-groups": Check(runs.check_pod_groups, "none has been incomplete for long"),
    "stuck-runs": Check(runs.check_stuck_runs, runs.describe_stuck_runs),
    "dry-run": Check(dry_run.check_dry_run, dry_run.describe_dry_run),
}


class Result(Struct, frozen=True):
    check: str
    status: Verdict
    detail: str  # What was shown, or why the check was not made or not finished.
    findings: list[Diagnosis]


async def take_checkup(loader: Loader, namespace: str, patience: timedelta, *, probe: bool) -> Checkup:
    """Nothing is changed: the one write is a dry run."""
    # A renewal writes the Secret and then the caBundle, so this order gives it the most time.
    found = await loader.read(needs.policy, needs.certificate)
    config_map, policy = known(found.config_map, None), known(found.policy, None)
    if config_map and namespace == config_map.metadata.namespace:
        namespace = ""  # It can never opt in, so the user means the installation there.
    found = await loader.read(
        *(needs.view, needs.served_kinds, needs.webhooks, needs.nodes, needs.audit_events, needs.blockers),
        *(
            needs.workloads,
            needs.queued_pods,
            needs.device_pods,
            needs.grouped_pods,
            needs.parents,
            needs.events,
        ),
        *([needs.devices] if policy and policy.catalog.device_classes else []),
        query=Query([namespace], kinds=SUSPENDABLE),
    )
    facts = Checkup(**vars(found), patience=patience, namespace=namespace)
    sent = await loader.attempt(dry_run.submit_probe(loader, facts)) if probe else NOT_READ
    found = await loader.read(needs.backends)  # Last, so that they can explain a probe that failed.
    return Checkup(**vars(found), patience=patience, namespace=namespace, dry_run=sent)


def run_checks(facts: Checkup, skipped: Collection[str] = ()) -> list[Result]:
    return [
        Result(name, Verdict.NOT_MADE, "skipped on request", [])
        if name in skipped
        else run_check(name, facts)
        for name in CHECKS
    ]


def run_check(name: str, facts: Checkup) -> Result:
    find, summary = CHECKS[name]
    found: list[Diagnosis] = []
    detail = ""
    try:
        for finding in find(facts):
            found.append(finding)  # noqa: PERF402 (what it finds before an unknown fact still counts)
        if not found:
            return Result(name, Verdict.OK, summary if isinstance(summary, str) else summary(facts), [])
    except UnknownError as error:
        detail = str(error)
    findings = _merge(found)
    return Result(name, findings[0].severity if findings else Verdict.NOT_MADE, detail, findings)


def _merge(findings: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Join those that differ only in their subjects, and put faults first."""
    subjects: dict[Diagnosis, set[str]] = {}
    for each in findings:
        subjects.setdefault(replace(each, subjects=()), set()).update(each.subjects)
    merged = (replace(each, subjects=tuple(sorted(names))) for each, names in subjects.items())
    return sorted(merged, key=lambda each: each.severity is not Verdict.FAULT)


MAX_FINDINGS = 5  # Of one check.
_LABELS = {
    Verdict.OK: ("ok", "green"),
    Verdict.WARNING: ("warning", "yellow"),
    Verdict.FAULT: ("FAULT", "bold red"),
    Verdict.NOT_MADE: ("not made", "dim"),
}
_LABEL_WIDTH = 10
_MIN_TEXT_WIDTH = 30


def print_table(console: Console, results: Sequence[Result]) -> None:
    """Print what passed, then what could not be checked, and last, nearest the prompt, what needs doing."""
    unmade: dict[str, list[str]] = {}
    for each in results:
        if each.status is Verdict.OK:
            _print(console, each.status, each.check.ljust(max(map(len, CHECKS)) + 2), each.detail)
        elif each.detail:
            unmade.setdefault(each.detail, []).append(
                f"the rest of {each.check}" if each.findings else each.check
            )
    for reason, checks in unmade.items():
        _print(console, Verdict.NOT_MADE, "", f"{', '.join(checks)}: {reason}")
    for each in results:
        _print_findings(console, each)
    found = Counter(finding.severity for each in results for finding in each.findings)
    counts = [count_noun(found[Verdict.FAULT], "fault"), count_noun(found[Verdict.WARNING], "warning")]
    if unmade:
        counts.append(count_noun(sum(map(len, unmade.values())), "check") + " not made")
    console.print(f"\n{', '.join(counts)}.")


def _print_findings(console: Console, result: Result) -> None:
    for finding in result.findings[:MAX_FINDINGS]:
        console.print()
        _print(console, finding.severity, "", f"{result.check}: {finding.message}")
        if finding.subjects:
            _print(console, None, "in:  ", list_names(finding.subjects))
        advice, program, arguments = finding.fix.partition("kubectl ")
        _print(console, None, "fix: ", advice or "run:")
        if program:  # On one line, however long, so that it can be pasted.
            console.print(" " * (_LABEL_WIDTH + 5) + make_printable(program + arguments), soft_wrap=True)
    if (rest := len(result.findings) - MAX_FINDINGS) > 0:
        _print(console, None, "", f"... and {rest} more from {result.check}, which -o json lists")


def _print(console: Console, status: Verdict | None, head: str, text: str) -> None:
    """Wrap only at spaces, so that names stay whole."""
    label, style = _LABELS[status] if status else ("", "")
    width = max(console.width - _LABEL_WIDTH - len(head), _MIN_TEXT_WIDTH)
    lines = textwrap.wrap(make_printable(text), width, break_long_words=False, break_on_hyphens=False)
    body = ("\n" + " " * (_LABEL_WIDTH + len(head))).join(lines)
    console.print(Text.assemble((label.ljust(_LABEL_WIDTH), style), head, body), soft_wrap=True)
