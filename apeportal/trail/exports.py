"""Exporting the trail as a file."""

import json
from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet

from apeportal.core.batching import batches, in_batches
from apeportal.errors import Invalid
from apeportal.exports.tables import CSV_TYPE, XLSX_TYPE, csv_chunks, xlsx_chunks
from apeportal.trail.chain import TRAIL_READERS, head, record
from apeportal.trail.filters import TrailFilter
from apeportal.trail.models import Entry
from apeportal.trail.serializers import TrailEntrySerializer
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace

FORMATS = {"csv": CSV_TYPE, "xlsx": XLSX_TYPE, "jsonl": "application/jsonl"}
COLUMNS = ("workspace", "sequence", "time", "actor", "via", "action", "target", "details", "previous", "hash")


def _records(workspace: Workspace, entries: QuerySet[Entry]) -> Iterator[dict[str, Any]]:
    for batch in in_batches(entries, key="sequence"):
        yield from TrailEntrySerializer(batch, many=True, context={"workspace": workspace}).data


def _json_lines(records: Iterator[dict[str, Any]]) -> Iterator[bytes]:
    for batch in batches(records):
        yield "".join(f"{json.dumps(entry)}\n" for entry in batch).encode()


def _table_row(entry: dict[str, Any]) -> list[Any]:
    cells = entry | {"details": json.dumps(entry["details"], ensure_ascii=False)}
    return [cells[column] for column in COLUMNS]


def export_trail(actor: Actor, filters: TrailFilter, format_: str) -> Iterator[bytes]:
    """The matching entries as a file in chunks. A refusal comes at once, and entries are read as chunks are taken."""
    actor.require(*TRAIL_READERS)
    if format_ not in FORMATS:
        raise Invalid(f"The trail exports as {', '.join(FORMATS)}.")
    last_sequence, _ = head(actor.workspace)
    entries = filters.entries(actor.workspace).filter(sequence__lte=last_sequence)
    # The filters stay out: what someone typed there could be anything, and the trail cannot be erased.
    record(actor, "trail.export", format=format_, entries=entries.count())
    records = _records(actor.workspace, entries)
    if format_ == "jsonl":
        return _json_lines(records)
    rows = map(_table_row, records)
    return csv_chunks(COLUMNS, rows) if format_ == "csv" else xlsx_chunks({"trail": (COLUMNS, rows)})
