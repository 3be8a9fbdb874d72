"""Making a backup, and bringing one back."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

import msgspec
from django.conf import settings
from django.db import connection

from apeportal.accounts.restoring import reapply_access_ledger
from apeportal.core.batching import groups
from apeportal.core.home import scratch_folder
from apeportal.db.locks import exclusively
from apeportal.errors import Conflict, Invalid, Unavailable
from apeportal.local import boot, identity, postgres, schema
from apeportal.storage import cipher, ownership, store
from apeportal.storage.secrets import SECRET_FILE, flush, keep_secret
from apeportal.storage.store import FolderStorage
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.records.arrangement import FILES_STAY
from evidence.records.keys import reapply_key_ledger
from evidence.records.models import Leftover, Working
from reviews.operations import backup_files
from reviews.operations.backup_files import ARCHIVE, BLOB_NAME, DUMP, LOGS, MANIFEST, Backup, owned_blobs
from reviews.reports.checkpoints import broken_checkpoints
from reviews.retention.deletion import finish_reading_before_reapply, reapply_ledger
from reviews.retention.keeping_ledger import reapply_keeping_ledger

EMPTY_THE_DATABASE = "DROP SCHEMA IF EXISTS public, pgmq CASCADE; CREATE SCHEMA public"
FILES_PER_WRITE = 100_000
DEFAULT_WORKSPACE_ROW = re.compile(r"^\d+\t([0-9a-f-]{36})\tdefault\t", re.MULTILINE)
NAMED_IN_A_REFUSAL = 5


def _run(name: str, *arguments: str | Path) -> str:
    """Runs one of PostgreSQL's programs on the portal's database, and returns its output.

    A server of another version than the embedded one needs its own programs, on the PATH.
    """
    program = postgres.program(name)
    if connection.connection.info.server_version // 10_000 != postgres.VERSION:
        program = Path(shutil.which(name) or program)
    options = (option for option in connection.connection.pgconn.info if option.envvar and option.val)
    environment = os.environb | {option.envvar: option.val for option in options}
    done = subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{name} failed: {done.stderr.strip()}")
    return done.stdout


def _record_everywhere(action: str, **details: object) -> None:
    for workspace in Workspace.objects.all():
        record(Actor.operator(workspace), action, **details)


def _batches_by_size(files: Iterable[tuple[str, bytes]]) -> Iterator[dict[str, bytes]]:
    return map(dict, groups(files, FILES_PER_WRITE, lambda file: len(file[1])))


def _read_stored(names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for name in names:
        with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
            yield name, store.read(name)


def _copy_blobs(names: Iterable[str], folder: Path, manifest: dict[str, str]) -> None:
    """Copies the blobs that the manifest lacks into the backup, and adds them to the manifest."""
    target = FolderStorage(location=folder / LOGS)
    wanted = (name for name in names if BLOB_NAME.fullmatch(name) and name not in manifest)
    for batch in _batches_by_size(_read_stored(wanted)):
        target.save_durably(batch)
        manifest.update({name: hashlib.sha256(data).hexdigest() for name, data in batch.items()})


def _worth_copying() -> Iterator[str]:
    workings = set(Working.objects.values_list("blob", flat=True))
    return (name for name in store.names() if name not in workings)


def _check_blobs(folder: Path, manifest: dict[str, str]) -> None:
    """Opens the backup's copy of every file that a row owns."""
    lost = []
    for owned in owned_blobs():
        _copy_blobs([owned.blob], folder, manifest)  # in case it arrived a moment ago
        try:
            cipher.decrypt((folder / LOGS / owned.blob).read_bytes(), owned.key)
        except (FileNotFoundError, cipher.Damaged):
            if owned.row().exists():
                lost.append(owned.description)
    if lost:
        raise Unavailable(
            f"No backup was made, since files in the log store {store.address()} are lost or damaged ({len(lost):,}): "
            f"{', '.join(lost[:NAMED_IN_A_REFUSAL])}. Put them back from an earlier backup's logs/ folder, or give "
            "them up with `apeportal recover store --lost`."
        )


def _write_backup(folder: Path, *, with_secret: bool) -> int:
    manifest: dict[str, str] = {}
    with scratch_folder() as scratch:
        # Before the dump too, since a row in it can lose its file while the dump is being written.
        _copy_blobs(_worth_copying(), folder, manifest)
        options = ["--format=custom", "--no-owner", "--no-acl", "--exclude-table-data=pgmq.q_*"]
        options.append(f"--exclude-table-data={Working._meta.db_table}")
        _run("pg_dump", *options, "--file", scratch / DUMP)
        _copy_blobs(_worth_copying(), folder, manifest)
        _check_blobs(folder, manifest)
        packed = scratch / "portal.zip"
        with zipfile.ZipFile(packed, "w") as archive:
            archive.write(scratch / DUMP, DUMP)
            # The ledger comes last, so that it covers a log that was deleted while the others were copied.
            others = (name for name in store.names() if not BLOB_NAME.fullmatch(name) and name != store.LABEL)
            for name, data in _read_stored(others):
                archive.writestr(f"{LOGS}/{name}", data)
            archive.writestr(MANIFEST, msgspec.json.encode(manifest))
        backup_files.encrypt_file(packed, folder / ARCHIVE, settings.SECRET_KEY)
        flush(folder / ARCHIVE)
        read_back = hashlib.sha256()
        for chunk in backup_files.decrypted_chunks(folder / ARCHIVE, settings.SECRET_KEY):
            read_back.update(chunk)
        if read_back.hexdigest() != backup_files.file_digest(packed):
            raise Unavailable(f"No backup was made, since {folder / ARCHIVE} does not read back as it was written.")
    identity.require_own_store()  # it may have been unmounted meanwhile, and then listed no ledger
    if with_secret:
        keep_secret(folder, settings.SECRET_KEY)
    FolderStorage(location=folder).save_durably({store.LABEL: msgspec.json.encode(identity.database_label())})
    return len(manifest)


def back_up(folder: Path, *, with_secret: bool = False) -> int:
    """Makes a backup in an empty folder, and returns how many blobs it copied.

    It is safe while the portal runs. If it fails, it leaves the folder empty.
    """
    if folder.exists() and any(folder.iterdir()):
        raise Conflict(f"{folder} is not empty. Each backup needs a folder of its own.")
    if store.is_local() and folder.resolve().is_relative_to(Path(store.address()).resolve()):
        raise Invalid(f"{folder} is inside the log store. A backup needs a place of its own.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    try:
        with exclusively(FILES_STAY, wait=True):
            copied = _write_backup(folder, with_secret=with_secret)
    except BaseException:
        shutil.rmtree(folder / LOGS, ignore_errors=True)
        for name in (ARCHIVE, SECRET_FILE, store.LABEL):
            (folder / name).unlink(missing_ok=True)
        raise
    _record_everywhere("backup", with_secret=with_secret)
    return copied


def _is_stored(name: str, digest: str) -> bool:
    return any(hashlib.sha256(data).hexdigest() == digest for _, data in _read_stored([name]))


def _portal_of(backup: Backup) -> UUID:
    if backup.label:
        return backup.label.portal
    rows = _run("pg_restore", "--data-only", "--table=workspaces_workspace", "--file=-", backup.dump)
    if not (found := DEFAULT_WORKSPACE_ROW.search(rows)):
        raise Invalid(f"{backup.dump} is not a dump of a portal's database.")
    return UUID(found[1])


def _refuse_if_unsafe(backup: Backup, *, replace: bool) -> None:
    if (os.environ.get("APEPORTAL_SECRET") or backup.secret) != backup.secret:
        raise Conflict("APEPORTAL_SECRET is not the root secret that this backup was made under.")
    # Reapplying a surviving ledger to a new database leaves entries by the portal itself, and nothing to lose.
    if identity.rows_of("trail_entry", "SELECT 1 FROM {table} WHERE via <> 'portal' LIMIT 1") and not replace:
        raise Conflict("This portal holds data, which restoring would replace. Pass --replace to do so.")
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            " AND backend_type = 'client backend'"
        )
        if cursor.fetchone()[0]:
            raise Conflict("Another process is using the database. Stop the portal first.")


def _refuse_foreign_store(backup: Backup, portal: UUID, stored: set[str]) -> None:
    """Refuses a store that is neither the backup's portal's nor the replaced portal's, unless it has no blobs."""
    if found := ownership.read_label():
        is_ours = found.portal in (portal, identity.portal_id())
    else:
        is_ours = not ownership.has_blobs() or not stored.isdisjoint(backup.files) or bool(identity.has_own_files())
    if not is_ours:
        raise identity.WrongPart(
            f"The log store {store.address()} belongs to another portal than the one that made this backup. "
            "Name the portal's own, or an empty one, in APEPORTAL_LOG_STORE."
        )


def _entries_to_seal(backup: Backup, portal: UUID) -> set[str]:
    """Ledger entries that are sound, though the restored portal would not find its own seal on them."""
    found = ownership.read_label()
    entries: set[str] = set()
    if backup.label is None:
        in_backup = set(backup.files)
        is_adopted = found and found.portal == portal
        entries.update(path for path in ownership.entries_without_seal() if path in in_backup or not is_adopted)
    if found and found.proof != ownership.proof_of(portal, backup.secret):
        # The secret was replaced since the backup, or a database was begun anew under the same secret.
        secret = identity.load_secret() if found.portal == portal else backup.secret
        for path, data in _read_stored(ownership.ledger_entries()):
            if ownership.is_sealed(found.portal, secret, path, data):
                entries.add(path)
    return entries


def _restore_files(files: dict[str, Path], stored: set[str]) -> set[str]:
    """Writes the files that the store lacks, and returns their names. Only a damaged blob is overwritten."""
    for name in filter(BLOB_NAME.fullmatch, stored.intersection(files)):
        if store.read(name) != files[name].read_bytes():
            store.delete(name)
            stored.remove(name)
    missing = set(files) - stored
    for batch in _batches_by_size((name, files[name].read_bytes()) for name in sorted(missing)):
        store.write_unchecked(batch)
    stored.update(missing)
    return missing


def _add_ledger_of(folder: Path, secrets: list[str], portal: UUID, stored: set[str]) -> None:
    """Adds a later backup's ledger to the store."""
    with backup_files.opened(folder, secrets) as later:
        if _portal_of(later) != portal:
            raise Invalid(f"{folder} is a backup of another portal.")
        ledger = {name: path for name, path in later.files.items() if name.startswith(f"{ownership.LEDGER}/")}
        _restore_files(ledger, stored)
        ownership.seal_entries(portal, secrets[0], _sound_entries(later, portal))


def _sound_entries(backup: Backup, portal: UUID) -> Iterator[str]:
    """The backup's ledger entries that the store holds unchanged, and that its portal sealed if it made seals."""
    for path, data in _read_stored(filter(backup.files.__contains__, ownership.ledger_entries())):
        is_sealed = backup.label is None or ownership.seal_path(portal, backup.secret, path, data) in backup.files
        if is_sealed and backup.files[path].read_bytes() == data:
            yield path


def _files_in_use() -> set[str]:
    """The names of the files that rows own. It uses SQL, since the database may be empty or from an older release."""
    names = {name for (name,) in identity.rows_of(Leftover._meta.db_table, "SELECT name FROM {table}")}
    for table in (*identity.BLOB_TABLES, Working._meta.db_table):
        names.update(name for (name,) in identity.rows_of(table, "SELECT blob FROM {table}"))
    return names


def _remove_orphans(discarded: set[str], *, prune: bool) -> int:
    """Deletes the files of the discarded rows. Counts the other orphans, whose keys were in a lost database."""
    orphans = set(filter(BLOB_NAME.fullmatch, store.names())) - _files_in_use()
    for name in orphans if prune else orphans & discarded:
        store.delete(name)
    return 0 if prune else len(orphans - discarded)


@dataclass
class Restored:
    # Files left in the log store that no row owns.
    orphans: int
    # Files that neither the backup nor the log store has.
    lost: int
    # Workspaces whose trail was signed for past the backup's end.
    cut_trails: list[str]
    # People whose credentials had changed since the backup, and who need a new password.
    locked_out: list[str]


def restore(
    folder: Path,
    *,
    secret: str = "",
    later_backup: Path | None = None,
    replace: bool = False,
    prune: bool = False,
    skip_damaged: bool = False,
) -> Restored:
    """Brings a backup back. It needs no working portal: the database, the secret or the log store may be lost."""
    with backup_files.opened(folder, [secret, identity.load_secret()]) as backup, scratch_folder() as scratch:
        stored = set(store.names())
        lost = [name for name, digest in backup.damaged.items() if not _is_stored(name, digest)]
        if lost and not skip_damaged:
            raise Invalid(
                f"Files in {folder / LOGS} are missing or damaged ({len(lost):,}): "
                f"{', '.join(lost[:NAMED_IN_A_REFUSAL])}. Pass --skip-damaged to restore the rest."
            )
        boot.connect()
        _refuse_if_unsafe(backup, replace=replace)
        # Unpacked first, then run as one transaction: a damaged dump changes nothing.
        script = scratch / "restore.sql"
        _run("pg_restore", "--no-owner", "--no-acl", "--file", script, backup.dump)
        portal = _portal_of(backup)
        _refuse_foreign_store(backup, portal, stored)
        if later_backup:
            _add_ledger_of(later_backup, [backup.secret, secret, identity.load_secret()], portal, stored)
        # Some of the backup's files were written after its dump, and get no row.
        discarded = _files_in_use() | _restore_files(backup.files, stored)
        ownership.seal_entries(portal, backup.secret, _entries_to_seal(backup, portal))
        _run("psql", "-X", "--single-transaction", "--set=ON_ERROR_STOP=1", "-c", EMPTY_THE_DATABASE, "-f", script)
    if not os.environ.get("APEPORTAL_SECRET"):
        keep_secret(settings.HOME, backup.secret)
    identity.load_secret()
    connection.close()
    schema.apply_migrations()
    identity.label_parts(portal)
    for workspace in Workspace.objects.all():
        reapply_key_ledger(workspace)  # before start-up signs or verifies any record of a deletion
        finish_reading_before_reapply(workspace)
    boot.start_database()
    locked_out = []
    for workspace in Workspace.objects.all():
        reapply_ledger(workspace)  # the whole ledger of deletions: start-up looks only at its newest entries
        reapply_keeping_ledger(workspace)
        locked_out += reapply_access_ledger(workspace)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    _record_everywhere("restore")
    cut_trails = [workspace.name for workspace in Workspace.objects.all() if broken_checkpoints(workspace)]
    return Restored(_remove_orphans(discarded, prune=prune), len(lost), cut_trails, locked_out)
