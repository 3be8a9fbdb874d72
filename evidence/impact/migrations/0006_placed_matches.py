from django.db import migrations, models
from django.db.models.functions import Left

import apeportal.workspaces.models

BY_PLACE = (Left("repository", 200), models.F("ended_at"), models.F("subject"))
FILL = """
UPDATE impact_match m SET (commit, repository, ended_at) = (
    SELECT coalesce(s.value, ''), coalesce(s.repository, ''), coalesce(s.ended_at, l.dated_at, e.started_at, now())
      FROM (SELECT) one
      LEFT JOIN records_subject s ON s.id = m.subject_id
      LEFT JOIN records_log l ON l.id = m.log_id
      LEFT JOIN runtime_execution e ON e.id = m.execution_id)
"""
# A table cannot be altered while the checks of its changed rows wait for the commit.
CHECK_NOW = "SET CONSTRAINTS ALL IMMEDIATE"


class Migration(migrations.Migration):
    dependencies = [("impact", "0005_fill_lasting_records")]

    operations = [
        migrations.AddField(
            "match", "commit", apeportal.workspaces.models.DigestField(blank=True, db_collation="C", max_length=128)
        ),
        migrations.AddField("match", "repository", models.TextField(blank=True, db_collation="C")),
        migrations.AddField("match", "ended_at", models.DateTimeField(null=True)),
        migrations.RunSQL([FILL, CHECK_NOW]),
        migrations.AlterField("match", "ended_at", models.DateTimeField()),
        migrations.AddIndex(
            "match", models.Index(models.F("search"), models.F("commit"), models.F("id"), name="match_commit")
        ),
        migrations.AddIndex("match", models.Index(models.F("search"), *BY_PLACE, name="match_repository")),
        migrations.AddIndex(
            "match",
            models.Index(
                models.F("incident"),
                *BY_PLACE,
                name="match_final_repository",
                condition=models.Q(incident__isnull=False),
            ),
        ),
    ]
