"""Bringing the database's tables up to date."""

import pkgutil
from collections.abc import Iterator

from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

# Their migrations put no row into a new database. The platform's do: the default workspace, and the queues.
FEATURE_PACKAGES = ("evidence.", "reviews.")


def _migrations() -> Iterator[tuple[str, str]]:
    """Each migration's app and name. Django would import them all to tell, which every command would wait for."""
    for app in apps.get_app_configs():
        for module in pkgutil.iter_modules([f"{app.path}/migrations"]):
            yield app.label, module.name


def _create_tables(labels: set[str]) -> None:
    """Makes these apps' tables from today's models, which takes a tenth of the time of their migrations."""
    executor = MigrationExecutor(connection)
    graph = executor.loader.graph
    executor.migrate([(label, name) for label, name in graph.leaf_nodes() if label not in labels])
    with connection.schema_editor() as editor:
        for model in apps.get_models():
            if model._meta.app_label in labels:
                editor.create_model(model)
        for label, name in graph.nodes:
            if label in labels:
                executor.recorder.record_applied(label, name)


def apply_migrations() -> None:
    applied = MigrationRecorder(connection).applied_migrations().keys()
    if applied >= set(_migrations()):
        return
    features = {app.label for app in apps.get_app_configs() if app.name.startswith(FEATURE_PACKAGES)}
    if features.isdisjoint(label for label, _ in applied):
        _create_tables(features)
    call_command("migrate", verbosity=0, skip_checks=True)
