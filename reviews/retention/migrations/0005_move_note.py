"""`Note` has moved to records, and `Replayed` is renamed. No table changes."""

import django.db.models.deletion
from django.db import migrations, models


def note(**options):
    return models.ForeignKey("records.note", on_delete=django.db.models.deletion.PROTECT, related_name="+", **options)


class Migration(migrations.Migration):
    dependencies = [("records", "0008_note"), ("retention", "0004_redacted_copies_join_originals")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField("hold", "reason", note()),
                migrations.AlterField("hold", "release_reason", note(null=True)),
                migrations.AlterField("erasure", "reason", note()),
                migrations.AlterField("erasure", "terms", note(null=True)),
                migrations.AlterField("erasure", "extension_reason", note(null=True)),
                migrations.AlterField("erasure", "floor_ground", note(null=True)),
                migrations.AlterField("erasure", "keep_ground", note(null=True)),
                migrations.DeleteModel("Note"),
                migrations.RenameModel("Replayed", "AppliedEntry"),
                migrations.AlterModelTable("AppliedEntry", "retention_replayed"),
            ]
        )
    ]
