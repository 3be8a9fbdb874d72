"""Making a log ready to be stored: read within its budget, and encrypted."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from apeportal.core import budget
from apeportal.storage import cipher
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.places import place
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log
from evidence.formats.packing import decompressed
from evidence.formats.values import sha256
from evidence.records.contents import content_of_file
from evidence.records.facts import PARSING, LogFacts, facts_of, read_facts
from evidence.records.limits import refuse_crowded

if TYPE_CHECKING:  # the rules are slow to load
    from evidence.findings.scan import Screened

# How many bytes of a log that is over its budget are read for its ids, try by try.
OPENINGS = (200_000, 10_000)


@dataclass
class PreparedLog:
    """A log that has been read, and is ready to be stored."""

    digest: str
    # Its bytes after `beginning`, encrypted if it has a key. An import's helpers do that ahead, on every core.
    key: bytes | None
    body: bytes
    facts: LogFacts
    # In bytes, as it was received.
    length: int
    # By number of events, the mark of its opening, where that must be compared with an erased log's.
    # None if it could not be read.
    openings: dict[int, str | None] = field(default_factory=dict)
    is_loose: bool = False
    # The digest of a log with which it is known to begin. That is `beginning`, or has just been read from the store.
    follows: str = ""
    beginning: "PreparedLog | None" = None
    # Its findings, if they were worked out while it was parsed.
    screened: "Screened | None" = None

    @property
    def size(self) -> int:
        return self.facts.size

    @property
    def start(self) -> int:
        """Of its `body`."""
        return self.beginning.length if self.beginning else 0

    def data(self) -> bytes:
        own = cipher.decrypt(self.body, self.key) if self.key else self.body
        return self.beginning.data() + own if self.beginning else own


def encrypted(data: bytes, digest: str, facts: LogFacts, beginning: PreparedLog | None = None) -> PreparedLog:
    key = cipher.new_key()
    follows, start = (beginning.digest, beginning.length) if beginning else ("", 0)
    body = cipher.encrypt(data[start:], key)
    return PreparedLog(digest, key, body, facts, len(data), follows=follows, beginning=beginning)


def _read_opening(opening: bytes, path: str) -> LogFacts:
    log = read_log(opening)
    place(log, path)
    return facts_of(log, len(opening))


def prepare_unread(data: bytes, path: str = "") -> PreparedLog:
    """Prepares a log that is over its budget, as one unreadable record.

    Its opening says which session it is of, so that a hold on that session keeps it. The opening's times are not
    taken, since they would cut its period short.
    """
    content = decompressed(data)
    facts = facts_of(ParsedLog(UNKNOWN_FORMAT, unreadable_records=1), len(content))
    facts.over_budget = PARSING
    for length in OPENINGS:
        try:
            opening = budget.run(_read_opening, content[:length], path)
        except budget.OverBudget:
            continue
        facts.format = opening.format
        facts.claimed_id = opening.claimed_id
        facts.parent_id = opening.parent_id
        break
    return encrypted(data, sha256(data), facts)


def prepare_log(data: bytes, digest: str = "") -> PreparedLog:
    """Reads a log within its budget. A packed one has the same limits as its content."""
    try:
        if (content := content_of_file(data)) is not data:
            refuse_crowded(content)
        return PreparedLog(digest or sha256(data), None, data, budget.run(read_facts, content), len(data))
    except budget.OverBudget:
        return prepare_unread(data)
