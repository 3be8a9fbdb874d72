"""What a statement may say of a log: its digest, its place, names and times. Never its text."""

from datetime import datetime
from typing import Annotated

import msgspec

from apeportal.errors import Invalid
from evidence.findings.names import LONGEST_NAME, as_name
from evidence.formats.components import Kind, Use
from evidence.formats.json_records import refuse_oversize
from evidence.formats.logs.readers import read_log
from evidence.formats.values import sha256
from evidence.registries.protocol import Registry, log_path

Name = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class Named(msgspec.Struct, frozen=True, omit_defaults=True):
    name: Name
    version: Name = ""


class Cited(msgspec.Struct, frozen=True):
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    uri: Annotated[str, msgspec.Meta(max_length=2000)]
    harnesses: tuple[Named, ...]
    agents: tuple[Named, ...]
    models: tuple[Named, ...]
    tools: tuple[Named, ...]
    start: Moment | None
    end: Moment | None

    def __post_init__(self) -> None:
        # A note comes from a laptop. Once signed, a place that holds another file would get that file erased.
        if self.sha256 not in self.uri:
            raise ValueError("A log's place must be named by its digest")


def cite(data: bytes, registry: Registry) -> Cited:
    if not data.strip():
        raise Invalid("A log is empty.")
    refuse_oversize(len(data), "A log")
    session, digest = read_log(data), sha256(data)

    def named(kind: Kind) -> tuple[Named, ...]:
        used = (part for part in session.components if part.kind == kind and part.use != Use.CONNECTED)
        return tuple(dict.fromkeys(Named(name, as_name(p.version)) for p in used if (name := as_name(p.name))))

    kinds = (named(Kind.HARNESS), named(Kind.AGENT), named(Kind.MODEL), named(Kind.TOOL))
    return Cited(digest, registry.address(log_path(digest)), *kinds, *session.period)
