"""A side file: a tool's output that was too large for the transcript, and is kept beside it.

Only its place says which session it is of. So it is read `wrapped` in a record that says so.
"""

import json

from evidence.formats.json_records import Record
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of
from evidence.formats.values import Json, text

SIDE_FILE = "side-file"
SESSION = "side_file_of"


def wrapped(session_id: str, data: bytes) -> bytes:
    return json.dumps({SESSION: session_id, "text": data.decode(errors="replace")}, ensure_ascii=False).encode(
        errors="replace"
    )


def recognises(records: list[Record]) -> bool:
    return SESSION in next(rows_of(records), {})


def read(records: list[Record]) -> ParsedLog:
    log = ParsedLog(SIDE_FILE)

    def add_row(row: Json) -> None:
        if row.keys() == {SESSION, "text"} and isinstance(row["text"], str):
            log.parent_id = log.parent_id or text(row[SESSION])
            log.add(Event(EventKind.RESULT, row["text"], label="saved output"))
        else:
            log.add_other(row, "", None, known=False)

    log.read(records, add_row)
    return log
