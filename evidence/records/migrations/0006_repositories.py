import django.db.models.deletion
from django.db import migrations, models

import apeportal.workspaces.models

FILL = """
INSERT INTO records_repository (workspace_id, name, identity, in_evidence, at_gate)
SELECT workspace_id, repository, encode(sha256(convert_to(repository, 'UTF8')), 'hex'), bool_or(signed), bool_or(asked)
  FROM (SELECT workspace_id, repository, true AS signed, false AS asked FROM records_about
        UNION SELECT workspace_id, repository, false, false FROM records_log
        UNION SELECT workspace_id, repository, false, true FROM gate_inquiry) named
 WHERE repository <> ''
 GROUP BY workspace_id, repository
"""


class Migration(migrations.Migration):
    dependencies = [("records", "0005_uncited_components"), ("gate", "0001_initial"), ("workspaces", "0001_initial")]

    operations = [
        migrations.CreateModel(
            "Repository",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(db_collation="C")),
                ("identity", apeportal.workspaces.models.DigestField(db_collation="C", max_length=128)),
                ("in_evidence", models.BooleanField(default=False)),
                ("at_gate", models.BooleanField(default=False)),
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
                    models.UniqueConstraint(models.F("workspace"), models.F("identity"), name="repository_identity")
                ],
            },
        ),
        migrations.RunSQL(FILL),
    ]
