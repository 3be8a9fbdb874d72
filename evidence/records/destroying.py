"""Destroying logs. The row stays as a tombstone, with its components, so that nothing can bring the log back."""

from collections.abc import Sequence
from datetime import datetime

from django.core.files.storage import storages
from django.db.models import QuerySet

from apeportal.batching import in_batches
from apeportal.errors import Unavailable
from apeportal.jobs.models import JobFile
from apeportal.vault import store
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.models import Log
from evidence.records.revisions import revise
from evidence.records.signals import before_deletion, deletion_planned


def finish_reading(workspace: Workspace, logs: Sequence[Log]) -> None:
    """Call before taking the write lock to delete these. The commits of a log that goes unscreened escalate."""
    deletion_planned.send(Log, workspace=workspace, logs=logs)


def destroy_logs(actor: Actor, logs: Sequence[Log], state: str, at: datetime) -> None:
    """Forgets each log's key. Call under the write lock, and `remove_bodies` once that has committed."""
    before_deletion.send(Log, actor=actor, logs=logs)
    ids = [log.pk for log in logs]
    Log.objects.filter(pk__in=ids).update(state=state, key=None, deleted_at=at, owner="", restricted=False)
    for file in JobFile.objects.of(actor.workspace).filter(logs__overlap=[log.digest for log in logs]).defer("logs"):
        file.destroy()
    revise(actor.workspace, logs=ids)


def remove_bodies(logs: QuerySet[Log]) -> None:
    """Of those logs that are deleted. Safe to repeat: a log keeps its blob's name until the blob is seen to be gone."""
    for batch in in_batches(logs.filter(state__in=Log.DELETED).exclude(blob="").only("blob")):
        for log in batch:
            store.delete(log.blob)
            if storages["logs"].exists(log.blob):
                raise Unavailable("The log store still holds a file that it was asked to delete.")
        Log.objects.filter(pk__in=[log.pk for log in batch]).update(blob="")
