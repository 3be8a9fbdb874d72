from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("records", "0002_sessions")]

    operations = [
        migrations.AddField(model_name="log", name="names_left_out", field=models.IntegerField(default=0)),
        migrations.AddField(model_name="log", name="over_budget", field=models.TextField(blank=True, default="")),
    ]
