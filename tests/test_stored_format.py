"""tests/stored/ holds a backup made by each released format. Every later version must open them whole."""

import contextlib
import json
import shutil
from pathlib import Path

from django.db import connection

from tests.programs import Installation

LIST_LOGS = """
import json
from evidence.records.models import Log
print(json.dumps(list(Log.objects.values_list("session", "claimed_id", "parent_id"))))
"""
DESCRIBE_STORE = """
import json
from evidence.records.captions import captions_of
from evidence.records.models import Log
logs = Log.objects.values_list("pk", flat=True)
print(json.dumps({"titles": len(captions_of(logs)), "continuing": logs.exclude(prefix=None).count()}))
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


def printed(apeportal, script):
    return json.loads(apeportal.run("shell", "-v0", "-c", script).stdout)


@contextlib.contextmanager
def opened_whole(version, folder):
    """Each backup is of that release's demo, after one customer's erasure. Yields the portal, and what it held."""
    stored, apeportal = Path(__file__).parent / "stored" / version, Installation(folder / "restored")
    expected = json.loads((stored / "expected.json").read_text())
    apeportal.run("restore", shutil.copytree(stored, folder / "backup"))

    def ask(*words, status=0):
        return apeportal.json(*words, "--workspace=demo", status=status)

    with apeportal.database_running():
        # A new database's tables are made without the migrations.
        assert set(printed(apeportal, PRINT_TABLES)) == {line for (line,) in connection.cursor().execute(TABLES)}
        assert ask("audit")["problems"] == []
        assert ask("trust", "export")["pem"] == expected["key"]
        for subject, verdict in expected["verdicts"].items():
            assert ask("gate", subject, status={"pass": 0, "block": 1, "escalate": 3}[verdict])["verdict"] == verdict
        assert sorted(hit["subject"] for hit in ask("impact", "--tool", "OrderLookup")["results"]) == expected["cases"]
        assert [len(ask("grep", name)["logs"]) for name in ("Mara Exemple", "Beispiel")] == [1, 0]
        ask("report", "ai-act", "--from=2020-01-01", "--to=2027-01-02", "--out", folder / "report.zip")
        (folder / "key.pub").write_text(expected["key"])
        assert ask("verify", folder / "report.zip", "--key", folder / "key.pub")["verified"]
        yield apeportal, expected


def test_a_portal_of_0_1_0_opens_whole_and_its_logs_gain_sessions(portal, tmp_path):
    with opened_whole("0.1.0", tmp_path) as (apeportal, _):
        logs = printed(apeportal, LIST_LOGS)
    sessions = {claimed_id: session for session, claimed_id, _ in logs}
    subagents = [(session, parent_id) for session, _, parent_id in logs if parent_id]
    assert subagents and all(session == sessions[parent_id] for session, parent_id in subagents)
    assert len({session for session, *_ in logs}) == len(logs) - len(subagents)


def test_a_portal_of_0_2_0_opens_whole_with_its_titles_and_shared_bytes(portal, tmp_path):
    with opened_whole("0.2.0", tmp_path) as (apeportal, expected):
        assert printed(apeportal, DESCRIBE_STORE) == expected["store"]
