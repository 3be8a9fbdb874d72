from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runtime", "0003_telemetry"),
        ("workspaces", "0002_identity"),
    ]

    operations = [
        migrations.AddField(
            model_name="delivery",
            name="unindexed",
            field=models.BooleanField(default=False),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                models.F("workspace"),
                models.F("id"),
                condition=models.Q(("key__isnull", False), ("unindexed", True)),
                name="delivery_unindexed",
            ),
        ),
    ]
