import django.db.models.deletion
from django.db import migrations, models

# The grouping of evidence.records.sessions, as it was when sessions became rows.
NAMES = """
CREATE TEMPORARY TABLE session_names AS
WITH logs AS (
    SELECT *, format = 'atif' AND NOT (length(claimed_id) >= 16 AND claimed_id ~ '[0-9]') AS placeholder
      FROM records_log)
SELECT id AS log_id, id AS session_id, workspace_id, name, CASE WHEN placeholder THEN started_at::text ELSE '' END AS start
  FROM logs, unnest(ARRAY[claimed_id, parent_id]) AS name
 WHERE name NOT IN ('', '[erased]') AND (NOT placeholder OR started_at IS NOT NULL);
ANALYZE session_names
"""
# Each log takes the lowest number among the logs that share a name with it, until nothing changes.
SPREAD = """
UPDATE session_names SET session_id = lowest.session_id
  FROM (SELECT log_id, min(session_id) AS session_id
          FROM (SELECT log_id, min(session_id) OVER (PARTITION BY workspace_id, name, start) AS session_id
                  FROM session_names) by_name
         GROUP BY log_id) lowest
 WHERE session_names.log_id = lowest.log_id AND session_names.session_id <> lowest.session_id
"""
FILL = """
CREATE INDEX ON session_names (log_id);
UPDATE records_log l SET session_id = coalesce((SELECT min(session_id) FROM session_names WHERE log_id = l.id), l.id);
DROP TABLE session_names;
INSERT INTO records_session (id, workspace_id, log_count, dated_at, events, tool_calls)
SELECT session_id, workspace_id, sum(log_count), max(dated_at), least(sum(events), 2147483647),
       least(sum(tool_calls), 2147483647)
  FROM (SELECT session_id, workspace_id, count(*) AS log_count, max(dated_at) AS dated_at, max(events) AS events,
               max(tool_calls) AS tool_calls
          FROM records_log GROUP BY session_id, workspace_id, claimed_id) agents
 GROUP BY session_id, workspace_id;
SELECT setval(pg_get_serial_sequence('records_session', 'id'), max(id)) FROM records_session
"""


def group_logs(apps, schema_editor):
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(NAMES)
        cursor.execute(SPREAD)
        while cursor.rowcount:
            cursor.execute(SPREAD)
        cursor.execute(FILL)


def unchecked(to, **options):
    return models.ForeignKey(db_constraint=False, db_index=False, to=to, **options)


class Migration(migrations.Migration):
    dependencies = [("records", "0001_initial"), ("workspaces", "0001_initial")]

    operations = [
        migrations.RemoveIndex("log", "log_events"),
        migrations.RemoveIndex("log", "log_calls"),
        migrations.RemoveIndex("log", "log_session"),
        migrations.RenameField("log", "session_id", "claimed_id"),
        migrations.CreateModel(
            "Session",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("log_count", models.IntegerField(default=1)),
                ("dated_at", models.DateTimeField()),
                ("events", models.IntegerField(default=0)),
                ("tool_calls", models.IntegerField(default=0)),
                (
                    "workspace",
                    unchecked("workspaces.workspace", on_delete=django.db.models.deletion.PROTECT, related_name="+"),
                ),
            ],
            options={
                "indexes": [
                    models.Index(models.F("workspace"), models.F("dated_at"), models.F("id"), name="session_time"),
                    models.Index(models.F("workspace"), models.F("events"), models.F("id"), name="session_events"),
                    models.Index(models.F("workspace"), models.F("tool_calls"), models.F("id"), name="session_calls"),
                ],
            },
        ),
        migrations.AddField(
            "log",
            "session",
            unchecked("records.session", on_delete=django.db.models.deletion.DO_NOTHING, related_name="logs", null=True),
        ),
        migrations.RunPython(group_logs),
        migrations.AlterField(
            "log",
            "session",
            unchecked("records.session", on_delete=django.db.models.deletion.DO_NOTHING, related_name="logs"),
        ),
        migrations.AddIndex("log", models.Index(models.F("session"), name="log_of_session")),
        migrations.AddIndex(
            "log",
            models.Index(
                models.F("workspace"),
                models.F("claimed_id"),
                condition=models.Q(("claimed_id", ""), _negated=True),
                name="log_claimed_id",
            ),
        ),
    ]
