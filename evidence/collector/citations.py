"""What a statement may say of a log: its digest, its place, names and times. Never its text."""

from datetime import datetime
from typing import Annotated

import msgspec

from apeportal.errors import Invalid
from evidence.findings.names import LONGEST_NAME, as_name
from evidence.formats.components import Kind, Use
from evidence.formats.json_records import refuse_oversize
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import sha256
from evidence.registries.protocol import Registry, log_path

Name = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class NameAndVersion(msgspec.Struct, frozen=True, omit_defaults=True):
    name: Name
    version: Name = ""


class Citation(msgspec.Struct, frozen=True):
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    uri: Annotated[str, msgspec.Meta(max_length=2000)]
    harnesses: tuple[NameAndVersion, ...]
    agents: tuple[NameAndVersion, ...]
    models: tuple[NameAndVersion, ...]
    tools: tuple[NameAndVersion, ...]
    start: Moment | None
    end: Moment | None

    def __post_init__(self) -> None:
        # A note comes from a laptop. Once signed, a place that holds another file would get that file erased.
        if self.sha256 not in self.uri:
            raise ValueError("A log's place must be named by its digest")


def _components_used(parsed: ParsedLog, kind: Kind) -> tuple[NameAndVersion, ...]:
    found = []
    for component in parsed.components:
        if component.kind == kind and component.use != Use.CONNECTED and (name := as_name(component.name)):
            found.append(NameAndVersion(name, as_name(component.version)))
    return tuple(dict.fromkeys(found))


def cite(data: bytes, registry: Registry) -> Citation:
    """Describes a log as it will be once it is published to that registry."""
    if not data.strip():
        raise Invalid("A log is empty.")
    refuse_oversize(len(data), "A log")
    parsed = read_log(data)
    digest = sha256(data)
    start, end = parsed.period
    return Citation(
        sha256=digest,
        uri=registry.address(log_path(digest)),
        harnesses=_components_used(parsed, Kind.HARNESS),
        agents=_components_used(parsed, Kind.AGENT),
        models=_components_used(parsed, Kind.MODEL),
        tools=_components_used(parsed, Kind.TOOL),
        start=start,
        end=end,
    )
