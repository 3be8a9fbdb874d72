import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.values import sha256
from evidence.records.ingest import Import
from evidence.records.keys import own_key, revoke_key, trust_key
from evidence.records.models import Log
from evidence.records.uploads import Uploads
from reviews.demo.producer import alignment_statement, commit_subject
from reviews.desk.actions import required_text
from reviews.gate.models import Review, SignOff
from reviews.gate.tasks import judge_changed
from reviews.retention.holds import kept_by
from tests.portal import OWNER, a_run
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, use_policy
from tests.reviews.retention.officers import Officers, mentioning


def payload(envelope):
    return base64.b64decode(json.loads(envelope)["payload"])


def predicate(envelope):
    return json.loads(payload(envelope))["predicate"]


def test_an_approval_passes_the_gate_and_says_what_it_rests_on(portal):
    version = use_policy(portal, always())
    commit, reviewer = portal.commit(run := a_run(), reviewers=None), Reviewer(portal)
    aligned = portal.producer.sign(alignment_statement(run))
    portal.take(aligned)
    signed = predicate(reviewer.decide(commit))
    assert portal.gate(commit) == ("pass", ["no-reviewer", "always"])
    assert reviewer.review_of(commit)["state"] == "approved"
    assert signed["reviewer"] == {"name": "reviewer", "email": "reviewer@example.com", "login": "reviewer"}
    assert (signed["workspace"], signed["previous"]) == (str(portal.workspace.uuid), None)
    assert (signed["policyVersion"], signed["credential"]) == (version, {"type": "password"})
    assert signed["basis"]["logs"] == [run.digest]
    assert signed["basis"]["statements"] == sorted(sha256(payload(e)) for e in portal.producer.files.values())
    assert [(r["rule"], len(r["ruleDigest"])) for r in signed["basis"]["reasons"]] == [
        ("always", 64),
        ("no-reviewer", 64),
    ]


def test_each_refusal_has_its_status_and_signs_nothing(portal):
    reviewer = Reviewer(portal)
    review = reviewer.review_of(portal.commit(reviewers=None))
    refusals = [
        ({"password": "wrong"}, 403),
        ({"password": ""}, 403),
        ({"decision": "maybe"}, 400),
        ({"reason": " "}, 400),
        ({"reason": "a\x00"}, 400),
        ({"reason": "x" * 4001}, 400),
        ({"basis": "0" * 64}, 409),
    ]
    for changes, status in refusals:
        assert reviewer.sign(review, **changes).status_code == status, changes
    path = f"reviews/{review['id']}/"
    assert portal.api("admin").post(f"{path}sign-off/").status_code == 403
    assert portal.api("collector").get(path).status_code == 403
    assert Reviewer(portal.another_workspace()).sign(review).status_code == 404
    assert reviewer.api.get(f"reviews/{10**30}/").status_code == 404
    assert reviewer.api.post(f"{path}reopen/", {"reason": "It is open."}).status_code == 409
    use_policy(portal, require_passkeys=True)
    assert reviewer.sign(review).status_code == 403
    assert not SignOff.objects.exists()


def test_a_line_break_counts_once_in_a_reasons_length():
    assert required_text("x\r\n" * 2000, "A reason") == "\n".join("x" * 2000)


def test_owners_cannot_decide_under_any_name(portal):
    ada = Reviewer(portal, "ada")
    member = portal.member("ada")
    member.aliases = ["Ada.L@Old.example", "octo-ada"]
    member.save()
    names = [
        "ADA",
        "Ada@Example.com",
        "ada.l@old.example",
        "@Octo-Ada",
        "Ada L <ada@example.com>",
        "mailto:ada@example.com",
    ]
    for name in names:
        assert ada.sign(ada.review_of(portal.commit(owner=name, reviewers=None))).status_code == 403, name
    assert ada.sign(ada.review_of(portal.commit(owner="ada@elsewhere.example", reviewers=None))).status_code == 201


def test_two_reviewers_racing_yield_one_decision(portal):
    reviewers, commit = [Reviewer(portal, "ada"), Reviewer(portal, "bo")], portal.commit(reviewers=None)
    review, start = reviewers[0].review_of(commit), threading.Barrier(2)

    def race(reviewer, decision):
        start.wait()
        try:
            return reviewer.sign(review, decision).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(race, reviewers, ["approve", "reject"]))
    assert sorted(statuses) == [201, 409]
    assert SignOff.objects.count() == 1
    assert portal.gate(commit)[0] == ("pass" if statuses[0] == 201 else "block")


def test_a_rule_can_demand_two_people_and_the_first_voids_nothing(portal):
    use_policy(portal, always(reviewers=2))
    ada, bo, commit = Reviewer(portal, "ada"), Reviewer(portal, "bo"), portal.commit()
    review = bo.review_of(commit)
    first = ada.decide(commit)
    assert portal.gate(commit)[0] == "escalate"
    assert ada.sign(review).status_code == 409
    second = bo.api.get(f"evidence/{bo.sign(review).json()['evidence']}/").content
    assert portal.gate(commit)[0] == "pass"
    assert predicate(second)["previous"] == sha256(payload(first))


def test_only_a_changed_basis_voids_a_form_or_an_approval(portal):
    use_policy(portal, rule := always())
    run, reviewer = a_run(400), Reviewer(portal)
    commit = portal.commit(run)
    review = reviewer.review_of(commit)
    log = Log.objects.get()
    assert kept_by(portal.workspace, [log]) == {log: "hold"}
    use_policy(portal, rule, always("noted", "alert"), always("never", when="false"))
    portal.take(run.data, *portal.producer.files.values())
    assert reviewer.sign(review).status_code == 201
    assert kept_by(portal.workspace, [log]) == {log: None}

    use_policy(portal, rule | {"remedy": "Reworded."})
    Officers(portal).erase(run)
    assert Log.objects.get().state == "erased"
    assert portal.gate(commit) == ("pass", ["always"])

    use_policy(portal, rule | {"when": "size(logs) > 0"})
    assert portal.gate(commit) == ("escalate", ["always"])
    review = reviewer.review_of(commit)
    portal.take(portal.producer.sign(alignment_statement(run)))
    assert reviewer.sign(review).status_code == 409
    reviewer.decide(commit)
    assert portal.gate(commit)[0] == "pass"


def test_no_approval_cures_a_block(portal):
    commit, reviewer = portal.commit(reviewers=None), Reviewer(portal)
    reviewer.decide(commit)
    portal.take(portal.producer.sign(portal.statement([a_run()], commit)))
    assert portal.gate(commit) == ("block", ["log-missing", "no-reviewer"])
    assert Review.objects.get().state == "closed"


def test_a_rejection_blocks_until_it_is_reopened_and_superseded(portal):
    use_policy(portal, always())
    commit, reviewer = portal.commit(), Reviewer(portal)
    approval = reviewer.decide(commit)
    assert reviewer.reopen(commit).status_code == 200
    assert portal.gate(commit)[0] == "escalate"
    reviewer.decide(commit, "reject")
    assert reviewer.sign(reviewer.review_of(commit)).status_code == 409

    portal.take(approval, json.dumps(json.loads(approval), indent=1).encode())
    use_policy(portal)
    portal.commit(commit=commit)
    revoke_key(portal.operator, own_key(portal.workspace).name)
    assert portal.gate(commit) == portal.gate(commit, REPOSITORY) == ("block", ["rejected"])

    assert Reviewer(portal, "owner").reopen(commit).status_code == 403
    assert reviewer.reopen(commit).json()["state"] == "open"
    assert portal.gate(commit) == ("block", ["rejected"])
    reviewer.decide(commit)
    assert portal.gate(commit) == ("pass", [])
    revoke_key(portal.operator, own_key(portal.workspace).name)
    assert portal.gate(commit) == ("block", ["rejected"])


def test_an_approval_binds_its_repository_and_its_key(portal):
    commit, reviewer = portal.commit(reviewers=None), Reviewer(portal)
    judge_changed(portal.workspace)
    reviewer.decide(commit, repository=f"https://{REPOSITORY}.git")
    assert portal.gate(commit, "git.example.com/shop/payments")[0] == "escalate"
    assert portal.gate(commit, REPOSITORY)[0] == portal.gate(commit)[0] == "pass"
    states = dict(Review.objects.values_list("repository", "state"))
    assert states == {REPOSITORY: "approved", "git.example.com/shop/payments": "open"}
    revoke_key(portal.operator, own_key(portal.workspace).name)
    assert portal.gate(commit, REPOSITORY)[0] == "escalate"


@pytest.fixture
def outside(portal):
    """A waiting commit, and a maker of sign-offs for it under another key that is trusted for them."""
    key, commit = PrivateKey.generate(), portal.commit(reviewers=None)
    trust_key(portal.operator, "elsewhere", key.public.pem.encode(), ["sign-off"])
    content = {
        "workspace": str(portal.workspace.uuid),
        "decision": "approve",
        "reviewer": {"name": "Bo", "email": "bo@example.com"},
        "basis": Reviewer(portal).review_of(commit)["basis_content"],
    }

    def make(signer=key, subject=commit, **changes):
        statement = {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [commit_subject(subject)],
            "predicateType": "urn:apeportal:predicate:sign-off:v1",
            "predicate": content | changes,
        }
        return dsse.sign(statement, signer)

    return commit, make


def test_a_sign_off_counts_only_for_its_subject_workspace_and_a_key_trusted_for_it(portal, outside):
    commit, make = outside
    portal.take(
        make(portal.producer.key),
        make(PrivateKey.generate(), decision="reject"),
        make(workspace=str(portal.another_workspace().workspace.uuid)),
        make(subject="f" * 40),
        make(reviewer={"name": "Owner", "email": OWNER.upper()}),
        make(reviewer=None),
        make(basis={"reasons": 5}, previous=[]),
    )
    assert portal.gate(commit)[0] == "escalate"
    portal.take(make())
    assert portal.gate(commit)[0] == "pass"


def test_the_chain_gives_the_order_whatever_the_order_of_arrival(portal, outside):
    commit, make = outside
    approval = make(time="2030-01-01T00:00:00Z")
    rejection = make(decision="reject", previous=sha256(payload(approval)))
    portal.take(rejection)
    portal.take(approval, make(previous=sha256(payload(approval)), reason="A fork."))
    assert portal.gate(commit)[0] == "block"
    portal.take(make(previous=sha256(payload(rejection))))
    assert portal.gate(commit)[0] == "pass"


def test_an_imported_approval_is_held_to_its_credential(portal, outside):
    commit, make = outside
    portal.take(make(credential={"type": "passkey", "contents": [], "assertion": {}}))
    assert portal.gate(commit)[0] == "escalate"
    Reviewer(portal).decide(approved_here := portal.commit(reviewers=None))
    portal.take(make(credential={"type": "password"}))
    assert portal.gate(commit)[0] == "pass"
    use_policy(portal, require_passkeys=True)
    assert (portal.gate(commit)[0], portal.gate(approved_here)[0]) == ("escalate", "pass")


def test_an_imported_approval_under_an_owners_alias_neither_counts_nor_lifts_a_rejection(portal, outside):
    commit, make = outside
    member = portal.member("owner", "reviewer")
    member.aliases = ["@Octo"]
    member.save()
    portal.take(make(reviewer={"login": "octo"}))
    assert portal.gate(commit)[0] == "escalate"
    rejection = Reviewer(portal).decide(commit, "reject")
    portal.take(make(reviewer={"login": "octo"}, previous=sha256(payload(rejection))))
    assert portal.gate(commit)[0] == "block"


def test_the_owner_of_a_cited_log_cannot_sign_at_the_desk(portal):
    run, bo = a_run(3), Reviewer(portal, "bo")
    Import(portal.operator, Uploads([("log", run.data)]), labels={"owner": "Bo <bo@example.com>"}).run()
    assert bo.sign(bo.review_of(portal.commit(run, reviewers=None))).status_code == 403


def test_an_imported_approval_by_a_logs_owner_does_not_count_even_once_the_log_is_deleted(portal, outside):
    _, make = outside
    run = mentioning()
    Import(portal.operator, Uploads([("log", run.data)]), labels={"owner": "cy@example.com"}).run()
    review = Reviewer(portal).review_of(commit := portal.commit(run, reviewers=None))
    portal.take(make(subject=commit, basis=review["basis_content"], reviewer={"email": "cy@example.com"}))
    before = portal.gate(commit)[0]
    Review.objects.all().delete()  # or it would hold the log
    assert Officers(portal).erase(run)["state"] == "done"
    assert (before, portal.gate(commit)[0]) == ("escalate", "escalate")


def test_an_approval_falls_when_its_signer_turns_out_to_be_the_owner(portal):
    Reviewer(portal, "ada").decide(commit := portal.commit(reviewers=None))
    assert portal.gate(commit)[0] == "pass"
    member = portal.member("ada")
    member.aliases = [OWNER.upper()]
    member.save()
    assert portal.gate(commit)[0] == "escalate"


def test_a_reopened_review_waits_even_if_its_rule_has_gone(portal):
    use_policy(portal, always())
    commit, reviewer = portal.commit(), Reviewer(portal)
    reviewer.decide(commit)
    use_policy(portal)
    assert reviewer.reopen(commit).json()["state"] == "open"
    assert portal.gate(commit) == ("escalate", ["reopened"])
    reviewer.decide(commit)
    assert (portal.gate(commit), reviewer.review_of(commit)["state"]) == (("pass", []), "approved")


def test_an_imported_approval_with_no_review_falls_when_its_signer_turns_out_to_be_the_owner(portal, outside):
    commit, make = outside
    Review.objects.all().delete()
    portal.take(make(reviewer={"login": "octo"}))
    assert portal.gate(commit)[0] == "pass"
    member = portal.member("owner", "reviewer")
    member.aliases = ["octo"]
    member.save()
    assert portal.gate(commit)[0] == "escalate"


def test_a_key_of_another_repository_puts_no_words_on_a_review_or_in_a_sign_off(portal):
    key, commit = PrivateKey.generate(), portal.commit(a_run(2), reviewers=None, intents=["Move the money"])
    trust_key(portal.operator, "labs", key.public.pem.encode(), repositories=["git.example.com/labs"])
    other = portal.statement([a_run()], commit, intents=["Fix a typo"], owner="someone@example.com")
    subject = {"name": "https://git.example.com/labs/toy", "digest": {"gitTree": commit}}
    portal.take(dsse.sign(other | {"subject": [subject]}, key))
    reviewer, client = Reviewer(portal), portal.pages("reviewer")
    for path in (f"/reviews/{reviewer.review_of(commit, REPOSITORY)['id']}/", "/reviews/"):
        text = client.get(path).text
        assert "Move the money" in text and not any(word in text for word in ("typo", "someone@", "labs/toy"))
    (signed,) = json.loads(payload(reviewer.decide(commit, repository=REPOSITORY)))["subject"]
    assert signed["digest"] == {"gitCommit": commit} and "labs" not in signed["name"]
