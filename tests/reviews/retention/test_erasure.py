import copy
import csv
import io
import json
import secrets
from datetime import date, timedelta

import pytest
from django.utils import timezone

from apeportal import wiring
from apeportal.errors import Unavailable
from apeportal.notices.models import Channel, Notice
from evidence.formats.values import sha256
from evidence.records.models import Log, Note
from evidence.registries.folder import Folder
from reviews.retention.erasure.actions import remind
from reviews.retention.erasure.tasks import follow_up
from tests.portal import a_run
from tests.reviews.retention.officers import ADDRESS, NAME, OLD, mentioning, predicate, state


def test_a_request_from_search_to_letter(portal, officers):
    old, young, on_hold, other = mentioning(), mentioning(1), mentioning(), a_run(OLD)
    commits = [portal.commit(run) for run in (old, young, on_hold, other)]
    before = [portal.gate(commit) for commit in commits]
    officers.hold(logs=[on_hold.digest.upper()])
    number = officers.propose(mentions=[NAME.upper()])
    keepers = {old.digest: None, young.digest: "floor", on_hold.digest: "hold"}
    assert (officers.read(number)["state"], officers.kept_by(number), state(old)) == ("proposed", keepers, "present")

    done = officers.approve(number)
    assert (done["state"], officers.kept_by(number)) == ("incomplete", keepers)
    assert [state(run) for run in (old, young, on_hold, other)] == ["erased", "present", "present", "present"]
    signed = predicate(done["receipt"])
    assert signed["approvers"] == ["ada", "bo"]
    assert [(log["sha256"], log["copies"]) for log in signed["logs"]] == [
        (old.digest, [{"place": "(portal)", "outcome": "gone"}])
    ]
    assert [portal.gate(commit) for commit in commits] == before
    assert officers.first.get(f"logs/{old.digest}/").status_code == 410
    assert portal.api("collector").put(f"logs/{old.digest}/", old.data).status_code == 410
    letter = officers.first.get(f"erasures/{number}/letter/").text
    for words in ("Task records erased: 1", "legal hold", "six months", "laptops", done["receipt"]):
        assert words in letter


def test_approval_needs_a_second_officer_their_password_and_the_same_basis(portal, officers):
    portal.commit(run := mentioning())
    number = officers.propose(run)
    path, password = f"erasures/{number}/approve/", {"password": portal.PASSWORD}
    assert officers.first.post(path, password).status_code == 403
    assert portal.api("admin").post(path, password).status_code == 403
    assert officers.second.post(path).status_code == officers.second.post(path, {"password": "no"}).status_code == 403
    assert portal.another_workspace().api("cy", "compliance").post(path, password).status_code == 404
    assert officers.second.patch(f"erasures/{number}/", {}, "application/json").status_code == 403
    assert officers.choose(number, choices={run.digest: "erase"}).status_code == 200
    assert officers.second.post(path, password).status_code == 400
    assert officers.second.post(path, password | {"basis": 0}).status_code == 409
    assert state(run) == "present"
    assert officers.approve(number)["state"] == "done"
    assert officers.try_approving(number).status_code == 409


def test_a_ground_lifts_the_floor_but_no_hold_and_is_signed_without_names(portal, officers):
    young, on_hold = mentioning(1), mentioning(1)
    portal.commit(young, on_hold)
    officers.hold(logs=[on_hold.digest])
    done = officers.approve(officers.propose(young, on_hold), floor_ground=f"GDPR Art. 17(1)(b), for {NAME}")
    assert (state(young), state(on_hold)) == ("erased", "present")
    signed = predicate(done["receipt"])
    assert (signed["ground"], signed["logs"][0]["underFloor"]) == ("GDPR Art. 17(1)(b), for …", True)
    pages = portal.pages("ada")
    assert NAME not in pages.get(f"/erasures/{done['id']}/").text
    assert NAME in pages.post(f"/erasures/{done['id']}/", {"act": "ground"}).text


def test_a_text_that_no_log_holds_is_marked(portal, officers):
    portal.commit(mentioning())
    number = officers.propose(mentions=[NAME, f"{NAME}; {ADDRESS}", NAME.upper()])
    assert officers.read(number)["survey"]["unmatched"] == [1]
    assert portal.pages("ada").get(f"/erasures/{number}/").text.count("in no log") == 1


def test_a_request_that_deletes_nothing_still_has_a_receipt(portal, officers):
    done = officers.erase(mentions=[NAME])
    assert (done["state"], predicate(done["receipt"])["logs"]) == ("done", [])


@pytest.mark.parametrize(
    ("asked", "status"),
    [
        ({}, 400),
        ({"mentions": [" "]}, 400),
        ({"mentions": ["ab"]}, 400),
        ({"mentions": ["x" * 301]}, 400),
        ({"mentions": [NAME], "reason": " "}, 400),
        ({"mentions": [NAME], "received_on": "2999-01-01"}, 400),
        ({"logs": ["abc"]}, 400),
        ({"logs": ["0" * 64]}, 404),
    ],
)
def test_bad_requests(officers, asked, status):
    assert officers.first.post("erasures/", {"reason": "Asked."} | asked).status_code == status


def test_erasing_a_missing_log_clears_no_block(portal, officers):
    run, commit = mentioning(), secrets.token_hex(20)
    portal.take(portal.producer.sign(portal.statement([run], commit)))
    assert predicate(officers.erase(run)["receipt"])["logs"][0]["wasHeld"] is False
    portal.take(run.data)
    assert (state(run), portal.gate(commit)) == ("erased", ("block", ["log-missing"]))


def test_a_later_subject_that_cites_an_erased_log_escalates(portal, officers):
    commit = portal.commit(run := mentioning())
    officers.erase(run)
    assert (portal.gate(commit)[0], portal.gate(portal.commit(run))) == ("pass", ("escalate", ["log-deleted"]))


def test_each_copy_has_an_outcome_and_a_refusal_is_retried(portal, officers, monkeypatch):
    run = mentioning()
    ours, theirs = (portal.registry({run.path: run.data}, name) for name in ("ours", "theirs"))
    portal.command("registry", "add", "ours", ours, "--erase")
    portal.command("registry", "add", "theirs", theirs)
    portal.command("registry", "sync")

    def refuse(*_):
        raise Unavailable("It is down.")

    def outcomes(answer):
        return {copy["place"]: copy["outcome"] for copy in predicate(answer["receipt"])["logs"][0]["copies"]}

    with monkeypatch.context() as outage:
        outage.setattr(Folder, "delete", refuse)
        first = officers.erase(run)
        follow_up(portal.workspace)
        assert officers.read(first["id"])["receipt"] == first["receipt"]
    assert first["state"] == "incomplete"
    assert outcomes(first) == {"(portal)": "gone", "ours": "refused", "theirs": "not ours to delete"}

    hold = officers.hold(logs=[run.digest])
    follow_up(portal.workspace)
    assert (ours / run.path).exists()
    officers.release(hold)
    follow_up(portal.workspace)
    second = officers.read(first["id"])
    assert (second["state"], outcomes(second)["ours"]) == ("done", "gone")
    assert predicate(second["receipt"])["supersedes"] == [first["receipt"]]
    assert ((ours / run.path).exists(), (theirs / run.path).exists()) == (False, True)
    portal.command("registry", "sync")
    assert state(run) == "erased"


def test_altered_copies_go_too(portal, officers):
    readable, garbled = mentioning(), mentioning()
    altered = readable.data.replace(b"Done.", b"Done!")
    files = {readable.path: altered, garbled.path: garbled.data[:-9]}
    files["evidence.json"] = portal.producer.sign(portal.statement([readable, garbled], commit := "a" * 40))
    portal.command("registry", "add", "ours", folder := portal.registry(files), "--erase")
    portal.command("registry", "sync")
    assert (state(readable), state(altered)) == ("altered", "present")
    assert officers.erase(readable, garbled)["state"] == "done"
    assert (state(altered), portal.gate(commit)[0]) == ("erased", "block")
    assert [path.name for path in folder.rglob("*.json")] == ["evidence.json"]


def test_a_hold_on_an_altered_copy_keeps_it(portal, officers):
    run = mentioning()
    files = {run.path: run.data[:9], "evidence.json": portal.producer.sign(portal.statement([run], "a" * 40))}
    portal.command("registry", "add", "ours", folder := portal.registry(files), "--erase")
    portal.command("registry", "sync")
    hold = officers.hold(logs=[sha256(files[run.path])])
    assert (officers.erase(run)["state"], (folder / run.path).exists()) == ("incomplete", True)
    officers.release(hold)
    follow_up(portal.workspace)
    assert not (folder / run.path).exists()


def test_an_erasure_during_an_upload_restricts_only_what_repeats_it(portal, officers, monkeypatch):
    portal.commit(run := mentioning())
    fork, neighbour = (copy.deepcopy(run).prompt("Go on.") for _ in range(2))
    fork.log["sessionId"], neighbour.log["sessionId"] = "fork", "neighbour"
    neighbour.log["timeline"][0]["prompt"] = "Something else, at the same moment."
    prepare = wiring.prepare_new_logs

    def prepare_then_erase(workspace, logs):
        monkeypatch.undo()
        prepare(workspace, logs)
        officers.erase(run)

    monkeypatch.setattr(wiring, "prepare_new_logs", prepare_then_erase)
    portal.take(fork.data, neighbour.data)
    reader = portal.api("auditor")
    assert [reader.get(f"logs/{log.digest}/").status_code for log in (run, fork, neighbour)] == [410, 403, 200]


def test_snapshots_and_forks_are_restricted_on_arrival(portal, officers):
    portal.commit(run := mentioning())
    officers.erase(mentions=[NAME])
    snapshot, fork, neighbour = (copy.deepcopy(run).prompt("Go on.") for _ in range(3))
    fork.log["sessionId"], neighbour.log["sessionId"] = "fork", "neighbour"
    neighbour.log["timeline"][0]["prompt"] = "Something else, at the same moment."
    portal.take(snapshot.data, fork.data, neighbour.data)
    reader = portal.api("auditor")
    assert [reader.get(f"logs/{log.digest}/").status_code for log in (snapshot, fork, neighbour)] == [403, 403, 200]
    assert reader.delete(f"logs/{fork.digest}/restriction/").status_code == 403
    officers.first.delete(f"logs/{fork.digest}/restriction/")
    officers.first.put(f"logs/{neighbour.digest}/restriction/")
    assert [reader.get(f"logs/{log.digest}/").status_code for log in (fork, neighbour)] == [200, 403]


def test_a_log_that_arrives_after_the_preview_is_restricted_not_erased(portal, officers):
    number = officers.propose(mentions=[ADDRESS])
    portal.commit(late := mentioning())
    assert [(log["digest"], log["stayed"]) for log in officers.approve(number)["logs"]] == [(late.digest, "late")]
    assert (state(late), Log.objects.get(digest=late.digest).restricted) == ("present", True)


def test_redaction_replaces_the_log_with_a_linked_copy(portal, officers):
    commit = portal.commit(run := mentioning(), kept := mentioning())
    number = officers.propose(mentions=[NAME])
    choices = {run.digest: "redact", kept.digest: "keep"}
    assert officers.choose(number, choices=choices, redacted_kinds=["email"]).status_code == 200
    digest = {log["digest"]: log["redacted_copy"] for log in officers.approve(number)["logs"]}[run.digest]
    assert (state(run), state(kept), portal.gate(commit)[0]) == ("redacted", "present", "pass")
    expected = json.dumps(run.log, ensure_ascii=False).replace(NAME, "[redacted]").replace(ADDRESS, "[redacted]")
    assert json.loads(officers.first.get(f"logs/{digest}/").content) == json.loads(expected)
    evidence = officers.first.get(f"subjects/{commit}/").json()["evidence"]
    (link,) = (predicate(entry["digest"]) for entry in evidence if entry["kind"] == "other")
    assert (link["original"]["sha256"], link["redacted"]["sha256"]) == (run.digest, digest)
    assert "redacted copy" in portal.pages("auditor").get(f"/sessions/{digest}/standing/").text
    officers.hold(subjects=[commit])
    assert officers.kept_by(officers.propose(logs=[digest])) == {digest: "hold"}


def test_a_redaction_that_would_break_the_log_is_refused_when_chosen(portal, officers):
    portal.commit(run := mentioning())
    answer = officers.choose(officers.propose(mentions=["timeline"]), choices={run.digest: "redact"})
    assert (answer.status_code, "structure" in answer.text) == (400, True)


def test_the_deadline_is_a_calendar_month_and_can_be_extended_by_two(officers):
    received = date(timezone.now().year - 1, 3, 31)
    number = officers.propose(mentions=[NAME], received_on=str(received))
    assert officers.read(number)["due_on"] == str(received + timedelta(days=30))
    answers = [officers.first.post(f"erasures/{number}/extend/", {"months": 1, "reason": "Many."}) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 400]
    assert answers[1].json()["due_on"] == f"{received.year}-06-30"
    assert officers.first.post(f"erasures/{number}/withdraw/").json()["state"] == "withdrawn"
    assert not Note.objects.exclude(key=None).exists()


def test_an_access_request_exports_passages_until_a_log_or_the_request_goes(portal, officers):
    token = "ghp_" + "a1B" * 12
    portal.commit(run := mentioning(text=f"=Mail {NAME} with {token}"), left_out := mentioning())
    number = officers.propose(mentions=[NAME], kind="access")
    officers.choose(number, choices={left_out.digest: "keep"})
    path = f"erasures/{number}/export/"
    assert officers.second.post(f"erasures/{number}/approve/", {"password": portal.PASSWORD}).status_code == 409
    assert officers.first.post(path).status_code == 202
    _, *rows = csv.reader(io.StringIO(officers.first.get(path).content.decode("utf-8-sig")))
    assert [(row[0], row[-1]) for row in rows] == [(run.digest, f"'=Mail {NAME} with [secret]")]
    officers.erase(run)
    assert officers.first.get(path).status_code == 404
    assert officers.first.post(path).status_code == 202
    assert officers.first.post(f"erasures/{number}/answered/").json()["state"] == "done"
    assert officers.first.get(path).status_code == 404


def test_a_deadline_is_announced_once_a_week_before(portal, officers):
    Channel.objects.create(workspace=portal.workspace, address=b"")
    for days in (1, 26):
        number = officers.propose(mentions=[NAME], received_on=str(timezone.now().date() - timedelta(days=days)))
    remind(portal.workspace)
    remind(portal.workspace)
    due = [notice.title for notice in Notice.objects.all() if "due" in notice.title]
    assert due == [f"Erasure request {number} is due on {officers.read(number)['due_on']}"]


def test_expiry_leaves_registry_copies_and_a_request_then_reaches_them(portal, officers):
    run = mentioning()
    portal.command("registry", "add", "ours", folder := portal.registry({run.path: run.data}), "--erase")
    portal.command("registry", "sync")
    portal.command("retention", "add", "--months", 6, "--confirm")
    portal.command("retention", "sweep")
    follow_up(portal.workspace)
    assert (state(run), (folder / run.path).exists()) == ("expired", True)
    unseen = officers.erase(mentions=[NAME])["id"]
    assert "1 had already been deleted" in officers.first.get(f"erasures/{unseen}/letter/").text
    assert predicate(officers.erase(run)["receipt"])["logs"][0]["copies"][1] == {"place": "ours", "outcome": "gone"}
    assert not (folder / run.path).exists()
