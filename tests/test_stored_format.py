"""tests/stored/ holds a backup made by each released format. Every later version must open them whole."""

import json
import shutil
from pathlib import Path

import pytest
from django.db import connection

from tests.programs import Installation

LIST_LOGS = """
import json
from evidence.records.models import Log
print(json.dumps(list(Log.objects.values_list("session", "claimed_id", "parent_id"))))
"""
# All but the columns' order, and the names that PostgreSQL makes up. It respells one of allauth's indexes in a dump.
TABLES = """
SELECT concat_ws(' ', table_name, column_name, udt_name, character_maximum_length, is_nullable, column_default,
                 collation_name, is_identity, generation_expression)
  FROM information_schema.columns WHERE table_schema = 'public'
UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'mfa_authenticator'
UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
           WHERE connamespace = 'public'::regnamespace AND contype <> 'n'
UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'public'::regnamespace
UNION ALL SELECT concat(relname, reloptions) FROM pg_class WHERE relnamespace = 'public'::regnamespace
"""
PRINT_TABLES = f"""
import json
from django.db import connection
print(json.dumps([line for (line,) in connection.cursor().execute({TABLES!r})]))
"""


@pytest.mark.parametrize("version", ["0.1.0"])
def test_a_stored_portal_opens_whole(version, portal, tmp_path):
    stored, apeportal = Path(__file__).parent / "stored" / version, Installation(tmp_path / "restored")
    expected = json.loads((stored / "expected.json").read_text())
    apeportal.run("restore", shutil.copytree(stored, tmp_path / "backup"))
    # A new database's tables are made without the migrations.
    migrated = json.loads(apeportal.run("shell", "-v0", "-c", PRINT_TABLES).stdout)
    assert set(migrated) == {line for (line,) in connection.cursor().execute(TABLES)}

    def ask(*words, status=0):
        return apeportal.json(*words, "--workspace=demo", status=status)

    assert ask("audit")["problems"] == []
    assert ask("trust", "export")["pem"] == expected["key"]
    for subject, verdict in expected["verdicts"].items():
        assert ask("gate", subject, status={"pass": 0, "block": 1, "escalate": 3}[verdict])["verdict"] == verdict
    assert sorted(hit["subject"] for hit in ask("impact", "--tool", "OrderLookup")["results"]) == expected["cases"]
    assert [len(ask("grep", name)["logs"]) for name in ("Mara Exemple", "Beispiel")] == [1, 0]
    ask("report", "ai-act", "--from=2020-01-01", "--to=2027-01-02", "--out", tmp_path / "report.zip")
    logs = json.loads(apeportal.run("shell", "-v0", "-c", LIST_LOGS).stdout)
    sessions = {claimed_id: session for session, claimed_id, _ in logs}
    subagents = [(session, parent_id) for session, _, parent_id in logs if parent_id]
    assert subagents and all(session == sessions[parent_id] for session, parent_id in subagents)
    assert len({session for session, *_ in logs}) == len(logs) - len(subagents)
    (tmp_path / "key.pub").write_text(expected["key"])
    assert ask("verify", tmp_path / "report.zip", "--key", tmp_path / "key.pub")["verified"]
