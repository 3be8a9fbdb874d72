"""Where a value that a call uses was seen before: as a field of a record, or inside somebody's sentence."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from apeportal.core.memo import remembered
from evidence.findings.detection import byte_for_character

# Tool results are often JSON or YAML, which escape line ends and fold long lines.
FOLD = re.compile(r"\\\n\s*\\?")
ESCAPE = re.compile(r"\\{1,8}(?:([nrt])|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(?=[\"']))")
WRAP = re.compile(r"\n(?<=[^\s:]\n) {2,12}(?![ -]|\w{1,30}: )")
SEPARATORS = bytes(byte if chr(byte).isalnum() and byte < 128 else 32 for byte in range(256))
# Where the next field of a record starts.
NEXT_FIELD = re.compile(r"\n {0,12}(?:- )?[a-z]\w{0,30}: |[{,] ?[\"']\w{1,30}[\"']: ?")
# What stands before a field's value: a short label, or the mark of a list, a table or a link.
LABEL = re.compile(
    r"(?:(?:^|[\n,{|;])[^\w\n]{0,20}(?:[\w.-]{1,30}\W{0,2} ){0,2}[\w.-]{1,30}[\"'*]{0,2} ?[:=]"
    r"|\n {0,20}-|[\[|\t]|[\"'],|\S,(?! )|\]\(|\n)[ *]{0,20}[\"'<]?(?:https?://)?(?:www\.)?\Z"
)
FIELD_END = re.compile(r"[\"'>)]?[ \t]{0,9}(?:$|[\n,\]}|\t]|: |/)")
SENTENCE_END = re.compile(r"[.!?](?=\s)|[。！？]|\n\s{0,12}\n")
LETTERS = re.compile(r"[^\W\d_]+")
# English's commonest words. Those that other languages share count half.
ENGLISH_WORDS = {
    2: "the of and is are be with from by it this that you your my we our please not if",
    1: "a an to was in on at for i or as me",
}
ENGLISH = {word: weight for weight, words in ENGLISH_WORDS.items() for word in words.split()}
# Terse English has none of those either, so a short sentence must show a sign of another language.
OTHER_LANGUAGES = re.compile(
    r"[^\x00-\x7f]|\b(?:der|die|das|den|und|bitte|zu|auf|el|la|los|las|de|del|por|para|le|les|et|il|di|per|um|het|een|naar"
    r"|och|till|na|nie|dan|ke)\b"
)
LONG_SENTENCE = 8
QUOTES = "\"'`“”„«»「」‘’"
CHUNK = 1000
LONGEST_VALUE = 200
AROUND = 300
MOST_CHUNKS = 12
Keys = frozenset[bytes | str]


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[2] or escape[3]
    return chr(int(code, 16)) if code else "\n" if escape[1] else ""


def plain(text: str) -> str:
    if "\\" in text:
        text = ESCAPE.sub(_unescaped, FOLD.sub("", text))
    return WRAP.sub(" ", text).lower()


def _keys(text: str) -> set[bytes | str]:
    """Its words of ASCII and its other characters, since some scripts have no spaces."""
    keys: set[bytes | str] = set(byte_for_character(text).translate(SEPARATORS).split())
    return keys if text.isascii() else keys | {char for char in set(text) if not char.isascii()}


@remembered
def _keys_by_chunk(result: str, wanted: Keys, wants_characters: bool) -> list[tuple[int, Keys]]:
    """Where each chunk of the plain text starts, and which of the wanted keys it has."""
    text = plain(result)
    words = byte_for_character(text).translate(SEPARATORS)
    characters = text if wants_characters else ""
    chunks = (slice(start, start + CHUNK + LONGEST_VALUE) for start in range(0, len(text), CHUNK))
    return [(chunk.start, wanted.intersection([*words[chunk].split(), *characters[chunk]])) for chunk in chunks]


def is_english(text: str) -> bool:
    words = LETTERS.findall(text)
    return sum(ENGLISH.get(word, 0) for word in words) >= max(2, len(words) / 6)


class Sighting:
    """One place where a tool result shows a value."""

    def __init__(self, source: int, text: str, start: int, end: int) -> None:
        # The call whose result it is. A timeline shows the two as one.
        self.source = source
        self._before = text[max(start - AROUND, 0) : start]
        self._after = text[end : end + AROUND]
        # The text around it that belongs to the same field.
        self.before = NEXT_FIELD.split(self._before)[-1]
        self.after = NEXT_FIELD.split(self._after)[0]

    @cached_property
    def is_field(self) -> bool:
        return bool(FIELD_END.match(self._after) and LABEL.search(self._before[-120:] or "\n"))

    @property
    def is_quoted(self) -> bool:
        return bool(self.before and self.after) and self.before[-1] in QUOTES and self.after[0] in QUOTES

    @property
    def lead(self) -> str:
        """Its sentence, up to it."""
        return SENTENCE_END.split(self.before)[-1]

    @cached_property
    def is_in_other_language(self) -> bool:
        """Whether it stands in a sentence that is not English. Code and tables are no sentences."""
        sentence = f"{self.lead} {SENTENCE_END.split(self.after)[0]}"
        pieces = [piece for word in sentence.split() if (piece := word.strip(f"{QUOTES},.:;()]}}"))]
        words = [piece for piece in pieces if piece.isalpha()]
        is_spaced = len(words) >= max(3, 0.6 * len(pieces), 4 * sentence.count("\n"))
        is_unspaced = sum(char > "\u0e00" and char.isalpha() for char in sentence) >= 5
        spoken = " ".join(words)
        has_sign = len(words) >= LONG_SENTENCE or bool(OTHER_LANGUAGES.search(spoken))
        return is_unspaced or (is_spaced and has_sign and not is_english(spoken))


class Results:
    """An index of tool results, for the values that are going to be looked up."""

    def __init__(self, values: Iterable[str]) -> None:
        self._wanted = frozenset(key for value in set(values) for key in _keys(value))
        self._wants_characters = any(isinstance(key, str) for key in self._wanted)
        self._chunks: dict[bytes | str, list[tuple[int, str, int]]] = defaultdict(list)
        self._plain = cache(plain)
        # Results are indexed only once something is looked up.
        self._waiting: list[tuple[int, str]] = []

    def add(self, source: int, result: str) -> None:
        self._waiting.append((source, result))

    def _index(self) -> None:
        for source, result in self._waiting:
            for start, keys in _keys_by_chunk(result, self._wanted, self._wants_characters):
                for key in keys:
                    self._chunks[key].append((source, result, start))
        self._waiting.clear()

    def sightings(self, value: str) -> Iterator[Sighting]:
        """The first and the latest places of the value, as a whole word."""
        self._index()
        empty: list[tuple[int, str, int]] = []
        chunks = min((self._chunks.get(key, empty) for key in _keys(value)), key=len, default=empty)
        for source, result, start in chunks[:MOST_CHUNKS] + chunks[max(len(chunks) - MOST_CHUNKS, MOST_CHUNKS) :]:
            text = self._plain(result)
            limit = start + CHUNK + len(value) - 1
            while (start := text.find(value, start, limit)) >= 0:
                end = start + len(value)
                if not any(
                    char.isascii() and char.isalnum() for char in text[max(start - 1, 0) : start] + text[end : end + 1]
                ):
                    yield Sighting(source, text, start, end)
                start = end
