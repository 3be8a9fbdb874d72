from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("records", "0021_placements")]

    operations = [
        migrations.AddIndex(
            "statement",
            models.Index(
                models.F("workspace"),
                models.F("predicate_type"),
                condition=models.Q(("trust", "verified"), _negated=True),
                name="statement_doubtful",
            ),
        ),
    ]
