"""What an import's helper keeps of the large file that it has just parsed: for its findings, and for the next file."""

import copy
from typing import TYPE_CHECKING

from apeportal.core import budget
from evidence.formats.json_records import Record
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.growing import GrowingLog
from evidence.records.facts import LogFacts
from evidence.records.prepared import PreparedLog, encrypted

if TYPE_CHECKING:
    from evidence.findings.scan import Screener


class LastFile:
    """The next file may be a longer snapshot of it. Every file of an import may get one, so it starts out empty."""

    data = b""
    # As its bytes alone give it.
    session: ParsedLog | None = None
    log: GrowingLog
    prepared: PreparedLog | None
    screener: "Screener | None"

    def turn_to(self, data: bytes) -> ParsedLog | None:
        """Returns the next file's log, if parsing could go on from the last one's."""
        if not (0 < len(self.data) < len(data) and data.startswith(self.data)):
            self.log = GrowingLog()
            self.prepared = self.screener = None
        self.data = data
        self.session = None  # also if parsing fails
        self.session = self.log.go_on(data)
        return self.session

    def begin(self, records: list[Record]) -> ParsedLog | None:
        """Parses this file from its start. The caller may add what the file's place says."""
        self.session = self.log.begin(self.data, records)
        return copy.copy(self.session)

    def encrypted(self, data: bytes, digest: str, facts: LogFacts) -> PreparedLog:
        self.prepared = encrypted(data, digest, facts, self.prepared)
        return self.prepared

    def screen(self) -> None:
        """Adds its findings to the log that was just prepared. That has not left the helper yet."""
        if not (self.session and self.prepared and self.prepared.length == len(self.data)):
            return
        with budget.uncharged():
            from evidence.findings.scan import Screener  # slow to load, and small files do without

        screener, self.screener = self.screener or Screener(), None  # a failure leaves it half changed
        self.prepared.screened = screener.screen_parsed(self.session)
        self.screener = screener
