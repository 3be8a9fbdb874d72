"""Keeping what was worked out from a log. A working is stored like a log, and goes with its log or after a day.

None is part of the record: whoever finds one missing, damaged or outdated reads the log. So backups leave them out.
"""

import contextlib
from collections.abc import Collection, Mapping
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apeportal.core.batching import in_batches
from apeportal.core.source import source_digest
from apeportal.errors import Unavailable
from apeportal.storage import cipher, store
from apeportal.workspaces.models import Workspace
from evidence.records.models import Leftover, Log, Working

KEPT_FOR = timedelta(days=1)
CODE = source_digest("apeportal", "evidence", "reviews")


def _file_key(working: Working) -> bytes:
    """Workings are pickles, and decide findings. So one opens only if this code made it, under this root secret."""
    purpose = f"evidence.records.workings {CODE} {working.log_id} {working.name}"
    return salted_hmac(purpose, bytes(working.key), algorithm="sha256").digest()


def save(log: Log, workings: Mapping[str, bytes]) -> None:
    """Replaces those of these names, unless the store fails, or a writer has the log's row and may be deleting it."""
    rows = []
    blobs = {}
    for name, data in workings.items():
        row = Working(workspace_id=log.workspace_id, log=log, name=name, blob=store.new_name(), key=cipher.new_key())
        blobs[row.blob] = cipher.encrypt(data, _file_key(row))
        rows.append(row)
    with contextlib.suppress(Unavailable):
        try:
            store.write(blobs)
            with transaction.atomic():
                stored = Log.objects.filter(pk=log.pk, state=Log.State.PRESENT).values_list("pk")
                if stored.select_for_update(no_key=True, skip_locked=True):
                    Working.objects.bulk_create(rows)
                    blobs = {}
        finally:
            for blob in blobs:
                store.delete(blob)
    if not blobs:
        discard(Working.objects.filter(log=log, name__in=list(workings), pk__lt=rows[0].pk))


def read(working: Working) -> bytes | None:
    try:
        return store.get(working.blob, _file_key(working))
    except cipher.Damaged:
        return None


def load(log: Log, name: str) -> bytes | None:
    newest = Working.objects.filter(log=log, name=name).order_by("pk").last()
    return read(newest) if newest else None


def discard(workings: QuerySet[Working]) -> None:
    for batch in in_batches(workings.only("blob")):
        for working in batch:
            store.delete(working.blob)
        Working.objects.filter(pk__in=[working.pk for working in batch]).delete()


def destroy_with(log_ids: Collection[int]) -> None:
    """Forgets the keys of these logs' workings, whose files become leftovers.

    Call it once the logs' rows say that they are deleted, so that `save` adds no more.
    """
    rows = Working.objects.filter(log__in=log_ids)
    files = rows.values_list("workspace", "blob")
    Leftover.objects.bulk_create(Leftover(workspace_id=workspace_id, name=blob) for workspace_id, blob in files)
    rows.delete()


def discard_old(workspace: Workspace) -> None:
    discard(Working.objects.of(workspace).filter(saved_at__lt=timezone.now() - KEPT_FOR))
