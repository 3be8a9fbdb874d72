"""A token can move no verdict until an admin allows its user, and even then vouches for no reviewer."""

import pytest

from evidence.records.models import Subject
from reviews.gate.cases import load_cases
from tests.evidence.runtime.runtime import AGENT, Runtime, about, event
from tests.portal import OWNER, a_run

COMMIT, CASE, REPOSITORY = "c" * 40, "d" * 64, "git.example.com/shop/orders"
NOT_COUNTED = ("block", ["no-evidence", "reported-only"])


@pytest.fixture
def runtime(portal):
    return Runtime(portal)


def allow(portal, repository, name="runtime"):
    portal.command("reporter", "allow", name, "--repository", repository)


def test_a_token_cannot_mint_a_pass(portal, runtime):
    runtime.report(subject=about(COMMIT))
    runtime.report(subject={"digest": {"sha256": CASE}})
    for subject in (COMMIT, CASE, runtime.report().log.digest):
        assert portal.gate(subject) == portal.gate(subject, REPOSITORY) == NOT_COUNTED


def test_an_allowance_is_for_one_reporter_and_repository_and_can_be_withdrawn(portal, runtime):
    runtime.report(subject=about(COMMIT))
    portal.member("other", "collector")
    allow(portal, "*", "other")
    assert portal.gate(COMMIT, REPOSITORY) == NOT_COUNTED
    allow(portal, "https://git.example.com/Shop/*")
    assert portal.gate(COMMIT, REPOSITORY) == ("escalate", ["no-reviewer"])
    assert portal.gate(COMMIT, "git.example.com/bank/ledger") == portal.gate(COMMIT) == NOT_COUNTED
    portal.command("reporter", "disallow", "runtime", "--repository", "git.example.com/shop/*")
    assert portal.gate(COMMIT, REPOSITORY) == NOT_COUNTED


def test_an_allowed_case_passes_unless_it_failed_or_has_findings(portal, runtime):
    allow(portal, "*")
    assert portal.gate(runtime.report().log.digest) == ("pass", [])
    assert portal.gate(runtime.report(status="failed").log.digest) == ("block", ["bad-result"])
    denied = runtime.report(event(1, "governance_decision", decision="deny"), event(2))
    assert portal.gate(denied.log.digest) == ("escalate", ["tool-after-denial"])


def test_a_token_vouches_for_no_reviewer(portal, runtime):
    for claim in ("reviewers", "owner"):
        assert runtime.api.post("executions/", {"external_id": "x", "agent": AGENT, claim: OWNER}).status_code == 400
    allow(portal, REPOSITORY)
    runtime.report(subject={"digest": {"sha256": CASE}}, attributes={"reviewers": [OWNER]})
    assert portal.gate(CASE, REPOSITORY) == ("escalate", ["no-reviewer"])


def test_a_token_cannot_touch_the_case_of_someone_elses_commit(portal, runtime):
    commit = portal.commit(run := a_run())
    before = load_cases(portal.workspace, [Subject.objects.get(value=commit)])
    for subject in (about(commit), {"digest": {"sha256": run.digest}}):
        runtime.report(event(1, "governance_decision", decision="deny"), event(5), status="failed", subject=subject)
    subject = Subject.objects.get(value=commit)
    assert load_cases(portal.workspace, [subject]) == before
    assert portal.gate(commit) == ("pass", [])
    assert subject.owner == OWNER


def test_nor_after_the_portals_key_is_revoked(portal, runtime):
    commit = portal.commit()
    runtime.report(status="failed", subject=about(commit))
    portal.command("trust", "revoke", portal.command("trust", "export")["name"])
    assert portal.gate(commit) == ("pass", [])
