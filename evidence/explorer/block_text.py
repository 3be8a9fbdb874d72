"""Shows a block of an event's text as HTML."""

import bisect
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from apeportal.web.templatetags.portal import visible
from evidence.explorer.blocks import ADDED, REMOVED, Block
from evidence.findings.detection import Detection
from evidence.findings.scanner import scan_for_secrets
from evidence.formats.matching import spans

# The characters and lines that are shown at first.
OPENING = {"prose": (4000, 30), "command": (3000, 24), "changes": (4000, 30), "output": (900, 7)}
OTHER_OPENING = (2000, 40)
BRIEF_OPENING = (400, 3)
# And those that each click adds.
PIECE = (100_000, 2000)
BEFORE_MATCH = 200
LINE = re.compile(r"[^\n]*\n|[^\n]+")
LINE_CLASSES = {ADDED: "added", REMOVED: "removed"}
REDACTION = re.compile(r"\[redacted(?::\w+)?\]", re.IGNORECASE)


Stretch = TypeVar("Stretch", tuple[int, int], Detection)


def _between(stretches: list[Stretch], start: int, end: int) -> list[Stretch]:
    """Those that overlap this part of the text. Each ends with its own start and end."""
    first = bisect.bisect_right(stretches, start, key=lambda stretch: stretch[-1])
    return stretches[first : bisect.bisect_left(stretches, end, key=lambda stretch: stretch[-2])] if start < end else []


@dataclass
class BlockText:
    """A block as HTML, a piece at a time, with its secrets masked and the search term marked."""

    block: Block
    address: str  # where more of this block is, with a query string to add to
    term: str = ""
    brief: bool = False

    @cached_property
    def secrets(self) -> list[Detection]:
        return scan_for_secrets(self.block.text)

    @cached_property
    def matches(self) -> list[tuple[int, int]]:
        return spans(self.block.text, self.term)

    def _end(self, start: int, stop: int, size: tuple[int, int]) -> int:
        """Where a piece of this size ends: at a line's end if it can, and never just short of `stop`."""
        text = self.block.text
        characters, lines = size
        taken = text[start : min(start + characters, stop)].split("\n", lines)
        end = start + (len(taken[0]) if len(taken) == 1 else sum(len(line) + 1 for line in taken[:-1]))
        is_nearly_all = stop - start <= characters * 1.2 and text.count("\n", start, stop) <= lines + 2
        return stop if is_nearly_all else end

    def _plain(self, start: int, end: int) -> str:
        pieces = []
        for first, last in _between(self.matches, start, end):
            first = max(first, start)
            last = min(last, end)
            pieces += [
                visible(self.block.text[start:first]),
                f"<mark>{visible(self.block.text[first:last])}</mark>",
            ]
            start = last
        pieces.append(visible(self.block.text[start:end]))
        return REDACTION.sub(r'<span class="redaction">\g<0></span>', "".join(pieces))

    def masked(self, start: int, end: int) -> str:
        """This part of the text as HTML, with a button in place of each secret."""
        pieces = []
        for kind, first, last in _between(self.secrets, start, end):
            pieces.append(self._plain(start, max(first, start)))
            if first >= start:
                button = format_html(
                    '<button type="button" class="secret" hx-post="{}&amp;secret={}" hx-target="this"'
                    ' hx-swap="outerHTML" title="Revealing it is recorded in the audit trail">{} hidden</button>',
                    self.address,
                    first,
                    kind,
                )
                pieces.append(button)
            start = min(last, end)
        return "".join([*pieces, self._plain(start, end)])

    def _html(self, start: int, end: int) -> str:
        if self.block.style != "changes":
            return self.masked(start, end)
        text = self.block.text
        return "".join(
            '<span class="line {}">{}</span>'.format(
                LINE_CLASSES.get(text[text.rfind("\n", 0, line.start()) + 1], "kept"), self.masked(*line.span())
            )
            for line in LINE.finditer(text, start, end)
        )

    def _gap(self, start: int, stop: int) -> str:
        """A button that loads this part of the text."""
        if start >= stop:
            return ""
        lines = self.block.text.count("\n", start, stop - 1) + 1
        amount = f"{lines:,} more lines" if lines > 1 else f"{stop - start:,} more characters"
        if hidden := len(_between(self.matches, start, stop)):
            amount += f", with {hidden:,} match{'es' if hidden > 1 else ''}"
        return format_html(
            '<button type="button" class="more" hx-post="{}&amp;start={}&amp;stop={}" hx-target="this"'
            ' hx-swap="outerHTML">Show {}</button>',
            self.address,
            start,
            stop,
            amount,
        )

    def piece(self, start: int, stop: int, size: tuple[int, int] = PIECE) -> SafeString:
        stop = min(stop, len(self.block.text))
        end = self._end(start, stop, size)
        return mark_safe(self._html(start, end) + self._gap(end, stop))

    def opening(self) -> SafeString:
        """Its start or, in a search, the place of its first match."""
        text = self.block.text
        start = 0
        size = BRIEF_OPENING if self.brief else OPENING.get(self.block.style, OTHER_OPENING)
        if self.matches:
            first, last = self.matches[0]
            if last > self._end(0, len(text), size):
                start = max(text.rfind("\n", 0, first) + 1, first - BEFORE_MATCH)
        return mark_safe(self._gap(0, start) + self.piece(start, len(text), size))
