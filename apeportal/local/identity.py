"""The database, the root secret and the log store know each other. A missing or foreign one stops every start.

The checks run before migrations and change nothing, so they read the database with SQL.
"""

import os
import uuid
from collections.abc import Iterator
from uuid import UUID

from django.conf import settings
from django.core.files.storage import storages
from django.db import connection

from apeportal.errors import Unavailable
from apeportal.storage import ownership, secrets, store
from apeportal.storage.cipher import Damaged
from apeportal.storage.ownership import Label
from apeportal.storage.secrets import SECRET_FILE, keep_secret, new_secret, root_secret
from apeportal.workspaces.models import Identity

# Where release 0.1.0, which kept no label, has values that only its own secret or log store can explain.
CONCEALED_COLUMNS = {
    "records_trustedkey": "secret",
    "sync_connection": "credentials",
    "gate_forge": "token",
    "semantic_evaluator": "key",
    "notices_channel": "address",
}
# The tables whose rows own files in the log store. Backups list their models, in `BLOB_MODELS`.
BLOB_TABLES = ("records_log", "retention_note", "runtime_delivery", "jobs_jobfile")


class WrongPart(Unavailable):
    """The database, the root secret or the log store is missing, or is another portal's."""


def rows_of(table: str, query: str) -> list[tuple]:
    """Runs a query in which `{table}` stands for the table. There are no rows if the table does not exist."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass(%s)", [table])
        if cursor.fetchone()[0] is None:
            return []
        cursor.execute(query.format(table=table))
        return cursor.fetchall()


def database_label() -> Label | None:
    rows = rows_of(Identity._meta.db_table, "SELECT portal, store, proof FROM {table}")
    return Label(*rows[0]) if rows else None


def portal_id() -> UUID | None:
    """The portal's id. It is the default workspace's, so that a database from before labels has one too."""
    if label := database_label():
        return label.portal
    rows = rows_of("workspaces_workspace", "SELECT uuid FROM {table} WHERE name = 'default'")
    return rows[0][0] if rows else None


def is_database_new() -> bool:
    tables = (Identity._meta.db_table, "trail_entry", "accounts_user", "records_log")
    return not any(rows_of(table, "SELECT 1 FROM {table} LIMIT 1") for table in tables)


def load_secret() -> str:
    """Reads the secret anew, since another process may have made it after this one started. Empty if there is none."""
    settings.SECRET_KEY = secret = root_secret(settings.HOME)
    return secret


def secret_source() -> str:
    return "APEPORTAL_SECRET" if os.environ.get("APEPORTAL_SECRET") else str(settings.HOME / SECRET_FILE)


def _concealed_values() -> Iterator[bytes]:
    for table, column in CONCEALED_COLUMNS.items():
        for (value,) in rows_of(table, f"SELECT {column} FROM {{table}} WHERE {column} IS NOT NULL"):
            yield value


def is_own_secret(secret: str) -> bool:
    if label := database_label():
        return label.fits(secret)
    values = list(_concealed_values())
    return not values or any(secrets.opens(value, secret) for value in values)


def require_own_secret() -> None:
    if not (secret := load_secret()):
        problem = f"The root secret is missing: {secret_source()} holds none, and APEPORTAL_SECRET is not set."
    elif not is_own_secret(secret):
        problem = f"The root secret in {secret_source()} is not the one that this database was made with."
    else:
        return
    raise WrongPart(f"{problem} Put the portal's own back. If it is lost for good, see `apeportal recover secret -h`.")


def _opens(blob: str, key: bytes) -> bool:
    try:
        store.get(blob, key)
    except Damaged:
        return False
    return True


def has_own_files() -> bool | None:
    """Whether the store has this database's newest blobs and ledger entry. None if the database names no file."""
    newest = "SELECT blob, key FROM {table} WHERE blob <> '' AND key IS NOT NULL ORDER BY id DESC LIMIT 50"
    blobs = [row for table in BLOB_TABLES for row in rows_of(table, newest)]
    entries = rows_of(
        "retention_replayed",
        "SELECT w.name || '/' || r.name FROM {table} r JOIN workspaces_workspace w ON w.id = r.workspace_id"
        " ORDER BY r.id DESC LIMIT 1",
    )
    if blobs and not any(_opens(blob, key) for blob, key in blobs):
        return False
    if entries and not storages["logs"].exists(f"{ownership.LEDGER}/{entries[0][0]}"):
        return False
    return True if blobs or entries else None


def store_problem() -> str:
    """Why the log store is not this portal's, as the end of a sentence. Empty if it is."""
    ours = database_label()
    found = ownership.read_label()
    if found and found.portal != portal_id():
        return "belongs to another portal"
    if found and ours and found.store != ours.store:
        return "belongs to a copy of this portal, which was restored from a backup"
    if found:
        return ""
    if ours:
        return f"has lost its {store.LABEL}, or is another portal's" if ownership.is_used() else "is missing or empty"
    has_files = has_own_files()
    if has_files:
        return ""
    if ownership.is_used():
        return "does not hold this database's files, so it is another portal's"
    return "" if has_files is None else "is missing or empty"


def require_own_store() -> None:
    if problem := store_problem():
        raise WrongPart(
            f"The log store {store.address()} {problem}. Put the portal's own back, or name its place in "
            "APEPORTAL_LOG_STORE. If it is lost for good, restore a backup or see `apeportal recover store -h`."
        )


def missing_database() -> WrongPart:
    if settings.EMBEDDED_DATABASE:
        problem = f"The database in {settings.HOME / 'postgres'} is missing or empty"
    else:
        problem = "The database that DATABASE_URL names is empty"
    return WrongPart(
        f"{problem}, but the log store {store.address()} belongs to a portal. Put that portal's database back, or "
        "restore a backup. A new portal needs an empty log store. If the database is lost for good, see "
        "`apeportal recover database -h`."
    )


def check_parts() -> None:
    """Refuses unless the three belong together. Only a portal that is new in every part gets a secret made."""
    if not is_database_new():
        require_own_secret()
        require_own_store()
        return
    found = ownership.read_label()
    was_interrupted = found and found.portal == portal_id()
    if ownership.is_used() and not was_interrupted:
        raise missing_database()
    if not load_secret():
        keep_secret(settings.HOME, new_secret())
        load_secret()


def label_parts(portal: UUID) -> None:
    """Records that the migrated database, the secret and the store are this portal's. The database comes last."""
    found = ownership.read_label()
    store_id = found.store if found and found.portal == portal else uuid.uuid4()
    proof = ownership.proof_of(portal, settings.SECRET_KEY)
    ownership.write_label(Label(portal, store_id, proof))
    Identity.objects.update_or_create(pk=1, defaults={"portal": portal, "store": store_id, "proof": proof})


def adopt_parts() -> None:
    """Labels a new portal, or one from before labels, whose ledger it seals. Call once `check_parts` has passed."""
    if Identity.objects.exists():
        return
    portal = portal_id()
    assert portal
    if ownership.read_label() is None:
        ownership.seal_entries(portal, settings.SECRET_KEY, ownership.entries_without_seal())
    label_parts(portal)
