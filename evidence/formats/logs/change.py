"""A commit's change, read as a log so that whatever searches or shows logs covers it: one event for each text."""

import msgspec

from evidence.formats.changes import CHANGE_FORMAT, CHANGE_TYPE, Change, File
from evidence.formats.json_records import Record
from evidence.formats.lock_files import locked_packages
from evidence.formats.logs.events import Event, EventKind, ParsedLog, rows_of
from evidence.formats.values import Json, moment


def _messages(change: Change) -> list[str]:
    return list(dict.fromkeys([change.message, *(commit.message for commit in change.commits)]))


def first_diff_event(change: Change) -> int:
    return len(_messages(change))


def diff_text(file: File) -> tuple[str, int]:
    """A file's event, and where its first line starts. Each line follows a mark and a space.

    A hyphen would run into the dashes of a PEM header, and hide a removed key from detection.
    """
    heading = f"File {' → '.join(filter(None, (file.old_path, file.path)))}\n"
    return heading + "\n".join(f"{line.mark.replace('-', '−')} {line.text}" for line in file.lines()), len(heading)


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
        for message in _messages(change):
            log.add(Event(EventKind.NOTICE, message, moment(change.committed_at), label="message"))
        for file in change.files:
            log.add(Event(EventKind.NOTICE, diff_text(file)[0], label="diff"))

    log.read(records, add_row)
    return log
