"""What a runtime sends, as typed values."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar
from uuid import UUID

import msgspec

from apeportal.errors import Invalid
from evidence.formats.addresses import is_digest, read_digest
from evidence.formats.values import Json, moment, text

LARGEST_BATCH = 1000
LONGEST_NAME = 200
# The attributes that the component index and the evidence repeat. Erasure reaches neither.
NAMING_ATTRIBUTES = ("tool", "tool_version", "mcp_server", "model")

Name = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME, pattern=r"^[^\x00-\x20][^\x00-\x1f]*\Z")]
Address = Annotated[str, msgspec.Meta(max_length=1000, pattern=r"^[^\x00-\x1f]*\Z")]
Version = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME, pattern=r"^[^\x00-\x1f]*\Z")]
Position = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Status = Literal["succeeded", "failed", "cancelled"]
Value = TypeVar("Value")


class EventType(StrEnum):
    STARTED = "execution_started"
    MODEL_CALL = "model_call"
    TOOL_CALL = "tool_call"
    DECISION = "governance_decision"
    EVALUATION = "evaluation"
    ERROR = "error"
    COMPLETED = "execution_completed"


DENIALS = frozenset(["deny", "denied", "block", "blocked", "reject", "rejected", "refuse", "refused"])
PERMISSIONS = frozenset(["allow", "allowed", "approve", "approved", "permit", "permitted"])


def _as_line(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


class Shape(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A misspelt field is refused rather than dropped from the record."""


class Software(Shape):
    name: Name
    version: Version = ""


class Reference(Shape):
    """Where the runtime keeps something. The portal never fetches it."""

    uri: Address
    digest: Name | dict[Name, Name] | None = None
    name: Name | None = None
    media_type: Name | None = None


class Subject(Shape):
    digest: dict[Literal["gitCommit", "sha256"], str]
    uri: Address = ""

    def __post_init__(self) -> None:
        self.digest = {algorithm: read_digest(value) for algorithm, value in self.digest.items()}
        if len(self.digest) != 1 or not all(is_digest(value, name) for name, value in self.digest.items()):
            raise ValueError("A subject has one full digest, `gitCommit` or `sha256`")


class Occurrence(Shape, kw_only=True):
    """The fields that all seven types of event have."""

    sequence: Position | None = None
    actor: Name | dict[Name, Name] = "agent"
    occurred_at: Name | None = None
    correlation_id: Name | int | None = None
    causation_id: Name | int | None = None
    attributes: dict[str, Any] = {}
    references: list[Reference] = []

    def __post_init__(self) -> None:
        if self.occurred_at is not None and moment(self.occurred_at) is None:
            raise ValueError("`occurred_at` is not an ISO 8601 time, such as 2026-03-01T12:00:00Z")

    def as_event(self, kind: EventType, now: str, **attributes: Any) -> "Event":
        fields = {name: getattr(self, name) for name in Occurrence.__struct_fields__}
        fields |= {"occurred_at": self.occurred_at or now, "attributes": self.attributes | attributes}
        return Event(type=kind, **fields)


class Event(Occurrence, kw_only=True):
    type: EventType
    actor: Name | dict[Name, Name]
    occurred_at: Name

    def attribute(self, name: str) -> str:
        return text(self.attributes.get(name)).strip()

    @property
    def is_denial(self) -> bool:
        return self.type == EventType.DECISION and self.attribute("decision").lower() in DENIALS

    @property
    def is_permission(self) -> bool:
        return self.type == EventType.DECISION and self.attribute("decision").lower() in PERMISSIONS

    @property
    def is_adverse(self) -> bool:
        return self.type == EventType.ERROR or self.is_denial

    @property
    def actor_name(self) -> str:
        return self.actor if isinstance(self.actor, str) else " ".join(self.actor.values())

    @property
    def details(self) -> dict[str, str]:
        """Its attributes and references as text, by name."""
        details = {name: _as_line(value) for name, value in self.attributes.items()}
        for number, reference in enumerate(self.references, 1):
            name = f"reference {number}" if len(self.references) > 1 else "reference"
            details[name] = reference.uri
            if digest := reference.digest:
                details[f"{name} digest"] = (
                    digest if isinstance(digest, str) else " ".join(map(":".join, digest.items()))
                )
        return details

    @property
    def detail_list(self) -> list[tuple[str, str]]:
        """For templates, where an attribute named `items` would hide the method."""
        return list(self.details.items())

    @property
    def at(self) -> datetime | None:
        return moment(self.occurred_at)

    @property
    def summary(self) -> str:
        """Its type, and what tells it from others of that type."""
        names = ("decision", "tool", "model", "name", "code", "verdict", "status")
        said = " ".join(self.attribute(name) for name in names if name in self.attributes).strip()
        title = self.type.replace("_", " ").capitalize()
        return f"{title}: {said}" if said else title


class Appended(Event, kw_only=True):
    """An event of the five types that come between the start and the completion."""

    sequence: Position

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.type in (EventType.STARTED, EventType.COMPLETED):
            raise ValueError(f"`{self.type}` is sent by the call that starts or completes the execution")
        if self.type == EventType.TOOL_CALL and not self.attribute("tool"):
            raise ValueError("A `tool_call` names its tool in `attributes.tool`")
        for name in NAMING_ATTRIBUTES:
            if name in self.attributes and len(self.attribute(name)) > LONGEST_NAME:
                raise ValueError(f"`attributes.{name}` is a name of up to {LONGEST_NAME} characters")


class Batch(Shape):
    events: Annotated[list[Appended], msgspec.Meta(min_length=1, max_length=LARGEST_BATCH)]


class Start(Occurrence, kw_only=True):
    external_id: Name
    agent: Software
    harness: Software | None = None
    subject: Subject | None = None
    parent: UUID | None = None
    # The key of the replay request that this execution answers.
    replay: UUID | None = None


class Completion(Occurrence, kw_only=True):
    status: Status
    subject: Subject | None = None


def read_as(shape: type[Value], body: Any) -> Value:
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise Invalid(f"{str(error)[:500]}.") from None


def read_events(body: Any) -> list[Appended]:
    """Reads one event, a list of them, or `{"events": [...]}`."""
    if isinstance(body, list):
        body = {"events": body}
    if isinstance(body, dict) and "events" in body:
        return read_as(Batch, body).events
    return [read_as(Appended, body)]


def plain(value: Any) -> Json:
    return msgspec.to_builtins(value)
