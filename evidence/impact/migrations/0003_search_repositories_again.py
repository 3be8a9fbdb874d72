from django.db import migrations

# An organisation used to match nothing. With another basis, a search's next run looks at every subject.
RUN_AGAIN = "UPDATE impact_savedsearch SET clock = -1, basis = 'outdated' WHERE query ? 'repository'"


class Migration(migrations.Migration):
    dependencies = [("impact", "0002_erasable_notes")]

    operations = [migrations.RunSQL(RUN_AGAIN)]
