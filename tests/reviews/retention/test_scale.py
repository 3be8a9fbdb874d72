"""What keeps a large request, and a long ledger, from slowing anything down."""

import pytest
from django.core.files.storage import storages
from django.db import transaction

from apeportal.jobs import parts
from apeportal.wiring import finish_start_up
from reviews.retention import api, ledger
from reviews.retention.actions import place_hold
from reviews.retention.erasure import preview, tasks
from reviews.retention.models import AppliedEntry, Erasure
from tests.reviews.retention.officers import NAME, mentioning, predicate, state


def test_an_erasure_goes_in_parts_that_each_check_the_holds_and_has_one_receipt(
    portal, officers, settings, monkeypatch
):
    portal.commit(*(runs := [mentioning() for _ in range(5)]))
    number, offer, offered = officers.propose(*runs), parts._offer, []
    last = officers.read(number)["logs"][-1]["digest"]

    def hold_once_begun(part):
        offered.append(part.function)
        if len(offered) == 2:
            place_hold(portal.operator, "Just in time.", [last])
        return offer(part)

    settings.EMBEDDED_DATABASE, settings.PART_SIZE = False, 2
    monkeypatch.setattr(parts, "_offer", hold_once_begun)
    done = officers.approve(number)
    assert offered == ["erasure.logs_part"] * 3 + ["erasure.copies_part"] * 2
    assert (done["state"], [run.digest for run in runs if state(run) == "present"]) == ("incomplete", [last])
    assert {log["sha256"] for log in predicate(done["receipt"])["logs"]} == {run.digest for run in runs} - {last}


def test_a_large_request_is_counted_by_a_job_and_not_by_its_page(portal, officers, monkeypatch):
    monkeypatch.setattr(preview, "COUNTED_AT_ONCE", 2)
    for run in (runs := [mentioning(), mentioning(), mentioning(2)]):
        portal.commit(run)
    number, pages = officers.propose(mentions=[NAME]), portal.pages("ada")

    def fates():
        with monkeypatch.context() as patch:
            patch.delattr(preview, "count")
            return pages.get(f"/erasures/{number}/").context["fates"]

    assert fates() == {"erase": 2, "floor": 1}
    officers.choose(number, everything="keep", choices={runs[0].digest: "erase", runs[1].digest: "erase"})
    assert fates() == {"erase": 2, "choice": 1}
    officers.hold(logs=[runs[0].digest])
    pages.post(f"/erasures/{number}/", {"act": "count"})
    assert fates() == {"erase": 1, "hold": 1, "choice": 1}
    officers.approve(number)
    assert fates() == {"erased": 1, "hold": 1, "choice": 1}


def test_a_large_request_cannot_be_approved_on_totals_that_erase_a_log_shown_as_held(portal, officers, monkeypatch):
    monkeypatch.setattr(preview, "COUNTED_AT_ONCE", 1)
    portal.commit(*(runs := [mentioning(), mentioning()]))
    number, pages = officers.propose(*runs), portal.pages("bo")
    path = f"/erasures/{number}/"
    hold = officers.hold(logs=[runs[0].digest])
    Erasure.objects.update(job=None)  # as when old jobs have been cleared away
    shown = pages.get(path).text
    assert ("Approve and erase" in shown, "Count again" in shown) == (False, True)
    pages.post(path, {"act": "count"})
    basis = pages.get(path).context["basis"]
    officers.release(hold)
    assert officers.try_approving(number, basis=basis).status_code == 409
    assert [state(run) for run in runs] == ["present", "present"]


def test_the_api_pages_a_requests_logs(portal, officers, monkeypatch):
    monkeypatch.setattr(api, "MOST_NAMED", 2)
    portal.commit(*(runs := [mentioning() for _ in range(3)]))
    first = officers.read(officers.propose(*runs))
    second = officers.first.get(first["next"]).json()
    assert sorted(log["digest"] for log in first["logs"] + second["logs"]) == sorted(run.digest for run in runs)
    assert (len(first["logs"]), second["next"]) == (2, None)


def test_starting_lists_the_ledger_only_when_an_entry_is_missing(portal, officers, monkeypatch):
    portal.commit(*(runs := [mentioning() for _ in range(3)]))
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        lost = ledger.DeletedLog(runs[0].digest, "erased", "erasure", "Erasure request")
        ledger.append(portal.workspace, ledger.Entry(logs=[lost]))
        raise ZeroDivisionError
    monkeypatch.setattr(tasks, "reapply_ledger", lambda workspace: None)
    officers.erase(runs[1]), officers.erase(runs[2])
    assert state(runs[0]) == "present"
    finish_start_up()
    assert state(runs[0]) == "erased"

    listdir, listed = storages["logs"].listdir, []
    monkeypatch.setattr(
        storages["logs"], "listdir", lambda folder: listed.extend(listdir(folder)[1]) or listdir(folder)
    )
    finish_start_up()
    assert (len(listed), AppliedEntry.objects.count() > 6) == (1, True)
