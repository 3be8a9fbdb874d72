import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

import apeportal.workspaces.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("jobs", "0001_initial"),
        ("records", "0001_initial"),
        ("workspaces", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="System",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("purpose", models.TextField()),
                (
                    "role",
                    models.TextField(
                        choices=[("provider", "Provider"), ("deployer", "Deployer"), ("both", "Provider and deployer")]
                    ),
                ),
                (
                    "risk",
                    models.TextField(
                        choices=[
                            ("high-annex-iii", "High-risk under Article 6(2) and Annex III"),
                            ("high-annex-i", "High-risk under Article 6(1) and Annex I"),
                            ("not-high", "Not high-risk"),
                            ("undecided", "Not yet classified"),
                        ]
                    ),
                ),
                (
                    "overseers",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "repositories",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "agents",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "process_types",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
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
                "verbose_name": "AI system",
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "every",
                    models.TextField(
                        choices=[("week", "Week"), ("month", "Month"), ("quarter", "Quarter"), ("year", "Year")]
                    ),
                ),
                ("recipient", models.TextField(blank=True)),
                ("next_day", models.DateField()),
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
                (
                    "system",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="schedules",
                        to="reports.system",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Export",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("ai-act", "AI Act log report"),
                            ("subject", "Evidence bundle for one subject"),
                            ("incident", "Evidence bundle for one incident"),
                            ("sample", "Sample of changes"),
                        ]
                    ),
                ),
                ("scope", models.TextField()),
                ("first_day", models.DateField(null=True)),
                ("last_day", models.DateField(null=True)),
                ("subject", apeportal.workspaces.models.DigestField(blank=True, db_collation="C", max_length=128)),
                ("incident", models.BigIntegerField(null=True)),
                ("sample_size", models.IntegerField(null=True)),
                ("seed", models.TextField(blank=True)),
                ("with_logs", models.BooleanField(default=False)),
                (
                    "commit_list_digest",
                    apeportal.workspaces.models.DigestField(blank=True, db_collation="C", max_length=128),
                ),
                ("recipient", models.TextField(blank=True)),
                ("author", models.TextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("digest", apeportal.workspaces.models.DigestField(blank=True, db_collation="C", max_length=128)),
                ("size", models.BigIntegerField(default=0)),
                ("pieces", models.IntegerField(default=0)),
                ("totals", models.JSONField(default=dict)),
                ("attention", models.JSONField(default=list)),
                (
                    "job",
                    models.OneToOneField(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="jobs.job"
                    ),
                ),
                (
                    "key",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="records.trustedkey",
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
                (
                    "system",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="exports",
                        to="reports.system",
                    ),
                ),
            ],
            options={
                "verbose_name": "report",
            },
        ),
        migrations.AddConstraint(
            model_name="system",
            constraint=models.UniqueConstraint(models.F("workspace"), models.F("name"), name="system_name"),
        ),
        migrations.AddIndex(
            model_name="export",
            index=models.Index(models.F("workspace"), models.F("created_at"), name="export_time"),
        ),
    ]
