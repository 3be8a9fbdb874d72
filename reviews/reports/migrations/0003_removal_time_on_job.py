from django.db import migrations

MOVE_TO_JOBS = """
UPDATE jobs_job j SET export_removed_at = e.removed_at
  FROM reports_export e WHERE e.job_id = j.id AND e.removed_at IS NOT NULL
"""


class Migration(migrations.Migration):
    dependencies = [("reports", "0002_exported_logs"), ("jobs", "0004_export_pieces")]

    operations = [
        migrations.RunSQL(MOVE_TO_JOBS),
        migrations.RemoveField(model_name="export", name="removed_at"),
    ]
