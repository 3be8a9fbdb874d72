"""Reading what people type into holds, rules and requests."""

import argparse
import re
from collections.abc import Iterable
from datetime import date

from apeportal.errors import Invalid
from apeportal.text import storable
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import is_digest, read_digest, repository_name
from evidence.retention.models import Note

LONGEST_NOTE, MOST_NAMED, LONGEST_NAME = 5000, 10_000, 300


def words(text: str) -> list[str]:
    """A pasted list, whatever separates it."""
    return re.findall(r"[^\s,;\"'\ufeff]+", text)


def read_day(spelled: str) -> date:
    """For a command's argument."""
    try:
        return date.fromisoformat(spelled)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{spelled!r} is not a date such as 2026-03-25") from None


def read_digests(given: Iterable[str], what: str, algorithm: str = "") -> list[str]:
    digests = list(dict.fromkeys(map(read_digest, given)))
    if len(digests) > MOST_NAMED:
        raise Invalid(f"Name up to {MOST_NAMED:,} {what}s at a time.")
    for number, digest in enumerate(digests, 1):
        if not is_digest(digest, algorithm):
            raise Invalid(
                f"Entry {number} of the {what}s is not a full {algorithm or 'hex'} digest. Give digests only."
            )
    return digests


def read_repository(given: str) -> str:
    name = repository_name(storable(given))
    host, *path = name.split("/")
    has_host = "*" in host or len(path) > ("." not in host)  # `shop/orders` would match nothing
    if given.strip() and (len(name) > LONGEST_NAME or " " in name or not has_host):
        raise Invalid("Give a repository with its host, such as git.example.com/shop/orders or git.example.com/shop/*.")
    return name


def repository_pattern(name: str) -> str:
    """A regular expression that Python and PostgreSQL read alike. An organisation stands for its repositories."""
    return "^" + ".*".join(map(re.escape, re.split(r"\*+", name))) + "(/|$)"


def write_reason(workspace: Workspace, text: str) -> Note:
    if not 0 < len(text := text.strip()) <= LONGEST_NOTE:
        raise Invalid(f"Give a reason, of up to {LONGEST_NOTE:,} characters.")
    return Note.write(workspace, text)
