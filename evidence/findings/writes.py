"""What a log's calls do to files: edits, patches, here-documents, moves and deletions, in any harness."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from apeportal.core.memo import remembered
from evidence.findings.paths import relative_path
from evidence.findings.tool_names import name_words
from evidence.formats.logs.calls import CONTENT_KEYS, PATCH_START, Edit, path_of
from evidence.formats.shell import Step
from evidence.formats.values import items, mapping, text

if TYPE_CHECKING:
    from evidence.findings.tool_calls import ToolCall

REMOVERS = {"rm", "rmdir", "unlink", "shred", "del", "rd", "remove-item"}
PATCH_HEADER = re.compile(r"^\*\*\* (Add File|Delete File|Update File|Move to): (.+)", re.MULTILINE)
DIFF_HEADER = re.compile(r"^--- (?:a/)?([^\t\n]++)[^\n]*+\n\+\+\+ (?:b/)?([^\t\n]++)[^\n]*+\n", re.MULTILINE)
SED_ADDRESS = r"(?:[\d,$]{1,20}|/(?>[^/\\\n]|\\.){1,200}+/ ?)?"
SED_PARTS = [
    rf"{mark}((?>[^{mark}\\\n]|\\.){{1,500}}+){mark}((?>[^{mark}\\\n]|\\.){{0,500}}+)" for mark in ("/", r"\|", "#")
]
SED_SUBSTITUTION = re.compile(rf"(?:^|[;\n]) ?{SED_ADDRESS}s(?:{'|'.join(SED_PARTS)})")
SED_DELETION = re.compile(r"(?:^|[;\n]) ?/((?>[^/\\\n]|\\.){1,200}+)/[^/;\n]{0,9}d\b")
SED_ESCAPE = re.compile(r"\\(.)")
APPENDING = re.compile(r">>[ \t]{0,9}[\"']?([^\s\"';&|]{1,500})")
# One step's text is given for this many of its files, so that the two cannot multiply.
MOST_COPIES = 4


class WriteKind(StrEnum):
    EDIT = "edit"  # `old` becomes `new`
    WRITE = "write"  # the whole file becomes `new`
    APPEND = "append"
    MOVE = "move"
    DELETE = "delete"
    TOUCH = "touch"  # the file is written, and the log does not show with what


class Write(NamedTuple):
    event: int
    kind: WriteKind
    path: str
    old: str = ""
    new: str = ""
    # The file that it was moved or copied from.
    origin: str = ""
    # The tool refused. A shell command that fails may still have written, so its writes never have this.
    failed: bool = False

    @property
    def added(self) -> list[str]:
        return _lines_beyond(self.new, self.old)

    @property
    def removed(self) -> list[str]:
        return _lines_beyond(self.old, self.new)


@remembered
def _lines_beyond(these: str, others: str) -> list[str]:
    """The stripped lines that one text has more often than another."""
    spare: dict[str, int] = {}
    for line in map(str.strip, others.splitlines()):
        spare[line] = spare.get(line, 0) + 1
    lines = []
    for line in map(str.strip, these.splitlines()):
        if spare.get(line):
            spare[line] -= 1
        elif line:
            lines.append(line)
    return lines


def edits_in_place(step: Step) -> bool:
    return step.program in ("sed", "perl", "yq") and (step.has_flag("i", "--in-place") or " -i." in step.line)


def _edited_in_place(step: Step) -> tuple[str, list[str]]:
    """The script of `sed -i` and its like, and the files that it is run on."""
    scripts = [word for last, word in pairwise(step.arguments) if last == "-e"]
    operands = list(filter(None, step.without("-e").operands))
    return ("\n".join(scripts), operands) if scripts else ("".join(operands[:1]), operands[1:])


def _sed_edits(script: str) -> list[tuple[str, str]]:
    pairs = [("".join(parts[::2]), "".join(parts[1::2])) for parts in SED_SUBSTITUTION.findall(script)]
    pairs += [(old, "") for old in SED_DELETION.findall(script)]
    return [(SED_ESCAPE.sub(r"\1", old), SED_ESCAPE.sub(r"\1", new.replace("\\n", "\n"))) for old, new in pairs]


def _diff_writes(call: "ToolCall", step: Step, diff: str) -> Iterator[Write]:
    parts = DIFF_HEADER.split(diff)
    for before, after, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        kind = (
            WriteKind.WRITE if before == "/dev/null" else WriteKind.DELETE if after == "/dev/null" else WriteKind.EDIT
        )
        path = call.path(before if kind == WriteKind.DELETE else after, step)
        for hunk in body.split("\n@@"):
            lines = hunk.split("\n")[1:]
            old, new = ("\n".join(line[1:] for line in lines if line.startswith((" ", sign))) for sign in "-+")
            yield Write(call.position, kind, path, old, new)


def _printed(step: Step) -> str | None:
    """What a step puts out, where the command spells it."""
    source = step.feeder if step.program == "tee" and step.feeder else step
    if source.program in ("echo", "printf"):
        return " ".join(source.operands).replace("\\n", "\n")
    if source.program in ("cat", "tee") and source.document:
        return source.document
    return "" if step.program in ("", ":", "true", "truncate") else None


def _transfers(call: "ToolCall", step: Step, kind: WriteKind, operands: list[str]) -> Iterator[Write]:
    *origins, target = operands
    is_folder = len(origins) > 1 or target.endswith(("/", ".")) or ("." in origins[0][1:] and "." not in target[1:])
    folder = call.path(target, step)
    for origin in origins:
        path = posixpath.join(folder, posixpath.basename(origin)) if is_folder else folder
        yield Write(call.position, kind, path, origin=call.path(origin, step))


def _program_writes(call: "ToolCall", step: Step) -> Iterator[Write]:
    program, operands = step.program, list(filter(None, step.operands))
    if program == "git" and operands:
        program, operands = f"git {operands[0]}", operands[1:]
    touched: list[str] = []
    if program in REMOVERS or program == "git rm":
        yield from (Write(call.position, WriteKind.DELETE, call.path(path, step)) for path in operands)
    elif program == "find" and operands and "-delete" in step.arguments:
        names = [word for last, word in pairwise(step.arguments) if last == "-name"][:1]
        yield from (Write(call.position, WriteKind.DELETE, call.path(f"{operands[0]}/{one}", step)) for one in names)
    elif program in ("mv", "git mv") and operands[1:]:
        yield from _transfers(call, step, WriteKind.MOVE, operands)
    elif program in ("cp", "ln", "install", "rsync") and operands[1:]:
        yield from _transfers(call, step, WriteKind.TOUCH, operands[-2:] if program == "install" else operands)
    elif program in ("patch", "git apply"):
        yield from _diff_writes(call, step, step.document or (step.feeder.document if step.feeder else ""))
    elif edits_in_place(step):
        script, touched = _edited_in_place(step)
        if edits := _sed_edits(script):
            for path in (call.path(path, step) for path in touched[:MOST_COPIES]):
                yield from (Write(call.position, WriteKind.EDIT, path, old, new) for old, new in edits)
            touched = touched[MOST_COPIES:]
    elif program == "chmod":
        touched = [word for word in step.arguments if word != "-R"][1:]
    elif program == "touch":
        touched = operands
    elif option := {"curl": "-o", "wget": "-O"}.get(program):
        touched = [path for last, path in pairwise(step.arguments) if last == option and path != "-"]
    yield from (Write(call.position, WriteKind.TOUCH, call.path(path, step)) for path in touched if path)


def shell_writes(call: "ToolCall", steps: Iterable[Step]) -> Iterator[Write]:
    appended = set(APPENDING.findall(call.command)) if ">>" in call.command else set()
    for step in steps:
        yield from _program_writes(call, step)
        named = step.without("-s").operands if step.program in ("tee", "truncate") else []
        targets = [path for path in (*step.outputs, *named) if path and path != "/dev/null"]
        printed = _printed(step) if targets else None
        tee_appends = bool(named) and step.has_flag("a", "--append")
        for number, target in enumerate(targets):
            path = call.path(target, step)
            if printed is None or number >= MOST_COPIES:
                yield Write(call.position, WriteKind.TOUCH, path)
            else:
                kind = WriteKind.APPEND if tee_appends or target in appended else WriteKind.WRITE
                yield Write(call.position, kind, path, new=printed)


def _patch_actions(call: "ToolCall") -> tuple[dict[str, WriteKind], list[tuple[str, str]]]:
    """The files that a patch in Codex's format adds or deletes, and those that it moves."""
    arguments = mapping(call.event.data)
    kinds = {}
    moves = []
    for value in arguments.values() if arguments else [call.event.data]:
        for patch in items(value):
            is_patch = isinstance(patch, str) and PATCH_START in patch and not path_of(call.event)
            last = ""
            for action, path in PATCH_HEADER.findall(patch) if is_patch else ():
                if action == "Move to":
                    moves.append((last, path.strip()))
                elif action != "Update File":
                    kinds[path.strip()] = WriteKind.WRITE if action == "Add File" else WriteKind.DELETE
                last = path.strip()
    for path, change in mapping(arguments.get("changes")).items():
        if kind := {"add": WriteKind.WRITE, "delete": WriteKind.DELETE}.get(text(mapping(change).get("type"))):
            kinds[path] = kind
        elif target := text(mapping(change).get("move_path")):
            moves.append((path, target))
    return kinds, moves


@lru_cache(1024)
def removes_files(tool: str) -> bool:
    return not {"delete", "remove"}.isdisjoint(name_words(tool))


def tool_writes(call: "ToolCall", edits: list[Edit]) -> Iterator[Write]:
    failed = bool(call.result and call.result.is_error and not call.command)
    if not call.command and removes_files(call.event.tool) and (path := path_of(call.event)):
        yield Write(call.position, WriteKind.DELETE, call.path(path), failed=failed)
    if not edits:
        return
    kinds, moves = _patch_actions(call)
    arguments = mapping(call.event.data)
    is_whole = any(name in arguments for name in CONTENT_KEYS)
    paths = {spelled: call.path(spelled) for spelled in {edit.path for edit in edits}}
    for edit in edits:
        kind = kinds.get(edit.path) or (WriteKind.WRITE if is_whole and not edit.old else WriteKind.EDIT)
        if edit.old or edit.new or kind != WriteKind.EDIT:
            yield Write(call.position, kind, paths[edit.path], edit.old, edit.new, failed=failed)
    for origin, target in moves:
        yield Write(call.position, WriteKind.MOVE, call.path(target), origin=call.path(origin), failed=failed)


def writes_of(calls: Iterable["ToolCall"]) -> list[Write]:
    """Every write of a log, in order. A path inside the workspace is given from there."""
    return [
        write._replace(
            path=relative_path(write.path, call.workspace), origin=relative_path(write.origin, call.workspace)
        )
        for call in calls
        for write in call.writes
        if not write.path.startswith("/dev/")
    ]
