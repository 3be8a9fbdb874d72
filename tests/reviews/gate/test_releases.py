"""`gate --release`."""

import pytest

from evidence.impact.models import SavedSearch
from evidence.impact.triage import triage_by_digest
from evidence.records.keys import revoke_key
from reviews.gate import releases
from tests.portal import a_run
from tests.reviews.desk_support import Listener, Reviewer
from tests.shipping import ORDERS, Clone, Pipeline, Shop

STATUSES = {"pass": 0, "block": 1, "escalate": 3}


@pytest.fixture
def shop(portal):
    return Shop(portal)


def assert_verdict(portal, subject, verdict, *rules, options=()):
    answer = portal.command("gate", subject, "--release", *options, status=STATUSES[verdict])
    assert (answer["verdict"], {reason["rule"] for reason in answer["reasons"]}) == (verdict, set(rules))
    return answer


def test_a_release_is_no_better_than_any_commit_since_the_last_tag(portal, shop):
    ci, clone = shop.ci, shop.clone
    clone.git("switch", "--create", "topic", "v1")
    unreviewed = clone.commit()
    clone.git("switch", "main")
    clone.git("merge", "topic")
    merge, top = clone.head, clone.commit(tag="v4")
    ci.attest(top)
    ci.attest(unreviewed, reviewers=None)
    ci.history(clone)
    image = ci.build(top)
    assert portal.gate(top) == ("pass", [])
    (waits,) = portal.gate(unreviewed)[1]
    blocked = assert_verdict(portal, image, "block", "no-evidence", waits)
    assert merge[:10] in blocked["reasons"][0]["message"]
    assert (blocked["release"]["since"], blocked["release"]["added"]) == ("v3", 3)

    ci.attest(merge)
    assert assert_verdict(portal, top, "escalate", waits)["review"] == Reviewer(portal).review_of(unreviewed)["id"]
    Reviewer(portal).decide(unreviewed)
    assert portal.command("gate", image, "--release")["verdict"] == "pass"


def test_an_open_incident_blocks_every_release_that_holds_a_hit(portal, shop):
    assert_verdict(portal, shop.third, "pass")
    incident = shop.open_incident()
    assert portal.gate(shop.third) == ("pass", [])
    for subject in (shop.second, shop.image, shop.third):
        (reason,) = assert_verdict(portal, subject, "block", "incident")["reasons"]
        assert reason["subject"] == shop.bad
    assert_verdict(portal, shop.first, "pass")
    shop.triage(incident, "cleared")
    assert_verdict(portal, shop.third, "pass")


def test_a_hit_before_the_last_tag_blocks_though_its_key_is_revoked(portal, shop):
    shop.open_incident()
    revoke_key(portal.operator, "collector")
    reasons = portal.command("gate", shop.third, "--release", status=1)["reasons"]
    assert [reason["subject"] for reason in reasons if reason["rule"] == "incident"] == [shop.bad]


def test_a_possible_hit_blocks_through_a_cherry_pick_and_before_it_is_counted(portal, shop, monkeypatch):
    shop.open_incident()
    ci, clone = shop.ci, shop.clone
    possible = clone.commit()
    clone.git("switch", "--create", "maintenance", "v1")
    clone.git("cherry-pick", possible)
    clone.git("tag", "v1.1")
    untagged = clone.commit()
    clone.commit()
    ci.history(clone, "--branch", "main")
    ci.attest(untagged)
    assert_verdict(portal, untagged, "pass")
    ci.attest(possible, run=a_run(tool=shop.TOOL))
    monkeypatch.setattr(releases, "rerun_if_quick", lambda saved: SavedSearch.objects.get(pk=saved.pk))
    assert portal.gate(possible)[0] == "escalate"
    assert_verdict(portal, untagged, "block", "incident")


def test_a_hit_on_no_branch_blocks_the_releases_that_may_hold_its_squash(portal, shop, monkeypatch):
    incident = shop.open_incident()
    shop.triage(incident, "cleared")
    gone, elsewhere, later = "a" * 40, "b" * 40, "c" * 40
    shop.ci.attest(gone, run=a_run(tool=shop.TOOL))
    shop.ci.attest(later, run=a_run(-1, tool=shop.TOOL))
    portal.commit(a_run(tool=shop.TOOL), commit=elsewhere, repository="git.example.com/shop/other")
    with monkeypatch.context() as uncounted:
        uncounted.setattr(releases, "rerun_if_quick", lambda saved: SavedSearch.objects.get(pk=saved.pk))
        reasons = assert_verdict(portal, shop.third, "block", "incident")["reasons"]
    assert assert_verdict(portal, shop.third, "block", "incident")["reasons"] == reasons
    assert [(reason["subject"], "on no branch" in reason["message"]) for reason in reasons] == [(gone, True)]
    triage_by_digest(portal.actor("auditor"), incident, {gone}, "remediated", "It was abandoned.")
    assert_verdict(portal, shop.third, "pass")


def test_a_gap_is_never_a_pass(portal, tmp_path):
    ci, clone = Pipeline(portal), Clone.new(tmp_path / "orders")
    commits = [clone.commit(), clone.commit(tag="v1"), clone.commit()]
    ci.attest(*commits)
    assert_verdict(portal, clone.head, "block", "history-gap")
    assert_verdict(portal, ci.build(clone.head), "block", "history-gap")
    assert_verdict(portal, "v1", "block", "full-digest")
    ci.history(clone.copy(tmp_path / "shallow", "--depth=2"))
    assert_verdict(portal, clone.head, "block", "history-gap")
    ci.history(clone)
    ci.history(Clone(tmp_path / "shallow"), "--repository", "git.example.com/mirror/orders")
    assert_verdict(portal, clone.head, "pass")
    assert_verdict(portal, clone.head, "pass", options=["--repository", ORDERS])
    assert_verdict(portal, clone.head, "block", "history-gap", options=["--repository", "git.example.com/shop/other"])
    revoke_key(portal.operator, "ci")
    assert_verdict(portal, clone.head, "block", "history-gap")

    Pipeline(portal, "limited", limits=[ORDERS]).history(clone)
    assert_verdict(portal, clone.head, "block", "history-gap")
    assert_verdict(portal, clone.head, "pass", options=["--repository", ORDERS])


def test_it_is_asked_through_the_api_and_an_older_portal_is_refused(portal, shop, server):
    shop.open_incident()
    api = portal.api("collector")
    assert api.get(f"gate/{shop.third}/", {"release": "true"}).json()["verdict"] == "block"
    assert api.get(f"gate/{shop.third}/", {"release": "perhaps"}).status_code == 400
    remote = ["--url", server, "--token", portal.token("collector"), "--repository", ORDERS]
    assert assert_verdict(portal, shop.image, "block", "incident", options=remote)["repository"] == ORDERS
    with Listener() as older:
        older.answers.append((200, {}, {"verdict": "pass", "reasons": []}))
        refused = portal.command("gate", shop.third, "--release", "--url", older.url, "--token", "t", status=2)
    assert "cannot judge a release" in refused["error"]
