from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("records", "0014_revocation_and_collector_version"),
        ("workspaces", "0002_identity"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="component",
            index=models.Index(models.F("workspace"), models.F("kind"), models.F("use"), name="component_kind"),
        ),
    ]
