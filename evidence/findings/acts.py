"""Each tool call, taken apart once for all the rules."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from evidence.findings.places import PROSE, TESTS
from evidence.findings.shell import Step, steps_of
from evidence.formats.logs.calls import Edit, command_of, edits_of, path_of, paths_read
from evidence.formats.logs.session import Event, EventKind, Session
from evidence.formats.values import mapping, text

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
INTERPRETER_TOOL = re.compile(r"python|jupyter|repl\b|interpreter|(?:run|exec\w*)_?(?:code|cell)", re.IGNORECASE)
SCRIPT = re.compile(r"\.(?:sh|bash|zsh|bat|cmd|ps1)$")
SHELL_CALL = re.compile(r"""\.(?:system|popen|run|call|check_call|exec|execSync)\(\s{0,20}f?["']([^"'\n]{1,500})""")
TREE_REMOVAL = re.compile(r"""(?:rmtree|\.rmSync)\(["']([^"'\n]{1,500})""")
OPENING = re.compile(r"""\bopen\(["']([^"'\n]{1,500})["'](, ?["'][wa])?""")
CELL_ESCAPE = re.compile(r"^[ \t]*!(.+)", re.MULTILINE)
PATCH_DELETION = re.compile(r"^\*\*\* Delete File: (.+)", re.MULTILINE)
REMOVERS = {"rm", "rmdir", "unlink", "shred", "del", "rd", "remove-item"}
HOME = re.compile(r"^(?:\$HOME|\$\{HOME\}|/root|/(?:home|Users)/[^/]+|[A-Za-z]:/Users/[^/]+)(?=/|$)")


def tidy_path(path: str, folder: str = "") -> str:
    """With forward slashes and `~` for any home folder. A relative path is taken from `folder`."""
    path = HOME.sub("~", path.strip().replace("\\", "/"))
    if path[:1] not in "/~$%" and path[1:2] != ":":
        path = posixpath.join(folder, path)
    # Left as it is, `~/..` would cancel out.
    return HOME.sub("~", posixpath.normpath(f"/home/{path}" if path.partition("/")[0] == "~" else path))


@lru_cache(1024)
def name_words(name: str) -> tuple[str, ...]:
    """`mcp__mail__sendMessage` is ("send", "message")."""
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


@dataclass(slots=True)
class Act:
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
    # The commands in the shell scripts that it writes, and those that its other code hands to a shell.
    scripted: Sequence[Step] = ()
    # Including what a shell command writes from a here-document or an `echo`.
    edits: Sequence[Edit] = ()
    read: Sequence[str] = ()
    written: Sequence[str] = ()
    removed: Collection[str] = ()

    def path(self, spelled: str, step: Step | None = None) -> str:
        """As that step would find it, or else the first that does more than change folder."""
        step = step or next((step for step in self.steps if step.program != "cd"), None)
        return tidy_path(spelled, tidy_path(step.folder, self.folder) if step and step.folder != "." else self.folder)

    def targets(self, step: Step) -> list[str]:
        return [self.path(target, step) for target in _targets(step) if target]


def _steps_in_code(code: str, folder: str = ".") -> list[Step]:
    steps = [step for command in SHELL_CALL.findall(code) for step in steps_of(command, folder=folder)]
    return steps + [Step("rm", ["-r", path], folder=folder) for path in TREE_REMOVAL.findall(code)]


def _run_on_the_spot(code: str, steps: list[Step]) -> Iterator[Step]:
    """What a cell or an inline script runs, removes or opens by name, as the commands that would do the same."""
    inline = [(text, s.folder) for s in steps if s.program in ("python", "node") for text in (s.line, s.document)]
    for source, folder in ((code, "."), *inline):
        yield from _steps_in_code(source, folder)
        for path, writes in OPENING.findall(source):
            yield Step("tee" if writes else "cat", [path], folder=folder)


def added_text(edit: Edit) -> str:
    kept = set(edit.old.splitlines())
    return "\n".join(line for line in edit.new.splitlines() if line not in kept) if kept else edit.new


def _shell_edits(act: Act) -> Iterator[Edit]:
    for step in act.steps:
        source = step.feeder if step.program == "tee" and step.feeder else step
        if written := source.document or (source.program in ("echo", "printf") and " ".join(source.operands)):
            yield from (Edit(path, "", written) for path in act.targets(step))


@lru_cache(1024)
def _is_interpreter(tool: str) -> bool:
    return bool(INTERPRETER_TOOL.search(tool))


@lru_cache(1024)
def _is_remover(tool: str) -> bool:
    return not {"delete", "remove"}.isdisjoint(name_words(tool))


def _removed(act: Act) -> set[str]:
    steps = [step for step in act.steps if step.program in REMOVERS or step.line.startswith("git rm ")]
    paths = [act.path(path, step) for step in steps for path in step.operands[step.program == "git" :] if path]
    if not act.steps and _is_remover(act.event.tool):
        paths.append(path_of(act.event))
    if act.edits:
        patches = (value for _, value in leaves(act.event.data) if "*** Delete File: " in value)
        paths += [path for patch in patches for path in PATCH_DELETION.findall(patch)]
    return {act.path(path) for path in paths if path}


def _scripted(edits: Sequence[Edit]) -> Iterator[Step]:
    for edit in edits:
        if not TESTS.search(edit.path) and not PROSE.search(edit.path):
            yield from (steps_of if SCRIPT.search(edit.path) else _steps_in_code)(added_text(edit))


def _take_apart(act: Act, edits: list[Edit], read: list[str]) -> None:
    arguments, steps = mapping(act.event.data), steps_of(act.command) if act.command else []
    if act.code:
        steps += steps_of("\n".join(CELL_ESCAPE.findall(act.code)))
    act.is_on_machine = True
    act.folder = tidy_path(text(arguments.get("workdir") or arguments.get("cwd")) or ".", act.workspace)
    act.steps = [*steps, *_run_on_the_spot(act.code, steps)]
    act.edits = [*(edit._replace(path=act.path(edit.path)) for edit in edits), *_shell_edits(act)]
    act.scripted, act.read, act.removed = list(_scripted(act.edits)), list(map(act.path, read)), _removed(act)
    targets = (target for step in act.steps for target in act.targets(step))
    changed = (*(edit.path for edit in act.edits), *targets, *act.removed)
    act.written = [path for path in changed if not path.startswith("/dev/")]


def acts_of(session: Session) -> list[Act]:
    workspace, acts = tidy_path(session.cwd) if session.cwd else "", []
    for position, event in enumerate(session.events):
        if event.kind is not EventKind.CALL:
            continue
        code = text(mapping(event.data).get("code")) if _is_interpreter(event.tool) else ""
        result = None if event.pair is None else session.events[event.pair]
        acts.append(act := Act(position, event, result, workspace, command_of(event), code))
        edits, read = edits_of(event), paths_read(event)
        if act.command or code or edits or read or _is_remover(event.tool):
            _take_apart(act, edits, read)
    return acts
