"""A deletion takes exactly what its approver saw, and what has to stay waits for another approval."""

from datetime import timedelta

import pytest
from django.utils import timezone

from apeportal.jobs import runner
from apeportal.notices.models import Channel, Notice
from evidence.records.models import Note
from reviews.retention.erasure import preview
from reviews.retention.erasure.search import return_waiting
from reviews.retention.erasure.tasks import follow_up
from reviews.retention.models import Erasure
from tests.reviews.retention.officers import NAME, mentioning, predicate, state


@pytest.mark.parametrize("change", ["add", "release", "hold", "choice", "kinds", "age"])
def test_an_approval_is_refused_if_something_else_would_go(portal, officers, monkeypatch, change):
    runs = free, on_hold, young, outside = mentioning(), mentioning(), mentioning(1), mentioning()
    portal.take(*(run.data for run in runs))
    hold = officers.hold(logs=[on_hold.digest])
    number = officers.propose(free, on_hold, young)
    seen = officers.read(number)["basis"]
    later = timezone.now() + timedelta(days=200)
    {
        "add": lambda: officers.choose(number, add=[outside.digest]),
        "release": lambda: officers.release(hold),
        "hold": lambda: officers.hold(logs=[free.digest]),
        "choice": lambda: officers.choose(number, choices={free.digest: "keep"}),
        "kinds": lambda: officers.choose(number, redacted_kinds=["email"]),
        "age": lambda: monkeypatch.setattr(timezone, "now", lambda: later),
    }[change]()
    assert officers.try_approving(number, basis=seen).status_code == 409
    assert {state(run) for run in runs} == {"present"}
    assert officers.try_approving(number).status_code == 202


def test_a_basis_is_of_one_request_and_outlasts_a_change_that_deletes_nothing_else(portal, officers):
    portal.take((run := mentioning()).data)
    one, other = officers.propose(run), officers.propose(run)
    seen = officers.read(one)["basis"]
    assert officers.try_approving(other, basis=seen).status_code == 409
    officers.hold(logs=["0" * 64])
    officers.choose(one, choices={run.digest: "erase"})
    assert officers.approve(one, basis=seen)["state"] == "done"


def test_the_totals_of_a_large_request_are_counted_again_when_they_are_refused(portal, officers, monkeypatch):
    monkeypatch.setattr(preview, "COUNTED_AT_ONCE", 1)
    portal.take(mentioning().data, (on_hold := mentioning()).data)
    hold = officers.hold(logs=[on_hold.digest])
    path, pages = f"/erasures/{officers.propose(mentions=[NAME])}/", portal.pages("bo")
    officers.release(hold)
    stale = pages.get(path).context
    refused = pages.post(path, {"password": portal.PASSWORD, "basis": stale["basis"]})
    assert (stale["fates"], "has changed" in refused.text) == ({"erase": 1, "hold": 1}, True)
    fresh = pages.get(path).context
    pages.post(path, {"password": portal.PASSWORD, "basis": fresh["basis"]})
    assert (fresh["fates"], state(on_hold)) == ({"erase": 2}, "erased")


def test_what_was_shown_as_kept_stays_though_its_hold_ends_before_the_job(portal, officers, monkeypatch):
    free, on_hold, young = mentioning(), mentioning(), mentioning(1)
    portal.take(free.data, on_hold.data, young.data)
    hold = officers.hold(logs=[on_hold.digest])
    number = officers.propose(mentions=[NAME])
    with monkeypatch.context() as busy:
        busy.setattr(runner, "_send", lambda job: None)
        assert officers.approve(number)["state"] == "running"
    officers.release(hold)
    later = timezone.now() + timedelta(days=200)
    monkeypatch.setattr(timezone, "now", lambda: later)
    runner.run_job(Erasure.objects.get().job_id, wait=True)
    officers.first.post(f"erasures/{number}/retry/")
    follow_up(portal.workspace)
    assert [state(run) for run in (free, on_hold, young)] == ["erased", "present", "present"]
    assert officers.read(number)["state"] == "proposed"


def test_a_request_waits_for_a_hold_and_the_floor_and_comes_back_for_each(portal, officers, monkeypatch):
    Channel.objects.create(workspace=portal.workspace, address=b"")
    free, on_hold, young, arrived = mentioning(), mentioning(), mentioning(1), mentioning()
    portal.take(free.data, on_hold.data, young.data)
    hold = officers.hold(logs=[on_hold.digest])
    received = str(timezone.now().date() - timedelta(days=9))
    number = officers.propose(mentions=[NAME], received_on=received)
    first = officers.approve(number)
    return_waiting(portal.workspace)
    assert [officers.read(number)[name] for name in ("state", "waiting")] == ["incomplete", True]

    portal.take(arrived.data)
    assert "under a legal hold" in officers.first.get(f"erasures/{number}/letter/").text
    officers.release(hold)
    letter = officers.first.get(f"erasures/{number}/letter/").text
    assert ("hold" in letter, "2 task records are due to be erased" in letter) == (False, True)
    assert "Can go on. Waits for your approval" in portal.pages("bo").get("/", follow=True).text
    assert "can go on" in portal.pages("bo").get("/erasures/").text
    back = officers.read(number)
    assert (back["state"], back["received_on"], back["due_on"]) == ("proposed", received, first["due_on"])
    assert Notice.objects.filter(title__contains="can go on").count() == 1
    assert officers.try_approving(number, basis=first["basis"]).status_code == 409
    second = officers.approve(number)
    assert {log["sha256"] for log in predicate(second["receipt"])["logs"]} == {on_hold.digest, arrived.digest}
    assert (second["state"], state(young)) == ("incomplete", "present")

    later = timezone.now() + timedelta(days=200)
    monkeypatch.setattr(timezone, "now", lambda: later)
    return_waiting(portal.workspace)
    assert (officers.approve(number)["state"], state(young)) == ("done", "erased")
    assert not any(NAME in note.read() for note in Note.objects.all())


def test_a_ground_counts_only_for_the_approval_that_gives_it(portal, officers):
    portal.take((young := mentioning(1)).data)
    hold = officers.hold(logs=[young.digest])
    number = officers.propose(young)
    officers.approve(number, floor_ground="GDPR Art. 17")
    officers.release(hold)
    return_waiting(portal.workspace)
    assert (officers.approve(number)["waiting"], state(young)) == (True, "present")
    assert officers.first.post(f"erasures/{number}/resume/").status_code == 202
    assert (officers.approve(number, floor_ground="GDPR Art. 17")["state"], state(young)) == ("done", "erased")


def test_a_waiting_request_ends_when_another_has_erased_its_logs_or_it_is_withdrawn(portal, officers):
    portal.take((young := mentioning(1)).data)
    overtaken, withdrawn = (officers.erase(mentions=[NAME])["id"] for _ in range(2))
    assert officers.first.post(f"erasures/{withdrawn}/withdraw/").json()["state"] == "withdrawn"
    officers.approve(officers.propose(young), floor_ground="GDPR Art. 17")
    assert officers.first.get(f"erasures/{overtaken}/").json()["waiting"]
    follow_up(portal.workspace)
    assert [officers.read(number)["state"] for number in (overtaken, withdrawn)] == ["done", "withdrawn"]
    assert not any(NAME in note.read() for note in Note.objects.all())


def test_withdrawing_lifts_only_the_restrictions_that_nothing_else_needs(portal, officers):
    runs = own, shared, apart = mentioning(), mentioning(), mentioning()
    portal.take(own.data, shared.data, apart.data)
    first, second = officers.propose(*runs), officers.propose(shared)
    for number in (first, second):
        portal.pages("ada").post(f"/erasures/{number}/", {"act": "restrict"})
    officers.first.put(f"logs/{apart.digest}/restriction/")

    def answers():
        return [officers.first.get(f"logs/{run.digest}/").status_code for run in runs]

    assert answers() == [403, 403, 403]
    assert len(portal.pages("ada").get("/retention/restricted/").context["page"].rows) == 3
    officers.first.post(f"erasures/{first}/withdraw/")
    assert answers() == [200, 403, 403]
    officers.first.post(f"erasures/{second}/withdraw/")
    assert answers() == [200, 200, 403]


def test_an_export_never_holds_a_log_that_is_left_out(portal, officers, monkeypatch):
    own, theirs = mentioning(), mentioning(text=f"Another {NAME}, of Bonn.")
    portal.take(own.data, theirs.data)
    number = officers.propose(mentions=[NAME], kind="access")
    path = f"erasures/{number}/export/"
    officers.first.post(path)
    assert b"Bonn" in officers.first.get(path).content
    officers.choose(number, choices={theirs.digest: "keep"})
    assert (officers.first.get(path).status_code, Erasure.objects.get().exports().count()) == (404, 0)

    def swap_while_exporting(job, done, total):
        officers.choose(number, choices={theirs.digest: "erase", own.digest: "keep"})

    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(runner.Job, "progress", swap_while_exporting)
        officers.first.post(path)
    assert officers.first.get(path).status_code == 404
