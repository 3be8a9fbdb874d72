"""Divides an event into blocks of text, which together have all that it says.

Budget helpers import this, so it must stay free of Django.
"""

import difflib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from evidence.formats.logs import calls
from evidence.formats.logs.events import Event, EventKind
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
    if all(side[-1] == "" for side in (old, new) if side):  # a last line feed starts no line
        old, new = old[:-1], new[:-1]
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
