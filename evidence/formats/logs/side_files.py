"""A side file: a tool's output that was too large for the transcript, and is kept beside it.

Only its place says which session it is of. So it is read `wrapped` in a record that says so.
"""

import json
import re

from evidence.formats.json_records import Record
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of
from evidence.formats.values import Json, sha256, text

SIDE_FILE = "side-file"
SESSION = "side_file_of"
# How Claude Code and Copilot CLI, and Gemini CLI, lead into the part of the output that the transcript keeps.
PREVIEW = re.compile(r"Preview \(first [^)\n]{1,20}\):\n|For full output see: [^\n]{1,1000}\n")
LONGEST_OPENING = 200


def wrapped(session_id: str, data: bytes) -> bytes:
    record = {SESSION: session_id, "text": data.decode(errors="replace")}
    return json.dumps(record, ensure_ascii=False).encode(errors="replace")


def opening(output: str) -> str:
    """The start of a side file, which its transcript has too."""
    return output[:LONGEST_OPENING].strip().partition("\n")[0].strip()


def opening_in(result: Event) -> str:
    """The `opening` of the side file that has the rest of this result, if one does."""
    found = PREVIEW.search(result.text, 0, 2000)
    return opening(result.text[found.end() : found.end() + LONGEST_OPENING]) if found else ""


def recognises(records: list[Record]) -> bool:
    return SESSION in next(rows_of(records), {})


def read(records: list[Record]) -> ParsedLog:
    log = ParsedLog(SIDE_FILE)

    def add_row(row: Json) -> None:
        if row.keys() == {SESSION, "text"} and isinstance(row["text"], str):
            if not log.parent_id:
                log.parent_id = text(row[SESSION])
                # An id of its own, or a session's side files would be taken for snapshots of one file.
                log.session_id = f"{log.parent_id}/{sha256(row['text'].encode(errors='replace'))[:12]}"
            log.add(Event(EventKind.RESULT, row["text"], label="saved output"))
        else:
            log.add_other(row, "", None, known=False)

    log.read(records, add_row)
    return log
