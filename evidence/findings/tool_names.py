"""The words in a tool's name, and the values in its arguments."""

import re
from collections.abc import Iterator
from functools import lru_cache

from evidence.formats.values import text

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@lru_cache(1024)
def name_words(name: str) -> tuple[str, ...]:
    """The words of a tool's own name: `mcp__mail__sendMessage` gives ("send", "message")."""
    return tuple(word.lower() for word in WORD.findall(re.split(r"__|[/:.]", name)[-1]))


def leaves(value: object) -> Iterator[tuple[str, str]]:
    """Every string and number in a call's arguments, with the name that it stands under."""
    waiting = [("", value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += ((name, item) for item in value)
        elif spelled := text(value):
            yield name, spelled
