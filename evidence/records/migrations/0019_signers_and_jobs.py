import django.db.models.deletion
from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models

import apeportal.workspaces.models

PURPOSES = [
    ("process", "Process"),
    ("alignment", "Alignment"),
    ("sign-off", "Sign Off"),
    ("receipt", "Receipt"),
    ("build", "Build"),
    ("gate", "Gate"),
    ("portal", "Portal"),
]


class Migration(migrations.Migration):
    dependencies = [("records", "0018_shared_prefixes")]

    operations = [
        migrations.AddField("trustedkey", "signer", models.JSONField(null=True)),
        migrations.AlterField("trustedkey", "purposes", ArrayField(models.TextField(choices=PURPOSES))),
        migrations.CreateModel(
            name="JobSignIn",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("spent", apeportal.workspaces.models.DigestField(unique=True)),
                ("hash", apeportal.workspaces.models.DigestField(unique=True)),
                ("signer", models.JSONField()),
                ("run", models.JSONField()),
                ("expires_at", models.DateTimeField(db_index=True)),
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
            options={"abstract": False},
        ),
    ]
