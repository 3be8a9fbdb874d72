"""A log that takes too long or too much memory to read harms nothing but its own commits."""

import asyncio
import base64
import contextlib
import threading

import httpx
import pytest

from apeportal.core import budget
from apeportal.local.gateway import Gateway
from apeportal.storage import store
from apeportal.wiring import finish_start_up
from evidence.explorer import kept
from evidence.records import pipeline, prepared
from evidence.records.logs import body
from evidence.records.models import Log
from reviews.assessments import findings
from reviews.gate import actions, consistency, evaluation, tasks
from reviews.gate.models import GateRequest, Review, Verdict
from reviews.retention import inventory, ledger
from reviews.retention.models import AppliedEntry, Inventory
from tests import costly
from tests.apeportal.local.test_slow_clients import through_gateway
from tests.portal import a_run
from tests.reviews.retention.officers import Officers

REPOSITORY = "git.example.com/shop/orders"


@pytest.fixture(autouse=True)
def short_budget(monkeypatch):
    monkeypatch.setattr(budget, "BASE_SECONDS", 0.6)
    monkeypatch.setattr(findings, "QUICK_SECONDS", 0.2)


@pytest.fixture
def costly_rules(monkeypatch):
    monkeypatch.setattr(findings, "screen_log", costly.costly_rules)
    monkeypatch.setattr(kept, "screen_log", costly.costly_rules)


@pytest.fixture
def reads(monkeypatch):
    """The names of the blobs that are fetched from the log store."""
    names, get = [], store.get
    monkeypatch.setattr(store, "get", lambda name, *rest: names.append(name) or get(name, *rest))
    return names


def stored_outcome(commit):
    return Verdict.objects.filter(subject__value=commit, current=True).values_list("outcome", flat=True).first()


@pytest.mark.parametrize("trouble", [costly.SPINS, costly.GROWS])
def test_a_log_over_its_budget_escalates_alone_and_is_not_tried_again(portal, costly_rules, reads, trouble):
    bad = a_run(400).reply(trouble)
    commits = [portal.commit(), portal.commit(bad), portal.commit()]
    findings.catch_up(portal.workspace)
    assert [portal.gate(commit)[0] for commit in commits] == ["pass", "escalate", "pass"]
    [reason] = portal.command("gate", commits[1], status=3)["reasons"]
    assert (reason["rule"], reason["log"]) == ("log-unreadable", bad.digest)
    assert "more time or memory" in reason["message"]
    reads.clear()
    for task in (findings.catch_up, findings.screen_deferred, findings.retry_failed):
        task(portal.workspace)
    assert portal.gate(portal.commit(bad)) == ("escalate", ["log-unreadable"])
    assert reads == []
    page = portal.pages("auditor").get(f"/sessions/{bad.digest}/").text
    assert "Fix the rounding." in page and "Not checked for findings" in page


def test_a_log_that_cannot_be_parsed_in_time_is_stored_returned_held_and_erased(portal, monkeypatch):
    monkeypatch.setattr(prepared, "read_facts", costly.costly_upload)
    bad, officers = a_run(400).reply(costly.SPINS), Officers(portal)
    assert portal.api("collector").put(f"logs/{bad.digest}/", bad.data).status_code == 201
    portal.take(portal.producer.sign(portal.statement([bad], commit := "c" * 40)))
    assert portal.api("auditor").get(f"logs/{bad.digest}/").content == bad.data
    assert "more time or memory" in portal.pages("auditor").get(f"/sessions/{bad.digest}/").text
    assert portal.pages("auditor").get("/sessions/").status_code == 200
    assert "1 log is partly or wholly unreadable." in portal.command("impact", "--tool", "Read")["coverage"]["gaps"]
    officers.release(officers.hold(logs=[bad.digest]))
    officers.erase(bad)
    assert Log.objects.get(digest=bad.digest).state == "erased"
    assert portal.gate(commit) == ("escalate", ["log-unreadable"])


def test_an_import_stores_a_costly_log_and_reads_its_neighbours(portal, monkeypatch):
    runs = [a_run(), a_run().reply(costly.GROWS), a_run().reply(costly.KILLED), a_run()]
    folder = portal.registry({f"{number}.json": run.data for number, run in enumerate(runs)})
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "_examine_file", costly.costly_import)
        tally = portal.command("import", folder)
    assert tally["rejected"] == [
        {"source": "2.json", "reason": "The process that was reading it was stopped. Try again."}
    ]
    assert list(Log.objects.order_by("pk").values_list("tool_calls", "over_budget")) == [
        (1, ""),
        (0, "parsing"),
        (1, ""),
    ]
    assert body(Log.objects.get(digest=runs[1].digest)) == runs[1].data
    portal.command("reindex")
    assert Log.objects.values_list("tool_calls", "over_budget").get(digest=runs[1].digest) == (1, "")


def test_a_helper_that_is_killed_does_not_condemn_the_log(portal, monkeypatch):
    commit = portal.commit(a_run().reply(costly.KILLED))
    with monkeypatch.context() as patch:
        patch.setattr(findings, "screen_log", costly.costly_rules)
        assert portal.gate(commit) == ("escalate", ["findings-pending"])
    findings.retry_failed(portal.workspace)
    assert portal.gate(commit) == ("pass", [])


def test_asking_again_retries_a_reading_that_was_interrupted(portal, monkeypatch):
    commit = portal.commit(a_run().reply(costly.KILLED))
    with monkeypatch.context() as patch:
        patch.setattr(findings, "screen_log", costly.costly_rules)
        assert portal.gate(commit) == ("escalate", ["findings-pending"])
    assert portal.gate(commit) == ("pass", [])
    assert not Review.objects.filter(state=Review.State.OPEN).exists()


def test_memory_that_earlier_logs_left_in_a_helper_does_not_condemn_the_next():
    assert [budget.run(costly.hoard, b"") for _ in range(3)] == [1, 1, 1]


def test_the_sweep_leaves_a_slow_log_to_its_own_task(portal, costly_rules):
    commit = portal.commit()
    assert portal.gate(commit, REPOSITORY) == ("pass", [])
    portal.commit(a_run().reply(costly.SPINS), commit=commit)
    other = portal.commit()
    tasks.judge_changed(portal.workspace)
    assert stored_outcome(other) == "pass"
    assert GateRequest.objects.values_list("outcome", "rules").get() == ("escalate", ["findings-pending"])
    assert not Review.objects.exists()
    findings.screen_deferred(portal.workspace)
    tasks.judge_changed(portal.workspace)
    assert GateRequest.objects.get().rules == Review.objects.get().rules == ["log-unreadable"]


def test_a_large_log_opens_no_review_while_it_waits_and_asking_finishes_it(portal, monkeypatch):
    monkeypatch.setattr(findings, "QUICK_SIZE", 10)
    asked, unasked = portal.commit(), portal.commit()
    tasks.judge_changed(portal.workspace)
    assert not Verdict.objects.exists()
    assert portal.gate(asked) == ("pass", [])
    findings.screen_deferred(portal.workspace)
    tasks.judge_changed(portal.workspace)
    assert stored_outcome(unasked) == "pass"
    assert not Review.objects.exists()


def test_many_questions_about_slow_logs_all_get_their_verdict_and_delay_no_other(portal, monkeypatch):
    from apeportal.wsgi import application

    monkeypatch.setattr(budget, "BASE_SECONDS", 5)
    monkeypatch.setattr(findings, "QUICK_SIZE", 5000)
    monkeypatch.setattr("apeportal.core.waiting.SECONDS_FOR_A_TURN", 0)
    monkeypatch.setattr(actions, "REVIEW_PATIENCE", 60)
    slow = [portal.commit(a_run().reply("Done. " * 1000), reviewers=None) for _ in range(10)]
    quick = portal.commit()
    headers = {"Authorization": f"Bearer {portal.token('collector')}"}
    quick_is_answered = threading.Event()

    def screen_late(*arguments):
        assert quick_is_answered.wait(60)
        findings.screen(*arguments)

    async def ask_all():
        transport = httpx.ASGITransport(Gateway(application, client_seconds=60))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as client:
            questions = [asyncio.create_task(client.get(f"/api/v1/gate/{commit}/")) for commit in [*slow, quick]]
            assert (await questions.pop()).json()["verdict"] == "pass"
            quick_is_answered.set()
            return [response.json() for response in await asyncio.gather(*questions)]

    monkeypatch.setattr(evaluation, "screen", screen_late)
    answers = asyncio.run(ask_all())
    assert [[reason["rule"] for reason in answer["reasons"]] for answer in answers] == [["no-reviewer"]] * 10
    assert {answer["review"] for answer in answers} == set(Review.objects.values_list("pk", flat=True))


def test_a_summary_reads_large_logs_again_on_a_thread_that_other_questions_do_not_need(portal, monkeypatch):
    threads = []
    monkeypatch.setattr(consistency, "QUICK_SIZE", 10)
    monkeypatch.setattr(consistency, "check_logs", lambda *_: threads.append(threading.current_thread().name))
    headers = {"Authorization": f"Bearer {portal.token('collector')}"}
    response = through_gateway("GET", f"/api/v1/gate/{portal.commit()}/summary/", headers=headers)
    assert b"PASSED" in base64.b64decode(response.json()["payload"])
    assert threads == ["slow gate_0"]


def test_a_question_that_cannot_wait_gets_its_review_later(portal, monkeypatch):
    monkeypatch.setattr(findings, "QUICK_SIZE", 10)
    monkeypatch.setattr(evaluation, "turn_to_wait", lambda: contextlib.nullcontext(False))
    commit = portal.commit(a_run(400), reviewers=None)
    assert portal.gate(commit) == ("escalate", ["no-reviewer", "findings-pending"])
    assert not Review.objects.exists()
    findings.screen_deferred(portal.workspace)
    actions.record_deferred(portal.workspace)
    assert Review.objects.get().rules == ["no-reviewer"]


def test_the_inventory_tries_a_costly_log_once(portal, monkeypatch, reads):
    monkeypatch.setattr(inventory, "detect_in_log", costly.costly_detection)
    portal.take(a_run().reply(costly.GROWS).data, a_run().data)
    inventory.scan_new_logs(portal.workspace)
    assert (Inventory.objects.count(), inventory.backlog(portal.workspace), len(reads)) == (1, 1, 2)
    inventory.scan_new_logs(portal.workspace)
    assert len(reads) == 2


def test_reading_a_log_under_the_write_lock_is_an_error(portal):
    portal.take(a_run().data)
    with portal.operator.acting(), pytest.raises(RuntimeError, match="write lock"):
        body(Log.objects.get())


def test_start_up_replays_a_deletion_without_reading_the_log(portal, reads):
    commit = portal.commit(run := a_run(400))
    with portal.operator.acting():
        ledger.append(
            portal.workspace, ledger.Entry(logs=[ledger.DeletedLog(run.digest, "expired", "retention", "Old")])
        )
    AppliedEntry.objects.all().delete()
    finish_start_up()
    assert (Log.objects.get().state, reads) == ("expired", [])
    assert portal.gate(commit) == ("escalate", ["findings-pending"])


def test_a_log_that_arrives_while_the_gate_judges_is_read_outside_the_lock(portal, monkeypatch):
    run = a_run().call("Bash", {"command": "git push --force origin main"})
    portal.take(portal.producer.sign(portal.statement([run], commit := "c" * 40)))
    judge_in_full = actions.judge_in_full

    def judge_then_upload(*arguments):
        groups = judge_in_full(*arguments)
        portal.take(run.data)
        return groups

    monkeypatch.setattr(actions, "judge_in_full", judge_then_upload)
    assert portal.gate(commit) == ("escalate", ["force-push"])
