"""Finding a person's names and addresses in text and in logs, however they are escaped or spelled."""

import enum
import functools
import itertools
import re
import threading
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import hyperscan

from evidence.formats.logs.events import Event
from evidence.formats.matching import (
    LOOKALIKES,
    Span,
    compile_signs,
    fold,
    fold_origins,
    records_within,
    shows_any,
    unescape,
)
from reviews.retention.erasure.escapes import ESCAPED_ASCII, UNSEEN, layers, trace, ways_to_write
from reviews.retention.erasure.spellings import APOSTROPHES, variants

REDACTED = "[redacted]"
# PNG, JPEG, GIF and WebP in base64, in which any short name occurs by chance.
IMAGE = re.compile(
    r"(?:iVBORw0KGgo|(?<!\\)\\*/9j\\*/|R0lGOD|UklGR)(?>[A-Za-z0-9+/=]++|\\++(?:/|u002[bBfF]|u003[dD]))++"
)
# In JSON: a string, which a line end may cut short, or a number.
VALUE = re.compile(r'"((?>[^"\\\n]++|\\.)*+)("?)|-?\d[\d.eE+-]*+')

# Between the words of a name: spaces as a URL, a shell or HTML writes them, or a line end and the next line's margin.
SPACE = r"(?:\\? |[^\S\n]|\+|</?[a-z]{1,6} ?/?>)"
MARGIN = r"(?:[\s#>*/;|+-]|\d{1,7}[\t\u2192])"
GAP = rf"(?>(?>{SPACE}){{0,100}}+\n{MARGIN}{{0,100}}|{SPACE}{{1,100}})"
LOOSE_GAP = rf"(?:[,.]?{GAP}|[,._-])"
# With the doubling or quoting that SQL and shells give it.
APOSTROPHE = rf"""\\{{0,8}}[{APOSTROPHES}](?:[\\"']{{0,4}}')?"""
HYPHENS = "-\u2010\u2011\u2013"
PIECE = re.compile(r"(?P<gap>(?<=[\w,.]) (?=\w))|.", re.DOTALL)
WORD = re.compile(rf"[^\W_{APOSTROPHES}]+")
ASCII_RUN = re.compile("[a-z0-9]+")
MOST_RUNS = 3
LONGEST_RUN = 40
SHORTEST_TELLING_RUN = 4
RARE_ENOUGH = 9
# Scripts that put no spaces between words, beside the wide ones of East Asia: Thai, Lao, Burmese and Khmer.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")


class Closeness(enum.StrEnum):
    """How surely a match is about the person, surest first. The values are those of `Item.Source`."""

    WHOLE = "mention"
    VARIANT = "variant"  # Mueller for Müller, or the surname first
    FRAGMENT = "fragment"  # Ann Smith in Joann Smithson

    @classmethod
    def closest(cls, kinds: Iterable["Closeness"]) -> "Closeness":
        return min(kinds, key=list(cls).index)


class Mention(NamedTuple):
    start: int
    end: int
    term: str
    closeness: Closeness


class Spelling:
    """A term as it was given or one of its variants, to be matched in folded text."""

    def __init__(self, term: str, folded: str, *, is_variant: bool) -> None:
        self.term = term
        self.folded = folded
        self.is_variant = is_variant
        self.longest_word = max(WORD.findall(folded), key=len, default="")

    def _piece_pattern(self, piece: re.Match[str]) -> str:
        if piece["gap"]:
            return LOOSE_GAP if self.is_variant else GAP
        if piece[0] in APOSTROPHES:
            return APOSTROPHE
        if piece[0] in HYPHENS:
            return f"[{HYPHENS}]"
        return re.escape(piece[0])

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile("".join(map(self._piece_pattern, PIECE.finditer(self.folded))))

    def signs(self) -> list[str]:
        """Patterns for raw bytes, of which a log that has this spelling matches one, unless it escapes ASCII."""
        runs = ASCII_RUN.findall(self.folded)[:MOST_RUNS]
        if not runs:
            letter = (self.longest_word or self.folded)[0]
            forms = {letter, unicodedata.normalize("NFD", letter)[0]}
            cases = {case[0] for form in forms for case in (form, form.upper(), form.title())}
            return [way for case in cases for way in ways_to_write(case)]
        telling = [run[-LONGEST_RUN:] for run in runs if len(run) >= SHORTEST_TELLING_RUN]
        if sum(map(len, telling)) >= RARE_ENOUGH:  # plain words are scanned for much faster
            in_order = "(?s)" + ".*".join(telling)
        else:  # a letter may follow a run, if the accent on it is written apart
            in_order = "(?s)" + "[a-z]?[^a-z0-9].*".join(run[-LONGEST_RUN:] for run in runs)
        lookalikes = [character for character in LOOKALIKES if fold(character)[0] in "".join(runs)]
        return [in_order, *(way for character in lookalikes for way in ways_to_write(character))]


@functools.lru_cache(maxsize=4)
def _spellings(terms: tuple[str, ...]) -> tuple[Spelling, ...]:
    spellings = [Spelling(term, fold(term), is_variant=False) for term in terms if term]
    for term in terms:
        spellings += [Spelling(term, variant, is_variant=True) for variant in variants(term)]
    return tuple(spellings)


@functools.lru_cache(maxsize=8)
def _longest_words(spellings: tuple[Spelling, ...], thread: int) -> hyperscan.Database:
    """Gives the number of each spelling whose longest word is in a folded text. A database serves one thread."""
    words = [spelling.longest_word.encode()[:LONGEST_RUN] for spelling in spellings]
    patterns = [b"".join(rb"\x%02x" % byte for byte in word) or b"(?s)." for word in words]
    database = hyperscan.Database()
    database.compile(patterns, ids=list(range(len(patterns))), flags=hyperscan.HS_FLAG_SINGLEMATCH)
    return database


def _is_in_word(character: str) -> bool:
    is_letter = character.isalnum() or unicodedata.category(character).startswith("M")
    return is_letter and unicodedata.east_asian_width(character) != "W" and not UNSPACED.match(character)


def _runs_on(edge: str, beyond: str, joiners: str) -> bool:
    """Whether a match that ends in `edge` is continued by the two characters beyond it."""
    if not beyond or not _is_in_word(edge):
        return False
    if beyond[0] in joiners:
        return len(beyond) > 1 and _is_in_word(beyond[1])
    return _is_in_word(beyond[0])


def _is_whole(match: re.Match[str]) -> bool:
    """Whether a match is whole words: Mary-Ann Smith is not Ann Smith, nor jo.ann@example.com ann@example.com."""
    found = match[0]
    text = match.string
    before = text[max(match.start() - 2, 0) : match.start()][::-1]
    after = text[match.end() : match.end() + 2]
    if "@" in found:
        joiners = ".-_"
    elif " " in found:
        joiners = HYPHENS
    else:
        joiners = ""
    return not _runs_on(found[0], before, joiners) and not _runs_on(found[-1], after, joiners)


def _matches(folded: str, spellings: Sequence[Spelling]) -> Iterator[tuple[re.Match[str], Spelling]]:
    if not folded or not spellings:
        return
    present: set[int] = set()
    words = _longest_words(tuple(spellings), threading.get_ident())
    words.scan(folded.encode(errors="surrogatepass"), match_event_handler=lambda number, *_: present.add(number))
    for number in sorted(present):
        for match in spellings[number].pattern.finditer(folded):
            yield match, spellings[number]


def _might_mention(text: str, spellings: Sequence[Spelling]) -> bool:
    return any(any(_matches(fold(layer), spellings)) for layer, _ in layers(text))


def _blanked(text: str) -> str:
    """The text with NULs in place of its images and of earlier redactions' marks, so that positions stay."""
    return IMAGE.sub(lambda image: "\0" * len(image[0]), text).replace(REDACTED, "\0" * len(REDACTED))


def _matches_in_layers(text: str, spellings: Sequence[Spelling]) -> Iterator[tuple[Span, Spelling, bool]]:
    """Each match's place in the text as it was given, and whether it is a whole word. The plainest layer comes last."""
    origins = array("I", range(len(text) + 1))
    for layer, undone in layers(text):
        if undone:
            origins = trace(text, undone, origins)
        text = layer
        matches = list(_matches(fold(layer), spellings))
        unfolded = fold_origins(layer) if matches and not layer.isascii() else None
        for match, spelling in matches:
            start, end = (unfolded[match.start()][0], unfolded[match.end() - 1][1]) if unfolded else match.span()
            yield (origins[start], origins[end]), spelling, _is_whole(match)


def find(text: str, terms: Sequence[str]) -> list[Mention]:
    """Where the terms stand in a text, however they are escaped, in order. A variant counts only as whole words."""
    spellings = _spellings(tuple(terms))
    text = _blanked(text)
    if not _might_mention(text, spellings):
        return []
    # What stands beside a match shows only once it is unescaped too, so a plainer layer overrules.
    latest = {(start, spelling): (end, whole) for (start, end), spelling, whole in _matches_in_layers(text, spellings)}
    found: dict[tuple[int, str], Mention] = {}
    for (start, spelling), (end, is_whole) in latest.items():
        if not spelling.is_variant:
            closeness = Closeness.WHOLE if is_whole else Closeness.FRAGMENT
            found[start, spelling.term] = Mention(start, end, spelling.term, closeness)
        elif is_whole:
            found.setdefault((start, spelling.term), Mention(start, end, spelling.term, Closeness.VARIANT))
    return sorted(found.values())


def mentions_any(text: str, terms: Sequence[str]) -> bool:
    return bool(find(text, terms))


def locate(text: str, terms: Sequence[str], closeness: Collection[Closeness] = tuple(Closeness)) -> list[Span]:
    """The places of the mentions, joined where they overlap."""
    joined: list[Span] = []
    for mention in find(text, terms):
        if mention.closeness not in closeness:
            continue
        if joined and mention.start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(mention.end, joined[-1][1]))
        else:
            joined.append((mention.start, mention.end))
    return joined


def _texts(data: bytes, terms: Sequence[str], is_suspect: Callable[[bytes], bool]) -> Iterator[str]:
    """The strings and numbers of the records that might mention a term, and each stretch that is not JSON."""
    spellings = _spellings(tuple(terms))
    spans_values = any('"' in term for term in terms)
    for is_json, records in itertools.groupby(records_within(data), lambda record: record.value is not None):
        pieces = [record.raw for record in records]
        for piece in filter(is_suspect, pieces if is_json else [b"\n".join(pieces)]):
            text = piece.decode(errors="replace")
            if not is_json:
                yield text
            elif spans_values:
                yield unescape(text)
            elif _might_mention(unescape(text), spellings):
                for value in VALUE.finditer(text):
                    yield value[0] if value[1] is None else unescape(value[1])


# Keys among a `MentionCounter`'s counts. No term has a line end.
PLACES = "\nplaces"
CLOSEST = {f"\n{closeness}": closeness for closeness in Closeness}


@dataclass(frozen=True)
class Found:
    """The mentions in one log."""

    count: int
    closest: Closeness
    # How often each term is mentioned, for those that are.
    counts: dict[str, int]

    @classmethod
    def of(cls, counted: dict[str, int]) -> "Found":
        closest = Closeness.closest(closeness for key, closeness in CLOSEST.items() if key in counted)
        return cls(counted[PLACES], closest, {term: count for term, count in counted.items() if "\n" not in term})


def search_log(data: bytes, terms: Sequence[str], is_suspect: Callable[[bytes], bool] = bool) -> Found | None:
    """The mentions in a log, or None. `is_suspect` can rule records out before they are looked at closely."""
    counts: Counter[str] = Counter()
    kinds: set[Closeness] = set()
    places = 0
    for text in _texts(data, terms, is_suspect):
        mentions = find(text, terms)
        counts.update(mention.term for mention in mentions)
        kinds.update(mention.closeness for mention in mentions)
        places += len({mention.start for mention in mentions})
    if not places:
        return None
    return Found(places, Closeness.closest(kinds), dict(counts))


@functools.lru_cache(maxsize=8)
def _signs(terms: tuple[str, ...], thread: int) -> hyperscan.Database:
    """The patterns that rule raw bytes in or out. Cached, as compiling is slow; a database serves one thread."""
    signs = {sign for spelling in _spellings(terms) for sign in spelling.signs()}
    signs.update(ESCAPED_ASCII)
    signs.update(rf"[a-z0-9][&\\]*{way}" for character in UNSEEN for way in ways_to_write(character))
    signs.add('"payloadType"')  # an envelope carries its transcript in base64
    return compile_signs(sign.encode() for sign in signs)


class MentionFinder:
    """Searches many logs, for one thread. A look at the raw bytes rules most of them out."""

    def __init__(self, terms: Sequence[str]) -> None:
        self.terms = terms
        self.is_suspect = functools.partial(shows_any, _signs(tuple(terms), threading.get_ident()))

    def search(self, data: bytes) -> Found | None:
        return search_log(data, self.terms, self.is_suspect) if self.is_suspect(data) else None

    def counts(self, data: bytes) -> dict[str, int]:
        found = self.search(data)
        return found.counts if found else {}


class MentionCounter(MentionFinder):
    """Gives all of `Found` as counts, which a scan can add up over the pieces of a log."""

    also_counts: tuple[str, ...] = (PLACES, *CLOSEST)

    def counts(self, data: bytes) -> dict[str, int]:
        found = self.search(data)
        return found.counts | {PLACES: found.count, f"\n{found.closest}": 1} if found else {}


def replace(text: str, terms: Sequence[str], mark: str = REDACTED) -> str:
    """The text with the mark in place of each mention."""
    pieces = []
    done = 0
    for start, end in locate(text, terms):
        pieces += [text[done:start], mark]
        done = end
    return "".join([*pieces, text[done:]])


def leaves(value: Any) -> Iterator[str]:
    """Every key and plain value in parsed JSON."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += reversed([part for pair in value.items() for part in pair])
        elif isinstance(value, list):
            waiting += reversed(value)
        elif value is not None:
            yield str(value)


def event_text(event: Event) -> str:
    return "\n".join([event.text, *leaves(event.data)]) if event.data else event.text
