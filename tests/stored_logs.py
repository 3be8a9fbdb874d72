"""Storing and deleting logs, and looking at what the log store then holds."""

from apeportal.storage import store
from evidence.formats.values import sha256
from evidence.records.ingest import Import
from evidence.records.logs import body
from evidence.records.models import Leftover, Log
from evidence.records.uploads import receive_log
from evidence.registries.folder import Folder
from reviews.retention import ledger
from reviews.retention.deletion import destroy, remove_bodies


def row(data):
    return Log.objects.get(digest=sha256(data))


def upload(portal, *logs):
    for data in logs:
        receive_log(portal.operator, data, sha256(data))


def import_folder(portal, *logs):
    return Import(portal.operator, Folder(portal.registry({sha256(data): data for data in logs}))).run()


def files():
    return {name for name in store.names() if len(name) == 33}


def pieces():
    """All that the keys in the database open, shortest snapshot first."""
    return [store.get(log.blob, log.key) for log in Log.objects.exclude(key=None).order_by("size")]


def forget(portal, *logs):
    """The first half of a deletion, after which a process can die."""
    deleted = [ledger.DeletedLog(sha256(data), "expired", "retention", "A test") for data in logs]
    with portal.operator.acting():
        destroy(portal.operator, ledger.Entry(logs=deleted))


def delete(portal, *logs):
    forget(portal, *logs)
    remove_bodies(portal.workspace, Log.objects.all())


def assert_holds_only(*logs):
    """These snapshots of one file come back whole, and the store has their bytes once and nothing else."""
    assert [body(row(data)) for data in logs] == list(logs)
    assert b"".join(pieces()) == max(logs, key=len, default=b"")
    assert files() == {row(data).blob for data in logs}
    assert not Leftover.objects.exists()
