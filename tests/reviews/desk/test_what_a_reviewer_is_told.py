"""The review page hides nothing, and claims no more than is known."""

import json

import pytest
from django.db import DatabaseError

from reviews.gate.models import Review, SignOff
from reviews.gate.tasks import judge_changed
from tests.portal import a_run
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, use_policy


def page_of(portal, commit):
    return portal.pages("reviewer").get(f"/reviews/{Reviewer(portal).review_of(commit)['id']}/").text


def test_the_agents_summary_is_shown_as_a_claim(portal):
    text = page_of(portal, portal.commit(reviewers=None, intents=["Tidy"], processSummary="All tests pass."))
    assert text.index("The task, according") < text.index("not that it is true") < text.index("All tests pass.")
    assert ">commit</a>" in text


def test_a_password_is_never_passed_off_as_the_reviewers_own_signature(portal):
    commit = portal.commit(reviewers=None)
    assert "only the portal’s key vouches" in page_of(portal, commit)
    Reviewer(portal).decide(commit)
    assert "only the portal's key vouches" in page_of(portal, commit)


def test_a_bad_signature_leaves_nothing_to_approve(portal):
    commit, run = "a" * 40, a_run()
    envelope = json.loads(portal.producer.sign(portal.statement([run], commit, reviewers=None)))
    envelope["signatures"] = json.loads(portal.producer.sign(portal.statement([run], "b" * 40)))["signatures"]
    portal.take(run.data, json.dumps(envelope).encode())
    judge_changed(portal.workspace)
    assert portal.gate(commit) == ("block", ["no-evidence"])
    assert not Review.objects.exists()


def test_a_decision_cannot_be_edited(portal):
    Reviewer(portal).decide(portal.commit(reviewers=None), "reject")
    with pytest.raises(DatabaseError):
        SignOff.objects.update(decision="approve")


def test_what_is_held_at_the_gate_comes_first_and_signing_says_what_the_gate_now_answers(portal):
    older, held = portal.commit(reviewers=None), portal.commit(reviewers=None)
    judge_changed(portal.workspace)
    portal.gate(held, REPOSITORY)
    client = portal.pages("reviewer")
    first, second = client.get("/reviews/").context["page"].rows
    assert (first.subject.value, second.subject.value) == (held, older)
    fields = {"seen": f"{first.pk}:{first.basis}", "decision": "approve", "reason": "Ok", "password": portal.PASSWORD}
    shown = client.post(f"/reviews/{first.pk}/", fields, follow=True)
    assert f"the gate now answers “pass” for {held[:10]}" in shown.text and shown.context["review"] == second


def test_a_noisy_rule_is_one_chore_and_is_marked_as_noisy(portal):
    use_policy(portal, always())
    for _ in range(10):
        portal.commit()
    judge_changed(portal.workspace)
    client, reviews = portal.pages("reviewer"), list(Review.objects.all())
    assert "9 more like this" in client.get(f"/reviews/{reviews[0].pk}/").text
    assert not client.get("/policy/").context["rules"][0][1].noisy
    fields = {"decision": "approve", "reason": "False alarms.", "password": portal.PASSWORD}
    client.post("/reviews/together/", fields | {"seen": [f"{review.pk}:{review.basis}" for review in reviews]})
    shown = client.get("/policy/")
    ((_, record),) = shown.context["rules"]
    assert (record.fired, record.approved, record.noisy) == (10, 10, True)
    assert "?view=all&amp;rule=always" in shown.text
    assert len(client.get("/reviews/?view=all&rule=always").context["page"].rows) == 10
