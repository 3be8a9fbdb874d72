import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.functions.text
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

import apeportal.workspaces.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("workspaces", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Origin",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("url", models.TextField()),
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
            name="Copy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField(db_collation="C")),
                ("name", models.TextField(db_collation="C")),
                ("stamp", models.TextField()),
                ("digest", apeportal.workspaces.models.DigestField(blank=True, db_collation="C", max_length=128)),
                ("envelopes", models.IntegerField(default=0)),
                ("refusal", models.TextField(blank=True)),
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
                    "origin",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="copies",
                        to="records.origin",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Statement",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("payload_type", models.TextField()),
                ("payload", models.BinaryField()),
                ("received_at", models.DateTimeField()),
                (
                    "standing",
                    models.TextField(
                        choices=[("verified", "Verified"), ("revoked", "Revoked"), ("unverified", "Unverified")],
                        default="unverified",
                    ),
                ),
                (
                    "signers",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), default=list, size=None
                    ),
                ),
                (
                    "vouchers",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), default=list, size=None
                    ),
                ),
                ("has_unknown_signer", models.BooleanField(default=False)),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("process", "process"),
                            ("alignment", "alignment"),
                            ("sign-off", "sign-off"),
                            ("deletion", "deletion"),
                            ("other", "other"),
                        ]
                    ),
                ),
                ("predicate_type", models.TextField(blank=True)),
                ("process_type", models.TextField(blank=True)),
                ("result", models.TextField(blank=True)),
                ("owner", models.TextField(blank=True)),
                ("title", models.TextField(blank=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "components",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), default=list, size=None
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
            name="Log",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("present", "Present"),
                            ("missing", "Missing"),
                            ("altered", "Altered"),
                            ("erased", "Erased"),
                            ("expired", "Expired"),
                            ("redacted", "Redacted"),
                        ],
                        default="missing",
                    ),
                ),
                ("restricted", models.BooleanField(default=False)),
                ("cited", models.BooleanField(default=False)),
                ("attested", models.BooleanField(default=False)),
                ("blob", models.TextField(blank=True)),
                ("key", models.BinaryField(null=True)),
                ("size", models.BigIntegerField(default=0)),
                ("received_at", models.DateTimeField(null=True)),
                ("deleted_at", models.DateTimeField(null=True)),
                ("format", models.TextField(blank=True)),
                ("session_id", models.TextField(blank=True, db_collation="C")),
                ("parent_id", models.TextField(blank=True, db_collation="C")),
                ("repository", models.TextField(blank=True)),
                ("owner", models.TextField(blank=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("dated_at", models.DateTimeField()),
                ("events", models.IntegerField(default=0)),
                ("tool_calls", models.IntegerField(default=0)),
                ("unreadable_records", models.IntegerField(default=0)),
                ("tokens", models.BigIntegerField(default=0)),
                (
                    "components",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), default=list, size=None
                    ),
                ),
                (
                    "component_events",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), default=list, size=None
                    ),
                ),
                (
                    "search_text",
                    models.GeneratedField(
                        db_persist=True,
                        expression=django.db.models.functions.text.Left(
                            django.db.models.functions.text.Upper(
                                django.db.models.functions.text.Concat(
                                    "repository", models.Value("\n"), "owner", output_field=models.TextField()
                                )
                            ),
                            650,
                        ),
                        output_field=models.TextField(),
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
                    "deletion",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="records.statement",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Envelope",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("body", models.BinaryField()),
                ("received_at", models.DateTimeField()),
                ("issued", models.BooleanField(default=False)),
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
                    "statement",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="envelopes",
                        to="records.statement",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Citation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uri", models.TextField(blank=True)),
                ("as_subject", models.BooleanField()),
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
                    "log",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="citations",
                        to="records.log",
                    ),
                ),
                (
                    "statement",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="citations",
                        to="records.statement",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Subject",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("algorithm", models.TextField()),
                ("value", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("listed", models.BooleanField(default=False)),
                ("revision", models.BigIntegerField(default=0)),
                ("uri", models.TextField(blank=True)),
                ("repository", models.TextField(blank=True)),
                ("title", models.TextField(blank=True)),
                ("owner", models.TextField(blank=True)),
                ("process_type", models.TextField(blank=True)),
                ("verified", models.BooleanField(default=False)),
                ("ended_at", models.DateTimeField()),
                ("scattered", models.BooleanField(default=False)),
                (
                    "components",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), default=list, size=None
                    ),
                ),
                (
                    "search_text",
                    models.GeneratedField(
                        db_persist=True,
                        expression=django.db.models.functions.text.Upper(
                            django.db.models.functions.text.Concat(
                                "title",
                                models.Value("\n"),
                                "repository",
                                models.Value("\n"),
                                "owner",
                                output_field=models.TextField(),
                            )
                        ),
                        output_field=models.TextField(),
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
            name="About",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("algorithm", models.TextField()),
                ("uri", models.TextField(blank=True)),
                ("repository", models.TextField(blank=True)),
                ("lists", models.BooleanField()),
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
                    "statement",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="about",
                        to="records.statement",
                    ),
                ),
                (
                    "subject",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="about",
                        to="records.subject",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="TrustedKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("pem", models.TextField()),
                ("fingerprint", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                (
                    "purposes",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(
                            choices=[
                                ("process", "Process"),
                                ("alignment", "Alignment"),
                                ("sign-off", "Sign Off"),
                                ("receipt", "Receipt"),
                                ("portal", "Portal"),
                            ]
                        ),
                        size=None,
                    ),
                ),
                (
                    "repositories",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("secret", models.BinaryField(null=True)),
                ("added_at", models.DateTimeField(auto_now_add=True)),
                ("retired_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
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
                "verbose_name": "key",
            },
        ),
        migrations.CreateModel(
            name="Component",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.TextField()),
                ("name", models.TextField()),
                ("version", models.TextField(blank=True)),
                ("use", models.TextField()),
                ("key", models.TextField(db_collation="C")),
                ("identity", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("first_seen", models.DateTimeField()),
                ("last_seen", models.DateTimeField()),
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
                    models.UniqueConstraint(models.F("workspace"), models.F("identity"), name="component_identity")
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="origin",
            constraint=models.UniqueConstraint(models.F("workspace"), models.F("url"), name="origin_url"),
        ),
        migrations.AddIndex(
            model_name="copy",
            index=models.Index(models.F("name"), name="copy_name"),
        ),
        migrations.AddIndex(
            model_name="copy",
            index=models.Index(models.F("digest"), name="copy_digest"),
        ),
        migrations.AddIndex(
            model_name="copy",
            index=models.Index(
                models.F("origin"),
                models.F("path"),
                condition=models.Q(("refusal", ""), _negated=True),
                name="copy_refused",
            ),
        ),
        migrations.AddConstraint(
            model_name="copy",
            constraint=models.UniqueConstraint(models.F("origin"), models.F("path"), name="copy_path"),
        ),
        migrations.AddIndex(
            model_name="statement",
            index=models.Index(models.F("workspace"), models.F("ended_at"), models.F("id"), name="statement_time"),
        ),
        migrations.AddIndex(
            model_name="statement",
            index=models.Index(
                models.F("workspace"),
                models.F("id"),
                condition=models.Q(("has_unknown_signer", True)),
                name="statement_unknown_signer",
            ),
        ),
        migrations.AddIndex(
            model_name="statement",
            index=django.contrib.postgres.indexes.GinIndex(
                models.F("signers"), gin_pending_list_limit=256, name="statement_signers"
            ),
        ),
        migrations.AddConstraint(
            model_name="statement",
            constraint=models.UniqueConstraint(models.F("workspace"), models.F("digest"), name="statement_digest"),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(models.F("workspace"), models.F("dated_at"), models.F("id"), name="log_time"),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(models.F("workspace"), models.F("events"), models.F("id"), name="log_events"),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(models.F("workspace"), models.F("tool_calls"), models.F("id"), name="log_calls"),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(
                models.F("workspace"),
                models.F("search_text"),
                condition=models.Q(("search_text__gt", "\n")),
                name="log_search",
            ),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(
                models.F("workspace"),
                models.F("session_id"),
                condition=models.Q(("session_id", ""), _negated=True),
                name="log_session",
            ),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(
                models.F("workspace"),
                models.F("parent_id"),
                condition=models.Q(("parent_id", ""), _negated=True),
                name="log_parent",
            ),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(
                models.F("workspace"),
                condition=models.Q(("attested", False), models.Q(("parent_id", ""), _negated=True)),
                name="log_stray_child",
            ),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(models.F("workspace"), models.F("attested"), models.F("format"), name="log_kind"),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(
                models.F("workspace"), condition=models.Q(("unreadable_records__gt", 0)), name="log_unreadable"
            ),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(
                models.F("workspace"),
                models.F("state"),
                condition=models.Q(("state", "present"), _negated=True),
                name="log_not_present",
            ),
        ),
        migrations.AddIndex(
            model_name="log",
            index=models.Index(
                models.F("workspace"),
                models.F("dated_at"),
                models.F("id"),
                condition=models.Q(("cited", False)),
                name="log_uncited",
            ),
        ),
        migrations.AddIndex(
            model_name="log",
            index=django.contrib.postgres.indexes.GinIndex(
                models.F("components"), gin_pending_list_limit=256, name="log_components"
            ),
        ),
        migrations.AddConstraint(
            model_name="log",
            constraint=models.UniqueConstraint(models.F("workspace"), models.F("digest"), name="log_digest"),
        ),
        migrations.AddIndex(
            model_name="envelope",
            index=models.Index(models.F("statement"), name="envelope_statement"),
        ),
        migrations.AddIndex(
            model_name="envelope",
            index=models.Index(
                models.F("workspace"), models.F("id"), condition=models.Q(("issued", True)), name="envelope_issued"
            ),
        ),
        migrations.AddConstraint(
            model_name="envelope",
            constraint=models.UniqueConstraint(models.F("workspace"), models.F("digest"), name="envelope_digest"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="envelope",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update or delete rows from % table', TG_TABLE_NAME;",
                    hash="00f94804c515d6d7bd0f537633ee95dc0237abc8",
                    operation="UPDATE OR DELETE",
                    pgid="pgtrigger_append_only_899bd",
                    table="records_envelope",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="envelope",
            trigger=pgtrigger.compiler.Trigger(
                name="no_truncate",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: this table is append-only';",
                    hash="ade8c04ebbf3621572193e476b3b929d4868c84b",
                    level="STATEMENT",
                    operation="TRUNCATE",
                    pgid="pgtrigger_no_truncate_22da4",
                    table="records_envelope",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="citation",
            index=models.Index(models.F("log"), name="citation_log"),
        ),
        migrations.AddIndex(
            model_name="citation",
            index=models.Index(models.F("statement"), name="citation_statement"),
        ),
        migrations.AddIndex(
            model_name="subject",
            index=models.Index(
                models.F("workspace"),
                models.F("ended_at"),
                models.F("id"),
                condition=models.Q(("listed", True)),
                name="subject_time",
            ),
        ),
        migrations.AddIndex(
            model_name="subject",
            index=models.Index(
                models.F("workspace"),
                models.F("ended_at"),
                models.F("id"),
                condition=models.Q(("listed", True), ("scattered", True)),
                name="subject_scattered",
            ),
        ),
        migrations.AddIndex(
            model_name="subject",
            index=models.Index(
                models.F("workspace"),
                django.db.models.functions.text.Left("repository", 200),
                models.F("id"),
                condition=models.Q(("listed", True)),
                name="subject_repository",
            ),
        ),
        migrations.AddIndex(
            model_name="subject",
            index=models.Index(
                models.F("workspace"),
                django.db.models.functions.text.Left("owner", 200),
                models.F("id"),
                condition=models.Q(("listed", True)),
                name="subject_owner",
            ),
        ),
        migrations.AddIndex(
            model_name="subject",
            index=models.Index(models.F("workspace"), models.F("revision"), models.F("id"), name="subject_revision"),
        ),
        migrations.AddIndex(
            model_name="subject",
            index=django.contrib.postgres.indexes.GinIndex(
                models.F("components"), gin_pending_list_limit=256, name="subject_components"
            ),
        ),
        migrations.AddConstraint(
            model_name="subject",
            constraint=models.UniqueConstraint(models.F("workspace"), models.F("value"), name="subject_value"),
        ),
        migrations.AddIndex(
            model_name="about",
            index=models.Index(models.F("subject"), name="about_subject"),
        ),
        migrations.AddIndex(
            model_name="about",
            index=models.Index(models.F("statement"), name="about_statement"),
        ),
        migrations.AddConstraint(
            model_name="trustedkey",
            constraint=models.UniqueConstraint(models.F("workspace"), models.F("name"), name="key_name"),
        ),
        migrations.AddConstraint(
            model_name="trustedkey",
            constraint=models.UniqueConstraint(models.F("workspace"), models.F("fingerprint"), name="key_fingerprint"),
        ),
    ]
