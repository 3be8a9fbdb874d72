"""Statements lose their copy of the payload. Stored envelopes stay as they are, and only new ones are packed."""

from django.db import migrations, models

import evidence.records.payloads
from evidence.formats.statements import read_claims

MENTIONING = """
SELECT id, payload_type, payload FROM records_statement
 WHERE position('sourceCommits' IN payload) > 0 OR position('commitsWithoutLogs' IN payload) > 0
"""
NOTE = "UPDATE records_statement SET is_range = %s, lacks_logs = %s WHERE id = %s"


def fill_columns(apps, schema_editor):
    with schema_editor.connection.chunked_cursor() as rows, schema_editor.connection.cursor() as cursor:
        rows.execute(MENTIONING)
        for pk, payload_type, payload in rows:
            claims = read_claims(payload_type, bytes(payload))
            cursor.execute(NOTE, [bool(claims.source_commits), bool(claims.commits_without_logs), pk])


class Migration(migrations.Migration):
    dependencies = [("records", "0016_identities")]

    operations = [
        migrations.AddField("statement", "is_range", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("statement", "lacks_logs", models.BooleanField(db_default=False, default=False)),
        migrations.RunPython(fill_columns),
        migrations.RemoveField("statement", "payload"),
        migrations.AlterField("envelope", "body", evidence.records.payloads.EnvelopeField()),
    ]
