"""Whether a change holds the content that a finding is about. In doubt, it does.

Lines are compared by their words, so that a formatter or a small edit hides nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

import msgspec

from evidence.findings.marks import WORD, MarkedContent, MarkedFile, mark, steps_of
from evidence.formats.changes import File, Line, is_lock_file, read_change
from evidence.formats.values import canonical, sha256

# Fewer words than this turn up in other files by chance.
FEWEST_MOVED_WORDS = 3


class FileState(msgspec.Struct, frozen=True, order=True):
    """Digests of one file before and after a change, and of its hunks without their line numbers."""

    start: str
    result: str
    lines: str

    def is_settled_by(self, seen: "FileState") -> bool:
        """Whether this ends at the file that was seen, only builds on it, or makes the same edit to another version.

        On one version, equal hunks with another result are the same lines in another place.
        """
        return seen.result in (self.result, self.start) or (self.lines == seen.lines and self.start != seen.start)


# Stands for whichever files a diff leaves out, where it is absent or does not list them all.
UNKNOWN_FILES = FileState(*[sha256(b"")] * 3)


class _ChangedFile:
    def __init__(self, file: File, key: bytes) -> None:
        self.file = file
        self.key = key

    def _words(self, lines: Iterable[Line]) -> set[int]:
        return {mark(self.key, word) for word in {word for line in lines for word in WORD.findall(line.text)}}

    @cached_property
    def added(self) -> set[int]:
        return self._words(self.file.added_lines())

    @cached_property
    def removed(self) -> set[int]:
        return self._words(self.file.removed_lines())

    @cached_property
    def state(self) -> FileState:
        file = self.file
        start = sha256(canonical([file.old_path or file.path, file.old_mode, file.old_blob]))
        result = sha256(canonical([file.path, file.mode, file.blob]))
        if file.cut or not file.hunks:
            return FileState(start, result, result)
        hunks = [hunk.text for hunk in file.hunks]
        return FileState(start, result, sha256(canonical([file.old_path, file.path, file.mode, hunks])))

    def holds(self, wanted: MarkedFile) -> bool:
        """Whether it adds or removes at least half the words of one of the lines."""
        if wanted.by_name or self.file.cut:
            return True
        sides = ((wanted.added, self.added), (wanted.removed, self.removed))
        return any(2 * len(words.intersection(line)) >= len(line) for lines, words in sides for line in lines)


def _holders(wanted: MarkedFile, named: list[_ChangedFile], files: list[_ChangedFile]) -> list[_ChangedFile]:
    """The files of that name that hold it or, failing those, any that it was moved to."""
    if holding := [file for file in named if file.holds(wanted)]:
        return holding
    words = {word for line in wanted.added for word in line}
    if len(words) < FEWEST_MOVED_WORDS:
        return []
    return [file for file in files if not is_lock_file(file.file.path) and words <= file.added]


def held_content(
    data: bytes, key: bytes, contents: Mapping[str, MarkedContent]
) -> tuple[str, dict[str, list[FileState]]]:
    """The change's commit and, for each of the named contents that it holds, the files that do. It runs in a budget."""
    change = read_change(data)
    files = [_ChangedFile(file, key) for file in change.files]
    by_step = defaultdict(list)
    for file in files:
        for step in {*steps_of(file.file.path), *steps_of(file.file.old_path)}:
            by_step[mark(key, step)].append(file)
    is_whole = change.is_whole
    held = {}
    for name, content in contents.items():
        holders = {file.state for wanted in content.files for file in _holders(wanted, by_step[wanted.name], files)}
        if change.cut or content.key != mark(key, ""):
            holders.add(UNKNOWN_FILES)
        if holders or not is_whole:
            held[name] = sorted(holders)
    return change.commit, held
