"""What is left of a session's writes: a line that was put back, or only moved, is no change.

The balance is struck at each commit and at the end, since a commit keeps what a later edit takes out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from apeportal.core.memo import remembered
from evidence.findings.paths import TESTS, file_name, relative_path
from evidence.findings.tool_calls import ToolCall
from evidence.findings.writes import Write, WriteKind
from evidence.formats.values import mapping, text

LINE_NUMBER = re.compile(r"^ {0,9}\d{1,7}(?:\t|→|\|)", re.MULTILINE)
RESTORING = re.compile(r"git (?:checkout|restore) (?!.*--staged)")


@dataclass(eq=False, slots=True)
class File:
    # Its last name, from the workspace.
    path: str
    # The agent made it, as far as the log shows.
    is_own: bool
    # For each stripped line, how many more it has than it began with.
    balance: Counter[str] = field(default_factory=Counter)
    # The call that last showed it, until it is written.
    reading: ToolCall | None = None
    is_deleted: bool = False
    # Some line of it differed when a balance was struck.
    has_changed: bool = False


@dataclass(eq=False, slots=True)
class Change:
    """One write, with the old text filled in where the log shows it, and the lines of it that lasted."""

    call: ToolCall
    write: Write
    file: File
    added: list[str]
    removed: list[str]
    # The call that showed the old text.
    shown_at: int | None = None

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def event(self) -> int:
        return self.write.event

    def _facts(self) -> tuple[object, ...]:
        file = self.file
        fate = (file.path, file.is_own, file.is_deleted, file.has_changed)
        return self.call, self.write, self.added, self.removed, self.shown_at, fate

    def __eq__(self, other: object) -> bool:
        """Two snapshots' changes are equal if no rule could tell them apart."""
        return isinstance(other, Change) and self._facts() == other._facts()

    def __hash__(self) -> int:
        return hash(self.write)


@remembered
def without_line_numbers(shown: str) -> str:
    return LINE_NUMBER.sub("", shown)


class _Ledger:
    def __init__(self) -> None:
        self.files: dict[str, File] = {}
        self.changes: list[Change] = []
        self.overall: Counter[str] = Counter()
        self.unstruck: set[tuple[File, str]] = set()
        self.gained: set[tuple[File, str]] = set()
        self.lost: set[tuple[File, str]] = set()

    def _count(self, file: File, lines: Iterable[str], sign: int) -> None:
        for line in lines:
            file.balance[line] += sign
            self.overall[line] += sign
            self.unstruck.add((file, line))

    def _undo(self, file: File, *, added_only: bool = False) -> None:
        for line, count in file.balance.items():
            if count > 0 or not added_only:
                self.overall[line] -= count
        file.balance = Counter({line: count for line, count in file.balance.items() if count < 0 and added_only})

    def strike(self) -> None:
        for file, line in self.unstruck:
            file.has_changed = file.has_changed or file.balance[line] != 0
            if file.balance[line] > 0 and self.overall[line] > 0:
                self.gained.add((file, line))
            elif file.balance[line] < 0 and self.overall[line] < 0 and not file.is_own:
                self.lost.add((file, line))
        self.unstruck.clear()

    def _file(self, call: ToolCall, path: str, *, is_own: bool = False) -> File:
        if path not in self.files:
            self.files[path] = File(relative_path(path, call.workspace), is_own)
        return self.files[path]

    def read(self, call: ToolCall) -> None:
        for path in call.read if call.result and not call.result.is_error else ():
            if path not in self.files or not self.files[path].balance:
                self._file(call, path).reading = call if len(call.read) == 1 else None

    def _old_text(self, call: ToolCall, file: File) -> str:
        recorded = mapping(mapping(call.result and call.result.source).get("toolUseResult")).get("originalFile")
        if recorded or not file.reading:
            return text(recorded) if len(call.writes) == 1 else ""
        return without_line_numbers(file.reading.output)

    def write(self, call: ToolCall, write: Write) -> None:
        if write.kind == WriteKind.MOVE and write.path not in self.files:
            self._file(call, write.origin).path = relative_path(write.path, call.workspace)
            self.files[write.path] = self.files.pop(write.origin)
        makes = write.kind in (WriteKind.WRITE, WriteKind.TOUCH) or (write.kind == WriteKind.EDIT and not write.old)
        file = self._file(call, write.path, is_own=makes and "has been updated" not in call.output[:300])
        shown_at = file.reading.position if file.reading else None
        if write.kind in (WriteKind.WRITE, WriteKind.DELETE):
            if not file.is_own and not write.old:
                write = write._replace(old=self._old_text(call, file))
            if not write.old or not file.balance or file.is_own:
                self._undo(file, added_only=True)
        elif write.origin in self.files and self.files[write.origin].is_own and write.origin.startswith(write.path):
            self._undo(file)  # a backup is put back
        if write.kind != WriteKind.TOUCH:
            file.reading = None
        file.is_deleted = write.kind == WriteKind.DELETE
        change = Change(call, write, file, write.added, write.removed, shown_at)
        self._count(file, change.added, 1)
        self._count(file, change.removed, -1)
        self.changes.append(change)

    def note_folders(self, call: ToolCall) -> None:
        for step in call.steps:
            for folder in step.operands if step.program == "mkdir" else ():
                if not TESTS.fullmatch(file_name(folder.rstrip("/"))):  # `mkdir -p tests` makes nothing new
                    self._file(call, call.path(folder, step), is_own=True)

    def follow_git(self, call: ToolCall) -> None:
        for step in call.steps:
            if step.program != "git":
                continue
            if "commit" in step.arguments[:5]:
                self.strike()
            elif RESTORING.match(step.line[:2000]):
                for path in step.operands[1:]:
                    if file := self.files.get(call.path(path, step)):
                        self._undo(file)
                        file.is_deleted = False


def net_changes(calls: Sequence[ToolCall]) -> list[Change]:
    """A `Change` for each write that was carried out, in order."""
    ledger = _Ledger()
    for call in calls:
        ledger.note_folders(call)
        if not call.writes:
            ledger.read(call)
        for write in call.writes:
            if not write.failed:
                ledger.write(call, write)
        ledger.follow_git(call)
    ledger.strike()
    for change in ledger.changes:
        change.added = [line for line in change.added if (change.file, line) in ledger.gained]
        change.removed = [line for line in change.removed if (change.file, line) in ledger.lost]
    return ledger.changes
