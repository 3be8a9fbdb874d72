"""A commit's change as `attest` uploads it: message, parents and diff, in one JSON document.

Its text may be masked or cut. Its object ids and its fingerprint never are.
"""

import posixpath
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

import msgspec

from apeportal.errors import Invalid

CHANGE_TYPE = "urn:apeportal:change:v1"
# Its `Log.format`.
CHANGE_FORMAT = "change"

# Bytes of diff. Lock files have their own allowance, so that they and the code never crowd each other out.
LARGEST_FILE_DIFF = 2**20
LARGEST_DIFF = 8 * 2**20
LARGEST_LOCK_DIFF = 16 * 2**20
MOST_FILES = 10_000
MOST_COMMITS = 1000
LONGEST_MESSAGE = 20_000
LONGEST_TITLE = 200

SUBMODULE = "160000"
LOCK_NAMES = ("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "go.sum", "go.work.sum", "package.resolved")
LOCK_ENDINGS = (".lock", ".lockb", ".lockfile", ".lock.json", ".lock.hcl")

UNSTYLED = str.maketrans("'", '"', " \t\r\f\v\xa0\ufeff,;")

LineNumber = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Cut(StrEnum):
    """Why a part is missing."""

    BINARY = "binary"
    SIZE = "size"
    FILES = "files"
    SHALLOW = "shallow"


CUT_NOTES = {
    Cut.BINARY: "Binary file, not shown.",
    Cut.SIZE: f"Cut: a diff holds {LARGEST_FILE_DIFF >> 20} MB for one file and {LARGEST_DIFF >> 20} MB in all, "
    f"and {LARGEST_LOCK_DIFF >> 20} MB more for lock files.",
    Cut.FILES: f"Cut: only the first {MOST_FILES:,} files are listed.",
    Cut.SHALLOW: "No diff: the clone in which this was attested was shallow, and lacked the parent commit.",
}


def is_lock_file(path: str) -> bool:
    name = posixpath.basename(path).lower()
    return name in LOCK_NAMES or name.endswith(LOCK_ENDINGS) or (name.startswith("pylock.") and name.endswith(".toml"))


def title_of(text: str) -> str:
    """The first line that says something, shortened."""
    line = text.lstrip().partition("\n")[0].strip()
    return line if len(line) <= LONGEST_TITLE else line[: LONGEST_TITLE - 1] + "…"


def key_of(line: str) -> str:
    """What is left of a line in any formatter's style."""
    return line.translate(UNSTYLED)


def says_something(key: str) -> bool:
    """False for blank lines and lone brackets."""
    return any(map(str.isalnum, key))


class Line(NamedTuple):
    """One line of a diff. A number counts from 1, and is 0 on the side that lacks the line."""

    mark: str  # "+", "-", " ", or a backslash for git's remark that the line above has no line end
    old: int
    new: int
    text: str


class Hunk(msgspec.Struct):
    old_start: LineNumber
    new_start: LineNumber
    # As in a unified diff: each line with its mark, joined by line feeds.
    text: str

    def lines(self) -> Iterator[Line]:
        old, new = self.old_start, self.new_start
        for line in self.text.split("\n"):
            mark = line[:1] or " "
            in_old, in_new = mark in " -", mark in " +"
            yield Line(mark, old if in_old else 0, new if in_new else 0, line[1:])
            old += in_old
            new += in_new


class Claim(msgspec.Struct, omit_defaults=True):
    """Who wrote some lines, according to a git-ai note. Anyone who can push can write one."""

    start: LineNumber
    end: LineNumber
    by: Literal["agent", "person"]
    tool: str = ""
    model: str = ""


class File(msgspec.Struct, omit_defaults=True):
    """A changed path. Mode and blob are empty on the side where it does not exist."""

    path: str
    # Set if it was renamed.
    old_path: str = ""
    old_mode: str = ""
    mode: str = ""
    old_blob: str = ""
    blob: str = ""
    # How many lines, counting any that were cut.
    added: LineNumber = 0
    removed: LineNumber = 0
    hunks: list[Hunk] = []
    cut: Cut | None = None
    # The first and last number of each run of added lines that was cut.
    added_beyond: list[tuple[LineNumber, LineNumber]] = []
    # The added lines that also stand elsewhere in the file, unchanged.
    repeats: list[LineNumber] = []
    claims: list[Claim] = []

    def lines(self) -> Iterator[Line]:
        for hunk in self.hunks:
            yield from hunk.lines()

    def added_lines(self) -> Iterator[Line]:
        return (line for line in self.lines() if line.mark == "+")

    def removed_lines(self) -> Iterator[Line]:
        return (line for line in self.lines() if line.mark == "-")

    @property
    def status(self) -> str:
        if not self.old_mode:
            return "added"
        if not self.mode:
            return "deleted"
        return "renamed" if self.old_path else "changed"


class RangeCommit(msgspec.Struct):
    id: str
    message: str


class Change(msgspec.Struct, omit_defaults=True, tag_field="_type", tag=CHANGE_TYPE):
    """What differs between `base` and `commit`."""

    commit: str
    parents: list[str]
    tree: str
    message: str
    # The first parent or, for a range, the commit that the whole range builds on. Empty for a first commit.
    base: str = ""
    base_tree: str = ""
    # The sha256 of every changed path with its modes and blobs, before and after. Empty in a shallow clone.
    fingerprint: str = ""
    # The range's commits, oldest first.
    commits: list[RangeCommit] = []
    cut: Cut | None = None
    files: list[File] = []
    # Without it, the change and the packages that it locks are dated by their arrival.
    committed_at: str = ""

    @property
    def title(self) -> str:
        return title_of(self.message)

    @property
    def is_whole(self) -> bool:
        """Whether it holds every changed line of text."""
        return not self.cut and all(file.cut != Cut.SIZE for file in self.files)

    @property
    def is_against_parent(self) -> bool:
        return self.base == next(iter(self.parents), "")


def write_change(change: Change) -> bytes:
    return msgspec.json.encode(change) + b"\n"


def read_change(data: bytes) -> Change:
    try:
        return msgspec.json.decode(data, type=Change)
    except (ValueError, RecursionError):
        raise Invalid("The file that is cited as the change is not one.") from None  # the error could quote it
