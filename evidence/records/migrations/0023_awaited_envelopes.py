import django.contrib.postgres.fields
from django.db import migrations

import apeportal.workspaces.models


class Migration(migrations.Migration):
    dependencies = [("records", "0022_doubtful_statements")]

    operations = [
        migrations.AddField(
            "trustedkey",
            "awaited",
            django.contrib.postgres.fields.ArrayField(
                apeportal.workspaces.models.DigestField(), db_default=[], default=list
            ),
        ),
    ]
