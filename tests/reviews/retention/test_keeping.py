"""Holds, the floor and retention rules."""

import io
import sys
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from apeportal.errors import Conflict, Forbidden, Invalid
from apeportal.jobs.models import Job
from apeportal.storage import store
from apeportal.trail.models import Entry
from evidence.formats.values import timestamp
from evidence.records.models import Log
from evidence.registries.folder import Folder
from reviews.demo.producer import Run, commit_subject, process_statement
from reviews.retention import expiry
from reviews.retention.actions import confirm_change, draft_rule, place_hold
from reviews.retention.erasure import tasks
from reviews.retention.holds import kept_by
from reviews.retention.models import Deletion, Erasure, Rule
from tests.portal import OWNER, a_run
from tests.reviews.retention.officers import OLD, predicate, state


def keeper(portal, run):
    (found,) = kept_by(portal.workspace, [Log.objects.get(digest=run.digest)]).values()
    return found


def commit_in(portal, repository, run, **claims):
    subject = commit_subject(run.digest[: 40 - len(repository)] + "0" * len(repository), f"https://{repository}")
    portal.take(run.data, portal.producer.sign(process_statement(subject, [run], reviewers=[OWNER], **claims)))


def rule(portal, months, *options):
    return portal.command("retention", "add", "--months", months, *options, "--confirm")


def test_a_preview_counts_what_a_running_search_keeps_only_for_now(portal, officers):
    portal.commit(run := a_run(OLD))
    request = Erasure.objects.filter(pk=officers.propose(mentions=["Nobody Here"], kind="access"))
    request.update(state="searching")
    Job.objects.filter(pk=request.get().job_id).update(state="running")
    assert rule(portal, 12)["listed"] == [run.digest]
    assert portal.command("retention", "sweep") == {"expired": 0}


def test_a_retried_hold_is_placed_once(officers):
    def place(key, log="a", by=officers.first):
        hold = {"reason": "A dispute.", "logs": [log * 64]}
        answer = by.post("holds/", hold, headers={"Idempotency-Key": key})
        return answer.json().get("id", answer.status_code)

    assert [place("one"), place("one"), place("two"), place("one", by=officers.second)] == [1, 1, 2, 3]
    officers.release(2)
    assert (place("one", log="b"), place("two")) == (409, 409)


def test_holds_cover_logs_that_arrive_later(portal, officers):
    named, by_subject, by_repository, by_period, free = (a_run(OLD + 10 * n) for n in range(5))
    day = by_period.end.date().isoformat()
    officers.hold(logs=[named.digest])
    officers.hold(subjects=["B" * 40])
    officers.hold(repositories=["https://Git.example.com/pay/*"])
    officers.hold(repositories=["git.example.com/shop/orders"], last_day="2001-01-01")
    period = officers.hold(first_day=day, last_day=day)
    portal.commit(named)
    portal.commit(by_subject, commit="b" * 40)
    commit_in(portal, "git.example.com/pay/ledger", by_repository)
    portal.take(by_period.data)
    portal.commit(free)
    assert [keeper(portal, run) for run in (named, by_subject, by_repository, by_period, free)] == [*["hold"] * 4, None]
    officers.release(period)
    assert keeper(portal, by_period) is None


def test_a_hold_needs_a_role_a_reason_and_a_scope(portal, officers):
    good = {"logs": ["0" * 64], "reason": "A claim."}
    assert portal.api("reviewer").post("holds/", good).status_code == 403
    backwards = {"first_day": "2026-02-02", "last_day": "2026-02-01"}
    for change in ({"reason": " "}, {"logs": []}, {"logs": ["0" * 40]}, {"repositories": ["a/b"]}, backwards):
        assert officers.first.post("holds/", good | change).status_code == 400
    number = portal.api("auditor").post("holds/", good).json()["id"]
    assert officers.first.post(f"holds/{number}/release/").status_code == 400
    assert portal.command("hold", "list")["holds"] == [{"id": number, "reason": "A claim."}]
    officers.release(number)
    again = {"reason": "Again.", "password": portal.PASSWORD}
    assert officers.first.post(f"holds/{number}/release/", again).status_code == 409
    assert [hold["state"] for hold in officers.first.get("holds/").json()["results"]] == ["released"]


def test_releasing_a_hold_takes_a_persons_password(portal, officers, monkeypatch):
    by_api, by_page, by_command = (officers.hold(logs=["0" * 64]) for _ in range(3))
    pages, reason = portal.pages("auditor"), {"reason": "Settled."}
    portal.member("reviewer")

    def command(user, password, status):
        monkeypatch.setattr(sys, "stdin", io.StringIO(password + "\n"))
        options = ("--reason", "Settled.", "--user", user, "--password-stdin")
        portal.command("hold", "release", by_command, *options, status=status)

    for password in ({}, {"password": "wrong"}):
        assert officers.first.post(f"holds/{by_api}/release/", reason | password).status_code == 403
        assert "not your password" in pages.post(f"/holds/{by_page}/", reason | password, follow=True).text
    command("auditor", "wrong", 2)
    command("reviewer", portal.PASSWORD, 2)
    assert len(portal.command("hold", "list")["holds"]) == 3

    officers.release(by_api)
    pages.post(f"/holds/{by_page}/", reason | {"password": portal.PASSWORD})
    command("auditor", portal.PASSWORD, 0)
    released_by = [hold["released_by"] for hold in officers.first.get("holds/").json()["results"]]
    assert released_by == ["auditor", "auditor", "ada"]


@pytest.mark.parametrize(("role", "may_read"), [("reviewer", False), ("admin", False), ("auditor", True)])
def test_a_holds_reasons_are_for_auditors_and_officers(portal, officers, role, may_read):
    officers.release(number := officers.hold(logs=["0" * 64], reason="Claim by Zorblat"))
    for path in ("holds/", f"holds/{number}/"):
        for answer in (portal.api(role).get(path), portal.pages(role).get(f"/{path}", follow=True)):
            assert (answer.status_code, "Zorblat" in answer.text) == (200, may_read)
    assert ("Settled." in portal.pages(role).get(f"/holds/{number}/", follow=True).text) == may_read


def test_a_hold_placed_while_an_erasure_runs_wins(portal, officers, monkeypatch):
    portal.commit(run := a_run(OLD))
    marks_of = tasks.marks_of

    def hold_first(log, terms):
        place_hold(portal.operator, "Just in time.", [log.digest])
        return marks_of(log, terms)

    monkeypatch.setattr(tasks, "marks_of", hold_first)
    assert officers.kept_by(officers.erase(run)["id"]) == {run.digest: "hold"}
    assert state(run) == "present"


def test_a_hold_placed_between_two_registry_deletions_wins(portal, officers, monkeypatch):
    runs, delete = [a_run(OLD), a_run(OLD)], Folder.delete
    portal.command("registry", "add", "ours", folder := portal.registry({r.path: r.data for r in runs}), "--erase")
    portal.command("registry", "sync")

    def hold_meanwhile(*arguments):
        place_hold(portal.operator, "Just in time.", [run.digest for run in runs])
        return delete(*arguments)

    monkeypatch.setattr(Folder, "delete", hold_meanwhile)
    assert (officers.erase(*runs)["state"], len(list(folder.rglob("*.json")))) == ("incomplete", 1)


def test_the_floor_is_six_calendar_months_from_the_last_verified_end(portal, monkeypatch):
    run = Run(datetime(2025, 3, 1, tzinfo=UTC)).prompt("Go.")
    portal.commit(run, endTimestamp="2025-03-10T00:00:00Z")
    unverified = process_statement(commit_subject("c" * 40), [run], endTimestamp="2025-08-01T00:00:00Z")
    portal.take(type(portal.producer)().sign(unverified))
    for now, expected in ((datetime(2025, 9, 9, 23, tzinfo=UTC), "floor"), (datetime(2025, 9, 10, tzinfo=UTC), None)):
        monkeypatch.setattr(timezone, "now", lambda now=now: now)
        assert keeper(portal, run) == expected


@pytest.mark.parametrize(
    ("ended", "free"),
    [
        ("2025-08-28T20:00Z", "2026-02-28T20:00Z"),
        ("2025-08-31T01:00Z", "2026-03-01T00:00Z"),
        ("2023-08-29T01:00Z", "2024-02-29T01:00Z"),
        ("2025-02-28T23:00Z", "2025-08-28T23:00Z"),
        ("2025-12-31T23:30-02:00", "2026-07-01T01:30Z"),
    ],
)
def test_the_floor_and_the_sweep_agree_at_month_ends(portal, monkeypatch, ended, free):
    portal.take((run := Run(datetime.fromisoformat(ended)).event("afterAgentResponse", 0, text="Done.")).data)
    rule(portal, 6)
    for early, expected in ((1, ("floor", 0)), (0, (None, 1))):
        now = datetime.fromisoformat(free) - timedelta(seconds=early)
        monkeypatch.setattr(timezone, "now", lambda now=now: now)
        assert (keeper(portal, run), portal.command("retention", "sweep")["expired"]) == expected


def test_an_organisation_stands_for_its_repositories(portal, officers):
    commit_in(portal, "git.example.com/pay/ledger", inside := a_run(OLD))
    commit_in(portal, "git.example.com/payroll/x", outside := a_run(OLD))
    officers.hold(repositories=["https://git.example.com/pay/"])
    assert (keeper(portal, inside), keeper(portal, outside)) == ("hold", None)


def test_a_log_without_times_counts_from_its_process_or_else_its_arrival(portal):
    cited, lone = a_run(OLD), a_run(OLD)
    for event in (*cited.log["timeline"], *lone.log["timeline"]):
        del event["ts"]
    portal.commit(cited)
    portal.take(lone.data)
    rule(portal, 6)
    portal.command("retention", "sweep")
    assert (state(cited), state(lone)) == ("expired", "present")


def test_rules_are_previewed_and_the_longer_wins(portal, officers, monkeypatch):
    monkeypatch.setattr(expiry, "BATCH", 2)
    runs = plain, longer, elsewhere, shared, on_hold, recited = [a_run(OLD) for _ in range(6)]
    commits = [portal.commit(run) for run in (plain, shared, on_hold, recited)]
    portal.commit(longer, processType="code-review")
    portal.commit(recited, endTimestamp=timestamp(timezone.now() - timedelta(days=30)))
    for run in (elsewhere, shared):
        commit_in(portal, "git.example.com/pay/ledger", run)
    officers.hold(logs=[on_hold.digest])
    assert portal.command("retention", "sweep") == {"expired": 0}

    long_rule = rule(portal, 24, "--process-type", "Code-Review")["id"]
    preview = portal.command("retention", "add", "--months", 12, "--repository", "git.example.com/shop/*")
    assert (preview["listed"], preview["held"]) == ([plain.digest], 1)
    assert portal.command("retention", "sweep") == {"expired": 0}

    rule(portal, 12, "--repository", "git.example.com/shop/*")
    expiry.sweep_if_due(portal.workspace)
    assert [state(run) for run in runs] == ["expired", *["present"] * 5]
    assert predicate(Deletion.objects.get().record.digest)["ground"] == "Retention period of 12 months"
    assert portal.gate(commits[0])[0] == "pass"
    assert portal.command("retention", "end", long_rule)["listed"] == [longer.digest]
    assert Entry.objects.get(action="retention.preview").details == {"state": "ending"}
    assert len(officers.first.get("retention-rules/").json()["results"]) == 2
    assert portal.command("retention", "sweep") == {"expired": 0}


def test_no_rule_goes_below_the_floor_or_starts_on_a_stale_preview(portal):
    with pytest.raises(Invalid):
        draft_rule(portal.operator, 5)
    with pytest.raises(Forbidden):
        draft_rule(portal.actor("admin"), 6)
    first, second = draft_rule(portal.operator, 6), draft_rule(portal.operator, 7)
    confirm_change(portal.operator, first)
    with pytest.raises(Conflict):
        confirm_change(portal.operator, second)
    assert Rule.objects.get(state="active") == first


def test_an_open_review_holds_its_logs(portal):
    commit = portal.commit(run := a_run(OLD), reviewers=None)
    assert keeper(portal, run) is None
    assert (portal.gate(commit)[0], keeper(portal, run)) == ("escalate", "hold")


def test_a_hold_spares_a_copy_that_turns_up_after_the_erasure(portal, officers):
    portal.commit(run := a_run(OLD))
    officers.erase(run)
    officers.hold(logs=[run.digest])
    portal.command("registry", "add", "ours", folder := portal.registry({run.path: run.data}), "--erase")
    portal.command("registry", "sync")
    assert ((folder / run.path).exists(), state(run)) == (True, "erased")


def test_a_sweep_that_was_killed_is_finished_by_the_next(portal, monkeypatch):
    monkeypatch.setattr(expiry, "BATCH", 1)
    portal.commit(*(runs := [a_run(OLD), a_run(OLD)]))
    rule(portal, 6)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(store, "delete", sys.exit)
        expiry.start_sweep(portal.operator)
    assert ([state(run) for run in runs], Deletion.objects.get().record) == (["expired", "present"], None)
    assert portal.command("retention", "sweep") == {"expired": 1}
    assert list(Deletion.objects.exclude(record=None).values_list("log__blob", flat=True)) == ["", ""]
