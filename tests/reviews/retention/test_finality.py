"""After an erasure there is no trace, and neither a crash nor a restore undoes it."""

import base64
import contextlib
import html
import json
import multiprocessing
import os
import re
import signal
import subprocess
import traceback
from unittest.mock import Mock

import pytest
from django.core.files.storage import storages
from django.db import connection

from apeportal.exports.tables import to_xlsx
from apeportal.jobs import runner
from apeportal.jobs.models import Job, JobFile
from apeportal.local import postgres
from apeportal.storage import store
from apeportal.trail.models import Entry
from evidence.formats.values import sha256, timestamp
from evidence.records.models import Envelope, Log, Note
from evidence.registries.folder import Folder
from reviews.retention import successors
from reviews.retention.deletion import reapply_ledger
from reviews.retention.erasure import tasks
from reviews.retention.inventory import scan_new_logs
from reviews.retention.models import Deletion, Erasure, Redaction
from tests.portal import a_run
from tests.reviews.retention.officers import NAME, OLD, mentioning, predicate, state

# No other test uses these, since all of them share one write-ahead log.
PERSON, MAIL, LOGIN = "Žofie Vrbatková", "zv@krtek.example", "zvrbatkova"
TRACE = re.compile(rb"(?i)vrbatkov|krtek")


def lines(*rows):
    return "\n".join(json.dumps(row) for row in rows).encode()


def planted():
    run = mentioning(text=f"Call {PERSON}.", tool=f"mcp:{LOGIN}-notes/read")
    run.log["sessionId"] = f"case-{LOGIN}"
    at = timestamp(run.start)
    said = {"role": "user", "content": f"Write to {PERSON.upper()}"}
    call = {
        "type": "function_call",
        "name": "shell",
        "call_id": "1",
        "arguments": json.dumps({"cmd": f"echo {PERSON}"}),
    }
    hook = {"hook_event_name": "SessionStart", "session_id": "h", "cwd": "/"}
    return run, [
        lines({"type": "user", "uuid": "1", "parentUuid": None, "sessionId": "c", "timestamp": at, "message": said}),
        lines(
            {"type": "session_meta", "timestamp": at, "payload": {"id": "x", "cli_version": "0.1.0"}},
            {"type": "response_item", "timestamp": at, "payload": call},
        ),
        lines(hook | {"apeportal": {"ts": at, "harness": "claude-code", "owner": MAIL}}),
    ]


def dump():
    database = connection.settings_dict
    command = [postgres.program("pg_dump"), "-h", database["HOST"], "-U", "postgres", database["NAME"]]
    return subprocess.run(command, check=True, capture_output=True).stdout


def crawl(client, *starts):
    """Every page, fragment and download that links lead to."""
    seen, waiting = {}, list(starts)
    while waiting:
        if (path := waiting.pop()) not in seen and "/accounts/" not in path:
            answer = client.get(path, follow=True)
            assert answer.status_code < 500, path
            seen[path] = b"".join(answer) if answer.streaming else answer.content
            links = re.findall(r'(?:href|hx-get)="(/w/[^"?#]*)', seen[path].decode(errors="replace"))
            waiting += map(html.unescape, links)
    return seen


def files_with_a_trace(*folders):
    found = []
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        with contextlib.suppress(FileNotFoundError):
            data = path.read_bytes().lower()
            found += [path] * (b"vrbatkov" in data or b"krtek" in data)
    return found


def test_no_trace_is_left(portal, officers, settings):
    run, others = planted()
    commit = portal.commit(run, bystander := a_run(OLD), sessionsLogs=[{"digest": {"sha256": run.digest}}])
    folder = portal.registry({f"{LOGIN}/{number}.jsonl": data for number, data in enumerate(others)})
    portal.command("registry", "add", "ours", folder, "--erase")
    portal.command("registry", "sync")
    scan_new_logs(portal.workspace)
    collector = portal.api("collector")
    started = collector.post("executions/", {"external_id": LOGIN, "agent": {"name": "a", "version": "1"}})
    assert started.status_code == 201
    job = Job.objects.create(workspace=portal.workspace, title="Export", state="done")
    JobFile.keep(job, "export.xlsx", to_xlsx({"Owners": (["Owner"], [[MAIL]])}))
    officers.release(officers.hold(logs=[run.digest], reason=f"Claim by {PERSON}"))
    envelopes = {envelope.digest: bytes(envelope.body) for envelope in Envelope.objects.all()}
    pages = portal.pages("root", "admin", "auditor", "compliance", "reviewer")
    assert len({log.format for log in Log.objects.all()}) == 4
    assert TRACE.search(dump()) and files_with_a_trace(postgres.data_folder() / "pg_wal")

    number = officers.propose(mentions=[PERSON, MAIL, LOGIN], reason=f"{PERSON} wrote in")
    officers.first.post(f"erasures/{number}/extend/", {"reason": f"{PERSON} agreed"})
    assert officers.choose(number, choices={sha256(others[1]): "redact"}).status_code == 200
    assert any(map(TRACE.search, crawl(pages, f"/erasures/{number}/").values()))
    done = officers.approve(number, floor_ground=f"Art. 17 for {PERSON}")

    assert done["state"] == "done"
    assert [state(log) for log in (run, *others, bystander)] == ["erased", "erased", "redacted", "erased", "present"]
    answers = crawl(pages, "/", f"/erasures/{number}/", f"/subjects/{commit}/")
    assert len(answers) > 25
    for path in ("holds/", "erasures/", f"erasures/{number}/", f"erasures/{number}/letter/", f"subjects/{commit}/"):
        answers[path] = officers.first.get(path).content
    answers["records"] = b"".join(bytes(envelope.statement.payload) for envelope in Envelope.objects.all())
    answers["dump"] = dump()
    answers["notes"] = "".join(note.read() for note in Note.objects.all()).encode()
    assert [path for path, answer in answers.items() if TRACE.search(answer)] == []
    assert files_with_a_trace(settings.HOME, postgres.data_folder(), folder) == []
    stored = {path.parent.name + "/" + path.name for path in (settings.HOME / "logs").glob("??/*")}
    assert stored == {row.blob for model in (Log, Note) for row in model.objects.exclude(key=None)}
    assert all(officers.first.get(f"evidence/{digest}/").content == body for digest, body in envelopes.items())
    assert portal.gate(commit)[0] == "pass"
    assert commit in json.dumps(portal.command("impact", "--harness", "cursor"))


def test_what_cannot_go_is_listed_as_staying(portal, officers):
    portal.commit(mentioning(), intents=[f"Refund {NAME}"])
    officers.hold(logs=["0" * 64], reason=f"Claim by {NAME}")
    done = officers.erase(mentions=[NAME])
    assert (done["survey"]["statements"], done["survey"]["staying"]["Active holds and open requests"]) == (1, 1)
    assert "Signed statements that mention you: 1" in officers.first.get(f"erasures/{done['id']}/letter/").text


def test_a_signed_statement_is_listed_as_staying_wherever_it_names_the_person(portal, officers):
    inline = {"name": "notes", "data": base64.b64encode(f"About {NAME}".encode()).decode()}
    fields = {"owner": NAME, "reviewers": [NAME], "processSummary": NAME, "custom": {"who": NAME}}
    for name, value in (fields | {"contextArtifacts": [inline]}).items():
        portal.commit(**{name: value})
    portal.commit(contextArtifacts=[{"name": "plain", "data": "a"}])
    assert officers.erase(mentions=[NAME])["survey"]["statements"] == 5


def test_restoring_an_older_backup_brings_nothing_back(portal, officers, tmp_path):
    erased, lost, on_hold, unheard_of = (mentioning() for _ in range(4))
    commit = portal.commit(erased, on_hold)
    portal.commit(lost)
    hold = officers.hold(logs=[on_hold.digest])
    number = officers.propose(mentions=[NAME])
    blobs = [*Log.objects.values_list("blob", flat=True), Erasure.objects.get().terms.blob]
    portal.command("backup", backup := tmp_path / "backup")
    (backup / "logs" / Log.objects.get(digest=lost.digest).blob).unlink()  # deleted while the backup ran
    officers.release(hold)
    receipt = officers.approve(number)["receipt"]
    portal.take(unheard_of.data)
    officers.erase(unheard_of)

    portal.command("restore", backup, "--replace", "--skip-damaged")
    portal.take(erased.data, unheard_of.data)
    assert [state(run) for run in (erased, lost, on_hold, unheard_of)] == ["erased", "erased", "present", "erased"]
    assert officers.first.get(f"logs/{on_hold.digest}/").status_code == 403
    assert not any(NAME in note.read() for note in Note.objects.all())
    assert officers.first.get(f"evidence/{receipt}/").status_code == 200
    assert portal.gate(commit)[0] == "pass"
    officers.release(hold)
    tasks.follow_up(portal.workspace)
    assert (state(on_hold), officers.read(number)["state"]) == ("erased", "done")
    assert all(predicate(deletion.record.digest) for deletion in Deletion.objects.all())
    assert not any(map(storages["logs"].exists, blobs))


def test_a_torn_ledger_entry_stops_nothing(portal):
    store.write({f"ledger/{portal.workspace.name}/torn.json": b'{"losses": [{"dig'})
    reapply_ledger(portal.workspace)
    reapply_ledger(portal.workspace)
    assert Entry.objects.filter(action="ledger.damaged").count() == 1


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_worker_killed_at_every_step_finishes_correctly(portal, officers, monkeypatch, tmp_path, moment):
    runs = [mentioning() for _ in range(4)]
    commit = portal.commit(*runs)
    folder = portal.registry({run.path: run.data for run in runs})
    portal.command("registry", "add", "ours", folder, "--erase")
    portal.command("registry", "sync")
    number = officers.propose(mentions=[NAME])
    officers.choose(number, choices={run.digest: "redact" for run in runs[::2]})
    monkeypatch.setattr(runner, "_send", lambda job: None)
    monkeypatch.setattr(tasks, "BATCH", 1)
    assert officers.approve(number)["state"] == "running"
    job, deaths = Erasure.objects.get().job, tmp_path / "deaths"
    deaths.mkdir()

    def deadly(function):
        """Dies once at each place that calls it."""

        def die_once():
            place = deaths / str(hash(tuple((frame.filename, frame.lineno) for frame in traceback.extract_stack())))
            if not place.exists():
                place.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        def step(*arguments):
            if moment == "before":
                die_once()
            result = function(*arguments)
            die_once()
            return result

        return step

    def work():
        for owner, name in ((store, "write"), (store, "delete"), (Folder, "delete"), (connection, "commit")):
            setattr(owner, name, deadly(getattr(owner, name)))
        runner.run_job(job.pk, wait=True)

    while not Job.objects.get(pk=job.pk).is_finished:
        Job.objects.update(attempts=0)  # more deaths than a job is allowed
        connection.close()
        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join()
        assert worker.exitcode in (0, -signal.SIGKILL)
    done = officers.read(number)
    assert len(list(deaths.iterdir())) > 12
    assert (done["state"], [state(run) for run in runs]) == ("done", ["redacted", "erased"] * 2)
    assert all(b"[redacted]" in officers.first.get(f"logs/{r.copy}/").content for r in Redaction.objects.all())
    signed = {log["sha256"]: log["copies"] for log in predicate(done["receipt"])["logs"]}
    gone = [{"place": place, "outcome": "gone"} for place in ("(portal)", "ours")]
    assert (signed, Redaction.objects.count()) == ({run.digest: gone for run in runs}, 2)
    assert (list(folder.rglob("*.json")), portal.gate(commit)[0]) == ([], "pass")
    assert not Note.objects.exclude(key=None).exists()
    assert not Log.objects.filter(state__in=Log.DELETED).exclude(blob="").exists()


def test_no_log_is_stored_unless_retention_has_checked_it(portal, officers, monkeypatch):
    portal.take((erased := a_run(400)).data)
    officers.erase(erased)
    monkeypatch.setattr(successors, "restrict_repeats", Mock(side_effect=OSError))
    with pytest.raises(OSError):
        portal.take((run := a_run()).data)
    assert not Log.objects.filter(digest=run.digest).exists()


def test_no_export_is_kept_while_an_approved_erasure_waits_for_a_worker(portal, officers, monkeypatch):
    portal.commit(mentioning())
    number = officers.propose(mentions=[NAME])
    with monkeypatch.context() as busy:
        busy.setattr(runner, "_send", lambda job: None)
        assert officers.approve(number)["state"] == "running"
    api = portal.api("auditor")
    job = api.post("impact/exports/", {"query": {"tool": "Read"}, "format": "csv"}).json()["id"]
    assert "An erasure ran" in api.get(f"impact/exports/{job}/").json()["error"]
