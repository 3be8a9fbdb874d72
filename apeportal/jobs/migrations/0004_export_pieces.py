from django.db import migrations, models

# Every file of a job is a piece of its export, but for a report's commit list and the term of a text search.
MARK_PIECES = "UPDATE jobs_jobfile SET is_piece = true WHERE name NOT IN ('commit-list', 'term')"


class Migration(migrations.Migration):
    dependencies = [("jobs", "0003_stable_names")]

    operations = [
        migrations.AddField(model_name="job", name="export_removed_at", field=models.DateTimeField(null=True)),
        migrations.AddField(model_name="jobfile", name="is_piece", field=models.BooleanField(db_default=False)),
        migrations.RunSQL(MARK_PIECES),
    ]
