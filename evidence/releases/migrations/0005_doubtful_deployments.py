from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("releases", "0004_revoked_deployments")]

    operations = [migrations.RenameField("deployment", "is_revoked", "is_doubtful")]
