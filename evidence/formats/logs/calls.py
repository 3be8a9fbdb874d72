"""What a tool call does, whichever harness spelled it."""

import functools
import json
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from evidence.formats.logs.events import Event, EventKind
from evidence.formats.shell import steps_of
from evidence.formats.values import Json, first_of, items, mapping, mappings, text

COMMAND_KEYS = ("command", "cmd", "commands", "commandLine", "CommandLine", "keystrokes", "chars")
# These tools have a `command` argument that no shell sees.
NOT_SHELLS = re.compile("editor|str_replace|edit_tool|memory|slashcommand|skill|patch", re.IGNORECASE)
SHELL_TOOLS = re.compile(r"bash|shell|terminal|exec_command|run_command", re.IGNORECASE)
# Of those, the ones that do nothing but run a command. Others read from a running shell, or end it.
RUNS_COMMANDS = re.compile(
    r"(?:run_|exec_|execute_|local_)?(?:in_)?(?:bash|shell|terminal|powershell)(?:_command|_cmd|_exec|_tool)?"
    r"|(?:run|exec|execute)_commands?",
    re.IGNORECASE,
)
# What an agent's own shell tool may call its command.
OTHER_COMMAND_KEYS = ("script", "input", "code", "shell_command", "command_line", "args", "argv")
CUT_JSON = re.compile(r'\s*+\{\s*+"')
# The second group is empty if the cut is inside the command.
CUT_COMMAND = re.compile(r'"(?:cmd|command)"\s*+:\s*+"((?>[^"\\]++|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+)("?)')
SHELL_FLAGS = ("-c", "-lc", "-ic", "-command", "/c")
PATH_KEYS = (
    "file_path",
    "path",
    "filePath",
    "filepath",
    "absolute_path",
    "target_file",
    "notebook_path",
    "file",
    "filename",
)
OLD_KEYS = ("old_string", "old_str", "oldString", "oldText", "old_text")
NEW_KEYS = ("new_string", "new_str", "newString", "newText", "new_text", "new_source", "insert_text", "code_edit")
# Cline's and Roo Code's edits.
SEARCH_MARK = re.compile(r"^(?:-{3,}|<{3,}) SEARCH>?\n(?>:\w+_line: ?\d+\n)*+(?:-------\n)?", re.MULTILINE)
REPLACE_MARK = re.compile(r"^(?:\+{3,}|>{3,}) REPLACE", re.MULTILINE)
CONTENT_KEYS = ("content", "contents", "file_text", "fileText", "streamContent", "text", "code")
WRITERS = re.compile("write|create|edit|save", re.IGNORECASE)
READERS = re.compile(r"(?:^|[_/:.]|notebook)(?:read|view|open)(?:_?(?:text_|many_|multiple_)?files?)?$", re.IGNORECASE)
PATCH_START = "*** Begin Patch"
PATCH_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$|^\*\*\* End Patch", re.MULTILINE)
PAGERS = ("cat", "head", "tail", "less", "more", "nl", "bat", "sed", "get-content")
PAGER_NAME = re.compile("|".join(PAGERS), re.IGNORECASE)
OPTIONS_WITH_VALUE = {"head": ("-n", "-c"), "tail": ("-n", "-c")}


class Edit(NamedTuple):
    """A change to a file. `old` is empty where a whole file is written."""

    path: str
    old: str
    new: str


@functools.lru_cache(1024)
def _runs_no_shell(tool: str) -> bool:
    return bool(NOT_SHELLS.search(tool))


@functools.lru_cache(1024)
def _runs_commands(tool: str) -> bool:
    return bool(RUNS_COMMANDS.fullmatch(tool))


def path_of(event: Event) -> str:
    return text(first_of(mapping(event.data), PATH_KEYS))


def _command_in_cut_json(arguments: str) -> str:
    """As much of it as there is. Exporters cut long arguments."""
    found = CUT_COMMAND.search(arguments)
    return json.loads(f'"{found[1]}"', strict=False) if found else ""


def command_of(event: Event) -> str:
    """The shell command of a call, or "" for any other event."""
    if event.kind != EventKind.CALL:
        return ""
    if isinstance(event.data, str):
        if not (SHELL_TOOLS.search(event.tool) or _runs_commands(event.tool)):
            return ""
        return _command_in_cut_json(event.data) if CUT_JSON.match(event.data) else event.data
    command = first_of(mapping(event.data), COMMAND_KEYS)
    if command is None and _runs_commands(event.tool):
        command = first_of(mapping(event.data), OTHER_COMMAND_KEYS)
    if not command or _runs_no_shell(event.tool):
        return ""
    if not isinstance(command, list):
        return text(command)
    if command is event.data.get("commands"):  # each a command line of its own
        return "\n".join(text(mapping(line).get("command", line)) for line in command)
    words = [text(word) for word in command]
    return words[2] if len(words) == 3 and words[1].lower() in SHELL_FLAGS else shlex.join(words)


def hides_command(call: Event, command: str) -> bool:
    """Whether a shell was given more than the `command` that was read."""
    if isinstance(call.data, str) and CUT_JSON.match(call.data) and (command or _runs_commands(call.tool)):
        return not (found := CUT_COMMAND.search(call.data)) or not found[2]
    if command or not call.data or not _runs_commands(call.tool):
        return False
    given = call.data.items() if isinstance(call.data, dict) else [("", call.data)]
    return any(value and isinstance(value, str | list | dict) for key, value in given if key != "description")


def _hunk_edits(path: str, diff: str) -> Iterator[Edit]:
    hunks = [hunk.split("\n") for hunk in re.split(r"(?m)^@@.*$", diff) if hunk.strip()]
    for lines in hunks or [[]]:
        old = "\n".join(line[1:] for line in lines if line.startswith((" ", "-")))
        new = "\n".join(line[1:] for line in lines if line.startswith((" ", "+")))
        yield Edit(path, old, new)


def _patch_edits(patch: str) -> Iterator[Edit]:
    """The edits of a patch in Codex's format."""
    parts = PATCH_FILE.split(patch)
    for path, body in zip(parts[1::2], parts[2::2], strict=True):
        if path is not None:
            yield from _hunk_edits(path.strip(), body)


def _change_edits(changes: Json) -> Iterator[Edit]:
    """The edits in Codex's record of a patch that it applied."""
    for path, value in changes.items():
        change = mapping(value)
        if "unified_diff" in change:
            yield from _hunk_edits(path, text(change["unified_diff"]))
        else:
            content = text(change.get("content"))
            yield Edit(path, content, "") if change.get("type") == "delete" else Edit(path, "", content)


def _replacement_edits(path: str, diff: str) -> Iterator[Edit]:
    for block in SEARCH_MARK.split(diff)[1:]:
        old, _, new = f"\n{REPLACE_MARK.split(block, 1)[0]}".partition("\n=======\n")
        yield Edit(path, old[1:], new.removesuffix("\n"))


def edits_of(event: Event) -> list[Edit]:
    """The changes to files that a call asks for."""
    if event.kind != EventKind.CALL:
        return []
    arguments = mapping(event.data)
    for value in arguments.values() if arguments else [event.data]:
        for piece in items(value):
            if isinstance(piece, str) and PATCH_START in piece and not path_of(event):
                return list(_patch_edits(piece))
    if not (path := path_of(event)):
        several = [(text(first_of(one, PATH_KEYS)), one) for one in mappings(arguments.get("replacements"))]
        edits = [
            Edit(path, text(first_of(one, OLD_KEYS)), text(first_of(one, NEW_KEYS))) for path, one in several if path
        ]
        return edits or list(_change_edits(mapping(arguments.get("changes"))))
    if SEARCH_MARK.search(diff := text(arguments.get("diff"))):
        return list(_replacement_edits(path, diff))
    changes = [
        Edit(path, text(first_of(change, OLD_KEYS)), text(new))
        for change in mappings(arguments.get("edits")) or [arguments]
        if (new := first_of(change, NEW_KEYS)) is not None or first_of(change, OLD_KEYS) is not None
    ]
    if not changes and WRITERS.search(event.tool) and isinstance(content := first_of(arguments, CONTENT_KEYS), str):
        return [Edit(path, "", content)]
    return changes


def _paths_printed(command: str) -> Iterator[str]:
    if not PAGER_NAME.search(command):  # far cheaper than parsing
        return
    for step in steps_of(command):
        if step.program not in PAGERS:
            continue
        if step.program == "sed" and any(word.startswith(("-i", "--in-place")) for word in step.arguments):
            continue
        paths = step.without(*OPTIONS_WITH_VALUE.get(step.program, ())).operands
        yield from paths[1:] if step.program == "sed" else paths  # sed's first word is its script


def paths_read(event: Event) -> list[str]:
    """The files that a call reads, with a reading tool or with `cat` and its like."""
    if event.kind != EventKind.CALL:
        return []
    if command := command_of(event):
        return list(_paths_printed(command))
    arguments = mapping(event.data)
    if not READERS.search(event.tool) and arguments.get("command") != "view":
        return []
    return [path for value in (path_of(event), *items(arguments.get("paths"))) if (path := text(value))]
