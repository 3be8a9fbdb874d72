"""When there are many logs, helpers open the files themselves, and a sweep screens ahead of its judging."""

import gzip
import threading

from django.core.files.storage import storages

from apeportal.storage.cipher import Damaged
from evidence.formats.values import sha256
from evidence.records import logs
from evidence.records.models import Log
from reviews.assessments import findings
from reviews.gate import tasks
from reviews.gate.models import Verdict
from tests.portal import a_run


def test_every_kind_of_stored_log_gives_what_it_gives_alone(portal, monkeypatch):
    monkeypatch.setattr(logs, "LOGS_PER_TRIP", 2)
    plain, lost, packed = (a_run().data for _ in range(3))
    short = b'{"type":"user","sessionId":"s1","uuid":"u1","message":{"role":"user","content":"Go."}}\n'
    long = short + short.replace(b"u1", b"u2")
    portal.take(plain, lost, gzip.compress(packed), long)
    rows = list(Log.objects.order_by("pk"))
    portal.take(short)  # the longer one gets a new file, which its row in hand does not name
    rows += Log.objects.filter(digest__in=[sha256(short), sha256(long)])
    assert [log.prefix_id is not None for log in rows if log.digest == sha256(long)] == [False, True]
    storages["logs"].delete(Log.objects.get(digest=sha256(lost)).blob)

    found = {log.digest: outcome for log, outcome in logs.analyse_each(rows, sha256)}
    assert isinstance(found.pop(sha256(lost)), Damaged)
    assert sorted(found.values()) == sorted(map(sha256, (plain, packed, short, long)))


def test_a_long_sweep_screens_ahead_and_misses_no_finding(portal, monkeypatch):
    monkeypatch.setattr(tasks, "BATCH", 2)
    forcing = {"command": "git push --force origin main"}
    expected = {portal.commit(a_run().call("Bash", forcing)): ["force-push"] for _ in range(3)}
    expected |= {portal.commit(): [] for _ in range(2)}
    savers, save = [], findings._save_outcomes

    def noted(workspace, outcomes):
        savers.extend([threading.current_thread() is threading.main_thread()] * len(outcomes))
        save(workspace, outcomes)

    monkeypatch.setattr(findings, "_save_outcomes", noted)
    tasks.judge_changed(portal.workspace)
    assert dict(Verdict.objects.filter(current=True).values_list("subject__value", "rules")) == expected
    assert savers == [True, True, False, False, False]


def test_a_session_that_spans_a_sweeps_batches_is_screened_once(portal, monkeypatch):
    monkeypatch.setattr(tasks, "BATCH", 1)
    portal.commit()
    run = a_run()
    for number in range(3):
        portal.commit(run.prompt(f"Step {number}"))
    asked, screen = [], tasks.screen_quickly

    def noted(workspace, rows):
        asked.extend(row.log_id for row in rows)
        screen(workspace, rows)

    monkeypatch.setattr(tasks, "screen_quickly", noted)
    tasks.judge_changed(portal.workspace)
    assert sorted(asked) == list(Log.objects.order_by("pk").values_list("pk", flat=True))[1:]
    assert Verdict.objects.filter(current=True, outcome="pass").count() == 4
