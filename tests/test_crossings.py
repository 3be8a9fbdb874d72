"""Features that meet: each test does one thing in the middle of another."""

import csv
from datetime import timedelta

import pytest
from django.utils import timezone

from apeportal.accounts.actions import change_member, remove_member, revoke_token
from evidence.formats.changes import CHANGE_FORMAT
from evidence.formats.values import sha256
from evidence.impact.incidents import close_incident, open_incident
from evidence.impact.saved_searches import save_search
from evidence.impact.search.query import Query
from evidence.records.models import Log
from reviews.retention.erasure import tasks
from reviews.retention.erasure.actions import close, justify_keeping, propose
from reviews.retention.models import Deletion, Erasure, Hold
from tests.portal import ORDERS
from tests.reviews.retention.officers import NAME, Officers, mentioning, predicate, state
from tests.shipping import Pipeline, Shop
from tests.snapshots import Growing
from tests.workshop import Workshop


@pytest.fixture
def officers(portal):
    return Officers(portal)


@pytest.mark.parametrize("key", ["collector", "ci"])
def test_revoking_a_key_during_an_incident_clears_nothing(portal, officers, key):
    shop = Shop(portal)
    incident, api = shop.open_incident(), portal.api("auditor")
    (log,) = api.get(f"subjects/{shop.bad}/").json()["logs"]
    portal.command("trust", "revoke", key)
    hits = api.get("impact/", {"tool": shop.TOOL}).json()["results"]
    assert {hit["subject"] for hit in hits} == {shop.bad, shop.unmerged}
    assert portal.gate(shop.bad)[0] == portal.command("gate", shop.image, "--release", status=1)["verdict"] == "block"
    exposure = api.get(f"incidents/{incident.pk}/exposure/").json()
    states = {one["name"]: one["state"] for one in exposure["environments"]}
    assert states["production"] == {"collector": "exposed", "ci": "unknown"}[key]
    assert officers.kept_by(officers.propose(logs=[log["digest"]])) == {log["digest"]: "hold"}


def test_erasing_a_session_in_a_release_leaves_its_record(portal, officers, tmp_path):
    shop = Workshop.new(tmp_path / "orders")
    shop.prompt("Add the VAT.")
    shop.write("vat.py", "def vat(net):\n    return net * 19 / 100\n")
    shop.save()
    shop.git("tag", "v1")
    commit = shop.attest(portal)
    Pipeline(portal).history(shop)
    before = portal.command("release", "v1")
    assert (before["verdict"], before["agent_share"]) == ("pass", 1)
    assert Log.objects.get(format=CHANGE_FORMAT).dated_at.timestamp() == int(shop.git("log", "--format=%ct"))
    assert officers.erase(shop)["state"] == "done"
    assert portal.command("release", "v1") == before
    (hit,) = portal.api("auditor").get("impact/", {"tool": "Write"}).json()["results"]
    assert (hit["subject"], hit["releases"]) == (commit, ["v1"])


def test_a_limited_reader_s_hold_keeps_a_session_that_they_lose_sight_of(portal, officers):
    own, other = mentioning(), mentioning()
    portal.commit(own)
    portal.commit(other, repository="git.example.com/pay/ledger")
    name = portal.limited("lee", "auditor")
    hold = portal.api(name).post("holds/", {"reason": "A dispute.", "repositories": [ORDERS]}).json()["id"]
    assert own.digest in portal.pages(name).get(f"/holds/{hold}/logs/").text
    portal.commit(own, repository="git.example.com/pay/ledger")
    shown = portal.pages(name).get(f"/holds/{hold}/logs/").text
    assert [text in shown for text in (own.digest, other.digest, "pay/ledger")] == [False] * 3
    officers.erase(mentions=[NAME])
    assert (state(own), state(other)) == ("present", "erased")


def test_a_backup_from_the_middle_of_an_erasure_finishes_it(portal, officers, tmp_path, monkeypatch):
    runs = [mentioning() for _ in range(3)]
    commit = portal.commit(*runs)
    erase_batch = tasks._erase_batch

    def back_up_after_the_first(*arguments):
        erase_batch(*arguments)
        if Deletion.objects.count() == 1:
            portal.command("backup", tmp_path / "backup")

    monkeypatch.setattr(tasks, "BATCH", 1)
    monkeypatch.setattr(tasks, "_erase_batch", back_up_after_the_first)
    receipt = officers.erase(mentions=[NAME])["receipt"]
    portal.command("restore", tmp_path / "backup", "--replace")
    assert {state(run) for run in runs} == {"erased"}
    tasks.follow_up(portal.workspace)
    finished = Erasure.objects.get()
    assert (finished.state, finished.mentions, len(predicate(receipt)["logs"])) == ("done", [], 3)
    assert (portal.gate(commit), portal.command("audit")["problems"]) == (("pass", []), [])


def test_a_restore_deletes_nothing_that_officers_have_kept_since_the_backup(portal, officers, tmp_path):
    erased, on_hold, released, other = runs = [mentioning() for _ in range(4)]
    for run in runs:
        portal.commit(run)
    portal.command("retention", "add", "--months", 12, "--confirm")
    portal.command("backup", tmp_path / "backup")
    officers.erase(erased)
    officers.hold(logs=[erased.digest, on_hold.digest])
    officers.release(officers.hold(logs=[released.digest]))
    portal.command("retention", "add", "--months", 24, "--confirm")
    portal.command("restore", tmp_path / "backup", "--replace")
    assert portal.command("retention", "sweep") == {"expired": 0}
    portal.command("retention", "add", "--months", 12, "--confirm")
    portal.command("retention", "sweep")
    assert [state(run) for run in (erased, on_hold, released, other)] == ["erased", "present", "expired", "expired"]


def test_a_restore_holds_every_log_for_an_incident_that_it_loses(portal, officers, tmp_path):
    def incident_on(tool):
        return open_incident(auditor, save_search(auditor, Query.read({"tool": tool})), "A leak", timezone.now())

    auditor = portal.actor("auditor")
    portal.commit(mentioning())
    portal.command("retention", "add", "--months", 12, "--confirm")
    incident_on("in-the-backup")
    portal.command("backup", tmp_path / "backup")
    close_incident(auditor, incident_on("closed"), "Nothing was hit.")
    incident_on("lost")
    portal.command("restore", tmp_path / "backup", "--replace")
    assert portal.command("retention", "sweep") == {"expired": 0}
    officers.release(Hold.objects.get().pk)
    assert portal.command("retention", "sweep") == {"expired": 1}


def test_a_restore_holds_every_log_for_each_request_that_kept_some(portal, officers, tmp_path):
    def access_request():
        return propose(ada, reason="They asked.", mentions=[NAME], kind=Erasure.Kind.ACCESS)

    ada = portal.actor("compliance")
    portal.commit(run := mentioning())
    access_request()
    grounded_later = propose(ada, [run.digest], "They asked.")
    portal.command("backup", tmp_path / "backup")
    close(ada, access_request())
    propose(ada, [run.digest], "It keeps nothing.")
    access_request()
    for ground in ("A claim.", "A legal claim."):
        justify_keeping(ada, grounded_later, ground, timezone.now().date() + timedelta(days=30))
    portal.command("restore", tmp_path / "backup", "--replace")
    lost = [(hold.repositories, hold.reason.text.partition(",")[0]) for hold in Hold.objects.order_by("pk")]
    assert lost == [
        (["*"], "A restore has lost an access request"),
        (["*"], "A restore has lost an erasure request's legal ground"),
    ]


def test_a_restore_gives_back_no_access_that_was_taken_away_since(portal, officers, tmp_path):
    restricted, lifted = mentioning(), mentioning()
    portal.commit(restricted, lifted)
    apis = {name: portal.api(name, "auditor", "compliance") for name in ("revoked", "left", "demoted", "stays")}
    portal.command("backup", tmp_path / "backup")
    revoke_token(portal.operator, portal.member("revoked").tokens.get().pk)
    remove_member(portal.operator, portal.member("left"))
    change_member(portal.operator, portal.member("demoted"), ["auditor"], [], repositories=[ORDERS])
    for run in (restricted, lifted):
        officers.first.put(f"logs/{run.digest}/restriction/")
    officers.first.delete(f"logs/{lifted.digest}/restriction/")
    portal.command("restore", tmp_path / "backup", "--replace")
    assert [api.get("erasures/").status_code for api in apis.values()] == [401, 401, 403, 200]
    assert portal.member("demoted").repositories == [ORDERS]
    assert [Log.objects.get(digest=run.digest).restricted for run in (restricted, lifted)] == [True, False]


def test_an_access_request_gives_a_passage_once_however_many_snapshots_have_it(portal, officers):
    session = Growing()
    portal.take(first := session.turn(f"Refund {NAME}."), last := session.turn(f"Write to {NAME}."))
    path = f"erasures/{officers.propose(mentions=[NAME], kind='access')}/export/"
    officers.first.post(path)
    rows = csv.DictReader(officers.first.get(path).content.decode("utf-8-sig").splitlines())
    expected = [(sha256(first), f"Refund {NAME}."), (sha256(last), f"Write to {NAME}.")]
    assert [(row["Log"], row["Passage"]) for row in rows] == expected
