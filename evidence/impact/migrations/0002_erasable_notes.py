import django.db.models.deletion
from django.db import migrations, models


def note(**options):
    return models.ForeignKey(
        "records.note", on_delete=django.db.models.deletion.PROTECT, null=True, related_name="+", **options
    )


class Migration(migrations.Migration):
    dependencies = [("impact", "0001_initial"), ("records", "0008_note")]

    operations = [
        migrations.RenameField("incident", "conclusion", "plain_conclusion"),
        migrations.RenameField("triage", "note", "plain_reason"),
        migrations.AddField("incident", "conclusion_note", note()),
        migrations.AddField("triage", "reason", note(db_index=False)),
    ]
