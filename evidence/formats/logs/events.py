"""The one event model that every reader produces."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import msgspec

from evidence.formats.components import Component, Kind, Use, tool_components
from evidence.formats.json_records import Record
from evidence.formats.values import EARLIEST, Json, as_text, items, mapping, text

NOT_MODELS = ("<synthetic>", "default", "auto", "unknown")
# Of a name that one record gives for many others, as a server's for its calls.
LONGEST_SHARED_NAME = 1000
# Stands for a component that the log does not name, or whose name is no name, so that people see that there was one.
LEFT_OUT = "[left out]"
UNNAMED_SERVER = Component(Kind.MCP_SERVER, LEFT_OUT, use=Use.GUESSED)
COLOURS = re.compile(r"\x1b\[[0-9;:]*+[mK]")
Images = tuple[tuple[str, str], ...]


class EventKind(StrEnum):
    PROMPT = "prompt"  # from the person, or from the agent that started this one
    THOUGHT = "thought"
    REPLY = "reply"
    CALL = "call"
    RESULT = "result"
    CONTEXT = "context"  # text that the harness gave the model: instructions, summaries, reminders
    NOTICE = "notice"  # the harness's bookkeeping
    UNKNOWN = "unknown"  # a whole record of a type that the reader does not know
    UNREADABLE = "unreadable"  # bytes that are no whole record, or something done that the reader cannot make out


class Event(msgspec.Struct, gc=False):
    """One step of a log. It is named by its position in `ParsedLog.events`."""

    kind: EventKind
    text: str = ""
    at: datetime | None = None
    label: str = ""  # the harness's own word for this kind of record
    tool: str = ""
    call_id: str = ""
    data: Any = None  # a call's arguments, or the record behind a notice or an unknown event
    is_error: bool = False
    agent: str = ""  # the subagent that it belongs to; empty for the session's own agent
    pair: int | None = None  # the position of a call's result, or of a result's call
    images: Images = ()  # media type and base64
    seconds: float | None = None  # how long a result took, where the log says so
    inherited: bool = False  # copied from the session that this one continues
    redacted: bool = False  # the log's producer took some of it out
    reported: bool = False  # a runtime's summary of something that it did
    source: Any = None  # the record that it was read from
    exit_status: int | None = None  # of a command's result, where the log says so

    def exited(self, status: Any) -> None:
        if type(status) is int:
            self.exit_status = status
            self.is_error = self.is_error or status != 0


class ParsedLog(msgspec.Struct):
    """What a reader found in one log. Readers build it through its methods."""

    format: str
    session_id: str = ""
    parent_id: str = ""
    # Set where a subagent's log carries its parent's session id. `session_id` is then "PARENT/AGENT".
    agent_id: str = ""
    cwd: str = ""
    repository: str = ""
    owner: str = ""
    tokens: int = 0
    tool_calls: int = 0
    unreadable_records: int = 0
    unknown_records: int = 0
    collector_version: str = ""
    events: list[Event] = []
    # Each component, with the position of the first event that shows it.
    components: dict[Component, int] = {}
    # Each subagent, with the position of the call that started it.
    spawns: dict[str, int] = {}
    # What a reader of this log should be told about it as a whole.
    remarks: list[str] = []
    # For a signed log whose own checks hold, the fingerprint of the key that signed it.
    signer: str = ""
    calls: dict[str, int] = {}
    # By tool, the calls that have no id and no result yet.
    waiting: dict[str, list[int]] = {}
    source: Any = None

    def read(self, records: Iterable[Record], add_row: Callable[[Json], object]) -> None:
        """Gives `add_row` each record that is an object. The others are unreadable."""
        for record in records:
            self.source = record.value
            try:
                if isinstance(record.value, dict):
                    add_row(record.value)
                    continue
            except RecursionError:
                pass
            self.add_unreadable(record)

    def read_members(self, members: list[Any], add_row: Callable[[Json], object]) -> None:
        """As `read`, for the members of a list inside a document."""
        outer = self.source
        for member in members:
            self.source = member
            if isinstance(member, dict):
                add_row(member)
            else:
                self.add_unreadable(Record(None, as_text(member).encode(errors="replace"), 0))
        self.source = outer

    def add(self, event: Event) -> None:
        event.source = self.source
        if "\x1b" in event.text:
            event.text = COLOURS.sub("", event.text)
        self.events.append(event)

    def take(self, event: Event) -> None:
        """Adds an event of any kind."""
        if event.kind == EventKind.CALL:
            self.add_call(event)
        elif event.kind == EventKind.RESULT:
            self.add_result(event)
        else:
            self.add(event)

    def add_other(self, row: Json, label: str, at: datetime | None, *, known: bool, agent: str = "") -> Event:
        """Adds a record that is no part of the conversation."""
        self.add(event := Event(EventKind.NOTICE if known else EventKind.UNKNOWN, "", at, label, data=row, agent=agent))
        return event

    def saw(self, *components: Component) -> None:
        """Notes components. Call it before adding the event that shows them."""
        for component in components:
            if component not in self.components and component.name.strip():
                self.components[component] = len(self.events)

    def saw_model(self, *names: Any) -> None:
        self.saw(*(Component(Kind.MODEL, text(name)) for name in names if name and name not in NOT_MODELS))

    def saw_harness(self, name: str, version: Any) -> None:
        if version := text(version):
            self.saw(Component(Kind.HARNESS, name, version))

    def name_harness(self, name: str) -> None:
        """Notes the harness of a log that stated no version of it. Call it last."""
        if name not in self.names(Kind.HARNESS):
            self.components[Component(Kind.HARNESS, name)] = 0

    def doubt_harness(self, name: str) -> None:
        """Marks the harness as a guess, since others write its format too. Call it last."""
        for harness in [c for c in self.components if c.kind == Kind.HARNESS and c.name == name]:
            self.components[harness._replace(use=Use.GUESSED)] = self.components.pop(harness)

    def saw_tool(self, name: str, version: str = "", server: str = "", tool: str = "", use: str = Use.USED) -> None:
        parts = tool_components(name, version, server[:LONGEST_SHARED_NAME], tool[:LONGEST_SHARED_NAME])
        self.saw(*(parts if use == Use.USED else (part._replace(use=use) for part in parts)))

    def add_call(self, event: Event, server: str = "", tool: str = "", use: str = Use.USED, version: str = "") -> None:
        """Adds a tool call, unless it repeats an earlier one by id, name and arguments."""
        self.saw_tool(event.tool, version, server, tool, use)
        if (known := self.calls.get(event.call_id)) is not None:
            earlier = self.events[known]
            if earlier.tool == event.tool and event.data in (earlier.data, None):
                return
            if earlier.tool == event.tool and earlier.pair is None:  # one call, rewritten before it ran
                event.label = "rewritten"
                self.tool_calls -= 1
        if event.call_id:
            self.calls[event.call_id] = len(self.events)
        else:
            self.waiting.setdefault(event.tool, []).append(len(self.events))
        self.tool_calls += 1
        self.add(event)

    def _call_of(self, result: Event) -> int | None:
        if result.call_id or not (waiting := self.waiting.get(result.tool)):
            return self.calls.get(result.call_id)
        # Without ids: the latest call with the same arguments, or else the latest.
        recent = range(len(waiting) - 1, max(len(waiting) - 50, -1), -1)
        return waiting.pop(next((n for n in recent if self.events[waiting[n]].data == result.data), -1))

    def add_result(self, event: Event) -> None:
        if (position := self._call_of(event)) is not None:
            call = self.events[position]
            event.tool = event.tool or call.tool
            event.data = None
            if event.tool != call.tool:
                self.saw_tool(event.tool)
            if call.pair is None:
                call.pair = len(self.events)
                event.pair = position
            elif self.events[call.pair].text == COLOURS.sub("", event.text):
                return
        elif event.tool:  # its call was not logged, but it ran
            self.saw_tool(event.tool)
            self.tool_calls += 1
        self.add(event)

    def add_unreadable(self, record: Record) -> None:
        self.unreadable_records += 1
        label = f"line {record.line}" if record.line else ""
        self.events.append(Event(EventKind.UNREADABLE, record.raw.decode(errors="replace"), label=label))

    def add_gap(self, words: str, label: str, at: datetime | None = None) -> None:
        """Says that the agent did something that the log does not show, or that the reader cannot make out."""
        self.unreadable_records += 1
        self.add(Event(EventKind.UNREADABLE, words, at, label))

    def is_answered(self, call_id: str) -> bool:
        return call_id in self.calls and self.events[self.calls[call_id]].pair is not None

    def spawned(self, agent: str, call_id: str) -> None:
        if agent and call_id in self.calls:
            self.spawns.setdefault(agent, self.calls[call_id])

    def names(self, kind: Kind, use: Use = Use.USED) -> list[str]:
        return list(dict.fromkeys(c.name for c in self.components if c.kind == kind and c.use == use))

    @property
    def period(self) -> tuple[datetime | None, datetime | None]:
        times = [event.at for event in self.events if event.at]
        return min(times, default=None), max(times, default=None)


DATA_URL = re.compile(r"data:([^;,]*);base64,(.*)", re.DOTALL)
EXIT_STATUS = re.compile(r"^(?:Process exited with code|Exit [Cc]ode:?) (-?\d{1,10})$", re.MULTILINE)
LAST_WORD = re.compile(r"(?:^Exit [Cc]ode:|^Command exited with code:?|with exit code) (-?\d{1,10})>?$", re.MULTILINE)
LATEST_SECOND = 2**37


def rows_of(records: list[Record]) -> Iterator[Json]:
    return (record.value for record in records if isinstance(record.value, dict))


def _image(block: Json) -> tuple[str, str] | None:
    url = block.get("image_url")
    if found := DATA_URL.match(text(mapping(url).get("url") or url)):
        return found[1], found[2]
    source = mapping(block.get("source") or block.get("inlineData") or block)
    media_type = text(source.get("media_type") or source.get("mimeType"))
    return (media_type, text(source["data"])) if media_type.startswith("image/") and "data" in source else None


def content_of(content: Any) -> tuple[str, Images]:
    """The text and images in a string, a block or a list of blocks. A block of another kind is kept as JSON."""
    if isinstance(content, str):
        return content, ()
    texts = []
    images = []
    for part in items(content):
        block = mapping(part)
        if isinstance(block.get("text"), str):
            texts.append(block["text"])
        elif image := _image(block):
            images.append(image)
        else:
            texts.append(as_text(part))
    return "\n".join(texts), tuple(images)


def output_of(output: Any) -> tuple[str, Images]:
    """The text and images in a tool's answer, which may wrap its content or give two streams."""
    answer = mapping(output)
    if "stdout" in answer:
        return "\n".join(as_text(answer[stream]) for stream in ("stdout", "stderr") if answer.get(stream)), ()
    for wrapper in ("content", "llmContent", "output"):
        if wrapper in answer and (isinstance(answer[wrapper], list) or len(answer) == 1 or wrapper != "content"):
            structured = answer.get("structuredContent") or answer.get("error")
            return content_of([*items(answer[wrapper]), *items(structured)])
    return content_of(output)


def unquoted(value: Any) -> Any:
    """An object or a list that was written as JSON in a string. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value, strict=False)
        except (ValueError, RecursionError):
            pass
    return value


def status_before(output: str) -> int | None:
    """The exit status that a harness wrote above a command's output."""
    found = EXIT_STATUS.search(output, 0, 300)
    return int(found[1]) if found else None


def status_after(output: str) -> int | None:
    """The exit status that a harness wrote below a command's output."""
    found = LAST_WORD.findall(output, max(len(output) - 500, 0))
    return int(found[-1]) if found else None


def exited_badly(output: str) -> bool:
    return bool(status_before(output))


def number(value: Any, per_unit: float = 1) -> float | None:
    """A duration or a time, in units of `per_unit`. OTLP writes large numbers as strings."""
    try:
        units = float(value) / per_unit
    except (TypeError, ValueError, OverflowError):
        return None
    return units if 0 <= units < LATEST_SECOND else None


def since_epoch(value: Any, per_second: float) -> datetime | None:
    seconds = number(value, per_second)
    return EARLIEST + timedelta(seconds=seconds) if seconds else None
