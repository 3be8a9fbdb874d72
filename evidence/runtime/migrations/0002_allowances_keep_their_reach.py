"""An allowance used to match whole names only. Like every pattern, it now also covers what lies below them.

So that none comes to count more unnoticed, one that would is replaced by the known names that it covered. One for a
host or an organisation covered nothing, and goes.
"""

from fnmatch import fnmatchcase

from django.db import migrations


def keep_reach(apps, schema_editor):
    allowances = apps.get_model("runtime", "Allowance").objects
    repositories = apps.get_model("records", "Repository").objects
    for allowance in list(allowances.exclude(repository__endswith="*")):
        glob = allowance.repository.replace("[", "[[]")
        known = list(repositories.filter(workspace=allowance.workspace_id).values_list("name", flat=True))
        covered = [name for name in known if fnmatchcase(name, glob)]
        reaches_further = any(fnmatchcase(name, f"{glob}/*") and name not in covered for name in known)
        names_a_group = not covered and "*" not in glob and glob.count("/") < 2
        if reaches_further or names_a_group:
            allowance.delete()
            for name in covered:
                if not any(other.startswith(f"{name}/") for other in known):
                    allowances.get_or_create(
                        workspace_id=allowance.workspace_id, reporter_id=allowance.reporter_id, repository=name
                    )


class Migration(migrations.Migration):
    dependencies = [("runtime", "0001_initial"), ("records", "0006_repositories")]

    operations = [migrations.RunPython(keep_reach)]
