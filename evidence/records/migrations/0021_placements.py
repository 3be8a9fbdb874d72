import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

# As `evidence.records.placements` had it, for everything that is stored.
PLACE = r"""
CREATE TEMPORARY TABLE named AS
SELECT DISTINCT st.workspace_id, st.id AS statement_id, a.repository AS name, r.id AS repository_id,
       st.process_type = 'runtime-execution' AS is_reported, k.id = ANY(st.valid_signers) AS is_verified
  FROM records_statement st
  JOIN records_about a ON a.statement_id = st.id AND a.repository <> ''
  JOIN records_repository r ON r.workspace_id = st.workspace_id AND r.name = a.repository COLLATE "C"
  JOIN records_trustedkey k ON k.id = ANY(st.signers)
 WHERE st.kind = 'process' AND st.trust <> 'unverified'
   AND (k.repositories = '{}' OR (a.repository || '/') LIKE ANY(ARRAY(
        SELECT replace(replace(replace(pattern, '%', '\%'), '_', '\_') || '/*', '*', '%')
          FROM unnest(k.repositories) pattern)));
ANALYZE named;

INSERT INTO records_sessionplacement (workspace_id, session_id, repository_id, others)
SELECT workspace_id, session_id, ids[1], ids[2:] FROM (
    SELECT l.workspace_id, l.session_id, array_agg(DISTINCT repository_id ORDER BY repository_id) AS ids
      FROM named JOIN records_citation c USING (statement_id) JOIN records_log l ON l.id = c.log_id
     GROUP BY 1, 2 HAVING bool_or(is_verified)) placed;

INSERT INTO records_subjectplacement (workspace_id, subject_id, repository_id, others)
SELECT workspace_id, subject_id, ids[1], ids[2:] FROM (
    SELECT workspace_id, subject_id, array_agg(DISTINCT repository_id ORDER BY repository_id) AS ids FROM (
        SELECT workspace_id, subject_id, repository_id, is_verified FROM (
            SELECT named.*, a.subject_id, every(is_reported) OVER (PARTITION BY a.subject_id) AS is_only_reported
              FROM named JOIN records_about a ON a.statement_id = named.statement_id AND a.repository = named.name) stated
         WHERE is_only_reported OR NOT is_reported
         UNION ALL
        SELECT s.workspace_id, s.id, unnest(p.repository_id || p.others), true
          FROM records_subject s JOIN records_log l ON l.workspace_id = s.workspace_id AND l.digest = s.value
          JOIN records_sessionplacement p ON p.session_id = l.session_id) ties
     GROUP BY 1, 2 HAVING bool_or(is_verified)) placed;
DROP TABLE named;
"""
UNCHECKED = {"db_constraint": False, "db_index": False, "related_name": "+"}


def placement(thing):
    nothing = django.db.models.deletion.DO_NOTHING
    return migrations.CreateModel(
        name=f"{thing.capitalize()}Placement",
        fields=[
            (thing, models.OneToOneField(f"records.{thing}", nothing, primary_key=True, serialize=False, **UNCHECKED)),
            ("workspace", models.ForeignKey("workspaces.workspace", django.db.models.deletion.PROTECT, **UNCHECKED)),
            ("repository", models.ForeignKey("records.repository", nothing, **UNCHECKED)),
            ("others", django.contrib.postgres.fields.ArrayField(models.BigIntegerField(), default=list)),
        ],
        options={"indexes": [models.Index(models.F("repository"), name=f"{thing}_placement")]},
    )


class Migration(migrations.Migration):
    dependencies = [("records", "0020_workings"), ("workspaces", "0002_identity")]

    operations = [placement("session"), placement("subject"), migrations.RunSQL([PLACE], migrations.RunSQL.noop)]
