"""Codex's code mode, in which the model has one tool, `exec`, and calls all others from JavaScript.

The calls that a script spells out are the log's calls. Newer releases also record each operation that ran, which then
gives the call its result, or is a call itself if the script does not spell it out.
"""

import re
from collections import deque
from typing import Any

import msgspec

from evidence.formats.components import mcp_parts
from evidence.formats.logs.calls import command_of
from evidence.formats.logs.events import Event, EventKind, ParsedLog, content_of, output_of, status_before, unquoted
from evidence.formats.logs.javascript import Program
from evidence.formats.values import items, mapping

LABEL = "script"
OWN_WORDS = re.compile(r"Script (completed|failed|running|terminated)")
PUNCTUATION = re.compile(r"[\W_]+")
# Without their exact arguments, nobody can say what these did.
MUST_BE_EXACT = ("exec_command", "shell_command", "shell", "write_stdin", "apply_patch")
ALIASES = {"web.search": "web__run"}
NOT_FOLLOWED = "This script makes calls that cannot be told without running it:\n\n"


def is_script(tool: str, arguments: Any) -> bool:
    return tool == "exec" and isinstance(arguments, str)


def _signature(call: Event, server: str = "") -> str:
    """What a scripted call and the record of its operation have in common."""
    if command := command_of(call):
        return f"$ {command}"
    return PUNCTUATION.sub("", "".join(mcp_parts(call.tool) or (server, ALIASES.get(call.tool, call.tool))))


class Script(msgspec.Struct):
    event: Event
    call_ids: list[str]
    # The calls whose arguments it works out as it runs, and whether it may make yet others.
    inexact: list[Event]
    is_whole: bool
    # How many operations no script had spelled out, when it began.
    unspelled: int


class ScriptedCalls:
    def __init__(self, session: ParsedLog) -> None:
        self.session = session
        self.has_operations = False
        self.running: dict[str, Script] = {}
        # By signature, the ids of the latest script's calls whose operation has not been recorded.
        self.expected: dict[str, deque[str]] = {}
        self.unspelled = 0

    def _add_source(self, script: Event) -> None:
        self.session.add(Event(EventKind.NOTICE, at=script.at, label=LABEL, data=script.data))

    def add_script(self, event: Event) -> None:
        program = Program(event.data)
        script = Script(event, [], [], program.is_whole, self.unspelled)
        calls: list[Event] = []
        for number, found in enumerate(program.calls, 1):
            call_id = event.call_id if number == 1 else f"{event.call_id[:100]}/{number}"
            call = msgspec.structs.replace(event, tool=found.tool, call_id=call_id, data=found.arguments, label=LABEL)
            (calls if found.is_exact or found.tool not in MUST_BE_EXACT else script.inexact).append(call)
        if not program.calls and program.is_whole:  # it only computes
            self.session.add_call(event)
            return
        if len(calls) != 1 or self.has_operations:  # else its one call stands for it
            self._add_source(event)
        expected: dict[str, deque[str]] = {}
        for call in calls:
            self.session.add_call(call)
            script.call_ids.append(call.call_id)
            expected.setdefault(_signature(call), deque()).append(call.call_id)
        self.expected |= expected
        if earlier := self.running.get(event.call_id):
            self._settle(earlier)
        self.running[event.call_id] = script

    def call_behind(self, operation: Event, server: str) -> str:
        """The id of the scripted call that this operation carried out, if a script spelled it out."""
        if not (call_ids := self.expected.get(_signature(operation, server))):
            self.unspelled += 1
            return ""
        if PUNCTUATION.search(server.replace("_", "")):  # a script spells it with underscores
            self.session.saw_tool(operation.tool, server=server)
        return call_ids.popleft()

    def add_result(self, result: Event) -> None:
        """Adds an operation's result. One that outlasted its script completes the result that the script gave."""
        session = self.session
        if result.call_id in session.calls and (pair := session.events[session.calls[result.call_id]].pair):
            session.events[pair].exited(result.exit_status)
        session.add_result(result)

    def _settle(self, script: Script) -> None:
        """Adds the calls that were not exact, and a gap, unless the operations show what ran."""
        if (script.is_whole and not script.inexact) or self.unspelled > script.unspelled:
            return
        for call in script.inexact:
            self.session.add_call(call)
            script.call_ids.append(call.call_id)
        self.session.add_gap(NOT_FOLLOWED + script.event.data, LABEL, script.event.at)

    def add_output(self, result: Event, output: Any) -> bool:
        """Gives a script's output to those of its calls that have no result. False if it is no script's."""
        session = self.session
        if not (script := self.running.pop(result.call_id, None)):
            return False
        self._settle(script)
        whole, result.images = content_of(output)
        state = OWN_WORDS.match(whole)
        result.is_error = bool(state and state[1] in ("failed", "terminated"))
        waiting = [call_id for call_id in script.call_ids if not session.is_answered(call_id)]
        printed = items(output)[1:] if state else []
        if not waiting:
            session.add(msgspec.structs.replace(result, kind=EventKind.NOTICE, label=f"{LABEL} output", data=whole))
            return True
        if len(printed) != len(script.call_ids) or result.is_error:  # no telling which call printed what
            answers = {waiting[-1]: output}
        else:
            answers = dict(zip(script.call_ids, printed, strict=True))
        for call_id in (call_id for call_id in waiting if call_id in answers):
            answer = msgspec.structs.replace(result, call_id=call_id)
            words, answer.images = content_of(answers[call_id])
            fields = mapping(unquoted(words))
            answer.text = output_of(fields)[0] if "exit_code" in fields else words
            answer.is_error = result.is_error or fields.get("isError") is True
            answer.exited(fields.get("exit_code", status_before(words)))
            session.add_result(answer)
        return True

    def close(self) -> None:
        for script in self.running.values():
            self._settle(script)
