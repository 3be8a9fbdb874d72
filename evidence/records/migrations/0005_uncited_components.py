import django.contrib.postgres.fields
import django.contrib.postgres.indexes
from django.db import migrations, models

# As evidence.records.uncited worked it out when the column was added.
FILL = """
UPDATE records_subject subject SET uncited_components = shown.components
  FROM (SELECT a.subject_id, array_agg(DISTINCT component ORDER BY component) AS components
          FROM (SELECT DISTINCT cited.statement_id, unnest(other.components) AS component
                  FROM (SELECT c.statement_id, l.session_id, greatest(max(l.ended_at), max(st.ended_at)) AS ended_at
                          FROM records_session session
                          JOIN records_log l ON l.session_id = session.id
                          JOIN records_citation c ON c.log_id = l.id AND NOT c.as_subject
                          JOIN records_statement st ON st.id = c.statement_id AND st.kind = 'process'
                         WHERE session.log_count > 1 GROUP BY 1, 2) cited
                  JOIN records_log other ON other.session_id = cited.session_id
                 WHERE NOT (other.attested AND coalesce(other.started_at > cited.ended_at + interval '1 minute', false))
                   AND NOT EXISTS (
                       SELECT FROM records_citation c JOIN records_log l ON l.id = c.log_id
                        WHERE c.statement_id = cited.statement_id AND NOT c.as_subject
                          AND (l.session_id, l.claimed_id, l.format) = (other.session_id, other.claimed_id, other.format)
                          AND l.started_at IS NOT DISTINCT FROM other.started_at)) listed
          JOIN records_about a USING (statement_id)
         GROUP BY a.subject_id) shown
 WHERE subject.id = shown.subject_id
"""
# Saved searches and verdicts are to take those logs in.
REVISE = """
UPDATE workspaces_workspace SET clock = clock + 1, revision = clock + 1
 WHERE id IN (SELECT workspace_id FROM records_subject WHERE uncited_components <> '{}')
"""


class Migration(migrations.Migration):
    dependencies = [("records", "0004_remove_log_text")]

    operations = [
        migrations.RemoveIndex("log", "log_stray_child"),
        migrations.AddField(
            "subject",
            "uncited_components",
            django.contrib.postgres.fields.ArrayField(base_field=models.IntegerField(), default=list, size=None),
        ),
        migrations.RunSQL(FILL),
        migrations.RunSQL(REVISE),
        migrations.AddIndex(
            "subject",
            django.contrib.postgres.indexes.GinIndex(
                models.F("uncited_components"),
                condition=models.Q(("uncited_components", []), _negated=True),
                fastupdate=False,
                name="subject_uncited",
            ),
        ),
    ]
