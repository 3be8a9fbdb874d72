"""Reading what people type into holds, rules and requests."""

import re
from collections.abc import Iterable

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import is_digest, read_digest
from evidence.records.models import Note

LONGEST_NOTE = 5000
MOST_NAMED = 10_000
LONGEST_NAME = 300


def words(text: str) -> list[str]:
    """Splits a pasted list, whatever separates it."""
    return re.findall(r"[^\s,;\"'\ufeff]+", text)


def read_digests(given: Iterable[str], what: str, algorithm: str = "") -> list[str]:
    """Checks a list of digests, and returns each once. `what` names them in errors."""
    digests = list(dict.fromkeys(map(read_digest, given)))
    if len(digests) > MOST_NAMED:
        raise Invalid(f"Name up to {MOST_NAMED:,} {what}s at a time.")
    for number, digest in enumerate(digests, 1):
        if not is_digest(digest, algorithm):
            raise Invalid(
                f"Entry {number} of the {what}s is not a full {algorithm or 'hex'} digest. Give digests only."
            )
    return digests


def read_reason(text: str) -> str:
    """Checks a reason or a legal ground, and returns it without the space around it."""
    text = text.strip()
    if not 0 < len(text) <= LONGEST_NOTE:
        raise Invalid(f"Give a reason, of up to {LONGEST_NOTE:,} characters.")
    return text


def write_reason(workspace: Workspace, text: str) -> Note:
    return Note.write(workspace, read_reason(text))
