"""An OTLP request over HTTP, as lines of OTLP/JSON: one for each session that it speaks of.

No Django: it runs within a budget.
"""

import base64
import gzip
import io
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from apeportal.errors import Invalid, TooLarge
from evidence.collector.masking import Masker
from evidence.formats.json_records import Record
from evidence.formats.logs.otlp_export import session_of
from evidence.formats.values import Json, mapping, text

# What the protocol recommends, after decompression.
LARGEST_REQUEST = 20 * 2**20
# Each session's line repeats its resource and scope.
LARGEST_AS_LINES = 4 * LARGEST_REQUEST
MOST_SESSIONS = 10_000
HEX_FIELDS = ("traceId", "spanId", "parentSpanId")
WIDE_INTEGERS = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)


class Signal(NamedTuple):
    """Traces or logs: the request's type, and the names of its three levels in JSON."""

    message: type[Message]
    resources: str
    scopes: str
    records: str


SIGNALS = {
    "traces": Signal(ExportTraceServiceRequest, "resourceSpans", "scopeSpans", "spans"),
    "logs": Signal(ExportLogsServiceRequest, "resourceLogs", "scopeLogs", "logRecords"),
}


@dataclass
class Part:
    """The records of one session, or of one trace whose session is not known yet."""

    # Says which. It can name a person, so only its keyed hash is stored.
    name: str
    line: bytes
    records: int
    # The traces that this request shows to be the session's.
    traces: list[str] = field(default_factory=list)


def decompressed(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding != "gzip":
        raise Invalid("Send the body as it is, or with Content-Encoding: gzip.")
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(LARGEST_REQUEST + 1)
    except (OSError, EOFError, zlib.error):
        raise Invalid("The body is not whole gzip, as its Content-Encoding says.") from None
    if len(body) > LARGEST_REQUEST:
        raise TooLarge(f"Decompressed, the body is over the limit of {LARGEST_REQUEST >> 20} MB. Send smaller batches.")
    return body


def _as_json(message: Message) -> Json:
    """The message as OTLP/JSON. Protobuf's own conversion writes ids in base64, and is several times slower."""
    fields = {}
    for descriptor, value in message.ListFields():
        name = descriptor.json_name
        if descriptor.message_type:
            value = [_as_json(item) for item in value] if descriptor.is_repeated else _as_json(value)
        elif descriptor.is_repeated:
            value = list(value)
        elif type(value) is bytes:
            value = value.hex() if name in HEX_FIELDS else base64.b64encode(value).decode()
        elif descriptor.cpp_type in WIDE_INTEGERS:
            value = str(value)
        elif type(value) is float and not math.isfinite(value):
            value = json.dumps(value)
        fields[name] = value
    return fields


def _document(body: bytes, signal: Signal, is_json: bool) -> Json:
    try:
        document = json.loads(body, parse_constant=str) if is_json else _as_json(signal.message.FromString(body))
    except (DecodeError, ValueError, RecursionError):
        raise Invalid(f"The body is not {signal.message.__name__} as {'JSON' if is_json else 'protobuf'}.") from None
    # An empty request is a success. One with only other members is a mistake, which success would hide.
    if not isinstance(document, dict) or (document and signal.resources not in document):
        raise Invalid(f"The body has no `{signal.resources}`. Traces go to /v1/traces, and logs to /v1/logs.")
    return document


def _objects(parent: Json, name: str) -> list[Json]:
    listed = parent.get(name)
    if listed is not None and not (isinstance(listed, list) and all(isinstance(item, dict) for item in listed)):
        raise Invalid(f"`{name}` must be a list of objects.")
    return listed or []


class Placed(NamedTuple):
    """A span or a log record, with what it came under."""

    resource: Json
    scope: Json
    record: Json
    session: str
    trace: str


def _placed(document: Json, signal: Signal) -> Iterator[Placed]:
    for resource in _objects(document, signal.resources):
        if signal.scopes not in resource and resource.keys() - {"resource", "schemaUrl"}:
            raise Invalid(f"Each of `{signal.resources}` must have its records under `{signal.scopes}`.")
        for scope in _objects(resource, signal.scopes):
            if signal.records not in scope and scope.keys() - {"scope", "schemaUrl"}:
                raise Invalid(f"Each of `{signal.scopes}` must have its records under `{signal.records}`.")
            for record in _objects(scope, signal.records):
                session = session_of(mapping(resource.get("resource")), record)
                trace = text(record.get("traceId")).lower()
                yield Placed(
                    resource, scope, record, session and f"session {session}", trace.strip("0") and f"trace {trace}"
                )


def _dumped(value: Json) -> bytes:
    # JavaScript cuts text in the middle of a surrogate pair. Such a half stays the escape that it came as.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def _line(records: list[Placed], signal: Signal, masking_key: bytes) -> bytes:
    """A request with only these records, and with placeholders for their secrets."""
    resources: list[Json] = []
    previous = None
    for placed in records:
        if not previous or placed.resource is not previous.resource:
            resources.append(placed.resource | {signal.scopes: []})
        scopes = resources[-1][signal.scopes]
        if not previous or placed.scope is not previous.scope:
            scopes.append(placed.scope | {signal.records: []})
        scopes[-1][signal.records].append(placed.record)
        previous = placed
    request = {signal.resources: resources}
    return Masker(masking_key).record(Record(request, _dumped(request), 1)) + b"\n"


def split(body: bytes, signal_name: str, is_json: bool, day: str, masking_key: bytes) -> list[Part]:
    """Records go by their session, or else by their trace. Those with neither go by their resource and the day."""
    signal = SIGNALS[signal_name]
    records = list(_placed(_document(body, signal, is_json), signal))
    session_by_trace = {placed.trace: placed.session for placed in records if placed.trace and placed.session}
    resource_names: dict[int, str] = {}
    groups = defaultdict(list)
    for placed in records:
        name = placed.session or session_by_trace.get(placed.trace) or placed.trace
        if not name and id(placed.resource) not in resource_names:
            resource_names[id(placed.resource)] = f"resource {day} {json.dumps(placed.resource.get('resource'))}"
        groups[name or resource_names[id(placed.resource)]].append(placed)
    if len(groups) > MOST_SESSIONS:
        raise TooLarge(f"One request can speak of at most {MOST_SESSIONS:,} sessions or traces. Send smaller batches.")
    parts = {}
    size = 0
    for name, members in groups.items():
        parts[name] = Part(name, _line(members, signal, masking_key), len(members))
        size += len(parts[name].line)
        if size > LARGEST_AS_LINES:
            raise TooLarge(f"As JSON, this is over the limit of {LARGEST_AS_LINES >> 20} MB. Send smaller batches.")
    for trace, session in session_by_trace.items():
        parts[session].traces.append(trace)
    return list(parts.values())
