"""Reading what people type into holds, rules and requests."""

import argparse
import re
from collections.abc import Iterable
from datetime import date

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import is_digest, read_digest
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


def write_reason(workspace: Workspace, text: str) -> Note:
    if not 0 < len(text := text.strip()) <= LONGEST_NOTE:
        raise Invalid(f"Give a reason, of up to {LONGEST_NOTE:,} characters.")
    return Note.write(workspace, text)
