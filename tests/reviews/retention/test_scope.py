"""What a request takes in beside the logs that it finds: their sessions, execution events and stored files."""

import json
import secrets
from datetime import timedelta

import pytest
from django.utils import timezone

from apeportal.jobs import runner
from apeportal.jobs.models import Job, JobFile
from evidence.formats.values import sha256, timestamp
from evidence.records.models import Log
from evidence.runtime.models import Execution
from reviews.retention.erasure import actions
from reviews.retention.erasure.preview import keep_tally
from reviews.retention.erasure.search import return_waiting
from reviews.retention.models import Erasure
from tests.reviews.retention.officers import ADDRESS, NAME, OLD, mentioning, predicate, state

TASK = "Look for the refund rules."


def transcript(*messages, session="s1", hours=0, **fields):
    start = timezone.now().replace(hour=hours, minute=0, second=0, microsecond=0) - timedelta(days=OLD)
    rows = [
        {
            "type": role,
            "uuid": f"{hours}-{n}",
            "sessionId": session,
            "timestamp": timestamp(start + timedelta(seconds=n)),
        }
        | {"parentUuid": None, "message": {"role": role, "content": content}}
        | fields
        for n, (role, content) in enumerate(messages)
    ]
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
def session(portal):
    """A snapshot, the whole transcript, a subagent's log, and a stranger's log that claims the same id."""
    call = {"type": "tool_use", "id": "1", "name": "Task", "input": {"prompt": TASK}}
    messages = [("user", "Fix the refunds."), ("user", f"It is {NAME}."), ("assistant", [call])]
    logs = [
        transcript(messages[0]),
        transcript(*messages),
        transcript(("user", TASK), hours=1, isSidechain=True, agentId="a1"),
        transcript(messages[0], hours=2),
    ]
    portal.take(*logs)
    return logs


def choices(officers, number, logs):
    listed = {log["digest"]: log["choice"] for log in officers.read(number)["logs"]}
    return [listed.get(sha256(log)) for log in logs]


@pytest.mark.parametrize("way", ["picked", "picked in bulk", "found"])
def test_a_session_goes_as_one_but_not_a_log_that_only_claims_its_id(portal, officers, session, way, monkeypatch):
    if way == "picked in bulk":
        monkeypatch.setattr(actions, "READ_AT_ONCE", 1)
    number = officers.propose(**{"mentions": [NAME]} if way == "found" else {"logs": [sha256(session[0])]})
    assert choices(officers, number, session) == ["erase", "erase", "erase", "keep"]
    page = portal.pages("bo").get(f"/erasures/{number}/").text
    assert (page.count("One session, of 4 logs"), page.count("Only claims the session")) == (1, 1)
    assert officers.approve(number)["state"] == "done"
    assert [state(log) for log in session] == ["erased", "erased", "erased", "present"]


def test_one_verified_statement_ties_two_logs_of_a_session(portal, officers):
    first, second = mentioning(), mentioning(OLD + 1, text="Other work.")
    second.log["sessionId"] = first.log["sessionId"]
    portal.commit(first, second)
    officers.erase(first)
    assert state(second) == "erased"


def test_sparing_the_log_that_was_found_spares_its_session(officers, session):
    number = officers.propose(mentions=[NAME])
    officers.choose(number, choices={sha256(session[1]): "redact"})
    officers.approve(number)
    assert [state(log) for log in session] == ["present", "redacted", "present", "present"]
    assert not Log.objects.filter(restricted=True).exists()


def test_choosing_to_erase_a_doubtful_log_lists_its_session(officers, session):
    number = officers.propose(mentions=[NAME[:-2]])
    assert choices(officers, number, session) == [None, "keep", None, None]
    officers.choose(number, choices={sha256(session[1]): "erase"})
    assert choices(officers, number, session) == ["erase", "erase", "erase", "keep"]


@pytest.mark.parametrize("is_shown", [True, False])
def test_a_large_request_offers_a_late_log_on_its_page_or_once_counted(
    portal, officers, session, monkeypatch, is_shown
):
    monkeypatch.setattr("reviews.retention.erasure.preview.COUNTED_AT_ONCE", 1)
    number = officers.propose(logs=[sha256(session[0])])
    portal.take(late := transcript(("user", "Go on."), hours=3))
    request, address = Erasure.objects.get(pk=number), f"/erasures/{number}/"
    if not is_shown:
        keep_tally(request)
        address += f"?after={request.items.latest('pk').pk}"
    assert f'name="logs" value="{sha256(late)}"' in portal.pages("third", "compliance").get(address).text


def test_a_log_that_joins_the_session_later_is_restricted_and_stays(portal, officers, session):
    number = officers.propose(logs=[sha256(session[0])])
    portal.take(before := transcript(("user", "Go on."), hours=3))
    assert officers.read(number)["other_snapshots"] == [sha256(before)]
    officers.approve(number)
    portal.take(after := transcript(("user", "Look."), hours=4, isSidechain=True, agentId="a2"))
    assert [officers.first.get(f"logs/{sha256(log)}/").status_code for log in (before, after)] == [403, 403]


class Runtime:
    def __init__(self, portal):
        self.api = portal.api("collector")

    def start(self, name, commit="a" * 40):
        started = {"external_id": name, "agent": {"name": "a", "version": "1"}}
        return self.api.post("executions/", started | {"subject": {"digest": {"gitCommit": commit}}}).json()["id"]

    def report(self, execution, sequence, actor="agent"):
        event = {"sequence": sequence, "type": "tool_call", "actor": actor, "attributes": {"tool": "Read"}}
        event["occurred_at"] = timestamp(timezone.now())
        key = {"Idempotency-Key": secrets.token_hex(8)}
        answer = self.api.post(f"executions/{execution}/events/", event, headers=key)
        assert answer.status_code == 201, answer.content


def statuses(*executions):
    return [Execution.objects.get(pk=pk).status for pk in executions]


def test_unsealed_events_have_a_choice_a_floor_and_holds(portal, officers):
    runtime = Runtime(portal)
    ids = free, spared, on_hold = runtime.start("1"), runtime.start(ADDRESS), runtime.start(f"{ADDRESS} 2", "b" * 40)
    runtime.report(free, 1, actor="jquax")
    officers.hold(subjects=["b" * 40])
    number = officers.propose(mentions=[ADDRESS, "jquax"])
    listed = {row["id"]: row["kept_by"] for row in officers.read(number)["executions"]}
    assert listed == {free: "floor", spared: "floor", on_hold: "hold"}
    item = Erasure.objects.get().events.get(execution=free)
    assert "<mark>jquax</mark>" in portal.pages("bo").get(f"/erasures/{number}/events/{item.pk}/").text
    assert officers.choose(number, choices={free: "redact"}).status_code == 400
    officers.choose(number, choices={spared: "keep"})
    assert (officers.approve(number)["waiting"], statuses(*ids)) == (True, ["running"] * 3)
    officers.first.post(f"erasures/{number}/resume/")
    assert officers.approve(number, floor_ground="GDPR Art. 17")["waiting"]
    assert statuses(*ids) == ["erased", "running", "running"]
    signed = predicate(officers.read(number)["receipt"])
    assert (signed["executions"], signed["ground"]) == ([free], "GDPR Art. 17")


def test_the_letter_counts_logs_and_execution_events_in_plain_words(portal, officers):
    runtime = Runtime(portal)
    runtime.start(ADDRESS)
    runtime.start(f"{ADDRESS} 2", "b" * 40)
    officers.hold(subjects=["b" * 40])
    portal.commit(mentioning())
    number = officers.propose(mentions=[ADDRESS])
    officers.approve(number, floor_ground="GDPR Art. 17")
    letter = officers.first.get(f"erasures/{number}/letter/").text
    assert "Task records erased: 2." in letter
    assert "1 task record is under a legal hold" in letter
    assert [word for word in ("session", " log", "execution", "event") if word in letter.lower()] == []


def test_an_access_request_exports_unsealed_events_unless_they_are_left_out(portal, officers):
    runtime = Runtime(portal)
    own, other = runtime.start("1"), runtime.start("2")
    runtime.report(own, 1, actor="jquax-own")
    runtime.report(other, 1, actor="jquax-other")
    number = officers.propose(mentions=["jquax"], kind="access")
    assert "Leave out" in portal.pages("ada").get(f"/erasures/{number}/").text
    officers.choose(number, choices={other: "keep"})
    path = f"erasures/{number}/export/"
    officers.first.post(path)
    export = officers.first.get(path).content.decode()
    assert [words in export for words in (own, "jquax-own", "jquax-other")] == [True, True, False]
    runtime.api.post(f"executions/{own}/complete/", {"status": "succeeded"})
    officers.first.post(path)
    assert "Search again" in officers.read(number)["error"]
    officers.first.post(f"erasures/{number}/retry/")
    officers.first.post(path)
    assert "jquax-own" in officers.first.get(path).content.decode()


def test_events_that_come_after_the_approval_stay_until_the_next(portal, officers, monkeypatch):
    runtime = Runtime(portal)
    growing = runtime.start(ADDRESS)
    number = officers.propose(mentions=[ADDRESS])
    with monkeypatch.context() as busy:
        busy.setattr(runner, "_send", lambda job: None)
        officers.approve(number, floor_ground="GDPR Art. 17")
    runtime.report(growing, 1)
    new = runtime.start(f"{ADDRESS} 2")
    runner.run_job(Erasure.objects.get().job_id, wait=True)
    assert statuses(growing, new) == ["running", "running"]
    return_waiting(portal.workspace)
    assert officers.approve(number, floor_ground="GDPR Art. 17")["state"] == "done"
    assert statuses(growing, new) == ["erased", "erased"]


def test_a_waiting_request_follows_an_execution_into_its_log(portal, officers, monkeypatch):
    runtime = Runtime(portal)
    runtime.report(execution := runtime.start("1"), 1, actor="jquax")
    number = officers.erase(mentions=["jquax"])["id"]
    digest = runtime.api.post(f"executions/{execution}/complete/", {"status": "succeeded"}).json()["log"]
    later = timezone.now() + timedelta(days=200)
    monkeypatch.setattr(timezone, "now", lambda: later)
    return_waiting(portal.workspace)
    done = officers.approve(number)
    assert (done["state"], done["executions"], Log.objects.get(digest=digest).state) == ("done", [], "erased")


def test_only_the_stored_files_that_the_approver_saw_go(portal, officers, monkeypatch):
    def store(name, text=NAME):
        job = Job.objects.create(workspace=portal.workspace, title="Export", state="done", finished_at=timezone.now())
        JobFile.keep(job, name, text.encode())

    store("before")
    store("similar", f"Hans{NAME}")
    number = officers.propose(mentions=[NAME])
    seen = officers.read(number)["basis"]
    store("meanwhile")
    assert officers.try_approving(number, basis=seen).status_code == 409
    with monkeypatch.context() as busy:
        busy.setattr(runner, "_send", lambda job: None)
        officers.approve(number)
    store("after")
    runner.run_job(Erasure.objects.get().job_id, wait=True)
    assert sorted(JobFile.objects.values_list("name", flat=True)) == ["after", "similar"]
    assert "mention you or a similar name: 2." in officers.first.get(f"erasures/{number}/letter/").text
