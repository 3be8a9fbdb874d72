"""Reading a commit's change, or a range's, out of git.

Only plumbing is used, and every file is diffed as text, so no setting or `.gitattributes` line can hide or reword it.
"""

import itertools
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from apeportal.errors import Invalid
from evidence.collector import git
from evidence.collector.line_facts import add_line_facts
from evidence.findings.detection import Detection, detect_secrets, mask_secrets, masked
from evidence.formats import changes
from evidence.formats.changes import Change, Cut, File, Hunk, RangeCommit
from evidence.formats.values import sha256, timestamp

DIFF = ("diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--no-relative", "--ignore-submodules=none")
LISTING = ("-z", "--raw", "--no-abbrev")
RENAMES = ("--find-renames", "-l1000")
PATCH = ("--patch", "--text", "--full-index", "--unified=3", "--submodule=short", "--no-color", "--indent-heuristic")
BLOBS = re.compile(rb"index ([0-9a-f]+)\.\.([0-9a-f]+)")
HUNK_HEAD = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)")
ONE_LINE = re.compile(r"[^\n]+")
# One NUL does not make a file binary, as it does for git: a comment that holds one would hide the code around it.
NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1a]")
MOST_CONTROLS = 0.02
LINES_JUDGED = 20
MOST_RUNS = 10_000


class Entry(NamedTuple):
    """One changed path, as git gives it."""

    old_mode: bytes
    mode: bytes
    old_blob: bytes
    blob: bytes
    old_path: bytes
    path: bytes


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _unless_zeros(value: bytes) -> str:
    return value.decode() if value.strip(b"0") else ""


def _entries(listing: bytes) -> Iterator[Entry]:
    fields = iter(listing.split(b"\0")[:-1])
    for head in fields:
        old_mode, mode, old_blob, blob, status = head[1:].split()
        old_path = next(fields) if status.startswith(b"R") else b""
        yield Entry(old_mode, mode, old_blob, blob, old_path, next(fields))


@dataclass
class Section:
    """The diff between two blobs, as far as there is room for it."""

    room: int
    hunks: list[tuple[int, int, list[bytes]]] = field(default_factory=list)
    size: int = 0
    added: int = 0
    removed: int = 0
    is_cut: bool = False
    is_binary: bool = False
    # The number of the next line in the new file, and the runs of added lines that there was no room for.
    number: int = 0
    beyond: list[tuple[int, int]] = field(default_factory=list)

    def add(self, line: bytes) -> None:
        if head := HUNK_HEAD.match(line):
            self.number = int(head[2])
            if not self.is_cut:
                self.hunks.append((int(head[1]), int(head[2]), []))
        elif self.hunks:
            self.added += line.startswith(b"+")
            self.removed += line.startswith(b"-")
            self.is_cut = self.is_cut or self.size + len(line) > self.room
            if not self.is_cut:
                self.size += len(line)
                self.hunks[-1][2].append(line.removesuffix(b"\n"))
            else:
                self._leave_out(line)
            self.number += line.startswith((b"+", b" "))

    def _leave_out(self, line: bytes) -> None:
        if not self.size and self.added + self.removed < LINES_JUDGED:
            self.is_binary = self.is_binary or _is_binary(line[:8000])
        if line.startswith(b"+"):
            # Past the limit, a run also covers the kept lines between the added ones.
            joins = self.beyond and (self.beyond[-1][1] + 1 == self.number or len(self.beyond) >= MOST_RUNS)
            self.beyond.append((self.beyond.pop()[0] if joins else self.number, self.number))

    def finish(self) -> None:
        self.hunks = [hunk for hunk in self.hunks if hunk[2]]
        if self.is_binary or _is_binary(b"".join(line for *_, lines in self.hunks for line in lines)):
            self.is_binary = True
            self.hunks = []
            self.beyond = []
            self.size = self.added = self.removed = 0


def _is_binary(data: bytes) -> bool:
    return b"\0" in data and len(NOT_TEXT.findall(data)) > MOST_CONTROLS * len(data)


def _patch_lines(trees: tuple[str, str]) -> Iterator[bytes]:
    """Streamed, since a diff can be larger than memory."""
    command = [*git.GIT, "-c", "diff.suppressBlankEmpty=false", *DIFF, *RENAMES, *PATCH, *trees]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        yield from process.stdout or ()
    if process.returncode:
        raise Invalid("git could not give the commit's diff.")


def _blob_pairs(file: File) -> list[tuple[str, str]]:
    """Git shows a file that becomes a link, or the reverse, as one deleted and one added."""
    if file.old_mode and file.mode and file.old_mode[:2] != file.mode[:2]:
        return [(file.old_blob, ""), ("", file.blob)]
    return [(file.old_blob, file.blob)] if file.old_blob != file.blob else []


def _add_hunks(files: Sequence[File], trees: tuple[str, str]) -> None:
    """Git gives the sections in the order of its listing."""
    expected = iter([(file, pair) for file in files for pair in _blob_pairs(file)])
    room = {False: changes.LARGEST_DIFF, True: changes.LARGEST_LOCK_DIFF}
    lines = _patch_lines(trees)
    for line in lines:
        if not (blobs := BLOBS.match(line)):
            continue
        file, pair = next(expected, (None, None))
        if file is None:
            continue  # past the last file that is listed
        if pair != (_unless_zeros(blobs[1]), _unless_zeros(blobs[2])):
            raise Invalid("git's diff does not agree with its list of changed files.")
        is_lock = changes.is_lock_file(file.path)
        section = Section(room[is_lock] if is_lock else min(room[is_lock], changes.LARGEST_FILE_DIFF))
        for body_line in itertools.takewhile(lambda line: not line.startswith(b"diff --git "), lines):
            section.add(body_line)
        section.finish()
        room[is_lock] -= section.size
        file.added += section.added
        file.removed += section.removed
        file.added_beyond += section.beyond
        file.hunks += [Hunk(old, new, _text(b"\n".join(kept))) for old, new, kept in section.hunks]
        if section.is_binary or section.is_cut:
            file.cut = Cut.BINARY if section.is_binary else Cut.SIZE


def _file(entry: Entry) -> File:
    return File(
        path=_text(entry.path),
        old_path=_text(entry.old_path),
        old_mode=_unless_zeros(entry.old_mode),
        mode=_unless_zeros(entry.mode),
        old_blob=_unless_zeros(entry.old_blob),
        blob=_unless_zeros(entry.blob),
    )


def _identity(commit: git.Commit) -> tuple[object, ...]:
    """What a rebase leaves as it was."""
    return commit.email, commit.authored_at, commit.message.strip()


def range_base(commit: git.Commit, replaced: Sequence[git.Commit]) -> str | None:
    """The commit that the whole range builds on: empty if it has none, None if that is the commit's first parent."""
    ids = {member.id for member in replaced}
    if commit.id in ids:
        # A branch that has merged its target builds on the newest part of it.
        outside = sorted({parent for member in replaced for parent in member.parents} - ids)
        return git.git("merge-base", commit.id, *outside, may_fail=True) if outside else ""
    # A squash or a merge holds the range in its own diff. A rebase has put a copy of each commit before it.
    originals = [member for member in replaced if len(member.parents) == 1]
    copies = git.first_parents(commit.id, len(originals)) if len(originals) > 1 else []
    if copies and list(map(_identity, reversed(copies))) == list(map(_identity, originals)):
        return next(iter(copies[-1].parents), "")
    return None


def _message(commit: git.Commit) -> str:
    return _text(os.fsencode(commit.message.rstrip()))


def fingerprint_of(base_tree: str, tree: str) -> str:
    return sha256(git.git_bytes(*DIFF, *LISTING, "--no-renames", base_tree, tree))


def change_of(commit: git.Commit, replaced: Sequence[git.Commit] = ()) -> Change:
    """The commit's change or, with the commits of a range, the change of that whole range."""
    # From the object itself: at the edge of a shallow clone, `git log` shows no parents.
    header = git.git_bytes("cat-file", "commit", commit.id).partition(b"\n\n")[0]
    tree, *parents = (found.decode() for found in re.findall(rb"^(?:tree|parent) (\w+)$", header, re.MULTILINE))
    base = range_base(commit, replaced)
    change = Change(commit.id, parents, tree, _message(commit), next(iter(parents), "") if base is None else base)
    change.committed_at = timestamp(commit.committed_at)
    change.commits = [RangeCommit(member.id, _message(member)) for member in replaced[-changes.MOST_COMMITS :]]
    if change.base:
        change.base_tree = git.git("rev-parse", "--verify", f"{change.base}^{{tree}}", may_fail=True)
    else:
        change.base_tree = git.git("hash-object", "-t", "tree", "--stdin")
    if not change.base_tree:
        change.cut = Cut.SHALLOW
        return change
    trees = (change.base_tree, tree)
    listing = git.git_bytes(*DIFF, *LISTING, *RENAMES, *trees)
    entries = list(_entries(listing))
    # With no rename in it, this is the very listing that the fingerprint is taken of.
    change.fingerprint = fingerprint_of(*trees) if any(entry.old_path for entry in entries) else sha256(listing)
    if len(entries) > changes.MOST_FILES:
        change.cut = Cut.FILES
    change.files = [_file(entry) for entry in entries[: changes.MOST_FILES]]
    _add_hunks(change.files, trees)
    add_line_facts(change)
    return change


def _masked_hunk(text: str) -> str:
    """A secret of several lines is masked on each of them, so that every line keeps its number."""
    lines = text.split("\n")
    bare = "\n".join(line[1:] for line in lines)
    secrets = [
        Detection(secret.kind, *part.span())
        for secret in detect_secrets(bare)
        for part in ONE_LINE.finditer(bare, secret.start, secret.end)
    ]
    if not secrets:
        return text
    return "\n".join(line[:1] + shown for line, shown in zip(lines, masked(bare, secrets).split("\n"), strict=True))


def _shortened(message: str) -> str:
    return message if len(message) <= changes.LONGEST_MESSAGE else message[: changes.LONGEST_MESSAGE] + "\n[cut]"


def document_of(change: Change, *, masks: bool) -> bytes:
    """The bytes to upload. Messages are shortened only after masking, since half a secret would not be recognised."""

    def shown(message: str) -> str:
        return _shortened(mask_secrets(message) if masks else message)

    change.message = shown(change.message)
    for commit in change.commits:
        commit.message = shown(commit.message)
    for file in change.files if masks else ():
        for hunk in file.hunks:
            hunk.text = _masked_hunk(hunk.text)
    return changes.write_change(change)
