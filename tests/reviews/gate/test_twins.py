"""Asking under another digest, or another spelling of the repository, gains no pass."""

import pytest

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.records.models import Log
from reviews.demo.producer import alignment_statement
from reviews.gate.models import GateRequest, Review
from reviews.gate.reviews import held_by_reviews
from reviews.gate.tasks import judge_changed
from tests.portal import a_run
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, use_policy

COMMIT, OTHER, TREE, SHA256 = "a" * 40, "b" * 40, "c" * 40, "d" * 64


def attest(portal, digests, key=None, **predicate):
    statement = portal.statement([run := a_run()], COMMIT, **predicate) | {"subject": [{"digest": digests}]}
    portal.take(run.data, dsse.sign(statement, key or portal.producer.key))
    return run


def test_a_decision_on_one_digest_holds_for_the_others(portal):
    attest(portal, {"gitCommit": COMMIT, "sha256": SHA256}, reviewers=None)
    reviewer = Reviewer(portal)

    def both():
        return {portal.gate(digest)[0] for digest in (COMMIT, SHA256)}

    assert both() == {"escalate"}
    reviewer.decide(SHA256)
    assert both() == {"pass"}
    assert reviewer.reopen(COMMIT).status_code == 200
    assert both() == {"escalate"}
    reviewer.decide(COMMIT, "reject")
    assert both() == {"block"}
    assert reviewer.reopen(COMMIT).status_code == 200
    reviewer.decide(COMMIT)
    assert both() == {"pass"}


def test_evidence_on_one_digest_reaches_the_others_however_late(portal):
    attest(portal, {"gitCommit": COMMIT, "sha256": SHA256})
    run = attest(portal, {"gitCommit": COMMIT}, owner="ada@example.com")
    assert portal.gate(SHA256, REPOSITORY) == ("pass", [])
    judge_changed(portal.workspace)
    portal.take(portal.producer.sign(alignment_statement(run, "It left the task.")))
    judge_changed(portal.workspace)
    assert GateRequest.objects.get().outcome == "escalate"
    ada = Reviewer(portal, "ada")
    assert ada.sign(review := ada.review_of(SHA256, REPOSITORY)).status_code == 403
    assert run.digest in portal.pages("ada").get(f"/w/default/reviews/{review['id']}/").text
    attest(portal, {"gitCommit": COMMIT}, result="FAILED")
    assert portal.gate(SHA256, REPOSITORY) == ("block", ["bad-result", "misaligned"])


def test_neither_a_shared_tree_nor_an_unknown_key_makes_two_things_one(portal):
    attest(portal, {"gitCommit": COMMIT, "gitTree": TREE}, result="FAILED")
    attest(portal, {"gitCommit": OTHER, "gitTree": TREE})
    attest(portal, {"gitCommit": OTHER, "sha256": SHA256}, PrivateKey.generate())
    assert [portal.gate(digest)[0] for digest in (COMMIT, OTHER, TREE, SHA256)] == ["block", "pass", "block", "block"]


def test_a_repository_with_no_host_escapes_no_scoped_rule(portal):
    use_policy(portal, always(effect="block", repositories=[REPOSITORY]))
    commit = portal.commit()
    assert portal.gate(commit, "shop/orders") == ("block", ["always"])
    assert portal.gate(commit, "git.example.com/shop/other") == ("pass", [])


@pytest.mark.parametrize("repository", ["", REPOSITORY])
@pytest.mark.parametrize("digests", [(COMMIT, SHA256), (SHA256, COMMIT)])
def test_two_digests_of_one_thing_share_one_review(portal, digests, repository):
    attest(portal, {"gitCommit": COMMIT, "sha256": SHA256}, reviewers=None)
    reviewer = Reviewer(portal)
    first, second = (reviewer.review_of(digest, repository) for digest in digests)
    judge_changed(portal.workspace)
    assert first["id"] == second["id"] == Review.objects.get(subject__value=COMMIT).pk
    assert reviewer.sign(first).status_code == 201
    judge_changed(portal.workspace)
    assert {inquiry.outcome for inquiry in GateRequest.objects.all()} <= {"pass"}
    assert [reviewer.review_of(digest, repository)["state"] for digest in digests] == ["approved", "approved"]


def test_two_commits_with_one_tree_each_get_their_own_review(portal):
    reviewer = Reviewer(portal)
    attest(portal, {"gitCommit": COMMIT, "gitTree": TREE}, reviewers=None)
    reviewer.decide(TREE)
    attest(portal, {"gitCommit": OTHER, "gitTree": TREE}, reviewers=None)
    assert [reviewer.review_of(digest)["subject"] for digest in (COMMIT, OTHER, TREE)] == [COMMIT, OTHER, TREE]
    assert [portal.gate(digest)[0] for digest in (COMMIT, OTHER, TREE)] == ["pass", "escalate", "escalate"]


def test_an_open_review_keeps_the_logs_that_are_cited_under_its_other_digest(portal):
    attest(portal, {"gitCommit": COMMIT, "sha256": SHA256}, reviewers=None)
    attest(portal, {"sha256": SHA256})
    portal.gate(COMMIT)
    logs = list(Log.objects.filter(state="present"))
    assert len(logs) == 2 and held_by_reviews(portal.workspace, logs) == {log.pk for log in logs}
