from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("accounts", "0004_teams_and_limits")]

    operations = [
        migrations.AddField("user", "former_limits", models.JSONField(blank=True, db_default={}, default=dict)),
    ]
