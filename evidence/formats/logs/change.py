"""A commit's change, read as a log so that whatever searches or shows logs covers it: one event for each text."""

import msgspec

from evidence.formats.changes import CHANGE_FORMAT, CHANGE_TYPE, Change
from evidence.formats.json_records import Record
from evidence.formats.lock_files import locked_packages
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of
from evidence.formats.values import Json


def recognises(records: list[Record]) -> bool:
    return next(rows_of(records), {}).get("_type") == CHANGE_TYPE


def read(records: list[Record]) -> ParsedLog:
    log = ParsedLog(CHANGE_FORMAT)

    def add_row(row: Json) -> None:
        try:
            change = msgspec.convert(row, Change)
        except ValueError:
            log.add_other(row, "change", None, known=False)
            return
        log.saw(*locked_packages(change))
        for message in dict.fromkeys([change.message, *(commit.message for commit in change.commits)]):
            log.add(Event(EventKind.NOTICE, message, label="message"))
        for file in change.files:
            paths = " → ".join(filter(None, (file.old_path, file.path)))
            log.add(Event(EventKind.NOTICE, "\n".join([paths, *(hunk.text for hunk in file.hunks)]), label="diff"))

    log.read(records, add_row)
    return log
