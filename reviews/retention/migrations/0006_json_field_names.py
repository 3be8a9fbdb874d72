"""The JSON fields give their names to the properties that decode them. No column changes."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("retention", "0005_move_note")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField("erasure", "survey", "survey_json"),
                migrations.AlterField("erasure", "survey_json", models.JSONField(default=dict, db_column="survey")),
                migrations.RenameField("erasure", "tally", "tally_json"),
                migrations.AlterField("erasure", "tally_json", models.JSONField(default=dict, db_column="tally")),
                migrations.RenameField("deletion", "copies", "copies_json"),
                migrations.AlterField("deletion", "copies_json", models.JSONField(null=True, db_column="copies")),
            ]
        )
    ]
