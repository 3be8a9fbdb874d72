import django.contrib.postgres.fields
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import apeportal.workspaces.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("records", "0001_initial"),
        ("workspaces", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Review",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("repository", models.TextField(blank=True)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("open", "Open"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("closed", "Closed"),
                        ],
                        default="open",
                    ),
                ),
                ("basis", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("reasons", models.JSONField()),
                ("opened_at", models.DateTimeField()),
                (
                    "rules",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("severity", models.SmallIntegerField(choices=[(0, "High"), (1, "Normal"), (2, "Low")], default=1)),
                ("title", models.TextField(blank=True)),
                ("owner", models.TextField(blank=True)),
                ("claimed_repository", models.TextField(blank=True)),
                ("pull_request", models.TextField(blank=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("overdue_announced", models.BooleanField(default=False)),
                ("awaits_answer", models.BooleanField(default=False)),
                ("asked", models.BooleanField(default=False)),
                ("reopened", models.BooleanField(default=False)),
                (
                    "set_aside",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "assignee",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "subject",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="reviews",
                        to="records.subject",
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
        ),
        migrations.CreateModel(
            name="SignOff",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("decision", models.TextField(choices=[("approve", "Approve"), ("reject", "Reject")])),
                ("reason", models.TextField()),
                ("basis", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("signed_at", models.DateTimeField()),
                (
                    "rules",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("with_passkey", models.BooleanField(default=False)),
                (
                    "envelope",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="records.envelope"
                    ),
                ),
                (
                    "review",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="sign_offs", to="gate.review"
                    ),
                ),
                (
                    "reviewer",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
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
        ),
        migrations.CreateModel(
            name="Sweep",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("clock", models.BigIntegerField(default=0)),
                ("revision", models.BigIntegerField(default=0)),
                ("backlog", models.BigIntegerField(default=0)),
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
        ),
        migrations.CreateModel(
            name="Verdict",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("repository", models.TextField(blank=True)),
                ("current", models.BooleanField(default=True)),
                ("outcome", models.TextField(choices=[("pass", "Pass"), ("block", "Block"), ("escalate", "Escalate")])),
                ("reasons", models.JSONField()),
                ("basis", models.JSONField()),
                (
                    "rules",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "approvers",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("approvals_needed", models.SmallIntegerField(default=0)),
                ("observed", models.BooleanField(default=False)),
                ("first_policy_version", models.IntegerField(default=0)),
                ("policy_version", models.IntegerField(default=0)),
                (
                    "twins",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                ("clock", models.BigIntegerField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "subject",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="verdicts",
                        to="records.subject",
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
        ),
        migrations.CreateModel(
            name="Clearance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("component", models.IntegerField()),
                ("question", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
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
                "constraints": [
                    models.UniqueConstraint(models.F("component"), models.F("question"), name="clearance_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Forge",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.TextField(choices=[("github", "GitHub"), ("gitlab", "GitLab")])),
                ("prefix", models.TextField()),
                ("api_url", models.TextField()),
                ("token", models.BinaryField()),
                ("paused_until", models.DateTimeField(null=True)),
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
                "constraints": [
                    models.UniqueConstraint(models.F("workspace"), models.F("prefix"), name="forge_prefix")
                ],
            },
        ),
        migrations.CreateModel(
            name="Inquiry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("value", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("repository", models.TextField()),
                ("asked_at", models.DateTimeField(auto_now_add=True)),
                ("outcome", models.TextField(choices=[("pass", "Pass"), ("block", "Block"), ("escalate", "Escalate")])),
                (
                    "rules",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("posted", models.TextField(blank=True)),
                ("post_at", models.DateTimeField(null=True)),
                ("attempts", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True)),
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
                    models.Index(models.F("workspace"), models.F("asked_at"), models.F("id"), name="inquiry_time"),
                    models.Index(
                        models.F("workspace"),
                        models.F("post_at"),
                        condition=models.Q(("post_at__isnull", False)),
                        name="inquiry_to_post",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        models.F("workspace"), models.F("value"), models.F("repository"), name="inquiry_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="PolicyVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.IntegerField()),
                ("document", models.JSONField()),
                ("digest", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("author", models.TextField()),
                ("change", models.TextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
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
                "constraints": [
                    models.UniqueConstraint(models.F("workspace"), models.F("number"), name="policy_number")
                ],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="policyversion",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="f0dcd962b1a7da43be2e0f6146dd424d9b92b75e",
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_append_only_79a9d",
                    table="gate_policyversion",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="policyversion",
            trigger=pgtrigger.compiler.Trigger(
                name="no_truncate",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: this table is append-only';",
                    hash="32ffd488c5144e12b4b87ef84392130a5a93a024",
                    level="STATEMENT",
                    operation="TRUNCATE",
                    pgid="pgtrigger_no_truncate_b8e5a",
                    table="gate_policyversion",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="review",
            index=models.Index(models.F("workspace"), models.F("state"), models.F("opened_at"), name="review_queue"),
        ),
        migrations.AddConstraint(
            model_name="review",
            constraint=models.UniqueConstraint(models.F("subject"), name="review_subject"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="signoff",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="a5dd29619ea7e164fbdaafc0fbe2eddccb5efe40",
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_append_only_74b0f",
                    table="gate_signoff",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="signoff",
            trigger=pgtrigger.compiler.Trigger(
                name="no_truncate",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: this table is append-only';",
                    hash="84ae06fa1a0bd652d717e677916113510d387dad",
                    level="STATEMENT",
                    operation="TRUNCATE",
                    pgid="pgtrigger_no_truncate_3196f",
                    table="gate_signoff",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddConstraint(
            model_name="sweep",
            constraint=models.UniqueConstraint(models.F("workspace"), name="sweep_workspace"),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(models.F("workspace"), models.F("created_at"), name="verdict_time"),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                models.F("workspace"),
                models.F("outcome"),
                models.F("subject"),
                condition=models.Q(("current", True), ("repository", ""), models.Q(("outcome", "pass"), _negated=True)),
                name="verdict_not_pass",
            ),
        ),
        migrations.AddConstraint(
            model_name="verdict",
            constraint=models.UniqueConstraint(
                models.F("subject"),
                models.F("repository"),
                condition=models.Q(("current", True)),
                name="verdict_current",
            ),
        ),
    ]
