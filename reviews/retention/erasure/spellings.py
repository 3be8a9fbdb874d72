"""The names and addresses that a request searches for, and the escapes in which they can hide."""

import contextlib
import html
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator
from html.entities import html5

from apeportal.core.text import INVISIBLE
from apeportal.errors import Invalid
from evidence.formats.matching import fold, unescape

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


MOST_LAYERS = 8
# A soft hyphen and zero-width marks, which can stand unseen inside a word.
UNSEEN = "\xad\u200b\u200c\u200d\u2060\ufeff"
TERMINAL_COLOUR = r"\x1b\[[0-9;]{0,20}[mK]"
# For raw bytes. Each is as long as can be undone, since hyperscan is much slower with a repeat that has no bound.
ZEROS = "0{0,9}"
PERCENT = f"%(?:25){{0,{MOST_LAYERS}}}"


def _utf8(prefix: str) -> str:
    """A pattern for one character outside ASCII, written as its bytes in hex, from after its first prefix."""
    more = rf"(?:{prefix}[89ab][0-9a-f])"
    return rf"(?:[cd][0-9a-f]{more}|e[0-9a-f]{more}{{2}}|f[0-4]{more}{{3}})"


# These are undone first. A backslash is often no escape at all, as in a Windows path.
# Each alternative starts with a plain character outside its group, which lets `re` skip all other text.
MARKUP = re.compile(
    rf"%(?P<bytes>{_utf8('%')})|=(?P<quoted>{_utf8('=')})|%u?(?P<code>(?<=u)[0-9a-f]{{4}}|(?<=%)[0-9a-f]{{2}})"
    rf"|&(?P<entity>#[0-9]{{1,10}}|#x[0-9a-f]{{1,8}}|[a-z][a-z0-9]{{1,30}});|{'|'.join(UNSEEN)}|{TERMINAL_COLOUR}",
    re.IGNORECASE | re.ASCII,
)
BACKSLASHED = re.compile(
    r'\\(?P<json>ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?-i:u)[0-9a-f]{4}|(?-i:["\\/bfnrt]))'
    + r"|\\x(?P<bytes>" + _utf8(r"\\x") + ")"
    + r"|\\(?P<octal>3[0-6][0-7](?:\\2[0-7][0-7]){1,3})"
    + r"|\\(?:x|u000|u\{)(?P<code>(?<=x)[0-9a-f]{2}|(?<=0)[0-9a-f]{5}|(?<=\{)[0-9a-f]{1,5}\})",
    re.IGNORECASE | re.ASCII,
)  # fmt: skip
HEX_BYTE = re.compile("[0-9a-fA-F]{2}")


def _plain(escape: re.Match[str]) -> str:
    match escape.lastgroup:
        case "json":
            return unescape(escape[0])
        case "bytes" | "quoted":
            return bytes.fromhex("".join(HEX_BYTE.findall(escape[0]))).decode(errors="replace")
        case "octal":
            return bytes(int(digits, 8) for digits in escape[0].split("\\")[1:]).decode(errors="replace")
        case "code":
            return chr(int(escape["code"].rstrip("}"), 16))
        case "entity":
            return html.unescape(escape[0])
        case _:
            return ""


def layers(text: str) -> Iterator[tuple[str, re.Pattern[str] | None]]:
    """The text, and then the text with each further layer of escapes undone, with the pattern of that layer."""
    yield text, None
    for _ in range(MOST_LAYERS):
        for pattern in (MARKUP, BACKSLASHED):
            plainer = pattern.sub(_plain, text)
            if plainer != text:
                text = plainer
                yield text, pattern
                break
        else:
            return


def trace(text: str, pattern: re.Pattern[str], origins: array) -> array:
    """Maps the next layer's characters to their places in the first text. `origins` is that map for this layer."""
    traced = array("I")
    done = 0
    for escape in pattern.finditer(text):
        start = escape.start()
        traced += origins[done:start] + origins[start : start + 1] * len(_plain(escape))
        done = escape.end()
    return traced + origins[done:]


def _each_byte(character: str, write: Callable[[int], str]) -> str:
    return "".join(map(write, character.encode()))


def ways_to_write(character: str) -> list[str]:
    """Patterns for a log's raw bytes, to be matched without regard to case. They may match more than they need to."""
    code = ord(character)
    first_unit = character.encode("utf-16-be")[:2].hex()
    return [
        _each_byte(character, lambda byte: rf"\x{byte:02x}"),
        _each_byte(character, lambda byte: rf"(?:{PERCENT}|=|\\+x){byte:02x}"),
        _each_byte(character, lambda byte: rf"\\+{byte:03o}"),
        rf"[\\%]u{first_unit}",
        rf"(?:#x|\\u\{{?|\\x|{PERCENT}){ZEROS}{code:x}",
        rf"#{ZEROS}{code};",
        *(name for name, meaning in html5.items() if meaning == character and name.endswith(";")),
    ]


# An escape that stands for a letter or digit of ASCII, or for the start of another escape. Few writers make these.
ESCAPED_ASCII = [
    rf"(?:[\\%]u00|{PERCENT}|\\x|#x{ZEROS}|\\u\{{{ZEROS}|\\u000000)(?:3[0-9]|[46][1-9a-f]|[57][0-9a])",
    rf"#{ZEROS}(?:4[89]|5[0-7]|6[5-9]|[78][0-9]|9[07-9]|1[01][0-9]|12[0-2]);",
    r"\\u005c\\*[ux0-3]",
    rf"{PERCENT}(?:5c[ux0-3]|23[0-9x]|26[a-z0-9]+{PERCENT}3b|3d[c-f][0-9a-f]%|25u)",
]
