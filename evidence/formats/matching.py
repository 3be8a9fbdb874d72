"""Finding a term in text, whatever its letter case, the composition of its accents, or JSON's escapes."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import hyperscan

from apeportal.errors import Invalid, Refusal
from evidence.formats.dsse import envelope_member, read_envelope
from evidence.formats.json_records import Record, read_records
from evidence.formats.values import normalized

LONGEST_TERM = 1000
LONGEST_ANCHOR = 60
# JSON in a string in JSON is common, as in a tool's arguments.
DEEPEST_ESCAPING = 4
ANCHOR = re.compile(r"[a-z0-9._@-]+")
# Every other character whose folded form holds a letter of ASCII.
LOOKALIKES = "\xdf\u0130\u0131\u0149\u017f\u1e9a\u1e9e\u212a\ufb00\ufb01\ufb02\ufb03\ufb04\ufb05\ufb06"
STRAY_BACKSLASH = re.compile(r'\\(?!["/bfnrt]|u[0-9a-fA-F]{4})')
ESCAPABLE = re.compile(r'["\\/\x00-\x1f]')
ANY_ESCAPE = rb"\\u"
NOT_ASCII = re.compile(r"[\x00-\x7f]?[^\x00-\x7f]+")

Span = tuple[int, int]


def fold(text: str) -> str:
    """Unicode's canonical caseless form, in which the Turkish dotted and dotless i are also i."""
    if text.isascii():
        return text.lower()
    folded = normalized("NFD", text).casefold().replace("i\u0307", "i").replace("\u0131", "i")
    return normalized("NFC", folded)


def read_term(term: str) -> str:
    if not 0 < len(term := term.strip()) <= LONGEST_TERM:
        raise Invalid(f"Give a text of 1 to {LONGEST_TERM:,} characters to search for.")
    return term


def _joins_previous(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" or "\u1160" <= character <= "\u11ff"  # or is a Hangul jamo


def fold_origins(text: str) -> list[Span]:
    """For each character of the folded text, the stretch of `text` that it came from."""
    origins: list[Span] = []
    done = 0
    for run in NOT_ASCII.finditer(text):
        origins.extend((at, at + 1) for at in range(done, run.start()))
        start, done = run.span()
        for end in range(start + 1, done + 1):
            if end == done or not _joins_previous(text[end]):
                origins.extend([(start, end)] * len(fold(text[start:end])))
                start = end
    origins.extend((at, at + 1) for at in range(done, len(text)))
    return origins


def spans(text: str, term: str) -> list[Span]:
    """Where the term stands in the text, as positions in the text as it was given."""
    if not term:
        return []
    found = [match.span() for match in re.finditer(re.escape(fold(term)), fold(text))]
    if not found or text.isascii():
        return found
    origins = fold_origins(text)
    return [(origins[start][0], origins[end - 1][1]) for start, end in found]


def unescape(text: str) -> str:
    """Undoes one level of JSON's escapes, and leaves any other backslash alone."""
    quoted = text.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
    return json.loads('"' + STRAY_BACKSLASH.sub(r"\\u005c", quoted) + '"', strict=False)


def readings(text: str) -> Iterator[str]:
    """The text, and then the text with each further level of escapes undone."""
    for _ in range(DEEPEST_ESCAPING):
        yield text
        if "\\" not in text or text == (text := unescape(text)):
            return


def records_within(data: bytes) -> Iterator[Record]:
    """A log's records, and those that its signed envelopes carry."""
    for record in read_records(data):
        yield record
        if envelope_member(record.value):
            with contextlib.suppress(Refusal):
                yield from records_within(read_envelope(record).payload)


def _signs(folded: str) -> Iterator[bytes]:
    """Patterns, of which a log that holds the term must match one."""
    anchor = max(ANCHOR.findall(folded), key=len, default="")[:LONGEST_ANCHOR]
    if not anchor:
        yield b"." if folded.isascii() else rb"[\x80-\xff]|\\u"
        return
    yield re.escape(anchor).encode()
    lookalikes = [character for character in LOOKALIKES if not set(anchor).isdisjoint(fold(character))]
    for character in {*anchor, *anchor.upper(), *lookalikes}:
        yield rb"\\u%04x" % ord(character)
    for character in lookalikes:
        yield b"".join(rb"\x%02x" % byte for byte in character.encode())


def compile_signs(patterns: Iterable[bytes]) -> hyperscan.Database:
    database = hyperscan.Database()
    database.compile(sorted(patterns), flags=hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_SINGLEMATCH)
    return database


def shows_any(signs: hyperscan.Database, data: bytes) -> bool:
    try:
        signs.scan(data, match_event_handler=lambda *match: True)
    except hyperscan.ScanTerminated:
        return True
    return False


class Finder:
    """Counts terms in logs, for one thread. A look at the raw bytes rules most logs out; the rest are parsed."""

    also_counts: tuple[str, ...] = ()

    def __init__(self, terms: Sequence[str]) -> None:
        self.folded = {term: fold(read_term(term)) for term in terms}
        self.has_escapable = any(ESCAPABLE.search(term) for term in self.folded.values())
        signs = {sign for folded in self.folded.values() for sign in _signs(folded)}
        # An envelope carries its transcript in base64, and a backslash can itself be escaped by number.
        signs |= {b'"payloadType"', rb"\\u005c\\*u"}
        self.signs = compile_signs(signs)
        # Looking for any escape at all is three times as fast as looking for dozens of them.
        self.rough_signs = compile_signs({ANY_ESCAPE if sign.startswith(ANY_ESCAPE) else sign for sign in signs})

    def _folded_readings(self, record: Record) -> list[str]:
        """The folded text under each level of escapes.

        Undoing escapes is the slow part, and is left out where none can hide a term or lend it its first letter.
        """
        text = record.raw.decode(errors="replace")
        if not self.has_escapable and "\\u" not in text:
            folded = fold(text)
            if record.value is None or not any(f"\\{term}" in folded for term in self.folded.values()):
                return [folded]
            return [fold(unescape(text))]
        return [fold(reading) for reading in readings(text if record.value is None else unescape(text))]

    def counts(self, data: bytes) -> dict[str, int]:
        """How often each term occurs, for those that do."""
        if not (shows_any(self.rough_signs, data) and shows_any(self.signs, data)):
            return {}
        found = dict.fromkeys(self.folded, 0)
        for folded_readings in map(self._folded_readings, records_within(data)):
            for term, folded in self.folded.items():
                found[term] += max(reading.count(folded) for reading in folded_readings)
        return {term: count for term, count in found.items() if count}
