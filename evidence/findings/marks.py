"""Keyed hashes that stand for log text in the database, which then lets nobody test a guess at that text."""

import hashlib
import re
from collections.abc import Iterable

import msgspec

from evidence.findings.catalogue import EXPOSED_CREDENTIALS, Finding
from evidence.findings.detection import MASK, mask_secrets

WORD = re.compile(r"\w+")
# A finding with more lines is about any change to its file, and one with more files counts for any change.
MOST_LINES = 20
MOST_FILES = 50
MOST_WORDS = 16
LONGEST_LINE = 2000


def mark(key: bytes, text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), key=key, digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def steps_of(path: str) -> list[str]:
    return [step for step in path.replace("\\", "/").casefold().split("/") if step not in ("", ".")]


class MarkedFile(msgspec.Struct):
    """A `Content`, as marks: the last step of its path, and the words of each line."""

    name: int
    added: list[list[int]] = []
    removed: list[list[int]] = []
    # Any change to the file holds it, whatever its lines.
    by_name: bool = True


class MarkedContent(msgspec.Struct):
    # The mark of no text. Under another root secret it differs, and the other marks then say nothing.
    key: int
    files: list[MarkedFile]


def _words(line: str) -> list[str]:
    """Without its secrets, which a log and a diff may mask differently or not at all."""
    return WORD.findall(mask_secrets(line[:LONGEST_LINE]).replace(MASK, " "))


def _marked_lines(key: bytes, lines: Iterable[str]) -> list[list[int]]:
    words = (list(dict.fromkeys(_words(line)))[:MOST_WORDS] for line in lines)
    return [sorted(mark(key, word) for word in line) for line in words if line]


def marked_content(key: bytes, finding: Finding) -> MarkedContent | None:
    """None if no diff could show that the content is absent."""
    if not 0 < len(finding.content) <= MOST_FILES:
        return None
    files = []
    for content in finding.content:
        steps = steps_of(content.path)
        if not steps or steps[-1] == ".." or re.search(r"[*?\[{$~`]", steps[-1]):
            return None
        file = MarkedFile(mark(key, steps[-1]))
        if len(content.added) + len(content.removed) <= MOST_LINES:
            file.added = _marked_lines(key, content.added)
            file.removed = _marked_lines(key, content.removed)
            # What matters in such a line is the secret, which is left out.
            file.by_name = finding.rule == EXPOSED_CREDENTIALS.name or not (file.added or file.removed)
        files.append(file)
    return MarkedContent(mark(key, ""), files)
