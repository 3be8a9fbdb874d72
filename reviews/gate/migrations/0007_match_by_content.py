from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("gate", "0006_decide_once")]

    operations = [
        migrations.RemoveConstraint("contentmatch", "content_match_once"),
        migrations.RenameField("contentmatch", "fingerprint", "content"),
        migrations.AddConstraint(
            "contentmatch",
            models.UniqueConstraint(
                models.F("workspace"), models.F("change"), models.F("content"), name="content_match_once"
            ),
        ),
    ]
