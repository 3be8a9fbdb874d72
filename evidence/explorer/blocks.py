"""Divides an event into blocks of text, which together have all that it says, and shows a block as HTML."""

import bisect
import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from apeportal.web.templatetags.portal import visible
from evidence.findings.detection import Detection, detect_secrets
from evidence.formats.logs import calls
from evidence.formats.logs.events import Event, EventKind
from evidence.formats.matching import spans
from evidence.formats.values import Json, as_text, mapping

# A hyphen would run into the dashes of a PEM header, and hide a removed key from detection.
ADDED = "+"
REMOVED = "−"
KEPT = " "
MOST_LINES_COMPARED = 1000
LONGEST_NAME = 60
LONGEST_SUMMARY = 160
LONGEST_INLINE = 400
SUMMARY_KEYS = ("description", "pattern", "query", "url", "subject", *calls.PATH_KEYS)
# Codex starts each command's output with some lines about it.
PREAMBLE = re.compile(r"((?:(?:Chunk ID|Wall time|Process|Original token count|Exit code).*\n){1,6})Output:\n?")
JSON_START = re.compile(r'(?:\[\s*)?\{\s*"')
ZEROS = re.compile("\x00{8,}")
EDIT_KEYS = (*calls.OLD_KEYS, *calls.NEW_KEYS, *calls.CONTENT_KEYS)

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


class Block(NamedTuple):
    style: str  # prose, command, changes, arguments, output or json
    text: str
    title: str = ""
    folded: bool = False


def written_out(value: Any) -> str:
    """The value as text. One that was only just shallow enough to parse can be too deep to write from a template."""
    try:
        return as_text(value)
    except RecursionError:
        return "⟨This value is nested too deeply to show. Download the log to read it.⟩"


def diff_of(edit: calls.Edit) -> str:
    """Every line of both sides, each marked as added, removed or kept."""
    old, new = (side.split("\n") if side else [] for side in (edit.old, edit.new))
    comparable = max(len(old), len(new)) <= MOST_LINES_COMPARED
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes() if comparable else [("", 0, len(old), 0, len(new))]
    lines = []
    for step, old_start, old_end, new_start, new_end in steps:
        if step != "equal":
            lines += [f"{REMOVED} {line}" for line in old[old_start:old_end]]
        lines += [f"{KEPT if step == 'equal' else ADDED} {line}" for line in new[new_start:new_end]]
    return "\n".join(lines)


def _summary_key(arguments: Json) -> str:
    for key in SUMMARY_KEYS:
        value = arguments.get(key)
        if isinstance(value, str) and len(value) < LONGEST_SUMMARY:
            return key
    return ""


def summary_of(call: Event) -> str:
    """The argument that best says what a call is for."""
    arguments = mapping(call.data)
    return arguments.get(_summary_key(arguments), "")


def _arguments(arguments: Json) -> Iterator[Block]:
    short = {}
    for name, value in arguments.items():
        if isinstance(value, str) and (len(value) > LONGEST_INLINE or "\n" in value):
            yield Block("output", value, name)
        elif isinstance(value, dict | list) and value:
            yield Block("json", written_out(value), name, folded=True)
        else:
            short[name] = written_out(value) or ("null" if value is None else '""')
    if short:
        yield Block("arguments", "   ".join(f"{name}: {value}" for name, value in short.items()))


def _call_blocks(call: Event) -> Iterator[Block]:
    arguments = mapping(call.data)
    command = calls.command_of(call)
    edits = calls.edits_of(call)
    summary = summary_of(call)
    rest = {name: value for name, value in arguments.items() if name != _summary_key(arguments)}
    if command:
        yield Block("command", command)
        rest = {name: value for name, value in rest.items() if name not in calls.COMMAND_KEYS or value != command}
    for before, edit in zip([None, *edits], edits, strict=False):
        named = edit.path == (before.path if before else summary)
        yield Block("changes", diff_of(edit), "" if named else edit.path)
    if not arguments and call.data and not command:
        yield Block("output", written_out(call.data), "as written" if edits else "", folded=bool(edits))
    sides = [edit.old for edit in edits] + [edit.new for edit in edits]
    rest = {name: value for name, value in rest.items() if name not in EDIT_KEYS or value not in sides}
    for block in _arguments(rest):
        yield block._replace(folded=True) if edits and calls.PATCH_START in block.text else block


def _result_blocks(result: Event) -> Iterator[Block]:
    output = result.text
    if preamble := PREAMBLE.match(output):
        yield Block("arguments", preamble[1].strip().replace("\n", "   "))
        output = output[preamble.end() :]
    if len(output) > LONGEST_INLINE and JSON_START.match(output) and not result.is_error:
        yield Block("output", output, "result, as JSON", folded=True)
    elif output:
        yield Block("output", output)


def blocks_of(event: Event) -> list[Block]:
    blocks = [
        Block("output", name, "full name", True) for name in (event.tool, event.label) if len(name) > LONGEST_NAME
    ]
    if event.kind == EventKind.CALL and not event.reported:
        return [*blocks, *_call_blocks(event)]
    if event.kind == EventKind.UNREADABLE:
        return [Block("output", ZEROS.sub(lambda run: f"⟨{len(run[0]):,} zero bytes⟩", event.text))]
    if event.kind == EventKind.RESULT:
        blocks += _result_blocks(event)
    elif event.text:
        blocks.append(Block("prose", event.text.strip("\n")))
    if event.reported:
        blocks += _arguments(mapping(mapping(event.data).get("attributes")))
    elif event.data is not None and not event.text:
        blocks.append(Block("json", written_out(event.data), "record", folded=True))
    return blocks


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
        return detect_secrets(self.block.text)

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

    def _masked(self, start: int, end: int) -> str:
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
            return self._masked(start, end)
        text = self.block.text
        return "".join(
            '<span class="line {}">{}</span>'.format(
                LINE_CLASSES.get(text[text.rfind("\n", 0, line.start()) + 1], "kept"), self._masked(*line.span())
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
