from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("trail", "0002_queued_entries")]

    operations = [
        migrations.RemoveIndex("entry", "trail_time"),
        migrations.AddIndex(
            "entry",
            models.Index(models.F("workspace"), models.F("sequence"), models.F("at"), name="trail_sequence_time"),
        ),
    ]
