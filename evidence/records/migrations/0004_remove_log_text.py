"""Takes out the log text that earlier imports stored as names, also for logs that have been deleted since."""

import secrets

from django.db import migrations
from django.db.models import F

from evidence.findings.names import LEFT_OUT, as_id, is_label, without_text
from evidence.formats.components import Component


def _clean_components(apps):
    """Returns the ids of the workspaces that changed. A name that signed evidence gives too is no log's text."""
    logs = apps.get_model("records", "Log").objects
    statements = apps.get_model("records", "Statement").objects
    changed = set()
    for row in apps.get_model("records", "Component").objects.iterator():
        stored = Component(row.kind, row.name, row.version, row.use, row.key)
        kept = without_text(stored)
        if kept == stored or statements.filter(components__contains=[row.pk]).exists():
            continue
        row.name = kept.name
        row.version = kept.version
        row.key = kept.key or LEFT_OUT
        row.identity = secrets.token_hex(32)
        row.save()
        logs.filter(components__contains=[row.pk]).update(names_left_out=F("names_left_out") + 1)
        changed.add(row.workspace_id)
    return changed


def _clean_logs(apps):
    logs = apps.get_model("records", "Log").objects
    changed = set()
    columns = ("pk", "workspace", "claimed_id", "parent_id", "repository", "owner")
    for row in logs.values(*columns).iterator():
        ids = {column: as_id(row[column]) for column in ("claimed_id", "parent_id") if not is_label(row[column])}
        labels = {column: "" for column in ("repository", "owner") if not is_label(row[column].strip())}
        if ids or labels:
            logs.filter(pk=row["pk"]).update(**ids, **labels, names_left_out=F("names_left_out") + len(labels))
            changed.add(row["workspace"])
    return changed


def remove_log_text(apps, schema_editor):
    residue = apps.get_model("retention", "Residue").objects
    workspaces = apps.get_model("workspaces", "Workspace").objects
    for workspace in _clean_components(apps) | _clean_logs(apps):
        workspaces.filter(pk=workspace).update(clock=F("clock") + 1, revision=F("clock") + 1)
        # So that the tables' files are rewritten too.
        for table in ("records_component", "records_log"):
            residue.create(workspace_id=workspace, table=table)


class Migration(migrations.Migration):
    dependencies = [("records", "0003_budget_and_names_left_out"), ("retention", "0001_initial")]

    operations = [migrations.RunPython(remove_log_text)]
