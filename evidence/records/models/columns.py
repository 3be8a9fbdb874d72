"""What several models share."""

from django.db import models
from django.db.models import Value
from django.db.models.functions import Left

# For rows that imports write by the thousand, and whose targets are never deleted.
UNCHECKED: dict = {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False}
# An index entry holds 2,700 bytes at most, so text from outside is sorted by its start.
INDEXED_LENGTH = 200
BY_REPOSITORY = Left("repository", INDEXED_LENGTH)
BY_OWNER = Left("owner", INDEXED_LENGTH)
LINE_END = Value("\n")
# Stands where an erasure has blanked a name.
ERASED = "[erased]"
