import uuid

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import apeportal.workspaces.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("jobs", "0001_initial"),
        ("records", "0001_initial"),
        ("workspaces", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Note",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("blob", models.TextField()),
                ("key", models.BinaryField(null=True)),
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
        migrations.CreateModel(
            name="Hold",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "logs",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "subjects",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "repositories",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("first_day", models.DateField(null=True)),
                ("last_day", models.DateField(null=True)),
                ("due_on", models.DateField(null=True)),
                ("placed_by", models.TextField()),
                ("placed_at", models.DateTimeField(auto_now_add=True)),
                ("released_by", models.TextField(blank=True)),
                ("released_at", models.DateTimeField(null=True)),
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
                    "reason",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="retention.note"
                    ),
                ),
                (
                    "release_reason",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="retention.note"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Erasure",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uuid", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("kind", models.TextField(choices=[("erasure", "Erasure"), ("access", "Access")], default="erasure")),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("searching", "Searching"),
                            ("proposed", "Proposed"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("incomplete", "Incomplete"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="searching",
                    ),
                ),
                ("basis", models.IntegerField(default=0)),
                (
                    "redacted_kinds",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("survey", models.JSONField(default=dict)),
                ("tally", models.JSONField(default=dict)),
                ("searched_at", models.DateTimeField(null=True)),
                ("received_on", models.DateField()),
                ("identity_confirmed", models.BooleanField(default=False)),
                ("extra_months", models.IntegerField(default=0)),
                ("reminded", models.BooleanField(default=False)),
                ("review_on", models.DateField(null=True)),
                ("review_reminded", models.BooleanField(default=False)),
                ("cited_ground", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("ran_at", models.DateTimeField(null=True)),
                (
                    "approver",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="jobs.job"
                    ),
                ),
                (
                    "receipt",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="records.envelope"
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
                    "extension_reason",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="retention.note"
                    ),
                ),
                (
                    "floor_ground",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="retention.note"
                    ),
                ),
                (
                    "keep_ground",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="retention.note"
                    ),
                ),
                (
                    "reason",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="retention.note"
                    ),
                ),
                (
                    "terms",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="retention.note"
                    ),
                ),
            ],
            options={
                "verbose_name": "request",
            },
        ),
        migrations.CreateModel(
            name="Redaction",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("original", apeportal.workspaces.models.DigestField(db_collation="C", db_index=True, max_length=128)),
                ("copy", apeportal.workspaces.models.DigestField(db_collation="C", db_index=True, max_length=128)),
                ("first", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                (
                    "statement",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="records.envelope"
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
        migrations.CreateModel(
            name="Residue",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("table", models.TextField()),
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
        migrations.CreateModel(
            name="Deletion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cause", models.TextField(choices=[("erasure", "Erasure"), ("retention", "Retention")])),
                ("ground", models.TextField()),
                (
                    "approvers",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("under_floor", models.BooleanField(default=False)),
                (
                    "strays",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("named_in_path", models.BooleanField(default=False)),
                ("copies", models.JSONField(null=True)),
                ("session_mark", models.TextField(blank=True)),
                ("opening_mark", models.TextField(blank=True)),
                ("opening_events", models.IntegerField(default=0)),
                ("started_at", models.DateTimeField(null=True)),
                (
                    "log",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="records.log",
                    ),
                ),
                (
                    "record",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="records.envelope"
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
                    "erasure",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="deletions",
                        to="retention.erasure",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        models.F("workspace"),
                        models.F("session_mark"),
                        condition=models.Q(("cause", "erasure")),
                        name="deletion_session",
                    ),
                    models.Index(
                        models.F("workspace"),
                        models.F("started_at"),
                        condition=models.Q(("cause", "erasure")),
                        name="deletion_opening",
                    ),
                    models.Index(
                        models.F("workspace"),
                        models.F("id"),
                        condition=models.Q(("record", None)),
                        name="deletion_unsigned",
                    ),
                ],
                "constraints": [models.UniqueConstraint(models.F("log"), name="deletion_log")],
            },
        ),
        migrations.CreateModel(
            name="Inventory",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kinds",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("counts", models.JSONField(default=dict)),
                ("positions", models.JSONField(default=list)),
                (
                    "log",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="records.log",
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
                "indexes": [django.contrib.postgres.indexes.GinIndex(models.F("kinds"), name="inventory_kinds")],
                "constraints": [models.UniqueConstraint(models.F("log"), name="inventory_log")],
            },
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "source",
                    models.TextField(
                        choices=[
                            ("picked", "picked directly"),
                            ("mention", "mentions the person"),
                            ("altered", "stands at the cited place of another log here"),
                            ("late", "arrived after the search"),
                        ]
                    ),
                ),
                ("matches", models.IntegerField(default=0)),
                (
                    "strays",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "choice",
                    models.TextField(
                        choices=[("erase", "Erase"), ("redact", "Redact"), ("keep", "Keep")], default="erase"
                    ),
                ),
                (
                    "kept",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("hold", "a legal hold, an open review or an open incident covers it"),
                            ("floor", "logs are kept for at least six months"),
                            ("choice", "the officers decided to keep it"),
                            ("unredactable", "it could not be redacted, and is restricted until an officer decides"),
                            ("late", "it arrived after the search, and is restricted until an officer decides"),
                        ],
                    ),
                ),
                (
                    "erasure",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="items",
                        to="retention.erasure",
                    ),
                ),
                (
                    "log",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="records.log",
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
                "indexes": [
                    models.Index(models.F("erasure"), models.F("matches"), models.F("id"), name="item_matches"),
                    models.Index(models.F("erasure"), condition=models.Q(("source", "picked")), name="item_picked"),
                ],
                "constraints": [models.UniqueConstraint(models.F("erasure"), models.F("log"), name="item_log")],
            },
        ),
        migrations.CreateModel(
            name="Replayed",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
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
                "constraints": [models.UniqueConstraint(models.F("workspace"), models.F("name"), name="replayed_name")],
            },
        ),
        migrations.CreateModel(
            name="Restriction",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "cause",
                    models.TextField(
                        choices=[
                            ("officer", "A compliance officer restricted it."),
                            ("repeat", "It continues or repeats a session that was erased."),
                            ("request", "An erasure request concerns it, and could not deal with it."),
                            (
                                "ledger",
                                "It was deleted, but a hold covers the copy that came back. It goes when the hold ends.",
                            ),
                        ]
                    ),
                ),
                ("placed_by", models.TextField()),
                ("placed_at", models.DateTimeField(auto_now_add=True)),
                ("lifted_at", models.DateTimeField(null=True)),
                (
                    "log",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="records.log",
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
                "indexes": [models.Index(models.F("log"), name="restriction_log")],
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("repository", models.TextField(blank=True)),
                ("process_type", models.TextField(blank=True)),
                ("months", models.IntegerField()),
                (
                    "state",
                    models.TextField(
                        choices=[("draft", "Draft"), ("active", "Active"), ("ending", "Ending"), ("ended", "Ended")],
                        default="draft",
                    ),
                ),
                ("set_by", models.TextField()),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "preview",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="jobs.job"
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
                "verbose_name": "retention rule",
                "constraints": [models.CheckConstraint(condition=models.Q(("months__gte", 6)), name="rule_floor")],
            },
        ),
    ]
