from datetime import timedelta

from django.db import migrations, models
from django.utils import timezone


def start_the_clocks(apps, schema_editor):
    """Existing tokens get a full term from the upgrade, so that nothing stops on that day."""
    now = timezone.now()
    apps.get_model("accounts", "Token").objects.update(expires_at=now + timedelta(days=365))
    # The table exists only where single sign-on was ever set up.
    if "socialaccount_socialaccount" in schema_editor.connection.introspection.table_names():
        schema_editor.execute(
            "UPDATE accounts_user SET vouched_at = %s WHERE id IN (SELECT user_id FROM socialaccount_socialaccount)",
            [now],
        )


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial")]

    operations = [
        migrations.AddField("user", "issued_password", models.TextField(blank=True, db_default="", default="")),
        migrations.AddField("user", "vouched_at", models.DateTimeField(blank=True, null=True)),
        migrations.AddField("token", "announced_end", models.DateTimeField(null=True)),
        migrations.AddField("token", "expires_at", models.DateTimeField(null=True)),
        migrations.RunPython(start_the_clocks, migrations.RunPython.noop),
        migrations.AlterField("token", "expires_at", models.DateTimeField()),
    ]
