import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

# When these zips went is not known, so they count as gone from the start.
ALREADY_REMOVED = """
UPDATE reports_export e SET removed_at = created_at
 WHERE pieces > 0 AND NOT EXISTS (SELECT FROM jobs_jobfile f WHERE f.job_id = e.job_id AND f.name LIKE 'zip-%')
"""


class Migration(migrations.Migration):
    dependencies = [
        ("reports", "0001_initial"),
        ("workspaces", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="export",
            name="logs_noted",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="export",
            name="removed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.CreateModel(
            name="ExportedLogs",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("ids", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
                ("with_text", models.BooleanField()),
                (
                    "export",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="logs", to="reports.export"
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="workspaces.workspace",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.RunSQL(ALREADY_REMOVED),
    ]
