"""`audit` derives the index again, and `reindex` mends what it finds."""

import base64
import json
import threading

from django.db import connection

from evidence.records.models import Log
from reviews.assessments.findings import catch_up
from reviews.gate.tasks import judge_changed
from reviews.operations import audit
from tests.portal import a_run
from tests.reviews.desk_support import Reviewer
from tests.reviews.operations.test_audit import tamper
from tests.reviews.retention.officers import Officers, mentioning

PASS = "UPDATE gate_verdict SET outcome = 'pass', reasons = '[]', rules = '{}'"
DAMAGE = {
    PASS: "stored verdict",
    "UPDATE gate_verdict SET observed = true": "stored verdict",
    "UPDATE gate_verdict SET clock = 1000000": "stored verdict",
    "DELETE FROM records_about": "in: subjects",
    "UPDATE records_about SET repository = 'git.example.com/other'": "in: subjects",
    "DELETE FROM records_citation": "citations",
    "DELETE FROM records_statement": "statement of envelope",
    "UPDATE records_statement SET payload_type = 'other'": "not the one that it carries",
    "UPDATE records_statement SET components = '{}'": "in: components",
    "UPDATE records_statement SET valid_signers = '{}'": "in: valid signers",
    "UPDATE records_subject SET components = '{}'": "in: components",
    "UPDATE records_subject SET repository = 'git.example.com/other', listed = false": "in: listed, repository",
    "UPDATE records_log SET components = '{}'": "in: components",
    "UPDATE records_log SET component_events = '{}'": "in: components",
    "UPDATE records_log SET events = 1, dated_at = '2001-01-01'": "in: dated at, events",
    "UPDATE records_log SET parent_id = 'somebody'": "in: parent id",
    "UPDATE records_log SET attested = NOT attested": "attested",
    "UPDATE records_component SET name = 'harmless', key = 'harmless'": "in: components",
    "DELETE FROM records_component": "in: components",
    "DELETE FROM records_repository": "Repositories",
    "UPDATE records_repository SET name = name || '-fork'": "Repositories",
    "DELETE FROM records_session": "in: session",
    "UPDATE records_session SET log_count = 9": "in: session",
    "UPDATE records_log SET session_id = (SELECT max(id) FROM records_session) WHERE NOT cited": "lost all their logs",
    "DELETE FROM semantic_finding": "findings of log",
    "UPDATE semantic_finding SET event = 0": "findings of log",
    "UPDATE semantic_screening SET documents = '{}'": "findings of log",
    "DELETE FROM semantic_screening": "dropped out",
    "UPDATE semantic_screening SET final = true; DELETE FROM semantic_finding": "dropped out",
}


def forcing():
    return a_run().call("Bash", {"command": "git push --force origin main"})


def found(portal):
    return "\n".join(audit.problems(portal.workspace))


def test_each_damage_to_the_index_is_found_and_mended(portal):
    portal.take(a_run().data)
    commit = portal.commit(forcing(), tools=[{"name": "Lookup", "version": "1.0"}])
    assert portal.gate(commit) == portal.gate(commit, "git.example.com/a/b") == ("escalate", ["force-push"])
    for sql, expected in DAMAGE.items():
        tamper(sql)
        problems = found(portal)
        assert expected in problems and "apeportal reindex" in problems, sql
        audit.mend_index(portal.operator, progress=id)
        assert (found(portal), portal.gate(commit)) == ("", ("escalate", ["force-push"])), sql
        catch_up(portal.workspace)


def rows_written():
    """By table, with those that were rolled back."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_force_next_flush()")
        cursor.execute("SELECT relname, n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_user_tables")
        return dict(cursor.fetchall())


def test_an_audit_of_a_sound_index_writes_no_row(portal):
    portal.take(a_run().data)
    portal.gate(portal.commit(forcing(), tools=[{"name": "Lookup", "version": "1.0"}]))
    portal.commit(sessionsLogs=[{"uri": "lost.json", "digest": {"sha256": "0" * 64}}])
    before = rows_written()
    assert (found(portal), rows_written()) == ("", before)


def test_a_passed_summary_is_never_signed_from_an_edited_index(portal):
    commit, api = portal.commit(forcing()), portal.api("collector")
    portal.gate(commit)
    tamper(PASS)
    payload = base64.b64decode(api.get(f"gate/{commit}/summary/").json()["payload"])
    assert json.loads(payload)["predicate"]["verificationResult"] == "FAILED"
    tamper("DELETE FROM semantic_finding")
    answer = api.get(f"gate/{commit}/summary/")
    assert answer.status_code == 503 and "reindex" in answer.text
    portal.command("reindex")
    assert portal.gate(commit) == ("escalate", ["force-push"])


def test_a_passed_summary_is_not_signed_while_adverse_evidence_is_unlinked(portal):
    commit = portal.commit()
    portal.commit(commit=commit, result="FAILED")
    api = portal.api("collector")
    tamper("DELETE FROM records_about WHERE statement_id IN (SELECT id FROM records_statement WHERE result = 'FAILED')")
    assert api.get(f"gate/{commit}/summary/").status_code == 503
    portal.command("reindex")
    assert portal.gate(commit) == ("block", ["bad-result"])


def test_no_sign_off_rests_on_an_edited_verdict(portal):
    commit = portal.commit(forcing(), reviewers=None)
    portal.gate(commit)
    tamper("UPDATE gate_verdict SET basis = jsonb_set(basis, '{reasons}', '[]')")
    reviewer = Reviewer(portal)
    assert reviewer.sign(reviewer.review_of(commit)).status_code == 409


def test_writes_beside_an_audit_raise_no_alarm(portal):
    def write():
        officers = Officers(portal)
        for _ in range(3):
            portal.gate(portal.commit(erased := mentioning()))
            portal.gate(portal.commit(forcing()))
            officers.erase(erased)
            judge_changed(portal.workspace)
        connection.close()

    (writer := threading.Thread(target=write)).start()
    alarms = set()
    while writer.is_alive():
        alarms.update(audit.problems(portal.workspace))
    assert (alarms, found(portal), Log.objects.filter(state="erased").count()) == (set(), "", 3)
