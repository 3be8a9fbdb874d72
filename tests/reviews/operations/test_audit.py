import json
import shutil
from datetime import timedelta

from django.db import connection, transaction
from django.utils import timezone

from apeportal import cli
from apeportal.trail.chain import record
from apeportal.trail.models import Entry
from evidence.formats import dsse
from evidence.records import logs
from evidence.records.keys import own_key, rotate_own_key
from evidence.records.models import Envelope, Log
from evidence.runtime.models import Delivery
from reviews.demo.producer import Producer
from reviews.operations import audit
from reviews.reports.checkpoints import checkpoint_when_due, stored_checkpoints
from tests.evidence.runtime.runtime import Runtime, event
from tests.portal import a_run
from tests.reviews.desk_support import Reviewer
from tests.reviews.retention.officers import NAME, Officers, mentioning, state


def tamper(sql):
    """As someone with the run of the database would, past its triggers."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        cursor.execute(sql)


def problems(portal, *options):
    return "\n".join(portal.command("audit", *options, status=1)["problems"])


def test_an_untouched_record_has_no_problems_after_erasure_redaction_rotation_or_revocation(portal):
    portal.commit(erased := mentioning()), portal.commit(redacted := mentioning(401))
    Reviewer(portal).decide(portal.commit(reviewers=None))
    runtime, officers, first_key = Runtime(portal), Officers(portal), own_key(portal.workspace)
    runtime.send(runtime.report().pk, event(9)), runtime.send(runtime.start(), event(1, tool=NAME))
    portal.take(Producer().sign(portal.statement([a_run()], "a" * 40)))
    portal.command("trail", "checkpoint")
    officers.choose(number := officers.propose(mentions=[NAME]), choices={redacted.digest: "redact"})
    officers.approve(number)
    assert (state(erased), state(redacted)) == ("erased", "redacted")
    for act in (
        lambda: rotate_own_key(portal.operator),
        lambda: portal.command("trust", "retire", "collector"),
        lambda: portal.command("trust", "revoke", "collector"),
        lambda: portal.command("trust", "revoke", first_key.name),
    ):
        act(), portal.command("trail", "checkpoint")
        answer = portal.command("audit")
        assert (answer["problems"], answer["checked"]["logs"]) == ([], 3)


TAMPERING = [
    ("UPDATE trail_entry SET actor = 'someone' WHERE sequence = 2", "entry 2 was edited"),
    ("UPDATE trail_entry SET details = '[]' WHERE sequence = 2", "entry 2 was edited"),
    ("DELETE FROM trail_entry WHERE sequence = 2", "removed or moved"),
    ("DELETE FROM trail_entry WHERE sequence = 1", "removed or moved"),
    (
        "UPDATE trail_entry SET sequence = -sequence WHERE sequence IN (1, 2);"
        "UPDATE trail_entry SET sequence = sequence + 3 WHERE sequence < 0",
        "removed or moved",
    ),
    ("DELETE FROM trail_entry WHERE sequence > 1", "cut back"),
    ("DELETE FROM trail_entry", "cut back"),
    ("UPDATE records_envelope SET body = body || ' ' WHERE NOT issued", "was changed"),
    ("UPDATE records_envelope SET body = 'x'", "was changed"),
    ("DELETE FROM records_envelope WHERE NOT issued", "was removed"),
    ("DELETE FROM records_statement WHERE kind = 'process'", "was removed"),
    ("UPDATE records_statement SET payload_type = 'other' WHERE kind = 'process'", "not the one that it carries"),
    ("UPDATE records_statement SET ended_at = now()", "differs from what it says"),
    ("UPDATE records_statement SET owner = 'someone'", "differs from what it says"),
    ("UPDATE records_statement SET process_type = 'no-agent-session'", "differs from what it says"),
    ("DELETE FROM records_envelope; DELETE FROM records_statement", "A statement about"),
    ("DELETE FROM records_envelope; DELETE FROM records_statement; DELETE FROM records_about", "which trail entry"),
    ("UPDATE records_statement SET trust = 'verified'", "its signatures say unverified"),
    ("UPDATE records_log SET key = NULL, state = 'erased'", "no record of its deletion"),
    ("DELETE FROM records_log", "cites was removed"),
    ("UPDATE records_log SET key = NULL", "key is lost"),
    ("UPDATE records_log SET key = 'short'", "Log "),
    ("UPDATE records_log SET state = 'missing'", "gone without a deletion"),
]


def test_tampering_with_the_database_is_found(portal, monkeypatch):
    monkeypatch.setattr(logs, "holds_write_lock", lambda: False)  # the transaction round each audit hides its release
    monkeypatch.setattr(audit, "release_differences", lambda _: [])  # it needs a transaction of its own
    portal.commit()
    portal.api("collector").post("evidence/", Producer().sign(portal.statement([a_run()], "a" * 40)))
    portal.command("trail", "checkpoint")
    for sql, expected in TAMPERING:
        with transaction.atomic():
            tamper(sql)
            assert expected in "\n".join(audit.problems(portal.workspace)), sql
            transaction.set_rollback(True)


def test_a_changed_or_lost_log_body_is_found(portal, settings):
    portal.commit(a_run(), a_run(), a_run())
    changed, lost, _ = Log.objects.all()
    file = settings.HOME / "logs" / changed.blob
    file.write_bytes(file.read_bytes()[:-1])
    (settings.HOME / "logs" / lost.blob).unlink()
    found = dict(problem.removeprefix("Log ").split(": ") for problem in problems(portal).splitlines())
    assert found.keys() == {changed.digest, lost.digest}
    assert "changed" in found[changed.digest] and "lost" in found[lost.digest]


def test_changed_or_lost_events_are_found_before_sealing_and_after(portal, settings):
    runtime = Runtime(portal)
    runtime.send(unsealed := runtime.start(), event(1)), runtime.send(sealed := runtime.report().pk, event(9))
    waiting = Delivery.objects.exclude(key=None)
    (settings.HOME / "logs" / waiting.filter(execution=unsealed).last().blob).write_bytes(b"x" * 80)
    (settings.HOME / "logs" / waiting.get(execution=sealed).blob).unlink()
    changed, lost = problems(portal).splitlines()
    assert unsealed in changed and "damaged" in changed and str(sealed) in lost and "lost" in lost


def test_a_published_checkpoint_shows_a_trail_that_was_cut_and_written_anew(portal, settings):
    registry = portal.registry({})
    portal.command("registry", "add", "main", registry, "--write")
    signed = portal.command("trail", "checkpoint")
    shutil.rmtree(settings.HOME / "logs/checkpoints")
    portal.command("registry", "sync"), portal.command("registry", "sync")
    tamper(
        f"DELETE FROM trail_entry WHERE sequence >= {signed['sequence'] - 1}; DELETE FROM records_envelope;"
        "DELETE FROM records_statement; DELETE FROM records_about; DELETE FROM sync_publication"
    )
    for _ in range(3):
        record(portal.operator, "nothing.happened")
    assert "the trail was rewritten" in problems(portal)
    tamper("DELETE FROM records_copy")
    assert "the trail was rewritten" in problems(portal, "--checkpoint", registry)

    portal.command("registry", "sync")
    assert "the trail was rewritten" in problems(portal)
    portal.command("trail", "accept-break", "--reason", "Restored Monday's backup.")
    assert portal.command("audit", "--checkpoint", registry)["problems"] == []


def test_only_the_workspaces_own_key_makes_a_checkpoint(portal, tmp_path):
    portal.command("trail", "checkpoint", "--out", tmp_path / "real.json")
    statement = json.loads(dsse.parse_envelope((tmp_path / "real.json").read_bytes()).payload)
    statement["predicate"]["sequence"] = 999
    (tmp_path / "forged.json").write_bytes(forged := portal.producer.sign(statement))
    portal.take(forged)
    assert portal.command("audit", "--checkpoint", tmp_path / "real.json")["problems"] == []
    assert "holds no checkpoint" in portal.command("audit", "--checkpoint", tmp_path / "forged.json", status=2)["error"]


def test_a_checkpoint_is_signed_once_an_entry_is_an_hour_old(portal, monkeypatch):
    checkpoint_when_due(portal.workspace)
    assert not Envelope.objects.exists()
    for hours in (2, 4):
        later = timezone.now() + timedelta(hours=hours)
        monkeypatch.setattr(timezone, "now", lambda at=later: at)
        checkpoint_when_due(portal.workspace)
    (checkpoint,) = stored_checkpoints(portal.workspace)
    assert checkpoint.statement.claims.predicate["hash"] == Entry.objects.latest("sequence").hash


def test_the_log_stores_checkpoint_shows_a_cut_trail_with_no_registry(portal):
    signed = portal.command("trail", "checkpoint")
    tamper(
        f"DELETE FROM trail_entry WHERE sequence >= {signed['sequence']}; DELETE FROM records_envelope;"
        "DELETE FROM records_statement; DELETE FROM records_about; DELETE FROM records_subject"
    )
    assert "was cut back" in problems(portal)
    portal.command("trail", "accept-break", "--reason", "Restored Monday's backup.")
    assert portal.command("audit")["problems"] == []


def test_every_workspace_is_audited_unless_one_is_named(portal, capsys):
    portal.another_workspace("demo").commit()
    tamper("DELETE FROM records_citation")
    assert portal.command("audit")["workspaces"] == ["default"]
    assert cli.execute(["audit"]) == 1
    said = capsys.readouterr().out
    assert said.startswith("Workspace demo: ") and "`apeportal reindex --workspace demo`" in said


def test_a_changed_ledger_entry_is_found_and_written_again(portal, settings):
    portal.commit(run := mentioning())
    Officers(portal).erase(run)
    for entry in settings.HOME.glob("logs/ledger/default/*.json"):
        entry.write_text("{}")
    assert "Ledger entry" in problems(portal)
    portal.command("recover", "store", "--lost")
    assert portal.command("audit")["problems"] == []
    assert any(run.digest in entry.read_text() for entry in settings.HOME.glob("logs/ledger/default/*.json"))
