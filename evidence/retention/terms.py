"""The names and addresses that a request searches for."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from html.entities import codepoint2name
from urllib.parse import quote, quote_plus

from apeportal.errors import Invalid
from apeportal.text import INVISIBLE
from evidence.formats.matching import fold

MOST_TERMS, LONGEST_TERM = 100, 300
NOT_ASCII = re.compile(r"[^\x00-\x7f]")
ADDRESS = re.compile(r"\(?(?:mailto:)?([^\s<>()\",:@]{1,64}@[^\s<>()\",@]{1,255}\.\w+)\)?")
AROUND_A_NAME = ' \xa0\ufeff,<>"\u201c\u201d\u2022'
APOSTROPHE = "\u2019"


def split_pasted(text: str) -> list[str]:
    """Spreadsheet cells, a list with semicolons, or `Ann Smith <ann@example.com>`. A comma can be part of a name."""
    parts = (part for cell in re.split(r"[\t;\r\n]", text) for part in ADDRESS.split(cell))
    return [term for part in parts if (term := part.strip(AROUND_A_NAME))]


def read_terms(given: Iterable[str]) -> list[str]:
    """Without the marks that come along when a name is pasted, which would make it match nothing."""
    lines = (line for term in given for line in term.splitlines())
    cleaned = (" ".join(line.split()).strip("\ufeff\u200b\u200e\u200f\u202a\u202c ") for line in lines)
    terms = list(dict.fromkeys(filter(None, cleaned)))
    if len(terms) > MOST_TERMS:
        raise Invalid(f"A request takes up to {MOST_TERMS} texts to search for.")
    for number, term in enumerate(terms, 1):
        if len(term.encode(errors="replace")) not in range(3, LONGEST_TERM + 1):
            raise Invalid(f"Text {number} is too short or too long: give 3 to {LONGEST_TERM} bytes.")
        if not INVISIBLE.sub("", term) or any("\ud800" <= character <= "\udfff" for character in term):
            raise Invalid(f"Text {number} holds characters that cannot be searched for.")
    return terms


def _outside_ascii(text: str, escape: Callable[[str], str]) -> str:
    return NOT_ASCII.sub(lambda match: escape(match[0]), text)


def _entity(character: str) -> str:
    return f"&{codepoint2name[ord(character)]};" if ord(character) in codepoint2name else character


def _escaped(text: str) -> Iterator[str]:
    """As URLs, HTML, Python and git write it."""
    yield from (text, quote(text, safe=""), quote_plus(text), html.escape(text), text.replace("'", "&#39;"))
    yield text.encode("ascii", "xmlcharrefreplace").decode()
    yield _outside_ascii(text, lambda character: f"&#x{ord(character):x};")
    yield _outside_ascii(text, _entity)
    yield text.encode("ascii", "backslashreplace").decode()
    yield text.encode().decode("ascii", "backslashreplace")
    yield _outside_ascii(text, lambda character: "".join(f"\\{byte:o}" for byte in character.encode()))


def _written(term: str) -> Iterator[str]:
    """Once a letter is escaped, matching can no longer ignore its case or composition."""
    for text in dict.fromkeys([term, term.replace("'", APOSTROPHE), term.replace(APOSTROPHE, "'")]):
        yield from (text, text.replace(" ", "\xa0"), text.replace(" ", "&nbsp;"))
        for cased in (text, text.lower(), text.upper(), text.title()):
            yield from _escaped(unicodedata.normalize("NFC", cased))
            yield quote(unicodedata.normalize("NFD", cased), safe="")  # a file name from macOS


def spellings(terms: Iterable[str]) -> list[str]:
    """Each term in every way that a log may write it, once."""
    found: dict[str, str] = {}
    for spelling in (spelling for term in terms for spelling in _written(term)):
        found.setdefault(fold(spelling), spelling)
    return [spelling for spelling in found.values() if len(spelling) <= 3 * LONGEST_TERM]
