"""The escapes in which a name can hide: undoing them in text, and spotting them in raw bytes."""

import html
import re
from array import array
from collections.abc import Callable, Iterator
from html.entities import html5

from evidence.formats.matching import unescape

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
