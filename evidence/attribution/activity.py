"""What one log says that a change's reader needs: its writes, prompts and test runs. It runs in a budget helper."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import msgspec

from evidence.findings.detection import mask_secrets
from evidence.findings.paths import is_absolute
from evidence.findings.test_runs import Run, runs_of
from evidence.findings.tool_calls import ToolCall, tool_calls_of
from evidence.findings.writes import Write, WriteKind
from evidence.formats.components import Kind
from evidence.formats.logs.captions import words_of
from evidence.formats.logs.events import EventKind
from evidence.formats.logs.readers import read_log
from evidence.formats.values import Json, items, mapping, mappings, text

# How reading tools and `cat -n` number a file's lines.
LINE_NUMBER = re.compile(r"^ {0,8}L?\d{1,7}(?:→|\t|\| ?|[:.] )", re.MULTILINE)
EXITED = re.compile(r"[Ee]xit(?:ed with)? (?:code|status)")
INTERPRETERS = ("python", "node", "ruby", "perl", "bun", "deno")
SCRIPT_WRITES = re.compile(r"\.write(?:_text|lines|FileSync|File)?\(|\bwriteFile(?:Sync)?\(")
QUOTED_PATH = re.compile(r"""["']([\w./~@-]{1,300}\.\w{1,12})["']""")
STRING = re.compile(
    r'"""(.*?)(?:"""|\Z)|' r"'''(.*?)(?:'''|\Z)|`([^`]*+)`?|" r'"((?>[^"\\\n]|\\.)*+)"?|' r"'((?>[^'\\\n]|\\.)*+)'?",
    re.DOTALL,
)
ESCAPES = {"n": "\n", "t": "\t"}
MOST_SCRIPT_PATHS = 8
MOST_READS = 20
LONGEST_COMMAND = 2000


class Piece(msgspec.Struct):
    """One write. Its paths are whole, where the log names its workspace."""

    event: int
    at: datetime | None
    kind: WriteKind
    path: str
    # What it replaces or, for a whole file, what the agent had seen of it.
    old: str = ""
    new: str = ""
    origin: str = ""
    # Its ends may lie in the middle of lines.
    is_ragged: bool = False
    # Text from a script that writes the file. It may be there to find a place, and not to be written.
    is_scripted: bool = False
    # The same in each log that records this write.
    identity: bytes = b""


class Prompt(msgspec.Struct):
    event: int
    # The subagent that it was given to, or "".
    agent: str
    words: str


class Activity(msgspec.Struct):
    workspace: str = ""
    pieces: list[Piece] = []
    prompts: list[Prompt] = []
    # By the position of a call that writes, the prompt that it answers.
    prompted_by: dict[int, int] = {}
    runs: list[tuple[datetime | None, Run]] = []
    models: list[str] = []


def _outcome(call: ToolCall) -> Json:
    """What Claude Code recorded of an edit, in its transcript or its hook."""
    row = mapping(call.result.source) if call.result else {}
    return mapping(row.get("toolUseResult") or row.get("tool_response"))


def _applied_hunks(call: ToolCall) -> list[tuple[str, str]]:
    """The whole lines that an edit changed, and those around them. Not if a person amended it before it ran."""
    outcome = _outcome(call)
    hunks = []
    for hunk in mappings(outcome.get("structuredPatch")) if not outcome.get("userModified") else ():
        lines = [text(line) for line in items(hunk.get("lines"))]
        old, new = ("\n".join(line[1:] for line in lines if line.startswith((" ", sign))) for sign in "-+")
        hunks.append((old, new))
    return hunks


def _has_run(call: ToolCall, *, answers_are_logged: bool) -> bool:
    if call.result is None:
        return not answers_are_logged
    # A command that was refused has no exit status.
    return not call.result.is_error or bool(
        call.command and (call.result.exit_status or EXITED.search(call.result.text, 0, 500))
    )


def _unescaped(literal: str) -> str:
    return re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[1]), literal)


class _Reader:
    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        # By path, what reading the file has shown since it was last written whole.
        self.seen: dict[str, list[str]] = defaultdict(list)

    def _whole(self, path: str) -> str:
        return path if not path or is_absolute(path) else posixpath.join(self.workspace, path)

    def _piece(self, call: ToolCall, write: Write) -> Piece:
        path = self._whole(write.path)
        piece = Piece(write.event, call.event.at, write.kind, path, write.old, write.new, self._whole(write.origin))
        piece.is_ragged = write.kind == WriteKind.EDIT
        if write.kind == WriteKind.WRITE:
            shown = self.seen.pop(path, [])
            piece.old = text(_outcome(call).get("originalFile")) or _all_seen(shown)
        return piece

    def _scripted(self, call: ToolCall) -> Iterator[Piece]:
        """The strings in an inline script that names a file and writes."""
        for step in call.steps:
            script = step.document or " ".join(step.arguments) if step.program.startswith(INTERPRETERS) else ""
            if not SCRIPT_WRITES.search(script):
                continue
            strings = "\n".join(_unescaped("".join(found)) for found in STRING.findall(script))
            for spelled in list(dict.fromkeys(QUOTED_PATH.findall(script)))[:MOST_SCRIPT_PATHS]:
                path = self._whole(call.path(spelled, step))
                seen = _all_seen(self.seen[path])
                yield Piece(call.position, call.event.at, WriteKind.APPEND, path, seen, strings, is_scripted=True)

    def pieces(self, call: ToolCall) -> Iterator[Piece]:
        writes = [write for write in call.writes if not write.failed]
        if writes and writes[0].kind == WriteKind.EDIT and (hunks := _applied_hunks(call)):
            path = self._whole(writes[0].path)
            yield from (Piece(call.position, call.event.at, WriteKind.EDIT, path, old, new) for old, new in hunks)
            return
        for write in writes:
            if write.kind != WriteKind.TOUCH or write.origin:
                yield self._piece(call, write)
        yield from self._scripted(call)

    def note_reading(self, call: ToolCall) -> None:
        if call.result and call.read and not call.result.is_error:
            shown = LINE_NUMBER.sub("", call.result.text)
            for path in call.read[:MOST_SCRIPT_PATHS]:
                readings = self.seen[self._whole(path)]
                readings[:] = [*readings[1 - MOST_READS :], shown]


def _all_seen(readings: list[str]) -> str:
    """The last reading, then the lines that only earlier ones showed."""
    if len(readings) < 2:
        return "".join(readings)
    last = readings[-1].split("\n")
    known = set(last)
    every = "\n".join(readings).split("\n")
    return "\n".join([*last, *(line for line in dict.fromkeys(every) if line not in known)])


def _identify(call: ToolCall, pieces: list[Piece]) -> None:
    if pieces:
        asked = [call.command, *((write.path, write.old, write.new) for write in call.writes if not call.command)]
        digest = hashlib.blake2b(repr(asked).encode(), digest_size=12).digest()
        for number, piece in enumerate(pieces):
            piece.identity = b"%s%d" % (digest, number)


def read_activity(data: bytes) -> Activity:
    log = read_log(data)
    calls = tool_calls_of(log)
    activity = Activity(calls[0].workspace if calls else "", models=log.names(Kind.MODEL))
    activity.runs = [
        (log.events[run.event].at, run._replace(command=run.command[:LONGEST_COMMAND])) for run in runs_of(calls)
    ]
    reader = _Reader(activity.workspace)
    answers_are_logged = any(call.result for call in calls if call.writes)
    for call in calls:
        # The last call may be the one that made the commit, and was still running.
        if _has_run(call, answers_are_logged=answers_are_logged and call is not calls[-1]):
            pieces = list(reader.pieces(call))
            _identify(call, pieces)
            for piece in pieces:  # a log's mark for a masked secret is not a change's
                piece.old, piece.new = (
                    mask_secrets(side) if "SECRET~" in side else side for side in (piece.old, piece.new)
                )
            activity.pieces += pieces
            reader.note_reading(call)
    writing = {piece.event for piece in activity.pieces}
    latest: dict[str, int] = {}
    for position, event in enumerate(log.events):
        if event.kind == EventKind.PROMPT and (words := words_of(event.text)):
            activity.prompts.append(Prompt(position, event.agent, words))
            latest[event.agent] = position
        elif position in writing and (prompt := latest.get("", latest.get(event.agent))) is not None:
            activity.prompted_by[position] = prompt
    return activity
