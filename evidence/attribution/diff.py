"""A change's diff, ready for its template: each file's lines in runs of one origin."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from django.urls import reverse
from django.utils.safestring import SafeString, mark_safe

from evidence.attribution.remains import Origin
from evidence.attribution.selectors import Authorship
from evidence.attribution.tracing import Range
from evidence.explorer.block_text import BlockText
from evidence.explorer.blocks import Block
from evidence.formats.changes import CUT_NOTES, File, Line, is_lock_file
from evidence.formats.logs.change import diff_text, first_diff_event
from evidence.formats.values import Json

# Lines that a page opens with, and that each further request adds.
LINES_AT_FIRST = 2500
LINES_AT_ONCE = 2500
LINE_KINDS = {"+": "added", "-": "removed", " ": "kept"}
SIGNS = {"+": "+", "-": "−"}
MODES = {"100644": "file", "100755": "executable", "120000": "link", "160000": "submodule"}


class Run(NamedTuple):
    """Consecutive lines that were all kept or removed, or all added by one event, or by nobody known."""

    html: SafeString
    is_added: bool
    starts_hunk: bool
    log: str
    event: int | None
    # What a git-ai note says of lines that are not traced.
    claim: str


def _line_html(line: Line, text: str) -> str:
    """Built by hand, since a template takes ten times as long. `text` is HTML."""
    return (
        f'<div class="{LINE_KINDS.get(line.mark, "remark")}"><span>{line.old or ""}</span><span>{line.new or ""}</span>'
        f"<span>{SIGNS.get(line.mark, '')}</span><code>{text}</code></div>"
    )


@dataclass
class FileDiff:
    """One file's lines from `start`, which is a position among all the lines of its hunks."""

    found: Authorship
    number: int
    file: File
    ranges: list[Range]
    start: int = 0
    is_open: bool = True

    @cached_property
    def length(self) -> int:
        return sum(hunk.text.count("\n") + 1 for hunk in self.file.hunks)

    @property
    def stop(self) -> int:
        return min(self.start + LINES_AT_ONCE, self.length)

    @property
    def remaining(self) -> int:
        return self.length - self.stop

    @property
    def address(self) -> str:
        change = self.found.cited.log.digest if self.found.cited else ""
        return f"{reverse('change-lines', args=[self.found.subject.value])}?change={change}&file={self.number}"

    @property
    def cut_note(self) -> str:
        return CUT_NOTES[self.file.cut] if self.file.cut else ""

    @property
    def mode_note(self) -> str:
        old, new = (MODES.get(mode, mode) for mode in (self.file.old_mode, self.file.mode))
        if old and new and old != new:
            return f"{old} → {new}"
        return "" if (new or old) == "file" else new or old

    @property
    def unknown(self) -> int:
        return sum(end - start + 1 for start, end, origin in self.ranges if not origin)

    def _origin(self, line: Line) -> Origin | None:
        index = bisect.bisect(self.ranges, line.new, key=lambda one: one.start) - 1
        return self.ranges[index].origin if line.mark == "+" and index >= 0 else None

    @cached_property
    def _claims(self) -> list[tuple[int, int, str]]:
        return sorted((claim.start, claim.end, claim.tool or claim.by) for claim in self.file.claims)

    def _claim(self, line: Line) -> str:
        index = bisect.bisect(self._claims, line.new, key=lambda claim: claim[0]) - 1
        return self._claims[index][2] if index >= 0 and line.new <= self._claims[index][1] else ""

    def _lines(self) -> Iterator[tuple[tuple[int, bool, Origin | None, str], bool, str]]:
        """Each line's HTML, with what its run has in common and whether it starts a hunk.

        The text is that of the change's own timeline, so that a secret is hidden, and revealed, as it is there.
        """
        if not self.found.change or not self.found.cited:
            return
        event = first_diff_event(self.found.change) + self.number
        address = f"{reverse('timeline-text', args=[self.found.cited.log.digest])}?event={event}&block=0"
        text, offset = diff_text(self.file)
        block = BlockText(Block("prose", text), address)
        # A carriage return shows only where lines differ in it.
        is_crlf = all(line.text.endswith("\r") for line in self.file.lines() if line.mark in LINE_KINDS)
        lines = (
            (number, index, line)
            for number, hunk in enumerate(self.file.hunks)
            for index, line in enumerate(hunk.lines())
        )
        for position, (hunk, index, line) in enumerate(itertools.islice(lines, self.stop)):
            start = offset + 2
            offset = start + len(line.text) + 1
            if position >= self.start:
                origin = self._origin(line)
                claim = self._claim(line) if line.mark == "+" and not origin else ""
                shown = block.masked(start, start + len(line.text.removesuffix("\r") if is_crlf else line.text))
                yield (hunk, line.mark == "+", origin, claim), position > 0 and not index, _line_html(line, shown)

    def runs(self) -> Iterator[Run]:
        for (_, is_added, origin, claim), group in itertools.groupby(self._lines(), key=lambda line: line[0]):
            lines = list(group)
            log = self.found.logs[origin.log].digest if origin else ""
            html = mark_safe("".join(html for *_, html in lines))
            yield Run(html, is_added, lines[0][1], log, origin.event if origin else None, claim)


def file_diffs(found: Authorship) -> list[FileDiff]:
    """Lock files, and those for which the page has no room left, are folded and load when they are opened."""
    diffs = []
    room = LINES_AT_FIRST
    for number, (file, ranges) in enumerate(found.files):
        diffs.append(diff := FileDiff(found, number, file, ranges))
        diff.is_open = not is_lock_file(file.path) and diff.stop <= room
        room -= diff.stop if diff.is_open else 0
    return diffs


def lines_by_event(found: Authorship) -> Json:
    """For the page's script: by log, the snapshot that holds it, and its traced lines by event and file."""
    counts: dict[str, dict[int, dict[int, int]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(int)))
    for number, (_, ranges) in enumerate(found.files):
        for start, end, origin in ranges:
            if origin:
                counts[found.logs[origin.log].digest][origin.event][number] += end - start + 1
    return {
        shorter.digest: {"heldIn": log.digest, "events": counts[log.digest]} for shorter, log in found.held_in.items()
    }
