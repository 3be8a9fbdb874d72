from django.apps import apps

from apeportal.local.identity import BLOB_TABLES
from evidence.records.models import Working
from reviews.operations.backup_files import BLOB_MODELS


def test_backups_and_restores_know_every_model_that_owns_files():
    owners = {model for model in apps.get_models() if any(field.name == "blob" for field in model._meta.fields)}
    owners.remove(Working)  # no part of the record: see test_workings.py
    assert set(BLOB_MODELS) == owners
    assert set(BLOB_TABLES) == {model._meta.db_table for model in owners}
