import json

import jsonschema
import pytest
from django.db import DatabaseError

from apeportal.errors import Invalid
from apeportal.notices.actions import add_channel
from apeportal.notices.models import Notice
from evidence.formats import dsse
from evidence.records.keys import own_key
from reviews.demo.producer import commit_subject
from reviews.gate.actions import ask
from reviews.gate.forges import connect_forge
from reviews.gate.models import EmergencyException, Review, SignOff
from reviews.gate.statuses import post_statuses
from reviews.gate.summaries import signed_summary
from reviews.gate.tasks import judge_changed
from tests.portal import a_run
from tests.reviews.branches import force_push, snapshot
from tests.reviews.desk_support import REPOSITORY, SIGN_OFF_SCHEMA, Listener, Reviewer, use_policy


def let_through(portal, commit, name="admin", **changes):
    review = Reviewer(portal).review_of(commit, REPOSITORY)
    body = {"reason": "Checkout is down.", "basis": review["basis"], "password": portal.PASSWORD} | changes
    return portal.api(name).post(f"reviews/{review['id']}/exception/", body)


def content(envelope):
    return json.loads(dsse.parse_envelope(envelope).payload)


def test_a_later_approval_replaces_an_exceptions_commit_status(portal):
    commit = portal.commit(force_push(a_run()))
    portal.gate(commit, REPOSITORY)
    let_through(portal, commit)
    with Listener() as forge:
        connect_forge(portal.operator, "github", "git.example.com", "secret", forge.url)
        post_statuses(portal.workspace)
        Reviewer(portal).decide(commit, repository=REPOSITORY)
        judge_changed(portal.workspace)
        post_statuses(portal.workspace)
    assert forge.sent("description") == ["Emergency exception: the review is still open", "Approved by a reviewer"]


def test_an_exception_lets_one_commit_through_and_leaves_its_review_open(portal, tmp_path):
    run = force_push(a_run())
    commit = portal.commit(run)
    portal.gate(commit, REPOSITORY)
    add_channel(portal.operator, "chat", "json://127.0.0.1")
    made = let_through(portal, commit)
    assert (made.status_code, made.json()["state"], SignOff.objects.count()) == (201, "open", 0)
    answer = ask(portal.operator, commit, REPOSITORY)
    assert (answer["verdict"], answer["approvers"], answer["review"]) == ("pass", [], Review.objects.get().pk)
    assert [reason["rule"] for reason in answer["reasons"]] == ["force-push", "emergency-exception"]
    assert Notice.objects.filter(title__startswith="Emergency exception").count() == 1
    assert "let through" in portal.pages("reviewer").get("/reviews/").text
    assert "Checkout is down." in portal.pages("reviewer").get(f"/reviews/{answer['review']}/").text
    assert content(signed_summary(portal.operator, commit, REPOSITORY))["predicate"]["verificationResult"] == "FAILED"
    assert let_through(portal, commit).status_code == 409

    envelope = portal.api("auditor").get(f"evidence/{made.json()['evidence']}/").content
    jsonschema.validate(content(envelope)["predicate"], SIGN_OFF_SCHEMA)
    (file := tmp_path / "exception.json").write_bytes(envelope)
    (key := tmp_path / "key.pub").write_text(own_key(portal.workspace).pem)
    assert portal.command("verify", file, "--key", key)["envelopes"][0]["sign_off"]["decision"] == "exception"
    with pytest.raises(DatabaseError):
        EmergencyException.objects.update(reason="Routine.")

    assert portal.gate(commit, "git.example.com/shop/fork")[0] == "escalate"
    assert portal.gate(portal.commit(snapshot(run).reply("More.")), REPOSITORY)[0] == "escalate"
    reviewer = Reviewer(portal)
    reviewer.decide(commit, repository=REPOSITORY)
    assert ask(portal.operator, commit, REPOSITORY)["exception"] is None
    reviewer.api.post(f"reviews/{answer['review']}/reopen/", {"reason": "Second thoughts."})
    assert portal.gate(commit, REPOSITORY)[0] == "escalate"
    assert portal.command("audit")["problems"] == []


def test_an_exception_never_lifts_a_block_and_a_new_reason_ends_it(portal):
    reviewer, commits = Reviewer(portal), [portal.commit(run := a_run(), reviewers=None) for _ in range(3)]
    assert [let_through(portal, commit).status_code for commit in commits] == [201] * 3
    reviewer.decide(commits[0], "reject", REPOSITORY)
    portal.commit(commit=commits[1], result="FAILED")
    portal.take(force_push(run).data)
    assert [portal.gate(commit, REPOSITORY)[0] for commit in commits] == ["block", "block", "escalate"]
    review = reviewer.review_of(commits[0], REPOSITORY)
    reviewer.api.post(f"reviews/{review['id']}/reopen/", {"reason": "It is urgent."})
    assert "no exception lifts a block" in let_through(portal, commits[0]).json()["detail"]


def test_only_a_named_person_with_a_credential_and_a_reason_can_make_one(portal):
    commit = portal.commit(reviewers=None, owner="dev@example.com")
    portal.member("dev", "admin")
    portal.member("oncall", "auditor")
    assert [let_through(portal, commit, name).status_code for name in ("reviewer", "collector", "dev")] == [403] * 3
    assert [let_through(portal, commit, password=word).status_code for word in ("", "wrong")] == [403] * 2
    assert (
        let_through(portal, commit, reason=" ").status_code,
        let_through(portal, commit, basis="0" * 64).status_code,
    ) == (400, 409)
    with pytest.raises(Invalid, match="nobody"):
        use_policy(portal, exceptions_by=["nobody"])
    use_policy(portal, exceptions_by=["OnCall"], require_passkeys=True)
    assert let_through(portal, commit, "oncall").status_code == 403
    use_policy(portal, exceptions_by=["OnCall"])
    assert let_through(portal, commit).status_code == 403
    assert portal.gate(commit, REPOSITORY)[0] == "escalate"
    assert let_through(portal, commit, "oncall").status_code == 201

    other = portal.commit(reviewers=None)
    forged = content(bytes(EmergencyException.objects.get().envelope.body)) | {"subject": [commit_subject(other)]}
    forged["predicate"]["basis"] = Reviewer(portal).review_of(other, REPOSITORY)["basis_content"]
    portal.take(portal.producer.sign(forged))
    assert portal.gate(other, REPOSITORY)[0] == "escalate"
