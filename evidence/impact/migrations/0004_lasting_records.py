import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("impact", "0003_search_repositories_again"),
        ("records", "0014_revocation_and_collector_version"),
        ("runtime", "0003_telemetry"),
        ("workspaces", "0002_identity"),
    ]

    operations = [
        migrations.CreateModel(
            name="Activity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("late", models.BooleanField()),
                (
                    "components",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), default=list, size=None
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="incident",
            name="basis",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="incident",
            name="fix_available_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="record",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="impact.snapshot"
            ),
        ),
        migrations.AddField(
            model_name="match",
            name="execution",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="runtime.execution",
            ),
        ),
        migrations.AddField(
            model_name="match",
            name="incident",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="final_matches",
                to="impact.incident",
            ),
        ),
        migrations.AddField(
            model_name="snapshot",
            name="messages",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="records.note"
            ),
        ),
        migrations.AddField(
            model_name="snapshot",
            name="reasons",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="triage",
            name="was_compromised",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="match",
            name="search",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="matches",
                to="impact.savedsearch",
            ),
        ),
        migrations.AddIndex(
            model_name="match",
            index=models.Index(
                models.F("incident"),
                models.F("subject"),
                condition=models.Q(("incident__isnull", False)),
                name="match_incident",
            ),
        ),
        migrations.AddField(
            model_name="activity",
            name="execution",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="runtime.execution"
            ),
        ),
        migrations.AddField(
            model_name="activity",
            name="workspace",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="workspaces.workspace",
            ),
        ),
        migrations.AddConstraint(
            model_name="activity",
            constraint=models.UniqueConstraint(models.F("execution"), models.F("late"), name="activity_once"),
        ),
    ]
