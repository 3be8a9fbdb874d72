"""A backup is a private folder: a dump of the database, the log store's files, and the root secret."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.files.storage import storages
from django.db import connection

from apeportal.errors import Conflict, Invalid, Unavailable
from apeportal.local import boot, postgres
from apeportal.scratch import scratch_folder
from apeportal.trail.chain import record
from apeportal.trail.models import Entry
from apeportal.vault import store
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.retention.deleting import replay

DUMP, LOGS, SECRET = "database.dump", "logs", "secret"
EMPTY_THE_DATABASE = "DROP SCHEMA IF EXISTS public, pgmq CASCADE; CREATE SCHEMA public"
BLOB_NAME = re.compile("[0-9a-f]{2}/[0-9a-f]{30}")
BYTES_PER_WRITE = 64 * 2**20


def _run(name: str, *arguments: str | Path) -> None:
    """One of PostgreSQL's programs, connected to the portal's database. An outside server needs its own version's."""
    program = postgres.program(name) if settings.EMBEDDED_DATABASE else shutil.which(name) or postgres.program(name)
    options = (option for option in connection.connection.pgconn.info if option.envvar and option.val)
    environment = os.environb | {option.envvar: option.val for option in options}
    done = subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{name} failed: {done.stderr.strip()}")


def _stored(folder: str = "") -> Iterator[str]:
    """The ledger comes last, so that it covers a log that was deleted while the others were copied."""
    try:
        folders, files = storages["logs"].listdir(folder)
    except FileNotFoundError:
        return
    yield from (folder + name for name in files)
    for name in sorted(folders):
        yield from _stored(f"{folder}{name}/")


def _record_everywhere(action: str) -> None:
    for workspace in Workspace.objects.all():
        record(Actor.operator(workspace), action)


def back_up(folder: Path) -> int:
    """Safe while the portal runs: a body is stored before its row, so the files cover the dump. Returns their count."""
    if folder.exists() and any(folder.iterdir()):
        raise Conflict(f"{folder} is not empty. Each backup needs a folder of its own.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    _record_everywhere("backup")
    _run(
        "pg_dump", "--format=custom", "--no-owner", "--no-acl", "--exclude-table-data=pgmq.q_*", "--file", folder / DUMP
    )
    copied = 0
    for name in _stored():
        try:
            data = store.read(name)
        except FileNotFoundError:
            continue  # deleted since it was listed
        (target := folder / LOGS / name).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
        copied += 1
    os.sync()
    (folder / SECRET).write_text(settings.SECRET_KEY)  # last, so that it marks a finished backup
    os.sync()
    return copied


def _restore_files(logs: Path) -> set[str]:
    """Returns the names that it added. A file that is there, the ledger's above all, is never overwritten."""
    missing = {path.relative_to(logs).as_posix() for path in logs.rglob("*") if path.is_file()} - set(_stored())
    batch: dict[str, bytes] = {}
    size = 0
    for name in missing:
        batch[name] = (logs / name).read_bytes()
        if (size := size + len(batch[name])) > BYTES_PER_WRITE:
            store.write(batch)
            batch, size = {}, 0
    if batch:
        store.write(batch)
    return missing


def _refuse_if_unsafe(folder: Path, replace: bool) -> None:
    if not (folder / SECRET).exists():
        raise Invalid(f"{folder} is not a finished backup.")
    if os.environ.get("APEPORTAL_SECRET", secret := (folder / SECRET).read_text()) != secret:
        raise Conflict(
            f"APEPORTAL_SECRET is not the one that this backup was made under, which is in {folder / SECRET}."
        )
    # Replaying a surviving ledger into a new database leaves entries by the portal itself, and nothing to lose.
    if Entry.objects.exclude(via="portal").exists() and not replace:
        raise Conflict("This portal holds data, which restoring would replace. Pass --replace to do so.")
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            " AND backend_type = 'client backend'"
        )
        if cursor.fetchone()[0]:
            raise Conflict("Another process is using the database. Stop the portal first.")


def _files_in_use() -> set[str]:
    """Every row that owns a file in the log store names it in a field called `blob`."""
    owners = [model for model in apps.get_models() if any(field.name == "blob" for field in model._meta.fields)]
    return {name for model in owners for name in model._base_manager.values_list("blob", flat=True).iterator()}


def _remove_orphans(discarded: set[str], *, prune: bool) -> int:
    """Deletes the files of the discarded rows. Counts the other orphans, which may be another portal's."""
    orphans = set(filter(BLOB_NAME.fullmatch, _stored())) - _files_in_use()
    for name in orphans if prune else orphans & discarded:
        store.delete(name)
    return 0 if prune else len(orphans - discarded)


def restore(folder: Path, *, replace: bool = False, prune: bool = False) -> int:
    """Returns how many files are left in the log store that no row owns."""
    _refuse_if_unsafe(folder, replace)
    discarded = _files_in_use()
    with scratch_folder() as scratch:
        # Unpacked first, then run as one transaction: a damaged dump changes nothing.
        _run("pg_restore", "--no-owner", "--no-acl", "--file", script := scratch / "restore.sql", folder / DUMP)
        discarded |= _restore_files(folder / LOGS)  # some were written after the dump, and get no row
        _run("psql", "-X", "--single-transaction", "--set=ON_ERROR_STOP=1", "-c", EMPTY_THE_DATABASE, "-f", script)
    settings.SECRET_KEY = (folder / SECRET).read_text()
    if "APEPORTAL_SECRET" not in os.environ:
        (settings.HOME / SECRET).write_text(settings.SECRET_KEY)
    connection.close()
    boot.start_database()  # migrates an older backup
    for workspace in Workspace.objects.all():
        replay(workspace)  # the whole ledger of deletions: start-up looks only at its newest entries
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    _record_everywhere("restore")
    return _remove_orphans(discarded, prune=prune)
