"""`Note` moves here from retention. Its table stays as it is."""

import django.db.models.deletion
from django.db import migrations, models

NOTE = migrations.CreateModel(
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
    options={"db_table": "retention_note"},
)


class Migration(migrations.Migration):
    dependencies = [("records", "0007_plain_names"), ("retention", "0001_initial")]

    operations = [migrations.SeparateDatabaseAndState(state_operations=[NOTE])]
