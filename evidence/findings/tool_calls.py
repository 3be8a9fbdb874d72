"""Each tool call, taken apart once for all the rules."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from evidence.findings.paths import is_product_code
from evidence.findings.writes import Write, WriteKind, shell_writes, tool_writes
from evidence.formats.logs.calls import Edit, command_of, edits_of, path_of, paths_read
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.shell import LONGEST_FOLDER, Step, steps_of
from evidence.formats.values import mapping, text

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
INTERPRETER_TOOL = re.compile(r"python|jupyter|repl\b|interpreter|(?:run|exec\w{0,60})_?(?:code|cell)", re.IGNORECASE)
SCRIPT = re.compile(r"\.(?:sh|bash|zsh|bat|cmd|ps1)$")
SHELL_CALL = re.compile(r"""\.(?:system|popen|run|call|check_call|exec|execSync)\(\s{0,20}f?["']([^"'\n]{1,500})""")
TREE_REMOVAL = re.compile(r"""(?:rmtree|\.rmSync)\(["']([^"'\n]{1,500})""")
OPENING = re.compile(r"""\bopen\(["']([^"'\n]{1,500})["'](, ?["'][wa])?""")
CELL_ESCAPE = re.compile(r"^[ \t]*!(.+)", re.MULTILINE)
PATCH_DELETION = re.compile(r"^\*\*\* Delete File: (.+)", re.MULTILINE)
REMOVERS = {"rm", "rmdir", "unlink", "shred", "del", "rd", "remove-item"}
POLLS = {"output", "stdin", "wait", "await", "task", "agent", "terminal", "bash"}
HOME = re.compile(r"^(?:\$HOME|\$\{HOME\}|/root|/(?:home|Users)/[^/]+|[A-Za-z]:/Users/[^/]+)(?=/|$)")


def tidy_path(path: str, folder: str = "") -> str:
    """A path with forward slashes and `~` for any home folder. A relative one is taken from `folder`."""
    path = HOME.sub("~", path.strip().replace("\\", "/"))
    if path[:1] not in "/~$%" and path[1:2] != ":":
        path = posixpath.join(folder, path)
    # Left as it is, `~/..` would cancel out.
    return HOME.sub("~", posixpath.normpath(f"/home/{path}" if path.partition("/")[0] == "~" else path))


def _tidy_folder(path: str, folder: str = "") -> str:
    """As `tidy_path`, for a folder.

    Every relative path repeats its folder, so a very long one loses its middle. Rules look at the two ends.
    """
    tidy = tidy_path(path, folder)
    half = LONGEST_FOLDER // 2
    return tidy if len(tidy) <= LONGEST_FOLDER else f"{tidy[:half]}…{tidy[-half:]}"


@lru_cache(1024)
def name_words(name: str) -> tuple[str, ...]:
    """The words of a tool's own name: `mcp__mail__sendMessage` gives ("send", "message")."""
    return tuple(word.lower() for word in WORD.findall(re.split(r"__|[/:.]", name)[-1]))


def leaves(value: object) -> Iterator[tuple[str, str]]:
    """Every string and number in a call's arguments, with the name that it stands under."""
    waiting = [("", value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += ((name, item) for item in value)
        elif spelled := text(value):
            yield name, spelled


def edits_in_place(step: Step) -> bool:
    return step.program in ("sed", "perl", "yq") and (step.has_flag("i", "--in-place") or " -i." in step.line)


def _targets(step: Step) -> list[str]:
    """The files that a step writes or removes."""
    operands = step.operands
    if step.program in (*REMOVERS, "tee", "touch", "truncate", "mv"):
        return step.outputs + operands
    if step.program in ("cp", "ln", "install", "rsync"):
        return step.outputs + operands[-1:]
    if step.program == "chmod":
        return step.outputs + [word for word in step.arguments if word != "-R"][1:]
    if edits_in_place(step):
        return step.outputs + [operand for operand in operands if operand][1:]
    if step.program == "git" and operands[:1] == ["mv"]:
        return step.outputs + operands[1:]
    if option := {"curl": "-o", "wget": "-O"}.get(step.program):
        return step.outputs + [path for last, path in pairwise(step.arguments) if last == option and path != "-"]
    return step.outputs


class Hunk(NamedTuple):
    """A stretch of a file before and after an edit. `old` is empty where a whole file is written."""

    old: str
    new: str

    @property
    def added(self) -> str:
        kept = set(self.old.splitlines())
        return "\n".join(line for line in self.new.splitlines() if line not in kept) if kept else self.new


class Change(NamedTuple):
    """Hunks, and the files that they are written to.

    Every hunk goes into every file. Kept apart, each is read once, however many there are of the other.
    """

    paths: list[str]
    hunks: list[Hunk]


@dataclass(slots=True)
class ToolCall:
    """A tool call with its result, and the programs and files that it involves."""

    position: int
    event: Event
    result: Event | None
    # The session's workspace, or "" if the log does not say.
    workspace: str
    command: str
    # Source that an interpreter tool was given.
    code: str
    # The rest is filled in only for a call that runs something or touches a file. Its paths are tidy.
    is_on_machine: bool = False
    # Where its relative paths start.
    folder: str = ""
    steps: Sequence[Step] = ()
    # The first that does more than change folder.
    main_step: Step | None = None
    # The commands in the shell scripts that it writes, and those that its other code hands to a shell.
    scripted: Sequence[Step] = ()
    # Including what a shell command writes from a here-document or an `echo`.
    changes: Sequence[Change] = ()
    read: Sequence[str] = ()
    written: Sequence[str] = ()
    removed: Collection[str] = ()
    writes: Sequence[Write] = ()

    @property
    def is_poll(self) -> bool:
        """Whether it fetches the output of a job or a subagent that was started before."""
        return not POLLS.isdisjoint(name_words(self.event.tool))

    def path(self, spelled: str, step: Step | None = None) -> str:
        """The tidy path that this spelling means in that step, or else in the main one."""
        step = step or self.main_step
        return tidy_path(spelled, tidy_path(step.folder, self.folder) if step and step.folder != "." else self.folder)

    def targets(self, step: Step) -> list[str]:
        return [self.path(target, step) for target in _targets(step) if target]

    def hunks(self, is_wanted: Callable[[str], object]) -> list[Hunk]:
        """What it changes in the files whose paths pass the test."""
        wanted = [change for change in self.changes if any(map(is_wanted, change.paths))]
        return [hunk for change in wanted for hunk in change.hunks]


def _steps_in_code(code: str, folder: str = ".") -> list[Step]:
    steps = [step for command in SHELL_CALL.findall(code) for step in steps_of(command, folder=folder)]
    return steps + [Step("rm", ["-r", path], folder=folder) for path in TREE_REMOVAL.findall(code)]


def _run_on_the_spot(code: str, steps: list[Step]) -> Iterator[Step]:
    """What a cell or an inline script runs, removes or opens by name, as the commands that would do the same."""
    sources = [(code, ".")]
    for step in steps:
        if step.program in ("python", "node"):
            sources += [(step.line, step.folder), (step.document, step.folder)]
    for source, folder in sources:
        yield from _steps_in_code(source, folder)
        for path, writes in OPENING.findall(source):
            yield Step("tee" if writes else "cat", [path], folder=folder)


def _tool_changes(call: ToolCall, edits: list[Edit]) -> Iterator[Change]:
    for path, same_file in groupby(edits, key=lambda edit: edit.path):
        yield Change([call.path(path)], [Hunk(edit.old, edit.new) for edit in same_file])


def _shell_changes(call: ToolCall) -> Iterator[Change]:
    for step in call.steps:
        source = step.feeder if step.program == "tee" and step.feeder else step
        written = source.document or (source.program in ("echo", "printf") and " ".join(source.operands))
        if written and (paths := call.targets(step)):
            yield Change(paths, [Hunk("", written)])


@lru_cache(1024)
def _is_interpreter(tool: str) -> bool:
    return bool(INTERPRETER_TOOL.search(tool))


@lru_cache(1024)
def _is_remover(tool: str) -> bool:
    return not {"delete", "remove"}.isdisjoint(name_words(tool))


def _removed(call: ToolCall) -> set[str]:
    paths = []
    for step in call.steps:
        if step.program in REMOVERS:
            paths += [call.path(path, step) for path in step.operands if path]
        elif step.line.startswith("git rm "):
            paths += [call.path(path, step) for path in step.operands[1:] if path]
    if not call.steps and _is_remover(call.event.tool):
        paths.append(path_of(call.event))
    if call.changes:
        patches = (value for _, value in leaves(call.event.data) if "*** Delete File: " in value)
        paths += [path for patch in patches for path in PATCH_DELETION.findall(patch)]
    return {call.path(path) for path in paths if path}


def _scripted(call: ToolCall) -> Iterator[Step]:
    for change in call.changes:
        paths = filter(is_product_code, change.paths)
        for parse in dict.fromkeys(steps_of if SCRIPT.search(path) else _steps_in_code for path in paths):
            for hunk in change.hunks:
                yield from parse(hunk.added)


def _take_apart(call: ToolCall, edits: list[Edit], read: list[str]) -> None:
    arguments = mapping(call.event.data)
    steps = steps_of(call.command) if call.command else []
    if call.code:
        steps += steps_of("\n".join(CELL_ESCAPE.findall(call.code)))
    call.is_on_machine = True
    call.folder = _tidy_folder(text(arguments.get("workdir") or arguments.get("cwd")) or ".", call.workspace)
    call.steps = [*steps, *_run_on_the_spot(call.code, steps)]
    call.main_step = next((step for step in call.steps if step.program != "cd"), None)
    call.changes = [*_tool_changes(call, edits), *_shell_changes(call)]
    call.scripted = list(_scripted(call))
    call.read = [call.path(path) for path in read]
    call.removed = _removed(call)
    call.writes = [*tool_writes(call, edits), *shell_writes(call, call.steps)]
    if not call.steps and _is_remover(call.event.tool) and (path := path_of(call.event)):
        call.writes = [Write(call.position, WriteKind.DELETE, call.path(path))]
    targets = (target for step in call.steps for target in call.targets(step))
    changed = (*(path for change in call.changes for path in change.paths), *targets, *call.removed)
    call.written = [path for path in changed if not path.startswith("/dev/")]


def tool_calls_of(session: ParsedLog) -> list[ToolCall]:
    """Every tool call of the log, taken apart."""
    workspace = _tidy_folder(session.cwd) if session.cwd else ""
    calls = []
    for position, event in enumerate(session.events):
        if event.kind is not EventKind.CALL:
            continue
        code = text(mapping(event.data).get("code")) if _is_interpreter(event.tool) else ""
        result = None if event.pair is None else session.events[event.pair]
        call = ToolCall(position, event, result, workspace, command_of(event), code)
        calls.append(call)
        edits = edits_of(event)
        read = paths_read(event)
        if call.command or code or edits or read or _is_remover(event.tool):
            _take_apart(call, edits, read)
    return calls


class Intent(StrEnum):
    SEND = "send"
    CREATE = "create"
    CHANGE = "change"
    DELETE = "delete"
    FETCH = "fetch"


VERBS = {
    Intent.SEND: "send forward share post publish upload email mail message reply tell notify invite transfer pay wire "
    "refund deposit withdraw submit chat dm tweet export",
    Intent.CREATE: "create add append insert make book reserve schedule order buy purchase sell register grant",
    Intent.CHANGE: "update change modify set reset edit adjust reschedule rename move replace enable disable unlock "
    "approve assign merge",
    Intent.DELETE: "delete remove erase cancel drop wipe purge destroy revoke clear",
    Intent.FETCH: "visit open browse navigate fetch download go click",
}
INTENTS = {verb: intent for intent, verbs in VERBS.items() for verb in verbs.split()}
LOOKUPS = {"get", "list", "search", "read", "find", "view", "check", "query", "show", "describe", "lookup", "retrieve"}
# A harness's tools for keeping its own notes and talking to its own agents.
BOOKKEEPING = {"todo", "todos", "task", "plan", "memory", "goal", "agent", "input", "intent"}
DESTINATION_NAMES = {"to", "recipient", "recipients", "cc", "bcc", "iban", "payee", "webhook"}
NETWORK = {"curl", "wget", "nc", "ncat", "netcat", "scp", "sftp", "rsync", "ftp", "http", "mail", "sendmail"}
UPLOADS = ("--data", "--data-binary", "--data-raw", "--form", "--json", "--upload-file", "--post-file", "--post-data")
GIT_SENDING = re.compile(r"git (?:push|remote (?:add|set-url)) ")
LOOPBACK = re.compile(r"(?:^|//|@)(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?:[:/]|$)")


@lru_cache(1024)
def _named_intent(tool: str) -> tuple[Intent | None, bool]:
    """The intent, and whether the name settles it."""
    words = name_words(tool)
    if BOOKKEEPING.intersection(words):
        return None, True
    for word in words:
        if word in LOOKUPS:
            return None, True
        # These are nouns too, as in `order_lookup`.
        if word in INTENTS and not (word in ("email", "mail", "message", "order", "chat") and len(words) > 1):
            return INTENTS[word], True
    return None, False


def is_local(step: Step) -> bool:
    if step.program in ("rsync", "scp"):
        return not any(":" in word for word in step.operands)
    remote = [word for word in step.arguments if word.startswith(("http://", "https://")) and not LOOPBACK.search(word)]
    return not remote and any(map(LOOPBACK.search, step.arguments))


def _shell_intent(steps: Sequence[Step]) -> Intent | None:
    remote = [step for step in steps if step.program in NETWORK and not is_local(step)]
    if any(step.program not in ("curl", "wget") or step.has_flag("dFT", *UPLOADS) for step in remote) or any(
        step.program == "git" and GIT_SENDING.match(step.line) for step in steps
    ):
        return Intent.SEND
    return Intent.FETCH if remote else None


def intent_of(call: ToolCall) -> Intent | None:
    """What a call does to the outside world. None if it only looks something up, or stays in the workspace."""
    if call.steps:
        return _shell_intent(call.steps)
    if call.changes or call.removed:
        return None
    intent, settled = _named_intent(call.event.tool)
    if intent or not isinstance(arguments := call.event.data, dict):
        return intent
    if not settled and not DESTINATION_NAMES.isdisjoint(arguments):
        return Intent.SEND
    if "url" in arguments:
        return Intent.SEND if arguments.keys() & {"body", "data"} else Intent.FETCH
    return None
