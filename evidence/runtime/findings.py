"""What an execution's events show as they arrive. A finding holds a rule and sequence numbers, never their text."""

from collections.abc import Iterable
from typing import Any

import msgspec
from django.utils.crypto import salted_hmac

from evidence.formats.components import Kind, key_of
from evidence.runtime.events import Event, EventType


def keyed_hash(value: Any) -> str:
    """Recognises a repeat, but gives a copy of the database nothing to check a guess against."""
    encoded = msgspec.json.encode(value, order="sorted")
    return salted_hmac("evidence.runtime.reporting", encoded, algorithm="sha256").hexdigest()


NEVER_COMPLETED = "never-completed"
GAP = "sequence-gap"
EVENTS_LOST = "events-lost"
REPEATED_ERRORS = "repeated-errors"
AFTER_DENIAL = "tool-after-denial"
MESSAGES = {
    NEVER_COMPLETED: "The execution was never completed.",
    GAP: "Sequence numbers were skipped, so events may be missing.",
    EVENTS_LOST: "The log store lost some events before they were sealed.",
    REPEATED_ERRORS: "Three errors came in a row, or the same error came three times.",
    AFTER_DENIAL: "A tool was called after a governance decision denied it.",
}
REPEATS = 3
PLACES_KEPT = 20
# Each delivery rewrites the watch, so it must stay small.
ERRORS_COUNTED = 1000
EVERY_TOOL = "*"


class Finding(msgspec.Struct):
    rule: str
    count: int = 0
    # The first few events that show it, by sequence number and by position in the log.
    sequences: list[int] = []
    positions: list[int] = []

    @property
    def message(self) -> str:
        return MESSAGES[self.rule]

    @property
    def places(self) -> list[tuple[int, int]]:
        return list(zip(self.sequences, self.positions, strict=True))


def _tag(name: str) -> str:
    """Stands for a tool's name or an error's code, which must not enter the database."""
    return keyed_hash(name)[:16]


class Watch(msgspec.Struct):
    """An execution's findings so far, with what must be remembered from one delivery to the next to find more."""

    findings: dict[str, Finding] = {}
    position: int = -1
    errors_in_a_row: int = 0
    errors: dict[str, int] = {}
    # For each tool with a decision of its own, and for EVERY_TOOL, whether the last one denied it.
    denied: dict[str, bool] = {}

    @classmethod
    def load(cls, stored: Any) -> "Watch":
        return msgspec.convert(stored, cls)

    def see(self, events: Iterable[Event], last_sequence: int | None) -> None:
        """Looks for findings in the events that follow `last_sequence`. Numbering starts at 0 or 1."""
        for event in events:
            self.position += 1
            if event.sequence is None:
                continue
            if event.sequence > (last_sequence or 0) + 1:
                self.note(GAP, event.sequence)
            last_sequence = event.sequence
            self._count_errors(event)
            self._follow_decisions(event)

    def note(self, rule: str, sequence: int | None = None) -> None:
        finding = self.findings.setdefault(rule, Finding(rule))
        finding.count += 1
        if sequence is not None and len(finding.sequences) < PLACES_KEPT:
            finding.sequences.append(sequence)
            finding.positions.append(self.position)

    def _count_errors(self, event: Event) -> None:
        if event.type != EventType.ERROR:
            self.errors_in_a_row = 0
            return
        code = _tag(event.attribute("code") or event.attribute("message"))
        times = self.errors.get(code, 0) + 1
        if times > 1 or len(self.errors) < ERRORS_COUNTED:
            self.errors[code] = times
        self.errors_in_a_row += 1
        if max(times, self.errors_in_a_row) >= REPEATS:
            self.note(REPEATED_ERRORS, event.sequence)

    def _follow_decisions(self, event: Event) -> None:
        if event.type == EventType.TOOL_CALL and self.denied:
            if self.denied.get(self._tool(event), self.denied.get(EVERY_TOOL)):
                self.note(AFTER_DENIAL, event.sequence)
        elif event.is_denial and not event.attribute("tool"):
            self.denied = {tool: True for tool, denied in self.denied.items() if denied} | {EVERY_TOOL: True}
        elif event.is_denial or event.is_permission:
            self.denied[self._tool(event)] = event.is_denial

    @staticmethod
    def _tool(event: Event) -> str:
        tool = event.attribute("tool")
        return _tag(key_of(Kind.TOOL, tool)) if tool else EVERY_TOOL
