"""Parsing one snapshot of a log after another, without going over their shared beginning again."""

import contextlib

from evidence.formats.json_records import Record, is_line_by_line, line_records, read_records
from evidence.formats.logs import claude_code
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.readers import finish, read_log, reader_of, recognise, unknown_log


class GrowingLog:
    """Gives what `read_log` would. Each snapshot must begin with the bytes of the one before.

    Only Claude Code's reader can go on where it stopped. Other readers look ahead, so they begin again.
    """

    def __init__(self) -> None:
        self.reader: claude_code.Reader | None = None
        # The first record, by which some readers go, and one that shows the log to be Claude Code's.
        self.signs: list[Record] = []
        # The last line may not have ended: where it starts, its number, and the records that it gave.
        self.last_start = 0
        self.last_number = 1
        self.last_records: list[Record] = []

    def _note_last_line(self, data: bytes, records: list[Record]) -> None:
        self.last_number += data.count(b"\n", self.last_start)
        self.last_start = data.rfind(b"\n") + 1
        self.last_records = [record for record in records if record.line >= self.last_number]

    def begin(self, data: bytes, records: list[Record]) -> ParsedLog | None:
        """As `recognise`, given the data's records."""
        self.reader = None
        with contextlib.suppress(RecursionError):
            if len(records) > 1 and is_line_by_line(data) and reader_of(records) is claude_code:
                reader = claude_code.Reader()
                log = finish(reader.read_on(records))
                self.reader = reader
                self.signs = [records[0], next(record for record in records if claude_code.recognises([record]))]
                self.last_start, self.last_number = 0, 1
                self._note_last_line(data, records)
                return log
        return recognise(records)

    def go_on(self, data: bytes) -> ParsedLog | None:
        """None if it has to begin again. The next call may change the events of this result."""
        reader, self.reader = self.reader, None
        if reader:
            records = line_records(data[self.last_start :].split(b"\n"), self.last_number)
            old, new = records[: len(self.last_records)], records[len(self.last_records) :]
            with contextlib.suppress(RecursionError):
                if old == self.last_records and reader_of([*self.signs, *new]) is claude_code:
                    log = finish(reader.read_on(new))
                    self.reader = reader
                    self._note_last_line(data, records)
                    return log
        return None

    def read(self, data: bytes) -> ParsedLog:
        if not data.startswith(b"{"):  # it may be packed
            return read_log(data)
        return self.go_on(data) or self.begin(data, read_records(data)) or unknown_log(data)
