"""Copies a small portal's rows back in time, each copy with ids and digests of its own.

Copy k has the ids of the originals less k times `STRIDE`, so ids rise with time and the originals are the newest rows.
"""

import contextlib
from collections.abc import Iterator
from datetime import timedelta

from django.apps import apps
from django.db import connection, models

from apeportal.workspaces.models import DigestField, Workspace
from evidence.formats.changes import CHANGE_FORMAT
from evidence.records.captions import captions_of, save_captions
from evidence.records.models import Log

# More than the ids that the small portal uses in any table.
STRIDE = 20_000
LABELS = {
    "records": "Session Log Subject Statement Envelope StatementSubject Citation SessionPlacement SubjectPlacement",
    "semantic": "Screening Finding",
    "gate": "Verdict Review SignOff GateRequest",
    "impact": "Match Triage TextHit",
    "retention": "Item Deletion Restriction Inventory",
    "runtime": "Execution Delivery",
    "trail": "Entry",
}
MODELS = [apps.get_model(app, name) for app, names in LABELS.items() for name in names.split()]
# Text that differs from one copy to the next, if it is long enough to be a digest or a session's id.
NAMES = {"claimed_id", "parent_id", "target"}


def _run(sql: str) -> list[tuple]:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else []


def _varied(text: str) -> str:
    return f"CASE WHEN length({text}) < 32 THEN {text} ELSE left(md5({text} || k), 16) || substr({text}, 17) END"


def _value(field: models.Field, period: timedelta) -> str:
    """The SQL for this column in copy `k`."""
    column = f'original."{field.column}"'
    is_id = field.primary_key or field.related_model in MODELS or field.name == "session"
    if is_id and field.db_type(connection) == "uuid":
        return f"md5({column}::text || k)::uuid"
    if is_id or field.name == "sequence":
        return f"{column} - k * {STRIDE}"
    if isinstance(field, models.DateTimeField):
        return f"{column} - k * interval '{period.total_seconds()} seconds'"
    if isinstance(field, DigestField) or field.name in NAMES:
        return _varied(column)
    if field.name == "logs":
        return f"ARRAY(SELECT {_varied('digest')} FROM unnest({column}) digest)"
    return column


def leave_room(copies: int) -> None:
    """Makes the tables, which must be new, number their rows from above those of all the copies."""
    for model in (model for model in MODELS if not model._meta.pk.is_relation):
        _run(f"SELECT setval(pg_get_serial_sequence('{model._meta.db_table}', 'id'), {copies * STRIDE})")


@contextlib.contextmanager
def _without_indexes(table: str) -> Iterator[None]:
    """Building an index afterwards is much quicker than filling it row by row."""
    indexes = _run(f"""
        SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
         WHERE indrelid = '{table}'::regclass AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid)""")
    for name, _ in indexes:
        _run(f"DROP INDEX {name}")
    yield
    for _, definition in indexes:
        _run(definition)


def _copy_captions(workspace: Workspace, copies: int) -> None:
    """A caption has a key of its own, so SQL cannot copy it."""
    originals = Log.objects.of(workspace).filter(pk__gt=copies * STRIDE)
    changes = set(originals.filter(format=CHANGE_FORMAT).values_list("pk", flat=True))
    captions = captions_of(list(originals.values_list("pk", flat=True)))
    for k in range(copies - 1, 0, -1):
        rows = [(pk - k * STRIDE, CHANGE_FORMAT if pk in changes else "", text) for pk, text in captions.items()]
        save_captions(workspace, rows)


def multiply(workspace: Workspace, copies: int, period: timedelta) -> None:
    """Afterwards there are `copies` of each row, the original included, each `period` before the next."""
    _run("SET session_replication_role = replica")  # no triggers, and no checks of foreign keys
    _run("SET maintenance_work_mem = '1GB'")
    _run(f"UPDATE trail_entry SET sequence = sequence + {copies * STRIDE}")
    for model in MODELS:
        table = model._meta.db_table
        fields = [field for field in model._meta.concrete_fields if not field.generated]
        # The subquery's mention of k keeps each copy's rows together.
        with _without_indexes(table):
            _run(f"CREATE TEMPORARY TABLE originals AS SELECT * FROM {table} ORDER BY {model._meta.pk.column}")
            _run(f"""
                INSERT INTO {table} ({", ".join(f'"{field.column}"' for field in fields)})
                SELECT {", ".join(_value(field, period) for field in fields)}
                  FROM generate_series({copies - 1}, 1, -1) k,
                       LATERAL (SELECT * FROM originals WHERE k > 0 OFFSET 0) original""")
            _run("DROP TABLE originals")
    _run("RESET session_replication_role")
    _copy_captions(workspace, copies)
