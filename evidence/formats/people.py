"""The names by which evidence and logs give a person."""

import re

from evidence.formats.components import fold

SEPARATORS = re.compile(r"[\s<>(),;\"]+")


def spellings(person: str) -> set[str]:
    """The logins and addresses in a field such as `Ada <ADA@example.com>`, `@ada` or `mailto:ada@example.com`."""
    whole = fold(person)
    words = [whole, *whole.split(","), *(word for word in SEPARATORS.split(whole) if "@" in word)]
    return {word.strip().removeprefix("mailto:").removeprefix("@") for word in words} - {""}
