"""The list of checks, each with a row in docs/commands.md, and their results for a person to read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from rich.console import Console

from kueue_usher.api.view import NOT_READ, UnknownError
from kueue_usher.cluster import needs
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.snapshot import known
from kueue_usher.commands.doctor import dry_run, installation, nodes, pools, queues, runs
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, Findings, Verdict
from kueue_usher.commands.printing import print_fix, print_row
from kueue_usher.diagnosis.stalls import SUSPENDABLE
from kueue_usher.text import count_noun, list_names


class Check(NamedTuple):
    find: Callable[[Checkup], Findings]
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
    await loader.read(
        *(needs.view, needs.served_kinds, needs.webhooks, needs.nodes, needs.audit_events, needs.blockers),
        *(needs.queued_pods, needs.device_pods, needs.grouped_pods, needs.parents, needs.events),
        *([needs.devices] if policy and policy.catalog.device_classes else []),
        query=Query([namespace], kinds=SUSPENDABLE),
    )
    # A namespace's runs may wait for quota that another's hold.
    found = await loader.read(needs.workloads, query=Query([namespace], is_wide=True))
    facts = Checkup(**vars(found), patience=patience, namespace=namespace)
    sent = await loader.attempt(dry_run.submit_probe(loader, facts)) if probe else NOT_READ
    found = await loader.read(needs.backends)  # Last, so that they can explain a probe that failed.
    return Checkup(**vars(found), patience=patience, namespace=namespace, dry_run=sent)


def run_checks(facts: Checkup, skipped: Collection[str] = ()) -> list[Result]:
    unmade = {name: Result(name, Verdict.NOT_MADE, "skipped on request", []) for name in skipped}
    return [unmade.get(name) or run_check(name, facts) for name in CHECKS]


def run_check(name: str, facts: Checkup) -> Result:
    """Findings that differ only in their subjects are joined, and faults come first."""
    find, summary = CHECKS[name]
    subjects, detail = defaultdict[Diagnosis, set[str]](set), ""
    try:
        for each in find(facts):  # What it finds before an unknown fact still counts.
            subjects[replace(each, subjects=())].update(each.subjects)
        if not subjects:
            return Result(name, Verdict.OK, summary if isinstance(summary, str) else summary(facts), [])
    except UnknownError as error:
        detail = str(error)
    findings = [replace(each, subjects=tuple(sorted(names))) for each, names in subjects.items()]
    findings.sort(key=lambda each: each.severity is not Verdict.FAULT)
    return Result(name, findings[0].severity if findings else Verdict.NOT_MADE, detail, findings)


MAX_FINDINGS = 5  # Of one check.
_LABELS = {
    Verdict.OK: ("ok", "green"),
    Verdict.WARNING: ("warning", "yellow"),
    Verdict.FAULT: ("FAULT", "bold red"),
    Verdict.NOT_MADE: ("not made", "dim"),
}
_INDENT = " " * 10


def print_table(console: Console, results: Sequence[Result]) -> None:
    """Print what passed, then what could not be checked, and last, nearest the prompt, what needs doing."""
    unmade = defaultdict(list)
    for each in results:
        if each.status is Verdict.OK:
            _print_verdict(console, each.status, each.detail, each.check.ljust(max(map(len, CHECKS)) + 2))
        elif each.detail:
            unmade[each.detail].append(f"the rest of {each.check}" if each.findings else each.check)
    for reason, checks in unmade.items():
        _print_verdict(console, Verdict.NOT_MADE, f"{', '.join(checks)}: {reason}")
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
        _print_verdict(console, finding.severity, f"{result.check}: {finding.message}")
        if finding.subjects:
            print_row(console, f"{_INDENT}in:  ", list_names(finding.subjects))
        print_fix(console, _INDENT, finding.fix)
    if (rest := len(result.findings) - MAX_FINDINGS) > 0:
        print_row(console, _INDENT, f"... and {rest} more from {result.check}, which -o json lists")


def _print_verdict(console: Console, status: Verdict, text: str, check: str = "") -> None:
    label, style = _LABELS[status]
    print_row(console, label.ljust(len(_INDENT)) + check, text, label_style=style)
