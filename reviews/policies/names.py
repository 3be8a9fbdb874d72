"""Comparing names as people write them."""

import re
from collections.abc import Mapping

from evidence.formats.components import fold
from evidence.formats.globs import like as like

SEPARATORS = re.compile(r"[\s<>(),;\"]+")


def has_host(repository: str) -> bool:
    """False for a name such as `acme/orders`, which could be anywhere."""
    host, *path = repository.split("/")
    return "." in host or "*" in host or len(path) > 1


def spellings(person: str) -> set[str]:
    """The logins and addresses in a field such as `Ada <ADA@example.com>`, `@ada` or `mailto:ada@example.com`."""
    whole = fold(person)
    words = [whole, *whole.split(","), *(word for word in SEPARATORS.split(whole) if "@" in word)]
    return {word.strip().removeprefix("mailto:").removeprefix("@") for word in words} - {""}


def one_person(names: set[str], logins: Mapping[str, str]) -> set[str]:
    """These spellings, with a mark for the member whom they name. Two such sets overlap if they are one person's."""
    return names | {f"member {logins[known]}" for known in names & logins.keys()}
