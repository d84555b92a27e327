"""Audit mode's verdict."""

import pytest

from kueue_usher import keys
from kueue_usher.api.view import UnknownError
from kueue_usher.commands.doctor.checks import run_check
from tests.unit.commands.doctor.builders import (
    build_facts,
    denial,
    dry_run,
    local_queue,
    namespace,
    our_webhooks,
)

AUDIT = {"defaults": {"mode": "audit"}}
FLYTE = {"submitters": "flyte"}


@pytest.mark.parametrize(
    ("policy", "is_enforced"),
    [
        ({}, True),
        (AUDIT, False),
        (AUDIT | {"rules": [{"match": FLYTE, "mode": "enforce"}]}, True),
        (AUDIT | {"rules": [{"match": {"namespaces": "x"}, "mode": "enforce"}]}, False),
        ({"rules": [{"match": FLYTE, "mode": "audit"}]}, True),
        (
            {"rules": [{"match": {"namespaces": "*"}, "mode": "audit"}, {"match": FLYTE, "mode": "enforce"}]},
            False,
        ),
    ],
)
def test_it_says_when_nothing_is_enforced(policy, is_enforced):
    assert run_check("audit", build_facts(policy)).status == ("ok" if is_enforced else "warning")


def test_denials_are_summed_up_by_namespace_and_reason_with_the_commonest_first():
    events = [
        denial("other", "NotAllowed", "a"),
        denial("new", namespace="b"),
        denial("old", namespace="b", minutes=30),
        denial("enforced-since"),
    ]
    facts = build_facts(objects=[namespace(name, mode="audit") for name in "ab"], audit_events=events)
    first, second = run_check("audit", facts).findings
    assert first.message == (
        "enforcing would have denied 2 submissions in namespace b for QueueMissing. "
        "The last, at 2027-01-14T23:59:00Z: mend new"
    )
    assert first.subjects == ("job/new", "job/old")
    assert "1 submission in namespace a for NotAllowed" in second.message


def test_events_are_needed_only_for_an_audit():
    hidden = {"audit_events": UnknownError("you may not")}
    assert run_check("audit", build_facts(**hidden)).status == "ok"
    assert (
        run_check("audit", build_facts(objects=[namespace("a", mode="audit")], **hidden)).status == "not-made"
    )


@pytest.mark.parametrize(("labels", "fix"), [({}, "delete it"), ({keys.OWNER_LABEL: "usher"}, "it moves")])
def test_a_local_queue_that_enforcing_would_misuse(labels, fix):
    policy = AUDIT | {"localQueues": [{"name": "main", "clusterQueue": "shared"}]}
    facts = build_facts(policy, objects=[local_queue(target="legacy", labels=labels)])
    _, finding = run_check("audit", facts).findings
    assert 'to ClusterQueue "legacy", where the policy says "shared"' in finding.message
    assert fix in finding.fix


@pytest.mark.parametrize(("gated", "status"), [(True, "ok"), (False, "fault")])
def test_the_audited_probe_shows_whether_kueue_would_hold_a_pod(gated, status):
    facts = build_facts(AUDIT, dry_run=dry_run(False, gated, False, audit="would add this Pod"))
    facts.webhooks[0] = our_webhooks(failure_policy="Ignore")
    assert run_check("dry-run", facts).status == status


def test_a_clean_record_says_how_far_back_it_goes():
    facts = build_facts(objects=[namespace("trial", mode="audit")])
    assert run_check("audit", facts).detail.endswith("in trial, but Events last only about an hour")
