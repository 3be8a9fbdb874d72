"""The names and addresses that a request searches for, and their other spellings."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable

from apeportal.core.text import INVISIBLE
from apeportal.errors import Invalid
from evidence.formats.matching import fold

MOST_TERMS = 100
LONGEST_TERM = 300
ADDRESS = re.compile(r"\(?(?:mailto:)?([^\s<>()\",:@]{1,64}@[^\s<>()\",@]{1,255}\.\w+)\)?")
AROUND_A_NAME = ' \xa0\ufeff,<>"\u201c\u201d\u2022'
APOSTROPHES = "'`\xb4\u02bc\u2018\u2019"
NAME = re.compile(rf"[^\W\d_]+(?:(?:[{APOSTROPHES}-]|[.,]? )[^\W\d_]+){{0,7}}")
PHONE_NUMBER = re.compile(r"\+?[\d ()./-]{8,25}")
DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae", "œ": "oe"})
# Letters that Unicode does not take apart into a plain letter and an accent.
PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe"})


def split_pasted(text: str) -> list[str]:
    """Splits spreadsheet cells, a list with semicolons, or `Ann Smith <ann@example.com>`. Commas can be in a name."""
    parts = (part for cell in re.split(r"[\t;\r\n]", text) for part in ADDRESS.split(cell))
    return [term for part in parts if (term := part.strip(AROUND_A_NAME))]


def read_terms(given: Iterable[str]) -> list[str]:
    """Checks the terms, and drops the invisible marks that come with a pasted name and would make it match nothing."""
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


def _without_accents(name: str) -> str:
    """Drops accents, but only in the Latin script: elsewhere a mark makes another letter."""
    parts = unicodedata.normalize("NFD", name.translate(PLAIN_LETTERS))
    return unicodedata.normalize("NFC", re.sub("(?<=[a-z])[\u0300-\u036f]+", "", parts))


def _word_orders(name: str) -> set[str]:
    if ", " in name:
        surname, _, given = name.partition(", ")
        return {f"{surname} {given}", f"{given} {surname}"}
    words = name.split()
    return {" ".join(words[cut:] + words[:cut]) for cut in range(len(words))}


def variants(term: str) -> list[str]:
    """Other spellings of a name or a phone number, folded. Any of them could be somebody else's."""
    name = fold(term)
    if PHONE_NUMBER.fullmatch(name):
        return [re.sub(r"\D", "", name)] if sum(map(str.isdigit, name)) >= 8 else []
    if not NAME.fullmatch(name):
        return []
    spellings = {
        name,
        _without_accents(name),
        _without_accents(name.translate(DIGRAPHS)),
        name.replace("ae", "ä").replace("oe", "ö").replace("ue", "ü"),
    }
    spellings |= {re.sub(f"[{APOSTROPHES}]", "", spelling).replace("-", " ") for spelling in spellings}
    found = {order for spelling in spellings for order in _word_orders(spelling)}
    with contextlib.suppress(UnicodeDecodeError):  # its UTF-8, read as Windows-1252
        found.add(fold(unicodedata.normalize("NFC", term).encode().decode("cp1252")))
    return sorted(found)
