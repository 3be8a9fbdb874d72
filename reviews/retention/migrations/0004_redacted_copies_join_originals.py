from django.db import migrations

# A copy whose session id was redacted, or that has none, is in another session than its original.
APART = """
SELECT original.session_id, copy.session_id FROM retention_redaction redaction
  JOIN records_log original ON (original.workspace_id, original.digest) = (redaction.workspace_id, redaction.original)
  JOIN records_log copy ON (copy.workspace_id, copy.digest) = (redaction.workspace_id, redaction.copy)
 WHERE original.session_id <> copy.session_id LIMIT 1
"""
SUM_UP = """
UPDATE records_session session SET (log_count, dated_at, events, tool_calls) = (
    SELECT sum(log_count), max(dated_at), least(sum(events), 2147483647), least(sum(tool_calls), 2147483647)
      FROM (SELECT count(*) AS log_count, max(dated_at) AS dated_at, max(events) AS events,
                   max(tool_calls) AS tool_calls
              FROM records_log WHERE session_id = session.id GROUP BY claimed_id) agents)
 WHERE id = %s
"""


def join_copies(apps, schema_editor):
    with schema_editor.connection.cursor() as cursor:
        while pair := cursor.execute(APART).fetchone():
            original, copy = pair
            cursor.execute("UPDATE records_log SET session_id = %s WHERE session_id = %s", [original, copy])
            cursor.execute("DELETE FROM records_session WHERE id = %s", [copy])
            cursor.execute(SUM_UP, [original])


class Migration(migrations.Migration):
    dependencies = [("records", "0002_sessions"), ("retention", "0003_remove_copies_and_vacuum")]

    operations = [migrations.RunPython(join_copies)]
