"""Making other people's text safe to store and honest to show."""

import re

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Controls (tab and line ends aside), zero-width and direction marks, tag characters, and lone surrogates.
INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u180e\u200b-\u200f\u2028-\u202e\u2060-\u206f"
    "\u3164\ud800-\udfff\ufeff\uffa0\ufff9-\ufffb\U000e0000-\U000e01ef]|\r(?!\n)"
)


def storable(text: str) -> str:
    """Replaces NULs and lone surrogates, which PostgreSQL and UTF-8 cannot store."""
    return UNSTORABLE.sub("\ufffd", text)


def code_point(character: re.Match[str]) -> str:
    return f"U+{ord(character[0]):04X}"


def printable(text: str) -> str:
    """Spells out invisible characters, such as the escape sequences that a terminal would obey."""
    return INVISIBLE.sub(lambda found: f"<{code_point(found)}>", text)
