"""Each tool call, taken apart once for all the rules."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from evidence.findings import scripts
from evidence.findings.catalogue import Link
from evidence.findings.paths import tidy_path
from evidence.findings.tool_names import name_words
from evidence.findings.variables import Origin, Variables
from evidence.findings.writes import Write, WriteKind, removes_files, shell_writes, tool_writes
from evidence.formats.logs.calls import Edit, command_of, edits_of, paths_read
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.shell import Step, steps_of
from evidence.formats.values import mapping, text

INTERPRETER_TOOL = re.compile(r"python|jupyter|repl\b|interpreter|(?:run|exec\w{0,60})_?(?:code|cell)", re.IGNORECASE)
CELL_ESCAPE = re.compile(r"^[ \t]*!(.+)", re.MULTILINE)
DELEGATIONS = {("task",), ("agent",), ("spawn", "agent"), ("task", "output"), ("delegate", "to", "agent")}
POLLS = {"output", "stdin", "wait", "await", "task", "agent", "terminal", "bash"}
# How harnesses answer a call that they never started.
REFUSAL = re.compile(
    r"The user (?:doesn't want to proceed|denied)|Permission (?:for this tool use|to use )|<tool_use_error>"
    r"|(?:exec command )?rejected by user"
)


@dataclass(eq=False, slots=True)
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
    # With variables filled in, and with what inline code and the agent's own scripts do.
    steps: Sequence[Step] = ()
    # The first that does more than change folder.
    main_step: Step | None = None
    # By step, the steps whose output it takes from variables.
    origins: dict[Step, list[Origin]] = field(default_factory=dict)
    # Where the agent wrote the script that it runs.
    script: Link | None = None
    read: Sequence[str] = ()
    writes: Sequence[Write] = ()

    @property
    def is_poll(self) -> bool:
        """Whether it fetches the output of a job or a subagent that was started before."""
        return not POLLS.isdisjoint(name_words(self.event.tool))

    @property
    def is_delegation(self) -> bool:
        """Whether it hands work to a subagent."""
        return name_words(self.event.tool) in DELEGATIONS

    @property
    def was_refused(self) -> bool:
        result = self.result
        return bool(result and result.is_error and result.exit_status is None and REFUSAL.match(result.text))

    @property
    def output(self) -> str:
        return self.result.text if self.result else ""

    def path(self, spelled: str, step: Step | None = None) -> str:
        """The tidy path that this spelling means in that step, or else in the main one."""
        step = step or self.main_step
        return tidy_path(spelled, tidy_path(step.folder, self.folder) if step and step.folder != "." else self.folder)


@lru_cache(1024)
def _is_interpreter(tool: str) -> bool:
    return bool(INTERPRETER_TOOL.search(tool))


class _Machine:
    """What one call leaves for the next: variables, and the files that the agent has written and not yet run."""

    def __init__(self) -> None:
        self.variables = Variables()
        self.unrun: dict[str, list[Write]] = {}

    def copy(self) -> "_Machine":
        other = _Machine()
        other.variables = self.variables.copy()
        other.unrun = {path: writes.copy() for path, writes in self.unrun.items()}
        return other

    def _followed(self, call: ToolCall, steps: Iterable[Step]) -> Iterator[Step]:
        for step, origins in self.variables.follow(call.position, steps):
            if origins:
                call.origins[step] = origins
            yield step
            if code := scripts.inline_code(step):
                yield from scripts.steps_in(code, step.folder)

    def _remember(self, writes: Iterable[Write]) -> None:
        for write in writes:
            if write.failed:
                continue
            if write.kind == WriteKind.WRITE:
                self.unrun[write.path] = [write]
            elif write.kind == WriteKind.MOVE and write.origin in self.unrun:
                self.unrun[write.path] = self.unrun.pop(write.origin)
            elif write.old or write.new:
                self.unrun.setdefault(write.path, []).append(write)

    def _script_steps(self, call: ToolCall, step: Step) -> list[Step]:
        """What the agent wrote into the script that this step runs."""
        spelled = scripts.script_run_by(step)
        if not spelled or not (writes := self.unrun.pop(call.path(spelled, step), None)):
            return []
        gone = {line for write in writes for line in write.removed}
        pieces = ("\n".join(write.added) if write.old else write.new for write in writes)
        source = "\n".join(line for piece in pieces for line in piece.splitlines() if line.strip() not in gone)
        call.script = Link(writes[-1].event, "script written")
        if not scripts.is_shell_script(spelled, source):
            return scripts.steps_in(source, step.folder)
        given = [word for word in step.arguments if word != spelled][:9]
        self.variables.values |= {str(number): word for number, word in enumerate(given, 1)}
        self.variables.origins |= {str(number): [] for number in range(1, len(given) + 1)}
        return list(self._followed(call, steps_of(source, folder=step.folder)))

    def take_apart(self, call: ToolCall, edits: list[Edit], read: list[str]) -> None:
        arguments = mapping(call.event.data)
        folder = arguments.get("workdir") or arguments.get("cwd") or mapping(call.event.source).get("cwd")
        call.is_on_machine = True
        call.folder = tidy_path(text(folder), call.workspace) if folder else call.workspace
        steps = list(self._followed(call, steps_of(call.command))) if call.command else []
        if call.code:
            steps += [*steps_of("\n".join(CELL_ESCAPE.findall(call.code))), *scripts.steps_in(call.code)]
        call.main_step = next((step for step in steps if step.program != "cd"), None)
        call.read = [call.path(path) for path in read]
        writes = [*tool_writes(call, edits), *shell_writes(call, steps)]
        if call.was_refused:
            writes = [write._replace(failed=True) for write in writes]
        self._remember(writes)
        scripted = [inner for step in steps for inner in self._script_steps(call, step)] if self.unrun else []
        call.steps = steps + scripted
        call.writes = [*writes, *shell_writes(call, scripted)] if scripted else writes


def _result_of(session: ParsedLog, call: Event) -> Event | None:
    return None if call.pair is None else session.events[call.pair]


class GrowingCalls:
    """Takes apart the calls of one snapshot after another. A call that is still the same is given again."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        # A result can change what its call leaves for the next. So the next snapshot goes on from before the first
        # new call that had none: with this many calls, and this machine.
        self.settled = 0
        self.machine = _Machine()

    def _still_hold(self, session: ParsedLog, positions: list[int], workspace: str) -> bool:
        events = session.events
        before = [(call.position, call.workspace, call.event, call.result) for call in self.calls[: self.settled]]
        now = [(at, workspace, events[at], _result_of(session, events[at])) for at in positions[: self.settled]]
        try:
            return before == now
        except RecursionError:
            return False

    def of(self, session: ParsedLog) -> list[ToolCall]:
        workspace = tidy_path(session.cwd) if session.cwd else ""
        is_call = EventKind.CALL  # an enum's members are slow to get
        positions = [position for position, event in enumerate(session.events) if event.kind is is_call]
        if not self._still_hold(session, positions, workspace):
            self.settled, self.machine = 0, _Machine()
        seen = len(self.calls)
        calls = self.calls = self.calls[: self.settled]
        machine = self.machine
        for position in positions[self.settled :]:
            event = session.events[position]
            if machine is self.machine:
                if event.pair is None and len(calls) >= seen:
                    machine = machine.copy()
                else:
                    self.settled += 1
            code = text(mapping(event.data).get("code")) if _is_interpreter(event.tool) else ""
            call = ToolCall(position, event, _result_of(session, event), workspace, command_of(event), code)
            calls.append(call)
            edits = edits_of(event)
            read = paths_read(event)
            if call.command or code or edits or read or removes_files(event.tool):
                machine.take_apart(call, edits, read)
        return calls


def tool_calls_of(session: ParsedLog) -> list[ToolCall]:
    """Every tool call of the log, taken apart."""
    return GrowingCalls().of(session)
