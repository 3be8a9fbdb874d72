"""Following values through a session's shell variables."""

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evidence.formats.shell import Step, steps_of

VARIABLE = re.compile(r"\$(?:(\w{1,80})|\{(\w{1,80})(?::?[-?=][^{}$]{0,200})?\})")
DECLARERS = ("", "export", "local", "declare", "readonly")
# A longer value is not filled in, and nor are more than this many in one word.
LONGEST_VALUE = 300
MOST_FILLED = 8


class Origin(NamedTuple):
    """A step whose output was kept in a variable, and the call that it was part of."""

    event: int
    step: Step


def assignments_in(step: Step) -> list[str]:
    """The assignments that outlast a step."""
    if step.program not in DECLARERS:
        return []
    return [word for word in (*step.assignments, *step.arguments) if "=" in word]


def program_as_typed(step: Step) -> str:
    return step.words[-len(step.arguments) - 1] if len(step.words) > len(step.arguments) else step.program


class Variables:
    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.origins: dict[str, list[Origin]] = {}
        # What each loop's variable runs through, by the word that uses it.
        self.loops: dict[str, list[str]] = {}

    def copy(self) -> "Variables":
        """As it stands between two commands."""
        other = Variables()
        other.values = self.values.copy()
        other.origins = {name: origins.copy() for name, origins in self.origins.items()}
        return other

    def _fill(self, word: str) -> str:
        if "$" not in word:
            return word
        return VARIABLE.sub(lambda used: self.values.get(used[1] or used[2], used[0]), word, MOST_FILLED)

    def _origins_in(self, words: Iterable[str]) -> list[Origin]:
        names = {bare or braced for word in words if "$" in word for bare, braced in VARIABLE.findall(word)}
        return [origin for name in sorted(names)[:MOST_FILLED] for origin in self.origins.get(name, ())][:MOST_FILLED]

    def _assign(self, event: int, step: Step, assignment: str) -> None:
        name, _, value = assignment.partition("=")
        value = self._fill(value)
        self.loops.pop(f"${name}", None)
        is_substituted = step.feeder and (not value or "$(" in value)
        sources = [Origin(event, source) for source in step.upstream()] if is_substituted else []
        self.origins[name] = (sources + self._origins_in([value]))[:MOST_FILLED]
        if sources and sources[0].step.program == "mktemp":
            self.values[name] = f"/tmp/{name}"
        elif sources or len(value) > LONGEST_VALUE:
            self.values.pop(name, None)
        else:
            self.values[name] = value

    def _spread(self, step: Step) -> None:
        """Gives a step the words that a loop or `xargs` hands it."""
        if step.program == "for" and step.arguments[1:2] == ["in"]:
            words = step.arguments[2 : 2 + MOST_FILLED]
            self.loops[f"${step.arguments[0]}"] = [word for word in words if len(word) <= LONGEST_VALUE]
        elif step.feeder and step.feeder.program == "echo" and step.words[:1] == ["xargs"]:
            step.arguments = [*step.arguments, *step.feeder.operands[:MOST_FILLED]]
        elif self.loops and len(step.arguments) <= MOST_FILLED:
            step.arguments = [one for word in step.arguments for one in self.loops.get(word) or [word]]

    def follow(self, event: int, steps: Iterable[Step]) -> Iterator[tuple[Step, list[Origin]]]:
        """Fills the known values into each step, and gives it with the origins of the others that it uses."""
        # Each stage of a pipe inside `NAME=$(…)` after the first, with the name.
        stages: dict[int, str] = {}
        self.loops.clear()
        for step in steps:
            self._spread(step)
            if (name := stages.get(id(step.feeder))) and len(self.origins[name]) < MOST_FILLED:
                stages[id(step)] = name
                self.origins[name].insert(0, Origin(event, step))
            for assignment in assignments_in(step):
                self._assign(event, step, assignment)
                if step.feeder:
                    stages[id(step.feeder)] = assignment.partition("=")[0]
            if not self.origins or step.program in DECLARERS:
                step.outputs = list(map(self._fill, step.outputs))
                yield step, []
                continue
            step.arguments = list(map(self._fill, step.arguments))
            step.inputs = list(map(self._fill, step.inputs))
            step.outputs = list(map(self._fill, step.outputs))
            step.folder = self._fill(step.folder)
            typed = program_as_typed(step)
            origins = self._origins_in([*step.arguments, step.document])
            if typed.startswith("$") and (program := self._fill(typed)) != typed:
                for meant in steps_of(f"{program} {shlex.join(step.arguments)}", folder=step.folder):
                    meant.feeder = meant.feeder or step.feeder
                    yield meant, origins
            else:
                yield step, origins
